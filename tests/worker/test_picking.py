"""The heap's order and the picker's choices, in transactions that claim nothing."""

from types import SimpleNamespace

import pytest

from litequeue.model.limits import in_force
from litequeue.store import claim
from litequeue.store.workers import Profile
from litequeue.worker.dispatch.heap import Heads, Walk
from litequeue.worker.dispatch.in_flight import NewerJobs, RunTimes
from litequeue.worker.dispatch.picker import Picked, Picker
from litequeue.worker.pools import Pools, ThreadPool
from tests.worker.helpers import db_of


@pytest.fixture
def jobs(lq):
    """Ids by name. In the order of claiming, they are b0, a1, a2, b3, a4, b5."""
    tasks = {name: lq.task(lambda: None, name=name) for name in "ab"}
    names = ["a1", "a2", "b3", "a4", "b5", "b0"]
    return {
        tasks[name[0]]
        .using(queue=f"q{int(name[1]) % 2}", priority=int(name == "b0"))
        .enqueue()
        .id: name
        for name in names
    }


def walk(lq, jobs, act=lambda walk, name: None, wanted=lambda lane: 1):
    def work(tx):
        heads = Heads.of(claim.heads(tx))
        before = {group: heap.copy() for group, heap in heads.by_group.items()}
        walk, names = Walk(heads, claim.LaneReader(tx, 1), wanted), []
        for job in walk:
            names.append(jobs[job.id])
            act(walk, names[-1])
        assert heads.by_group == before
        return " ".join(names), walk.heads_after()

    return db_of(lq).write(work)


def test_a_walk_merges_all_lanes_by_priority_and_then_by_age(lq, jobs):
    names, heads = walk(lq, jobs)
    assert (names, heads.by_group) == ("b0 a1 a2 b3 a4 b5", {})


def test_a_closed_group_is_stepped_over_and_kept_for_the_next_walk(lq, jobs):
    names, heads = walk(lq, jobs, lambda walk, name: name == "a1" and walk.close_group())
    assert names == "b0 a1 b3 b5"
    assert [jobs[job_id] for *_, job_id, _ in sorted(heads.by_group["a", 0])] == ["a1", "a2"]


def test_a_task_that_is_not_wanted_is_never_read(lq, jobs):
    assert walk(lq, jobs, wanted=lambda lane: lane.task == "a")[0] == "a1 a2 a4"


def test_a_walk_that_leaves_a_job_behind_has_the_heads_read_again(lq, jobs):
    assert walk(lq, jobs, lambda walk, name: name == "a2" and walk.close_lane()) == (
        "b0 a1 a2 b3 b5",
        None,
    )


def pick(lq, size, crashed_before=()):
    registry = lq._shared.registry
    profile = Profile("host", 1, size, 0, None, None, frozenset(registry.handlers))
    in_flight = SimpleNamespace(
        pools=Pools(ThreadPool(None, None, size)),
        worker=None,
        run_times=RunTimes(),
        newer_jobs=NewerJobs(),
        crashed_before=[SimpleNamespace(crashes=each) for each in crashed_before],
        busy=set(crashed_before),
    )
    limits = in_force(profile.tasks, {}, registry.caps(), {})
    attempts, picked = db_of(lq).write(
        lambda tx: Picker(tx, registry, profile, in_flight, limits).pick(Picked())
    )
    return [attempt.claim.id for attempt in attempts], picked


def test_the_picker_fills_the_free_slots_with_the_best_jobs(lq, jobs):
    assert [jobs[each] for each in pick(lq, 3)[0]] == ["b0", "a1", "a2"]


def test_the_picker_goes_past_a_full_limit_and_says_that_it_holds_jobs_back(lq):
    limited = lq.task(lambda: None, name="limited", concurrency=1)
    plain = lq.task(lambda: None, name="plain")
    ids = [task.enqueue().id for task in (limited, limited, plain)]

    chosen, picked = pick(lq, 3)

    assert (chosen, picked.limited) == ([ids[0], ids[2]], True)


@pytest.mark.parametrize(
    ("waiting", "running", "expected"),
    [
        ([2, 2, 0], [], [0, 2]),
        ([2, 0], [2], [1]),
        ([4, 0], [], [0]),
        ([4, 0], [1], []),
        ([0], [4], []),
    ],
)
def test_the_picker_takes_one_suspect_at_a_time_and_the_worst_alone(lq, waiting, running, expected):
    work = lq.task(lambda: None, name="work")
    ids = [work.enqueue().id for _ in waiting]
    for job_id, crashes in zip(ids, waiting, strict=True):
        change = f"UPDATE litequeue_jobs SET crashes = {crashes} WHERE id = {job_id}"
        db_of(lq).write(lambda tx, change=change: tx.cursor.execute(change))

    assert pick(lq, 3, running)[0] == [ids[each] for each in expected]
