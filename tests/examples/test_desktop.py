import lzma
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from litequeue import LiteQueue
from tests.machine import program

# Drives the real window: once its bar or label shows what is wanted, presses the close button.
DRIVER = """
import sys
import desktop

wanted, *files = sys.argv[1:]
append_piece = desktop.append_piece

def noting(source, target, number, offset) -> int:
    print("piece", number)
    if wanted == "started" and number == 2:
        desktop.current_job().sleep(1000)  # A slow disk.
    return append_piece(source, target, number, offset)

def watch():
    label, bar = window.rows[1]
    if bar["value"] == 2 if wanted == "started" else label["text"].endswith(wanted):
        window.tk.call(window.protocol("WM_DELETE_WINDOW"))
    else:
        window.after(10, watch)

desktop.append_piece = noting
window = desktop.start(files)
window.after(0, watch)
desktop.run(window)
"""


@pytest.fixture
def display():
    command = [program("Xvfb", "xvfb"), "-displayfd", "1", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


@pytest.mark.timeout(600)
def test_it_quits_in_the_middle_of_a_file_and_resumes_there(tmp_path, display):
    source = tmp_path / "data.bin"
    source.write_bytes(random.Random(1).randbytes(1000) * 4000)
    environment = os.environ | {
        "DISPLAY": display,
        "XDG_STATE_HOME": str(tmp_path),
        "PYTHONPATH": str(Path(__file__).parents[2] / "examples"),
    }

    def use_app(*words):
        command = [sys.executable, "-c", DRIVER, *words]
        output = subprocess.check_output(command, env=environment, text=True, timeout=60)
        return [int(line.split()[1]) for line in output.splitlines()]

    assert use_app("started", source) in ([0, 1], [0, 1, 2])
    assert use_app("succeeded") == [2, 3]
    assert lzma.decompress((tmp_path / "data.bin.xz").read_bytes()) == source.read_bytes()
    with LiteQueue(tmp_path / "litequeue-compressor" / "jobs.db") as lq:
        assert [attempt.outcome for attempt in lq.job(1).info().history] == ["interrupted"]
