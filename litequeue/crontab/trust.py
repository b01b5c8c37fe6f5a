"""Whether someone else could choose what a privileged runner runs.

Whoever can change a crontab or the database can run commands as any user that the runner can
become. So only root and the runner's own user may be able to change them, or the way to them.
"""

import os
import shlex
import stat
import sys
from pathlib import Path

from litequeue.model.errors import InvalidValue

_CAP_SETUID = 1 << 7
_MOST_LINKS = 40


def is_privileged() -> bool:
    """Whether this process can become other users: as root, or by a capability of Linux."""
    if sys.platform == "win32":
        return False
    if os.geteuid() == 0:
        return True
    try:
        status = Path("/proc/self/status").read_bytes()
    except OSError:
        return False
    return bool(int(status.partition(b"CapEff:")[2].split()[0], 16) & _CAP_SETUID)


def refusal(what: str, flaw: str) -> InvalidValue:
    return InvalidValue(
        f"{what} is refused, as others could run commands through it with the runner's rights: "
        f"{flaw}"
    )


def find_flaw(path: str | os.PathLike[str]) -> str | None:
    """How someone else could change what a path holds, and the cure. None if nobody can.

    It goes down from the root and through every link, as the kernel does. Each step is made in a
    folder that has passed, so nobody else can undo it, and the answer still holds when the path is
    opened afterwards. That is not so for a missing part, which raises an `OSError`.
    """
    if sys.platform == "win32":
        return None
    ahead = list(Path(path).absolute().parts)
    here, links = "/", 0
    while ahead:
        step = os.path.normpath(os.path.join(here, ahead.pop(0)))
        status = os.lstat(step)
        if flaw := _flaw_of(step, status, on_the_way=bool(ahead)):
            return flaw
        if not stat.S_ISLNK(status.st_mode):
            here = step
        elif (links := links + 1) > _MOST_LINKS:
            return f"{step} is in a loop of links; remove it"
        elif step.startswith("/proc/") and not ahead:
            # Such as /dev/stdin. This link leads to an open pipe or file, which needs no name.
            return _flaw_of(step, os.stat(step), on_the_way=False)
        else:
            ahead[:0] = Path(os.readlink(step)).parts
    return None


def _flaw_of(path: str, status: os.stat_result, on_the_way: bool) -> str | None:
    if sys.platform == "win32":
        return None
    mode = status.st_mode
    if status.st_uid not in (0, os.geteuid()):
        return (
            f"{path} belongs to user {status.st_uid}; use a place that belongs to root, or start "
            "the runner as that user"
        )
    # Writing to a device, such as /dev/null, does not change what is read from it. The group's
    # bit also shows any right to write that a POSIX access list gives.
    if stat.S_ISLNK(mode) or stat.S_ISCHR(mode) or not mode & (stat.S_IWGRP | stat.S_IWOTH):
        return None
    if stat.S_ISDIR(mode):
        # Kubernetes mounts a ConfigMap so: with mode 777, but read-only.
        if os.statvfs(path).f_flag & os.ST_RDONLY:
            return None
        # In a sticky folder, such as /tmp, others can add names but cannot replace ours.
        if mode & stat.S_ISVTX:
            return None if on_the_way else f"others can add files to {path}; use a private folder"
    return f"others can write to {path}; run `chmod go-w {shlex.quote(path)}`, or use another place"
