"""Whom a command runs as, in which folder and with which environment."""

import ctypes
import os
import pwd
import subprocess
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from litequeue.crontab import trust
from litequeue.crontab.entry import Entry
from litequeue.model.errors import InvalidValue

SH = "/bin/sh"
# What /bin/sh searches by itself, but would not pass on to the command.
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_CLEAR_ALL = 47, 4


@cache
def own_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # A container's user often has no account.
        return str(os.geteuid())


def surroundings(user: str | None, variables: Mapping[str, str]) -> dict[str, Any]:
    """The options of `Popen` for a command of this user, or else of the runner's own."""
    # As in cron, a crontab is written for /bin/sh, whatever its owner's login shell is.
    env = {**os.environ, "SHELL": SH, "HOME": os.path.expanduser("~")}
    for name, value in ("LOGNAME", own_name()), ("USER", own_name()), ("PATH", _USUAL_PATH):
        env[name] = env.get(name) or value
    options: dict[str, Any] = {}
    if user is not None:
        try:
            account = pwd.getpwnam(user)
        except (KeyError, UnicodeError):
            raise InvalidValue(f"there is no user {user!r}; create it, or name another") from None
        if account.pw_uid != os.geteuid():
            groups = os.getgrouplist(user, account.pw_gid)
            options = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
            env = {"SHELL": SH, "PATH": _USUAL_PATH}  # Any of the runner's own may be a secret.
        env |= {"HOME": account.pw_dir, "LOGNAME": user, "USER": user}
    env |= variables
    # Service accounts often have a home that does not exist.
    return {**options, "env": env, "cwd": env["HOME"] if os.path.isdir(env["HOME"]) else "/"}


def keep_capabilities_from_commands() -> None:
    """Call it before any thread starts, as each has its own.

    Linux drops a process's capabilities when root becomes another user. If the runner is not root,
    a command would keep them, and could become root by itself.
    """
    if sys.platform == "linux" and os.geteuid() != 0 and trust.is_privileged():
        arguments = map(ctypes.c_ulong, (_PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0))
        ctypes.CDLL(None).prctl(_PR_CAP_AMBIENT, *arguments)


def check_users(source: str, entries: Iterable[Entry]) -> None:
    """Raises `InvalidValue`, listing each user that the runner cannot become."""
    first_lines: dict[str, int] = {}
    for entry in entries:
        if entry.user is not None:
            first_lines.setdefault(entry.user, entry.line)
    errors = [
        f"{source}, line {line}: {obstacle}"
        for user, line in first_lines.items()
        if (obstacle := _obstacle(user))
    ]
    if errors:
        raise InvalidValue("\n".join(errors))


def _obstacle(user: str) -> str | None:
    # Only trying tells: root may lack the right in a container, and another user may have it.
    try:
        subprocess.run([SH, "-c", ":"], **surroundings(user, {"HOME": "/"}))
    except InvalidValue as error:
        return str(error)
    except OSError as error:
        return f"cannot become the user {user!r} ({error.strerror}); start the runner as root"
    return None
