"""Pausing, resuming and updating jobs that are not running, and `max_delay`."""

import asyncio

import pytest

from litequeue import DuplicateJob, JobFailed, JobNotFound, current_job
from litequeue.store import job_rows, steering
from tests.api.helpers import at, prunable, refused, states
from tests.faults import tables
from tests.support import WAIT, until


@pytest.fixture(autouse=True)
def _counters_stay_right(lq, database):
    yield
    with tables.connect(database) as connection:
        tables.check_bookkeeping(tables.dump(connection))


@pytest.fixture
def family(lq, echo):
    """`family(n)` gives a parent that gathers n children, which are due in a minute."""

    @lq.task(name="parent")
    def parent(number: int) -> list:
        job = current_job()
        return job.gather(job.spawn_all("children", echo.using(delay=60), range(number)))

    def start(number):
        job = parent.enqueue(number)
        lq.run_due()
        return job, [lq.job(each.id) for each in lq.jobs(parent=job.id, limit=1000)[::-1]]

    return start


def test_a_paused_job_does_not_run_and_keeps_its_place_in_line(frozen, lq, echo, ran):
    first = echo.enqueue("first")
    assert (first.pause(), first.pause(), lq.run_due()) == (True, False, 0)
    assert [each.id for each in lq.jobs(state="paused")] == [first.id]
    stats = lq.stats()
    assert (stats.paused, stats.ready, stats.oldest_ready_age) == (1, 0, None)
    assert stats.total_enqueued == 1
    frozen.tick(5)
    echo.enqueue("second")
    assert (first.resume(), first.resume()) == (True, False)
    lq.run_due()
    assert ran == ["first", "second"]
    assert (first.pause(), first.resume(), first.update(priority=1)) == (False, False, False)


def test_a_resumed_job_still_waits_for_its_time(frozen, lq, echo):
    soon, late = echo.using(delay=5).enqueue(), echo.using(delay=50).enqueue()
    assert lq.select().pause() == 2
    frozen.tick(10)
    assert (lq.run_due(), states(soon, late)) == (0, ["paused"] * 2)
    assert lq.select().resume() == 2
    assert states(soon, late) == ["ready", "scheduled"]


def test_the_clock_of_expires_stands_still_and_nothing_is_pruned(frozen, lq, echo):
    jobs = [echo.using(expires=10).enqueue() for _ in range(2)]
    frozen.tick(4)
    lq.select().pause()
    frozen.tick(400 * 86400)
    lq.run_due()
    assert (states(*jobs), lq._shared.db.read(prunable).ids) == (["paused"] * 2, [])
    for job, seconds in zip(jobs, (5, 7), strict=True):
        job.resume()
        frozen.tick(seconds)
        lq.run_due()
    assert states(*jobs) == ["succeeded", "cancelled"]


def test_a_paused_job_keeps_its_key_and_stays_paused_through_replace(lq, echo, ran):
    job = echo.using(key="k").enqueue("old")
    job.pause()
    with pytest.raises(DuplicateJob):
        echo.using(key="k").enqueue()
    assert echo.using(key="k", on_duplicate="keep").enqueue() == job
    assert echo.using(key="k", on_duplicate="replace").enqueue("new") == job
    assert (lq.run_due(), states(job)) == (0, ["paused"])
    job.resume()
    lq.run_due()
    assert ran == ["new"]


def test_a_paused_job_holds_its_sequence_up(lq, echo, ran):
    jobs = [echo.using(sequence="s").enqueue(n) for n in range(3)]
    jobs[1].pause()
    lq.run_due()
    assert states(*jobs) == ["succeeded", "paused", "scheduled"]
    jobs[1].resume()
    lq.run_due()
    assert ran == [0, 1, 2]


@pytest.mark.parametrize(
    ("end", "while_paused", "resumed"),
    [
        ("none", "paused", "scheduled"),
        ("resume", "paused", "ready"),
        ("cancel", "cancelled", "cancelled"),
        ("delete", "cancelled", "cancelled"),
    ],
)
def test_a_paused_dependent_follows_its_blocker(lq, echo, end, while_paused, resumed):
    blocker = echo.enqueue()
    job = echo.using(after=blocker).enqueue()
    lq.select().pause()
    getattr(blocker, end, lambda: None)()
    lq.run_due()
    assert states(job) == [while_paused]
    job.resume()
    assert states(job) == [resumed]


def test_a_message_for_a_paused_job_is_kept_until_its_resume(lq):
    job = lq.task(lambda: current_job().receive("n", int), name="listen").enqueue()
    lq.run_due()
    assert (job.pause(), job.resume(), states(job)) == (True, True, ["scheduled"])
    job.pause()
    job.send("n", 7)
    assert (lq.run_due(), states(job)) == (0, ["paused"])
    job.resume()
    lq.run_due()
    assert (job.result(0), job.info().attempt) == (7, 1)


def test_a_gather_does_not_wait_for_a_paused_job_behind_a_dead_one(lq, echo, fail):
    dead = fail.enqueue()
    behind = echo.using(after=dead).enqueue()
    behind.pause()

    @lq.task
    def both() -> list:
        found = current_job().gather([dead, behind], return_errors=True)
        return [isinstance(each, JobFailed) for each in found]

    job = both.enqueue()
    lq.run_due(raise_errors=False)
    assert job.result(0) == [True, True]


def test_a_resume_frees_only_what_that_pause_reached(frozen, lq, family):
    parent, (own, reached, freed) = family(3)
    own.pause()
    assert parent.pause()
    assert states(parent, own, reached, freed) == ["paused"] * 4
    assert (reached.pause(), freed.resume()) == (False, True)
    frozen.tick(60)
    assert lq.run_due() == 1
    parent.resume()
    lq.run_due()
    assert states(parent, own, reached) == ["scheduled", "paused", "succeeded"]
    own.resume()
    lq.run_due()
    assert parent.result(0) == [0, 1, 2]


def test_a_family_that_a_selection_paused_is_resumed_by_its_parent(lq, family, monkeypatch):
    parent, _ = family(7)
    monkeypatch.setattr(job_rows, "MOST_ROWS", 2)
    assert (lq.select().pause(), lq.select().pause(), lq.stats().paused) == (8, 0, 8)
    assert (parent.resume(), lq.stats().paused) == (True, 0)
    parent.pause()
    assert (lq.select().resume(), lq.select().resume(), lq.stats().paused) == (8, 0, 0)


@pytest.mark.parametrize("then", ["a worker", "a resume"])
def test_a_pause_whose_caller_is_killed_halfway_is_finished(lq, family, monkeypatch, then):
    parent, _ = family(7)
    monkeypatch.setattr(job_rows, "MOST_ROWS", 2)
    monkeypatch.setattr(steering, "_reach_descendants", lambda db: 0)
    parent.pause()
    assert lq.stats().paused == 3
    if then == "a resume":
        parent.resume()
    lq.start()
    assert lq.wait_idle(WAIT)
    until(lambda: lq.stats().paused == (8 if then == "a worker" else 0))


def test_a_paused_job_can_be_cancelled_or_deleted_but_not_retried(lq, echo, family):
    parent, [child] = family(1)
    parent.pause()
    with refused(ValueError, "is paused.*Resume it"):
        parent.retry()
    with refused(TimeoutError, "It is paused.*Resume it"):
        parent.result(0)
    assert (lq.select(state="paused").retry(), lq.select(state="paused").cancel()) == (0, 2)
    parent.retry()
    assert states(parent, child) == ["ready", "ready"]
    assert parent.pause()
    parent.delete()
    assert states(child) == ["cancelled"]
    with pytest.raises(JobNotFound):
        parent.pause()


def test_a_purge_takes_paused_jobs_only_when_asked(lq, echo):
    echo.using(after=echo.using(after=echo.enqueue()).enqueue()).enqueue()
    lq.select().pause()
    assert (lq.queue("default").purge(), lq.queue("default").purge(state="paused")) == (0, 3)
    assert lq.jobs() == []


def test_a_schedules_runs_stay_in_line_behind_a_paused_one(frozen, lq, ran):
    lq.every(10, name="poll", missed="all")(lambda: ran.append(current_job().id))
    lq.queue("default").pause()
    lq.run_due()
    frozen.tick(30)
    lq.run_due()
    first, second, third = (lq.job(each.id) for each in lq.jobs(order="oldest"))
    first.cancel()
    second.pause()
    third.pause()
    first.retry()  # It joins the end of the line.
    second.resume()
    lq.queue("default").resume()
    lq.run_due()
    assert ran == [second.id]
    third.resume()
    lq.run_due()
    assert ran == [second.id, third.id, first.id]


def test_a_drain_does_not_wait_for_paused_jobs(lq, latch):
    task = lq.task(lambda: latch.hold(), name="limited", concurrency=1).using(limit_key="k")
    first, parked = task.enqueue(), task.enqueue()
    lq.start()
    latch.entered()
    until(lambda: parked.info().waiting_for)
    parked.pause()
    latch.open()
    assert lq.stop(drain=True, timeout=WAIT)
    assert states(first, parked) == ["succeeded", "paused"]


def test_an_update_changes_what_is_given_and_keeps_all_else(frozen, lq, echo, ran):
    echo.enqueue("other")
    job = echo.using(key="k", meta={"a": 1, "b": 2}).enqueue("urgent")
    assert job.update(priority=5, meta={"b": 3})
    info = job.info()
    assert (info.priority, info.meta, info.key, info.due_at) == (5, {"a": 1, "b": 3}, "k", at(0))
    lq.run_due()
    assert ran == ["urgent", "other"]


@pytest.mark.parametrize("paused", [False, True])
def test_an_update_moves_a_job_in_time_and_to_another_queue(frozen, lq, echo, paused):
    job = echo.using(expires=10).enqueue()
    if paused:
        job.pause()
    job.update(at=at(100), queue="slow")
    assert states(job) == ["paused" if paused else "scheduled"]
    job.resume()
    assert (lq.queue("slow").stats().scheduled, lq.queue("default").stats().ready) == (1, 0)
    frozen.tick(105)
    assert (lq.run_due(), states(job)) == (1, ["succeeded"])


def test_a_job_at_a_wait_keeps_its_time_and_queue(frozen, lq, family):
    parent, [child] = family(1)
    for change in ({"at": at(5)}, {"queue": "slow"}):
        with refused(ValueError, "is at a wait"):
            parent.update(priority=9, **change)
    assert lq.select().update(at=at(0), priority=3) == 1
    assert (parent.info().priority, child.info().priority, states(child)) == (0, 3, ["ready"])
    assert parent.update(priority=9)
    assert parent.info().steps == ("children",)


def test_bad_updates_are_refused(lq, echo):
    job = echo.using(meta={"a": "x" * 5000}).enqueue()
    with refused(ValueError, "nothing to change"):
        job.update()
    with refused(TypeError, "priority"):
        job.update(priority="high")
    with refused(ValueError, "over 8 KiB"):
        job.update(priority=1, meta={"b": "x" * 5000})
    for action in ("pause", "resume"):
        with refused(ValueError, "None"):
            getattr(lq.select(key=None), action)()
    assert (job.info().priority, states(job)) == (0, ["ready"])


def test_the_async_twins_do_the_same(lq, echo):
    job = echo.enqueue()

    async def steer(it):
        return [await it.apause(), await it.aupdate(priority=4), await it.aresume()]

    assert asyncio.run(steer(job)) == asyncio.run(steer(lq.select())) == [1, 1, 1]
    assert (job.info().priority, states(job)) == (4, ["ready"])


def test_a_steady_stream_cannot_put_a_job_off_beyond_max_delay(frozen, lq, echo, ran):
    debounced = echo.using(key="k", on_duplicate="replace", delay=10, max_delay=30)
    for second in range(0, 70, 5):
        debounced.enqueue(second)
        lq.run_due()
        frozen.tick(5)
    assert ran == [30, 65]


def test_an_overdue_job_keeps_its_place_and_gets_a_fresh_expiry(frozen, lq, echo, ran):
    debounced = echo.using(key="k", on_duplicate="replace", delay=90, max_delay=30, expires=20)
    assert debounced.enqueue("old").info().due_at == at(30)
    frozen.tick(100)
    assert debounced.enqueue("new").info().due_at == at(30)
    lq.run_due()
    assert ran == ["new"]


def test_max_delay_needs_replace(echo):
    with refused(ValueError, 'max_delay .*"replace"'):
        echo.using(key="k", max_delay=5)
