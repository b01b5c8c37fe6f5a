"""The commands that look at jobs: `jobs`, `show`, `logs` and `errors`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from litequeue.api.wording import headline, log_line
from litequeue.cli import arguments, output
from litequeue.cli.arguments import JOB_ID, examples
from litequeue.cli.output import cell, clipped, verbatim
from litequeue.model import checks
from litequeue.model.durations import relative, roughly
from litequeue.model.text import printable
from litequeue.model.values import DEFAULT, JobInfo, Progress, State, qualified

if TYPE_CHECKING:
    from litequeue.api.inspector import Inspector
    from litequeue.api.lite_queue import LiteQueue
    from litequeue.crontab.runs import CrontabRun
    from litequeue.model.filters import Order


# Of a job's children, and of the lines of its log.
_MOST_SHOWN = 10
_STYLES = {
    State.SCHEDULED: "blue",
    State.READY: "yellow",
    State.RUNNING: "cyan",
    State.SUCCEEDED: "green",
    State.DEAD: "red",
    State.CANCELLED: "dim",
    State.PAUSED: "magenta",
}


@click.command(
    epilog=examples(
        "jobs jobs.db --state dead",
        "jobs jobs.db --search ann@example.com",
        "jobs jobs.db --queue emails --since 24h",
        "jobs jobs.db --meta user=7 --state ready --order next",
        "jobs jobs.db --task app.send --json | jq '.[].arguments'",
    )
)
@arguments.database
@arguments.filters()
@click.option(
    "--limit",
    type=arguments.up_to(checks.INT32),
    default=100,
    help="List at most this many, 100 by default.",
)
@click.option(
    "--offset", type=click.IntRange(0, checks.INT32), default=0, metavar="N", help="Skip this many."
)
@click.option(
    "--order",
    type=click.Choice(["newest", "oldest", "next"]),
    default="newest",
    help="With next, running jobs come first, and then the others as they would start.",
)
@arguments.as_json
def jobs(db: str, limit: int, offset: int, order: "Order", as_json: bool, **wanted: Any) -> None:
    """List jobs, by default newest first.

    "When" is when a job finished, started or is due. "Details" is its error, its progress or its
    arguments.
    """
    now = datetime.now(UTC)
    found = arguments.opened(db).jobs(limit=limit, offset=offset, order=order, **wanted)
    if as_json:
        output.print_json(found)
    elif not found:
        output.say("0 jobs match." if arguments.given_filters(wanted) else "0 jobs.")
    else:
        output.show(_table(found, now, wanted))
        if len(found) == limit and order == "newest" and not offset:
            output.say(f"For older jobs, add --before-id {found[-1].id}.", err=True)
        elif len(found) == limit:
            output.say(f"For the next page, use --offset {offset + limit}.", err=True)


def _table(found: list[JobInfo], now: datetime, wanted: dict[str, Any]) -> object:
    rows = [_row(job, now) for job in found]
    # A column that only repeats a filter would take room from the details.
    headers = [header for header in rows[0] if len(wanted.get(header.lower()) or ()) != 1]
    table = output.table(headers, [[row[header] for header in headers] for row in rows])
    for column in table.columns:
        column.no_wrap = column.header in ("ID", "State", "When")
    table.columns[0].justify = "right"
    return table


def _row(job: JobInfo, now: datetime) -> dict[str, object]:
    from litequeue.crontab.runs import crontab_run
    from litequeue.model.crontabs import job_title

    started = job.started_at if job.state is State.RUNNING else None
    if run := crontab_run(job):
        details = run.summary
    elif started and job.progress:
        details = _progress(job.progress)
    elif job.error and not started:
        details = headline(job.error)
    else:
        details = ", ".join(f"{name}={_json(value)}" for name, value in job.arguments.items())
    return {
        "ID": job.id,
        "State": cell(job.state, _STYLES[job.state]),
        "Task": job_title(job),
        "Queue": qualified(job.namespace, job.queue),
        "When": relative(job.finished_at or started or job.due_at, now),
        "Details": clipped(details),
    }


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _progress(progress: Progress) -> str:
    total = "" if progress.total is None else f" of {progress.total:,}"
    return f"{progress.done:,}{total}" + (f": {progress.message}" if progress.message else "")


@click.command(epilog=examples("show jobs.db 42", "show jobs.db 42 --json | jq .history"))
@arguments.database
@click.argument("job_id", metavar="ID", type=JOB_ID)
@arguments.as_json
def show(db: str, job_id: int, as_json: bool) -> None:
    """Show one job: why it waits, its attempts and traceback.

    It also lists the job's newest children and the end of its log. Only the latest traceback is
    printed. --json has that of every attempt.
    """
    inspector = arguments.inspected(db)
    job = inspector.lq.job(job_id).info()
    if as_json:
        output.print_json(job)
    else:
        output.show(*_page(inspector, job, db, datetime.now(UTC)))


def _page(inspector: "Inspector", job: JobInfo, db: str, now: datetime) -> Iterator[object]:
    from litequeue.crontab.runs import crontab_run

    run = crontab_run(job)
    heading = cell(f"Job {job.id}  {run.name if run else job.task}  ", "bold")
    yield heading.append(job.state, _STYLES[job.state])
    if why := inspector.why_it_waits(job):
        yield cell(why.message, "yellow")
        yield from (output.suggestion("show", db, each) for each in list(why.jobs)[:1])
    yield ""
    for label, value in _fields(inspector, job, run, now):
        if value is not None:
            yield verbatim(f"{label:<11}{printable(str(value))}")
    yield from _children(inspector.lq, job, db, now)
    if job.history:
        yield ""
        yield _history(job, now)
    if (error := job.error) and not run:
        yield ""
        # A traceback ends with the message, unless it was too long to be stored whole.
        if error.traceback:
            yield verbatim(error.traceback.rstrip())
        if not error.traceback or error.message.strip() not in error.traceback:
            yield verbatim(f"{error.type}: {error.message}".rstrip())
    if not (run and run.result):  # Or its output has been shown.
        yield from _end_of_log(inspector.lq, job, db)
    if job.state in (State.DEAD, State.CANCELLED) and (
        block := inspector.retry_blocks([job.id]).get(job.id)
    ):
        yield ""
        yield cell(f"It cannot simply run again. {block.explain()}", "yellow")
        yield output.suggestion("retry", db, job.id, "--restart")
    elif job.state is State.DEAD or (job.state is State.SCHEDULED and job.history):
        yield ""
        yield "To run it again now:"
        yield output.suggestion("retry", db, job.id)


def _children(lq: "LiteQueue", job: JobInfo, db: str, now: datetime) -> Iterator[object]:
    if children := lq.jobs(parent=job.id, limit=_MOST_SHOWN + 1):
        yield ""
        yield cell("Children", "bold")
        yield _table(children[:_MOST_SHOWN], now, {})
    if len(children) > _MOST_SHOWN:
        yield output.suggestion("jobs", db, "--parent", job.id)


def _end_of_log(lq: "LiteQueue", job: JobInfo, db: str) -> Iterator[object]:
    if lines := lq.job(job.id).logs():
        yield ""
        yield cell("Log", "bold")
        yield from (verbatim(log_line(line)) for line in lines[-_MOST_SHOWN:])
    if len(lines) > _MOST_SHOWN:
        yield output.suggestion("logs", db, job.id)


def _fields(
    inspector: "Inspector", job: JobInfo, run: "CrontabRun | None", now: datetime
) -> Iterator[tuple[str, object]]:

    def moment(instant: datetime | None) -> str | None:
        if instant is None:
            return None
        return f"{instant.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC ({relative(instant, now)})"

    yield "Queue", job.queue
    yield "Namespace", None if job.namespace == DEFAULT else job.namespace
    yield "Priority", job.priority or None
    yield "Key", job.key
    yield "Schedule", job.schedule
    yield "Sequence", job.sequence
    yield "Parent", job.parent
    if run is None:
        yield from _lines(
            "Arguments", [f"{n}={_json(value)}" for n, value in job.arguments.items()]
        )
    elif command := run.command:
        yield "Command", command.text
        yield "User", command.user
        yield from _lines("Variables", [f"{name}={value}" for name, value in command.env.items()])
    yield from _lines("Meta", [f"{name}={_json(value)}" for name, value in job.meta.items()])
    yield "Enqueued", moment(job.enqueued_at)
    yield "Due", moment(job.due_at)
    yield "Started", moment(job.started_at)
    yield "Finished", moment(job.finished_at)
    yield "Worker", job.worker
    yield "Cancel", "requested" if job.cancel_requested else None
    yield "Attempts", job.attempt
    yield "Progress", job.progress and _progress(job.progress)
    yield "Steps", ", ".join(job.steps) or None
    yield from _lines(
        "Handled", [f"{name}: {error}" for name, error in inspector.handled_errors(job)]
    )
    yield "Checkpoint", inspector.checkpoint(job)
    if run and run.result:
        yield "Result", run.result.ending
        note = [f"[{run.result.note}]"] if run.result.note else []
        yield from _lines("Output", note + run.result.output.splitlines())
    elif isinstance(job.result, str):
        yield from _lines("Result", job.result.splitlines())
    elif job.result is not None:
        yield "Result", _json(job.result)


def _lines(label: str, lines: list[str]) -> Iterator[tuple[str, str]]:
    for position, line in enumerate(lines):
        yield "" if position else label, line.expandtabs()


def _history(job: JobInfo, now: datetime) -> object:
    table = output.table(
        ["Attempt", "Started", "Took", "Worker", "Outcome", "Error"],
        [
            (
                each.number,
                relative(each.started_at, now),
                roughly(max((each.finished_at - each.started_at).total_seconds(), 0)),
                each.worker or "-",
                each.outcome,
                clipped(headline(each.error)),
            )
            for each in job.history
        ],
    )
    for column in table.columns[:-1]:
        column.no_wrap = True
    return table


@click.command(epilog=arguments.examples("logs jobs.db 42", "logs jobs.db 42 --follow"))
@arguments.database
@click.argument("job_id", metavar="ID", type=arguments.JOB_ID)
@click.option("--follow", is_flag=True, help="Go on until the job has finished.")
@arguments.as_json
def logs(db: str, job_id: int, follow: bool, as_json: bool) -> None:
    """Show what a job has logged.

    Each line has its time in UTC, its attempt and its level. With both --follow and --json, each
    line is an object of its own.
    """
    inspector = arguments.inspected(db)
    job = inspector.lq.job(job_id)
    if follow:
        with suppress(KeyboardInterrupt):
            for line in inspector.follow_log(job):
                click.echo(json.dumps(line, default=output.as_plain) if as_json else log_line(line))
    elif as_json:
        output.print_json(job.logs())
    elif lines := job.logs():
        click.echo("\n".join(map(log_line, lines)))
    else:
        output.say(
            f"Job {job_id} has logged nothing. A log is kept by `litequeue worker`, or by a "
            "litequeue.JobLogHandler.",
            err=True,
        )


@click.command(
    epilog=arguments.examples(
        "errors jobs.db",
        "errors jobs.db --state dead --finished-since 1h",
        "retry jobs.db --dead --task app.send --error ConnectionError",
    )
)
@arguments.database
@arguments.filters()
@arguments.as_json
def errors(db: str, as_json: bool, **wanted: Any) -> None:
    """Group dead and retrying jobs by task and error.

    The largest group comes first, and each shows the message of its latest failure.
    """
    groups, now = arguments.opened(db).select(**wanted).errors(), datetime.now(UTC)
    if as_json:
        output.print_json(groups)
    elif not groups:
        output.say(
            "No job that matches has an error."
            if arguments.given_filters(wanted)
            else "No job is dead or retrying."
        )
    else:
        rows = [
            (
                f"{each.count:,}",
                each.task,
                each.type,
                relative(each.first_at, now),
                relative(each.last_at, now),
                output.clipped(each.message.strip().partition("\n")[0]),
            )
            for each in groups
        ]
        table = output.table(["Jobs", "Task", "Error", "First", "Last", "Message"], rows)
        table.columns[0].justify = "right"
        for column in table.columns:
            column.no_wrap = column.header in ("Jobs", "First", "Last")
        output.show(table)
