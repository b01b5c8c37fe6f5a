from pathlib import Path

from litequeue import LiteQueue
from tests import warm
from tests.release.test_manual import run

EXAMPLE = Path(__file__).parents[2] / "examples" / "schedules.py"


def test_it_runs_its_delayed_and_recurring_jobs_and_ends(tmp_path):
    output = warm.output(EXAMPLE, cwd=tmp_path)
    for reminder in ("stand-up", "half a second has passed", "it is time"):
        assert f"Reminder: {reminder}" in output
    assert output.count("Tick for the slot") >= 3
    assert "schedules.backup: 30 2 * * *, next at" in output


def test_the_code_of_the_page_on_schedules_runs(tmp_path):
    run("docs/schedules.md", tmp_path)
    with LiteQueue(tmp_path / "jobs.db") as lq:
        assert [each.name for each in lq.schedules.list()] == ["month-end", "sales"]
