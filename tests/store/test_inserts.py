"""A single plain job is stored by a shorter way than a batch, which must make no difference."""

from datetime import UTC, datetime

import pytest
from sqlalchemy import select

from litequeue.store.engine.sql import Statement
from litequeue.store.inserts import INLINE
from litequeue.store.schema.tables import jobs

NOW = 1_800_000_000_000_000
_ROWS = Statement(select(*(column for column in jobs.c if column.name not in ("id", "nonce"))))


@pytest.mark.parametrize("text", ["", "x" * (INLINE - 11), "x" * (INLINE - 10)], ids=len)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"priority": 5, "queue": "mail", "namespace": "acme", "meta": {"by": "me"}},
        {"delay": 60, "expires": 30, "retries": 0, "timeout": 2},
        {"at": datetime(2001, 1, 1, tzinfo=UTC), "limit_key": "host"},
    ],
    ids=lambda options: "-".join(options) or "none",
)
def test_a_job_alone_and_a_job_in_a_batch_get_the_same_row_and_count(lq, options, text):
    db = lq._shared.db
    db.now = lambda: NOW

    @lq.task(concurrency=1)
    def work(text: str): ...

    alone = work.using(**options).enqueue(text)
    with lq.batch() as batch:
        batch.add(work.using(**options), text)
    first, second = db.read(lambda tx: tx.all(_ROWS))
    assert first == second
    assert alone.id + 1 == batch.jobs[0].id
    assert alone.info().arguments == {"text": text}
    stats = lq.stats()
    assert (stats.scheduled, stats.ready) == ((2, 0) if "delay" in options else (0, 2))
