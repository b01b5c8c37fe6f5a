"""Each wait, raced against the commit that ends it, and cut off at each of its statements."""

import threading

import pytest

from litequeue import current_job
from litequeue.model.errors import ClaimLost
from litequeue.store import dependencies, finish, job_rows, workers
from tests.api.helpers import states
from tests.faults import tables
from tests.faults.tripwire import Tripwire
from tests.support import WAIT, until


@pytest.fixture
def wire(database, monkeypatch):
    return Tripwire(database, monkeypatch)


@pytest.mark.parametrize("ending", ["message", "cancel", "delete", "deadline"])
def test_what_commits_between_the_look_and_the_outcome_still_wakes_the_job(
    frozen, lq, flow, echo, ending
):
    other = echo.using(delay=3600).enqueue()
    endings = {"message": lambda: job.send("go"), "deadline": lambda: frozen.tick(60)}
    pending = [endings.get(ending) or getattr(other, ending)]

    def body(job):
        try:
            if ending in endings:
                job.receive("go", None, timeout=60)
            else:
                job.gather(other, return_errors=True)
        except TimeoutError:
            pass
        finally:
            while pending:
                pending.pop()()

    job = flow(body)
    assert (lq.run_due(), states(job)) == (2, ["succeeded"])


@pytest.mark.only("postgres")
def test_a_gather_races_its_last_child(make_lq, latch, monkeypatch):
    parents, children = make_lq(), make_lq()
    child = children.task(lambda: latch.hold(), name="child")
    _set_gathered = dependencies._set_gathered

    def finish_the_child_meanwhile(tx, job_id, done, total, before=0):
        if not done:  # The waits are written, and not yet committed.
            latch.open()
            threading.Event().wait(0.3)  # The other worker's turn must not get through.
        _set_gathered(tx, job_id, done, total, before)

    monkeypatch.setattr(dependencies, "_set_gathered", finish_the_child_meanwhile)
    running = child.enqueue()
    children.start()
    latch.entered()
    job = parents.task(lambda: current_job().gather(running), name="parent").enqueue()
    parents.start()
    job.result(10)


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_a_message_in_an_open_transaction_wakes_its_job(lq, flow, database, dialect, end):
    job = flow(lambda job: job.receive("go", int))
    with tables.connect(database) as connection:
        if dialect == "sqlite":
            lq.run_due()
        connection.execute("BEGIN")
        job.send("go", 1, connection=connection)
        if dialect == "postgres":
            assert lq.run_due() == 1  # It does not wait for the sender, nor see the message.
        connection.execute(end)
    lq.run_due()
    assert states(job) == ["succeeded" if end == "COMMIT" else "scheduled"]


def test_no_wake_up_is_lost_among_two_workers_and_a_sender(make_lq):
    def declare(lq):
        child = lq.task(lambda n: n, name="child")

        @lq.task(name="parent")
        def parent() -> int:
            job = current_job()
            total = sum(job.gather(job.spawn_all("children", child, range(3))))
            return total + job.receive("n", int) + job.receive("n", int)

        lq.start(threads=3)
        return parent

    parents = [declare(make_lq(durability="normal", retries=0)) for _ in range(2)]
    jobs = [parents[n % 2].enqueue() for n in range(30)]
    for job in jobs * 2:
        job.send("n", job.id)
    assert [job.result(WAIT) for job in jobs] == [3 + 2 * job.id for job in jobs]


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_each_write_of_a_workflow_is_all_or_nothing(wire, make_lq, frozen, monkeypatch):
    monkeypatch.setattr("litequeue.store.messages.secrets", type("Same", (), {"randbits": int}))
    lq = make_lq(durability="normal")
    child = lq.task(lambda n: n, name="child")

    @lq.task
    def parent() -> list[int]:
        job = current_job()
        return [job.receive("n", int), *job.gather(job.spawn_all("c", child.using(delay=5), [1]))]

    job = parent.enqueue()
    lq.run_due()
    with wire.every_write():
        job.send("n", 7)
    # The claim, taking the message, the spawn, reaching the gather, and being set aside.
    with wire.every_write(changes=5):
        lq.run_due()
    with wire.every_write(changes=2):
        job.cancel()
        job.retry()
    lq.run_due()
    assert job.result(0) == [7, 1]


def test_a_worker_ends_a_cancel_whose_caller_was_cut_off(lq, flow, echo, monkeypatch):
    job = flow(lambda job: job.gather(job.spawn_all("c", echo.using(delay=60), range(9))))
    lq.run_due()
    monkeypatch.setattr(job_rows, "MOST_ROWS", 2)
    with monkeypatch.context() as patch:
        patch.setattr(job_rows, "write_all", lambda db, write_chunk: None)
        job.cancel()
    assert lq.stats().cancelled == 3
    assert (lq.run_due(), lq.stats().cancelled) == (0, 10)


@pytest.mark.parametrize("runner", ["process", "coroutine"])
def test_a_saga_in_a_child_process_or_a_coroutine_survives_a_kill(app, runner):
    app.write(f"""
        lq = LiteQueue(DATABASE)

        @lq.task(process={runner == "process"}, retry_on=OSError)
        def charge(cents: int) -> int:
            note("charge")
            raise ValueError("Declined.")

        @lq.task(name="order", process={runner == "process"})
        async def order() -> None:
            job = current_job()
            await job.astep("reserve", note, "reserve")
            try:
                await job.agather(await job.aspawn("charge", charge, 500))
                await job.astep("ship", note, "ship")
            except JobFailed:
                await job.astep("release", note, "release")
                if job.attempt == 1:
                    note("stuck")
                    await job.asleep(60)
                raise Abort(await job.areceive("reason", str))
            finally:
                await job.astep("close", note, "close")
    """)
    start = "lq.run(threads=1, processes=1, coroutines=4)"
    first = app.spawn(f"order.enqueue(); {start}")
    until(lambda: app.ledger("stuck"))
    first.kill()
    app.spawn(start)
    job = app.lq.job(1)
    until(lambda: job.info().waiting_for)
    job.send("reason", "Declined.")
    until(lambda: job.info().state == "dead")
    assert [word for (word,) in app.ledger()] == ["reserve", "charge", "release", "stuck", "close"]
    assert [each.outcome for each in job.info().history] == ["crashed", "failed"]


@pytest.mark.parametrize("call", ["gather", "step", "receive"])
def test_a_run_whose_job_was_taken_and_pruned_learns_that_and_nothing_wrong(lq, flow, echo, call):
    """As when its worker thaws after another has finished the job."""
    long, seen = "x" * 5000, []
    child = echo.enqueue(long)
    calls = {
        "gather": lambda job: job.gather(child),
        "step": lambda job: job.step("long", lambda: seen.append("ran") or long),
        "receive": lambda job: job.receive("long", str),
    }

    def lose(job):
        db = lq._shared.db
        db.write(lambda tx: finish.recover(tx, *workers.pulses(tx), "Frozen.", frozen=True))
        for each in (lq.job(job.id), child):
            each.delete()

    def body(job):
        job.step("first", int), job.suspend("at once", 0)
        if seen:
            lose(job)
        try:
            seen.append(calls[call](job))
        except Exception as error:
            seen.append(type(error))
        job.receive("again", None)

    job = flow(body)
    job.send("long", long)
    lq.run_due()
    seen[:] = [seen[-1]]
    job.send("again")
    lq.run_due(raise_errors=False)

    assert seen == [long, ClaimLost]
