"""Handlers that block in `result()` or `aresult()` on other jobs."""

import asyncio
import threading
import time

import pytest

from litequeue import JobFailed, current_job
from litequeue.api.inspector import Inspector
from tests.support import WAIT, until


@pytest.fixture
def double(lq):
    return lq.task(lambda number: 2 * number, name="double")


def blocks_on(lq, inner, name="outer"):
    return lq.task(lambda number: inner.enqueue(number).result(), name=name)


def awaits(lq, inner):
    @lq.task(name="outer")
    async def outer(number):
        return await (await inner.aenqueue(number)).aresult()

    return outer


def all_double(lq, outer, count, **slots):
    jobs = [outer.enqueue(number) for number in range(count)]
    lq.start(**slots)
    return [job.result(WAIT) for job in jobs] == [2 * number for number in range(count)]


@pytest.mark.parametrize("threads", [1, 8])
def test_they_finish_though_a_backlog_of_their_like_is_ahead_of_the_awaited_jobs(
    lq, double, threads
):
    assert all_double(lq, blocks_on(lq, double), 5 * threads, threads=threads)
    assert lq.health().last_error is None


@pytest.mark.parametrize("coroutines", [None, 2])
def test_async_ones_do_too(lq, coroutines):
    @lq.task(name="double")
    async def double(number):
        await asyncio.sleep(0)
        return 2 * number

    assert all_double(lq, awaits(lq, double), 10, threads=1, coroutines=coroutines)


def test_those_in_child_processes_do_too(app):
    app.write("""
        lq = LiteQueue(DATABASE)

        @lq.task(process=True, name="double")
        def double(number):
            return 2 * number

        @lq.task(process=True, name="outer")
        def outer(number):
            return double.enqueue(number).result()
    """)
    printed = app.run("""
        jobs = [outer.enqueue(number) for number in range(3)]
        lq.start(processes=1)
        print([job.result(30) for job in jobs])
    """)
    assert "[0, 2, 4]" in printed


def test_an_awaited_job_that_is_due_later_starts_though_the_backlog_has_the_spares(lq, double):
    middle = blocks_on(lq, double.using(delay=0.1), "middle")
    assert all_double(lq, blocks_on(lq, middle.using(delay=0.1)), 4, threads=1)


def test_the_children_of_an_awaited_workflow_go_first_too(lq, double):
    @lq.task(name="flow")
    def flow(number):
        return current_job().gather(current_job().spawn("child", double, number))

    assert all_double(lq, blocks_on(lq, flow), 5, threads=1)


def test_other_jobs_run_meanwhile_until_the_spares_run_out_and_that_is_reported(lq, double):
    listen = lq.task(lambda: current_job().receive("go", int), name="listen").enqueue()
    outer = lq.task(lambda: listen.result(WAIT), name="outer")
    first = outer.enqueue()
    lq.start(threads=1)
    until(lambda: first.info().state == "running")
    assert double.enqueue(2).result(WAIT) == 4
    assert lq.health().last_error is None

    second = outer.enqueue()
    until(lambda: "gather" in (lq.health().last_error or ""))
    until(lambda: any("gather" in each.message for each in Inspector(lq).overview().survey.faults))

    listen.send("go", 7)
    assert (first.result(WAIT), second.result(WAIT)) == (7, 7)
    until(lambda: lq.health().last_error is None)


def test_an_awaited_job_in_a_paused_queue_does_not_start(lq, double):
    lq.queue("paused").pause()
    inner = double.using(queue="paused").enqueue(1)
    outer = lq.task(lambda: inner.result(WAIT), name="outer").enqueue()
    lq.start(threads=1)
    assert double.enqueue(2).result(WAIT) == 4
    assert inner.info().state == "ready"
    lq.queue("paused").resume()
    assert outer.result(WAIT) == 2


@pytest.mark.parametrize("make", [blocks_on, awaits])
def test_run_due_runs_the_awaited_job_in_the_meantime(lq, double, make):
    outer = make(lq, blocks_on(lq, double, "middle"))
    jobs = [outer.enqueue(number) for number in range(3)]
    assert lq.run_due() == 9
    assert [job.result(0) for job in jobs] == [0, 2, 4]


def test_run_due_raises_the_awaited_jobs_error_unless_told_not_to(lq):
    outer = blocks_on(lq, lq.task(lambda number: 1 / number, name="invert", retries=0))
    outer.using(retries=0).enqueue(0)
    with pytest.raises(ZeroDivisionError):
        lq.run_due()
    job = outer.using(retries=0).enqueue(0)
    lq.run_due(raise_errors=False)
    assert job.info().error.type == JobFailed.__name__


def test_a_stopping_worker_starts_what_its_handlers_await_and_nothing_else(lq, double):
    middle = blocks_on(lq, double.using(delay=0.05), "middle")
    began = threading.Event()

    @lq.task(name="outer")
    def outer():
        began.set()
        until(lambda: not lq.health().running)
        return middle.enqueue(2).result(WAIT)

    job, other = outer.enqueue(), double.enqueue(3)
    lq.start(threads=1)
    assert began.wait(WAIT)
    assert lq.stop(timeout=WAIT)
    assert (job.result(0), other.info().state) == (4, "ready")


def test_a_stopping_worker_starts_awaited_jobs_that_stand_in_line_for_their_limit_key(lq):
    # A job is "running" from its claim on, and a stop hands back one whose handler has not begun.
    inner_began, outer_began = threading.Event(), threading.Event()

    @lq.task(name="inner", concurrency=1)
    def inner(number):
        inner_began.set()
        until(lambda: not lq.health().running)
        return number

    @lq.task(name="outer")
    def outer():
        outer_began.set()
        return second.result(WAIT)

    _, second = (inner.using(limit_key="host").enqueue(number) for number in (1, 2))
    job = outer.enqueue()
    lq.start(threads=3)
    assert inner_began.wait(WAIT)
    assert outer_began.wait(WAIT)
    assert lq.stop(timeout=WAIT)
    assert job.result(0) == 2


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_stop_that_interrupts_ends_the_wait_as_it_starts_nothing_more(lq, double, cancelled):
    inner, waits = double.using(delay=3600).enqueue(1), threading.Event()

    @lq.task(name="outer")
    def outer():
        if cancelled:
            lq.job(current_job().id).cancel()
            until(lambda: current_job().interrupted)
        waits.set()
        return inner.result(2 * WAIT)

    job = outer.enqueue()
    lq.start(threads=1)
    assert waits.wait(WAIT)
    assert lq.stop(interrupt=True, timeout=WAIT)
    assert job.info().state == ("cancelled" if cancelled else "ready")


def test_run_due_runs_one_at_a_time_of_the_jobs_that_are_awaited_together(lq):
    @lq.task(name="inner")
    def inner():
        time.sleep(0.05)  # Time for another to start, if it could.
        return len(lq.jobs(task="inner", state="running"))

    @lq.task(name="outer")
    async def outer():
        jobs = [await inner.aenqueue() for _ in range(3)]
        return await asyncio.gather(*(job.aresult(WAIT) for job in jobs))

    job = outer.enqueue()
    lq.run_due()
    assert job.result(0) == [1, 1, 1]


def test_run_due_finishes_an_awaited_job_that_the_handler_has_given_up_on(lq):
    began, given_up = threading.Event(), threading.Event()

    @lq.task(name="inner")
    def inner():
        began.set()
        assert given_up.wait(WAIT)
        time.sleep(0.2)  # Time for run_due to return, if it could.

    @lq.task(name="outer")
    async def outer():
        waiting = asyncio.create_task((await inner.aenqueue()).aresult(WAIT))
        await asyncio.to_thread(began.wait, WAIT)
        waiting.cancel()
        given_up.set()

    outer.enqueue()
    assert lq.run_due() == 2
    assert [each.state for each in lq.jobs()] == ["succeeded", "succeeded"]
