"""`lq.select` and `purge` on workflows and sequences, with a worker at work between the chunks."""

import pytest

from litequeue import Job, current_job
from litequeue.api.inspector import Inspector
from litequeue.store import job_rows
from tests.api.helpers import states


@pytest.fixture(autouse=True)
def a_worker_runs_after_each_job(run, monkeypatch):
    def write_all(db, write_chunk):
        more = True
        while more:
            more = write_chunk()
            run()

    monkeypatch.setattr(job_rows, "MOST_ROWS", 1)
    monkeypatch.setattr(job_rows, "write_all", write_all)


@pytest.fixture
def stuck(lq):
    """A job that waits for ever."""
    return lq.task(lambda n: current_job().receive("never", None), name="stuck")


@pytest.mark.parametrize("action", ["cancel", "delete", "purge"])
@pytest.mark.parametrize("start", ["spawn", "enqueue"])
def test_no_workflow_goes_on_because_the_jobs_that_it_gathers_went_first(
    lq, run, flow, stuck, echo, ran, action, start
):
    def enqueue() -> list[Job[None]]:
        return [stuck.enqueue(n) for n in range(2)]

    def body(job):
        spawns = start == "spawn"
        others = job.spawn_all("each", stuck, range(2)) if spawns else job.step("each", enqueue)
        job.gather(others, return_errors=True)
        ran.append("went on")

    flow(body, sequence="s")
    echo.using(sequence="s").enqueue("next in the sequence")
    run()
    acted_on = getattr(lq.queue("default") if action == "purge" else lq.select(), action)()
    assert ran == []
    assert {job.state for job in lq.jobs()} <= {"cancelled"}
    if action != "purge":
        assert (acted_on, len(lq.jobs())) == (4, 4 if action == "cancel" else 0)


def test_a_retry_counts_the_selected_children_that_their_parent_took_along(lq, run, flow, fail):
    job = flow(lambda job: job.gather(job.spawn_all("each", fail.using(queue="q"), ["a", "b"])))
    run()
    lq.queue("q").pause()
    assert lq.select(state="dead").retry() == 3
    assert (states(job), lq.stats().dead) == (["scheduled"], 0)


@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_a_preview_counts_the_descendants_and_what_runs_after_them(lq, run, flow, echo, action):
    @lq.task
    def middle() -> None:
        leaf = current_job().spawn("leaf", echo.using(delay=60))
        echo.using(after=leaf).enqueue()

    def body(job):
        job.spawn("middle", middle)
        job.receive("never", None)

    flow(body, sequence="s", key="k")
    follower = echo.using(sequence="s", delay=60).enqueue()
    run()
    assert Inspector(lq).preview(lq.select(key="k"), action).also_cancelled == 2
    assert getattr(lq.select(key="k"), action)() == 1
    assert (lq.stats().cancelled, states(follower)) == (2 + (action == "cancel"), ["scheduled"])
