"""`eager` and `crashes`, as an application's tests use them."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from sqlalchemy import create_engine

from litequeue import Closed, LiteQueue, current_job
from litequeue.testing import crashes, eager


def test_every_kind_of_enqueue_has_run_when_it_returns(lq, echo, ran):
    @lq.task
    async def shout(text: str) -> str:
        await asyncio.sleep(0)
        return text.upper()

    async def one(text):
        return (await shout.aenqueue(text)).info().result

    async def several():
        return await asyncio.gather(*map(one, "abc"))

    with eager(lq):
        assert echo.enqueue(1).info().result == 1
        with lq.batch() as batch:
            batch.add(echo, 2)
            batch.add(echo, 3)
        assert ran == [1, 2, 3]
        assert asyncio.run(several()) == ["A", "B", "C"]
        assert echo.using(delay=60).enqueue(4).info().state == "scheduled"
    assert echo.enqueue(5).info().state == "ready"


def test_an_eager_send_wakes_its_workflow(lq):
    @lq.task
    def add() -> int:
        return current_job().receive("a", int) + current_job().receive("b", int)

    with eager(lq):
        job = add.enqueue()
        job.send("a", 1)
        assert job.info().waiting_for.name == "b"
        asyncio.run(job.asend("b", 2))
        assert job.info().result == 3


def test_an_eager_enqueue_raises_the_handlers_error_and_fires_no_schedule(lq, fail, ran, frozen):
    lq.every(60, name="tick")(lambda: ran.append("tick"))
    lq.run_due()
    frozen.tick(65)
    with eager(lq):
        with pytest.raises(RuntimeError, match="broken"):
            fail.enqueue()
        assert ran == []
        lq.schedules.run_now("tick")
        assert ran == ["tick"]


def test_what_a_handler_or_its_thread_enqueues_runs_after_it(lq, echo, ran):
    @lq.task
    def outer():
        echo.enqueue("own")
        with ThreadPoolExecutor() as pool:
            pool.submit(echo.enqueue, "thread's").result(10)
        ran.append("outer")

    with eager(lq):
        outer.enqueue()
        assert ran == ["outer", "own", "thread's"]
        thread = threading.Thread(target=echo.enqueue, args=["a server's thread"])
        thread.start()
        thread.join(10)
        assert ran[-1] == "a server's thread"


def test_what_a_subscriber_enqueues_runs_before_the_eager_enqueue_returns(lq, echo, ran):
    @lq.subscribe
    def follow_up(event):
        if event.kind == "succeeded" and event.job.result == "first":
            echo.enqueue("second")

    def enqueue():
        with eager(lq):
            echo.enqueue("first")
            ran.append("returned")

    thread = threading.Thread(target=enqueue, daemon=True)  # So that a deadlock fails the test.
    thread.start()
    thread.join(10)
    assert ran == ["first", "second", "returned"]


def test_a_transactions_job_runs_by_the_next_enqueue_or_the_blocks_end(lq, database, echo, ran):
    url = database.replace("postgresql:", "postgresql+psycopg:")
    engine = create_engine(url if "://" in url else f"sqlite:///{url}")
    with eager(lq):
        with engine.begin() as connection:
            echo.using(connection=connection).enqueue(1)
            assert ran == []
        echo.enqueue(2)
        assert ran == [1, 2]
        with engine.begin() as connection:
            echo.using(connection=connection).enqueue(3)
    engine.dispose()
    assert ran == [1, 2, 3]


def rounds(lq, begin, effects, finish=lambda crash, job: None):
    """For each point, the effects of a job that was killed there and then succeeded."""
    found = []
    for crash in crashes(lq):
        effects.clear()
        job = begin()
        crash.run_due()
        finish(crash, job)
        assert (job.id, job.info().state) == (1, "succeeded"), crash
        found.append((str(crash), " ".join(effects)))
    return found


@pytest.mark.parametrize("is_async", [False, True])
def test_a_step_is_repeated_only_by_a_death_before_its_commit(is_async):
    lq, effects = LiteQueue(), []

    def plain():
        current_job().step("charge", effects.append, "charge")

    async def awaiting():
        await current_job().astep("charge", effects.append, "charge")

    order = lq.task(awaiting if is_async else plain, name="order")
    assert rounds(lq, order.enqueue, effects) == [
        ("job 1 (order), after step 'charge' ran, before its commit", "charge charge"),
        ("job 1 (order), after step 'charge' ran and was committed", "charge"),
        ("job 1 (order), after it returned, before its outcome's commit", "charge"),
        ("job 1 (order), after it returned, and its outcome was committed", "charge"),
    ]
    with pytest.raises(Closed):
        lq.stats()


def test_a_death_in_a_task_group_and_a_suspend_on_a_frozen_clock(lq, frozen):
    effects = []

    @lq.task
    async def both():
        async with asyncio.TaskGroup() as group:
            for name in "ab":
                group.create_task(current_job().astep(name, lambda: None))
        await current_job().asuspend("night", 3600)
        await current_job().astep("last", effects.append, "last")

    def finish(crash, job):
        assert effects == []
        frozen.tick(3600)
        crash.run_due()

    found = rounds(lq, both.enqueue, effects, finish)
    assert len(found) == 14
    assert [seen for _, seen in found].count("last last") == 1


def test_a_handled_error_is_a_point_too():
    lq, effects = LiteQueue(), []

    def card():
        effects.append("card")
        raise ValueError("declined")

    @lq.task(name="pay")
    def pay():
        try:
            current_job().step("card", card)
        except ValueError:
            current_job().step("wallet", effects.append, "wallet")

    assert rounds(lq, pay.enqueue, effects)[:4] == [
        ("job 1 (pay), after step 'card' failed, before its commit", "card card wallet"),
        ("job 1 (pay), after step 'card' failed and was committed", "card wallet"),
        ("job 1 (pay), after step 'wallet' ran, before its commit", "card wallet wallet"),
        ("job 1 (pay), after step 'wallet' ran and was committed", "card wallet"),
    ]


def test_a_workflow_dies_at_its_spawns_checkpoints_and_waits_and_in_its_children():
    lq, effects = LiteQueue(), []
    child = lq.task(lambda: effects.append("child"), name="child")

    @lq.task(name="flow")
    def flow():
        job = current_job()
        job.gather(job.spawn("one", child))
        job.receive("go", bool)
        job.checkpoint(1)

    def finish(crash, job):
        job.send("go", True)
        crash.run_due()
        assert lq.stats().total_enqueued == 2

    found = rounds(lq, flow.enqueue, effects, finish)
    assert [point.partition("after ")[2] for point, _ in found[::2]] == [
        "spawn 'one' was made, before its commit",
        "a gather began to wait, before its commit",
        "it stopped at a wait, before its outcome's commit",
        "it returned, before its outcome's commit",
        "a gather ended, before its commit",
        "receive 'go' began to wait, before its commit",
        "it stopped at a wait, before its outcome's commit",
        "receive 'go' ended, before its commit",
        "a checkpoint was made, before its commit",
        "it returned, before its outcome's commit",
    ]
    assert len(found) == 20
    assert [point for point, seen in found if seen != "child"] == [
        "job 2 (child), after it returned, before its outcome's commit"
    ]


def test_a_run_stores_nothing_after_its_death_whatever_it_catches():
    lq, effects = LiteQueue(), []
    other = lq.task(lambda: None, name="other")

    @lq.task
    def stubborn():
        try:
            current_job().step("work", effects.append, "work")
        except BaseException:
            with suppress(BaseException):
                current_job().step("undo", effects.append, "undo")
            with suppress(BaseException):
                other.enqueue()

    def finish(crash, job):
        assert lq.stats().total_enqueued == 1
        histories.append([each.outcome for each in job.info().history])

    histories = []
    found = rounds(lq, stubborn.enqueue, effects, finish)
    assert [seen for _, seen in found] == ["work work", "work", "work", "work"]
    assert histories == [["crashed"], ["crashed"], ["crashed"], []]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_death_in_an_awaited_job_kills_the_one_that_awaits_it(is_async):
    lq, effects = LiteQueue(), []
    inner = lq.task(lambda: None, name="inner")

    def plain():
        inner.enqueue().result(10)

    async def awaiting():
        await (await inner.aenqueue()).aresult(10)

    outer = lq.task(awaiting if is_async else plain, name="outer")
    found = rounds(lq, outer.enqueue, effects)
    assert [point[:13] for point, _ in found] == ["job 2 (inner)"] * 2 + ["job 1 (outer)"] * 2


def test_the_queue_gets_its_database_back_also_after_a_failure(lq, echo, fail):
    own = echo.enqueue()

    def test():
        for crash in crashes(lq):
            assert lq.jobs() == []
            fail.enqueue()
            crash.run_due()

    with pytest.raises(RuntimeError, match=r"job 1 \(fail\), after it failed"):
        test()
    assert [(job.id, job.state) for job in lq.jobs()] == [(own.id, "ready")]


def test_a_loop_that_could_prove_nothing_is_refused(lq):
    with pytest.raises(ValueError, match=r"call crash\.run_due"):
        list(crashes(lq))
    lq.start()
    with pytest.raises(ValueError, match="lq is started"):
        list(crashes(lq))


def test_crashes_finds_the_same_points_inside_an_eager_block(lq, echo, ran):
    expected = rounds(lq, lambda: echo.enqueue("ran"), ran)
    with eager(lq):
        assert rounds(lq, lambda: echo.enqueue("ran"), ran) == expected
        assert echo.enqueue("eager again").info().state == "succeeded"
