import random
from datetime import timedelta

import pytest
from freezegun import freeze_time

from litequeue.store.queries import search, stats


@pytest.mark.parametrize("priorities", [1, 4])
def test_paging_through_ready_jobs_agrees_with_a_plain_filter(lq, monkeypatch, priorities):
    monkeypatch.setattr(search, "_FIRST_SLICE", 5)
    task, chance = lq.task(lambda: None, name="task"), random.Random(priorities)
    with lq.batch() as batch:
        for number in range(400):
            delay = 3600 if number > 380 or chance.random() < 0.2 else 0
            batch.add(task.using(delay=delay, priority=chance.randrange(priorities)))
    found, before = [], None
    while page := lq.jobs(state="ready", before_id=before, limit=17):
        found += page
        before = page[-1].id
    assert found == [job for job in lq.jobs(limit=400) if job.state == "ready"]
    assert len(found) > 250


@pytest.mark.parametrize("filters", [{}, {"task": "task"}, {"state": "ready"}])
def test_since_finds_an_old_job_that_was_replaced_behind_many_newer_ones(lq, monkeypatch, filters):
    monkeypatch.setattr(search, "_FIRST_SLICE", 5)
    task = lq.task(lambda n=0: None, name="task")
    old = task.using(key="k").enqueue()
    with lq.batch() as batch:
        for _ in range(30):
            batch.add(task)
    since = batch.jobs[-1].info().enqueued_at + timedelta(microseconds=1)
    with freeze_time(since + timedelta(seconds=1)):
        task.using(key="k", on_duplicate="replace").enqueue(1)
        assert [job.id for job in lq.jobs(since=since, limit=3, **filters)] == [old.id]
        assert lq.select(since=since, **filters).count() == 1


def test_a_job_that_starts_during_a_search_is_still_found(lq, make_lq, monkeypatch):
    worker, common = make_lq(), lq.task(lambda: None, name="common")
    rare = worker.task(lambda: None, name="rare").enqueue()
    for _ in range(10):
        common.enqueue()
    counts, ran = stats.counts_by_lane, []

    def count_then_run(tx, lane_ids):
        found = counts(tx, lane_ids)
        if not ran:
            ran.append(None)
            ran.append(worker.run_due())
        return found

    monkeypatch.setattr(stats, "counts_by_lane", count_then_run)
    assert lq.select(task="rare").count() == 1
    assert rare.info().state == "succeeded"
