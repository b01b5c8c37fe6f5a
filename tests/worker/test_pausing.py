"""Pausing a job that runs, and the races of a pause, an update or a limit with the worker."""

import asyncio
import sys
import threading
from functools import partial
from pathlib import Path

import psutil
import pytest

from litequeue import Abort, Backoff, Interrupted, Snooze, current_job
from litequeue.store import finish, job_rows
from litequeue.worker import test_signals
from tests.api.helpers import refused, states
from tests.support import WAIT, until
from tests.worker.helpers import kill, outcomes, reaches, until_awaited


def sleeps() -> str:
    job = current_job()
    if reason := job.last_checkpoint(str):
        return reason
    try:
        job.progress(1, 2)
        job.sleep(WAIT)
    except Interrupted as error:
        job.checkpoint(error.reason)
        raise
    return "slept"


async def awaits() -> str:
    job = current_job()
    if reason := job.last_checkpoint(str):
        return reason
    try:
        job.progress(1, 2)
        await job.asleep(WAIT)
    except Interrupted as error:
        job.checkpoint(error.reason)
        raise
    return "slept"


@pytest.mark.parametrize(("handler", "process"), [(sleeps, False), (sleeps, True), (awaits, False)])
def test_a_running_job_is_interrupted_keeps_its_work_and_spends_no_retry(lq, handler, process):
    job = lq.task(handler, retries=0, process=process).enqueue()
    lq.start(coroutines=1)
    until(lambda: job.info().progress)
    assert (job.pause(), job.pause()) == (True, False)
    info = reaches(job, "paused")
    assert (info.progress.done, info.error, info.worker) == (1, None, None)
    assert job.resume()
    assert (job.result(WAIT), outcomes(job)) == ("pause", ["interrupted"])


@pytest.mark.parametrize("cause", ["cancel", "timeout", "stop"])
def test_an_interruption_gives_its_reason(lq, cause):
    reasons = []

    @lq.task(timeout=0.02 if cause == "timeout" else None, retries=0)
    def work():
        current_job().progress(1)
        with pytest.raises(Interrupted) as caught:
            current_job().sleep(WAIT)
        reasons.append(caught.value.reason)

    job = work.enqueue()
    lq.start()
    until(lambda: job.info().progress)
    {"cancel": job.cancel, "stop": lambda: lq.stop(interrupt=True), "timeout": str}[cause]()
    assert until(lambda: reasons) == [cause]


def test_a_pause_ends_the_jobs_program(lq, tmp_path):
    pids = []

    @lq.task(retries=0)
    def convert():
        script = "import os, time; print(os.getpid(), flush=True); time.sleep(60)"
        current_job().run_command([sys.executable, "-Sc", script], on_line=pids.append)

    job = convert.enqueue()
    lq.start()
    [pid] = until(lambda: pids)
    job.pause()
    reaches(job, "paused")
    assert not psutil.pid_exists(int(pid))


@pytest.mark.parametrize("then", ["resume", "cancel"])
def test_a_resume_or_a_cancel_counts_while_the_handler_unwinds(lq, release, then):
    @lq.task(retries=0)
    def work() -> int:
        try:
            return current_job().last_checkpoint(int) or sleeps()
        except Interrupted:
            current_job().checkpoint(7)
            release.wait(WAIT)
            raise

    job = work.enqueue()
    lq.start()
    until(lambda: job.info().progress)
    job.pause()
    until_awaited(release)
    assert getattr(job, then)()
    assert states(job) == ["running"]  # So it cannot start a second time.
    release.set()
    reaches(job, "succeeded" if then == "resume" else "cancelled")
    assert outcomes(job) == ["interrupted"]


def cleans_up_after_a_cancel(folder: Path) -> None:
    job = current_job()
    try:
        sleeps()
    except Interrupted:
        job.progress(2, 2)
        until(lambda: _reason() == "cancel")
        job.step("clean up", (folder / "clean").touch)
        raise


def _reason():
    with pytest.raises(Interrupted) as caught:
        current_job().raise_if_interrupted()
    return caught.value.reason


def test_a_child_process_learns_that_its_pause_became_a_cancel(lq, tmp_path):
    job = lq.task(cleans_up_after_a_cancel, process=True).enqueue(tmp_path)
    lq.start()
    until(lambda: job.info().progress)
    job.pause()
    until(lambda: job.info().progress.done == 2)
    job.cancel()
    reaches(job, "cancelled")
    assert (tmp_path / "clean").exists()


def undoes_an_order(folder: Path) -> None:
    job = current_job()

    def refund():
        job.progress(1)
        while not (folder / "go").exists():
            job.sleep(0.005)

    try:
        raise Abort("Out of stock.")
    finally:
        job.step("refund", refund)
        job.step("release", (folder / "released").touch)


async def undoes_an_order_in_a_coroutine(folder: Path) -> None:
    job = current_job()

    async def refund():
        job.progress(1)
        while not (folder / "go").exists():
            await asyncio.sleep(0.005)

    try:
        raise Abort("Out of stock.")
    finally:
        await job.astep("refund", refund)
        await job.astep("release", (folder / "released").touch)


@pytest.mark.parametrize(
    ("handler", "process"),
    [(undoes_an_order, False), (undoes_an_order, True), (undoes_an_order_in_a_coroutine, False)],
)
def test_a_pause_does_not_cut_a_clean_up_short(lq, tmp_path, handler, process):
    job = lq.task(handler, process=process).enqueue(tmp_path)
    other = lq.task(lambda: None, name="other")
    lq.start()
    until(lambda: job.info().progress)
    assert job.pause()
    other.enqueue().result(WAIT)  # So the worker has taken a turn since.
    (tmp_path / "go").touch()
    assert reaches(job, "dead").error.message == "Out of stock."
    assert (tmp_path / "released").exists()


def test_a_clean_up_can_spawn_although_its_job_is_paused(lq):
    refund = lq.task(lambda: None, name="refund")

    @lq.task
    def order():
        try:
            raise Abort("Out of stock.")
        finally:
            current_job().step("pause", job.pause)
            current_job().spawn("refund", refund)

    job = order.enqueue()
    lq.run_due(raise_errors=False)
    assert (job.info().error.message, lq.stats().succeeded) == ("Out of stock.", 1)


def test_a_clean_up_does_not_begin_once_its_job_is_paused(lq):
    undone = []

    @lq.task
    def order():
        if current_job().attempt == 1:
            job.pause()  # The worker learns of it only after this run.
        try:
            raise Abort("Out of stock.")
        finally:
            current_job().step("refund", undone.append, "refund")

    job = order.enqueue()
    lq.run_due(raise_errors=False)
    assert (states(job), undone) == (["paused"], [])
    job.resume()
    lq.run_due(raise_errors=False)
    assert (states(job), undone) == (["dead"], ["refund"])


def test_a_pause_takes_effect_once_the_clean_up_is_forgotten(lq):
    other = lq.task(lambda: None, name="other")

    @lq.task
    def work():
        try:
            raise Snooze(0)
        except Snooze:
            current_job().step("unlock", job.pause)
            other.enqueue().result(WAIT)  # So the worker has taken a turn since.
            current_job().forget("unlock")
        current_job().sleep(2 * WAIT)

    job = work.enqueue()
    lq.start()
    reaches(job, "paused")


def test_the_steps_of_a_clean_up_go_on_after_a_stop(lq):
    began, undone = threading.Event(), []

    def refund():
        began.set()
        until(lambda: current_job().interrupted)

    @lq.task
    def order():
        try:
            raise Abort("Out of stock.")
        finally:
            current_job().step("refund", refund)
            current_job().step("release", undone.append, "release")

    job = order.enqueue()
    lq.start()
    assert began.wait(WAIT)
    assert lq.stop(interrupt=True, timeout=WAIT)
    assert (job.info().error.message, undone) == ("Out of stock.", ["release"])


def test_a_handler_that_blocks_on_its_paused_child_is_interrupted(lq):
    child = lq.task(lambda: None, name="child").using(delay=3600)

    @lq.task(retries=0)
    def parent():
        spawned = current_job().spawn("child", child)
        current_job().progress(1)
        spawned.result(2 * WAIT)

    job = parent.enqueue()
    lq.start()
    until(lambda: job.info().progress)
    job.pause()
    until(lambda: lq.stats().paused == 2)


def test_a_job_whose_worker_is_killed_while_it_pauses_is_paused(app):
    app.write("""
        lq = LiteQueue(DATABASE)

        @lq.task(name="work", retries=0)
        def work():
            note("began")
            wait_for("go")
    """)
    worker = app.spawn("work.enqueue(); lq.start(); wait_for('never')")
    until(app.ledger)
    job = app.lq.job(app.lq.jobs()[0].id)
    job.pause()
    kill(worker)
    app.raise_flag("go")
    app.spawn("lq.start(); wait_for('never')")
    reaches(job, "paused")
    assert len(app.ledger()) == 1
    job.resume()
    job.result(WAIT)


def test_a_late_return_after_a_timeout_succeeds_although_it_is_paused(lq, release):
    slow = lq.task(
        lambda: release.wait(WAIT), name="slow", timeout=0.02, backoff=Backoff(first=3600)
    )
    job = slow.enqueue()
    lq.start()
    until(lambda: outcomes(job))
    job.pause()
    assert states(job) == ["paused"]
    release.set()
    reaches(job, "succeeded")


# Races. The handler itself, or a listener in the worker's loop, acts at the very moment.


def beside(action):
    """Starts `action`, which must wait for the transaction that the caller is in."""
    thread = threading.Thread(target=action)
    thread.start()
    thread.join(0.1)
    assert thread.is_alive()
    return thread


def test_a_pause_that_races_a_claim_stops_the_job(lq, listen):
    job, threads = lq.task(sleeps, retries=0).enqueue(), []
    listen(test_signals.jobs_picked, lambda _: threads or threads.append(beside(job.pause)))
    lq.start()
    reaches(job, "paused")
    threads[0].join()
    assert job.info().error is None


def test_an_update_that_races_a_claim_changes_all_or_nothing(lq, listen, release):
    job = lq.task(lambda: release.wait(WAIT), name="work").enqueue()
    threads, events, answers = [], [], []
    lq.subscribe(events.append)

    def update():
        with refused(ValueError, "is running"):
            job.update(queue="slow", priority=1)
        answers.append(job.update(meta={"seen": True}))

    listen(test_signals.jobs_picked, lambda _: threads or threads.append(beside(update)))
    lq.start()
    assert until(lambda: answers) == [True]
    release.set()
    [last] = until(lambda: [event.job for event in events if event.kind == "succeeded"])
    assert (last.queue, last.priority, last.meta) == ("default", 0, {"seen": True})


@pytest.mark.parametrize(
    ("ending", "state"),
    [("returns", "succeeded"), ("fails", "paused"), ("dies", "dead"), ("waits", "paused")],
)
def test_a_pause_just_before_the_outcome_follows_how_the_handler_ended(lq, ending, state):
    @lq.task(retries=int(ending == "fails"))
    def work():
        try:
            if ending == "waits":
                current_job().receive("go", None)
            elif ending != "returns":
                raise OSError
        finally:
            assert job.update(priority=3)
            assert job.pause()

    job = work.enqueue()
    lq.run_due(raise_errors=False)
    assert (states(job), job.info().priority) == ([state], 3)
    assert job.resume() == (state == "paused")
    assert states(job) == ["scheduled" if state == "paused" else state]


@pytest.mark.parametrize("action", ["pause", "update"])
def test_what_races_the_commit_of_a_success_finds_it_finished(lq, monkeypatch, action):
    job, answers, write = lq.task(lambda: None, name="work").enqueue(), [], finish._succeed
    act = job.pause if action == "pause" else lambda: job.update(priority=1)

    def succeed(tx, outcomes):
        written = write(tx, outcomes)
        beside(lambda: answers.append(act()))
        return written

    monkeypatch.setattr(finish, "_succeed", succeed)
    lq.run_due()
    assert (until(lambda: answers), states(job), job.info().priority) == ([False], ["succeeded"], 0)


@pytest.mark.parametrize("action", ["pause", "resume", "update"])
@pytest.mark.parametrize("waker", ["message", "child"])
def test_what_races_a_wake_up_loses_neither(lq, monkeypatch, waker, action):
    other = lq.task(lambda: None, name="other").using(delay=3600).enqueue()
    waits = {"message": lambda it: it.receive("go", None), "child": lambda it: it.gather(other)}
    job = lq.task(lambda: waits[waker](current_job()), name="work").enqueue()
    lq.run_due()
    if action == "resume":
        job.pause()
    act = (lambda: job.update(priority=3)) if action == "update" else getattr(job, action)
    threads, write = [], job_rows.wake

    def wake(tx, rows):
        if rows and not threads:
            threads.append(beside(act))
        write(tx, rows)

    monkeypatch.setattr(job_rows, "wake", wake)
    job.send("go") if waker == "message" else other.cancel()
    threads[0].join()
    assert states(job) == ["paused" if action == "pause" else "ready"]
    job.resume()
    assert (states(job), job.info().priority) == (["ready"], 3 * (action == "update"))


def test_a_spawn_that_finds_a_pause_which_is_then_lifted_spends_no_retry(lq):
    child = lq.task(lambda: 7, name="child")

    @lq.task(retries=0)
    def parent() -> int:
        if current_job().attempt == 1:
            job.pause()
        try:
            return current_job().gather(current_job().spawn("child", child))
        finally:
            job.resume()

    job = parent.enqueue()
    lq.run_due()
    assert (job.result(0), outcomes(job)) == (7, ["interrupted"])


def test_a_parent_that_succeeds_despite_its_pause_can_still_resume_its_children(lq):
    child = lq.task(lambda: 7, name="child")

    @lq.task
    def parent():
        current_job().spawn("child", child)
        job.pause()

    job = parent.enqueue()
    lq.run_due()
    assert (states(job), lq.stats().paused) == (["succeeded"], 1)
    assert (job.resume(), job.resume(), lq.run_due()) == (True, False, 1)


def test_a_selection_resumes_what_it_paused_although_the_parent_has_finished_since(lq):
    child = lq.task(lambda: 7, name="child")

    @lq.task
    def parent(user: int):
        current_job().spawn("child", child)
        lq.select(task=parent, meta={"user": user}).pause()

    for user in (1, 2):
        parent.using(meta={"user": user}).enqueue(user)
    lq.run_due()
    first = lq.select(task=parent, meta={"user": 1})
    assert (lq.stats().paused, first.resume(), first.resume(), lq.stats().paused) == (2, 1, 0, 1)


def test_a_limit_that_is_closed_during_a_claim_starts_no_later_job(lq, listen):
    task, threads = lq.task(lambda: None, name="work", concurrency=1), []
    jobs = [task.enqueue() for _ in range(3)]
    close = partial(lq.limit("work").set, concurrency=0)
    listen(test_signals.jobs_picked, lambda _: threads or threads.append(beside(close)))
    listen(test_signals.turn_committed, lambda _: threads and threads[0].join())
    lq.start()
    until(lambda: threads)
    assert lq.stop(timeout=WAIT)
    assert (lq.run_due(), states(*jobs[1:])) == (0, ["ready", "ready"])
    lq.limit("work").reset()
    lq.run_due()
    assert states(*jobs) == ["succeeded"] * 3


def test_a_limit_that_is_raised_during_a_finish_frees_the_parked_jobs(lq, monkeypatch, release):
    began, threads, write = [], [], finish._succeed

    @lq.task(name="work", concurrency=1)
    def work(number: int):
        began.append(number)
        if number:
            release.wait(WAIT)

    def succeed(tx, outcomes):
        tx.serialize()  # As this turn is about to, since its job has a `limit_key`.
        if not threads:
            threads.append(beside(partial(lq.limit("work").set, concurrency=3)))
        return write(tx, outcomes)

    monkeypatch.setattr(finish, "_succeed", succeed)
    for number in range(5):
        work.using(limit_key="k").enqueue(number)
    lq.start(threads=5)
    until(lambda: len(began) == 4)
    assert (sorted(began), lq.stats().running, lq.stats().ready) == ([0, 1, 2, 3], 3, 1)


def test_a_limit_that_is_closed_during_a_wake_up_keeps_the_job_until_it_opens(lq, monkeypatch):
    other = lq.task(lambda: None, name="other").using(delay=3600).enqueue()
    job = lq.task(
        lambda: current_job().gather(other, return_errors=True) and 7, name="work"
    ).enqueue()
    lq.run_due()
    threads, write = [], job_rows.wake

    def wake(tx, rows):
        if rows and not threads:
            threads.append(beside(partial(lq.limit("work").set, concurrency=0)))
        write(tx, rows)

    monkeypatch.setattr(job_rows, "wake", wake)
    other.cancel()
    threads[0].join()
    assert (lq.run_due(), states(job)) == (0, ["ready"])
    lq.limit("work").reset()
    assert (lq.run_due(), job.result(0)) == (1, 7)
