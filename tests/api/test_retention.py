from datetime import timedelta

import pytest

from litequeue import LiteQueue, current_job
from litequeue.store import prune
from tests.api.helpers import count_rows, refused, states, tidy
from tests.cli.terminal import ok
from tests.support import WAIT, until

YEAR = timedelta(days=365)


def test_only_a_started_worker_prunes_and_only_old_finished_jobs(frozen, lq, echo, fail):
    echo.enqueue(), echo.enqueue().cancel()
    kept = [fail.enqueue(), echo.using(delay=timedelta(days=30)).enqueue()]
    lq.run_due(raise_errors=False)
    frozen.tick(timedelta(days=7, seconds=1))
    kept.append(echo.enqueue())
    assert (lq.run_due(), len(lq.jobs())) == (1, 5)
    tidy(lq)
    assert [job.id for job in lq.jobs()] == [job.id for job in reversed(kept)]
    assert (lq.stats().succeeded, lq.stats().total_succeeded) == (1, 2)


def test_pruning_goes_on_chunk_by_chunk_while_the_worker_runs(make_lq):
    lq, count = make_lq(retention=0), prune.CHUNK + 50
    task = lq.task(abs)
    lq.start()
    with lq.batch() as batch:
        for n in range(count):
            batch.add(task, n)
    until(lambda: lq.stats().total_succeeded == count and not lq.jobs())


def test_a_worker_prunes_its_own_namespace_alone(make_lq):
    lq = make_lq(retention=0)
    task = lq.task(abs)
    foreign, _ = task.enqueue(1), task.using(namespace="a").enqueue(1)
    lq.run_due()
    tidy(make_lq(namespace="a"))
    assert (len(lq.jobs()), states(foreign)) == (1, ["succeeded"])


def test_each_task_has_its_own_retention_whoever_prunes(frozen, make_lq):
    app = make_lq(retention=YEAR)
    app.task(abs, name="invoice").enqueue(1)
    app.task(abs, name="ping", retention=60).enqueue(1)
    app.every(3600, name="tick", retention=60)(lambda: None).enqueue()
    assert app.run_due() == 3
    app.close()
    neighbour = make_lq(retention=0)
    for wait, left in (59, {"invoice", "ping", "tick"}), (30 * 86_400, {"invoice"}), (YEAR, set()):
        frozen.tick(wait)
        tidy(neighbour)
        assert {job.task for job in neighbour.jobs()} == left


def test_jobs_stay_until_a_worker_declares_their_task_by_its_name_or_an_alias(make_lq):
    job = make_lq(retention=0).task(abs, name="old").enqueue(1)
    job.cancel()
    lq = make_lq(retention=0)
    tidy(lq)
    assert states(job) == ["cancelled"]
    lq.start()
    assert lq.wait_idle(WAIT)
    lq.task(abs, name="new", aliases=["old"])
    until(lambda: not lq.jobs())


def test_namespaces_that_share_a_tasks_name_each_have_their_own_retention(frozen, lq, make_lq):
    for namespace, retention in ("long", YEAR), ("short", 60), (None, 86_400):
        each = make_lq(namespace=namespace, retention=retention)
        each.task(abs).enqueue(1)
        each.run_due()
    for wait, left in (61, {"long", "default"}), (86_400, {"long"}):
        frozen.tick(wait)
        tidy(lq)
        assert {job.namespace for job in lq.jobs()} == left


def test_while_live_workers_disagree_the_longer_retention_holds(lq, make_lq):
    careful, hasty = make_lq(retention=YEAR), make_lq(retention=0)
    task = careful.task(abs)
    hasty.task(abs)
    for each in hasty, careful:
        each.start()
    job = task.enqueue(1)
    job.result(WAIT)
    hasty.stop()
    tidy(hasty)  # Though it was the last to start, it leaves the longer one behind.
    careful.stop()
    tidy(lq)
    assert states(job) == ["succeeded"]

    careful.start(), hasty.start()
    careful.stop()  # As at the end of a deploy that shortens it.
    until(lambda: not lq.jobs())


@pytest.mark.only("sqlite")
def test_a_copy_takes_the_retentions_along(make_lq, database, tmp_path):
    with make_lq(retention=0) as lq:
        lq.task(abs).enqueue(1)
        lq.run_due()
    ok("copy", database, tmp_path / "copy.db")
    with LiteQueue(tmp_path / "copy.db") as copy:
        assert len(copy.jobs()) == 1
        tidy(copy)
        assert copy.jobs() == []


@pytest.fixture
def family(make_lq):
    """A waiting root, three generations of finished jobs, and a leaf that waits for a message."""
    lq = make_lq(retention=0)

    @lq.task(name="leaf", retries=0)
    def leaf() -> None:
        assert current_job().receive("go", bool)

    @lq.task(name="link")
    def link(depth: int) -> None:
        job = current_job()
        job.spawn("next", link, depth - 1) if depth else job.spawn("next", leaf)
        job.spawn("aside", lq.task(abs), 1)
        if depth == 3:
            job.receive("never", bool)

    root = link.enqueue(3)
    lq.run_due()
    return lq, root, lq.job(lq.jobs(task="leaf")[0].id)


@pytest.mark.parametrize("dies_first", [False, True])
def test_a_cancel_reaches_a_leaf_through_finished_jobs_past_their_retention(family, dies_first):
    lq, root, leaf = family
    if dies_first:
        leaf.send("go", False)
        lq.run_due(raise_errors=False)
    tidy(lq)
    assert (len(lq.jobs(task="link")), len(lq.jobs())) == (4, 6)  # The root keeps its other child.
    if dies_first:
        leaf.retry()
    root.cancel()
    assert states(leaf) == ["cancelled"]
    tidy(lq)
    assert lq.jobs() == []


def test_deleting_a_finished_job_by_hand_leaves_no_descendant_out_of_reach(family):
    lq, _, leaf = family
    lq.job(lq.jobs(task="link", state="succeeded")[1].id).delete()
    assert states(leaf) == ["cancelled"]


def test_a_finished_child_with_a_longer_retention_does_not_keep_its_parent(make_lq):
    lq = make_lq(retention=0)
    child = lq.task(abs, name="child", retention=YEAR)
    lq.task(lambda: current_job().spawn("it", child, 1) and None, name="parent").enqueue()
    lq.run_due()
    tidy(lq)
    assert [job.task for job in lq.jobs()] == ["child"]


def test_windows_starts_and_activity_are_pruned_once_they_are_of_no_use(frozen, lq):
    lq.task(abs, rate_limit="1/d").using(unique_for=timedelta(days=2)).enqueue(1)
    lq.run_due()
    for days, left in [(0.9, [1, 1, 1]), (0.2, [0, 1, 1]), (1, [0, 0, 1]), (5, [0, 0, 0])]:
        frozen.tick(timedelta(days=days))
        tidy(lq)
        assert [count_rows(lq, f"litequeue_{t}") for t in ("starts", "uniques", "activity")] == left


def test_a_schedule_keeps_its_latest_thousand_dead_runs_however_old(frozen, make_lq):
    lq = make_lq(durability="normal")
    fail = lq.task(lambda: 1 / 0, name="fail", retries=0)
    for name, runs in ("often", 1003), ("seldom", 5):
        lq.schedules.add(name, fail, YEAR, overlap="allow")
        for _ in range(runs):
            lq.schedules.run_now(name)
    lq.run_due(raise_errors=False)
    latest = lq.jobs(limit=1005)
    tidy(lq)
    assert lq.stats().dead == 1008
    frozen.tick(timedelta(days=8))
    tidy(lq)
    assert lq.jobs(limit=2000) == latest


@pytest.mark.only("sqlite")
def test_a_backup_taken_while_jobs_run_is_a_working_queue(lq, echo, latch, tmp_path):
    running, waiting = lq.task(latch.hold, name="hold").enqueue(), echo.enqueue()
    lq.start(threads=1)
    latch.entered()
    lq.backup(tmp_path / "new/copy.db")
    with LiteQueue(tmp_path / "new/copy.db") as copy:
        assert copy.jobs() == [waiting.info(), running.info()]
        copy.task(lambda: None, name="hold")
        assert copy.run_due() == 1


@pytest.mark.only("sqlite")
def test_a_backup_overwrites_nothing(lq, database):
    with refused(ValueError, "exists already"):
        lq.backup(database)
    with refused(TypeError, "path"):
        lq.backup(None)
