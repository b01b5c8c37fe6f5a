"""Looks at other processes: whether they live, when they began, and which are in a group."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress

import psutil


def is_alive(process: psutil.Process) -> bool:
    """False for a zombie too, which signals still reach, and which may never be reaped."""
    try:
        return process.is_running() and process.status() not in ("zombie", "dead")
    except psutil.NoSuchProcess:
        return False


def started(pid: int) -> str | None:
    """When a live process began, in a form that a later change of the clock does not alter."""
    with suppress(psutil.Error, ValueError):
        if is_alive(process := psutil.Process(pid)):
            if sys.platform != "linux":
                # On macOS, `create_time` moves by however much the clock was set since psutil was
                # imported. The hash is of the pid and the kernel's own figure, in every process.
                return str(hash(process))
            # Ticks since the boot, as the kernel keeps them.
            ticks = (process.create_time() - psutil.boot_time()) * os.sysconf("SC_CLK_TCK")
            return str(round(ticks))
    return None


def in_groups(groups: Collection[int]) -> Iterator[tuple[int, psutil.Process]]:
    """The live members of these Unix process groups, each with its group."""
    if sys.platform != "win32":
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if (group := os.getpgid(pid)) in groups and is_alive(member := psutil.Process(pid)):
                    yield group, member


def descendants(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def memory(processes: Collection[psutil.Process]) -> int:
    """The bytes that these processes have resident."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def memory_shared_once(processes: Collection[psutil.Process]) -> int:
    """Like `memory`, but a page that several of them share counts once. It is much slower."""
    total = most_shared = 0
    for process in processes:
        try:
            info = process.memory_full_info()
        except psutil.AccessDenied:
            total += memory([process])
        except psutil.Error:
            continue
        else:
            if sys.platform == "linux":
                total += info.pss  # Each page, divided by the number of processes that have it.
            else:
                total, most_shared = total + info.uss, max(most_shared, info.rss - info.uss)
    return total + most_shared
