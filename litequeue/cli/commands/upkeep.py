"""Looking after the database itself: `backup`, `compact`, `doctor`, `upgrade` and `copy`."""

from pathlib import Path

import click

from litequeue.cli import arguments, output
from litequeue.model import checks
from litequeue.model.text import count, file_size

_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}


@click.command(epilog=arguments.examples('backup jobs.db "backups/jobs-$(date +%F).db"'))
@arguments.database
@click.argument("dest", type=click.Path(readable=False))
def backup(db: str, dest: str) -> None:
    """Copy an SQLite database to a new file, while jobs go on.

    The copy is consistent, which one made with cp is not. DEST must not exist. The
    database may be from any release, and its copy has the same format.
    """
    from litequeue.api import inspector

    if "://" in dest:
        raise click.UsageError("DEST is a file's path. For another database, use `litequeue copy`.")
    inspector.back_up(db, Path(checks.path("DEST", dest)).expanduser())
    output.say(f"Backed up to {dest}.")


@click.command(epilog=arguments.examples("compact jobs.db"))
@arguments.database
def compact(db: str) -> None:
    """Give the space of deleted jobs back to the disk.

    Workers may keep running, but all writes wait meanwhile. On SQLite it rewrites the whole file,
    the application's own tables included, and needs room for two more copies of the data in use.
    """
    output.say(f"Freed {file_size(arguments.opened(db).compact())}.")


@click.command(epilog=arguments.examples("doctor jobs.db", "doctor jobs.db --json"))
@arguments.database
@arguments.as_json
def doctor(db: str, as_json: bool) -> None:
    """Check the database and its disk, and say what to do.

    It changes nothing, and is safe beside workers. It reads the whole of an SQLite file. The exit
    code is 1 if it finds a problem, and 0 for mere warnings.
    """
    from litequeue.api import inspector

    findings = inspector.examine(db)
    if as_json:
        output.print_json(findings)
    else:
        rows: list[tuple[object, ...]] = []
        for each in findings:
            rows.append((each.check, output.cell(each.level, _STYLES[each.level]), each.message))
            if each.advice:
                rows.append(("", "", output.cell(each.advice, "cyan")))
        output.show(output.table(["Check", "Result", "Finding"], rows))
    if any(each.level == "problem" for each in findings):
        raise click.exceptions.Exit(1)


@click.command(epilog=arguments.examples("upgrade jobs.db"))
@arguments.database
def upgrade(db: str) -> None:
    """Convert a database from an earlier release.

    Stop that release's workers, and take a backup first, as it cannot open the database afterwards.
    This converts everything or nothing. An application does the same when it opens the database.
    """
    from litequeue.api import inspector

    before, after = inspector.upgrade(db)
    if after == before:
        output.say(f"It has format {before} already.")
    else:
        output.say(f"Upgraded from format {before} to format {after}.")


@click.command("copy")
@click.argument("source", metavar="SRC")
@click.argument("destination", metavar="DEST")
def copy(source: str, destination: str) -> None:
    """Copy a stopped queue into an empty database.

    Each is a path or a postgresql:// URL. Jobs keep their ids, and take their history, schedules
    and totals along. It copies everything or nothing, and leaves SRC as it is.
    """
    from rich.console import Console
    from rich.progress import Progress

    from litequeue.api import inspector

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Copying", total=None)
        jobs = inspector.copy(
            source, destination, lambda done, rows: progress.update(bar, completed=done, total=rows)
        )
    click.echo(f"Copied {count(jobs, 'job')}, and verified every count.")
