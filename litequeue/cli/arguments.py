"""The arguments and options that several commands take."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from litequeue.api.wording import parse_instant, parse_message
from litequeue.model import checks, clock
from litequeue.model.durations import parse_duration
from litequeue.model.errors import InvalidValue
from litequeue.model.values import DEFAULT, State

if TYPE_CHECKING:
    from litequeue.api.inspector import Inspector
    from litequeue.api.lite_queue import LiteQueue

F = TypeVar("F", bound=Callable[..., Any])


class Checked(click.ParamType):  # type: ignore[type-arg]  # Older clicks have no parameter.
    """Checks a word as the API would, but while a refusal still counts as wrong use."""

    def __init__(self, name: str, check: Callable[[str], object]) -> None:
        self.name, self._check = name, check

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._check(str(value))
        except InvalidValue as error:
            self.fail(str(error), param, ctx)


def _job_id(word: str) -> int:
    if not (word.isdecimal() and len(word) <= 19 and int(word) <= checks.INT64):
        raise InvalidValue(f"{word[:40]!r} is not a job's id. `litequeue jobs` lists them.")
    return int(word)


def up_to(most: int) -> Checked:
    """Click's own range would put its bounds in --help, where they are only noise."""
    return Checked("n", lambda word: checks.integer("it", click.INT(word), 1, most))


NAME = Checked("name", lambda word: checks.name("a name", word))
KEY = Checked("key", lambda word: checks.key("a key", word))
SECONDS = Checked("duration", lambda word: parse_duration(word) / clock.SECOND)
JOB_ID = Checked("id", _job_id)

# A Path, so that shells complete file names. The store does all the checking.
database = click.argument("db", type=click.Path(readable=False))
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
log_format = click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="With json, each line of the log is an object.",
)


def examples(*lines: str) -> str:
    """The end of a command's --help. Click leaves a paragraph that starts with \\b unwrapped."""
    return "\b\nExamples:\n" + "\n".join(f"  litequeue {line}" for line in lines)


def in_namespace(namespace: str) -> list[str]:
    """The option that a suggested command needs to reach a namespace."""
    return [] if namespace == DEFAULT else ["--namespace", namespace]


def opened(db: str) -> "LiteQueue":
    """The queue in an existing database, until the command ends."""
    from litequeue.api.inspector import open_existing

    return click.get_current_context().with_resource(open_existing(db))


def inspected(db: str) -> "Inspector":
    """`opened`, for a command that needs more than the public API."""
    from litequeue.api.inspector import Inspector

    return Inspector(opened(db))


# The options by which `jobs`, `errors`, `retry`, `cancel` and `purge` choose jobs.

_TIME = Checked("time", lambda word: parse_instant("it", word, None))
_TEXT = Checked("text", lambda word: checks.key("the text", word))


def _meta_item(word: str) -> tuple[str, object]:
    name, equals, text = word.partition("=")
    if not (name and equals):
        raise InvalidValue("give NAME=VALUE, as in user=7.")
    try:
        value = parse_message(text)
    except InvalidValue:
        value = text
    return name, value


def _several(ctx: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> object:
    """An option that is left out is None, as an empty list would match nothing."""
    if option.name != "meta":
        return tuple(dict.fromkeys(values)) or None
    if len(items := dict(values)) < len(values):
        raise click.BadParameter("a job has one value for each name, so give each name once.")
    return items or None


_REPEATED: dict[str, Any] = {"multiple": True, "callback": _several}
_FILTERS = {
    "queue": (NAME, "Only this queue's jobs. Repeat it for several."),
    "task": (NAME, "Only this task's jobs. Repeat it for several."),
    "meta": (
        Checked("name=value", _meta_item),
        "Only jobs with this in their meta. The value is JSON, or else text. Repeat it for more.",
    ),
    "namespace": (NAME, "Only this namespace's jobs."),
    "key": (KEY, "Only jobs with this key."),
    "search": (_TEXT, "Only jobs with this in their key, arguments or meta."),
    "error": (_TEXT, "Only jobs with this in their error's type or message."),
    "since": (_TIME, "Only jobs enqueued in the last 90s, 24h, 7d..., or since an ISO time."),
    "finished-since": (_TIME, "Only jobs that finished since then."),
    "finished-before": (_TIME, "Only jobs that finished before then."),
    "parent": (JOB_ID, "Only this job's children."),
    "schedule": (NAME, "Only this schedule's runs."),
    "sequence": (KEY, "Only this sequence's jobs."),
    "before-id": (JOB_ID, "Only jobs older than this one."),
}


def filters(*, without: State | None = None) -> Callable[[F], F]:
    """The command gets them as keyword arguments that `lq.select` takes."""

    def decorate(command: F) -> F:
        for name, (kind, text) in reversed(_FILTERS.items()):
            repeated = _REPEATED if name in ("queue", "task", "meta") else {}
            command = click.option(f"--{name}", type=kind, help=text, **repeated)(command)
        states = [state.value for state in State if state is not without]
        choice = click.Choice(states, case_sensitive=False)
        text = f"One of {', '.join(states)}. Repeat it for several."
        return click.option("--state", type=choice, metavar="STATE", help=text, **_REPEATED)(
            command
        )

    return decorate


def given_filters(filters: dict[str, Any]) -> dict[str, Any]:
    """Without the options that were left out, for which click passes None."""
    return {name: value for name, value in filters.items() if value is not None}
