"""`litequeue enqueue` and `wait`, by which a script starts jobs without the application's code."""

import json
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from litequeue.api.wording import headline
from litequeue.cli import arguments
from litequeue.cli.arguments import JOB_ID, KEY, NAME, SECONDS, Checked
from litequeue.cli.output import say
from litequeue.model import checks
from litequeue.model.errors import (
    InvalidArguments,
    InvalidValue,
    JobFailed,
    JobNotFound,
    ResultNotStored,
    ResultTimeout,
)
from litequeue.model.text import quoted
from litequeue.model.values import DEFAULT

if TYPE_CHECKING:
    from litequeue.api.handles import Job

_PRIORITY = Checked("n", lambda word: checks.integer("it", click.INT(word), -checks.INT32 - 1))
# Files that were joined each bring their own byte order mark.
_GAP = re.compile(r"[\s\ufeff]*")
_EXAMPLE = '{"to": "ann"}'


@click.command(
    epilog=arguments.examples(
        """enqueue jobs.db app.send '{"to": "ann@example.com"}'""",
        "enqueue jobs.db app.backup --wait",
        "enqueue jobs.db app.backup --delay 10m --key nightly",
        "enqueue jobs.db app.send -",
    )
)
@arguments.database
@click.argument("name", metavar="TASK", type=NAME)
@click.argument("value", metavar="[JSON]", default="{}")
@click.option("--delay", type=SECONDS, help="Make it due after 90s, 10m, 2h...")
@click.option("--priority", type=_PRIORITY, help="Higher runs first.")
@click.option("--queue", type=NAME, help="In place of the task's own queue.")
@click.option("--namespace", type=NAME, default=DEFAULT, help="The job's namespace.")
@click.option("--key", type=KEY, help="Fail if an unfinished job has this key.")
@click.option("--wait", is_flag=True, help="Wait, and fail unless all succeed.")
def enqueue(db: str, name: str, value: str, namespace: str, wait: bool, **options: Any) -> None:
    """Enqueue jobs by their task's name, and print their ids.

    JSON is an object of the arguments by name. With -, each object on standard input gives one
    job, and if any is refused, none is enqueued. A task is known once a worker has started with it.
    """

    inspector = arguments.inspected(db)
    found = inspector.named(name, namespace)
    task = found.using(**arguments.given_filters(options))
    calls = list(_objects(_standard_input() if value == "-" else value))
    if value != "-" and len(calls) != 1:
        raise _refusal(None, f"JSON must be one object, as in {_EXAMPLE}, or - to read several.")
    if options["key"] and len(calls) > 1:
        raise click.UsageError("--key goes with one job, as only one at a time can hold it.")
    with inspector.lq.batch() as batch:
        for line, call in calls:
            try:
                args, kwargs = found.outline.call_from(call)
                batch.add(task, *args, **kwargs)
            except InvalidArguments as error:
                raise _refusal(line if value == "-" else None, str(error)) from error
    if not batch.jobs:
        say("Standard input has no objects, so nothing was enqueued.", err=True)
        return
    click.echo("\n".join(str(job.id) for job in batch.jobs))
    if wait:
        if task.name not in inspector.served_tasks(namespace):
            say("No live worker has this task, so it may wait for one.", err=True)
        _wait_for(batch.jobs, None)


def _refusal(line: int | None, cause: str) -> InvalidValue:
    return InvalidValue(f"{f'Line {line}: ' if line else ''}{cause} Nothing was enqueued.")


def _standard_input() -> str:
    data = sys.stdin.buffer.read()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _refusal(line, "This is not UTF-8. Convert it, as with iconv.") from None
    return re.sub(r"\r\n?", "\n", text)


def _objects(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each with the line that it starts on. One may span several, as those of `jq` do."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    start, end, line = 0, 0, 1
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, " * (error.lineno != line) + f"column {error.colno}"
            cause = f"This is not JSON: {error.msg.removesuffix(' at')} at {place}."
            advice = f"Write an object with double quotes, as in {_EXAMPLE}."
            raise _refusal(line, f"{cause} {advice}") from None
        except (ValueError, RecursionError) as error:
            raise _refusal(line, f"{str(error).rstrip('.')}.") from None
        if not isinstance(value, dict):
            advice = " For a list of them, pipe it through jq '.[]'." * isinstance(value, list)
            raise _refusal(line, f"The arguments must be an object, as in {_EXAMPLE}.{advice}")
        yield line, value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise InvalidValue(f"{quoted(name)} is given twice in one object. Keep one.")
    return found


@click.command(epilog=arguments.examples("wait jobs.db 42 43", "wait jobs.db 42 --timeout 10m"))
@arguments.database
@click.argument("ids", metavar="ID...", type=JOB_ID, nargs=-1, required=True)
@click.option("--timeout", type=SECONDS, help="Give up after 90s, 10m, 2h... The jobs go on.")
def wait(db: str, ids: tuple[int, ...], timeout: float | None) -> None:
    """Wait until jobs have finished, and fail unless all succeed."""
    lq = arguments.opened(db)
    _wait_for([lq.job(job_id) for job_id in dict.fromkeys(ids)], timeout)


def _wait_for(jobs: "Sequence[Job[Any]]", timeout: float | None) -> None:
    """One that fails does not end the wait, as a script may clean up behind the others next."""
    began, failed = time.monotonic(), False
    for job in jobs:
        try:
            with suppress(ResultNotStored):
                job.result(timeout and max(began + timeout - time.monotonic(), 0))
            continue
        except JobFailed as error:
            cause = f"Job {job.id} is {error.info.state}. {headline(error.info.error)}"
        except ResultTimeout:
            cause = f"Job {job.id} has not finished in time. `litequeue show` says why."
        except JobNotFound as error:
            cause = str(error)
        say(f"Error: {cause}", err=True)
        failed = True
    if failed:
        raise click.exceptions.Exit(1)
