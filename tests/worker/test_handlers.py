"""Handlers as real code writes them: odd awaitables, task groups, decorators and Ctrl-C."""

import asyncio
import functools
import logging
import signal
import sqlite3
from contextlib import closing, suppress

import pytest

from litequeue import Abort, DatabaseUnavailable, Interrupted, Snooze, current_job
from litequeue.store.engine import database as store
from tests.support import WAIT, until
from tests.worker.helpers import outcomes, reaches

pytestmark = pytest.mark.only("sqlite")


class Awaitable:
    def __init__(self, coroutine):
        self._coroutine = coroutine

    def __await__(self):
        return self._coroutine.__await__()


async def body():
    await asyncio.sleep(0)
    return "ran"


async def forgets_to_await():
    return body()


@pytest.mark.parametrize("handler", [lambda: Awaitable(body()), forgets_to_await])
def test_whatever_awaitable_a_handler_or_a_step_gives_is_awaited(lq, handler):
    @lq.task
    async def stepping():
        return await current_job().astep("step", handler)

    jobs = lq.task(handler, name="work").enqueue(), stepping.enqueue()

    assert lq.run_due() == 2
    assert [job.result(0) for job in jobs] == ["ran", "ran"]


def test_a_blocking_step_refuses_an_awaitable(lq):
    class Later:
        def __await__(self):
            yield

    lq.task(lambda: current_job().step("step", Later), name="work").enqueue()

    with pytest.raises(TypeError, match="astep"):
        lq.run_due()


@pytest.mark.parametrize("wraps", [functools.wraps, lambda function: lambda wrapper: wrapper])
def test_a_generator_behind_a_decorator_never_succeeds(lq, wraps):
    def generator():
        yield

    @wraps(generator)
    def wrapper(*args, **kwargs):
        return generator(*args, **kwargs)

    job = lq.task(wrapper, name="work").enqueue()
    returns_one = lq.task(lambda: generator(), name="returns one").enqueue()
    lq.run_due(raise_errors=False)

    assert "is a generator" in reaches(job, "dead").error.message
    assert returns_one.info().state == "succeeded"


def test_middleware_that_swallows_errors_does_not_make_an_unfit_job_succeed(lq, make_lq):
    job = make_lq().task(lambda old: None, name="work").enqueue(1)
    lq.task(lambda: None, name="work")
    lq.around(lambda job: suppress(Exception))

    lq.run_due(raise_errors=False)

    assert job.info().state == "dead"


@pytest.mark.parametrize(
    ("errors", "state", "history"),
    [
        ([Abort("no"), ValueError()], "dead", ["failed"]),
        ([Snooze(60), Snooze(3600)], "scheduled", []),
        ([Snooze(60), ValueError()], "scheduled", ["failed"]),
    ],
)
def test_our_signals_work_from_inside_a_task_group(lq, errors, state, history):
    async def fail(error):
        raise error

    async def inner():
        async with asyncio.TaskGroup() as group:
            for error in errors:
                group.create_task(fail(error))

    @lq.task
    async def work():
        async with asyncio.TaskGroup() as group:
            group.create_task(inner())

    job = work.enqueue()
    lq.run_due(raise_errors=state == "dead" or not history)

    assert (job.info().state, outcomes(job)) == (state, history)
    if state == "dead":
        assert (job.info().error.type, job.info().error.message) == ("Abort", "no")


def test_a_blocking_sleep_in_an_async_handler_works_and_warns_once(lq, caplog):
    @lq.task
    async def work():
        current_job().sleep(0.001)
        await asyncio.to_thread(current_job().sleep, 0.001)

    jobs = [work.enqueue() for _ in range(3)]
    with caplog.at_level(logging.WARNING, "litequeue"):
        lq.start()
        assert lq.wait_idle(WAIT)

    assert [job.info().state for job in jobs] == ["succeeded"] * 3
    [record] = caplog.records
    assert "asleep" in record.getMessage()


@pytest.mark.parametrize("loop", ["the worker's", "its own"])
def test_asleep_lets_other_jobs_run_and_raises_at_a_cancel(lq, loop):
    seen = []

    async def sleeper():
        await current_job().asleep(0.001)
        seen.append("began")
        try:
            await current_job().asleep(3600)
        except Interrupted:
            seen.append("interrupted")
            raise

    handler = sleeper if loop == "the worker's" else lambda: asyncio.run(sleeper())
    job = lq.task(handler, name="sleeper").enqueue()
    lq.start()
    until(lambda: seen)
    assert lq.task(body).enqueue().result(WAIT) == "ran"

    job.cancel()

    reaches(job, "cancelled")
    assert seen == ["began", "interrupted"]


@pytest.mark.parametrize("where", ["handler", "async handler", "subscriber"])
def test_ctrl_c_in_run_due_is_raised_and_is_no_fault_of_the_jobs(app, where):
    app.write(f"""
        import asyncio

        lq = LiteQueue(DATABASE)

        def wait(*ignored):
            note("began")
            time.sleep(600)

        async def wait_async():
            try:
                note("began")
                await asyncio.sleep(600)
            finally:
                note("ended")

        work = lq.task(wait_async if {where!r} == "async handler" else wait, retries=0)
        if {where!r} == "subscriber":
            lq.subscribe(lambda event: event.kind == "started" and wait())
    """)
    process = app.spawn("""
        work.enqueue(), work.enqueue()
        try:
            lq.run_due(raise_errors=False)
        except KeyboardInterrupt:
            note("raised")
    """)
    until(app.ledger)

    process.send_signal(signal.SIGINT)

    assert process.wait(WAIT) == 0
    ended = ["ended"] * (where == "async handler")
    assert [word for (word,) in app.ledger()] == ["began", *ended, "raised"]
    assert app.lq.stats().ready == 2
    assert outcomes(app.lq.job(1)) == ([] if where == "subscriber" else ["interrupted"])


def test_run_due_inside_an_open_write_waits_for_the_database_only_once(lq, database, monkeypatch):
    asked, deadline = [], store.deadline_for
    monkeypatch.setattr(store, "CALL_TIMEOUT", 0.05)
    monkeypatch.setattr(store, "deadline_for", lambda wait: asked.append(wait) or deadline(wait))
    with closing(sqlite3.connect(database)) as outside:
        outside.execute("BEGIN IMMEDIATE")
        with pytest.raises(DatabaseUnavailable, match="write lock"):
            lq.run_due()

    assert asked[-2:] == [None, 0.5]
