"""This machine's identity, cores, accounts and shell."""

import ctypes
import errno
import os
import re
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

#: Whether there is a /bin/sh, for which crontabs are written.
IS_UNIX = sys.platform != "win32"

_MACHINE_ID = Path("/etc/machine-id")
_PLAIN = re.compile(r"-{0,2}\w[\w-]*|[^\W\d][\w./:-]*")
# Between double quotes, cmd or PowerShell still acts on these, and no escape suits both.
_ACTIVE = re.compile('["%!$`\u201c-\u201e]')


@cache
def lasting_id() -> str:
    """Unlike the host name, it does not change with the network. Most containers have none."""
    if sys.platform == "darwin":
        uuid, wait = ctypes.create_string_buffer(16), (ctypes.c_long * 2)(5, 0)
        return uuid.raw.hex() if ctypes.CDLL(None).gethostuuid(uuid, wait) == 0 else ""
    with suppress(OSError):
        return _MACHINE_ID.read_text("latin-1").strip()
    return ""


def usable_cores() -> int:
    # Linux may confine a process to some of the machine's, as in a container.
    allowed = getattr(os, "sched_getaffinity", None)
    return len(allowed(0)) if allowed else os.cpu_count() or 1


def lacks_descriptors(error: BaseException | None) -> bool:
    """Whether it came from having too many open files, which passes, whatever it says itself."""
    while error and getattr(error, "errno", None) not in (errno.EMFILE, errno.ENFILE):
        error = error.__context__
    return error is not None


def has_account(name: str) -> bool:
    """Whether there is a Unix account of this name."""
    if sys.platform == "win32":
        return False
    import pwd

    try:
        return bool(pwd.getpwnam(name))
    except (KeyError, UnicodeError):
        return False


def join_for_windows(words: Iterable[str]) -> str:
    """For cmd and PowerShell alike. A word that they cannot both take is left for the user."""
    return " ".join(map(_quote_for_windows, words))


def _quote_for_windows(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    if _ACTIVE.search(word) or word.endswith("\\"):
        return "NAME"
    return f'"{word}"'


def is_closed_pipe(error: Exception) -> bool:
    """Whether a write failed because its reader, such as `head`, has gone."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None and error.winerror is None
    return isinstance(error, BrokenPipeError)


join = join_for_windows if sys.platform == "win32" else shlex.join
