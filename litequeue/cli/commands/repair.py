"""The commands that change queues and jobs: pause, resume, retry, cancel, purge and send."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from litequeue.api.wording import PAST_TENSE, parse_message
from litequeue.cli import arguments
from litequeue.cli.arguments import JOB_ID, NAME, Checked, examples, inspected, opened
from litequeue.cli.output import say
from litequeue.model.errors import DuplicateJob, InvalidValue, JobNotFound, LiteQueueError
from litequeue.model.text import count, printable, some
from litequeue.model.values import DEFAULT, State, qualified

if TYPE_CHECKING:
    from litequeue.api.handles import Action, Job, Queue, Selection
    from litequeue.api.inspector import Inspector
    from litequeue.api.lite_queue import LiteQueue


# Queues.


def _complete_queue(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    from litequeue.api.inspector import open_existing

    try:
        with open_existing(ctx.params["db"]) as lq:
            names = {each.name for each in lq.queues()}
    except LiteQueueError:
        return []
    return sorted(name for name in names if name.startswith(start) and name.isprintable())


_queue = click.argument(
    "name", metavar="[QUEUE]", type=NAME, required=False, shell_complete=_complete_queue
)
_job_ids = click.option(
    "--job",
    "ids",
    metavar="ID",
    type=JOB_ID,
    multiple=True,
    help="A job, in place of a queue. It can be repeated.",
)
_namespace = click.option(
    "--namespace", type=NAME, default=DEFAULT, help="The queue's namespace, if it has one."
)


def _find_queue(lq: "LiteQueue", namespace: str, name: str) -> "Queue":
    """Any name is a queue, but one that was never used is more likely a slip."""
    known = [(each.namespace, each.name) for each in lq.queues()]
    if (namespace, name) not in known:
        elsewhere = [space for space, each in known if each == name]
        advice = f"Try --namespace {elsewhere[0]}." if elsewhere else "`status` lists the queues."
        say(f"Warning: no job has used queue {qualified(namespace, name)}. {advice}", err=True)
    return lq.queue(name, namespace=namespace)


def _queue_or_jobs(name: str | None, ids: tuple[int, ...]) -> None:
    if (name is None) == (not ids):
        raise click.UsageError("Give either the name of a queue, or --job ID.")


def _pause_job(job: "Job[Any]") -> str:
    accepted, info = job.pause(), job.info()
    if info.state is State.PAUSED:
        return f"Job {job.id} is paused{'' if accepted else ' already'}."
    if info.cancel_requested or (info.finished_at and not accepted):
        over = "is being cancelled" if info.cancel_requested else f"has finished ({info.state})"
        raise InvalidValue(f"Job {job.id} {over}, so it cannot be paused.")
    return f"Job {job.id} was running, and has been asked to stop."


def _resume_job(job: "Job[Any]") -> str:
    return f"Job {job.id} is {'resumed' if job.resume() else 'not paused'}."


@click.command(
    epilog=examples(
        "pause jobs.db emails", "pause jobs.db emails --namespace acme", "pause jobs.db --job 42"
    )
)
@arguments.database
@_queue
@_namespace
@_job_ids
def pause(db: str, name: str | None, namespace: str, ids: tuple[int, ...]) -> None:
    """Keep workers from starting a queue's jobs, or one job.

    In a paused queue, running jobs finish, and new ones are still accepted. A job that is paused
    with --job is interrupted if it runs, and its descendants are paused too.
    """
    _queue_or_jobs(name, ids)
    if name is None:
        lq = opened(db)
        _for_each(ids, lambda job_id: _pause_job(lq.job(job_id)))
        return
    _find_queue(opened(db), namespace, name).pause()
    say(f"Paused {qualified(namespace, name)}. Its jobs wait until you resume it.")


@click.command(
    epilog=examples(
        "resume jobs.db emails", "resume jobs.db emails --namespace acme", "resume jobs.db --job 42"
    )
)
@arguments.database
@_queue
@_namespace
@_job_ids
def resume(db: str, name: str | None, namespace: str, ids: tuple[int, ...]) -> None:
    """Let a paused queue's jobs, or a paused job, run again."""
    _queue_or_jobs(name, ids)
    if name is None:
        lq = opened(db)
        _for_each(ids, lambda job_id: _resume_job(lq.job(job_id)))
        return
    queue, label = _find_queue(opened(db), namespace, name), qualified(namespace, name)
    if queue.paused:
        ready = queue.stats().ready
        queue.resume()
        say(f"Resumed {label}, with {count(ready, 'job')} ready.")
    else:
        say(f"Queue {label} is not paused.")


# Jobs.


def _for_each(ids: Iterable[int], act: Callable[[int], str]) -> None:
    """One job's refusal fails the command, but does not stop the others."""
    refused = False
    for job_id in dict.fromkeys(ids):
        try:
            say(act(job_id))
        except (DuplicateJob, InvalidValue, JobNotFound) as error:
            say(f"Error: {error}", err=True)
            refused = True
    if refused:
        raise click.exceptions.Exit(1)


_ids = click.argument("ids", metavar="[ID]...", type=JOB_ID, nargs=-1)
_yes = click.option("--yes", is_flag=True, help="Do not ask first.")


def _ids_or_filters(ids: tuple[int, ...], wanted: dict[str, Any], such_as: str) -> None:
    if bool(ids) == bool(arguments.given_filters(wanted)):
        raise click.UsageError(f"Give either the ids of jobs, or filters such as {such_as}.")


def _act(
    inspector: "Inspector",
    selection: "Selection",
    action: "Action",
    describe: Callable[[int], str],
    yes: bool,
    ask: bool,
) -> int:
    """Acts on the jobs that match now, and returns how many of them it left as they were.

    Even without `ask`, it asks before it cancels jobs that were not selected.
    """

    plan = inspector.preview(selection, action)
    others = count(plan.also_cancelled, "other job")
    if plan.ids and not yes and (ask or plan.also_cancelled):
        also = f" That also cancels {others}." if plan.also_cancelled else ""
        question = f"{action.title()} {describe(len(plan.ids))}?{also}"
        click.confirm(printable(question), abort=True, err=True)
    done = inspector.carry_out(selection, action, plan.ids)
    also = f" That also cancels {others}." if plan.also_cancelled and done else ""
    asked = inspector.only_asked_to_stop(plan, done)
    also += f" Asked {count(asked, 'running job')} to stop." if asked else ""
    say(f"{PAST_TENSE[action]} {describe(done - asked)}.{also}")
    return len(plan.ids) - done


def _jobs(states: Sequence[str] | None) -> Callable[[int], str]:
    return lambda number: count(number, f"{' or '.join(states)} job" if states else "job")


@click.command(
    epilog=examples(
        "retry jobs.db 42 43",
        "retry jobs.db --dead",
        "retry jobs.db --dead --task app.send --error ConnectionError",
        "retry jobs.db --state scheduled --task app.send",
        "retry jobs.db 42 --forget reserve --forget release",
    )
)
@arguments.database
@_ids
@click.option("--dead", is_flag=True, help="Short for --state dead.")
@click.option("--restart", is_flag=True, help="Forget all its steps, and do all its work again.")
@click.option(
    "--forget",
    metavar="NAME",
    type=NAME,
    multiple=True,
    help="Call this step or spawn again. Give it once for each.",
)
@arguments.filters()
@_yes
def retry(
    db: str,
    ids: tuple[int, ...],
    dead: bool,
    restart: bool,
    forget: tuple[str, ...],
    yes: bool,
    **wanted: Any,
) -> None:
    """Run dead, cancelled or scheduled jobs now.

    A dead or cancelled job gets fresh retries, and a scheduled one becomes due. Filters take dead
    jobs alone, unless --state names others. Without --dead, it then asks first at a terminal.

    A job that has cleaned up, or died of an error that it had handled, needs --restart or --forget.
    """

    if restart and forget:
        raise click.UsageError("Give either --restart or --forget.")
    if dead and wanted["state"] not in (None, (State.DEAD,)):
        raise click.UsageError("Give either --dead or --state.")
    wanted["state"] = (State.DEAD,) if dead else wanted["state"]
    _ids_or_filters(ids, wanted, "--dead")
    inspector = inspected(db)

    def one(job_id: int) -> str:
        job = inspector.lq.job(job_id)
        job.retry(restart=restart, forget=forget)
        waits = job.info().state is State.SCHEDULED
        return f"Job {job_id} is due{', but waits for another job' if waits else ' now'}."

    if ids:
        _for_each(ids, one)
        return
    state = wanted["state"] or (State.DEAD,)
    selection = inspector.lq.select(**arguments.given_filters(wanted | {"state": state}))
    if restart or forget:
        found = inspector.preview(selection, "retry").ids
        if not found:
            say(f"Retried {_jobs(state)(0)}.")
        elif sys.stdin.isatty() and not yes:
            question = f"Have {_jobs(state)(len(found))} do finished steps again?"
            click.confirm(question, abort=True, err=True)
        _for_each(found, one)
        return
    left = _act(inspector, selection, "retry", _jobs(state), yes, sys.stdin.isatty() and not dead)
    if wanted["state"] is None:
        say("For others, add --state cancelled or --state scheduled.", err=True)
    refusing = inspector.retry_blocks(inspector.preview(selection, "retry").ids) if left else {}
    if refusing:
        say(
            f"Error: {count(len(refusing), 'job')} cannot simply run again: "
            f"{some([*map(str, refusing)], 10)}. `litequeue show` says why. Add --restart, or "
            "--forget with the steps that are to be called again.",
            err=True,
        )
    left = max(left - len(refusing), 0)
    if left and state == (State.SCHEDULED,):
        say(f"That leaves {count(left, 'job')} that only other jobs can let start.")
    elif left:
        raise click.ClickException(
            f"{count(left, 'job')} stayed {' or '.join(state)}, as when another job has taken the "
            "key. Retry one by its id to see why."
        )
    if refusing:
        raise click.exceptions.Exit(1)


@click.command(
    epilog=examples(
        "cancel jobs.db 42 43", "cancel jobs.db --task app.send --search ann@example.com"
    )
)
@arguments.database
@_ids
@arguments.filters()
@_yes
def cancel(db: str, ids: tuple[int, ...], yes: bool, **wanted: Any) -> None:
    """Cancel jobs.

    A waiting job never runs. A running one is asked to stop, and still succeeds if its handler
    returns. With filters, it asks first at a terminal, or if that would cancel other jobs too.
    """

    _ids_or_filters(ids, wanted, "--task")
    inspector = inspected(db)

    def one(job_id: int) -> str:
        job = inspector.lq.job(job_id)
        others = inspector.preview(inspector.lq.select(), "cancel", [job_id]).also_cancelled
        also = f" That also cancels {count(others, 'other job')}." if others else ""
        accepted, state = job.cancel(), job.info().state
        if state is State.CANCELLED:
            return f"Job {job_id} is cancelled.{also}"
        if not accepted:
            raise InvalidValue(f"Job {job_id} has finished ({state}), so it cannot be cancelled.")
        return f"Job {job_id} was running, and has been asked to stop.{also}"

    if ids:
        _for_each(ids, one)
    else:
        selection = inspector.lq.select(**arguments.given_filters(wanted))
        _act(inspector, selection, "cancel", _jobs(wanted["state"]), yes, sys.stdin.isatty())


@click.command(
    epilog=examples(
        "purge jobs.db emails",
        "purge jobs.db emails --state dead --yes",
        "purge jobs.db --state dead --finished-before 30d",
    )
)
@arguments.database
@_queue
@arguments.filters(without=State.RUNNING)
@_yes
def purge(db: str, name: str | None, yes: bool, **wanted: Any) -> None:
    """Delete waiting jobs, or those in --state, for good.

    Waiting jobs are the scheduled and the ready ones. Running jobs are never deleted. QUEUE is in
    the default namespace unless --namespace names another. Filters alone reach all namespaces.
    """

    if (name and wanted["queue"]) or not (name or arguments.given_filters(wanted)):
        raise click.UsageError("Give one QUEUE, or filters such as --state dead.")
    inspector, state, place = inspected(db), wanted["state"], ""
    if name:
        queue = _find_queue(inspector.lq, wanted["namespace"] or DEFAULT, name)
        wanted |= {"queue": name, "namespace": queue.namespace}
        place = f" from {qualified(queue.namespace, name)}"
    selection = inspector.lq.select(**arguments.given_filters(wanted))
    if state is None:
        selection = inspector.narrowed(selection, states=(State.SCHEDULED, State.READY))
    jobs = _jobs(state or ["waiting"])
    task = f" of {' or '.join(wanted['task'])}" if wanted["task"] else ""
    _act(
        inspector, selection, "delete", lambda number: f"{jobs(number)}{task}{place}", yes, ask=True
    )


@click.command(
    context_settings={"ignore_unknown_options": True},  # So that a negative number is a value.
    epilog=examples(
        "send jobs.db 42 approved true",
        """send jobs.db 42 address '{"city": "Oslo"}'""",
        "send jobs.db 42 stop",
    ),
)
@arguments.database
@click.argument("job_id", metavar="ID", type=JOB_ID)
@click.argument("name", type=NAME)
@click.argument("value", metavar="[JSON]", required=False, type=Checked("json", parse_message))
def send(db: str, job_id: int, name: str, value: object) -> None:
    """Send a message to a job.

    The job takes it with `current_job().receive(NAME, ...)`. It is kept until then. For text,
    keep the shell from taking the double quotes, as in '"yes"'. If the job is waiting for it,
    a value that cannot be of the awaited type is refused.
    """

    inspector = inspected(db)
    inspector.send_if_it_fits(inspector.lq.job(job_id), name, value)
    say(f"Sent {name!r} to job {job_id}.")
