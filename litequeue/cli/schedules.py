"""`litequeue schedules`: lists schedules, and pauses, resumes or runs one."""

from datetime import UTC, datetime

import click

from litequeue.cli import arguments, output
from litequeue.cli.arguments import NAME
from litequeue.cli.output import cell, qualified, say
from litequeue.model.durations import relative
from litequeue.model.values import DEFAULT, ScheduleInfo


@click.command(
    epilog=arguments.examples(
        "schedules jobs.db",
        "schedules jobs.db --pause app.backup",
        "schedules jobs.db --run-now report --namespace acme",
    )
)
@arguments.database
@click.option("--pause", type=NAME, help="Stop firing this schedule.")
@click.option("--resume", type=NAME, help="Fire it again, from its next slot.")
@click.option("--run-now", type=NAME, help="Enqueue an extra run of it.")
@click.option("--namespace", type=NAME, help="List, or act in, this namespace.")
@arguments.as_json
def schedules(
    db: str,
    pause: str | None,
    resume: str | None,
    run_now: str | None,
    namespace: str | None,
    as_json: bool,
) -> None:
    """List schedules, or pause, resume or run one.

    "Missed" counts slots that passed while no worker was up. "Skipped" counts those that came while
    the last run was unfinished.
    """
    if sum(map(bool, (pause, resume, run_now, as_json))) > 1:
        raise click.UsageError("Give only one of --pause, --resume, --run-now and --json.")
    stored, home = arguments.opened(db).schedules, namespace or DEFAULT
    if pause:
        stored.pause(pause, namespace=home)
        say(f"Paused {qualified(home, pause)}.")
    elif resume:
        stored.resume(resume, namespace=home)
        say(f"Resumed {qualified(home, resume)}.")
    elif run_now:
        job = stored.run_now(run_now, namespace=home)
        say(f"Enqueued job {job.id}, a run of {qualified(home, run_now)}.")
    else:
        found = [each for each in stored.list() if namespace in (None, each.namespace)]
        if as_json:
            output.print_json(found)
        elif found:
            _list(found)
        else:
            say("0 schedules. One that code declares appears once its worker has started.")


def _list(found: list[ScheduleInfo]) -> None:
    now = datetime.now(UTC)
    table = output.table(
        ["Name", "When", "Next", "Last", "Job", "Missed", "Skipped"],
        [
            (
                qualified(each.namespace, each.name),
                f"{each.when} {each.tz}" if each.tz else each.when,
                _next(each, now),
                relative(each.last_at, now) if each.last_at else "-",
                each.last_job_id or "-",
                f"{each.missed_count:,}",
                f"{each.skipped_count:,}",
            )
            for each in found
        ],
    )
    for column in table.columns[2:]:
        column.no_wrap = True
    for column in table.columns[4:]:
        column.justify = "right"
    output.show(table)


def _next(schedule: ScheduleInfo, now: datetime) -> object:
    if schedule.paused:
        return cell("paused", "yellow")
    if schedule.next_at is None:
        return "never"
    return cell(relative(schedule.next_at, now), "yellow" if schedule.next_at < now else "")
