"""`litequeue copy`, which moves a queue between SQLite and PostgreSQL."""

import click

from litequeue.model.text import count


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
