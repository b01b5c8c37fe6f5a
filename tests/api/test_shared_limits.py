"""Limits that tasks share, that change while workers run, and that a `Snooze` holds."""

import asyncio
import threading
from dataclasses import replace
from itertools import accumulate
from unittest import mock

import pytest

from litequeue import LimitInfo, LiteQueue, Snooze, current_job
from litequeue.worker import test_signals
from litequeue.worker.attempts.attempt import WITHDRAWN
from litequeue.worker.dispatch import in_flight
from tests.api.helpers import at, refused, states
from tests.api.test_limits import enqueue_many, start_workers
from tests.support import WAIT, until

keyed_or_not = pytest.mark.parametrize("limit_key", [None, "k"])


def only_limit(lq):
    [info] = lq.limits()
    return info


# Sharing.


@keyed_or_not
def test_tasks_share_a_concurrency_and_take_it_in_order(lq, latch, ran, limit_key):
    shared = lq.limit("downloads", concurrency=1)
    tasks = [lq.task(lambda n: ran.append(n) or latch.hold(), name=x, limit=shared) for x in "ab"]
    jobs = [tasks[n % 2].using(limit_key=limit_key).enqueue(n) for n in range(4)]
    lq.start()
    latch.entered()
    assert states(*jobs) == ["running", "ready", "ready", "ready"]
    assert only_limit(lq) == LimitInfo("downloads", 1, None, False, 1, None)
    latch.open()
    jobs[-1].result(WAIT)
    assert ran == [0, 1, 2, 3]


def test_tasks_share_a_rate_for_each_key(frozen, lq, ran):
    shared = lq.limit("api", rate_limit="1/m")
    for name in "ab":
        task = lq.task(lambda value: ran.append(value), name=name, limit=shared)
        for key in "xy":
            task.using(limit_key=key).enqueue(name + key)
    assert (lq.run_due(), lq.run_due()) == (2, 0)
    frozen.tick(60)
    lq.run_due()
    assert ran == ["ax", "ay", "bx", "by"]


def test_a_worker_that_only_names_a_limit_counts_the_tasks_of_another(make_lq, latch):
    one, other = make_lq(), make_lq()
    one.task(latch.hold, name="a", limit=one.limit("api", concurrency=1)).enqueue()
    one.start()
    latch.entered()
    job = other.task(abs, limit=other.limit("api")).enqueue(-1)
    other.start()
    assert other.wait_idle(WAIT)
    assert states(job) == ["ready"]
    latch.open()
    assert job.result(WAIT) == 1


def test_a_limit_is_declared_once_and_a_task_is_under_one():
    lq = LiteQueue()
    shared = lq.limit("api", concurrency=2)
    lq.task(abs, name="own", concurrency=1)
    with refused(ValueError, "cannot go with concurrency or rate_limit"):
        lq.task(limit=shared, rate_limit="1/s")
    with refused(TypeError, "what lq.limit"):
        lq.task(limit="api")
    with refused(ValueError, "another LiteQueue"):
        LiteQueue().task(limit=shared)
    with refused(ValueError, "already declared by the options of the task"):
        lq.limit("own", concurrency=2)
    with refused(ValueError, "already declared by lq.limit"):
        lq.task(abs, name="api", concurrency=1)
    with refused(ValueError, f"already declared by {__name__}"):
        exec("lq.limit('api', concurrency=3)", {"__name__": "other", "lq": lq})
    assert shared == lq.limit("api")


def test_a_limit_that_its_module_declares_again_reaches_a_running_worker(lq):
    job = lq.task(abs, limit=lq.limit("api", concurrency=0)).enqueue(-1)
    lq.start()
    assert lq.wait_idle(WAIT)
    lq.limit("api", concurrency=1)
    assert job.result(WAIT) == 1


# Changing.


def test_set_wins_over_the_code_until_reset(make_lq):
    lq, other = make_lq(), make_lq()
    lq.task(abs, name="t", concurrency=3, rate_limit="5/s")
    lq.task(abs, name="free")
    declared, limit = LimitInfo("t", 3, "5/s", False, 0, None), other.limit("t")
    assert (lq.limits(), other.limits()) == ([declared], [])
    lq.run_due()
    limit.set(concurrency=1)
    assert only_limit(lq) == replace(declared, concurrency=1, overridden=True)
    limit.set(rate_limit=None)
    lq.run_due()
    assert only_limit(other) == LimitInfo("t", 1, None, True, 0, None)
    limit.reset()
    assert only_limit(other) == declared


def test_a_limit_that_has_left_the_code_is_not_listed(make_lq):
    for options in ({"concurrency": 1}, {}):
        lq = make_lq()
        lq.task(abs, **options)
        lq.run_due()
        assert len(make_lq().limits()) == len(options)


def test_neither_a_renamed_limit_nor_a_task_with_only_an_alias_is_listed(make_lq):
    for name in ("old", "new"):
        lq = make_lq()
        lq.task(abs, limit=lq.limit(name, concurrency=1))
        lq.task(round, aliases=["rounded"])
        lq.run_due()
    assert only_limit(lq).name == only_limit(make_lq()).name == "new"


def test_set_refuses_what_could_not_work(make_lq):
    lq = make_lq()
    lq.task(abs, name="t", limit=lq.limit("api", concurrency=1))
    lq.task(abs, name="new", aliases=["old"])
    lq.run_due()
    for each in (lq, make_lq()):
        with refused(ValueError, "Change 'api' instead"):
            each.limit("t").set(concurrency=2)
    with refused(ValueError, "Change 'new' instead"):
        make_lq().limit("old").set(concurrency=2)
    with refused(ValueError, "concurrency must be from 0"):
        lq.limit("api").set(concurrency=-1)
    with refused(ValueError, "rate_limit must be"):
        lq.limit("api").set(rate_limit="fast")
    assert not any(each.overridden for each in lq.limits())


@keyed_or_not
def test_zero_starts_no_job_and_holds_up_no_drain(make_lq, limit_key):
    lq, limit = make_lq(), make_lq().limit("t")
    jobs = enqueue_many(lq, lq.task(abs, name="t", rate_limit="1/d").using(limit_key=limit_key), 3)
    assert lq.run_due() == 1
    limit.set(concurrency=0, rate_limit=None)
    lq.start()
    assert lq.stop(drain=True, timeout=WAIT)
    lq.start()
    assert lq.wait_idle(WAIT)
    assert states(*jobs) == ["succeeded", "ready", "ready"]
    limit.set(concurrency=1)
    assert jobs[2].result(WAIT) == 2


@keyed_or_not
def test_a_raised_limit_starts_waiting_jobs(lq, latch, limit_key):
    task = lq.task(lambda n: latch.hold(), name="t", concurrency=1)
    enqueue_many(lq, task.using(limit_key=limit_key), 5)
    lq.start(threads=5)
    latch.entered()
    lq.limit("t").set(concurrency=3)
    latch.entered()
    latch.entered()
    assert lq.stats().running == 3


def test_a_rate_can_be_set_on_a_task_that_had_no_limit(frozen, lq):
    enqueue_many(lq, lq.task(abs, name="t"), 5)
    lq.limit("t").set(rate_limit="2/m")
    assert lq.run_due() == 2
    frozen.tick(60)
    assert lq.run_due() == 2


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("concurrency", r"lq.limit\('t'\).set\(concurrency="),
        ("queue", "using"),
        ("name", "@lq.task"),
    ],
)
def test_assigning_to_a_tasks_option_names_the_way(name, way):
    task = LiteQueue().task(abs, name="t")
    with refused(AttributeError, way):
        setattr(task, name, 1)


def test_a_tasks_methods_can_still_be_mocked():
    task = LiteQueue().task(abs)
    with mock.patch.object(task, "enqueue", return_value="mocked"):
        assert task.enqueue(1) == "mocked"


# Holding.


@pytest.mark.parametrize("is_async", [False, True])
def test_a_hold_keeps_back_every_task_under_the_limit_and_the_job_keeps_its_place(
    frozen, make_lq, ran, is_async
):
    def fetch(n):
        ran.append(n)
        if len(ran) == 1:
            raise Snooze(30, hold=True)

    async def afetch(n):
        fetch(n)

    def restarted():
        lq = make_lq()
        shared = lq.limit("api", concurrency=5)
        function = afetch if is_async else fetch
        return lq, [lq.task(function, name=name, limit=shared, retries=0) for name in "ab"]

    lq, tasks = restarted()
    jobs = [tasks[n % 2].enqueue(n) for n in range(3)]
    assert lq.run_due() == 1
    frozen.tick(29.9)
    lq, _ = restarted()
    lq.limit("api").reset()
    assert (lq.run_due(), only_limit(lq).held_until) == (0, at(30))
    frozen.tick(0.1)
    lq.run_due()
    assert (ran, states(*jobs)) == ([0, 0, 1, 2], ["succeeded"] * 3)
    assert only_limit(lq).held_until is None


@pytest.mark.parametrize("end", ["time", "release"])
def test_a_hold_is_for_one_limit_key(frozen, lq, ran, end):
    @lq.task(concurrency=2, name="t")
    def fetch(url):
        ran.append(url)
        if len(ran) == 1:
            raise Snooze(30, hold=True)

    for url in ("a1", "a2", "b1"):
        fetch.using(limit_key=url[0]).enqueue(url)
    fetch.enqueue("none")
    lq.run_due()
    assert ran == ["a1", "b1", "none"]
    frozen.tick(30) if end == "time" else lq.limit("t").release()
    lq.run_due()
    assert ran[3:] == ["a1", "a2"]


def test_a_hold_of_no_time_does_not_keep_other_jobs_from_their_turn(lq, echo, ran):
    @lq.task
    def fetch():
        if not ran and current_job().attempt < 50:
            raise Snooze(0, hold=True)  # Retry-After: 0

    job = fetch.enqueue()
    echo.enqueue()
    lq.start(threads=1)
    job.result(WAIT)
    assert job.info().attempt == 2


def test_a_shorter_hold_does_not_end_a_longer_one(lq):
    both_run = threading.Barrier(2, timeout=WAIT)

    @lq.task
    def fetch(seconds):
        both_run.wait()
        if seconds == 60:
            until(lq.limits)
        raise Snooze(seconds, hold=True)

    long, _ = fetch.enqueue(3600), fetch.enqueue(60)
    lq.start(threads=2)
    assert lq.wait_idle(WAIT)
    assert (only_limit(lq).held_until - long.info().enqueued_at).total_seconds() >= 3600


def test_a_hold_counts_although_another_part_of_the_job_fails(frozen, lq):
    async def fail(error):
        raise error

    @lq.task(retries=0)
    async def fetch(n):
        async with asyncio.TaskGroup() as group:
            group.create_task(fail(Snooze(30, hold=True)))
            group.create_task(fail(OSError()))

    jobs = enqueue_many(lq, fetch, 2)
    lq.run_due(raise_errors=False)
    assert (states(*jobs), only_limit(lq).held_until) == (["dead", "ready"], at(30))


def test_a_hold_counts_although_its_job_has_timed_out(lq, latch):
    @lq.task(retries=0, timeout=0.02)
    def fetch():
        latch.hold()
        raise Snooze(3600, hold=True)

    job = fetch.enqueue()
    lq.start()
    until(lambda: states(job) == ["dead"])
    latch.open()
    until(lq.limits)


def test_a_running_worker_goes_on_when_the_hold_ends(lq):
    @lq.task
    def fetch():
        if current_job().attempt == 1:
            raise Snooze(0.1, hold=True)

    job = fetch.enqueue()
    lq.start()
    job.result(WAIT)
    assert (job.info().started_at - job.info().enqueued_at).total_seconds() >= 0.1


# Jobs that were claimed before the change.


@pytest.fixture
def claimed(listen, monkeypatch):
    """The sizes of a worker's claims. It claims every job ahead, and hands none back by itself."""
    monkeypatch.setattr(in_flight.RunTimes, "usual", lambda *_: 1e-6)
    monkeypatch.setattr(in_flight, "HAND_BACK_AFTER", 2 * WAIT)
    sizes = []
    listen(test_signals.turn_committed, lambda attempts: sizes.append(len(attempts)))
    return sizes


def test_no_job_that_was_claimed_ahead_starts_inside_a_hold(lq, claimed, ran):
    @lq.task
    def fetch(n):
        ran.append(n)
        if n == 3:
            raise Snooze(3600, hold=True)

    enqueue_many(lq, fetch, 50)
    lq.start(threads=1)
    assert lq.wait_idle(WAIT)
    assert (max(claimed), ran, lq.stats().ready) == (50, [0, 1, 2, 3], 47)


def test_no_job_that_was_sent_to_a_child_process_starts_inside_a_hold(app):
    app.write("""
        lq = LiteQueue(DATABASE)
        @lq.task(process=True)
        def fetch(n):
            note(n)
            if n == 3:
                raise Snooze(3600, hold=True)
    """)
    claimed = app.run("""
        from litequeue.worker import test_signals
        from litequeue.worker.dispatch import in_flight
        in_flight.RunTimes.usual = lambda *_: 1e-6
        in_flight.HAND_BACK_AFTER = 60
        for n in range(20):
            fetch.enqueue(n)
        with test_signals.turn_committed.connected(lambda attempts: print(len(attempts))):
            lq.start(processes=1)
            assert lq.wait_idle(30)
    """)
    assert "20" in claimed.split()
    assert (app.ledger(), app.lq.stats().ready) == ([["0"], ["1"], ["2"], ["3"]], 17)


@pytest.mark.parametrize("change", ["set", "hold"])
def test_jobs_claimed_ahead_are_handed_back_when_another_worker_changes_their_limit(
    make_lq, claimed, listen, latch, ran, change
):
    def refused_for_an_hour(n):
        raise Snooze(3600, hold=True)

    lq, other = make_lq(), make_lq()
    enqueue_many(lq, lq.task(lambda n: ran.append(n) or latch.hold(), name="t"), 50)
    attempts = []
    listen(test_signals.turn_committed, attempts.extend)
    lq.start(threads=1)
    latch.entered()
    if change == "set":
        other.limit("t").set(concurrency=0)
    else:
        other.task(refused_for_an_hour, name="t").enqueue(50)
        assert other.run_due() == 1
    until(lambda: all(each.start_by == WITHDRAWN for each in attempts[1:]))
    latch.open()
    assert lq.wait_idle(WAIT)
    assert (max(claimed), ran) == (50, [0])


def test_a_job_that_a_hold_hands_back_has_used_up_no_start(lq, listen, latch):
    @lq.task(name="t", rate_limit="3/d")
    def fetch(n):
        if (n, current_job().attempt) == (0, 1):
            latch.hold()
            raise Snooze(3600, hold=True)

    def hold_between_claim_and_start(attempts):
        if [each.claim.id for each in attempts] == [first.id + 1] and not handed_back:
            handed_back.append(attempts[0])
            latch.open()
            until(lambda: running[0].outcome and running[0].seconds)
        running.extend(attempts)

    running, handed_back = [], []
    listen(test_signals.turn_committed, hold_between_claim_and_start)
    first = fetch.enqueue(0)
    lq.start(threads=2)
    latch.entered()
    second = fetch.enqueue(1)
    assert lq.wait_idle(WAIT)
    assert (len(handed_back), states(first, second)) == (1, ["ready", "ready"])
    lq.limit("t").release()
    second.result(WAIT)
    first.result(WAIT)


# Across processes.


@pytest.mark.parametrize("limit_key", [None, "k"])
def test_a_shared_limit_that_is_lowered_holds_across_processes_and_a_kill(app, limit_key):
    app.write("""
        lq = LiteQueue(DATABASE)
        api = lq.limit("api", concurrency=3)
        def work(n):
            note("start", n)
            wait_for("lowered")
            time.sleep(0.01)
            note("end", n)
        @lq.task(limit=api)
        def in_thread(n):
            work(n)
        @lq.task(limit=api)
        async def on_loop(n):
            import asyncio
            await asyncio.to_thread(work, n)
    """)
    processes = start_workers(app, 2)
    app.run(f"""
        for n in range(12):
            (in_thread, on_loop)[n % 2].using(limit_key={limit_key!r}).enqueue(n)
    """)
    until(lambda: len(app.ledger()) == 3)
    assert only_limit(app.lq) == LimitInfo("api", 3, None, False, 3, None)
    app.lq.limit("api").set(concurrency=1)
    for process in processes.values():
        process.kill()
        process.wait()
    start_workers(app, 2)
    until(lambda: len(app.ledger()) > 3)
    app.raise_flag("lowered")
    until(lambda: app.lq.stats().succeeded == 12)
    assert max(accumulate(1 if word == "start" else -1 for word, _ in app.ledger()[3:])) == 1


def test_a_hold_from_a_child_process_holds_across_processes_and_a_kill(app):
    app.write("""
        lq = LiteQueue(DATABASE)
        api = lq.limit("api", concurrency=5)
        @lq.task(limit=api, process=True)
        def probe():
            note("probe")
            if current_job().attempt == 1:
                raise Snooze(3600, hold=True)
        @lq.task(limit=api)
        def fetch():
            note("fetch")
    """)
    [process] = start_workers(app, 1).values()
    app.run("probe.enqueue()")
    until(lambda: only_limit(app.lq).held_until)
    app.run("fetch.enqueue(); lq.start(); assert lq.wait_idle(30)")
    process.kill()
    assert app.run("print(lq.run_due())") == "0\n"
    app.lq.limit("api").release()
    app.run("lq.run_due()")
    assert app.ledger() == [["probe"], ["probe"], ["fetch"]]
