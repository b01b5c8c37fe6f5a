"""`litequeue errors`: what is failing, by task and type of error."""

from datetime import UTC, datetime
from typing import Any

import click

from litequeue.cli import arguments, filters, output
from litequeue.model.durations import relative


@click.command(
    epilog=arguments.examples(
        "errors jobs.db",
        "errors jobs.db --state dead --finished-since 1h",
        "retry jobs.db --dead --task app.send --error ConnectionError",
    )
)
@arguments.database
@filters.options()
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
            if filters.given(wanted)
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
