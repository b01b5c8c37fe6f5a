"""The names under which a crontab's state is stored, and the part of it that is never shown.

History and positions are found by these names, so a change of a recipe needs a migration.
"""

import hashlib
import os
import re
from typing import Any

#: What is shown in place of a variable's value.
HIDDEN = "***"
#: In the stored arguments of a crontab's job, only what comes before this may be searched.
START_OF_VARIABLES = ',"env":{'

_TASK = re.compile(r"crontab\.(?P<label>[\w-]*-[0-9a-f]{8})(?:\.\w+)?")

# A word of the shell's that holds no nested command. Where one does, its end is hard to tell, and
# a wrong guess would take an argument for the program.
_VARIABLE = r"\$\w+|\$\{\w+\}"
_WORD = rf"""(?:[^\s'"`\\$;&|<>()]|\\.|{_VARIABLE}|'[^']*'|"(?:[^"`\\$]|\\.|{_VARIABLE})*+")++"""
_PREAMBLE = rf"[\s({{]|cd\s+{_WORD}\s*(?:&&|;)|\w+=(?:{_WORD})?[\s;]"
_PROGRAM = re.compile(rf"(?:{_PREAMBLE})*+(?P<program>{_WORD})(?:[\s;&|<>)]|$)")


def digest(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:16]


def label_of(task: str) -> str | None:
    """The label of the crontab that a task belongs to, or None for an application's task."""
    match = _TASK.fullmatch(task)
    return match["label"] if match else None


def program_name(command: str) -> str:
    """How an entry's derived name begins. Names go to metrics and logs, so it has no argument."""
    match = _PROGRAM.match(command)
    path = match["program"] if match else ""
    if re.search(r"[\s=]", path):  # An assignment after all, or a whole command in quotes.
        path = ""
    name = "-".join(re.findall(r"[a-z0-9_]+", path.rpartition("/")[2].lower()))
    return name[:32].rstrip("-") or "entry"


def spare_name(task: str, name: str) -> str:
    """For an entry whose name another crontab, or an application, has in this database."""
    return f"{name[:180]}@{digest(label_of(task) or task, name)[:8]}"


def shown_arguments(task: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Any job's arguments, but for the values of a crontab's variables, such as passwords."""
    if label_of(task) is None or not isinstance(command := arguments.get("command"), dict):
        return arguments
    names = env if isinstance(env := command.get("env"), dict) else {}
    hidden: dict[str, Any] = {"env": dict.fromkeys(names, HIDDEN)}
    hidden |= {hook: HIDDEN for hook in ("on_dead", "on_success") if command.get(hook)}
    return arguments | {"command": command | hidden}
