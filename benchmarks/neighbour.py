"""What a worker costs the program and the machine around it, and how soon a result is seen."""

import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.contender import Kind, drain_time, fill, opened
from benchmarks.figures import Figure, ratio
from benchmarks.harness import ROOT, SAMPLE_TIMEOUT, Run, alone, meet, require, together
from benchmarks.ledger import Ledger, Load
from benchmarks.ours import Ours
from benchmarks.peers import APScheduler, Huey
from litequeue import current_job
from tests.machine import program

_ALL = (Ours, Huey, APScheduler)


def _status(folder: Path, field: str) -> int:
    return int(re.findall(rf"^{field}:\s*(\d+)", (folder / "status").read_text(), re.M)[0])


def _sleeps() -> int:
    """How often this process's other threads have gone to sleep, each time to be woken again."""
    own = str(threading.get_native_id())
    threads = [each for each in Path("/proc/self/task").iterdir() if each.name != own]
    return sum(_status(each, "voluntary_ctxt_switches") for each in threads)


def _wake_ups(kind: Kind, path: Path, seconds: float, busy: bool) -> float:
    settling = seconds / 3  # Both we and huey look often at first, and then back off.
    ledger = Ledger(1, Load(seconds=(settling + seconds) * 1.05 + 0.5 if busy else 0))
    with opened(kind, path, True, ledger) as queue:
        queue.enqueue(0)
        queue.prepare(8)
        meet()
        queue.go()
        time.sleep(settling)
        before = _sleeps()
        time.sleep(seconds)
        count = _sleeps() - before
        require(not (busy and ledger.done), "The long job ended too soon.")
        ledger.wait()
    return count * 60 / seconds


def wake_ups(run: Run) -> Iterator[Figure]:
    """Wake-ups a minute, in all the threads of a worker that has 8 for jobs"""
    cases = [(busy, kind) for busy in (False, True) for kind in _ALL]
    # A count does not suffer from company, so all the samples share one minute.
    counts = together(
        *(
            partial(_wake_ups, kind, run.new_file(), run.seconds(60), busy)
            for busy, kind in cases * run.rounds
        )
    )
    for n, (busy, kind) in enumerate(cases):
        title, target = ("With one long job", 120) if busy else ("Idle", 30)
        under = target if kind is Ours else None
        yield Figure(f"{title}: {kind.name}", "", counts[n :: len(cases)], under=under)


def _nap(seconds: float) -> float:
    """Returns when it ended, by a clock that all processes share."""
    time.sleep(seconds)
    return time.monotonic()


class OursWithResults(Ours):
    def open(self) -> None:
        super().open()
        self._nap = self.lq.task(_nap, name="nap")

        @self.lq.task(name="report")
        def report(times: int) -> None:
            for n in range(times):
                current_job().progress(n, times)
                time.sleep(0.1)

        self.report = report

    def call(self, seconds: float) -> float:
        return self._nap.enqueue(seconds).result(SAMPLE_TIMEOUT)


class HueyWithResults(Huey):
    def open(self) -> None:
        super().open()
        self._nap = self._huey.task()(_nap)

    def call(self, seconds: float) -> float:
        return self._nap(seconds).get(blocking=True, timeout=SAMPLE_TIMEOUT)


def traced(name: str, path: str, count: str) -> None:
    """The program whose syncs are counted: so many jobs in turn, or reports of progress."""
    kind = {"huey": HueyWithResults, "APScheduler": APScheduler}.get(name, OursWithResults)
    with opened(kind, Path(path), True, ledger := Ledger(1)) as queue:
        queue.prepare(1)
        queue.go()
        if name == "progress":
            queue.report.enqueue(int(count)).result(SAMPLE_TIMEOUT)
            return
        for n in range(int(count)):
            if kind is APScheduler:  # It has no results.
                queue.enqueue(n)
            else:
                queue.call(0.01)
            time.sleep(0.05)
        require(kind is not APScheduler or len(ledger.done) == int(count), "Some jobs did not run.")


def syncs(run: Run) -> Iterator[Figure]:
    """Syncs of the disk"""

    def total(name: str, count: int) -> int:
        trace = (path := run.new_file()).with_name("trace")
        strace = [program("strace", "strace"), "-fqq", "--seccomp-bpf", "--trace=fsync,fdatasync"]
        code = f"import sys, {__name__} as m; m.traced(*sys.argv[1:])"
        command = [*strace, "-o", trace, sys.executable, "-c", code, name, path, str(count)]
        subprocess.run(command, cwd=ROOT, check=True, timeout=SAMPLE_TIMEOUT)
        return trace.read_text().count("sync(")

    def each(name: str) -> float:
        count = run.count(20, least=2)
        return (total(name, 1 + count) - total(name, 1)) / count

    names = [*(kind.name for kind in _ALL), "progress"]
    found = {name: [each(name)] for name in names}  # A count is the same in every round.
    for kind in _ALL:
        under = 2.5 if kind is Ours else None
        yield Figure(f"One job, enqueue to result: {kind.name}", "", found[kind.name], under=under)
    yield Figure("One report of progress: litequeue", "", found["progress"], under=0.1)


def _lags(kind: Kind, path: Path, lengths: list[float], serves: bool) -> list[float]:
    with opened(kind, path, True, Ledger(0)) as queue:
        if serves:
            queue.prepare(2)
            queue.go()
        meet()
        lags = [-queue.call(seconds) + time.monotonic() for seconds in lengths]
        meet()
    return [each * 1000 for each in lags]


def result(run: Run) -> Iterator[Figure]:
    """From the end of a job of 2 s, or of 2 ms, to the return of `result()`"""
    # Uneven, so that no one's polls can happen to fall just after each end.
    lengths = [0.002] * 9 + [run.seconds(2) + n * 0.037 for n in range(3)]
    cases = [
        (kind, apart) for apart in (False, True) for kind in (OursWithResults, HueyWithResults)
    ]

    def sample() -> list[list[float]]:
        """They sleep nearly all the time, so all cases run side by side."""
        callers, workers = [], []
        for kind, apart in cases:
            fill(kind, path := run.new_file(), 0)
            callers.append(partial(_lags, kind, path, lengths, serves=not apart))
            workers += [partial(_lags, kind, path, [], serves=True)] * apart
        return together(*callers, *workers)

    rounds = [sample() for _ in range(run.rounds)]
    for n, (kind, apart) in enumerate(cases):
        where = "Another process" if apart else "Same process"
        long, short = (
            Figure(f"{where}, long job: {kind.name}", "ms", [median(r[n][part]) for r in rounds])
            for part in (slice(-3, None), slice(-3))
        )
        yield long
        if kind is OursWithResults:
            yield ratio(f"{where}: long / short", long, short, under=3)


def _idle_share(kind: Kind, path: Path, count: int) -> float:
    ledger = Ledger(count, Load(seconds=0.01))
    seconds = drain_time(kind, path, True, 8, ledger)
    return 100 - 100 * sum(ledger.lengths) / (8 * seconds)


def threads(run: Run) -> Iterator[Figure]:
    """The share of their time that 8 threads stand idle, in a backlog of 10 ms jobs"""

    def sample(kind: Kind) -> float:
        return alone(partial(_idle_share, kind, run.new_file(), run.count(1000)))

    for kind, shares in run.interleave({kind: partial(sample, kind) for kind in _ALL}).items():
        yield Figure(kind.name, "%", shares, under=5 if kind is Ours else None)


# Each imports only what it needs, starts a worker, and has it run one job.
_PROGRAMS = {
    "litequeue": """
from litequeue import LiteQueue
lq = LiteQueue(path)
lq.task(work).enqueue()
lq.start()
""",
    "huey": """
sys.modules.update(psycopg=None, gevent=None)  # It would load these, which only our tests install.
from huey import SqliteHuey
huey = SqliteHuey(filename=path)
huey.task()(work)()
huey.create_consumer(workers=1).start()
""",
    "APScheduler": """
from apscheduler.schedulers.background import BackgroundScheduler
scheduler = BackgroundScheduler(timezone="UTC")
scheduler.add_jobstore("sqlalchemy", url=f"sqlite:///{path}")
scheduler.start()
scheduler.add_job(work)
""",
}
_AROUND = """
import os, sys, threading, time
path, ran = sys.argv[1], threading.Event()
def work(): ran.set()
{}
assert ran.wait(60)
time.sleep(0.2)
print(open("/proc/self/status").read().partition("VmRSS:")[2].split()[0], flush=True)
os._exit(0)
"""


def memory(run: Run) -> Iterator[Figure]:
    """The resident memory of a process whose worker has run one job"""

    def sample(name: str) -> float:
        command = [sys.executable, "-c", _AROUND.format(_PROGRAMS[name]), run.new_file()]
        return int(subprocess.check_output(command, cwd=ROOT, timeout=SAMPLE_TIMEOUT)) / 1024

    found = run.interleave({name: partial(sample, name) for name in _PROGRAMS})
    figures = {name: Figure(name, "MiB", sizes) for name, sizes in found.items()}
    yield from figures.values()
    yield ratio("litequeue / APScheduler", figures["litequeue"], figures["APScheduler"], under=1.05)
