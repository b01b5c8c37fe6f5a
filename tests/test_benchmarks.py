"""The benchmarks run, and refuse to time a contender that cuts corners."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

if sys.platform != "linux":
    pytest.skip("Needs Linux: The benchmarks read /proc.", allow_module_level=True)

from benchmarks import backlogs, report
from benchmarks.contender import drain_rate, enqueue_rate, fill
from benchmarks.figures import Figure
from benchmarks.harness import ROOT, Invalid
from benchmarks.ours import Ours
from benchmarks.peers import Bare, Huey
from litequeue import LiteQueue


def bench(out, name):
    words = [name, "--rounds", "1", "--scale", "0.001", "--out", out]
    return subprocess.check_output(
        [sys.executable, "-m", "benchmarks", *words], cwd=ROOT, text=True
    )


def test_a_run_writes_a_table_and_a_chart_and_keeps_other_results(tmp_path):
    page = (ROOT / "docs/explanation/benchmarks.md").read_text()
    assert "| Enqueue, synced: litequeue / huey |" in bench(tmp_path, "enqueue")
    first = json.loads((tmp_path / "results.json").read_text())
    bench(tmp_path, "disk")
    second = json.loads((tmp_path / "results.json").read_text())
    assert list(second) == ["enqueue", "disk"]
    assert second["enqueue"] == first["enqueue"]
    words = set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert words >= {"litequeue", "huey", "persist-queue", "APScheduler", "sqlite3"}
    assert (ROOT / "docs/explanation/benchmarks.md").read_text() == page


def test_a_drain_that_loses_one_job_and_repeats_another_is_refused(tmp_path):
    class Muddled(Bare):
        def enqueue_many(self, numbers):
            super().enqueue_many([n or 1 for n in numbers])

    assert drain_rate(Bare, tmp_path / "honest.db", False, 10, 1) > 0
    with pytest.raises(Invalid, match="1 did not run and 1 ran again"):
        drain_rate(Muddled, tmp_path / "muddled.db", False, 10, 1)


def test_an_enqueue_that_stores_nothing_is_refused(tmp_path):
    class Forgetful(Bare):
        def enqueue(self, n):
            pass

    with pytest.raises(Invalid, match="stored 0 of 10"):
        enqueue_rate(Forgetful, tmp_path / "jobs.db", False, 10)


def test_a_contender_that_syncs_less_than_the_others_is_refused(tmp_path):
    class Reckless(Huey):
        def synchronous(self):
            return "PRAGMA synchronous = OFF"

    with pytest.raises(Invalid, match="synchronous"):
        enqueue_rate(Reckless, tmp_path / "jobs.db", False, 10)


def test_a_multiplied_backlog_is_made_of_jobs_that_run(tmp_path):
    seen = []
    fill(Ours, path := tmp_path / "jobs.db", 1)
    backlogs.multiply(path, 50)
    with LiteQueue(path) as lq:

        @lq.task(name="work")
        def work(n: int):
            seen.append(n)

        lq.run_due()
        assert (lq.stats().ready, lq.stats().succeeded, len(set(seen))) == (0, 50, 50)


def test_a_run_prints_each_verdict_and_the_page_gets_each_figure(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Above\n<!-- results -->\nStale\n<!-- /results -->\nBelow\n")
    figures = [Figure("Slow", "ms", [1, 9, 8], under=5), Figure("Fast", "ms", [9, 1, 2], under=5)]
    result = report.Result("Title", "today", "a machine", 1, figures)
    assert "| Slow | 8 ms | 1 to 9 | under 5 ms | **missed** |" in report.section("some", result)
    assert "| Fast | 2 ms | 1 to 9 | under 5 ms | met |" in report.section("some", result)
    report.rewrite(page, {"some": result})
    text = page.read_text()
    assert "| Slow | 8 ms | 1 to 9 |\n| Fast | 2 ms | 1 to 9 |\n" in text
    assert "Stale" not in text
    assert text.startswith("Above\n<!-- results -->\n")
    assert text.endswith("<!-- /results -->\nBelow\n")
