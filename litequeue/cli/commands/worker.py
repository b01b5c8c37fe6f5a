"""`litequeue worker`: runs an application's jobs."""

import os

import click

from litequeue.cli import arguments
from litequeue.cli.arguments import NAME, SECONDS, examples, up_to
from litequeue.model import checks
from litequeue.model.text import count, printable


@click.command(
    epilog=examples(
        "worker app:lq",
        "worker shop.jobs:make_queue --threads 16 --queue emails",
        "worker app:lq --burst --log-format json",
    )
)
@click.argument("target", metavar="MODULE:ATTR")
@click.option(
    "--threads",
    type=up_to(checks.MOST_THREADS),
    default=8,
    show_default=True,
    help="Jobs to run at once in threads.",
)
@click.option(
    "--processes",
    type=up_to(checks.MOST_PROCESSES),
    help="Jobs of process=True tasks to run at once. Default: one for each core.",
)
@click.option(
    "--coroutines",
    type=up_to(checks.MOST_COROUTINES),
    help="Async jobs to run at once, with no thread each. Default: they count as threads.",
)
@click.option(
    "--queue", "queues", type=NAME, multiple=True, help="Serve only this queue. May be repeated."
)
@click.option("--fair", is_flag=True, help="Let namespaces take turns within each priority.")
@click.option("--burst", is_flag=True, help="Exit once no job is running or able to start.")
@click.option(
    "--stop-timeout",
    type=SECONDS,
    default="30s",
    show_default=True,
    help="How long a stop waits for running jobs.",
)
@arguments.log_format
@click.option("--no-job-logs", is_flag=True, help="Do not keep what a job logs with that job.")
@click.option("--reload", is_flag=True, help="Restart when the source changes. For development.")
def worker(
    target: str,
    threads: int,
    processes: int | None,
    coroutines: int | None,
    queues: tuple[str, ...],
    fair: bool,
    burst: bool,
    stop_timeout: float,
    log_format: str,
    no_job_logs: bool,
    reload: bool,
) -> None:
    """Run an application's jobs and schedules.

    MODULE is imported from the current folder. ATTR is a LiteQueue in it, or a function that
    returns one.

    Ctrl-C or SIGTERM waits for the running jobs. A second one stops now, and those jobs run again
    later.
    """
    from litequeue.cli import application, json_log, reloader

    if reload and burst:
        raise click.UsageError("--reload waits for changes, and --burst exits. Give only one.")
    if reload and reloader.is_child():
        reloader.stop_with_watcher()
    elif reload:
        modules = target.partition(":")[0], os.getenv("DJANGO_SETTINGS_MODULE", "")
        reloader.supervise(reloader.source_folders(modules))
        return

    lq = application.find(target)

    from litequeue.api.inspector import Inspector
    from litequeue.api.process import logs
    from litequeue.worker.reporting.log import log

    own_set_up = logs.are_set_up()
    logs.to_stderr()  # After the application's own set-up.
    if log_format == "json":
        json_log.take_over_stderr()
    if not no_job_logs:
        logs.keep_with_jobs(own_set_up=own_set_up)

    inspector = Inspector(lq)

    def announce() -> None:
        tasks = inspector.task_names()
        log.info(
            "Worker %d serves %s of %s, with %s on %s.",
            os.getpid(),
            printable(", ".join(queues)) or "all queues",
            printable(inspector.location),
            count(len(tasks), "task"),
            count(threads, "thread"),
        )
        if not tasks:
            log.warning("%s has no tasks. Import the modules that declare them there.", target)

    inspector.run_worker(
        announce,
        threads=threads,
        processes=processes,
        coroutines=coroutines,
        queues=queues or None,
        fair=fair,
        stop_timeout=stop_timeout,
        burst=burst,
    )
    lq.close(timeout=0)
    log.info("Worker %d has stopped.", os.getpid())
    logs.exit_if_blocked()
