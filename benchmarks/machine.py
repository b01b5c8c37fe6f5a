"""The hardware and software that a run is on, and what a sync costs there."""

import os
import platform
import re
import sqlite3
import statistics
import subprocess
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from benchmarks.contender import timed
from benchmarks.figures import Figure
from benchmarks.harness import Run, require

_PEERS = ("huey", "persist-queue", "APScheduler")


def real_disk(folder: Path) -> str:
    """The folder's kind of file system, which must not be in memory."""
    mounts = subprocess.check_output(["df", "--output=fstype", folder], text=True)
    disk = mounts.split()[-1]
    require(disk not in ("tmpfs", "ramfs"), f"{folder} is in memory, where a sync costs nothing.")
    return disk


def describe(folder: Path) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores, model = len(os.sched_getaffinity(0)), models[0] if models else platform.machine()
    return (
        f"{cores} cores of {model}, {memory:.0f} GiB, {real_disk(folder)}, {platform.system()}, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        + ", ".join(f"{name} {version(name)}" for name in _PEERS)
    )


def sync(run: Run) -> Iterator[Figure]:
    """The disk"""

    def sample() -> float:
        with run.new_file().open("wb", buffering=0) as file:

            def append() -> None:
                file.write(bytes(4096))
                os.fdatasync(file)

            return statistics.median(timed(append) for _ in range(run.count(300))) * 1000

    yield Figure("Append 4 KiB and sync", "ms", [sample() for _ in range(run.rounds)])
