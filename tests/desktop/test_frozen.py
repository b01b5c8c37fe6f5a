"""A program that PyInstaller has really frozen, with no option or hook of its own."""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from contextlib import contextmanager

import psutil
import pytest

from litequeue import LiteQueue
from litequeue.system.processes import is_alive
from tests.cold import WINDOWS, Process, kill_group
from tests.support import WAIT, until

pytestmark = pytest.mark.timeout(1200)

MAIN = """
import logging, os, sys, time
from dataclasses import dataclass

from litequeue import LiteQueue, current_job

lq = LiteQueue(retries=0)

@dataclass
class Sighting:
    pid: int
    frozen: bool

@lq.task(process=True)
def look() -> Sighting:
    print("With or without a console.", flush=True)
    return Sighting(os.getpid(), getattr(sys, "frozen", False))

@lq.task(process=True, name="linger")
def linger() -> None:
    current_job().progress(os.getpid())
    time.sleep(600)

@lq.cron("0 3 * * *", tz="Europe/Berlin", name="nightly")
def nightly() -> None:
    pass

@lq.every(1, name="tick")
def tick() -> None:
    pass

if __name__ == "__main__":
    logging.basicConfig(filename="log")
    if sys.argv[1] == "enqueue":
        lq.open("jobs.db")
        look.enqueue()
    elif sys.argv[1] == "run":
        from pkg.pictures import shrink

        lq.open("jobs.db")
        lq.task(shrink, process=True).enqueue(8)
        look.enqueue()
        lq.start(processes=1)
        time.sleep(600)
    else:
        from litequeue.cli import main

        main()
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    package = tmp_path_factory.mktemp("source") / "pkg"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "main.py").write_text(MAIN)
    (package / "pictures.py").write_text("def shrink(size: int) -> int:\n    return size // 2\n")
    return package.parent


@pytest.fixture(scope="module")
def program(source, tmp_path_factory):
    """One file, which is the harder kind: it unpacks itself, and then runs as a second process."""
    folder = tmp_path_factory.mktemp("frozen")
    options = ["--onefile", "--log-level=WARN", *["--windowed"] * WINDOWS]
    # Only to save time: SQLAlchemy and others would bring in whatever the tests have installed.
    unused = (
        "mypy numpy PySide6 django psycopg pydantic hypothesis pytest gevent tkinter setuptools"
    )
    options += [f"--exclude-module={name}" for name in unused.split()]
    command = [sys.executable, "-m", "PyInstaller", *options, source / "pkg/main.py"]
    subprocess.run(command, cwd=folder, check=True)
    return shutil.which("main", path=folder / "dist")


@contextmanager
def running(program, folder, *words, **options):
    # A program that is killed leaves its unpacked files behind.
    environment = os.environ | dict.fromkeys(("TMPDIR", "TMP"), str(folder))
    options |= {"cwd": folder, "env": environment, "start_new_session": True, "text": True}
    with Process([program, *words], **options) as process:
        try:
            yield process
        finally:
            kill_group(process)


def test_process_tasks_and_a_schedule_run_and_children_die_with_it(program, tmp_path):
    with LiteQueue(tmp_path / "jobs.db") as lq, running(program, tmp_path, "run"):
        until(lambda: lq.stats(task="main.look").total_enqueued, 3 * WAIT)
        assert lq.jobs(task="pkg.pictures.shrink")[0].id == 1
        assert lq.job(1).result(3 * WAIT) == 4
        sighting = lq.job(2).result(WAIT)
        until(lambda: lq.stats(task="tick").succeeded)
        [worker] = lq.health().workers
        assert sighting["frozen"] and sighting["pid"] != worker.pid

        job = lq.task(lambda: None, name="linger").enqueue()
        child = psutil.Process(int(until(lambda: job.info().progress).done))
        psutil.Process(worker.pid).kill()
        until(lambda: not is_alive(child))
    assert (tmp_path / "log").read_text() == ""


def test_it_warns_of_the_jobs_that_the_unfrozen_program_left(source, program, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(source)}
    command = [sys.executable, "-m", "pkg.main", "enqueue"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    with running(program, tmp_path, "run"):
        warning = until((tmp_path / "log").read_text, 3 * WAIT)
    assert "'pkg.main.look' has 1 unfinished job" in warning
    assert "aliases=['pkg.main.look']" in warning


def test_its_commands_and_its_dashboard_work(program, tmp_path):
    def output(*words):
        return subprocess.check_output([program, *words], cwd=tmp_path, text=True)

    output("enqueue")
    assert json.loads(output("status", "jobs.db", "--json"))["totals"]["ready"] == 1
    assert "main.look" in output("jobs", "jobs.db")
    assert "compact" in output("--help")
    assert "version" in output("--version")
    words = ["dashboard", "jobs.db", "--port=0", "--public"]
    with running(program, tmp_path, *words, stdout=subprocess.PIPE) as server:
        [url] = [word for word in server.stdout.readline().split() if word.startswith("http")]
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for page, text in {"jobs/1": "main.look", "static/style.css": "color"}.items():
            with opener.open(url + page, timeout=WAIT) as response:
                assert text in response.read().decode()
