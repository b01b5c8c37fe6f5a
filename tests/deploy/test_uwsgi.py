"""A real uWSGI, which loads the application and then forks in C, without Python's hooks."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import httpx
import pytest

import litequeue
from tests.cold import kill_group
from tests.support import WAIT, until
from tests.worker.helpers import outcomes

pytestmark = pytest.mark.unix("uWSGI does not run on Windows.")

APP = """
lq = LiteQueue(DATABASE)

@lq.task(name="double")
def double(n: int) -> int:
    return 2 * n

@lq.task(process=True)
def parent_pid() -> int:
    return os.getppid()

def application(environ, start_response):
    number = environ["QUERY_STRING"]
    job = double.enqueue(int(number)) if number else parent_pid.enqueue()
    answer = job.result(20)
    start_response("200 OK", [])
    return [str(answer).encode()]
"""
USE_AND_START = """
double.enqueue(-1).info()
lq.start()
"""
START_AFTER_FORK = """
import uwsgidecorators
double.enqueue(-1).info()
uwsgidecorators.postfork(lq.start)
"""


@contextmanager
def serving(app, options):
    """Yields a function that makes a request. Fails if uWSGI logs a traceback."""
    [program] = [file.locate() for file in metadata.files("uwsgi") if file.name == "uwsgi"]
    source = Path(litequeue.__file__).parents[1]
    log, pid_file = app.folder / "log", app.folder / "pid"
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("a") as output:
        words = f"--http-socket fd://{listener.fileno()} --processes 3 --pidfile2 pid {options}"
        server = subprocess.Popen(
            [program, "--need-app", "--pythonpath", source, *words.split()],
            cwd=app.folder,
            pass_fds=[listener.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        once = {"Connection": "close"}  # uWSGI closes each connection, and does not say so.
        with httpx.Client(base_url=url, headers=once, timeout=WAIT, trust_env=False) as client:
            yield lambda query="": int(client.get(f"/?{query}").raise_for_status().text)
    finally:
        print(log.read_text())
        if "daemonize" in options:
            os.killpg(os.getpgid(int(pid_file.read_text())), signal.SIGKILL)
        kill_group(server)
        server.wait()
    assert "Traceback" not in log.read_text()


def worker_pids(app):
    return {worker.pid for worker in app.lq.health().workers}


def check_that_no_job_is_lost(app, ask):
    until(lambda: len(worker_pids(app)) == 3)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, range(30))) == list(range(0, 60, 2))
    assert {job.arguments["n"] for job in app.lq.jobs(limit=100)} == set(range(-1, 30))


@pytest.mark.parametrize("options", ["", "--master --daemonize2 log"])
def test_a_start_at_import_gives_each_web_process_a_worker(app, options):
    app.write(APP + USE_AND_START)
    with serving(app, f"--module app {options}") as ask:
        check_that_no_job_is_lost(app, ask)


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("option", ["lazy-apps", "py-call-osafterfork", "py-call-uwsgi-fork-hooks"])
def test_so_it_does_with_the_options_that_change_how_uwsgi_forks(app, option):
    if option == "py-call-osafterfork" and sys.version_info >= (3, 13):
        pytest.skip("On this Python, the option aborts uWSGI's processes whatever they serve.")
    app.write(APP + USE_AND_START)
    with serving(app, f"--module app --master --{option}") as ask:
        check_that_no_job_is_lost(app, ask)


def test_the_applications_own_hook_can_start_workers_and_replaces_a_killed_one(app):
    app.write(APP + START_AFTER_FORK)
    with serving(app, "--module app --master") as ask:
        killed = min(until(lambda: worker_pids(app)))
        os.kill(killed, signal.SIGKILL)
        until(lambda: killed not in worker_pids(app))
        check_that_no_job_is_lost(app, ask)


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("loading", ["--module app", "--wsgi-file app.py"])
def test_a_process_job_runs_although_sys_executable_is_uwsgi(app, loading):
    app.write(APP + "lq.start()")
    with serving(app, f"--master {loading}") as ask:
        assert ask() in worker_pids(app)


@pytest.mark.only("sqlite")
def test_stopping_uwsgi_interrupts_a_running_job_and_is_no_crash(app):
    app.write("""
        lq = LiteQueue(DATABASE)

        @lq.task
        def long():
            note("began")
            wait_for("never")

        def application(environ, start_response):
            start_response("200 OK", [])
            return [str(long.enqueue().id).encode()]

        lq.start()
    """)
    with serving(app, "--module app --master --processes 1") as ask:
        job = ask()
        until(lambda: app.ledger("began"))
        os.kill(int((app.folder / "pid").read_text()), signal.SIGINT)
        until(lambda: not worker_pids(app))
    assert outcomes(app.lq.job(job)) == ["interrupted"]
