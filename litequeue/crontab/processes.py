"""Telling a process from a later one with its pid, and ending process groups."""

import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from litequeue.model import clock
from litequeue.model.crontabs import digest
from litequeue.system import processes

#: Seconds between SIGTERM and SIGKILL.
GRACE = 5.0
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@cache
def boot() -> str:
    """Names this boot. The start of process 1 is part of it, so a container has its own."""
    first = processes.started(1)
    return digest(_BOOT_ID.read_text() if _BOOT_ID.exists() else "", *([first] if first else []))


def identity(pid: int) -> str | None:
    """Names the live process with this pid, unlike any before or after it, in any boot."""
    started = processes.started(pid)
    return started and digest(boot(), str(pid), started)


def end_groups(groups: Collection[int]) -> None:
    """Sends SIGTERM, then SIGKILL after `GRACE`, and returns only when no member is left."""
    kill_at, pause = clock.awake() + GRACE, 0.002
    _signal(groups, signal.SIGTERM)
    while groups and (groups := {group for group, _ in processes.in_groups(groups)}):
        if clock.awake() >= kill_at:
            _signal(groups, signal.SIGKILL)
        time.sleep(pause)
        pause = min(pause * 2, 0.1)


def _signal(groups: Collection[int], number: int) -> None:
    for group in groups:
        # A member that has become another user is out of reach, and is waited for.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
