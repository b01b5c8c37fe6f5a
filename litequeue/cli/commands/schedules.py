"""`litequeue schedules`: lists schedules, and pauses, resumes, runs or removes one."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from litequeue.api.wording import headline
from litequeue.cli import arguments, output
from litequeue.cli.arguments import NAME
from litequeue.cli.output import cell, say
from litequeue.model.durations import relative
from litequeue.model.text import printable
from litequeue.model.values import DEFAULT, ScheduleInfo, State, qualified

if TYPE_CHECKING:
    from litequeue.api.handles import Job
    from litequeue.api.inspector import Inspector


@click.command(
    epilog=arguments.examples(
        "schedules jobs.db",
        "schedules jobs.db --pause app.backup",
        "schedules jobs.db --run-now report --namespace acme",
        "schedules cron.db --run-now backup --wait",
    )
)
@arguments.database
@click.option("--pause", type=NAME, help="Stop firing this schedule.")
@click.option("--resume", type=NAME, help="Fire it again, from its next slot.")
@click.option("--run-now", type=NAME, help="Enqueue an extra run of it.")
@click.option(
    "--wait", is_flag=True, help="With --run-now: follow its output, and fail unless it succeeds."
)
@click.option("--remove", type=NAME, help="Remove it. Its jobs stay.")
@click.option("--namespace", type=NAME, help="List, or act in, this namespace.")
@arguments.as_json
def schedules(
    db: str,
    pause: str | None,
    resume: str | None,
    run_now: str | None,
    wait: bool,
    remove: str | None,
    namespace: str | None,
    as_json: bool,
) -> None:
    """List schedules, or pause, resume, run or remove one.

    "Missed" counts slots that passed while no worker was up. "Skipped" counts those that came while
    the last run was unfinished.
    """

    if sum(map(bool, (pause, resume, run_now, remove, as_json))) > 1:
        raise click.UsageError(
            "Give only one of --pause, --resume, --run-now, --remove and --json."
        )
    if wait and not run_now:
        raise click.UsageError("--wait goes with --run-now.")
    inspector = arguments.inspected(db)
    lq, home = inspector.lq, namespace or DEFAULT
    if pause:
        lq.schedules.pause(pause, namespace=home)
        say(f"Paused {qualified(home, pause)}.")
    elif resume:
        lq.schedules.resume(resume, namespace=home)
        say(f"Resumed {qualified(home, resume)}.")
    elif run_now:
        job = lq.schedules.run_now(run_now, namespace=home)
        say(f"Enqueued job {job.id}, a run of {qualified(home, run_now)}.", err=wait)
        if wait:
            if not all(each.served for each in inspector.schedules(home, run_now)):
                say("No live worker has this schedule, so the run may wait for one.", err=True)
            _follow(inspector, job)
    elif remove:
        lq.schedules.remove(remove, namespace=home)
        say(f"Removed {qualified(home, remove)}. If code or a crontab still has it, it comes back.")
    else:
        found = inspector.schedules(namespace)
        if as_json:
            output.print_json(found)
        elif found:
            _list(found)
        else:
            say("0 schedules. One that code declares appears once its worker has started.")


def _follow(inspector: "Inspector", job: "Job[Any]") -> None:
    """Standard output gets the run's own lines, and nothing else."""
    from litequeue.crontab.runs import crontab_run

    for line in inspector.follow_log(job):
        click.echo(printable(line.message, keep="\n\t"))
    info = job.info()
    if info.state is not State.SUCCEEDED:
        run = crontab_run(info)
        cause = run.result.ending if run and run.result else headline(info.error)
        raise click.ClickException(printable(f"Job {job.id} is {info.state}. {cause}".strip()))
    say(f"Job {job.id} succeeded.", err=True)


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
