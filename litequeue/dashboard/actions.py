"""The changes that a visitor can make. Each does what the visitor saw, once.

A form says what its page showed, and an action refuses if that no longer holds. One that cannot be
undone first answers with a `Question`, whose own form carries what was counted for it.
"""

import base64
import itertools
import operator
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from starlette.responses import Response

from litequeue.api.handles import Action, Job, Queue
from litequeue.api.inspector import Reach
from litequeue.api.wording import PAST_TENSE, parse_instant, parse_message, version
from litequeue.dashboard import filters, render
from litequeue.dashboard.request import PageRequest, whole_number
from litequeue.model import checks
from litequeue.model.crontabs import job_title
from litequeue.model.errors import InvalidValue, LiteQueueError
from litequeue.model.text import count
from litequeue.model.values import State


@dataclass(frozen=True, slots=True)
class Field:
    """A box to type in."""

    name: str
    label: str
    value: str
    hint: str = ""
    #: What it means to leave it empty.
    placeholder: str = ""
    has_lines: bool = False
    #: Whether it shares a line with the next.
    is_short: bool = False


@dataclass(frozen=True, slots=True)
class Tick:
    value: str
    label: str
    note: str
    is_on: bool


@dataclass(frozen=True, slots=True)
class Question:
    title: str
    #: What it is about, by label. The namespace is always among them.
    facts: Mapping[str, str]
    consequence: str
    #: The label of the button that says yes, and where that posts to.
    verb: str
    target: str
    #: The other jobs that a yes would change.
    reach: Reach = field(default_factory=Reach)
    fields: Sequence[tuple[str, object]] = field(default_factory=tuple)
    inputs: Sequence[Field] = ()
    ticks: Sequence[Tick] = ()
    #: Why the last answer was refused.
    problem: str = ""
    #: See `controls.py`.
    once: str = ""


#: Returns a line that says what it did, or else asks first.
ActionView = Callable[[PageRequest], str | Question]


def perform(action: ActionView, request: PageRequest) -> Response:
    try:
        outcome = action(request)
    except LiteQueueError as error:
        if "back" not in request.query:
            raise  # No page's form sent this, so it is a program that needs the status.
        return render.go_back_with(request, str(error), refused=True)
    if isinstance(outcome, Question):
        return render.page(request, "question.html", question=outcome)
    return render.go_back_with(request, outcome)


def is_untold(request: PageRequest, reach: Reach) -> bool:
    """Whether other jobs would change, of which neither a button nor its question has told."""
    return bool(reach) and ("ask" in request.query or request.posted("others") == "0")


def count_in(request: PageRequest, ids: list[int], *states: State, **times: Any) -> int:
    chosen = request.inspector.narrowed(request.lq.select(), states=states, **times)
    return len(request.inspector.among(chosen, ids)) if ids else 0


def _asked_to_stop(jobs: str) -> str:
    return f"Asked {jobs} to stop. A job still succeeds if its handler returns."


def became_of_others(request: PageRequest, reach: Reach, began: datetime) -> str:
    """Reads it back, as the action may have reached fewer than was foreseen."""
    told = ""
    if cancelled := count_in(request, reach.cancelled, State.CANCELLED):
        told += f" That also cancelled {count(cancelled, 'other job')}."
    if running := count_in(request, reach.cancelled, State.RUNNING):
        told += f" {_asked_to_stop(count(running, 'other running job'))}"
    unmoved = count_in(request, reach.retried, State.DEAD, State.CANCELLED, finished_before=began)
    if retried := len(reach.retried) - unmoved:
        told += f" That also retried {count(retried, 'other job')}."
    if reach.left_without:
        told += f" {count(len(reach.left_without), 'other job')} must now do without."
    return told


# One job.


def _ask_of_job(
    request: PageRequest, title: str, consequence: str, verb: str, reach: Reach
) -> Question:
    job = request.lq.job(request.job_id).info()
    facts = {"Namespace": job.namespace, "State": job.state, "Task": job_title(job)}
    # A cancel means the same in every state, and a busy job must not be able to outrun it.
    seen = None if request.path.endswith("cancel") else request.query.get("seen", version(job))
    target = request.url(request.path, **request.query | {"ask": None, "seen": seen})
    return Question(title, facts, consequence, verb, target, reach, [("others", len(reach))])


def _reach(request: PageRequest, action: Action) -> Reach:
    return request.inspector.preview(request.lq.select(), action, only=[request.job_id]).reach


def when_it_starts(request: PageRequest, job: Job[Any]) -> str:
    """Says whether a job that was told to run now can do so."""
    info = job.info()
    why = request.inspector.why_it_waits(info)
    if why is None or why.kind == "next_in_line":
        return f"Job {job.id} is due now."
    waits = info.state is State.SCHEDULED
    return f"Job {job.id} {'cannot start yet' if waits else 'is due now'}. {why.message}"


def retry_job(request: PageRequest) -> str | Question:
    """With `ask`, a restart always asks, and a plain retry only if it takes other jobs along."""
    job, restart = request.lq.job(request.job_id), "restart" in request.query
    reach = request.inspector.reach_of_restart(job) if restart else _reach(request, "retry")
    if restart and ("ask" in request.query or is_untold(request, reach)):
        consequence = "Its finished steps are forgotten, and run again. Any checkpoint is dropped."
        return _ask_of_job(request, f"Restart job {job.id}?", consequence, "Restart it", reach)
    if is_untold(request, reach):
        return _ask_of_job(request, f"Retry job {job.id}?", "", "Retry it", reach)
    began = request.inspector.now()
    request.inspector.retry(job, request.query.get("seen"), restart=restart)
    return when_it_starts(request, job) + became_of_others(request, reach, began)


def cancel_job(request: PageRequest) -> str | Question:
    """With `ask`, it asks only if other jobs would change too."""
    job, reach = request.lq.job(request.job_id), _reach(request, "cancel")
    if is_untold(request, reach):
        return _ask_of_job(request, f"Cancel job {job.id}?", "", "Cancel it", reach)
    began = request.inspector.now()
    if not job.cancel():
        return f"Job {job.id} had already finished."
    is_cancelled = job.info().state is State.CANCELLED
    told = f"Cancelled job {job.id}." if is_cancelled else _asked_to_stop(f"job {job.id}")
    return told + became_of_others(request, reach, began)


def delete_job(request: PageRequest) -> str | Question:
    job, reach = request.lq.job(request.job_id), _reach(request, "delete")
    if "ask" in request.query or is_untold(request, reach):
        consequence = "Its history and its log go too. It cannot be undone."
        return _ask_of_job(request, f"Delete job {job.id}?", consequence, "Delete it", reach)
    began = request.inspector.now()
    request.inspector.delete(job, request.query.get("seen"))
    return f"Deleted job {job.id}.{became_of_others(request, reach, began)}"


def longest_message(request: PageRequest) -> int:
    """In characters. It leaves room for the spaces in JSON, which are not stored."""
    return 2 * request.inspector.max_payload + 1000


def send_message(request: PageRequest) -> str:
    # A WSGI server may drop a chunked body, and that must not be taken for an empty message.
    if (text := request.posted("value")) is None:
        raise InvalidValue("The form arrived without its value, so nothing was sent.")
    # Before it is decoded, which can take thirty times its size.
    if len(text) > longest_message(request):
        raise InvalidValue("That is far over max_payload, so nothing was sent. Send less.")
    value = parse_message(text.strip() or "null")
    job, name = request.lq.job(request.job_id), request.required("name")
    request.inspector.send_if_it_fits(job, name, value, request.query.get("seen"))
    return f"Sent {name} to job {job.id}."


# The jobs that match some filters, or to the ticked ones among them.

_MOST_UNPACKED = 8 << 20
_CONSEQUENCES = {
    "retry": (
        "Dead and cancelled jobs get fresh retries, and scheduled ones become due now. A job is "
        "passed over if its key is in use, or if it refuses a plain retry."
    ),
    "cancel": (
        "Waiting jobs will not run. Running ones are asked to stop, and still succeed if their "
        "handlers return."
    ),
    "delete": "Running jobs are left alone. It cannot be undone.",
}


def act_on_selection(action: Action, request: PageRequest) -> str | Question:
    """Counts the jobs and asks. The answer brings their ids back, and only those are touched."""
    filters.refuse_others(request, *filters.LABELS, "ticked")
    if (counted := request.posted("counted")) is None:
        return _ask_of_selection(action, request, ticked(request))
    chosen, ids = filters.selection(request), unpack_ids(counted, request.lq.stats().total_enqueued)
    if request.query.get("state") == State.DEAD and "finished_before" not in request.query:
        # One that has been retried and has died again is not the dead job that was counted.
        latest = parse_instant("at", request.posted("at") or "0", UTC) + timedelta(microseconds=1)
        chosen = request.inspector.narrowed(chosen, finished_before=latest)
    plan = request.inspector.preview(chosen, action, ids)
    if is_untold(request, plan.reach):
        return _ask_of_selection(action, request, ids)  # They have come since the question.
    began = request.inspector.now()
    done = request.inspector.carry_out(chosen, action, plan.ids)
    asked = request.inspector.only_asked_to_stop(plan, done)
    told = [f"{PAST_TENSE[action]} {_jobs(request, done - asked)}."] * (done > asked or not done)
    told += [_asked_to_stop(count(asked, "running job"))] * bool(asked)
    rest = f" {len(ids) - done:,} had changed, or had to be left alone." * (done < len(ids))
    if action == "retry" and (refusing := request.inspector.retry_blocks(ids)):
        named = render.some_ids(refusing)
        rest += f" These cannot simply run again, and their pages say why: {named}."
    return " ".join(told) + rest + became_of_others(request, plan.reach, began)


def ticked(request: PageRequest) -> list[int] | None:
    if "ticked" not in request.query:
        return None
    return [whole_number("A job's id", each) for each in request.form.get("id", [])]


def _ask_of_selection(action: Action, request: PageRequest, only: list[int] | None) -> Question:
    found = request.inspector.preview(filters.selection(request), action, only)
    return ask_of_counted(
        request, action.capitalize(), _CONSEQUENCES[action], found.ids, found.reach
    )


def ask_of_counted(
    request: PageRequest, verb: str, consequence: str, ids: list[int], reach: Reach | None = None
) -> Question:
    if not ids:
        raise InvalidValue(
            f"There is no job to {verb.lower()} among those, so nothing was changed."
        )
    namespace, reach = request.inspector.namespace_seen(request.namespace), reach or Reach()
    facts = {"Namespace": "All namespaces" if namespace is None else namespace}
    facts |= {filters.LABELS[name]: value for name, value in filters.given(request).items()}
    if "ticked" in request.query:
        facts["Jobs"] = render.some_ids(ids)
    at = request.inspector.now().isoformat()
    return Question(
        f"{verb} {_jobs(request, len(ids))}?",
        facts,
        f"{consequence} Jobs that match only after this count are not touched.",
        f"{verb} {'it' if len(ids) == 1 else 'them'}",
        request.url(request.path, **request.query),
        reach,
        [("counted", pack_ids(ids)), ("at", at), ("others", len(reach))],
    )


def _jobs(request: PageRequest, number: int) -> str:
    kind = request.query.get("state") or request.query.get("only")
    return count(number, f"{kind} job" if kind else "job")


def pack_ids(ids: list[int]) -> str:
    """What a question has counted, as text for its form, so that any process can act on it."""
    gaps = list(map(operator.sub, ids, [0, *ids]))
    return base64.urlsafe_b64encode(zlib.compress(msgspec.msgpack.encode(gaps))).decode()


def unpack_ids(text: str, most: int) -> list[int]:
    """A few KiB can unpack to millions of ids, so `most` says how many there could be."""
    unzip = zlib.decompressobj()
    with suppress(ValueError, zlib.error, msgspec.DecodeError):
        # A list has a header of up to 5 bytes, and an integer has up to 9.
        room = min(5 + 9 * most, _MOST_UNPACKED)
        packed = unzip.decompress(base64.urlsafe_b64decode(text), room)
        gaps = msgspec.msgpack.decode(packed, type=list[int])
        if unzip.eof and len(gaps) <= most:
            ids = list(itertools.accumulate(gaps))
            if not ids or 0 < min(ids) <= max(ids) <= checks.INT64:
                return ids
    raise InvalidValue("The list of counted jobs is damaged or too long. Count them again.")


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


# Queues and schedules.


def pause_queue(request: PageRequest) -> str:
    queue = request.lq.queue(request.required("queue"), namespace=request.namespace)
    queue.pause()
    return f"Paused {queue.name}. It still accepts jobs, and running ones finish."


def resume_queue(request: PageRequest) -> str:
    queue = request.lq.queue(request.required("queue"), namespace=request.namespace)
    queue.resume()
    return f"Resumed {queue.name}."


def pause_schedule(request: PageRequest) -> str:
    request.lq.schedules.pause(name := request.required("name"), namespace=request.namespace)
    return f"Paused {name}."


def resume_schedule(request: PageRequest) -> str:
    request.lq.schedules.resume(name := request.required("name"), namespace=request.namespace)
    return f"Resumed {name}."


def run_schedule(request: PageRequest) -> str:
    """`seen` is the id of the last run that the page showed, or 0."""
    name = request.required("name")
    if "seen" in request.query:
        seen = whole_number("seen", request.query["seen"])
        job = request.inspector.run_unless_just_run(name, request.namespace, seen)
    else:
        job = request.lq.schedules.run_now(name, namespace=request.namespace)
    return f"Job {job.id} is the run of {name}. {when_it_starts(request, job)}"


def remove_schedule(request: PageRequest) -> str | Question:
    name = request.required("name")
    if "ask" in request.query:
        return Question(
            "Remove this schedule?",
            {
                "Namespace": request.inspector.namespace_acted_on(request.namespace),
                "Schedule": name,
            },
            "Its runs stay. If code or a crontab still declares it, it is back at the next start.",
            "Remove it",
            request.url(request.path, **request.query | {"ask": None}),
        )
    request.lq.schedules.remove(name, namespace=request.namespace)
    if request.inspector.schedules(request.inspector.namespace_acted_on(request.namespace), name):
        return f"Removed {name}. The code declares it, so it is back when a worker next starts."
    return f"Removed {name}."
