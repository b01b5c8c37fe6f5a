"""Telling a process from a later one with its pid, and ending process groups."""

import hashlib
import os
import signal
import subprocess
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from litequeue.model import clock

#: Seconds between SIGTERM and SIGKILL.
GRACE = 5.0
_PROC = Path("/proc")


@dataclass(frozen=True, slots=True)
class _Process:
    group: int
    #: False for a zombie, which signals still reach, and which may never be reaped.
    alive: bool
    started: str


def _from_proc(pid: int | None) -> Iterator[_Process]:
    for name in filter(str.isdigit, os.listdir(_PROC)) if pid is None else [str(pid)]:
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            # The program's name comes first, in parentheses, and may hold anything.
            fields = (_PROC / name / "stat").read_bytes().rpartition(b")")[2].decode().split()
            yield _Process(int(fields[2]), fields[0] not in "ZX", fields[19])


def _from_ps(pid: int | None) -> Iterator[_Process]:
    which = ["-A"] if pid is None else ["-p", str(pid)]
    listing = subprocess.run(
        ["ps", *which, "-o", "pgid=", "-o", "stat=", "-o", "lstart="],
        env={"PATH": os.defpath, "TZ": "UTC", "LC_ALL": "C"},
        capture_output=True,
        text=True,
    )
    for line in listing.stdout.splitlines():
        group, state, started = line.split(maxsplit=2)
        yield _Process(int(group), not state.startswith("Z"), started.strip())


def _processes(pid: int | None = None) -> Iterator[_Process]:
    return _from_proc(pid) if (_PROC / "self" / "stat").exists() else _from_ps(pid)


def digest(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:16]


@cache
def boot() -> str:
    """Names this boot. The start of process 1 is part of it, so a container has its own."""
    kernel = _PROC / "sys/kernel/random/boot_id"
    first = (process.started for process in _processes(1))
    return digest(kernel.read_text() if kernel.exists() else "", *first)


def identity(pid: int) -> str | None:
    """Names the live process with this pid, unlike any before or after it, in any boot."""
    live = (process for process in _processes(pid) if process.alive)
    return next((digest(boot(), str(pid), process.started) for process in live), None)


def end_groups(groups: Collection[int]) -> None:
    """Sends SIGTERM, then SIGKILL after `GRACE`, and returns only when no member is left."""
    kill_at, pause = clock.awake() + GRACE, 0.002
    _signal(groups, signal.SIGTERM)
    while groups and (groups := {each.group for each in _processes() if each.alive} & {*groups}):
        if clock.awake() >= kill_at:
            _signal(groups, signal.SIGKILL)
        time.sleep(pause)
        pause = min(pause * 2, 0.1)


def _signal(groups: Collection[int], number: int) -> None:
    for group in groups:
        # A member that has become another user is out of reach, and is waited for.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
