"""Real processes die, and their jobs go on."""

import time

import pytest

from tests.support import WAIT, until
from tests.worker.helpers import db_of, kill, outcomes, reaches

SERVE = "lq.start(threads=4); note('up', os.getpid()); time.sleep(600)"
SLEEPER = """
    lq = LiteQueue(DATABASE)

    @lq.task(name="work")
    def work():
        note("started")
        time.sleep(600)
"""


@pytest.mark.cold_start
def test_a_restart_after_kill_9_reruns_the_interrupted_jobs_first_and_within_two_seconds(app):
    app.write("""
        lq = LiteQueue(DATABASE)

        @lq.task
        def work(n: int):
            if n >= 8 and not (HERE / "restarted").exists():
                note("stuck", n)
                time.sleep(600)
            time.sleep(0.01)  # Too long to be claimed ahead, so only running jobs are interrupted.
            note("done", n, time.time())
    """)
    first = app.spawn("for n in range(30): work.enqueue(n)\n" + SERVE)
    until(lambda: len(app.ledger("stuck")) == 4 and app.lq.stats().succeeded == 8)
    kill(first)
    app.raise_flag("restarted")

    restarted_at = app.run("print(time.time()); lq.start(threads=1); assert lq.wait_idle(30)")

    done = [(int(n), float(at)) for _, n, at in app.ledger("done")]
    order = [n for n, _ in done]
    assert sorted(order) == list(range(30))
    assert max(at for n, at in done if n < 12) - float(restarted_at) < 2
    # Where an owner has a moment to win its lock back, other jobs use that moment.
    if not db_of(app.lq).concurrent:
        assert order[8:] == list(range(8, 30))
    assert app.lq.stats().succeeded == 30
    for job in app.lq.jobs():
        expected = ["crashed"] if 8 <= job.arguments["n"] < 12 else []
        assert [attempt.outcome for attempt in job.history] == expected


def test_a_crash_spends_no_retry(app):
    app.write("""
        lq = LiteQueue(DATABASE)

        @lq.task(retries=0)
        def work():
            if current_job().attempt == 1:
                os._exit(1)
    """)
    assert app.spawn("work.enqueue(); lq.run_due()").wait(WAIT) == 1

    assert app.run("print(lq.run_due())") == "1\n"

    [job] = app.lq.jobs()
    assert (job.state, job.attempt, app.lq.stats().total_failed) == ("succeeded", 2, 1)


@pytest.mark.timeout(300)
@pytest.mark.cold_start
def test_jobs_that_kill_their_process_die_after_five_crashes_and_their_neighbour_succeeds(app):
    app.write("""
        lq = LiteQueue()

        @lq.task
        def killer():
            os._exit(1)

        @lq.task
        def healthy():
            # So slow that it is caught in the crash of any job that is started beside it.
            while lq.stats().running > 1:
                time.sleep(0.01)

        def restart():
            lq.open(DATABASE).start(threads=4)
            os._exit(0 if lq.wait_idle(30) else 2)

        def survives():
            status = exit_code_of(restart)
            assert status in (0, 1)
            return status == 0
    """)
    script = """
        with lq.open(DATABASE):
            healthy.enqueue()
        crashes = 0
        for _ in range(3):
            with lq.open(DATABASE):
                killer.enqueue()
            while crashes < 20 and not survives():
                crashes += 1
        print(crashes)
    """
    crashes = app.run(script, timeout=250)

    *killers, healthy = app.lq.jobs()
    assert int(crashes) == 15
    for killer in killers:
        assert killer.state == "dead"
        assert [attempt.outcome for attempt in killer.history] == ["crashed"] * 5
    assert healthy.state == "succeeded"
    assert healthy.history[0].outcome == "crashed"


def test_a_survivor_gets_a_killed_owners_slot_within_two_seconds_and_never_shares_it(app):
    app.write("""
        lq = LiteQueue(DATABASE)

        @lq.task(concurrency=1)
        def work(n: int):
            note("run", "in", os.getpid(), time.time())
            wait_for("go")
            note("run", "out", os.getpid(), time.time())
    """)
    owner = app.spawn("for n in range(3): work.enqueue(n)\n" + SERVE)
    until(lambda: app.ledger("run"))
    app.spawn("lq.start(threads=4); lq.wait_idle(); note('looked'); time.sleep(600)")
    until(lambda: app.ledger("looked"))
    assert len(app.ledger("run")) == 1

    kill(owner)
    killed_at = time.time()
    app.raise_flag("go")

    until(lambda: app.lq.stats().succeeded == 3)
    runs = app.ledger("run")[1:]
    assert [line[1] for line in runs] == ["in", "out"] * 3
    assert float(runs[0][3]) - killed_at < 2


def test_a_cancelled_job_whose_process_is_killed_ends_cancelled_and_frees_its_key(app):
    app.write(SLEEPER)
    owner = app.spawn("work.using(key='k').enqueue()\n" + SERVE)
    until(lambda: app.ledger("started"))
    job = app.lq.job(app.lq.jobs()[0].id)
    assert job.cancel()
    kill(owner)

    runs = []
    work = app.lq.task(lambda: runs.append(None), name="work")
    app.lq.start()

    reaches(job, "cancelled")
    assert app.lq.wait_idle(WAIT)
    assert runs == []
    assert work.using(key="k").enqueue().id != job.id


@pytest.mark.parametrize("ending", ["assert not lq.stop(timeout=0.1)", "pass"])
def test_a_process_exits_past_a_sleeping_handler_whose_job_keeps_all_its_retries(app, ending):
    app.write("""
        lq = LiteQueue(DATABASE)

        @lq.task(name="work", retries=0)
        def work():
            (HERE / "started").touch()
            time.sleep(1000)
    """)
    app.run(f"work.enqueue(); lq.start(); wait_for('started'); {ending}")

    app.lq.task(lambda: "again", name="work", retries=0)
    app.lq.start()

    job = app.lq.job(app.lq.jobs()[0].id)
    assert job.result(WAIT) == "again"
    assert outcomes(job) == ["interrupted"]
    assert app.lq.stats().total_failed == 0


@pytest.mark.only("sqlite")
def test_a_job_whose_crash_cannot_be_recorded_does_not_hold_up_its_neighbours(app):
    app.write(SLEEPER)
    owner = app.spawn("for _ in range(3): work.enqueue()\n" + SERVE)
    until(lambda: len(app.ledger("started")) == 3)
    kill(owner)
    refusal = """
        CREATE TRIGGER refuse BEFORE INSERT ON litequeue_attempts WHEN new.job = 2
        BEGIN SELECT RAISE(ABORT, 'refused by a trigger'); END
    """
    db_of(app.lq).write(lambda tx: tx.cursor.execute(refusal))

    app.lq.task(lambda: "again", name="work")
    app.lq.start()

    assert [app.lq.job(n).result(WAIT) for n in (1, 3)] == ["again"] * 2
    assert "refused by a trigger" in until(lambda: app.lq.health().last_error)
    db_of(app.lq).write(lambda tx: tx.cursor.execute("DROP TRIGGER refuse"))
    assert app.lq.job(2).result(WAIT) == "again"
