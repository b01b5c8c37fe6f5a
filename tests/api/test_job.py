import asyncio
import logging
import pickle
import threading
from datetime import timedelta

import pytest

from litequeue import Abort, Backoff, JobFailed, JobNotFound, Snooze, current_job
from tests.api.helpers import START, at, count_rows, outcomes, refused, states
from tests.support import WAIT, until

AT_ONCE = Backoff(first=0)


def test_handles_on_one_job_are_equal(lq, echo):
    job = echo.enqueue()
    assert {job, lq.job(job.id)} == {job}
    assert job != echo.enqueue() and job != job.id
    assert repr(job) == f"<Job {job.id}>"


def test_a_result_is_awaited_and_can_be_read_again(lq, echo):
    job = echo.enqueue("hello")
    with refused(TimeoutError, "did not finish within 0.02 s"):
        job.result(timedelta(milliseconds=20))
    lq.start()
    assert job.result(WAIT) == job.result(0) == "hello"


def test_the_result_of_a_dead_or_cancelled_job_raises(lq, fail):
    dead, cancelled = fail.enqueue("disk on fire"), fail.enqueue()
    assert cancelled.cancel()
    assert lq.run_due(raise_errors=False) == 1
    for job, match in [(dead, "dead: RuntimeError: disk on fire"), (cancelled, "is cancelled")]:
        with pytest.raises(JobFailed, match=match) as caught:
            job.result()
        assert pickle.loads(pickle.dumps(caught.value)).info == job.info()
        assert not job.cancel()


def test_a_deleted_job_is_gone_with_all_its_parts_and_its_id_is_not_reused(lq):
    @lq.task(retries=0)
    def work(text):
        current_job().step("one", lambda: 1)
        raise Abort("no")

    job = work.enqueue("x" * 1000)
    lq.run_due()
    job.delete()
    for call in (job.info, job.result, job.cancel, job.retry, job.delete, lambda: lq.job(job.id)):
        with pytest.raises(JobNotFound, match=str(job.id)):
            call()
    assert [count_rows(lq, f"litequeue_{t}") for t in ("payloads", "attempts", "journal")] == [
        0
    ] * 3
    assert work.enqueue("").id > job.id


def test_retries_follow_the_backoff_and_each_failure_is_remembered(frozen, lq):
    @lq.task(retries=3, backoff=Backoff(first=5, factor=5, cap=100, jitter=0))
    def work():
        raise KeyError(current_job().attempt)

    job = work.enqueue()
    for due in (5, 30, 130):
        assert lq.run_due(raise_errors=False) == 1
        assert (job.info().state, job.info().due_at) == ("scheduled", at(due))
        frozen.move_to(at(due))
    lq.run_due(raise_errors=False)
    info = job.info()
    assert (info.state, info.finished_at, info.error.type) == ("dead", at(130), "KeyError")
    found = [(a.number, a.started_at, a.outcome, a.error.message) for a in info.history]
    assert found == [(n, at(s), "failed", str(n)) for n, s in enumerate((0, 5, 30, 130), 1)]
    assert "raise KeyError" in info.history[0].error.traceback


def test_history_keeps_the_last_fifty_attempts(lq):
    job = lq.task(lambda: 1 / 0, name="t", retries=59, backoff=AT_ONCE).enqueue()
    assert lq.run_due(raise_errors=False) == 60
    assert [attempt.number for attempt in job.info().history] == list(range(11, 61))


def test_a_success_clears_the_error_but_not_the_history(lq):
    job = lq.task(lambda: 1 / (current_job().attempt - 1), name="t", backoff=AT_ONCE).enqueue()
    lq.run_due(raise_errors=False)
    assert (job.result(), job.info().error, outcomes(job)) == (1, None, ["failed"])


def test_a_backoff_function_gets_the_number_of_failures(frozen, lq):
    job = lq.task(lambda: 1 / 0, name="t", backoff=lambda n: timedelta(hours=n - 1)).enqueue()
    assert lq.run_due(raise_errors=False) == 2
    assert job.info().due_at == at(3600)


@pytest.mark.parametrize("backoff", [lambda n: "soon", lambda n: 1 / 0, lambda n: -1])
def test_a_broken_backoff_is_logged_and_the_default_is_used(frozen, lq, caplog, backoff):
    job = lq.task(lambda: 1 / 0, name="t", backoff=backoff).enqueue()
    lq.run_due(raise_errors=False)
    assert at(1.8) <= job.info().due_at <= at(2.2)
    assert "backoff of task 't' failed" in caplog.text


def test_run_due_records_an_error_then_raises_it_and_leaves_the_rest(lq, fail, echo):
    jobs = fail.enqueue("oops"), echo.enqueue()
    with pytest.raises(RuntimeError, match="oops"):
        lq.run_due()
    assert states(*jobs) == ["dead", "ready"]


def test_run_due_starts_no_thread_and_runs_the_jobs_that_jobs_enqueue(lq, echo, ran):
    threads = set(threading.enumerate())

    @lq.task
    def parent():
        echo.enqueue(set(threading.enumerate()) <= threads)

    parent.enqueue()
    assert (lq.run_due(), ran) == (2, [True])


def test_retry_gives_a_dead_job_fresh_retries_and_its_attempts_go_on(lq):
    job = lq.task(lambda: 1 / 0, name="t", retries=1, backoff=AT_ONCE).enqueue()
    lq.run_due(raise_errors=False)
    job.retry()
    assert (job.info().state, job.info().finished_at, job.info().error) == ("ready", None, None)
    lq.run_due(raise_errors=False)
    assert [attempt.number for attempt in job.info().history] == [1, 2, 3, 4]


def test_retry_makes_a_waiting_or_cancelled_job_due_now(frozen, lq, echo):
    jobs = [echo.using(delay=delay).enqueue() for delay in (0, 60, 60)]
    jobs[2].cancel()
    for job in jobs:
        job.retry()
    assert [job.info().due_at for job in jobs] == [START] * 3
    assert lq.run_due() == 3
    with refused(ValueError, "is succeeded"):
        jobs[0].retry()
    with refused(TypeError, "restart"):
        jobs[0].retry(restart=1)


def test_a_running_job_cannot_be_deleted_retried_or_purged(lq, latch):
    job = lq.task(latch.hold).enqueue()
    lq.start()
    latch.entered()
    with refused(ValueError, "held by a running handler"):
        job.delete()
    with refused(ValueError, "is running"):
        job.retry()
    assert lq.queue("default").purge() == 0
    assert [info.id for info in lq.jobs(state="running")] == [job.id]


def test_cancelling_a_running_job_signals_it(lq, make_lq):
    job = lq.task(lambda: current_job().sleep(1000), name="t").enqueue()
    lq.start()
    until(lambda: job.info().state == "running")
    assert make_lq().job(job.id).cancel()
    until(lambda: job.info().state == "cancelled")


def test_a_cancelled_job_whose_handler_returns_succeeds(lq, latch):
    job = lq.task(latch.hold).enqueue()
    lq.start()
    latch.entered()
    assert job.cancel()
    latch.open()
    assert job.result(WAIT) is None


def test_snooze_spends_no_retry_and_keeps_the_first_due_time(frozen, lq):
    @lq.task(retries=0)
    def work():
        if current_job().attempt < 3:
            raise Snooze(30)
        return current_job().scheduled_for == START

    job = work.enqueue()
    for due in (30, 60):
        assert (lq.run_due(), job.info().due_at) == (1, at(due))
        frozen.tick(30)
    lq.run_due()
    assert (job.result(), outcomes(job), lq.stats().total_failed) == (True, [], 0)
    with refused(ValueError, "Snooze"):
        Snooze(-1)


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        ("30", 30),
        ("0.5", 0.5),
        ("Tue, 06 Jan 2026 12:02:00 GMT", 120),
        ("Tue Jan  6 12:02:00 2026", 120),
        ("Tue, 06 Jan 2026 11:59:00 GMT", 0),
        (at(45), 45),
        (at(-45), 0),
    ],
)
def test_a_snooze_takes_an_instant_or_a_retry_after_header(frozen, lq, given, seconds):
    @lq.task(retries=0)
    def work():
        if current_job().attempt == 1:
            raise Snooze(given)

    job = work.enqueue()
    lq.run_due()
    assert (job.info().due_at, outcomes(job)) == (at(seconds), [])


@pytest.mark.parametrize("given", ["", "soon", "nan", "-1", START.replace(tzinfo=None)])
def test_a_snooze_refuses_what_names_no_time(given):
    with refused(ValueError, "Snooze"):
        Snooze(given)


def test_a_job_that_does_not_start_in_time_expires(frozen, lq, echo):
    late, timely = (echo.using(delay=10, expires=expires).enqueue() for expires in (5, 6))
    dependent = echo.using(after=late).enqueue()
    frozen.tick(15.5)
    assert lq.run_due() == 1
    assert states(late, timely, dependent) == ["cancelled", "succeeded", "cancelled"]
    assert "expired" in late.info().error.message
    late.retry()
    assert lq.run_due() == 1


def test_expires_does_not_cover_retries(frozen, lq):
    job = lq.task(lambda: 1 / (current_job().attempt - 1), name="t", expires=1).enqueue()
    lq.run_due(raise_errors=False)
    frozen.tick(100)
    assert (lq.run_due(), job.result()) == (1, 1)


def test_a_timeout_signals_the_job_and_spends_a_retry(lq):
    task = lq.task(lambda: current_job().sleep(1000), name="t", retries=1, backoff=AT_ONCE)
    job = task.using(timeout=0.02).enqueue()
    assert lq.run_due(raise_errors=False) == 2
    assert (states(job), outcomes(job)) == (["dead"], ["timed_out"] * 2)


def test_a_job_can_lift_its_tasks_timeout(lq):
    task = lq.task(lambda: current_job().sleep(0.03), name="t", timeout=0.001)
    job = task.using(timeout=None).enqueue()
    lq.run_due()
    assert states(job) == ["succeeded"]


def test_a_thread_that_ignores_its_timeout_is_replaced_and_its_job_held(lq, latch, echo):
    job = lq.task(latch.hold, timeout=0.02, backoff=AT_ONCE).enqueue()
    other = echo.enqueue("ran")
    lq.start(threads=1)
    assert other.result(WAIT) == "ran"
    assert lq.wait_idle(WAIT)
    assert (job.info().attempt, outcomes(job)) == (1, ["timed_out"])
    with refused(ValueError, "held"):
        job.delete()
    latch.open()
    job.result(WAIT)
    assert job.info().attempt == 1


@pytest.mark.parametrize("cause", ["error", "abort", "timeout", "unfit"])
def test_on_dead_is_enqueued_once_whatever_the_cause(make_lq, cause):
    producer, lq = make_lq(), make_lq(backoff=AT_ONCE)
    mourn = producer.task(lambda dead: None, name="mourn", queue="alerts")
    task = producer.task(lambda how=None, extra=None: None, name="t", on_dead=mourn)
    job = task.using(namespace="n").enqueue(*([cause, 1] if cause == "unfit" else [cause]))

    @lq.task(name="t", retries=1, timeout=0.02 if cause == "timeout" else None)
    def work(how):
        if how == "timeout":
            current_job().sleep(1000)
        raise Abort("hopeless") if how == "abort" else RuntimeError

    assert lq.run_due(raise_errors=False) == (1 if cause in ("abort", "unfit") else 2)
    [sequel] = lq.jobs(task="mourn")
    assert (sequel.arguments, sequel.queue, sequel.namespace) == ({"dead": job.id}, "alerts", "n")
    assert states(job) == ["dead"]


def test_on_dead_follows_a_death_by_crashes(app):
    app.write("""
        lq = LiteQueue(DATABASE)
        @lq.task
        def mourn(dead: int): ...
        @lq.task(on_dead=mourn)
        def bomb(): os._exit(1)
    """)
    assert app.spawn("bomb.enqueue(); lq.run_due()").wait() == 1
    assert [app.spawn("lq.run_due()").wait() for _ in range(5)] == [1, 1, 1, 1, 0]
    sequel, bomb = app.lq.jobs()
    assert (bomb.state, sequel.state, sequel.arguments) == ("dead", "succeeded", {"dead": bomb.id})


def test_each_attempt_is_logged_with_its_fields(frozen, lq, caplog):
    caplog.set_level(logging.INFO, "litequeue")
    task = lq.task(lambda n: frozen.tick(2) and 1 / n, name="t", retries=1, backoff=AT_ONCE)
    good, bad = task.enqueue(1), task.enqueue(0)
    lq.run_due(raise_errors=False)
    assert [(r.levelname, r.job_id, r.outcome, r.started_at) for r in caplog.records] == [
        ("INFO", good.id, "succeeded", START),
        ("WARNING", bad.id, "failed", at(2)),
        ("ERROR", bad.id, "failed", at(4)),
    ]
    assert {(record.task, record.duration) for record in caplog.records} == {("t", 2)}


def test_a_traceback_begins_at_the_handler(lq):
    @lq.task(retries=0)
    def broken():
        raise ValueError("no")

    job = broken.enqueue()
    lq.run_due(raise_errors=False)
    assert job.info().error.traceback.splitlines()[1].endswith("in broken")


@pytest.mark.parametrize("awaited", [False, True])
def test_a_result_that_times_out_gives_the_state_and_the_last_error(lq, awaited):
    @lq.task(backoff=lambda failures: 3600)
    def typo():
        raise NameError("name 'pirnt' is not defined")

    def message():
        with pytest.raises(TimeoutError) as caught:
            asyncio.run(job.aresult(timeout=0)) if awaited else job.result(timeout=0)
        return str(caught.value)

    job = typo.enqueue()
    assert "It is ready. Wait longer, or check that a worker" in message()
    lq.run_due(raise_errors=False)
    assert "It is scheduled (waiting for: retry)" in message()
    assert "NameError: name 'pirnt' is not defined" in message()
    assert "worker" not in message()
