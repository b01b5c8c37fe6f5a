"""Very short jobs are claimed before a thread is free, within bounds that keep control prompt."""

from collections import defaultdict
from datetime import UTC, datetime

import pytest

from litequeue import Priority, current_job
from litequeue.worker import test_signals
from litequeue.worker.dispatch import in_flight
from tests.support import WAIT, until
from tests.worker.helpers import db_of


@pytest.fixture
def grants(listen):
    """The attempts of each turn."""
    seen = []
    listen(test_signals.turn_committed, lambda attempts: attempts and seen.append(attempts))
    return seen


@pytest.fixture
def instant(monkeypatch):
    """Has every job measured as a microsecond long, however busy the machine is."""
    measure = in_flight.RunTimes.measure

    def measure_as_instant(self, attempts):
        for attempt in attempts:
            attempt.seconds = attempt.seconds and 1e-6
        measure(self, attempts)

    monkeypatch.setattr(in_flight.RunTimes, "measure", measure_as_instant)


def add(lq, task, count):
    with lq.batch() as batch:
        for n in range(count):
            batch.add(task, n)
    return batch.jobs


def test_short_jobs_are_claimed_ahead_once_measured_and_up_to_the_bound(lq, grants, instant):
    add(lq, lq.task(lambda n: None, name="work"), 1000)
    lq.start(threads=1)

    assert lq.wait_idle(WAIT)
    assert len(grants[0]) == 1
    assert max(map(len, grants)) == 1 + in_flight.MOST
    assert {job.attempt for job in lq.jobs(limit=1000)} == {1}


def test_jobs_longer_than_the_horizon_are_not_claimed_ahead(lq, grants, release):
    add(lq, lq.task(lambda n: release.wait(2 * in_flight.HORIZON), name="work"), 8)
    lq.start(threads=1)

    assert lq.wait_idle(WAIT)
    assert list(map(len, grants)) == [1] * 8


@pytest.mark.parametrize("kind", ["expires", "concurrency", "rate_limit", "crash"])
def test_a_job_with_an_expiry_a_limit_or_a_crash_is_never_claimed_ahead(lq, grants, instant, kind):
    options = {"expires": 3600, "concurrency": 100, "rate_limit": "1000/s"}
    given = {kind: options[kind]} if kind in options else {}
    add(lq, lq.task(lambda n: None, name="work", **given), 20)
    if kind == "crash":
        db_of(lq).write(lambda tx: tx.cursor.execute("UPDATE litequeue_jobs SET crashes = 1"))
    lq.start(threads=1)

    assert lq.wait_idle(WAIT)
    assert list(map(len, grants)) == [1] * 20


def test_after_a_crash_the_jobs_that_never_began_expire_and_the_one_that_did_runs_again(app, lq):
    app.write("""
        import os
        from litequeue.worker.dispatch import in_flight

        in_flight.HORIZON = 60  # So that they count as short, however busy the machine is.
        lq = LiteQueue(DATABASE)
        work = lq.task(lambda n: n == 1 and os._exit(9), name="work")
    """)
    runs = []
    jobs = add(lq, lq.task(lambda n: runs.append(n), name="work", expires=3600), 20)
    assert app.spawn("lq.run(threads=1)").wait(WAIT) == 9
    db = db_of(lq)
    db.now = lambda now=db.now: now() + 3601_000_000

    lq.start()

    jobs[1].result(WAIT)
    assert lq.wait_idle(WAIT)
    assert (runs, lq.stats().cancelled) == ([1], 18)


def test_jobs_with_a_key_are_claimed_ahead_and_handed_back_with_it(lq, grants, instant, release):
    runs = []

    @lq.task
    def work(n):
        runs.append(n)
        if n == 1:
            work.using(key="3", on_duplicate="replace").enqueue("follow-up")
            release.wait()

    jobs = [work.using(key=str(n)).enqueue(n) for n in range(6)]
    lq.start(threads=1)
    until(lambda: len(runs) == 2 and lq.stats().running == 1)
    assert max(map(len, grants)) == 5

    assert work.using(key="5", on_duplicate="replace").enqueue("new").id == jobs[5].id
    release.set()

    assert lq.wait_idle(WAIT)
    assert runs[:4] == [0, 1, 2, 3]
    assert set(runs[4:]) == {4, "follow-up", "new"}


def test_a_job_that_is_replaced_while_claimed_ahead_runs_before_its_follow_up(
    lq, grants, instant, monkeypatch
):
    monkeypatch.setattr(in_flight, "HAND_BACK_AFTER", 600)
    runs = []

    @lq.task
    def work(n):
        runs.append(n)
        if n == 1:
            work.using(key="3", on_duplicate="replace").enqueue("new")

    for n in range(4):
        work.using(key=str(n)).enqueue(n)
    lq.start(threads=1)

    assert lq.wait_idle(WAIT)
    assert (len(grants[1]), runs) == (3, [0, 1, 2, 3, "new"])


class TestBehindAJobThatTurnsOutSlow:
    @pytest.fixture(autouse=True)
    def blocked(self, lq, grants, instant, release):
        self.runs = []

        @lq.task
        def work(n):
            self.runs.append(n)
            if n == 1:
                release.wait()

        self.work, self.jobs = work, add(lq, work, 50)
        lq.start(threads=1)
        until(lambda: len(self.runs) == 2 and lq.stats().running == 1)
        assert max(map(len, grants)) == 49

    def test_jobs_are_handed_back_as_they_were(self, lq, release):
        for job in lq.jobs(limit=48):
            assert (job.state, job.attempt, job.started_at) == ("ready", 0, None)
            assert not job.history
        release.set()

        assert lq.wait_idle(WAIT)
        assert self.runs == list(range(50))
        assert {job.attempt for job in lq.jobs()} == {1}

    def test_another_worker_gets_them(self, make_lq):
        other = make_lq()
        other.task(lambda n: "elsewhere", name=self.work.name)
        other.start()

        assert {job.result(WAIT) for job in self.jobs[2:]} == {"elsewhere"}

    def test_a_pause_holds_them(self, lq, release):
        lq.queue("default").pause()
        release.set()

        assert lq.wait_idle(WAIT)
        assert self.runs == [0, 1]

    def test_an_urgent_job_overtakes_them(self, lq, release):
        self.work.using(priority=Priority.HIGH).enqueue("urgent")
        release.set()

        assert lq.wait_idle(WAIT)
        assert self.runs == [0, 1, "urgent", *range(2, 50)]


def test_a_subscriber_hears_of_each_start_once_and_of_no_job_that_was_handed_back(
    lq, grants, instant, release
):
    kinds = defaultdict(list)
    lq.subscribe(lambda event: kinds[event.job.arguments["n"]].append(event.kind))
    add(lq, lq.task(lambda n: n == 5 and release.wait(), name="work"), 50)
    lq.start(threads=1)

    until(lambda: lq.stats().ready == 44 and kinds.get(5))
    assert max(map(len, grants)) == 49
    assert (kinds[5], sorted(kinds)) == (["started"], [0, 1, 2, 3, 4, 5])
    release.set()

    assert lq.stop(drain=True)
    assert kinds == {n: ["started", "succeeded"] for n in range(50)}


def test_an_event_has_the_job_just_as_a_look_at_it_would(lq):
    events, looks = [], []
    lq.subscribe(
        lambda event: events.append(event.job) or looks.append(lq.job(event.job.id).info())
    )

    @lq.task(retries=1, backoff=lambda _: 0)
    def work(how, padding=""):
        if how == "step":
            current_job().step("one", int)
        if how == "progress":
            current_job().progress(1)
        assert how != "again" or current_job().attempt == 2
        return {"how": how}

    odd = work.using(key="k", priority=3, meta={"a": 1}, at=datetime(2020, 1, 1, tzinfo=UTC))
    jobs = [work.enqueue(how) for how in ("plain", "step", "progress")]
    jobs += odd.enqueue("plain", "x" * 1000), work.using(sequence="s").enqueue("plain")
    jobs.append(work.enqueue("again"))

    lq.run_due(raise_errors=False)

    assert [job.info() in events for job in jobs] == [True] * 6
    running = [
        (a, b) for a, b in zip(events, looks, strict=True) if a.state == b.state == "running"
    ]
    assert len(running) >= 7 and all(event == look for event, look in running)


def test_a_job_cancelled_while_claimed_ahead_never_runs(lq, instant, monkeypatch):
    monkeypatch.setattr(in_flight, "HAND_BACK_AFTER", 0.2)
    runs = []

    @lq.task
    def work(n):
        runs.append(n)
        if n == 1:
            jobs[2].cancel()
            until(lambda: jobs[2].info().state == "cancelled")

    jobs = add(lq, work, 4)
    lq.start(threads=1)

    assert lq.wait_idle(WAIT)
    assert runs == [0, 1, 3]
    assert jobs[2].info().attempt == 0


def test_a_pause_stops_a_flood_of_short_jobs_within_the_bound(lq, instant):
    runs = []

    @lq.task
    def work(n):
        runs.append(n)
        if n == 10:
            lq.queue("default").pause()

    add(lq, work, 1000)
    lq.start(threads=1)

    assert lq.wait_idle(WAIT)
    assert 11 <= len(runs) <= 11 + in_flight.MOST
    assert lq.stats().ready == 1000 - len(runs)


def test_a_stop_hands_back_what_was_claimed_ahead(lq, grants, instant, monkeypatch):
    monkeypatch.setattr(in_flight, "HAND_BACK_AFTER", 600)

    @lq.task
    def work(n):
        if n == 1:
            lq.stop()
            until(lambda: lq.stats().running == 1)

    jobs = add(lq, work, 50)
    lq.start(threads=1)

    jobs[1].result(WAIT)
    assert max(map(len, grants)) == 49
    assert {(job.state, job.attempt) for job in lq.jobs(limit=48)} == {("ready", 0)}
