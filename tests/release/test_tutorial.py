"""Follows the tutorial as its reader does, and holds each command to the output that it shows."""

import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from tests import warm
from tests.support import WAIT, until

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
ONLY_LOOK = ("litequeue jobs", "litequeue show", "litequeue status", "litequeue schedules")


def shows(output, lines):
    """Whether the lines come in this order. In them, `...` stands for any text."""
    patterns = [".*".join(map(re.escape, " ".join(line.split()).split("..."))) for line in lines]
    text = "\n".join(" ".join(line.split()) for line in output.splitlines())
    position = 0
    for pattern in patterns:
        if pattern == ".*":
            continue
        if not (match := re.compile(f"^{pattern}$", re.MULTILINE).search(text, position)):
            return False
        position = match.end()
    return True


class Reader:
    def __init__(self, folder):
        self.folder, self.server, self.log = folder, None, folder / "second terminal"
        self.worker_output = ""

    def save(self, code):
        name = code.splitlines()[0].removeprefix("# ")
        with (self.folder / name).open("a") as file:
            file.write(code.replace("time.sleep(2)", "wait_for_the_kill(number)"))
            if "time.sleep(2)" in code:
                file.write(WAIT_FOR_THE_KILL)

    def type(self, command, shown):
        if command.startswith(("litequeue worker", "litequeue dashboard")):
            self.stop()
            port = " --port 0" if "dashboard" in command else ""
            with self.log.open("w") as log:
                self.server = self.start(command + port, log)
            # Several threads write the log, so its lines may come in another order.
            until(lambda: all(shows(self.log.read_text(), [line]) for line in shown))
        elif command == "kill -9 PID":
            until(lambda: "Reading chapter 3" in self.log.read_text())
            os.kill(int(re.search(r"Worker (\d+)", self.log.read_text())[1]), signal.SIGKILL)
            (self.folder / "killed").touch()
        elif command.startswith("echo"):
            subprocess.run(command, shell=True, cwd=self.folder, check=True)
        elif command.startswith(ONLY_LOOK):
            until(lambda: shows(self.run(command), shown))
        else:
            assert shows(output := self.run(command), shown), output

    def start(self, command, output):
        program, *words = shlex.split(command)
        words = ["-m", "litequeue", *words] if program == "litequeue" else words
        streams = {"stdout": output, "stderr": subprocess.STDOUT}
        return warm.Python(*words, cwd=self.folder, text=True, **streams)

    def run(self, command):
        process = self.start(command, subprocess.PIPE)
        output, _ = process.communicate(timeout=WAIT)
        assert process.returncode == 0, output
        return output

    def stop(self):
        if self.server:
            self.server.terminate()
            self.server.wait(WAIT)
            self.worker_output += self.log.read_text()


WAIT_FOR_THE_KILL = """
def wait_for_the_kill(chapter):
    while chapter == 3 and not Path("killed").exists():
        time.sleep(0.02)
"""


@pytest.mark.unix("The tutorial's commands are for a Unix shell.")
def test_the_tutorial_goes_as_it_says(tmp_path):
    reader = Reader(tmp_path)
    blocks = re.findall(r"^```(python|console)\n(.*?)^```", PAGE.read_text("utf-8"), re.S | re.M)
    try:
        for language, text in blocks:
            if language == "python":
                reader.save(text)
                continue
            for entry in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, *shown = entry.splitlines()
                reader.type(command, shown)
    finally:
        reader.stop()
    chapters = [int(each) for each in re.findall(r"Reading chapter (\d+)", reader.worker_output)]
    assert chapters == [1, 2, 3, *range(3, 11)]
