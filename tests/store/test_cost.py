"""Cost follows the work, and no transaction of upkeep grows with it. It is counted, not timed."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from litequeue import Abort, current_job
from litequeue.model.options import Scope
from litequeue.store import cascades, claim, job_rows, lanes, prune
from litequeue.store.engine.database import Database
from tests.api.helpers import count_rows, execute, prunable, refused, states
from tests.cold import KILLED
from tests.faults import tables
from tests.support import WAIT, until

ROWS, BYTES = 10, 50_000
LARGE = "x" * 20_000


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(job_rows, "MOST_ROWS", ROWS)
    monkeypatch.setattr(job_rows, "MOST_BYTES", BYTES)
    monkeypatch.setattr(cascades, "_LINK_COST", 1)


@pytest.fixture
def lq(make_lq):
    return make_lq(durability="normal")


@pytest.fixture
def echo(lq):
    return lq.task(lambda value=None: value, name="echo")


@pytest.fixture
def in_chunks(small_chunks, lq, database, monkeypatch):
    """Fails if one write in its block changes or deletes more than a chunk of a table."""

    def snapshot(tx):
        rows = {}
        for name in ("jobs", "payloads", "journal", "dependencies"):
            cursor = tx.cursor.execute(f"SELECT * FROM litequeue_{name}")
            rows[name] = set(cursor.fetchall())
        return rows

    @contextmanager
    def watch():
        write, sizes = Database.write, []

        def watched(db, work, *args, **kwargs):
            def compare(tx):
                before, result, after = snapshot(tx), work(tx), snapshot(tx)
                for name in before:
                    gone = before[name] - after[name]
                    text = sum(len(v) for row in gone for v in row if isinstance(v, str))
                    sizes.append((len(gone), text))
                return result

            return write(db, compare, *args, **kwargs)

        with monkeypatch.context() as patch:
            patch.setattr(Database, "write", watched)
            yield
        # A turn can finish a job, free a chunk of its dependents, and then go on with the next.
        assert 0 < max(rows for rows, _ in sizes) <= 1 + 2 * ROWS
        assert max(text for _, text in sizes) <= BYTES + len(LARGE) + 1000
        with tables.connect(database) as connection:
            tables.check_bookkeeping(tables.dump(connection))

    return watch


def add(lq, task, count, *args):
    with lq.batch() as batch:
        for _ in range(count):
            batch.add(task, *args)
    return batch.jobs


def chain(task, head, count):
    for _ in range(count):
        head = task.using(after=head).enqueue()


def repeat(lq, work):
    while lq._shared.db.write(work):
        pass


def instructions(lq, action):
    """How many steps SQLite's writer takes."""
    counted = []
    connection = lq._shared.db.write(lambda tx: tx.cursor.connection)
    connection.set_progress_handler(lambda: counted.append(1), 10)
    action()
    connection.set_progress_handler(None, 1)
    return len(counted)


@pytest.mark.only("sqlite")
def test_a_key_costs_the_same_however_many_namespaces_use_it(lq, echo):
    def cost(tenants):
        with lq.batch() as batch:
            for tenant in tenants:
                batch.add(echo.using(key="k", namespace=f"t{tenant}"))

    first, _, last = (
        instructions(lq, lambda each=each: cost(each))
        for each in (range(50), range(50, 500), range(500, 550))
    )
    assert last < 1.5 * first


def test_a_key_that_many_namespaces_use_is_still_held_in_each(lq, echo):
    tasks = [echo.using(key="k", on_duplicate="keep", namespace=f"t{n}") for n in range(12)]
    jobs = [task.enqueue() for task in tasks]
    assert [task.using(queue="other").enqueue() for task in tasks] == jobs
    assert len(set(jobs)) == 12


@pytest.mark.only("sqlite")
def test_a_step_costs_the_same_however_many_came_before(lq):
    def take(numbers):
        return instructions(lq, lambda: [current_job().step(f"s{n}", int) for n in numbers])

    @lq.task
    def work():
        return [take(each) for each in (range(50), range(50, 500), range(500, 550))]

    job = work.enqueue()
    lq.run_due()
    first, _, last = job.result()
    assert last < 1.5 * first
    assert job.info().steps == tuple(f"s{n}" for n in range(550))


@pytest.mark.parametrize("how", ["prune", "purge"])
def test_large_arguments_results_and_steps_are_deleted_in_chunks(lq, echo, in_chunks, how):
    @lq.task
    def stepper(count, size):
        for n in range(count):
            current_job().step(f"s{n}", lambda: "x" * size)

    add(lq, echo, 8, LARGE), stepper.enqueue(8, len(LARGE)), stepper.enqueue(35, 1)
    lq.run_due()
    with in_chunks():
        if how == "prune":
            repeat(lq, lambda tx: prune.prune(tx, prunable(tx)))
        else:
            assert lq.queue("default").purge(state="succeeded") == 10
    left = [count_rows(lq, f"litequeue_{t}") for t in ("jobs", "payloads", "journal", "bookmarks")]
    assert left == [0] * 4


@pytest.mark.only("sqlite")
def test_pruning_does_not_hold_the_write_lock_to_step_over_jobs_that_are_needed(lq, echo):
    @lq.task
    def parent(count):
        current_job().spawn_all("children", echo, range(count))
        current_job().receive("go", bool)

    def cost(children):
        parent.enqueue(children)
        lq.run_due()
        found = lq._shared.db.read(prunable)
        return instructions(lq, lambda: repeat(lq, lambda tx: prune.prune(tx, found)))

    few, many = cost(10), cost(500)
    assert many < 1.5 * few
    assert lq.stats().succeeded == 510


def test_a_job_that_is_needed_again_since_it_was_found_is_not_pruned(lq, echo):
    old = echo.enqueue()
    lq.run_due()
    found = lq._shared.db.read(prunable)
    echo.using(after=old).enqueue()
    repeat(lq, lambda tx: prune.prune(tx, found))
    assert (found.ids, states(old)) == ([old.id], ["succeeded"])


def test_a_dead_workers_jobs_are_taken_back_in_chunks(lq, echo, in_chunks):
    add(lq, echo.using(queue="later"), 45)
    lq.queue("later").pause()

    def claim_for_nobody(tx):
        [(lane_id, lane)] = lanes.in_scope(tx, Scope()).items()
        claim.grant(tx, 7, claim.candidates(tx, lane_id, lane, 1, 0, 45))

    lq._shared.db.write(claim_for_nobody)
    with in_chunks():
        lq.run_due()
    assert [job.history[0].outcome for job in lq.jobs()] == ["crashed"] * 45


def test_a_new_worker_looks_again_at_more_gates_than_one_chunk_has(small_chunks, make_lq, lq):
    with make_lq() as old:
        limited = old.task(lambda: None, name="limited", rate_limit="1/d")
        for key in range(35):
            add(old, limited.using(limit_key=f"k{key}"), 2)
        assert old.run_due() == 35
    lq.task(lambda: None, name="limited", rate_limit="2/d")
    assert lq.run_due() == 35


def test_jobs_with_large_errors_are_retried_promoted_and_expired_in_chunks(lq, echo, in_chunks):
    @lq.task
    def fail():
        raise Abort("Planned.")

    add(lq, fail, 8)
    lq.run_due(raise_errors=False)
    add(lq, echo.using(delay=3600), 8)
    add(lq, echo.using(at=datetime.now(UTC) - timedelta(hours=1), expires=1), 8)
    execute(lq, f"UPDATE litequeue_jobs SET error = '{LARGE}', due_at = 0")
    with in_chunks():
        assert lq.queue("default").retry_dead() == 8
        repeat(lq, claim.promote)
        repeat(lq, claim.expire)
    assert (lq.stats().ready, lq.stats().cancelled) == (16, 8)
    assert lq._shared.db.read(claim.upcoming).due_at is None


@pytest.mark.parametrize("act", ["cancel", "delete"])
def test_a_wide_and_deep_cascade_ends_in_chunks_without_a_worker(lq, echo, in_chunks, act):
    head = echo.enqueue()
    wide = add(lq, echo.using(after=head), 35)
    add(lq, echo.using(after=wide[12:14]), 25)
    chain(echo, wide[-1], 25)
    with in_chunks():
        getattr(head, act)()
    assert (lq.stats().cancelled, lq.stats().scheduled) == (85 + (act == "cancel"), 0)
    assert f"Job {head.id}, which" in wide[-1].info().error.message
    assert count_rows(lq, "litequeue_bookmarks") == 0


def test_many_dependents_are_freed_in_chunks_and_all_run(lq, echo, in_chunks):
    lq.queue("later").pause()
    add(lq, echo.using(after=echo.enqueue(), queue="later"), 45)
    with in_chunks():
        lq.start()
        until(lambda: lq.stats(queue="later").ready == 45)
        lq.stop()
    lq.queue("later").resume()
    assert lq.run_due() == 45


def test_run_due_runs_every_dependent_of_a_long_cascade(small_chunks, lq, echo):
    add(lq, echo.using(after=echo.enqueue()), 45)
    assert lq.run_due() == 46


def test_a_purge_leaves_none_of_its_jobs_behind_as_cancelled(lq, echo, in_chunks):
    other = lq.task(lambda: None, name="other")
    replaced = other.using(key="k", on_duplicate="replace")
    replaced.enqueue()
    middle = echo.using(after=echo.enqueue()).enqueue()
    add(lq, other.using(after=middle), 25)
    replaced.using(after=add(lq, echo.using(after=middle), 25)[-1]).enqueue()
    with in_chunks():
        assert lq.queue("default").purge() == 53
    assert lq.jobs() == []


def test_dependents_run_even_if_their_blocker_is_deleted_halfway_through_freeing_them(
    small_chunks, lq, echo, monkeypatch
):
    head = echo.enqueue()
    add(lq, echo.using(after=head, queue="later"), 45)
    lq.queue("later").pause()
    with monkeypatch.context() as patch:
        patch.setattr(cascades, "go_on", lambda tx: False)
        lq.run_due()
    head.delete()
    assert 0 < lq.stats().scheduled < 45
    repeat(lq, cascades.go_on)
    assert lq.stats().ready == 45


@pytest.mark.parametrize("then", ["retry", "cancel", "work"])
def test_a_cancel_that_is_killed_halfway_dooms_them_all(app, lq, echo, then):
    head = echo.enqueue()
    add(lq, echo.using(after=head), 45)
    app.write("")
    process = app.spawn(f"""
        from litequeue.store import cascades, job_rows
        job_rows.MOST_ROWS = {ROWS}
        cascades.go_on_with_dependents = lambda *given: os.kill(os.getpid(), 9)
        LiteQueue(DATABASE).job({head.id}).cancel()
    """)
    process.communicate(timeout=WAIT)
    assert (process.returncode, lq.stats().cancelled) == (KILLED, 1 + ROWS)
    if then == "work":
        lq.run_due()
    else:
        getattr(head, then)()
    assert lq.stats().cancelled == 45 + (then != "retry")
    assert lq.run_due() == (then == "retry")


@pytest.mark.only("sqlite")
def test_a_retry_does_not_overtake_a_cascade_that_has_just_begun(
    small_chunks, lq, echo, monkeypatch
):
    head = echo.enqueue()
    add(lq, echo.using(after=head), 15)
    monkeypatch.setattr(cascades, "finish_cancelling", lambda db: None)
    head.cancel()
    with refused(ValueError, "still being cancelled"):
        head.retry()


@pytest.mark.only("postgres")
def test_a_dependent_in_a_callers_transaction_does_not_stop_the_worker(
    small_chunks, lq, echo, database
):
    head = echo.using(delay=3600).enqueue()
    add(lq, echo.using(after=head), 15)
    keyed = echo.using(key="k", on_duplicate="replace")
    last = keyed.using(after=head).enqueue()
    repeat(lq, cascades.go_on)
    with psycopg.connect(database.replace("+psycopg", "")) as connection:
        keyed.using(connection=connection).enqueue()
        head.retry()
        lq.start()
        until(lambda: lq.stats().succeeded == 16)
        echo.enqueue().result(WAIT)
        assert states(last) == ["scheduled"]
        connection.rollback()
    last.result(WAIT)
