"""`litequeue cron` and `litequeue next`."""

from datetime import UTC, datetime

import click

from litequeue.cli import arguments, output
from litequeue.cli.arguments import SECONDS
from litequeue.crontab.parse import Entry
from litequeue.crontab.sources import Sources
from litequeue.model.crontabs import HIDDEN
from litequeue.model.durations import relative
from litequeue.model.errors import InvalidValue
from litequeue.model.schedules.cron import REBOOT, Cron, describe
from litequeue.model.text import printable
from litequeue.model.zones import find_zone
from litequeue.system.machine import IS_UNIX

_TIME = "%a %Y-%m-%d %H:%M %Z"


@click.command("cron")
@click.argument("file", nargs=-1, required=True, metavar="PATH...")
@click.option("--db", metavar="DB", help="A path or URL. By default, a file in your state folder.")
@click.option("--system", is_flag=True, help="Entries have a user column, as in /etc/crontab.")
@click.option("--tz", metavar="ZONE", help="The zone where CRON_TZ sets none. Default: local.")
@click.option("--check", is_flag=True, help="Only parse the files, and list their entries.")
@click.option("--json", "as_json", is_flag=True, help="With --check, print JSON.")
@click.option("--watch", is_flag=True, help="Reload when a file is changed, added or removed.")
@arguments.log_format
@click.option(
    "--retention",
    type=SECONDS,
    default="7d",
    show_default=True,
    help="How long finished runs are kept.",
)
def cron(
    file: tuple[str, ...],
    db: str | None,
    system: bool,
    tz: str | None,
    check: bool,
    as_json: bool,
    watch: bool,
    log_format: str,
    retention: float,
) -> None:
    """Run crontabs, with history, catch-up and no overlap.

    Each PATH is a crontab, or a folder of them like /etc/cron.d. SIGHUP reloads them. SIGINT or
    SIGTERM gives running commands 30 s to finish, and a second one ends them now.

    Variables in a file set options for the entries below them: MAILTO, and LITEQUEUE_RETRIES,
    _TIMEOUT, _EXPIRES, _MISSED, _OVERLAP, _JITTER, _REQUIRES, _STALE_AFTER, _LIMIT, _ON_DEAD,
    _ON_SUCCESS and _NAME.

    \b
    Examples:
      crontab -l > my.crontab
      litequeue cron my.crontab --check
      litequeue cron my.crontab --db cron.db
      sudo litequeue cron /etc/crontab /etc/cron.d --system --watch
    """
    if as_json and not check:
        raise click.UsageError("--json goes with --check.")
    sources = Sources(file, system, None if tz is None else find_zone(tz).key, only_checking=check)
    if check:
        _check(sources, as_json)
    elif not IS_UNIX:
        raise click.ClickException("Running a crontab needs a Unix shell. Use @lq.cron instead.")
    else:
        from litequeue.crontab import processes

        processes.fork_an_init()  # Before the large imports, so that the init stays small.

        from litequeue.api import foreground
        from litequeue.crontab.runner import run_crontabs

        foreground.log_to_stderr()
        if log_format == "json":
            output.log_as_json()
        run_crontabs(sources, database=db, retention=retention, watch=watch)
        foreground.exit_if_blocked()


def _check(sources: Sources, as_json: bool) -> None:
    """Lists the good files, and then fails if there are bad ones."""
    reading, now = sources.read(), datetime.now(UTC)
    for warning in reading.warnings:
        click.echo(f"Warning: {printable(warning)}", err=True)
    several = len(sources.paths) > 1 or bool(reading.folders)
    listed = [
        (file.path if several else None, each, _next_run(each, now))
        for file in reading.files
        for each in file.entries
    ]
    if as_json and (listed or not reading.errors):
        output.print_json([_fields(*each) for each in listed])
    elif listed:
        headers = ["Line", "Name", "When", "Next run", *["User"] * sources.system, "Command"]
        output.show(output.table(["File"] * several + headers, [_row(*each) for each in listed]))
    elif not reading.errors:
        verb = "has" if len(sources.paths) == 1 else "have"
        output.say(f"{', '.join(sources.paths)} {verb} no entries.")
    if reading.errors:
        raise InvalidValue("\n".join(reading.errors.values()))


def _next_run(entry: Entry, now: datetime) -> datetime | None:
    return None if entry.times is None else Cron(entry.times, entry.tz).next_after(now)


def _fields(file: str | None, entry: Entry, next_at: datetime | None) -> dict[str, object]:
    names = ("line", "name", "schedule", "command", "stdin", "user")
    fields = {name: getattr(entry, name) for name in names}
    fields |= {"env": dict.fromkeys(entry.env, HIDDEN), "next": next_at}
    return fields | {"file": file} if file else fields


def _row(file: str | None, entry: Entry, next_at: datetime | None) -> list[object]:
    times = REBOOT if entry.schedule == REBOOT else entry.times
    when = describe(times) if times else "Never"
    next_run = "-" if next_at is None else f"{next_at:{_TIME}}"
    cells = [file, entry.line, entry.name, when, next_run, entry.user, entry.command]
    return [each for each in cells if each is not None]


@click.command("next")
@click.argument("expr")
@click.option("--tz", metavar="ZONE", help="An IANA name. Default: the local zone.")
@click.option("--count", type=click.IntRange(1, 10_000), default=5, show_default=True, metavar="N")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list of instants, in UTC.")
def next_runs(expr: str, tz: str | None, count: int, as_json: bool) -> None:
    """Explain a cron expression, and list its next runs.

    \b
    Examples:
      litequeue next "0 9 * * 1-5"
      litequeue next @daily --tz Europe/Berlin --count 3
    """
    schedule, now = Cron(expr, tz), datetime.now(UTC)
    runs = [schedule.next_after(now)]
    while len(runs) < count:
        runs.append(schedule.next_after(runs[-1]))
    if as_json:
        output.print_json(runs)
        return
    click.echo(describe(expr))
    for run in runs:
        click.echo(f"{run.isoformat()}  {run:%a}  {relative(run, now)}")
