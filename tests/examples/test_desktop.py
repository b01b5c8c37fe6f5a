"""The download manager, in its real window, against its own server."""

import importlib
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from examples import file_server
from litequeue.testing import crashes
from tests.machine import program
from tests.support import WAIT, state_in, until

EXAMPLES = Path(__file__).parents[2] / "examples"
PIECE, PIECES = 100, 200  # The window calls a piece a MiB, whatever its size.
# Uses the window as the test's lines say, and answers each with what the window then shows.
DRIVER = """
import json, queue, sys, threading
import desktop

desktop.PIECE = 100
lines = queue.SimpleQueue()

def obey():
    while not lines.empty():
        control, value = json.loads(lines.get())
        if control == "close":
            window.tk.call(window.protocol("WM_DELETE_WINDOW"))
        elif control == "At once":
            window.at_once.set(value)
            window.at_once.event_generate("<<ComboboxSelected>>")
        elif control:
            window.table.selection_set(value)
            window.buttons[control].invoke()
        rows = [window.table.item(row, "values") for row in window.table.get_children()]
        print(json.dumps([rows, window.at_once.get()]), flush=True)
    window.after(10, obey)

window = desktop.start(sys.argv[1:])
threading.Thread(target=lambda: [lines.put(line) for line in sys.stdin], daemon=True).start()
window.after(0, obey)
desktop.run(window)
"""


class Server(file_server.FileServer):
    """Sends each file as far as the test allows, and notes the requests."""

    size, retry_after = PIECES * PIECE, 1

    def __init__(self):
        super().__init__(0)
        self.requests, self.times, self.refusals = [], [], 0
        self.allowed = {}  # How many pieces of each path. The default is all.

    def url(self, name):
        return f"http://127.0.0.1:{self.server_port}/{name}"

    def refuses(self, path, offset):
        self.times.append(time.time())
        self.requests.append((path[1:], offset // PIECE))
        return len(self.requests) <= self.refusals

    def dawdle(self, path, offset):
        until(lambda: offset // PIECE < self.allowed.get(path[1:], PIECES), timeout=4 * WAIT)

    def trickle(self, name, condition):
        """A handler sees a pause between two pieces, so this sends more until it has."""
        while not (value := condition()):
            self.allowed[name] += 1
            assert self.allowed[name] < PIECES
            time.sleep(0.05)
        return value


class Manager:
    def __init__(self, folder, display, urls):
        paths = os.pathsep.join(filter(None, [str(EXAMPLES), os.environ.get("PYTHONPATH")]))
        more = {"DISPLAY": display, "PYTHONPATH": paths, "no_proxy": "*"} | state_in(folder)
        self.process = subprocess.Popen(
            [sys.executable, "-Bc", DRIVER, *urls],
            cwd=folder,
            env=os.environ | more,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def use(self, control=None, value=None):
        print(json.dumps([control, value]), file=self.process.stdin, flush=True)
        rows, self.at_once = json.loads(self.process.stdout.readline())
        return [f"{url.rpartition('/')[2]} {state} {done}".strip() for url, state, done in rows]

    def shows(self, *rows):
        until(lambda: self.use() == list(rows))

    def kill(self):
        self.process.kill()
        self.process.communicate()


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
def server(monkeypatch):
    monkeypatch.setattr(file_server, "PIECE", PIECE)
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.allowed.clear()
        server.shutdown()


@pytest.fixture
def open_manager(tmp_path, display, server):
    managers = []

    def start(*names):
        managers.append(Manager(tmp_path, display, map(server.url, names)))
        return managers[-1]

    yield start
    for manager in managers:
        if manager.process.returncode is None:
            manager.kill()


def assert_downloaded(folder, server, *files):
    assert sorted(each.name for each in folder.iterdir()) == list(files)
    for name in files:
        assert (folder / name).read_bytes() == server.content("/" + name.partition("-")[2])


def test_its_user_steers_it_and_kills_it_and_no_piece_is_fetched_again(
    tmp_path, server, open_manager
):
    server.allowed = dict.fromkeys("abcd", 1)
    manager = open_manager(*"abcd")
    manager.shows("a running 1 MiB", "b running 1 MiB", "c ready", "d ready")

    manager.use("Do first", 4)
    manager.shows("a running 1 MiB", "b running 1 MiB", "d ready", "c ready")
    manager.use("At once", 3)
    until(lambda: {"d running 1 MiB", "c ready"} < set(manager.use()))

    manager.use("Cancel", 3)
    manager.use("Pause", 1)
    [paused] = server.trickle("a", lambda: [row for row in manager.use() if "a paused" in row])
    manager.kill()

    del server.requests[:]
    server.allowed.clear()
    manager = open_manager()
    until(lambda: {"b succeeded 200 MiB", "d succeeded 200 MiB"} < set(manager.use()))
    assert (manager.use()[0], manager.at_once) == (paused, "3")
    manager.use("Resume", 1)
    until(lambda: "a succeeded 200 MiB" in manager.use())

    assert sorted(server.requests) == [("a", int(paused.split()[2])), ("b", 1), ("d", 1)]
    assert_downloaded(tmp_path / "downloads", server, "1-a", "2-b", "4-d")
    manager.use("close")
    manager.process.communicate(timeout=WAIT)
    assert manager.process.returncode == 0


@pytest.fixture
def desktop(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.syspath_prepend(EXAMPLES)
    desktop = importlib.import_module("desktop")
    monkeypatch.setattr(desktop, "PIECE", PIECE)
    return desktop


def test_after_a_429_no_download_asks_until_the_server_allows_it(tmp_path, server, desktop):
    server.refusals, server.size = 1, PIECE
    with desktop.lq.open(tmp_path / "jobs.db") as lq:
        jobs = [desktop.download.enqueue(server.url(name), tmp_path) for name in "abc"]
        desktop.downloads.set(concurrency=1)
        lq.start()
        for job in jobs:
            job.result(WAIT)
    assert [name for name, _ in server.requests] == ["a", "a", "b", "c"]
    assert server.times[1] - server.times[0] >= server.retry_after


def test_a_crash_at_any_point_leaves_one_whole_file(tmp_path, server, desktop):
    server.size = 3 * PIECE
    for n, crash in enumerate(crashes(desktop.lq)):
        (folder := tmp_path / str(n)).mkdir()
        job = desktop.download.enqueue(server.url("a"), folder)
        crash.run_due()
        assert job.info().state == "succeeded", crash
        assert_downloaded(folder, server, "1-a")


def test_a_file_that_changed_during_a_pause_is_fetched_whole(tmp_path, server, desktop):
    server.allowed["a"] = 1
    (folder := tmp_path / "downloads").mkdir()
    with desktop.lq.open(tmp_path / "jobs.db") as lq:
        job = desktop.download.enqueue(server.url("a"), folder)
        lq.start()
        until(lambda: job.info().progress)
        job.pause()
        server.trickle("a", lambda: job.info().state == "paused")
        server.version, server.allowed = '"2"', {}
        job.resume()
        job.result(WAIT)
    assert_downloaded(folder, server, "1-a")
