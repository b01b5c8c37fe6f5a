"""Every release opens a format-3 database, or a copy of it, and goes on with all that it holds."""

import pytest

from litequeue import InvalidArguments, LiteQueue
from litequeue.store.copy import copy_queue
from tests.release import format3, samples, test_format2


def finish(database):
    test_format2.finish(database)
    with LiteQueue(database, namespace="three") as lq:
        with pytest.raises(InvalidArguments):
            lq.named("fetch").enqueue(address="b")
        app = format3.declare(lq)
        held, paying, upload, later = (
            lq.job(lq.jobs(key=key)[0].id) for key in ("held", "pay", "upload", "later")
        )
        [signing] = lq.jobs(parent=paying.id)
        assert (paying.info().state, signing.state) == ("paused", "paused")
        info = held.info()
        assert (info.priority, info.progress.done) == (5, 40)
        assert info.meta == {"user": 7, "pinned": True}
        [site] = [each for each in lq.limits() if each.name == "site"]
        assert (site.concurrency, site.overridden) == (1, True)

        lq.run_due()
        assert upload.result(0) == "uploaded"
        assert (held.info().state, later.info().state) == ("ready", "scheduled")
        schedule = lq.schedules.get("count")
        assert (schedule.rule, schedule.overridden) == (format3.CENTURY, True)

        app.site.release()
        paying.resume()
        lq.job(signing.id).send("signed", True)
        counting = lq.schedules.run_now("count")
        lq.run_due()
        assert held.result(0) == ("a", 40)
        assert paying.result(0) == ["declined", 51, True]
        assert counting.result(0) == 2
        assert app.calls == []


def test_it_opens_whole_and_its_jobs_finish(database):
    finish(samples.restore("format3", database))


def test_so_does_a_copy(tmp_path, database):
    LiteQueue(path := samples.restore("format3", tmp_path / "sample.db")).close()
    copy_queue(path, database, lambda done, total: None)
    finish(database)
