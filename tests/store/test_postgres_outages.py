"""Workers and producers ride out restarts, dropped connections, deaths, forks and wrong clocks."""

import signal
import threading
import time
from datetime import UTC, datetime

import psycopg
import pytest
from freezegun import freeze_time

from litequeue import DatabaseUnavailable, LiteQueue, State
from litequeue.model import clock
from litequeue.model.errors import InvalidValue
from litequeue.store.engine import database as store
from litequeue.store.engine.postgres import dialect, worker_lock
from litequeue.store.engine.postgres.session import Session
from litequeue.worker import test_signals
from tests.support import WAIT, until
from tests.worker.helpers import freeze

pytestmark = pytest.mark.only("postgres")

DROP_ALL = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid()
"""
DROP_LOCKS = f"{DROP_ALL} AND query LIKE '%pg_advisory_lock_shared%'"
BLOCKING = """
lq = LiteQueue(DATABASE)

@lq.task(name="hold")
def hold() -> None:
    note("start", os.getpid(), time.time())
    wait_for("go")
"""


def echo(n: int) -> int:
    return n


@pytest.fixture(params=["fast", "immediate", "dropped"])
def outage(request, postgres, database):
    if request.param == "dropped":
        return lambda: postgres.execute(DROP_ALL, database)
    return lambda: postgres.restart(request.param)


def test_an_outage_in_the_middle_of_a_run_loses_and_repeats_nothing(make_lq, outage):
    runs, done = [], threading.Event()

    def work(n: int) -> None:
        runs.append(n)

    def produce():
        while not done.is_set():
            accepted.append(task.enqueue(len(accepted)).id)

    queues, accepted = [make_lq() for _ in range(3)], []
    task, *_ = [each.task(work) for each in queues]
    for each in queues[1:]:
        each.start()
    producer = threading.Thread(target=produce)
    producer.start()
    try:
        until(lambda: len(runs) > 30)
        outage()
        before = len(runs)
        until(lambda: len(runs) > before + 30)
    finally:
        done.set()
        producer.join()
    until(lambda: queues[0].stats().succeeded >= len(accepted))
    assert sorted(runs) == list(range(len(accepted)))
    assert queues[0].stats().total_enqueued == len(accepted)
    until(lambda: all(each.health().ok for each in queues[1:]))


def test_a_slow_returner_keeps_its_job_when_every_lock_vanished(app, outage):
    app.write(BLOCKING)
    owner = app.spawn("hold.enqueue(); lq.run()")
    until(lambda: app.ledger("start"))
    app.lq.task(name="hold")(lambda: None)
    app.lq.start()
    owner.send_signal(signal.SIGSTOP)
    outage()
    # Well past the usual second of grace.
    until(lambda: app.lq._shared.db.grace(0) > 1)
    assert not app.lq.wait_idle(2)
    owner.send_signal(signal.SIGCONT)
    app.raise_flag("go")
    app.lq.job(1).result(WAIT)
    assert (app.lq.job(1).info().attempt, app.lq.job(1).info().history) == (1, ())


def test_a_worker_that_starts_just_after_a_restart_is_as_patient(app, postgres):
    app.write(BLOCKING)
    owner = app.spawn("hold.enqueue(); lq.run()")
    until(lambda: app.ledger("start"))
    owner.kill()
    postgres.restart()
    db = app.lq._shared.db
    assert app.lq.health().workers == ()
    assert db.grace(0) == dialect.SETTLING


def test_a_killed_workers_job_restarts_elsewhere_within_two_seconds(app):
    app.write(BLOCKING)
    owner = app.spawn("hold.enqueue(); lq.run()")
    until(lambda: app.ledger("start"))
    app.lq.task(name="hold")(lambda: time.time())
    app.lq.start()
    owner.kill()
    owner.wait()
    killed_at = time.time()
    assert app.lq.job(1).result(WAIT) - killed_at < 2
    assert [each.outcome for each in app.lq.job(1).info().history] == ["crashed"]


def test_a_worker_that_was_swept_in_an_outage_registers_again(lq, postgres, database):
    lq.start()
    assert lq.wait_idle(WAIT)
    postgres.execute(f"DELETE FROM litequeue_workers; {DROP_ALL}", database)
    until(lambda: len(lq.health().workers) == 1)


def refuse(self):
    raise psycopg.OperationalError("sorry, too many clients already")


def test_a_worker_claims_nothing_until_it_has_its_lock_back(lq, postgres, database, monkeypatch):
    task = lq.task(echo)
    lq.start()
    with monkeypatch.context() as patch:
        patch.setattr(worker_lock.SessionWorkerLock, "_take_lock", refuse)
        postgres.execute(DROP_ALL, database)
        until(lambda: not lq._shared.db.holds_lock)
        job = task.enqueue(1)
        assert not lq.wait_idle(0.3)
        assert job.info().state is State.READY
    assert job.result(WAIT) == 1


@pytest.fixture
def lock_lost_in_a_turn(lq, postgres, database, monkeypatch, listen):
    """Takes the lock from the first turn that picks a job, and refuses it until `mended` is set."""
    take_lock = worker_lock.SessionWorkerLock._take_lock
    dropped, mended = threading.Event(), threading.Event()

    def lose_the_lock(attempts):
        if not dropped.is_set():
            dropped.set()
            postgres.execute(DROP_LOCKS, database)
            until(lambda: not lq._shared.db.holds_lock)

    def take_or_refuse(self):
        (refuse if dropped.is_set() and not mended.is_set() else take_lock)(self)

    listen(test_signals.jobs_picked, lose_the_lock)
    monkeypatch.setattr(worker_lock.SessionWorkerLock, "_take_lock", take_or_refuse)
    return mended


def test_a_turn_that_began_before_the_lock_was_lost_claims_nothing(lq, lock_lost_in_a_turn, listen):
    claimed = []

    def record(attempts):
        if not lq._shared.db.holds_lock:
            claimed.append(attempts)

    listen(test_signals.turn_committed, record)
    job = lq.task(echo).enqueue(1)
    lq.start()
    until(lambda: claimed)
    assert not any(claimed)
    assert job.info().state is State.READY
    lock_lost_in_a_turn.set()
    assert job.result(WAIT) == 1
    assert (job.info().attempt, job.info().history) == (1, ())


def test_a_turn_that_could_not_claim_does_not_prove_a_worker_idle(lq, lock_lost_in_a_turn, listen):
    task, jobs = lq.task(echo), []

    def win_the_lock_back(attempts):
        if jobs:
            lock_lost_in_a_turn.set()
            until(lambda: lq._shared.db.holds_lock)

    listen(test_signals.checking_idle, lambda: jobs or jobs.append(task.enqueue(1)))
    listen(test_signals.turn_committed, win_the_lock_back)
    lq.start()
    assert lq.stop(drain=True, timeout=WAIT)
    assert jobs[0].info().state is State.SUCCEEDED


def test_run_due_wins_a_lost_lock_back_before_its_next_job(lq, postgres, database):
    @lq.task
    def lose_the_lock():
        postgres.execute(DROP_LOCKS, database)
        until(lambda: not lq.health().workers)

    lose_the_lock.enqueue()
    job = lq.task(lambda: len(lq.health().workers), name="count").enqueue()

    assert lq.run_due() == 2
    assert (job.result(0), job.info().attempt) == (1, 1)


def test_run_due_claims_nothing_if_it_cannot_get_its_lock_back(lq, postgres, database, monkeypatch):
    @lq.task
    def lose_the_lock():
        monkeypatch.setattr(worker_lock.SessionWorkerLock, "_take_lock", refuse)
        postgres.execute(DROP_LOCKS, database)
        until(lambda: not lq.health().workers)

    first, second = lose_the_lock.enqueue(), lq.task(echo).enqueue(1)
    monkeypatch.setattr(store, "CALL_TIMEOUT", 0.2)

    with pytest.raises(DatabaseUnavailable, match="too many clients"):
        lq.run_due()
    assert (first.info().state, second.info().state) == (State.SUCCEEDED, State.READY)


def test_a_worker_that_returns_just_before_its_recovery_keeps_its_job(
    app, postgres, database, listen
):
    returned, tried = threading.Event(), threading.Event()

    def let_the_owner_return_first(worker):
        owner.send_signal(signal.SIGCONT)
        until(lambda: app.lq._shared.db.living([worker]))
        returned.set()

    listen(test_signals.recovering, let_the_owner_return_first)
    listen(test_signals.round_ended, lambda loop: returned.is_set() and tried.set())
    app.write(BLOCKING)
    owner = app.spawn("hold.enqueue(); lq.run()")
    until(lambda: app.ledger("start"))
    freeze(app.lq, owner)
    postgres.execute(DROP_LOCKS, database)
    app.lq.task(name="hold")(lambda: None)
    app.lq.start()
    assert tried.wait(WAIT)
    app.raise_flag("go")
    app.lq.job(1).result(WAIT)
    assert (app.lq.job(1).info().attempt, app.lq.job(1).info().history) == (1, ())


def test_news_still_wakes_a_worker_after_an_outage(make_lq, outage, monkeypatch):
    monkeypatch.setattr(dialect, "FALLBACK", 1e9)
    worker, producer = make_lq(), make_lq()
    worker.task(echo)
    worker.start()
    outage()
    assert worker.wait_idle(WAIT)
    assert producer.task(echo).enqueue(1).result(WAIT) == 1


def test_a_stopped_server_is_reported_and_then_forgotten(lq, postgres, monkeypatch):
    task = lq.task(echo)
    lq.start()
    postgres.stop()
    with monkeypatch.context() as patch, pytest.raises(DatabaseUnavailable, match="be reached"):
        patch.setattr(store, "CALL_TIMEOUT", 0.1)
        task.enqueue(1)
    assert not lq.health().ok
    postgres.start()
    assert task.enqueue(2).result(WAIT) == 2
    until(lambda: lq.health().ok)


def test_a_worker_stops_and_refuses_to_start_while_the_server_is_down(lq, postgres, monkeypatch):
    lq.start()
    postgres.stop()
    assert lq.stop()
    monkeypatch.setattr(store, "CALL_TIMEOUT", 0.1)
    with pytest.raises(DatabaseUnavailable):
        lq.start()


@pytest.fixture
def at_next_commit(monkeypatch):
    """Has `fault(session, commit)` stand in for the commit of the next write that makes news."""
    faults, script = [], Session.script

    def intercept(session, statements):
        if faults and "NOTIFY" in statements:
            faults.pop()(session, lambda: script(session, statements))
            session.close()
            raise psycopg.OperationalError("server closed the connection unexpectedly")
        return script(session, statements)

    monkeypatch.setattr(Session, "script", intercept)
    yield faults.append
    assert not faults


@pytest.mark.parametrize("arrives", [True, False])
@pytest.mark.parametrize("crash", [True, False])
def test_an_enqueue_whose_answer_is_lost_makes_one_job(
    lq, postgres, at_next_commit, arrives, crash
):
    def fault(session, commit):
        if arrives:
            commit()
        if crash:
            postgres.restart("immediate")
            # Others take the ids that the crash made the server forget.
            for _ in range(5):
                postgres.execute("SELECT pg_current_xact_id()")

    at_next_commit(fault)
    job = lq.task(echo).enqueue(7)
    assert [(each.id, each.arguments) for each in lq.jobs()] == [(job.id, {"n": 7})]


def test_a_commit_whose_fate_cannot_be_learned_says_so(lq, postgres, at_next_commit, monkeypatch):
    monkeypatch.setattr(store, "CALL_TIMEOUT", 0.2)
    at_next_commit(lambda session, commit: postgres.stop())
    with pytest.raises(DatabaseUnavailable, match="may have gone through"):
        lq.task(echo).enqueue(7)


@pytest.fixture
def without_control_functions(postgres, postgres_url):
    """The URL of a user who may not read the server's control file, as on Aurora."""
    user = f"limited_{postgres.new_name()}"
    postgres.execute(
        f"CREATE ROLE {user}; GRANT ALL ON SCHEMA public TO {user};"
        "REVOKE ALL ON FUNCTION pg_control_checkpoint, pg_control_system FROM PUBLIC",
        postgres_url,
    )
    return f"{postgres_url}&options=-crole%3D{user}"


@pytest.mark.parametrize("arrives", [True, False])
def test_a_server_that_hides_its_control_file_serves_all_the_same(
    database, without_control_functions, at_next_commit, arrives
):
    with LiteQueue(without_control_functions) as lq:
        task = lq.task(echo)
        at_next_commit(lambda session, commit: arrives and commit())
        task.enqueue(1)
        with psycopg.connect(without_control_functions) as connection:
            task.using(connection=connection).enqueue(2)
        assert lq.run_due() == 2


def test_after_a_crash_such_a_server_is_asked_only_once_about_a_commit(
    database, without_control_functions, postgres, at_next_commit
):
    refusal = "permission denied for function pg_control_checkpoint"
    before = postgres.log().count(refusal)
    with LiteQueue(without_control_functions) as lq:
        at_next_commit(lambda session, commit: (commit(), postgres.restart("immediate")))
        with pytest.raises(DatabaseUnavailable, match="may have gone through"):
            lq.task(echo).enqueue(7)
    assert postgres.log().count(refusal) == before + 1


def test_an_enqueue_joins_a_transaction_after_pg_upgrade_but_not_on_another_server(database):
    from tests.postgres_server import PostgresServer  # Windows cannot import it.

    with PostgresServer(shared_buffers="16MB") as server, LiteQueue(server.url()) as lq:
        task = lq.task(echo)
        task.enqueue(1)
        server.upgrade()
        with psycopg.connect(server.url()) as connection:
            task.using(connection=connection).enqueue(2)
            connection.rollback()
            task.using(connection=connection).enqueue(3)
        refused = pytest.raises(InvalidValue, match="postgres, on another server")
        with psycopg.connect(database, dbname="postgres") as namesake, refused:
            task.using(connection=namesake).enqueue(4)
        assert sorted(job.arguments["n"] for job in lq.jobs()) == [1, 3]


def test_a_forked_child_does_not_keep_its_dead_parents_lock(app):
    app.write(BLOCKING)
    parent = app.spawn("""
        lq.start()
        lq.wait_idle()
        if not os.fork():
            note("forked")
        wait_for("go")
    """)
    until(lambda: app.ledger("forked"))
    assert len(app.lq.health().workers) == 1
    parent.kill()
    try:
        until(lambda: not app.lq.health().workers)
    finally:
        app.raise_flag("go")


def test_the_lock_has_a_silent_session_and_outlasts_the_one_that_listens(lq, postgres, database):
    # Or TCP would not probe it, and a lost host would keep its jobs for a quarter of an hour.
    holders = (  # Workers' keys begin with these bits. The write lock, held in each turn, does not.
        f"SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND classid::bigint >> 21 = {0x26C}"
    )
    listeners = "SELECT pid FROM pg_stat_activity WHERE query LIKE '%LISTEN' || ' litequeue%'"
    lq.start()
    [holder], [listener] = postgres.execute(holders, database), postgres.execute(listeners)
    assert holder != listener

    postgres.execute(f"SELECT pg_terminate_backend({listener[0]})")

    until(lambda: postgres.execute(listeners) not in ([], [listener]))
    assert postgres.execute(holders, database) == [holder]


def test_a_forked_child_works_and_exits_without_disturbing_its_parent(app):
    app.write(BLOCKING)
    app.raise_flag("go")
    output = app.run("""
        import psycopg
        def holders():
            query = "SELECT pid FROM pg_stat_activity WHERE query LIKE '%LISTEN' || ' litequeue%'"
            with psycopg.connect(DATABASE) as connection:
                return connection.execute(query).fetchall()
        lq.start()
        hold.enqueue().result()
        before = holders()
        if not (child := os.fork()):
            lq.start()
            hold.enqueue().result()
            lq.close()
            sys.exit()
        print(os.waitpid(child, 0)[1], len(before), holders() == before, hold.enqueue().result())
    """)
    assert output.split() == ["0", "1", "True", "None"]


@pytest.fixture
def set_clock(monkeypatch):
    """Puts this host's clock some hours ahead of the server's."""

    def shift(hours):
        error = hours * clock.HOUR
        monkeypatch.setattr(store, "real_now_ns", lambda: time.time_ns() + error * 1000)
        monkeypatch.setattr(clock, "now", lambda: time.time_ns() // 1000 + error)

    return shift


def test_a_host_whose_clock_is_ahead_runs_nothing_early_and_steals_nothing(app, set_clock):
    app.write(BLOCKING)
    app.spawn("hold.using(delay=600).enqueue(); hold.enqueue(); lq.run(threads=1)")
    until(lambda: app.ledger("start"))
    set_clock(+8)
    app.lq.task(name="hold")(lambda: None)
    assert app.lq.run_due() == 0
    assert [job.state for job in app.lq.jobs()] == [State.RUNNING, State.SCHEDULED]


@pytest.mark.parametrize("hours", [-8, 8])
def test_a_delay_counts_from_the_servers_time(lq, set_clock, hours):
    set_clock(hours)
    before = time.time()
    due_at = lq.task(echo).using(delay=600).enqueue(1).info().due_at.timestamp()
    assert before - 5 < due_at - 600 <= time.time()


def test_frozen_time_stays_exact(make_lq):
    with freeze_time("2030-01-01 12:00"):
        job = make_lq().task(echo).enqueue(1)
        assert job.info().enqueued_at == datetime(2030, 1, 1, 12, tzinfo=UTC)
