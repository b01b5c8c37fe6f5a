import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "checksums.py"


def demo(tmp_path, folder):
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    command = [sys.executable, EXAMPLE, folder]
    done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)
    assert list(scratch.iterdir()) == []
    return done


@pytest.mark.parametrize("files", [1, 200])
def test_every_file_is_done_despite_the_kill_and_nothing_is_left(tmp_path, files):
    (folder := tmp_path / "files" / "inner").mkdir(parents=True)
    for n in range(files):
        (folder / f"é {n}.bin").write_bytes(bytes([n]) * 1000 * n)
    if os.name == "posix":
        (folder / "broken link").symlink_to("nowhere")
        os.mkfifo(folder / "pipe")
    done = demo(tmp_path, folder.parent)
    warnings = done.stderr.splitlines()
    assert done.returncode == 0
    assert warnings and all("and will run again: Crash" in line for line in warnings)
    assert int(re.search(r"SIGKILL: (\d+) done", done.stdout)[1]) < files
    assert re.search(r"interrupted: [1-9]\d*\. All ran again within \d+\.\d\d s", done.stdout)
    assert f"All {files} checksums match" in done.stdout


def test_a_missing_folder_gets_one_line(tmp_path):
    done = demo(tmp_path, tmp_path / "missing")
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert "no files" in line
