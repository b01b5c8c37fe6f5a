"""The manual's Qt program, in a real window that no screen shows."""

import os
import re
import subprocess

import pytest

from litequeue import LiteQueue
from tests.cold import Python
from tests.release.test_manual import ROOT
from tests.support import WAIT

# Presses the button if told to, and closes the window or sends SIGTERM at a value of the bar.
DRIVER = """
import pathlib, signal, sys, threading
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QApplication
import recipe

press, close_at = sys.argv[1] == "press", int(sys.argv[2])
make_window = recipe.Window

def moved(value):
    print(value, threading.current_thread() is threading.main_thread())
    if value >= close_at and sys.argv[3] == "sigterm":
        signal.raise_signal(signal.SIGTERM)
    elif value >= close_at:
        QApplication.closeAllWindows()

def watched_window():
    window = make_window()
    window.bar.valueChanged.connect(moved, Qt.ConnectionType.DirectConnection)
    if press:
        QTimer.singleShot(0, window.button.click)
    return window

recipe.Window = watched_window
recipe.user_state_path = lambda name: pathlib.Path.cwd()
recipe.main()
"""


@pytest.mark.parametrize("ending", ["close", "sigterm"])
def test_it_shows_progress_in_the_main_thread_quits_in_mid_job_and_resumes(tmp_path, ending):
    page = (ROOT / "docs/how-to/desktop.md").read_text("utf-8")
    [recipe] = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    (tmp_path / "recipe.py").write_text(recipe)

    def run(*words):
        environment = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
        with Python(
            "-c", DRIVER, *words, ending, cwd=tmp_path, env=environment, stdout=subprocess.PIPE
        ) as process:
            try:
                lines = [
                    line.split() for line in process.communicate(timeout=3 * WAIT)[0].splitlines()
                ]
            finally:
                process.kill()
        assert process.returncode == 0
        assert {in_main_thread for _, in_main_thread in lines} == {b"True"}
        return [int(value) for value, _ in lines]

    assert 5 <= run("press", 5)[-1] < 50
    with LiteQueue(tmp_path / "jobs.db") as lq:
        assert [attempt.outcome for attempt in lq.job(1).info().history] == ["interrupted"]
        assert run("wait", 50)[-1] == 50
        assert lq.job(1).info().state == "succeeded"
