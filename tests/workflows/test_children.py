"""`spawn` and `gather`, and what cancel, retry and pruning do to a family."""

from contextlib import contextmanager
from datetime import date

import pytest

from litequeue import Abort, Interrupted, Job, JobFailed, Wait, current_job
from litequeue.store import job_rows, prune
from tests.api.helpers import count_rows, outcomes, prunable, refused, states


def children(lq, job):
    return [lq.job(info.id) for info in reversed(lq.jobs(parent=job.id, limit=1000))]


def prune_all(lq):
    while lq._shared.db.write(lambda tx: prune.prune(tx, prunable(tx))):
        pass


@pytest.fixture
def broken():
    """The arguments with which `fragile` fails."""
    return set()


@pytest.fixture
def fragile(lq, broken, ran):
    @lq.task(name="fragile", retries=0)
    def fragile(n: int) -> date:
        ran.append(n)
        if n in broken:
            raise OSError(f"{n} is broken")
        return date(2030, 1, n)

    return fragile


def test_children_are_spawned_once_and_gathered_typed_and_in_order(frozen, run, flow, fragile, ran):
    def body(job):
        many = job.spawn_all("many", fragile, (n for n in (3, 1, 2) if job.attempt == 1))
        one = job.spawn("one", fragile, 3 + job.attempt)
        if job.attempt == 1:
            raise OSError
        results.append((job.gather([*many, many[0]]), job.gather(one), job.gather([])))

    results, _ = [], flow(body)
    run()
    frozen.tick(3600)
    run()
    days = [date(2030, 1, n) for n in (3, 1, 2, 3, 4)]
    assert (results, ran) == ([(days[:4], days[4], [])], [3, 1, 2, 4])


def test_a_child_takes_the_namespace_and_meta_but_not_the_sequence(lq, flow, echo):
    existing = echo.using(key="k", namespace="acme", delay=60).enqueue()

    def body(job):
        job.spawn("a", echo.using(meta={"b": 3}, queue="q"))
        job.spawn("b", echo.using(namespace="default"))
        assert job.spawn("c", echo.using(key="k", on_duplicate="replace", delay=60)) == existing
        echo.enqueue()

    job = flow(body, namespace="acme", meta={"a": 1, "b": 2}, sequence="s")
    lq.run_due()
    infos = [child.info() for child in children(lq, job)]
    assert [(i.namespace, i.queue, i.meta, i.sequence) for i in infos] == [
        ("acme", "q", {"a": 1, "b": 3}, None),
        ("default", "default", {"a": 1, "b": 2}, None),
    ]


def test_a_gather_gives_the_same_failures_although_those_jobs_were_retried(
    lq, run, flow, fragile, broken
):
    broken.add(2)
    others = [fragile.using(delay=60).enqueue(n) for n in (3, 4)]
    seen = []

    def body(job):
        found = job.gather([*job.spawn_all("c", fragile, [1, 2]), *others], return_errors=True)
        seen.append([found[0], *((e.info.state, e.info.error.type) for e in found[1:])])
        job.receive("go", None)

    job = flow(body)
    run()
    assert job.info().waiting_for == Wait("jobs", tuple(each.id for each in others))
    others[0].cancel()
    others[1].delete()
    run()
    broken.clear()
    for each in (children(lq, job)[1], others[0]):
        each.retry()
    run()
    job.send("go")
    run()
    failures = [("dead", "OSError"), ("cancelled", "Cancelled"), ("cancelled", "Deleted")]
    assert seen == [[date(2030, 1, 1), *failures]] * 2


def test_a_gather_times_out_for_good_and_its_repeat_waits_on(frozen, lq, flow, echo, ran):
    def body(job):
        child = job.spawn("slow", echo.using(delay=20), "done")
        with pytest.raises(TimeoutError):
            job.gather(child, timeout=10)
        return job.gather(child)

    job = flow(body)
    for _ in range(3):
        lq.run_due()
        frozen.tick(10)
    assert job.result(0) == "done"


@pytest.mark.parametrize("retry", ["job", "queue", "selection"])
def test_a_retry_takes_along_the_failed_children_that_were_not_handled(
    lq, run, flow, fragile, broken, ran, retry
):
    broken.update({1, 3})
    elsewhere = fragile.using(queue="children")

    @lq.task(queue="children")
    def middle() -> list[date]:
        return current_job().gather(current_job().spawn_all("leaves", elsewhere, [2, 3]))

    def body(job):
        job.gather(job.spawn("optional", elsewhere, 1), return_errors=True)
        return len(job.gather(job.spawn("middle", middle)))

    job = flow(body)
    run()
    assert (states(job), outcomes(job)) == (["dead"], ["failed"])
    assert "3 is broken" in job.info().error.message
    broken.clear()
    retries = {"job": job.retry, "queue": lq.queue("default").retry_dead}
    retries.get(retry, lq.select(queue="default").retry)()
    run()
    assert (job.result(0), ran) == (2, [1, 2, 3, 3])


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_descendants_are_cancelled_in_chunks_even_below_a_finished_child(
    lq, flow, echo, action, monkeypatch
):
    monkeypatch.setattr(job_rows, "MOST_ROWS", 3)

    @lq.task
    def middle(waits: bool):
        leaves = current_job().spawn_all("leaves", echo.using(delay=60), range(5))
        current_job().gather(leaves if waits else [])

    job = flow(lambda job: (job.spawn_all("m", middle, [True, False]), job.receive("go", None)))
    lq.run_due()
    getattr(job, action)()
    stats = lq.stats()
    assert (stats.scheduled, stats.succeeded, stats.cancelled) == (0, 1, 11 + (action == "cancel"))
    assert lq.run_due() == count_rows(lq, "litequeue_bookmarks") == 0


def test_a_cancelled_workflow_is_resumed_by_a_retry_or_begun_again_by_a_restart(
    lq, flow, echo, ran
):
    lq.queue("later").pause()

    def body(job):
        word = job.receive("word", str)
        return job.gather(job.spawn("child", echo.using(queue="later"), word))

    job = flow(body)
    job.send("word", "one")
    job.send("word", "two")
    lq.run_due()
    job.cancel()
    job.retry()
    assert states(job, *children(lq, job)) == ["ready", "ready"]
    lq.run_due()
    job.retry(restart=True)
    lq.run_due()
    job.cancel()
    job.retry()  # The child from before the restart stays as it is.
    assert states(*children(lq, job)) == ["cancelled", "ready"]
    lq.queue("later").resume()
    lq.run_due()
    assert (job.result(0), ran) == ("two", ["two"])


def test_a_job_that_was_cancelled_spawns_and_gathers_no_more(lq, flow, echo):
    def body(job):
        child = job.spawn("before", echo)
        lq.job(job.id).cancel()
        with pytest.raises(Interrupted):
            job.spawn("after", echo)
        job.gather(child, return_errors=True)

    job = flow(body)
    lq.run_due(raise_errors=False)
    assert states(job, *children(lq, job)) == ["cancelled"] * 2


def test_a_retry_takes_back_the_cancel_of_a_child_that_still_runs(lq, flow):
    @lq.task
    def child() -> int:
        if current_job().attempt == 1:
            job.cancel()
            job.retry()
            current_job().sleep(30)  # Unless the worker is too late to see the cancel.
        return current_job().attempt

    job = flow(lambda job: job.gather(job.spawn("child", child.using(timeout=0.05))))
    lq.run_due(raise_errors=False)
    [running] = children(lq, job)
    running.retry()
    lq.run_due()
    assert job.result(0) == 2


def test_children_go_on_when_their_parent_dies_or_succeeds(lq, run, flow, echo):
    later = echo.using(delay=60)
    flow(lambda job: job.spawn("child", later) and None)
    flow(lambda job: job.spawn("child", later) and 1 / 0, retries=0)
    run()
    prune_all(lq)
    assert sorted(job.state for job in lq.jobs()) == ["dead", *["scheduled"] * 2, "succeeded"]


def test_nothing_is_pruned_that_an_unfinished_or_dead_job_needs(lq, run, flow, echo):
    gathered, blocker, _ = (echo.enqueue(n) for n in range(3))

    def body(job):
        results = job.gather([job.spawn("child", echo, 9), gathered])
        if job.receive("go", bool):
            raise Abort("Not yet.")
        return results

    job = flow(body, after=blocker)
    for message in (None, True):
        if message:
            job.send("go", message)
        run()
        prune_all(lq)
        assert len(lq.jobs()) == 4
    gathered.delete()
    job.retry()
    run()
    assert f"Job {gathered.id} was deleted" in job.info().error.message
    job.delete()
    prune_all(lq)
    tables = ("jobs", "journal", "messages", "kept_results", "dependencies")
    assert [count_rows(lq, f"litequeue_{table}") for table in tables] == [0] * 5


def test_the_plain_deadlocks_raise(lq, flow, echo):
    @lq.task
    def child(parent: Job[None]) -> str:
        job = current_job()
        with refused(ValueError, "its ancestor"):
            job.gather(parent)
        with refused(ValueError, "that of its ancestor"):
            job.spawn("a", echo.using(sequence="s"))
        return "checked"

    def body(job):
        me = lq.job(job.id)
        for match, other in [("itself", me), ("own sequence", later), ("waits for it", dependent)]:
            with refused(ValueError, match):
                job.gather(other)
        with refused(ValueError, "its own"):
            job.spawn("a", echo.using(sequence="s"))
        return job.gather(job.spawn("child", child, me))

    job = flow(body, sequence="s")
    later, dependent = echo.using(sequence="s").enqueue(), echo.using(after=job).enqueue()
    lq.run_due()
    assert job.result(0) == "checked"


@pytest.mark.only("sqlite")
def test_a_job_can_be_an_argument_a_result_and_a_message(lq, echo, tmp_path):
    @lq.task
    def relay(jobs: list[Job[int]], spare: Job[int] | None = None) -> Job[int]:
        job = current_job()

        def make() -> Job[int]:
            return echo.enqueue(3)

        made = job.step("make", make)
        return job.spawn("sum", echo, sum(job.gather([*jobs, made, job.receive("one", Job[int])])))

    job = relay.enqueue([echo.enqueue(1), echo.enqueue(2)])
    lq.run_due()
    job.send("one", echo.enqueue(4))
    lq.run_due()
    assert job.result(0).result(0) == 10
    with type(lq)(tmp_path / "other.db") as other, refused(ValueError, "another value"):
        relay.enqueue([other.task(print, name="p").enqueue()])


@pytest.mark.parametrize("mishap", ["none", "cancel", "decline", "decline and cancel"])
def test_an_order_saga_never_ships_what_it_has_released(lq, run, flow, fragile, broken, mishap):
    done = []
    broken.update({1} if "decline" in mishap else ())

    @contextmanager
    def locked(job):
        job.step("lock", done.append, "lock")
        try:
            yield
        finally:
            job.step("unlock", done.append, "unlock")

    def order(job):
        with locked(job):
            job.step("reserve", done.append, "reserve")
            try:
                job.gather(job.spawn("charge", fragile, 1))
            except JobFailed as error:
                job.step("release", done.append, "release")
                job.receive("noted", None)
                raise Abort("The charge failed.") from error
            job.receive("noted", None)
            job.step("ship", done.append, "ship")

    job = flow(order)
    run()
    broken.clear()
    if "cancel" in mishap:
        job.cancel()
        job.retry()
    job.send("noted")
    run()
    lq.queue("default").retry_dead()  # The charge now succeeds.
    run()
    assert done == ["lock", "reserve", "release" if "decline" in mishap else "ship", "unlock"]
    assert states(job) == ["dead" if "decline" in mishap else "succeeded"]
