"""Splitting an entry's line into its times, user, command and standard input."""

import re
import reprlib
import shutil
from dataclasses import dataclass

from litequeue.model.errors import InvalidValue
from litequeue.model.schedules.cron import REBOOT, as_in_cron, five_fields, wrong_count
from litequeue.system import machine

_DAY = "(?:sun|mon|tue|wed|thu|fri|sat)"
_TIME_FIELD = re.compile(rf"(?:[0-9*?]|{_DAY})(?:[0-9*?,/#l-]|{_DAY})*", re.IGNORECASE)
_USER = re.compile(r"\w[\w.@$-]*")
_COMMAND = re.compile(r"(?:[^\\%]+|\\.?)*+")


@dataclass(frozen=True, slots=True)
class Columns:
    schedule: str
    user: str | None
    command: str
    stdin: str | None


def split_columns(line: str, *, system: bool, path: str | None) -> Columns:
    """Split a stripped line. `path` is the `PATH` that the file sets, if it does."""
    schedule, rest = _split_schedule(line, system, path)
    user = None
    if system:
        user, rest = _first_word(rest)
        if not _USER.fullmatch(user):
            raise InvalidValue(
                f"user field {reprlib.repr(user)}: expected an account's name after the time "
                "fields; add one, or drop --system"
            )
    command, stdin = _split_input(rest)
    if not command:
        after = f"the user {reprlib.repr(user)}" if system else "the time fields"
        raise InvalidValue(f"command: it is missing; write one after {after}")
    return Columns(schedule, user, command, stdin)


def misplaced_user(command: str, path: str | None) -> str | None:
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
    as_in_cron(schedule)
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
    return bool(_USER.fullmatch(word)) and machine.exists(word)
