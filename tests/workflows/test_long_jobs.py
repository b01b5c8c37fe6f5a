"""Checkpoints, counts that start over when a job gets somewhere, and idempotency keys."""

import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from litequeue import Abort, InvalidArguments, LiteQueue, current_job
from tests.support import WAIT, until


@dataclass
class Place:
    file: Path
    offset: int


def test_a_retry_goes_on_from_the_last_checkpoint_and_a_restart_does_not(flow, finish):
    starts = []

    def body(job):
        starts.append(place := job.last_checkpoint(Place))
        for offset in (1, 2):
            job.checkpoint(Place(Path("a"), offset + (place.offset if place else 0)))
        assert job.last_checkpoint(Place).offset == offset + (place.offset if place else 0)
        raise Abort("Stop.") if place else OSError()

    job = flow(body)
    assert finish(job).steps == ()
    job.retry(restart=True)
    finish(job)
    assert starts == [None, Place(Path("a"), 2)] * 2


def test_an_async_handler_has_the_same_calls(lq, finish):
    calls = []

    @lq.task
    async def work():
        job = current_job()
        await job.astep("once", calls.append, await job.alast_checkpoint(str))
        await job.acheckpoint("long" * 1000)
        await job.aforget("once")
        assert job.attempt == 2

    finish(work.enqueue())
    assert calls == [None, "long" * 1000]


def test_a_checkpoint_of_another_type_is_named(flow, lq):
    flow(lambda job: job.checkpoint("text") or job.last_checkpoint(int))
    with pytest.raises(InvalidArguments, match="last checkpoint does not fit"):
        lq.run_due()


def test_outside_a_job_they_do_nothing():
    job = current_job()
    job.checkpoint(1)
    job.forget("step")
    assert job.last_checkpoint(int) is None
    assert job.idempotency_key != current_job().idempotency_key


def test_a_checkpoint_is_stored_after_an_interruption(lq, flow):
    started = threading.Event()

    def body(job):
        if (place := job.last_checkpoint(int)) is not None:
            return place
        try:
            started.set()
            return job.sleep(WAIT)
        finally:
            job.checkpoint(7)

    job = flow(body)
    lq.start()
    assert started.wait(WAIT)
    lq.stop(interrupt=True)
    lq.run_due()
    assert job.result(0) == 7


@pytest.mark.parametrize(("moves", "attempts"), [([1], 6), ([1, -1], 2), ([0], 2)])
def test_only_a_checkpoint_that_has_moved_resets_the_failures(flow, finish, moves, attempts):
    def body(job):
        place = job.last_checkpoint(int) or 0
        for move in moves:
            job.checkpoint(place := min(place + move, 5))
        raise OSError

    assert finish(flow(body, retries=1)).attempt == attempts


@pytest.mark.parametrize("ending", ["raise OSError", "os._exit(1)"])
def test_so_does_one_in_a_child_process(app, ending):
    app.write(f"""
        lq = LiteQueue(DATABASE)

        @lq.task(process=True, retries=1, backoff=Backoff(first=0))
        def download():
            place = (current_job().last_checkpoint(int) or 0) + 1
            current_job().checkpoint(place)
            if place < 3:
                {ending}
            return place
    """)
    assert app.run("lq.start(); print(download.enqueue().result(30))") == "3\n"


def test_a_job_that_adds_steps_outlives_any_number_of_kills(app):
    app.write("""
        lq = LiteQueue(DATABASE)

        @lq.task
        def work():
            for number in range(7):
                done = []
                current_job().step(f"part {number}", lambda: done.append(note(number)))
                if done:
                    os._exit(9)
    """)
    app.run("work.enqueue()")
    for _ in range(7):
        assert app.spawn("lq.run()").wait(WAIT) == 9
    app.spawn("lq.run()")
    until(lambda: app.lq.job(1).info().state == "succeeded")
    assert app.ledger() == [[str(number)] for number in range(7)]


def test_an_idempotency_key_lasts_until_the_job_starts_afresh(lq, finish):
    keys = []

    @lq.task(retries=1)
    def charge():
        job = current_job()
        job.forget("card")
        keys.append((job.idempotency_key, job.step("card", lambda: job.idempotency_key)))
        raise OSError

    job = charge.using(key="k").enqueue()
    finish(job)
    job.retry(forget=["card"])
    finish(job)
    assert len(set(keys)) == 1
    job.retry(restart=True)
    lq.run_due(raise_errors=False)
    assert charge.using(key="k", on_duplicate="replace").enqueue() == job
    finish(job)
    finish(charge.enqueue())
    assert len({key for pair in keys for key in pair}) == 8


def test_a_restore_keeps_the_keys_of_its_jobs_and_gives_none_out_again(tmp_path, frozen):
    def keys(name):
        with LiteQueue(tmp_path / name) as lq:
            task = lq.task(lambda: current_job().idempotency_key, name="key")
            if name == "jobs.db":
                task.enqueue()
                lq.backup(tmp_path / "backup.db")
            task.enqueue()
            lq.run_due()
            return {job.id: job.result for job in lq.jobs()}

    before, after = keys("jobs.db"), keys("backup.db")
    assert before[1] == after[1]
    assert before[2] != after[2]
