from itertools import accumulate

import pytest

from litequeue import Backoff, Priority, current_job
from litequeue.store import limits
from tests.api.helpers import at, states
from tests.cold import KILLED
from tests.support import WAIT, until


def enqueue_many(lq, task, count):
    with lq.batch() as batch:
        for n in range(count):
            batch.add(task, n)
    return batch.jobs


@pytest.mark.parametrize(("unit", "window"), [("s", 1), ("m", 60), ("h", 3600), ("d", 86400)])
@pytest.mark.parametrize("limit_key", [None, "k"])
def test_a_rate_caps_starts_in_any_window(frozen, lq, unit, window, limit_key):
    task = lq.task(abs, rate_limit=f"3/{unit}").using(limit_key=limit_key)
    task.enqueue(0)
    started = [lq.run_due()]
    enqueue_many(lq, task, 10)
    for moment in (0.5, 0.999, 1, 1.499, 1.5):
        frozen.move_to(at(moment * window))
        started.append(lq.run_due())
    assert started == [1, 2, 0, 1, 0, 2]


def test_a_rate_holds_across_queues_namespaces_aliases_and_restarts(frozen, make_lq):
    make_lq().task(abs, name="old").enqueue(1)
    started = []
    for n in range(3):
        lq = make_lq()
        task = lq.task(abs, name="new", aliases=["old"], rate_limit="3/m")
        task.using(queue=f"q{n}", namespace=f"n{n}").enqueue(1)
        started.append(lq.run_due())
    assert started == [2, 1, 0]


def test_retries_count_toward_a_rate(frozen, lq):
    lq.task(lambda: 1 / 0, name="t", rate_limit="2/m", backoff=Backoff(first=0)).enqueue()
    assert lq.run_due(raise_errors=False) == 2


@pytest.mark.parametrize("limit_key", [None, "k"])
def test_a_rate_is_not_held_shut_after_the_clock_is_set_back(frozen, lq, limit_key):
    task = lq.task(abs, rate_limit="1/m").using(limit_key=limit_key, at=at(-(10**7)))
    enqueue_many(lq, task, 2)
    assert lq.run_due() == 1
    frozen.move_to(at(-(10**6)))
    assert lq.run_due() == 0
    frozen.tick(62)
    assert lq.run_due() == 1


def test_each_limit_key_has_its_own_rate_and_lets_its_best_job_through(frozen, lq, ran):
    task = lq.task(lambda value: ran.append(value), name="t", rate_limit="1/m")
    for value in ("a1", "a2", "b1"):
        task.using(limit_key=value[0]).enqueue(value)
    task.enqueue("unkeyed")
    lq.run_due()
    task.using(limit_key="a", priority=Priority.HIGH).enqueue("a3")
    for _ in range(2):
        assert lq.run_due() == 0
        frozen.tick(60)
        assert lq.run_due() == 1
    assert ran == ["a1", "b1", "unkeyed", "a3", "a2"]


def test_a_full_limit_key_holds_up_its_own_jobs_alone(lq, latch):
    task = lq.task(lambda n: n == 0 and latch.hold(), name="t", concurrency=1)
    held, *parked = enqueue_many(lq, task.using(limit_key="busy"), 4)
    other = task.using(limit_key="free").enqueue(1)
    lq.start()
    other.result(WAIT)
    assert states(held, *parked) == ["running", "ready", "ready", "ready"]
    parked[0].cancel()
    parked[1].delete()
    latch.open()
    parked[2].result(WAIT)


@pytest.mark.parametrize("limit_key", [None, "k"])
def test_a_high_job_in_another_queue_gets_the_next_slot(lq, latch, ran, limit_key):
    task = lq.task(lambda n: ran.append(n) or latch.hold(), name="t", concurrency=1)
    task = task.using(limit_key=limit_key)
    enqueue_many(lq, task.using(priority=Priority.LOW), 1000)
    lq.start()
    latch.entered()
    high = task.using(queue="other", priority=Priority.HIGH).enqueue("high")
    latch.open()
    high.result(WAIT)
    until(lambda: len(ran) > 2)
    assert ran[:3] == [0, "high", 1]


def test_a_paused_queue_does_not_block_a_limit_key_for_other_queues(frozen, lq):
    task = lq.task(abs, rate_limit="1/m").using(limit_key="k")
    enqueue_many(lq, task.using(queue="a"), 2)
    other = task.using(queue="b").enqueue(1)
    lq.run_due()
    lq.queue("a").pause()
    frozen.tick(60)
    assert (lq.run_due(), states(other)) == (1, ["succeeded"])


@pytest.mark.parametrize("limit_key", [None, "k"])
@pytest.mark.parametrize(("limit", "running"), [(None, 8), ("5/d", 4)], ids=["removed", "raised"])
def test_a_limit_follows_the_code_at_a_restart(make_lq, latch, limit_key, limit, running):
    old, new = make_lq(), make_lq()
    enqueue_many(old, old.task(abs, name="t", rate_limit="1/d").using(limit_key=limit_key), 100)
    assert old.run_due() == 1
    new.task(lambda x: latch.hold(), name="t", rate_limit=limit)
    new.start(threads=8)
    for _ in range(running):
        latch.entered()
    latch.open()
    assert new.wait_idle(WAIT)
    assert new.stats().succeeded == (5 if limit else 100)


def test_more_jobs_than_a_chunk_are_parked_and_let_through(make_lq, monkeypatch):
    monkeypatch.setattr(limits, "MOST_PARKED_AT_ONCE", 25)
    old, new = make_lq(), make_lq()
    enqueue_many(old, old.task(abs, rate_limit="1/d").using(limit_key="k"), 80)
    assert (old.run_due(), old.stats().ready) == (1, 79)
    new.task(abs)
    assert new.run_due() == 79


@pytest.mark.parametrize("act", ["cancel", "delete"])
def test_a_drain_does_not_wait_at_a_gate_that_its_last_job_has_left(lq, act):
    jobs = enqueue_many(lq, lq.task(abs, rate_limit="1/d").using(limit_key="k"), 2)
    lq.start()
    assert lq.wait_idle(WAIT)
    getattr(jobs[1], act)()
    assert lq.stop(drain=True, timeout=10)


def test_a_thread_that_outlives_its_timeout_still_counts_toward_concurrency(lq, latch):
    @lq.task(concurrency=1, retries=0)
    def work():
        latch.hold()
        return current_job().id

    stubborn, second = work.using(timeout=0.02).enqueue(), work.enqueue()
    lq.start()
    until(lambda: states(stubborn) == ["dead"])
    assert lq.wait_idle(WAIT)
    assert states(second) == ["ready"]
    latch.open()
    assert (second.result(WAIT), stubborn.info().result) == (second.id, None)


def start_workers(app, count):
    processes = {each.pid: each for each in [app.spawn("lq.run(4)") for _ in range(count)]}
    until(lambda: len(app.lq.health().workers) == count)
    return processes


@pytest.mark.parametrize("limit_key", [None, "k"])
def test_three_processes_never_start_an_eleventh_job_in_a_second(app, limit_key):
    app.write("""
        lq = LiteQueue(DATABASE)
        @lq.task(name="t", rate_limit="10/s")
        def work(n):
            note("start", time.time(), os.getpid())
            if (n, current_job().attempt) == (12, 1):
                os.kill(os.getpid(), 9)
    """)
    processes = start_workers(app, 3)
    task = app.lq.task(lambda n: None, name="t", rate_limit="10/s")
    enqueue_many(app.lq, task.using(limit_key=limit_key), 25)
    until(lambda: app.lq.stats().succeeded == 25)
    # An attempt starts between its recorded time and its note, which a busy machine can delay.
    noted = sorted(float(line[1]) for line in app.ledger("start"))
    began = sorted(a.started_at.timestamp() for job in app.lq.jobs() for a in (job, *job.history))
    assert min(late - early for early, late in zip(began, noted[10:], strict=False)) >= 1
    assert [each.poll() for each in processes.values()].count(KILLED) == 1


@pytest.mark.parametrize("limit_key", [None, "k"])
def test_three_processes_never_run_a_third_job_even_if_a_holder_is_killed(app, limit_key):
    app.write("""
        lq = LiteQueue(DATABASE)
        @lq.task(name="t", concurrency=2)
        def work(n):
            note("start", os.getpid())
            wait_for("killed")
            time.sleep(0.01)
            note("end", os.getpid())
    """)
    processes = start_workers(app, 3)
    task = app.lq.task(lambda n: None, name="t", concurrency=2)
    enqueue_many(app.lq, task.using(limit_key=limit_key), 30)
    until(lambda: len(app.ledger()) >= 2)
    victim = app.ledger()[0][1]
    assert len(app.ledger()) == 2
    processes[int(victim)].kill()
    processes[int(victim)].wait()
    until(lambda: sum(pid != victim for _, pid in app.ledger()) == 2)
    app.raise_flag("killed")
    until(lambda: app.lq.stats().succeeded == 30)
    changes = [1 if word == "start" else -1 for word, pid in app.ledger() if pid != victim]
    assert max(accumulate(changes)) == 2
