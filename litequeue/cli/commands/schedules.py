"""`litequeue schedules`: lists schedules, and steers, re-times or removes one."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from litequeue.api.wording import headline, parse_when
from litequeue.cli import arguments, output
from litequeue.cli.arguments import NAME, Checked
from litequeue.cli.output import cell, say
from litequeue.model.durations import relative
from litequeue.model.text import printable
from litequeue.model.values import DEFAULT, ScheduleInfo, State, qualified
from litequeue.model.zones import find_zone

if TYPE_CHECKING:
    from litequeue.api.handles import Job
    from litequeue.api.inspector import Inspector


@click.command(
    epilog=arguments.examples(
        "schedules jobs.db",
        "schedules jobs.db --pause app.backup",
        "schedules jobs.db --run-now report --namespace acme",
        "schedules jobs.db --update app.backup --when '0 22 * * *'",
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
@click.option("--update", type=NAME, help="Re-time it. That wins over its code until --reset.")
@click.option(
    "--when",
    type=Checked("when", parse_when),
    help="With --update: a cron expression, a duration such as 6h, or never.",
)
@click.option(
    "--tz", type=Checked("zone", lambda word: find_zone(word).key), help="With --update: its zone."
)
@click.option("--reset", type=NAME, help="Undo every update of it.")
@click.option("--remove", type=NAME, help="Remove it. Its jobs stay.")
@click.option("--namespace", type=NAME, help="List, or act in, this namespace.")
@arguments.as_json
def schedules(
    db: str,
    pause: str | None,
    resume: str | None,
    run_now: str | None,
    wait: bool,
    update: str | None,
    when: str | float | None,
    tz: str | None,
    reset: str | None,
    remove: str | None,
    namespace: str | None,
    as_json: bool,
) -> None:
    """List schedules, or pause, resume, run, re-time or remove one.

    "Missed" counts slots that passed while no worker was up. "Skipped" counts those that came while
    the last run was unfinished.
    """

    if sum(map(bool, (pause, resume, run_now, update, reset, remove, as_json))) > 1:
        raise click.UsageError(
            "Give only one of --pause, --resume, --run-now, --update, --reset, --remove and --json."
        )
    if wait and not run_now:
        raise click.UsageError("--wait goes with --run-now.")
    if bool(update) != bool(when or tz):
        raise click.UsageError("--update goes with --when, --tz or both.")
    inspector = arguments.inspected(db)
    lq, home = inspector.lq, namespace or DEFAULT
    if pause:
        lq.schedules.pause(pause, namespace=home)
        say(f"Paused {qualified(home, pause)}.")
    elif resume:
        lq.schedules.resume(resume, namespace=home)
        say(f"Resumed {qualified(home, resume)}.")
    elif run_now:
        before = lq.schedules.get(run_now, namespace=home).last_job_id or 0
        job = lq.schedules.run_now(run_now, namespace=home)
        told = f"Enqueued job {job.id}, a run of {qualified(home, run_now)}."
        if job.id <= before:
            state = "paused" if job.info().state is State.PAUSED else "due now"
            told = f"Job {job.id}, a run of {qualified(home, run_now)}, was waiting. It is {state}."
        say(told, err=wait)
        if wait:
            if not lq.schedules.get(run_now, namespace=home).served:
                say("No live worker has this schedule, so the run may wait for one.", err=True)
            _follow(inspector, job)
    elif update:
        times = ... if when is None else None if when == "never" else when
        zone: Any = {"tz": tz} if tz else {}
        lq.schedules.update(update, times, namespace=home, **zone)
        say(f"Updated {_with_times(lq.schedules.get(update, namespace=home))}")
    elif reset:
        lq.schedules.reset(reset, namespace=home)
        say(f"Reset {_with_times(lq.schedules.get(reset, namespace=home))}")
    elif remove:
        lq.schedules.remove(remove, namespace=home)
        say(f"Removed {qualified(home, remove)}. If code or a crontab still has it, it comes back.")
    else:
        found = inspector.schedules(namespace)
        if as_json:
            output.print_json(found)
        elif found:
            _list(found)
            _name_conditions(inspector, found)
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


def _times(schedule: ScheduleInfo) -> str:
    return f"{schedule.when} {schedule.tz}" if schedule.tz else schedule.when


def _with_times(schedule: ScheduleInfo) -> str:
    name, at = qualified(schedule.namespace, schedule.name), schedule.next_at
    next_run = f" Its next run is due {relative(at, datetime.now(UTC))}." if at else ""
    return f"{name}: {_times(schedule)}.{next_run}"


def _notes(schedule: ScheduleInfo) -> object:
    notes = ["stale"] * schedule.stale + ["overridden"] * schedule.overridden
    return cell(", ".join(notes), "red" if schedule.stale else "")


def _list(found: list[ScheduleInfo]) -> None:
    now = datetime.now(UTC)
    has_notes = any(each.stale or each.overridden for each in found)
    table = output.table(
        ["Name", "When", "Next", "Last", "Job", "Missed", "Skipped", *["Notes"] * has_notes],
        [
            (
                qualified(each.namespace, each.name),
                _times(each),
                _next(each, now),
                relative(each.last_at, now) if each.last_at else "-",
                each.last_job_id or "-",
                f"{each.missed_count:,}",
                f"{each.skipped_count:,}",
                *[_notes(each)] * has_notes,
            )
            for each in found
        ],
    )
    for column in table.columns[2:]:
        column.no_wrap = True
    for column in table.columns[4:7]:
        column.justify = "right"
    output.show(table)


def _name_conditions(inspector: "Inspector", found: list[ScheduleInfo]) -> None:
    ready = [each.last_job_id or 0 for each in found if each.last_state is State.READY]
    runs = [run for run in inspector.infos(ready) if run.waiting_for]
    overview = inspector.overview() if runs else None
    for run in runs:
        why = inspector.why_it_waits(run, overview)
        if why and why.kind == "condition":
            say(
                f"{qualified(run.namespace, run.schedule or '')}: Job {run.id} waits. {why.message}"
            )


def _next(schedule: ScheduleInfo, now: datetime) -> object:
    if schedule.paused:
        return cell("paused", "yellow")
    if schedule.next_at is None:
        return "never"
    return cell(relative(schedule.next_at, now), "yellow" if schedule.next_at < now else "")
