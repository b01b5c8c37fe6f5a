import random

import pytest

from litequeue.store.reads import plain_listing


@pytest.mark.parametrize("priorities", [1, 4])
def test_paging_through_ready_jobs_agrees_with_a_plain_filter(lq, monkeypatch, priorities):
    monkeypatch.setattr(plain_listing, "_WINDOW", 5)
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
