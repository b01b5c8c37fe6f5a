import importlib
import subprocess
import sys
from pathlib import Path

from litequeue import LiteQueue
from litequeue.testing import crashes
from tests.support import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "pipeline.py"


def test_it_goes_on_after_each_kill_and_counts_every_file_once(tmp_path):
    (folder := tmp_path / "texts").mkdir()
    for n in range(60):
        (folder / f"{n}.txt").write_text("Queue études queue " * 1000, "utf-8")
    (folder / "binary.txt").write_bytes(b"\xff")
    command = [sys.executable, EXAMPLE, folder, "--into", tmp_path]
    with LiteQueue(tmp_path / "jobs.db") as lq:
        for moment in (lambda: lq.stats().succeeded, lambda: "draft" in lq.job(1).info().steps):
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as run:
                until(moment)
                run.kill()
        assert not (tmp_path / "index.txt").exists()
        output = subprocess.check_output(command, input="y\n", text=True)
        assert "2 words from 60 files, 1 skipped" in output
        assert lq.stats().total_enqueued == 62
    assert (tmp_path / "index.txt").read_text("utf-8") == "queue 120000\nétudes 60000\n"


def test_a_crash_at_any_point_publishes_the_same_index(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    pipeline = importlib.import_module("pipeline")
    (folder := tmp_path / "texts").mkdir()
    for name, text in (("a", b"queue jobs queue"), ("b", b"queue"), ("binary", b"\xff")):
        (folder / f"{name}.txt").write_bytes(text)
    for n, crash in enumerate(crashes(pipeline.lq)):
        (into := tmp_path / str(n)).mkdir()
        job = pipeline.build_index.enqueue(folder, into)
        crash.run_due(raise_errors=False)
        job.send("approved", True)
        crash.run_due()
        assert job.result(timeout=0).endswith("2 words from 2 files, 1 skipped."), crash
        assert {each.name: each.read_text() for each in into.iterdir()} == {
            "index.txt": "queue 3\njobs 1\n"
        }, crash
        assert pipeline.lq.stats().total_enqueued == 4, crash
