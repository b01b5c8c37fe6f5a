"""Each transition is wholly done or wholly undone, wherever an error or a kill cuts it off.

Errors are raised on both dialects. On SQLite, where the process is the database, it is killed too.
The first `run_due` of a test has one write more than later ones, which stores its tasks.
"""

import os
import signal
from functools import partial

import pytest
from freezegun import freeze_time

from litequeue import Abort, Backoff, LiteQueue, Snooze, current_job
from litequeue.store import prune
from litequeue.store.engine.transaction import Transaction
from tests.api.helpers import prunable
from tests.faults import tables
from tests.faults.tripwire import Tripwire, killed_in_a_child

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

LARGE = "x" * 20_000


@pytest.fixture
def wire(database, monkeypatch):
    return Tripwire(database, monkeypatch)


@pytest.fixture
def clock():
    with freeze_time("2030-01-01", ignore=["_pytest"]) as clock:
        yield clock


@pytest.fixture
def lq(wire, clock, make_lq):
    return make_lq(durability="normal", backoff=Backoff(first=10, jitter=0))


@pytest.fixture
def work(lq):
    @lq.task(name="work")
    def work(deed: str = "") -> str:
        if deed.startswith("cancel"):
            lq.job(current_job().id).cancel()
        if deed == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if deed.endswith("fail"):
            raise OSError("Planned.")
        if error := {"abort": Abort("Planned."), "snooze": Snooze(10)}.get(deed):
            raise error
        return "done"

    return work


def states(lq):
    return [job.state for job in reversed(lq.jobs())]


def inside_a_job(lq, action):
    """Runs `action` in a handler, and returns the job."""
    job = lq.task(lambda: action() and None, name="host").enqueue()
    assert lq.run_due() == 1
    return job


@pytest.mark.parametrize(
    ("text", "options"),
    [("", {}), (LARGE, {}), ("", {"key": "k", "unique_for": 60})],
    ids=["plain", "large", "unique"],
)
def test_an_enqueue_is_all_or_nothing(wire, lq, work, text, options):
    with wire.every_write():
        job = work.using(**options).enqueue(text)
    assert job.info().arguments == {"deed": text}


def test_a_batch_is_all_or_nothing(wire, lq, work):
    with wire.every_write(), lq.batch() as batch:
        for text in ("a", LARGE, "c"):
            batch.add(work, text)
        batch.add(work.using(queue="other", key="k", delay=5))
    assert states(lq) == ["ready", "ready", "ready", "scheduled"]


def test_a_replacement_is_all_or_nothing(wire, lq, work):
    job = work.using(key="k").enqueue(LARGE + "fail")
    lq.run_due(raise_errors=False)
    with wire.every_write():
        assert work.using(key="k", on_duplicate="replace", queue="other").enqueue(LARGE) == job
    assert (job.info().arguments, job.info().attempt) == ({"deed": LARGE}, 0)


def test_a_follow_up_is_all_or_nothing(wire, lq):
    @lq.task
    def sync(first: bool) -> None:
        if first:
            with wire.every_write():
                sync.using(key="k", on_duplicate="replace").enqueue(False)
            assert states(lq) == ["running", "scheduled"]

    sync.using(key="k").enqueue(True)
    assert lq.run_due() == 2


def test_an_enqueue_after_other_jobs_is_all_or_nothing(wire, lq, work):
    first = [work.enqueue(), work.enqueue()]
    with wire.every_write():
        work.using(after=first).enqueue()
    assert states(lq) == ["ready", "ready", "scheduled"]


def test_a_failed_enqueue_leaves_nothing_in_a_transaction_that_then_commits(wire, lq, work):
    work.enqueue()

    def transaction():
        with tables.connect(wire.database) as connection:
            connection.execute("BEGIN")
            try:
                work.using(connection=connection, key="k").enqueue(LARGE)
            finally:
                connection.execute("COMMIT")

    wire.one_write(transaction)
    assert states(lq) == ["ready", "ready"]


@pytest.mark.parametrize(
    ("deed", "state"),
    [("", "succeeded"), ("fail", "scheduled"), ("snooze", "scheduled"), ("abort", "dead")],
)
def test_a_claim_and_its_outcome_are_each_all_or_nothing(wire, lq, work, deed, state):
    job = work.enqueue(deed)
    with wire.every_write(changes=3):
        lq.run_due(raise_errors=False)
    assert (job.info().state, job.info().attempt) == (state, 1)


def test_a_hold_commits_with_its_jobs_outcome_and_is_released_whole(wire, lq):
    @lq.task(name="fetch")
    def fetch():
        raise Snooze(10, hold=True)

    fetch.enqueue()
    with wire.every_write(changes=3):
        lq.run_due()
    assert states(lq) == ["ready"] and lq.limits()[0].held_until
    with wire.every_write(changes=2):
        lq.limit("fetch").set(concurrency=1)
        lq.limit("fetch").release()
    assert [(each.concurrency, each.held_until) for each in lq.limits()] == [(1, None)]


def test_a_running_job_is_cancelled_wholly_or_not_at_all(wire, lq, work):
    work.enqueue("cancel, fail")
    with wire.every_write(changes=4):
        lq.run_due(raise_errors=False)
    assert states(lq) == ["cancelled"]


def test_a_death_and_its_on_dead_job_commit_together(wire, lq, work):
    lq.queue("alerts").pause()
    alert = lq.task(lambda job_id: None, name="alert", queue="alerts")
    lq.task(lambda: 1 / 0, name="doomed", retries=0, on_dead=alert).enqueue()
    with wire.every_write(changes=3):
        lq.run_due(raise_errors=False)
    assert states(lq) == ["dead", "ready"]


def test_a_success_and_the_release_of_its_waiters_commit_together(wire, lq, work):
    lq.queue("later").pause()
    work.using(after=work.enqueue(), queue="later").enqueue()
    with wire.every_write(changes=3):
        lq.run_due()
    assert states(lq) == ["succeeded", "ready"]


def test_a_step_is_all_or_nothing(wire, lq):
    def handler():
        with wire.every_write():
            current_job().step("fetch", lambda: LARGE)

    assert list(inside_a_job(lq, handler).info().steps) == ["fetch"]


def test_complete_commits_with_the_handlers_own_rows_or_not_at_all(wire, lq):
    with tables.connect(wire.database) as connection:
        connection.execute("CREATE TABLE credits (cents INTEGER)")

    def transaction(job):
        with tables.connect(wire.database) as connection:
            connection.execute("BEGIN")
            connection.execute("INSERT INTO credits VALUES (500)")
            job.complete(connection)
            connection.execute("COMMIT")

    # Asked for before the fork, as a forked child is in no job.
    job = inside_a_job(lq, lambda: wire.one_write(partial(transaction, current_job())))
    assert job.info().state == "succeeded"
    assert wire.dump()["credits"] == [{"cents": 500}]


def test_jobs_fall_due_and_expire_wholly_or_not_at_all(wire, lq, work, clock):
    lq.queue("default").pause()
    work.using(delay=5).enqueue()
    work.using(after=work.using(expires=5).enqueue()).enqueue()
    lq.run_due()
    clock.tick(5)
    with wire.every_write():
        lq.run_due()
    assert states(lq) == ["ready", "cancelled", "cancelled"]


def test_a_family_is_paused_updated_and_resumed_wholly_or_not_at_all(wire, lq, work):
    child = work.using(delay=60, expires=60)
    parent = lq.task(lambda: current_job().gather(current_job().spawn("it", child)), name="parent")
    job = parent.enqueue()
    lq.run_due()
    move = partial(lq.select(parent=job.id).update, queue="slow", priority=1, meta={"a": 1})
    for action, state in ((job.pause, "paused"), (move, "paused"), (job.resume, "scheduled")):
        with wire.every_write():
            action()
        assert states(lq) == [state] * 2


def test_jobs_are_parked_and_unparked_wholly_or_not_at_all(wire, lq, clock):
    call = lq.task(lambda: None, name="call", rate_limit="1/m").using(limit_key="k")
    call.enqueue()
    lq.run_due()
    call.enqueue()
    with wire.every_write():
        assert lq.run_due() == 0
    assert wire.dump()["litequeue_parked_keys"]
    clock.tick(61)
    with wire.every_write(changes=2):
        assert lq.run_due() == 1
    assert not wire.dump()["litequeue_parked_keys"]


@pytest.mark.unix("It kills a fork of itself.")
def test_a_recovery_is_all_or_nothing(wire, lq, work):
    job = work.enqueue("crash")
    killed_in_a_child(lq.run_due)
    lq.queue("default").pause()
    with wire.every_write():
        lq.run_due()
    assert (job.info().state, [each.outcome for each in job.info().history]) == (
        "ready",
        ["crashed"],
    )


@pytest.mark.parametrize(
    ("action", "left"),
    [
        pytest.param(lambda lq, job: job.cancel(), ["cancelled"] * 3, id="cancel"),
        pytest.param(lambda lq, job: lq.cancel(key="k"), ["cancelled"] * 3, id="cancel by key"),
        pytest.param(lambda lq, job: job.delete(), ["cancelled"] * 2, id="delete"),
        pytest.param(lambda lq, job: lq.queue("a").purge(), ["cancelled"] * 2, id="purge"),
    ],
)
def test_a_job_and_its_waiters_go_together_or_not_at_all(wire, lq, work, action, left):
    job = work.using(key="k", queue="a").enqueue(LARGE + "fail")
    work.using(after=work.using(after=job).enqueue()).enqueue()
    lq.run_due(raise_errors=False)
    with wire.every_write():
        action(lq, job)
    assert states(lq) == left


def test_a_retry_is_all_or_nothing(wire, lq, work):
    first, *_ = [work.using(key=key).enqueue("abort") for key in "abc"]
    lq.run_due(raise_errors=False)
    with wire.every_write():
        first.retry(restart=True)
    with wire.every_write():
        assert lq.queue("default").retry_dead() == 2
    assert states(lq) == ["ready"] * 3


def test_pruning_is_all_or_nothing(wire, lq, work, clock):
    work.using(unique_for=5).enqueue(LARGE)
    work.enqueue("abort")
    lq.run_due(raise_errors=False)
    clock.tick(8 * 86_400)
    with wire.every_write():
        lq._shared.db.write(lambda tx: prune.prune(tx, prunable(tx)))
    assert states(lq) == ["dead"]


def test_a_pause_and_a_resume_are_all_or_nothing(wire, lq):
    queue = lq.queue("default")
    for action, paused in [(queue.pause, True), (queue.resume, False)]:
        with wire.every_write():
            action()
        assert queue.paused == paused


def test_each_change_to_a_schedule_is_all_or_nothing(wire, lq, work):
    with wire.every_write():
        lq.schedules.add("tick", work, 60)
    schedules = lq.schedules
    for action in (schedules.run_now, schedules.pause, schedules.resume, schedules.remove):
        with wire.every_write():
            action("tick")
    assert (states(lq), schedules.list()) == (["ready"], [])


def test_slots_and_their_jobs_commit_together(wire, lq, work, clock, dialect):
    lq.queue("default").pause()
    lq.schedules.add("tick", work, 60, missed="all")
    clock.tick(120)
    # On PostgreSQL the next turn also marks the second run's wait as checked.
    with wire.every_write(changes=3 if dialect == "postgres" else 2):
        lq.run_due()
    assert states(lq) == ["ready", "scheduled"]


def test_the_schema_is_created_wholly_or_not_at_all(wire, database):
    with wire.every_write():
        LiteQueue(database).close()
    with LiteQueue(database) as lq:
        assert lq.stats().total_enqueued == 0


@pytest.mark.only("sqlite")
def test_the_tripwire_notices_a_transition_that_is_cut_in_two(wire, work, monkeypatch):
    flush = Transaction.flush

    def commit_early(tx):
        tx.cursor.connection.commit()
        tx.cursor.execute("BEGIN IMMEDIATE")
        flush(tx)

    monkeypatch.setattr(Transaction, "flush", commit_early)
    with pytest.raises(AssertionError, match="BEGIN IMMEDIATE"), wire.every_write():
        work.enqueue()
