"""A crontab's entries keep their history."""

from litequeue import LiteQueue
from tests.release import samples


def test_each_entry_has_its_runs(tmp_path):
    with LiteQueue(samples.restore("format2_crontab", tmp_path / "cron.db")) as lq:
        runs = {
            each.name: [job.state for job in reversed(lq.jobs(schedule=each.name))]
            for each in lq.schedules.list()
        }
    assert runs.pop("backup") == ["dead", "succeeded", "ready"]
    assert sorted(runs.values()) == [
        ["dead", "dead", "ready"],
        *[["succeeded", "succeeded", "ready"]] * 4,
    ]
