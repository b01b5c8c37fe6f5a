import os
import socket
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from litequeue import LiteQueue
from tests import warm
from tests.release.test_manual import run

EXAMPLE = Path(__file__).parents[2] / "examples" / "schedules.py"
PLUGGED_IN = f"""
import runpy, litequeue.conditions
litequeue.conditions.on_mains = lambda: True  # The tests may run on a battery.
runpy.run_path({str(EXAMPLE)!r}, run_name="__main__")
"""


@pytest.fixture
def nas():
    """Its port is ours throughout, and refuses connections until `listen`."""
    with closing(socket.socket()) as server:
        server.bind(("127.0.0.1", 0))
        yield server


@pytest.fixture
def example(tmp_path, nas):
    for name in ("letter.txt", "taxes/2025.txt"):
        path = tmp_path / "documents" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
        os.utime(path, (1e9, 1e9))
    environment = os.environ | {"NAS": "{}:{}".format(*nas.getsockname())}
    return lambda: warm.output("-c", PLUGGED_IN, cwd=tmp_path, env=environment)


def test_its_backup_waits_for_the_nas_and_then_goes_on_from_its_last_result(tmp_path, nas, example):
    output = example()
    for reminder in ("stand-up", "half a second has passed", "it is time"):
        assert f"Reminder: {reminder}" in output
    assert output.count("Tick for the slot") >= 3
    assert "stand-up: 30 9 * * 1-5, next at" in output
    assert "The backup waits for reachable('127.0.0.1'" in output
    assert not (tmp_path / "backup").exists()

    nas.listen()
    assert [line for line in example().splitlines() if line.startswith("Backed up")] == [
        "Backed up: example.log, letter.txt, taxes/2025.txt",
        "Backed up: example.log",
    ]
    for name in ("example.log", "letter.txt", "taxes/2025.txt"):
        original, copy = (tmp_path / folder / name for folder in ("documents", "backup"))
        assert copy.read_text() == original.read_text()
    with LiteQueue(tmp_path / "jobs.db") as lq:
        backup = lq.schedules.get("backup")
    assert backup.next_at == backup.last_success_at + timedelta(days=1)


def test_the_code_of_the_page_on_schedules_runs(tmp_path):
    run("docs/reference/schedules.md", tmp_path)
    with LiteQueue(tmp_path / "jobs.db") as lq:
        assert [each.name for each in lq.schedules.list()] == ["month-end", "sales"]
