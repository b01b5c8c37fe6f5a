import asyncio
import threading
from datetime import date

import pytest

from litequeue import Backoff, Interrupted, InvalidArguments, Progress, current_job
from tests.api.helpers import at, outcomes, refused, states
from tests.cold import KILLED
from tests.support import WAIT, until


def test_outside_a_job_it_is_inert_and_its_methods_just_work():
    job = current_job()
    assert (job.id, job.attempt, job.scheduled_for, job.interrupted) == (None, 1, None, False)
    job.progress(1, 2, "half")
    job.raise_if_interrupted()
    job.sleep(0)
    job.complete(None)
    assert job.step("s", abs, -2) == asyncio.run(job.astep("s", abs, -2)) == 2


def test_a_handler_knows_its_job(frozen, lq, ran):
    job = lq.task(lambda: ran.append(current_job()), name="t").using(delay=5).enqueue()
    frozen.tick(9)
    lq.run_due()
    assert (ran[0].id, ran[0].attempt, ran[0].scheduled_for) == (job.id, 1, at(5))
    assert current_job().id is None


@pytest.mark.parametrize(
    ("arguments", "kind", "option"),
    [
        (("1",), TypeError, "done"),
        ((float("nan"),), ValueError, "done"),
        ((1, -1), ValueError, "total"),
        ((1, 2, 3), TypeError, "message"),
    ],
)
def test_bad_progress_is_refused(arguments, kind, option):
    with refused(kind, option):
        current_job().progress(*arguments)


def test_progress_is_throttled_and_visible_to_others(lq, latch, make_lq):
    events = []
    lq.subscribe(events.append)

    @lq.task
    def work():
        for n in range(5000):
            current_job().progress(n + 1, 5000, "copying\0")
        latch.hold()
        current_job().progress(0.5)

    job = make_lq().job(work.enqueue().id)
    lq.start()
    until(lambda: job.info().progress == Progress(5000, 5000, "copying\\x00"))
    latch.open()
    job.result(WAIT)
    lq.stop()
    assert job.info().progress == Progress(0.5)
    assert 2 <= sum(event.kind == "progress" for event in events) < 500


def test_an_interruption_passes_through_except_exception(lq, ran):
    @lq.task
    def work():
        job = current_job()
        job.raise_if_interrupted()
        lq.job(job.id).cancel()
        until(lambda: job.interrupted)
        try:
            job.raise_if_interrupted()
        except Exception:
            ran.append("swallowed")
        except Interrupted:
            ran.append("interrupted")
            raise

    job = work.enqueue()
    lq.start()
    until(lambda: states(job) == ["cancelled"])
    assert ran == ["interrupted"]


def test_a_later_attempt_gets_a_steps_typed_result_without_the_call(lq, ran):
    def load(name: str) -> date:
        ran.append(name)
        return date(2026, 1, 1)

    @lq.task(backoff=Backoff(first=0))
    def work():
        job = current_job()
        day = job.step("z", load, name="z")
        job.step("a", ran.append, "a")
        assert job.attempt == 3
        return day.year

    job = work.enqueue()
    lq.run_due(raise_errors=False)
    assert (job.result(), ran, job.info().steps) == (2026, ["z", "a"], ("z", "a"))


@pytest.mark.parametrize(("restart", "calls"), [(False, 1), (True, 2)])
def test_retry_keeps_steps_and_progress_unless_it_restarts(lq, ran, restart, calls):
    @lq.task(retries=0)
    def work():
        current_job().step("s", ran.append, 1)
        current_job().progress(9, 10)
        raise RuntimeError

    job = work.enqueue()
    lq.run_due(raise_errors=False)
    job.retry(restart=restart)
    assert job.info().progress == (None if restart else Progress(9, 10))
    lq.run_due(raise_errors=False)
    assert len(ran) == calls


@pytest.mark.parametrize(
    ("name", "fn", "kind", "match"),
    [
        ("first", int, ValueError, "already used"),
        ("", int, ValueError, "step's name"),
        ("s", 5, TypeError, "step's fn"),
        ("s", lambda: asyncio.sleep(0), TypeError, "astep"),
    ],
)
def test_a_bad_step_fails_the_attempt_and_is_not_stored(lq, name, fn, kind, match):
    @lq.task
    def work():
        current_job().step("first", lambda: None)
        current_job().step(name, fn)

    job = work.enqueue()
    with refused(kind, match):
        lq.run_due()
    assert job.info().steps == ("first",)


@pytest.mark.parametrize(
    ("fn", "match"), [(lambda: object(), "result of 's'"), (lambda: "x" * 2**20, "max_payload")]
)
def test_a_step_with_a_bad_result_is_done_and_its_job_dead(lq, fn, match):
    job = lq.task(lambda: current_job().step("s", fn), name="work").enqueue()
    with refused(InvalidArguments, match):
        lq.run_due()
    assert (job.info().state, job.info().steps) == ("dead", ("s",))


def test_a_handlers_own_thread_can_use_its_job_until_the_attempt_is_over(lq, ran):
    @lq.task
    def work():
        ran.append(current_job())
        thread = threading.Thread(target=ran[0].step, args=("inside", abs, 1))
        thread.start()
        thread.join()

    job = work.enqueue()
    lq.run_due()
    with refused(Exception, "is over"):
        ran[0].step("late", abs, 1)
    assert job.info().steps == ("inside",)


def test_a_job_killed_between_two_steps_does_not_repeat_the_first(app):
    app.write("""
        lq = LiteQueue(DATABASE)
        @lq.task(retries=0)
        def work():
            current_job().step("one", note, "one")
            if current_job().attempt == 1:
                os.kill(os.getpid(), 9)
            current_job().step("two", note, "two")
    """)
    assert app.spawn("work.enqueue(); lq.run()").wait() == KILLED
    app.run("lq.run_due()")
    job = app.lq.job(app.lq.jobs()[0].id)
    assert (app.ledger(), outcomes(job)) == ([["one"], ["two"]], ["crashed"])
    assert states(job) == ["succeeded"]
