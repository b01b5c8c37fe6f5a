import importlib
import lzma
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from litequeue import LiteQueue
from litequeue.testing import crashes
from tests.machine import program
from tests.support import state_in

# Goes at the end of the example, so that its child processes have it too.
SLOW_DISK = """
real_append_piece = append_piece

def append_piece(source, target, number, offset) -> int:
    print("piece", number, flush=True)
    if number == 2 and os.environ["WANTED"] == "started":
        current_job().sleep(1000)
    while number == 2 and os.environ["WANTED"] == "cancelled":
        pass  # It never looks at its job.
    return real_append_piece(source, target, number, offset)
"""
# Drives the real window: once its bar or label shows what is wanted, presses the close button.
DRIVER = """
import os, sys
import desktop

wanted = os.environ["WANTED"]

def watch():
    label, bar, cancel = window.rows[1]
    if wanted == "cancelled" and bar["value"] == 2:
        cancel.invoke()
    if bar["value"] == 2 if wanted == "started" else label["text"].endswith(wanted):
        window.tk.call(window.protocol("WM_DELETE_WINDOW"))
    else:
        window.after(10, watch)

window = desktop.start(sys.argv[1:])
window.after(0, watch)
desktop.run(window)
"""


@pytest.fixture
def display():
    if sys.platform != "linux":
        yield ""  # Tk needs no X server there.
        return
    command = [program("Xvfb", "xvfb"), "-displayfd", "1", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


@pytest.fixture
def source(tmp_path):
    source = tmp_path / "data.bin"
    source.write_bytes(random.Random(1).randbytes(1000) * 4000)
    return source


@pytest.fixture
def use_app(tmp_path, display):
    example = Path(__file__).parents[2] / "examples" / "desktop.py"
    (tmp_path / "desktop.py").write_text(example.read_text() + SLOW_DISK)

    def use(wanted, *files):
        more = {"DISPLAY": display, "WANTED": wanted} | state_in(tmp_path)
        command = [sys.executable, "-c", DRIVER, *files]
        output = subprocess.check_output(
            command, cwd=tmp_path, env=os.environ | more, text=True, timeout=60
        )
        return [int(line.split()[1]) for line in output.splitlines()]

    return use


@pytest.mark.timeout(600)
def test_it_quits_in_the_middle_of_a_file_and_resumes_there(tmp_path, source, use_app):
    assert use_app("started", source) in ([0, 1], [0, 1, 2])
    assert use_app("succeeded") == [2, 3]
    assert lzma.decompress((tmp_path / "data.bin.xz").read_bytes()) == source.read_bytes()
    [database] = tmp_path.glob("litequeue-compressor/**/jobs.db")  # A folder deeper on Windows.
    with LiteQueue(database) as lq:
        assert [attempt.outcome for attempt in lq.job(1).info().history] == ["interrupted"]


def test_cancel_ends_a_job_that_is_deep_in_its_work_and_leaves_no_file(tmp_path, source, use_app):
    assert use_app("cancelled", source) == [0, 1, 2]
    assert list(tmp_path.glob("data.bin.*")) == []


def test_a_crash_at_any_point_leaves_one_whole_archive(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    desktop = importlib.import_module("desktop")
    monkeypatch.setattr(desktop, "PIECE", 4)
    for n, crash in enumerate(crashes(desktop.lq)):
        (folder := tmp_path / str(n)).mkdir()
        (folder / "text").write_bytes(b"three parts")
        job = desktop.compress.enqueue(folder / "text")
        crash.run_due()
        assert job.info().state == "succeeded", crash
        assert sorted(each.name for each in folder.iterdir()) == ["text", "text.xz"], crash
        assert lzma.decompress((folder / "text.xz").read_bytes()) == b"three parts", crash
