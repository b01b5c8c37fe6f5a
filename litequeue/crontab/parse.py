"""Reading a crontab into entries, or into one error that lists every bad line."""

import os
import re
import reprlib
from collections import Counter

from litequeue.crontab.columns import Columns, misplaced_user, split_columns
from litequeue.crontab.entry import Crontab, Entry
from litequeue.crontab.variables import NAME, Variables, split_assignment
from litequeue.model.crontabs import digest, program_name
from litequeue.model.errors import InvalidValue
from litequeue.model.schedules.cron import REBOOT, as_in_cron
from litequeue.model.schedules.zones import find_zone

MAX_BYTES = 1024 * 1024
#: A file with this many bad lines is not a crontab, and more of them would help nobody.
MAX_ERRORS = 1000

_LINE_END = re.compile(r"\r\n?|\n")
_UNDECODED = re.compile("[\ud800-\udfff]")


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
        self._variables = Variables()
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
            self._warn(self._name_line, f"{NAME} names nothing; put it above its entry")
        return Crontab(tuple(self._entries.values()), tuple(self._warnings))

    def _read(self, number: int, line: str) -> None:
        if not line or line.startswith("#"):
            return
        if _UNDECODED.search(line):
            raise InvalidValue("it holds bytes that are not UTF-8; save the file as UTF-8")
        if assignment := split_assignment(line):
            if assignment[0] == NAME:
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
        columns = split_columns(line, system=self._system, path=env.get("PATH"))
        if columns.schedule != REBOOT and (warning := as_in_cron(columns.schedule).warning):
            self._warn(number, warning)
        if columns.stdin is not None:
            self._warn(
                number,
                "an unescaped % ends the command, and the rest is its standard input; "
                "write \\% for a percent sign",
            )
        if not self._system and (user := misplaced_user(columns.command, env.get("PATH"))):
            self._warn(
                number,
                f"{user!r} is an account and not a command; "
                "a crontab with a user column needs --system",
            )
        options = {"tz": self._tz, **self._variables.options}
        name = options.pop("name", None) or self._new_name(columns)
        if name in self._entries:
            raise InvalidValue(
                f"{NAME}: the entry on line {self._entries[name].line} is already called "
                f"{reprlib.repr(name)}; choose another name"
            )
        self._entries[name] = Entry(
            line=number,
            name=name,
            schedule=columns.schedule,
            command=columns.command,
            stdin=columns.stdin,
            user=columns.user,
            env=env,
            **options,
        )

    def _new_name(self, columns: Columns) -> str:
        name = _derived_name(columns)
        self._repeats[name] += 1
        return name if self._repeats[name] == 1 else f"{name}-{self._repeats[name]}"

    def _warn(self, number: int, message: str) -> None:
        self._warnings.append(self._at(number, message))

    def _at(self, number: int, message: str) -> str:
        return f"{self._source}, line {number}: {message}"


def _derived_name(columns: Columns) -> str:
    """The program's name, to know the entry by, and a digest of it all, to tell it apart."""
    parts = (columns.user or "", columns.schedule.lower(), columns.command, columns.stdin or "")
    return f"{program_name(columns.command)}-{digest(*parts)[:8]}"
