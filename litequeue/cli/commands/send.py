"""`litequeue send`: sends a message to a waiting job."""

import click

from litequeue.api.wording import parse_message
from litequeue.cli import arguments
from litequeue.cli.arguments import JOB_ID, NAME, Checked, examples, inspected
from litequeue.cli.output import say


@click.command(
    context_settings={"ignore_unknown_options": True},  # So that a negative number is a value.
    epilog=examples(
        "send jobs.db 42 approved true",
        """send jobs.db 42 address '{"city": "Oslo"}'""",
        "send jobs.db 42 stop",
    ),
)
@arguments.database
@click.argument("job_id", metavar="ID", type=JOB_ID)
@click.argument("name", type=NAME)
@click.argument("value", metavar="[JSON]", required=False, type=Checked("json", parse_message))
def send(db: str, job_id: int, name: str, value: object) -> None:
    """Send a message to a job.

    The job takes it with `current_job().receive(NAME, ...)`. It is kept until then. For text,
    keep the shell from taking the double quotes, as in '"yes"'. If the job is waiting for it,
    a value that cannot be of the awaited type is refused.
    """

    inspector = inspected(db)
    inspector.send_if_it_fits(inspector.lq.job(job_id), name, value)
    say(f"Sent {name!r} to job {job_id}.")
