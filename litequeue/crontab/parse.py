"""Reading a crontab into entries, or into one error that lists every bad line."""

import os
import re
import reprlib
import shutil
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from litequeue.model.checks import NAME_LENGTH
from litequeue.model.clock import MINUTE
from litequeue.model.crontabs import digest, program_name
from litequeue.model.durations import parse_duration
from litequeue.model.errors import InvalidValue
from litequeue.model.schedules.cron import (
    REBOOT,
    as_in_cron,
    five_fields,
    without_cronies_forms,
    wrong_count,
)
from litequeue.model.schedules.schedule import Missed, Overlap
from litequeue.model.zones import find_zone
from litequeue.system import machine

MAX_BYTES = 1024 * 1024
#: A file with this many bad lines is not a crontab, and more of them would help nobody.
MAX_ERRORS = 1000

_LINE_END = re.compile(r"\r\n?|\n")
_UNDECODED = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One command and its times, with the variables and options that the lines above it set."""

    line: int
    name: str
    #: The time fields as written, joined by one space, or the macro in lower case.
    schedule: str
    #: The expression that gives its slots, or None if it has none.
    times: str | None
    command: str
    stdin: str | None
    user: str | None
    env: Mapping[str, str]
    #: An IANA name, or None for the local zone.
    tz: str | None
    retries: int = 0
    #: In microseconds, as is `expires`.
    timeout: int | None = None
    expires: int | None = None
    missed: str = "once"
    overlap: str = "skip"
    on_dead: str | None = None
    on_success: str | None = None
    #: The longest random delay of a run, in microseconds.
    jitter: int = 0
    mails_only_failures: bool = False
    #: A command that must succeed before a run starts.
    requires: str | None = None
    #: In microseconds.
    stale_after: int | None = None
    #: The name of the limit that it shares.
    limit: str | None = None


@dataclass(frozen=True, slots=True)
class Crontab:
    """The entries in the order of the file, and warnings that each name the file and a line."""

    entries: tuple[Entry, ...]
    warnings: tuple[str, ...]


def read_crontab(
    path: str | os.PathLike[str], *, system: bool = False, tz: str | None = None
) -> Crontab:
    """Parse a file. Raises `InvalidValue` if it is unreadable, too large or has bad lines."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise unreadable(str(path), error) from None
    if len(data) > MAX_BYTES:
        raise _too_large(str(path))
    # Bytes that are not UTF-8 do no harm in a comment, so each line is judged by itself.
    text = data.decode("utf-8", "surrogateescape")
    return parse_crontab(text, source=str(path), system=system, tz=tz)


def parse_crontab(
    text: str, *, source: str = "crontab", system: bool = False, tz: str | None = None
) -> Crontab:
    """Parse a crontab's text; `source` names it in messages.

    With `system`, entries have a user column. `tz` is the zone wherever `CRON_TZ` sets none.
    """
    if len(text) > MAX_BYTES:
        raise _too_large(source)
    if "\0" in text:
        line = len(_LINE_END.split(text[: text.index("\0")]))
        raise InvalidValue(
            f"{source}, line {line}: it holds a NUL byte, so the file is binary or UTF-16; "
            "save it as UTF-8 text"
        )
    parser = _Parser(source, system, None if tz is None else find_zone(tz).key)
    return parser.parse(text.removeprefix("\ufeff"))


def unreadable(source: str, error: OSError) -> InvalidValue:
    return InvalidValue(f"cannot read the crontab {source}: {error.strerror}")


def _too_large(source: str) -> InvalidValue:
    return InvalidValue(f"{source} is over 1 MiB, the limit for a crontab; split it into several")


class _Parser:
    def __init__(self, source: str, system: bool, tz: str | None) -> None:
        self._source = source
        self._system = system
        self._tz = tz
        self._variables = _Variables()
        self._entries: dict[str, Entry] = {}
        self._repeats: Counter[str] = Counter()
        self._warnings: list[str] = []
        self._name_line = 0

    def parse(self, text: str) -> Crontab:
        errors = []
        for number, line in enumerate(_LINE_END.split(text), start=1):
            try:
                self._read(number, line.strip())
            except InvalidValue as error:
                errors.append(self._at(number, str(error)))
                if len(errors) == MAX_ERRORS:
                    errors.append(f"{self._source}: stopped after {MAX_ERRORS} bad lines")
                    break
        if errors:
            raise InvalidValue("\n".join(errors))
        if "name" in self._variables.options:
            self._warn(self._name_line, f"{_NAME_VARIABLE} names nothing; put it above its entry")
        return Crontab(tuple(self._entries.values()), tuple(self._warnings))

    def _read(self, number: int, line: str) -> None:
        if not line or line.startswith("#"):
            return
        if _UNDECODED.search(line):
            raise InvalidValue("it holds bytes that are not UTF-8; save the file as UTF-8")
        if assignment := _split_assignment(line):
            if assignment[0] == _NAME_VARIABLE:
                self._name_line = number
            if warning := self._variables.set(*assignment):
                self._warn(number, warning)
            return
        try:
            self._add_entry(number, line)
        finally:
            self._variables.forget_name()

    def _add_entry(self, number: int, line: str) -> None:
        env = self._variables.env
        columns = _split_columns(line, system=self._system, path=env.get("PATH"))
        for warning in columns.warnings:
            self._warn(number, warning)
        if not self._system and (user := _misplaced_user(columns.command, env.get("PATH"))):
            self._warn(
                number,
                f"{user!r} is an account and not a command; "
                "a crontab with a user column needs --system",
            )
        options = {"tz": self._tz, **self._variables.options}
        name = options.pop("name", None) or self._new_name(columns)
        if name in self._entries:
            raise InvalidValue(
                f"{_NAME_VARIABLE}: the entry on line {self._entries[name].line} is already called "
                f"{reprlib.repr(name)}; choose another name"
            )
        self._entries[name] = Entry(
            line=number,
            name=name,
            schedule=columns.schedule,
            times=columns.times,
            command=columns.command,
            mails_only_failures=bool(columns.option),
            stdin=columns.stdin,
            user=columns.user,
            env=env,
            **options,
        )

    def _new_name(self, columns: "_Columns") -> str:
        name = _derived_name(columns)
        self._repeats[name] += 1
        return name if self._repeats[name] == 1 else f"{name}-{self._repeats[name]}"

    def _warn(self, number: int, message: str) -> None:
        self._warnings.append(self._at(number, message))

    def _at(self, number: int, message: str) -> str:
        return f"{self._source}, line {number}: {message}"


def _derived_name(columns: "_Columns") -> str:
    """The program's name, to know the entry by, and a digest of it all, to tell it apart."""
    command = columns.option + columns.command
    parts = (columns.user or "", columns.schedule.lower(), command, columns.stdin or "")
    return f"{program_name(columns.command)}-{digest(*parts)[:8]}"


# An entry's line: its times, user, command and standard input.

_DAY = "(?:sun|mon|tue|wed|thu|fri|sat)"
_TIME_FIELD = re.compile(rf"(?:[0-9*?]|{_DAY})(?:[0-9*?,/#l-]|{_DAY})*", re.IGNORECASE)
_USER = re.compile(r"\w[\w.@$-]*")
_COMMAND = re.compile(r"(?:[^\\%]+|\\.?)*+")
_MAIL_OPTION = re.compile(r"(?:-n(?:[ \t]+|$))?")
_QUOTED = re.compile(r"""\\.|"(?:[^"\\]|\\.)*+"|'[^']*+'""")
# What a word processor or a web page makes of a space, a quote or an option's hyphen.
_LOOK_ALIKE = re.compile(
    r"[\xa0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff\xad\u201c\u201d\u2018]"
    r"|(?<= )[\u2010-\u2014\u2212](?=[\w-])"
)


@dataclass(frozen=True, slots=True)
class _Columns:
    schedule: str
    times: str | None
    user: str | None
    #: cronie's `-n` as written, with the spaces after it, or nothing.
    option: str
    command: str
    stdin: str | None
    warnings: tuple[str, ...]


def _split_columns(line: str, *, system: bool, path: str | None) -> _Columns:
    """Split a stripped line. `path` is the `PATH` that the file sets, if it does."""
    warnings = []
    if line.startswith("-"):
        line = line[1:]
        warnings.append(_as_in_cronie("a leading - is accepted", "refuses it"))
    schedule, rest = _split_schedule(line, system, path)
    times = _times(schedule, rest, warnings)
    user = None
    if system:
        user, rest = _first_word(rest)
        if not _USER.fullmatch(user):
            raise InvalidValue(
                f"user field {reprlib.repr(user)}: expected an account's name after the time "
                "fields; add one, or drop --system"
            )
    match = _MAIL_OPTION.match(rest)
    assert match is not None
    option, rest = match[0], rest[match.end() :]
    command, stdin = _split_input(rest)
    if not command:
        after = f"the user {reprlib.repr(user)}" if system else "the time fields"
        raise InvalidValue(f"command: it is missing; write one after {after}")
    if option:
        warnings.append(_as_in_cronie("-n mails only a failure's output", "takes it as a command"))
    warnings += _command_warnings(rest, command, stdin)
    return _Columns(schedule, times, user, option, command, stdin, tuple(warnings))


def _as_in_cronie(ours: str, debians: str) -> str:
    return f"as in cronie, {ours}; Debian's cron {debians}"


def _times(schedule: str, rest: str, warnings: list[str]) -> str | None:
    """Adds to `warnings`. `rest` is the rest of the line."""
    if schedule == REBOOT:
        return None
    # cronie chooses anew at each load, which could give a second run in one day.
    plain = without_cronies_forms(schedule, seed=f"{machine.lasting_id()} {rest}")
    read = as_in_cron(plain)
    if "~" in schedule:
        warnings.append(_as_in_cronie(f"~ picks a value, here '{plain}'", "has no ~"))
    elif plain != schedule:
        warnings.append(_as_in_cronie("a range may end on Sunday", "needs that written as 7"))
    if read.warning:
        warnings.append(read.warning)
    return read.expression


def _command_warnings(written: str, command: str, stdin: str | None) -> Iterator[str]:
    if stdin is not None:
        yield (
            "an unescaped % ends the command, and the rest is its standard input; "
            "write \\% for a percent sign"
        )
    if (match := _COMMAND.match(written)) and "\\\\" in match[0]:
        yield "as in Debian's cron, \\\\ reaches the shell as one backslash; cronie passes on both"
    if odd := _LOOK_ALIKE.search(_QUOTED.sub("", command)):
        yield (
            f"the command holds U+{ord(odd[0]):04X} {unicodedata.name(odd[0])}, which the shell "
            "takes as part of a word; type that place again"
        )


def _misplaced_user(command: str, path: str | None) -> str | None:
    """The first word of a command, if it looks like the user column of a system crontab."""
    word, rest = _first_word(command)
    return word if rest and _is_account(word) and not shutil.which(word, path=path) else None


def _split_schedule(line: str, system: bool, path: str | None) -> tuple[str, str]:
    if line.startswith("@"):
        macro, rest = _first_word(line)
        if macro.lower() != REBOOT:
            five_fields(macro)
        return macro.lower(), rest
    words = line.split(maxsplit=5)
    schedule, rest = " ".join(words[:5]), "".join(words[5:])
    sixth, after = _first_word(rest)
    # A lone weekday could also be the name of an account or a program.
    if _TIME_FIELD.fullmatch(sixth) and not (
        _is_account(sixth) if system else shutil.which(sixth, path=path)
    ):
        count = 7 if _TIME_FIELD.fullmatch(_first_word(after)[0]) else 6
        raise InvalidValue(f"sixth field {reprlib.repr(sixth)}: {wrong_count(count)}")
    return schedule, rest


def _split_input(text: str) -> tuple[str, str | None]:
    """Cron's `%` rule: the first bare one ends the command, and later ones end lines of input."""
    match = _COMMAND.match(text)
    assert match is not None
    command = re.sub(r"\\([\\%])", r"\1", match[0])
    if match.end() == len(text):
        return command, None
    # In the input, cron leaves every backslash alone unless it stands before a percent sign.
    stdin = "%".join(part.replace("%", "\n") for part in text[match.end() + 1 :].split("\\%"))
    return command, stdin + "\n" if stdin and not stdin.endswith("\n") else stdin


def _first_word(text: str) -> tuple[str, str]:
    word, rest, *_ = *text.split(maxsplit=1), "", ""
    return word, rest


def _is_account(word: str) -> bool:
    return bool(_USER.fullmatch(word)) and machine.has_account(word)


# The `NAME=value` lines, and the options that some of them set for the entries below.

_NAME_VARIABLE = "LITEQUEUE_NAME"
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
    "LITEQUEUE_REQUIRES": ("requires", str),
    "LITEQUEUE_STALE_AFTER": ("stale_after", _limit),
    "LITEQUEUE_LIMIT": ("limit", _name),
    _NAME_VARIABLE: ("name", _name),
}


def _split_assignment(line: str) -> tuple[str, str] | None:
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


class _Variables:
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
        if _NAME_VARIABLE in self.env:
            self.env = {name: value for name, value in self.env.items() if name != _NAME_VARIABLE}

    def _warning(self, name: str, value: str) -> str | None:
        # No error, because to Debian's cron it is a variable like any other.
        if name == "RANDOM_DELAY" and not _MINUTES.fullmatch(value):
            return "RANDOM_DELAY delays nothing; write a whole number of minutes"
        if name == "PATH" and "$" in value:
            return "PATH holds a '$', but variables are not expanded; write the folders in full"
        if name in ("MAILTO", "MAILFROM") and "$" in value:
            return _as_in_cronie(f"variables in {name} are expanded", "expands none")
        if name not in _OPTIONS and (
            name.upper() in _OPTIONS or name.upper().startswith("LITEQUEUE_")
        ):
            return f"{reprlib.repr(name)} sets no option; the options are {', '.join(_OPTIONS)}"
        return None
