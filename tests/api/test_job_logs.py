"""What a job logs is kept with it."""

import asyncio
import logging
import threading
from contextvars import copy_context
from types import SimpleNamespace

import pytest

from litequeue import JobLogHandler, JobNotFound, current_job
from litequeue.store.logs import Line
from litequeue.worker.attempts.log_buffer import LogBuffer
from litequeue.worker.chore import NEVER
from tests.api.helpers import count_rows
from tests.support import WAIT, until

log = logging.getLogger("shop.orders")


@pytest.fixture(autouse=True)
def kept():
    log.setLevel(logging.INFO)
    log.addHandler(handler := JobLogHandler())
    log.propagate = False
    yield
    log.removeHandler(handler)


def messages(job):
    return [line.message for line in job.logs()]


def test_each_job_has_its_own_lines_with_their_attempt_and_level(lq):
    @lq.task(backoff=lambda failures: 0)
    def charge(customer: str):
        log.info("charging %s", customer)
        if current_job().attempt == 1:
            try:
                raise OSError("declined")
            except OSError:
                log.exception("no luck")
                raise

    log.info("outside any job")
    ann, bob = charge.enqueue("ann"), charge.enqueue("bob\0")
    lq.run_due(raise_errors=False)
    lines = ann.logs()
    assert [(each.attempt, each.level) for each in lines] == [
        (1, "INFO"),
        (1, "ERROR"),
        (2, "INFO"),
    ]
    assert lines[1].message.startswith("no luck\nTraceback")
    assert ann.info().enqueued_at <= lines[0].at <= lines[2].at <= ann.info().finished_at
    assert messages(bob)[0] == "charging bob\\x00"


def test_a_line_shows_while_the_job_runs_and_the_last_is_there_with_the_result(lq, latch):
    @lq.task
    async def work():
        log.info("first")
        await asyncio.to_thread(latch.hold)
        await asyncio.to_thread(log.info, "last")

    job = work.enqueue()
    lq.start()
    until(lambda: messages(job) == ["first"])
    latch.open()
    job.result(WAIT)
    assert messages(job) == ["first", "last"]


def test_a_chatty_job_keeps_its_end_with_a_count_of_the_rest_and_they_go_with_it(lq):
    @lq.task(backoff=lambda failures: 0)
    def chatter():
        attempt = current_job().attempt
        for number in range(600 if attempt == 1 else 100):
            log.info("%d %03d %s", attempt, number, "x" * 1017)
        if attempt < 5:
            raise OSError

    job = chatter.enqueue()
    lq.run_due(raise_errors=False)
    note, *lines = messages(job)
    assert "744 earlier lines dropped" in note
    wanted = [f"{attempt} {number:03}" for attempt in (3, 4, 5) for number in range(100)]
    assert [line[:5] for line in lines] == wanted[-256:]
    assert count_rows(lq, "litequeue_logs") <= 20
    job.delete()
    assert count_rows(lq, "litequeue_logs") == 0
    with pytest.raises(JobNotFound):
        job.logs()


def test_logging_does_not_wait_for_a_locked_database(lq, latch):
    logged = threading.Event()

    @lq.task
    def work():
        latch.hold()
        log.info("while locked")
        logged.set()

    def hold_the_lock(tx):
        latch.open()
        assert logged.wait(WAIT)

    job = work.enqueue()
    lq.start()
    latch.entered()
    lq._shared.db.write(hold_the_lock)
    job.result(WAIT)
    assert messages(job) == ["while locked"]


def test_a_line_that_comes_after_the_job_is_kept_unless_the_job_is_gone(lq):
    contexts = []
    work = lq.task(lambda: contexts.append(copy_context()), name="work")
    lq.start(threads=1)
    gone, kept = work.enqueue(), work.enqueue()
    kept.result(WAIT)
    gone.delete()
    for context in contexts:
        context.run(log.info, "late")
    until(lambda: messages(kept) == ["late"])
    assert count_rows(lq, "litequeue_logs") == 1


def test_a_stream_of_short_jobs_does_not_keep_a_long_ones_lines_waiting():
    def ended(job_id):
        return SimpleNamespace(claim=SimpleNamespace(id=job_id))

    buffer, line = LogBuffer(), Line(0, 1, "INFO", "text")
    buffer.add(1, line)
    buffer.add(2, line)
    buffer.collect_for([ended(2)])
    assert buffer.next_at() < NEVER
    buffer.run()
    buffer.add(1, line)
    assert ([job_id for job_id, _ in buffer.batch], buffer.next_at()) == ([2, 1], NEVER)
    buffer.clear()
    assert buffer.next_at() < NEVER
