"""A crontab's `NAME=value` lines, and the options that some of them set for the entries below."""

import re
import reprlib
from collections.abc import Callable
from typing import Any, get_args

from litequeue.model.checks import NAME_LENGTH
from litequeue.model.clock import MINUTE
from litequeue.model.durations import parse_duration
from litequeue.model.errors import InvalidValue
from litequeue.model.schedules.schedule import Missed, Overlap
from litequeue.model.schedules.zones import find_zone

NAME = "LITEQUEUE_NAME"
#: Each entry has its own copy of the variables, so their number multiplies a file's size.
MAX_VARIABLES = 1000

_ASSIGNMENT = re.compile(r"""(?P<quote>["']?)(?P<name>[^\s="'*@]+)(?P=quote)\s*=(?P<value>.*)""")
_MINUTES = re.compile(r"\s*[0-9]{0,5}\s*")


def _retries(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise InvalidValue(f"{reprlib.repr(text)} is not a count; write a whole number, 0 or more")
    return int(text)


def _limit(text: str) -> int:
    if duration := parse_duration(text):
        return duration
    raise InvalidValue("it must be above zero; leave the value empty for no limit")


def _minutes(text: str) -> int:
    return int(text) * MINUTE if _MINUTES.fullmatch(text) else 0


def _one_of(*choices: str) -> Callable[[str], str]:
    def choose(text: str) -> str:
        if text.lower() not in choices:
            raise InvalidValue(f"{reprlib.repr(text)} is unknown; use one of {', '.join(choices)}")
        return text.lower()

    return choose


def _name(text: str) -> str:
    if len(text) > NAME_LENGTH or not text.isprintable():
        raise InvalidValue(f"a name must be at most {NAME_LENGTH} printable characters")
    return text


# For each variable, the field of `Entry` that it sets, and the reader of its value.
_OPTIONS: dict[str, tuple[str, Callable[[str], object]]] = {
    "CRON_TZ": ("tz", lambda text: find_zone(text).key),
    "LITEQUEUE_RETRIES": ("retries", _retries),
    "LITEQUEUE_TIMEOUT": ("timeout", _limit),
    "LITEQUEUE_EXPIRES": ("expires", _limit),
    "LITEQUEUE_MISSED": ("missed", _one_of(*get_args(Missed))),
    "LITEQUEUE_OVERLAP": ("overlap", _one_of(*get_args(Overlap))),
    "LITEQUEUE_JITTER": ("jitter", parse_duration),
    "RANDOM_DELAY": ("jitter", _minutes),
    "LITEQUEUE_ON_DEAD": ("on_dead", str),
    "LITEQUEUE_ON_SUCCESS": ("on_success", str),
    NAME: ("name", _name),
}


def split_assignment(line: str) -> tuple[str, str] | None:
    """The name and value that a line sets, or None if it is not an assignment."""
    match = _ASSIGNMENT.fullmatch(line)
    if match is None:
        if line.split()[0] == "export":
            raise InvalidValue("variable: a crontab is not a shell script; drop 'export'")
        return None
    name, value = match["name"], match["value"].strip()
    if value.startswith(("'", '"')):
        if len(value) < 2 or value[-1] != value[0]:
            raise InvalidValue(
                f"variable {reprlib.repr(name)}: the value opens with {value[0]} but does not end "
                "with it; close the quote, and put any comment on a line of its own"
            )
        value = value[1:-1]
    return name, value


class Variables:
    """The variables in force at a line, and the fields of `Entry` that they set."""

    def __init__(self) -> None:
        self.env: dict[str, str] = {}
        self.options: dict[str, Any] = {}

    def set(self, name: str, value: str) -> str | None:
        """Apply an assignment, and give the warning that it deserves, if any."""
        if name not in self.env and len(self.env) >= MAX_VARIABLES:
            raise InvalidValue(
                f"variable {reprlib.repr(name)}: a crontab may set at most {MAX_VARIABLES}; "
                "set the rest in a script"
            )
        if name in _OPTIONS:
            field, read = _OPTIONS[name]
            self.options.pop(field, None)  # An empty value brings back the default.
            if value.strip():
                try:
                    self.options[field] = read(value.strip())
                except InvalidValue as error:
                    raise InvalidValue(f"{name}: {error}") from None
        self.env = {**self.env, name: value}  # Entries above keep the old one.
        return self._warning(name, value)

    def forget_name(self) -> None:
        """`LITEQUEUE_NAME` is for one entry only."""
        self.options.pop("name", None)
        if NAME in self.env:
            self.env = {name: value for name, value in self.env.items() if name != NAME}

    def _warning(self, name: str, value: str) -> str | None:
        # No error, because to Debian's cron it is a variable like any other.
        if name == "RANDOM_DELAY" and not _MINUTES.fullmatch(value):
            return "RANDOM_DELAY delays nothing; write a whole number of minutes"
        if name == "PATH" and "$" in value:
            return "PATH holds a '$', but variables are not expanded; write the folders in full"
        if name not in _OPTIONS and (
            name.upper() in _OPTIONS or name.upper().startswith("LITEQUEUE_")
        ):
            return f"{reprlib.repr(name)} sets no option; the options are {', '.join(_OPTIONS)}"
        return None
