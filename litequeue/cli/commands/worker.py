"""`litequeue worker`: finds an application, and runs its jobs."""

import importlib
import inspect
import os
import sys
import traceback
from operator import attrgetter

import click

import litequeue
from litequeue.cli import arguments, output
from litequeue.cli.arguments import NAME, SECONDS, examples, up_to
from litequeue.model import checks
from litequeue.model.errors import LiteQueueError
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
@click.option("--no-schedules", is_flag=True, help="Run jobs, and leave schedules to others.")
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
    no_schedules: bool,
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
    from litequeue.cli import reloader

    if reload and burst:
        raise click.UsageError("--reload waits for changes, and --burst exits. Give only one.")
    if reload and reloader.is_child():
        reloader.stop_with_watcher()
    elif reload:
        modules = target.partition(":")[0], os.getenv("DJANGO_SETTINGS_MODULE", "")
        reloader.supervise(reloader.source_folders(modules))
        return

    lq = _find_application(target)

    from litequeue.api import foreground
    from litequeue.api.inspector import Inspector
    from litequeue.worker.reporting.log import log

    own_set_up = foreground.logging_is_set_up()
    foreground.log_to_stderr()  # After the application's own set-up.
    if log_format == "json":
        output.log_as_json()
    if not no_job_logs:
        foreground.keep_job_logs(own_set_up=own_set_up)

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
        schedules=not no_schedules,
        stop_timeout=stop_timeout,
        burst=burst,
    )
    lq.close(timeout=0)
    log.info("Worker %d has stopped.", os.getpid())
    foreground.exit_if_blocked()


def _find_application(target: str) -> "litequeue.LiteQueue":
    """The `LiteQueue` that MODULE:ATTR names.

    The application is imported before the rest of litequeue, as it would be if it ran by itself.
    Its first line may be gevent's `patch_all()`, which must precede our locks and queues.
    """
    name, _, attribute = target.partition(":")
    if not all(name.split(".")) or not attribute or "/" in name or name.endswith(".py"):
        raise click.UsageError(f"{target!r} is not MODULE:ATTR. For `lq` in app.py, write app:lq.")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise _broken(f"Importing {name}", error) from error
        raise click.UsageError(
            f"There is no module {name!r} in {os.getcwd()} or on Python's path. "
            "Run this from the application's folder."
        ) from error
    except Exception as error:
        raise _broken(f"Importing {name}", error) from error
    try:
        found = attrgetter(attribute)(module)
    except AttributeError:
        queues = [
            key for key, value in vars(module).items() if isinstance(value, litequeue.LiteQueue)
        ]
        advice = f"Did you mean {name}:{queues[0]}?" if queues else "Name a LiteQueue in it."
        raise click.UsageError(f"Module {name!r} has no {attribute!r}. {advice}") from None
    if _is_factory(found):
        try:
            found = found()
        except Exception as error:
            raise _broken(f"Calling {target}", error) from error
    if not isinstance(found, litequeue.LiteQueue):
        raise click.UsageError(
            f"{target} gives a value of type {type(found).__name__}. Name a LiteQueue, or a "
            "function that takes no arguments and returns one."
        )
    return found


def _is_factory(value: object) -> bool:
    # Calling a task that was named by mistake would do its work.
    if (
        not callable(value)
        or isinstance(value, litequeue.Task)
        or inspect.iscoroutinefunction(value)
    ):
        return False
    try:
        inspect.signature(value).bind()
    except (TypeError, ValueError):
        return False
    return True


def _broken(step: str, error: Exception) -> Exception:
    """A fault in the application's own code, for which its traceback is the clearest answer."""
    if isinstance(error, LiteQueueError):
        return error
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame
        for frame in report.stack
        if frame.filename not in (__file__, importlib.__file__)
        and not frame.filename.startswith("<frozen importlib")
    ]
    click.echo(printable("".join(report.format()), keep="\n\t"), err=True, nl=False)
    return click.ClickException(printable(f"{step} failed, with the error above."))
