"""Steps, beside dura's.

Each sample times its second job. In a new file, a sync also pays for the WAL's growth, and dura's
grows for longer.
"""

import importlib.util
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.contender import timed
from benchmarks.figures import Figure, ratio
from benchmarks.harness import SAMPLE_TIMEOUT, Run, alone, require
from litequeue import LiteQueue, current_job


def _our_steps(path: Path, count: int) -> float:
    with LiteQueue(path) as lq:

        @lq.task(name="steps")
        def steps() -> float:
            step = current_job().step
            return timed(lambda: [step(f"step {n}", int, n) for n in range(count)])

        lq.start()
        steps.enqueue().result(SAMPLE_TIMEOUT)
        job = steps.enqueue()
        seconds = job.result(SAMPLE_TIMEOUT)
        require(len(job.info().steps) == count, "litequeue did not store every step.")
    return count / seconds


def _dura_steps(path: Path, count: int) -> float:
    from dura import DurableEngine

    engine = DurableEngine(str(path))
    engine._conn().execute("PRAGMA synchronous = FULL")

    def steps() -> float:
        engine.spawn_task(name="steps", params={})
        step = partial(engine.checkpoint, task_id=engine.claim_task(worker_id="bench").task_id)
        return timed(
            lambda: [step(step_name=f"step {n}", fn=partial(int, n)) for n in range(count)]
        )

    steps()
    seconds = steps()
    [(mode,)] = engine._conn().execute("PRAGMA journal_mode")
    require(mode == "wal", f"dura ran with the journal mode {mode}.")
    engine.close()
    return count / seconds


def steps(run: Run) -> Iterator[Figure]:
    """Steps, one after another in one job, in a file that has been in use"""
    cases = {"litequeue": _our_steps}
    if importlib.util.find_spec("dura"):  # It needs Python 3.13.
        cases["dura"] = _dura_steps

    def sample(name: str) -> float:
        return alone(partial(cases[name], run.new_file(), run.count(1200)))

    rates = run.interleave({name: partial(sample, name) for name in cases})
    figures = [Figure(name, "steps/s", each) for name, each in rates.items()]
    yield from figures
    if len(figures) == 2:
        yield ratio("litequeue / dura", *figures)
