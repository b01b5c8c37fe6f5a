"""`litequeue logs`: what one job has logged."""

import json
from contextlib import suppress

import click

from litequeue.api.wording import log_line
from litequeue.cli import arguments, output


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
