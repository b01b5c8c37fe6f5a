"""`litequeue limits`: lists the limits, and changes one while the workers run."""

from datetime import datetime
from typing import Any

import click

from litequeue.cli import arguments, output
from litequeue.cli.arguments import NAME, Checked
from litequeue.cli.output import say
from litequeue.model import checks
from litequeue.model.durations import relative
from litequeue.model.limits import Rate
from litequeue.model.text import printable
from litequeue.model.values import LimitInfo

_NONE = "none"


def _concurrency(word: str) -> int | str:
    return _NONE if word.lower() == _NONE else checks.integer("it", click.INT(word), 0)


def _rate_limit(word: str) -> str:
    if word.lower() == _NONE:
        return _NONE
    Rate.parse(word)
    return word


@click.command(
    epilog=arguments.examples(
        "limits jobs.db",
        "limits jobs.db downloads --concurrency 1",
        "limits jobs.db app.send --rate-limit 100/h",
        "limits jobs.db downloads --reset",
    )
)
@arguments.database
@click.argument("name", type=NAME, required=False)
@click.option(
    "--concurrency", type=Checked("n", _concurrency), help="The most jobs at once, 0, or none."
)
@click.option(
    "--rate-limit", type=Checked("rate", _rate_limit), help="The most starts: 10/s, 5/15m, or none."
)
@click.option("--reset", is_flag=True, help="Go back to what the code declares.")
@click.option("--release", is_flag=True, help="End the holds that jobs have asked for.")
@arguments.as_json
def limits(
    db: str, name: str | None, reset: bool, release: bool, as_json: bool, **options: Any
) -> None:
    """List limits, or change one.

    NAME is that of a shared limit, or of any task that shares none. A change wins over the code
    until --reset, also after a restart. Running jobs finish.
    """

    given = arguments.given_filters(options)
    changes = bool(given or reset or release)
    if changes and name is None:
        raise click.UsageError("Give the NAME of the limit to change.")
    if given and reset:
        raise click.UsageError("Give either new numbers or --reset.")
    inspector = arguments.inspected(db)
    lq = inspector.lq
    if name is not None and (doubt := inspector.unknown_limit(name)):
        if not changes:
            raise click.ClickException(printable(doubt))
        say(f"Warning: {doubt}", err=True)  # The code that declares it may be deployed next.
    if name is not None and given:
        lq.limit(name).set(**{key: None if new == _NONE else new for key, new in given.items()})
    if name is not None and reset:
        lq.limit(name).reset()
    if name is not None and release:
        lq.limit(name).release()
    found = [each for each in lq.limits() if name in (None, each.name)]
    if as_json:
        output.print_json(found)
    elif found:
        _list(found, inspector.now())
    elif name is None:
        say("0 limits. One that code declares appears once its worker has started.")
    else:
        say(f"{name} has no limit of its own.")


def _list(found: list[LimitInfo], now: datetime) -> None:
    rows = [
        (
            each.name,
            "-" if each.concurrency is None else f"{each.concurrency:,}",
            each.rate_limit or "-",
            "set" if each.overridden else "code",
            f"{each.running:,}",
            output.cell(relative(each.held_until, now), "yellow") if each.held_until else "-",
        )
        for each in found
    ]
    output.show(output.table(["Name", "Concurrency", "Rate", "From", "Running", "Hold ends"], rows))
