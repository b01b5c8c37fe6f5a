"""`litequeue worker`: finds an application's `LiteQueue`, and runs its jobs."""

import importlib
import inspect
import logging
import os
import sys
import traceback
from operator import attrgetter
from typing import TYPE_CHECKING

import click

from litequeue.cli import output
from litequeue.cli.arguments import NAME, SECONDS, examples, up_to
from litequeue.model.errors import LiteQueueError
from litequeue.model.text import printable

if TYPE_CHECKING:
    from litequeue.api.front import LiteQueue
    from litequeue.worker.worker import Worker

_log = logging.getLogger("litequeue")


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
    type=up_to(10_000),
    default=8,
    show_default=True,
    help="Jobs to run at once.",
)
@click.option(
    "--queue", "queues", type=NAME, multiple=True, help="Serve only this queue. May be repeated."
)
@click.option("--burst", is_flag=True, help="Exit once no job is running or able to start.")
@click.option(
    "--stop-timeout",
    type=SECONDS,
    default="30s",
    show_default=True,
    help="How long a stop waits for running jobs.",
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="With json, each line of the log is an object.",
)
def worker(
    target: str,
    threads: int,
    queues: tuple[str, ...],
    burst: bool,
    stop_timeout: float,
    log_format: str,
) -> None:
    """Run an application's jobs and schedules.

    MODULE is imported from the current folder. ATTR is a LiteQueue in it, or a function that
    returns one.

    Ctrl-C or SIGTERM waits for the running jobs. A second one stops now, and those jobs run again
    later.
    """
    from litequeue.api import foreground

    lq = _find(target)
    output.log_to_stderr(as_json=log_format == "json")  # After the application's own set-up.

    def start() -> "Worker":
        # One that the import started would go on with its own threads and queues.
        lq.stop(timeout=stop_timeout)
        started = lq._start(threads, queues or None)
        tasks = {handler.name for handler in lq._binding.registry.handlers.values()}
        _log.info(
            "Worker %d serves %s of %s, with %s on %s.",
            os.getpid(),
            printable(", ".join(queues)) or "all queues",
            printable(lq._binding.db.location),
            output.count(len(tasks), "task"),
            output.count(threads, "thread"),
        )
        if not tasks:
            _log.warning("%s has no tasks. Import the modules that declare them there.", target)
        return started

    foreground.run(start, stop_timeout, burst=burst)
    lq.close(timeout=0)
    _log.info("Worker %d has stopped.", os.getpid())


def _find(target: str) -> "LiteQueue":
    from litequeue.api.front import LiteQueue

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
        queues = [key for key, value in vars(module).items() if isinstance(value, LiteQueue)]
        advice = f"Did you mean {name}:{queues[0]}?" if queues else "Name a LiteQueue in it."
        raise click.UsageError(f"Module {name!r} has no {attribute!r}. {advice}") from None
    if _is_factory(found):
        try:
            found = found()
        except Exception as error:
            raise _broken(f"Calling {target}", error) from error
    if not isinstance(found, LiteQueue):
        raise click.UsageError(
            f"{target} gives a value of type {type(found).__name__}. Name a LiteQueue, or a "
            "function that takes no arguments and returns one."
        )
    return found


def _is_factory(value: object) -> bool:
    from litequeue.api.task import Task

    # Calling a task that was named by mistake would do its work.
    if not callable(value) or isinstance(value, Task) or inspect.iscoroutinefunction(value):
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
