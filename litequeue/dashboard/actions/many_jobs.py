"""The changes to the jobs that match some filters, or to the ticked ones among them."""

from datetime import UTC, timedelta

from litequeue.api.queue import Queue
from litequeue.api.selection import Action
from litequeue.api.wording import PAST_TENSE, parse_instant
from litequeue.dashboard import filters
from litequeue.dashboard.actions import Question, and_cancelled
from litequeue.dashboard.actions.counted_ids import pack, unpack
from litequeue.dashboard.request import PageRequest, whole_number
from litequeue.model import checks
from litequeue.model.errors import InvalidValue
from litequeue.model.text import count, some
from litequeue.model.values import State

_CONSEQUENCES = {
    "retry": (
        "Dead and cancelled jobs get fresh retries, and scheduled ones become due now. A job is "
        "passed over if its key is in use, or if it refuses a plain retry."
    ),
    "cancel": "Waiting jobs will not run, and running ones are asked to stop.",
    "delete": "Running jobs are left alone. It cannot be undone.",
}


def act(action: Action, request: PageRequest) -> str | Question:
    """Counts the jobs and asks. The answer brings their ids back, and only those are touched."""
    filters.refuse_others(request, *filters.LABELS, "ticked")
    if (counted := request.posted("counted")) is None:
        return _ask(action, request, _ticked(request))
    chosen, ids = filters.selection(request), unpack(counted, request.lq.stats().total_enqueued)
    if request.query.get("state") == State.DEAD and "finished_before" not in request.query:
        # One that has been retried and has died again is not the dead job that was counted.
        latest = parse_instant("at", request.posted("at") or "0", UTC) + timedelta(microseconds=1)
        chosen = request.inspector.narrowed(chosen, finished_before=latest)
    others = (
        0 if action == "retry" else request.inspector.preview(chosen, action, ids).also_cancelled
    )
    if others and request.posted("others") == "0":
        # Dependents have come since the question, which told of none. So ask again.
        return _ask(action, request, ids)
    done = request.inspector.carry_out(chosen, action, ids)
    rest = f" {len(ids) - done:,} had changed, or had to be left alone." * (done < len(ids))
    if action == "retry" and (refusing := request.inspector.retry_blocks(ids)):
        named = some([f"#{each}" for each in refusing], 10)
        rest += f" These cannot simply run again, and their pages say why: {named}."
    return f"{PAST_TENSE[action]} {_jobs(request, done)}.{rest}{and_cancelled(others)}"


def _ticked(request: PageRequest) -> list[int] | None:
    if "ticked" not in request.query:
        return None
    return [whole_number("A job's id", each) for each in request.form.get("id", [])]


def _ask(action: Action, request: PageRequest, only: list[int] | None) -> Question:
    found = request.inspector.preview(filters.selection(request), action, only)
    if not found.ids:
        raise InvalidValue(f"There is no job to {action} among those, so nothing was changed.")
    namespace = request.inspector.namespace_seen(request.namespace)
    facts = {"Namespace": "All namespaces" if namespace is None else namespace}
    facts |= {filters.LABELS[name]: value for name, value in filters.given(request).items()}
    if "ticked" in request.query:
        facts["Jobs"] = some([f"#{each}" for each in found.ids], 10)
    at = request.inspector.now().isoformat()
    return Question(
        f"{action.capitalize()} {_jobs(request, len(found.ids))}?",
        facts,
        f"{_CONSEQUENCES[action]} Jobs that match only after this count are not touched.",
        f"{action.capitalize()} {'it' if len(found.ids) == 1 else 'them'}",
        request.url(request.path, **request.query),
        found.also_cancelled,
        [("counted", pack(found.ids)), ("at", at), ("others", found.also_cancelled)],
    )


def _jobs(request: PageRequest, number: int) -> str:
    kind = request.query.get("state") or request.query.get("only")
    return count(number, f"{kind} job" if kind else "job")


# These two are for programs. They act at once, on whatever matches.


def retry_dead(request: PageRequest) -> str:
    retried = sum(queue.retry_dead(**request.given("task")) for queue in _queues(request))
    return f"Retried {count(retried, 'dead job')}."


def purge(request: PageRequest) -> str:
    state, wanted = request.query.get("state"), request.given("state", "task")
    if state is None:
        request.required("queue")
    else:
        checks.choice("state", state, [each for each in State if each is not State.RUNNING])
    purged = sum(queue.purge(**wanted) for queue in _queues(request, "state"))
    return f"Deleted {count(purged, 'job')}."


def _queues(request: PageRequest, *known: str) -> list[Queue]:
    filters.refuse_others(request, *request.scope, *known)
    # To pass over `curl -d queue=mail` would be to act on every queue. Empty JSON names nothing.
    if request.form.keys() - {"{}"}:
        raise InvalidValue("Filters go in the address, as in ?queue=mail, so nothing was changed.")
    return request.inspector.queues(request.namespace, request.query.get("queue"))
