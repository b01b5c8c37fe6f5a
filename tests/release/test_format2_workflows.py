"""Workflows that were waiting in format 2 go on where they were, and repeat nothing."""

from datetime import timedelta
from types import SimpleNamespace

import pytest
from freezegun import freeze_time

from litequeue import LiteQueue
from tests.release import format2_workflows, samples
from tests.release.format2_workflows import CENTURY, HOUR, LONG


@pytest.fixture
def old(database):
    """The sample's application, ten minutes on. `job` has its jobs by their keys."""
    with LiteQueue(samples.restore("format2_workflows", database), retention=CENTURY) as lq:
        app = format2_workflows.declare(lq)
        job = {each.key: lq.job(each.id) for each in lq.jobs() if each.key}
        with freeze_time(lq.job(1).info().enqueued_at + timedelta(minutes=10)) as clock:
            yield SimpleNamespace(lq=lq, app=app, job=job, clock=clock)


def test_each_says_what_it_waits_for(old):
    waits = {key: job.info().waiting_for for key, job in old.job.items()}
    kinds = {key: waits[key].kind for key in ("suspend", "receive", "gather", "borrowed")}
    assert kinds == {"suspend": "time", "receive": "message", "gather": "jobs", "borrowed": "jobs"}
    assert (waits["suspend"].name, waits["receive"].name) == ("night: long", "word")
    assert waits["borrowed"].job_ids == (2,)
    assert old.job["gather"].info().steps == ("first", "none", "rest")
    states = [old.job[key].info().state for key in ("woken", "dead", "cancelled", "succeeded")]
    assert states == ["ready", "dead", "cancelled", "succeeded"]


def test_only_the_one_that_was_woken_runs_at_once(old):
    before = old.lq.stats().succeeded
    old.lq.run_due()
    assert old.job["woken"].result(0) == ["early"]
    assert (old.lq.stats().succeeded, old.app.called) == (before + 1, [])


def test_a_pause_reaches_their_children_and_a_resume_leaves_all_as_it_was(old):
    def waits():
        return {each.id: (each.state, each.waiting_for, each.due_at) for each in old.lq.jobs()}

    before, parent = waits(), old.job["gather"]
    assert parent.pause()
    children = {each.state for each in old.lq.jobs(parent=parent.id)}
    assert "paused" in children
    assert children <= {"paused", "succeeded"}
    old.lq.select().pause()
    assert old.lq.run_due() == 0
    old.lq.select().resume()
    assert waits() == before


def test_all_finish_and_none_repeats_a_step_or_a_child(old):
    for key in ("receive", "receive in time", "receive again", "timed out", "handled", "values"):
        old.job[key].send("word", "new")
    for key in ("dead", "cancelled"):
        old.job[key].retry()
    old.lq.queue("held").resume()
    old.lq.run_due()
    old.clock.tick(HOUR)
    old.lq.run_due()
    lookalikes = [{"spawned": [1, 2]}, LONG, {"spawned": []}, {"spawned": [1], "by": "hand"}]
    assert {key: job.result(0) for key, job in old.job.items()} == {
        "shared": 10,
        "suspend": "rested",
        "receive": ["new"],
        "receive in time": ["new"],
        "receive too late": ["silence"],
        "receive again": ["one", "two", "new"],
        "timed out": ["silence", "new"],
        "succeeded": ["done"],
        "gather": [2, 2, 4, 6],
        "gather too late": None,
        "handled": "negative new",
        "dead": 8,
        "borrowed": 10,
        "values": [*lookalikes, LONG, "new"],
        "woken": ["early"],
        "cancelled": [2, 2, 4, 6],
        "note": "Europe/Berlin",
        "checksum": "Europe/Berlin",
        "checksum of a payload": "Europe/Berlin",
    }
    assert sorted(old.app.called) == [*["double 2"] * 2, *["double 3"] * 2, "double 5", "get up"]


def test_a_wake_up_continues_the_same_attempt(old):
    keys = ("suspend", "receive too late", "gather too late", "woken")
    old.clock.tick(HOUR)
    old.lq.run_due()
    infos = [old.job[key].info() for key in keys]
    assert [(info.state, info.attempt) for info in infos] == [("succeeded", 1)] * len(keys)


def test_the_id_of_a_deleted_job_is_not_given_again(old):
    highest = old.lq.jobs(limit=1)[0].id
    assert old.app.double.enqueue(1).id == highest + 2
