"""The commands that change jobs: retry, cancel and purge."""

import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from litequeue.api.wording import PAST_TENSE
from litequeue.cli import arguments, filters
from litequeue.cli.arguments import JOB_ID, NAME, examples, inspected
from litequeue.cli.commands.queues import complete_queue, find_queue
from litequeue.cli.output import say
from litequeue.model.errors import DuplicateJob, InvalidValue, JobNotFound
from litequeue.model.text import count, printable, some
from litequeue.model.values import DEFAULT, State, qualified

if TYPE_CHECKING:
    from litequeue.api.inspector import Inspector
    from litequeue.api.selection import Action, Selection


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
    if bool(ids) == bool(filters.given(wanted)):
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
    say(f"{PAST_TENSE[action]} {describe(done)}.{also}")
    return len(plan.ids) - done


def _jobs(state: str | None) -> Callable[[int], str]:
    return lambda number: count(number, f"{state} job" if state else "job")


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
@filters.options()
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
    if dead and wanted["state"] not in (None, State.DEAD):
        raise click.UsageError("Give either --dead or --state.")
    wanted["state"] = State.DEAD if dead else wanted["state"]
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
    state = wanted["state"] or State.DEAD
    selection = inspector.lq.select(**filters.given(wanted | {"state": state}))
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
    if left and state == State.SCHEDULED:
        say(f"That leaves {count(left, 'job')} that only other jobs can let start.")
    elif left:
        raise click.ClickException(
            f"{count(left, 'job')} stayed {state}, as when another job has taken the key. "
            "Retry one by its id to see why."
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
@filters.options()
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
        selection = inspector.lq.select(**filters.given(wanted))
        _act(inspector, selection, "cancel", _jobs(wanted["state"]), yes, sys.stdin.isatty())


@click.command(
    epilog=examples(
        "purge jobs.db emails",
        "purge jobs.db emails --state dead --yes",
        "purge jobs.db --state dead --finished-before 30d",
    )
)
@arguments.database
@click.argument("name", metavar="[QUEUE]", type=NAME, required=False, shell_complete=complete_queue)
@filters.options(without=State.RUNNING)
@_yes
def purge(db: str, name: str | None, yes: bool, **wanted: Any) -> None:
    """Delete waiting jobs, or those in --state, for good.

    Waiting jobs are the scheduled and the ready ones. Running jobs are never deleted. QUEUE is in
    the default namespace unless --namespace names another. Filters alone reach all namespaces.
    """

    if (name and wanted["queue"]) or not (name or filters.given(wanted)):
        raise click.UsageError("Give one QUEUE, or filters such as --state dead.")
    inspector, state, place = inspected(db), wanted["state"], ""
    if name:
        queue = find_queue(inspector.lq, wanted["namespace"] or DEFAULT, name)
        wanted |= {"queue": name, "namespace": queue.namespace}
        place = f" from {qualified(queue.namespace, name)}"
    selection = inspector.lq.select(**filters.given(wanted))
    if state is None:
        selection = inspector.narrowed(selection, states=(State.SCHEDULED, State.READY))
    jobs, task = _jobs(state or "waiting"), f" of {wanted['task']}" if wanted["task"] else ""
    _act(
        inspector, selection, "delete", lambda number: f"{jobs(number)}{task}{place}", yes, ask=True
    )
