"""The code of the how-tos, taken from their pages, does what those pages promise."""

import importlib.util
import json
import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from fastapi import Header, HTTPException
from fastapi.testclient import TestClient
from freezegun import freeze_time

from litequeue import LiteQueue, conditions, current_job
from tests import machine, warm
from tests.api.test_redefinition import notebook
from tests.cold import kill_group
from tests.support import WAIT, until

ROOT = Path(__file__).parents[2]
START = datetime(2026, 1, 6, 12, tzinfo=UTC)


def blocks(page, language="python"):
    text = (ROOT / "docs" / "how-to" / f"{page}.md").read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def save(page):
    """Writes the page's program under the name that its first line gives."""
    code = "\n\n".join(each for each in blocks(page) if not each.startswith("# shop.py"))
    path = Path(code.splitlines()[0].removeprefix("# ")).absolute()
    path.write_text(code, "utf-8")
    return path


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The reader's home and current folder."""
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path


@pytest.fixture
def load(monkeypatch):
    """Imports a page's program afresh. `shop` is what the page leaves to the reader."""
    with ExitStack() as queues:

        def load(page, **shop):
            monkeypatch.setitem(sys.modules, "shop", SimpleNamespace(**shop))
            path = save(page)
            spec = importlib.util.spec_from_file_location(path.stem, path)
            module = importlib.util.module_from_spec(spec)
            monkeypatch.setitem(sys.modules, path.stem, module)
            spec.loader.exec_module(module)
            queues.enter_context(module.lq)
            return module

        yield load


@pytest.fixture
def clock():
    with freeze_time(START, ignore=["_pytest.timing"]) as frozen:
        yield frozen


@pytest.fixture
def install(home, monkeypatch):
    """Puts a shell script on the PATH."""
    (folder := home / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def install(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o700)

    return install


@pytest.fixture
def shell(install, monkeypatch):
    """Runs lines in a real shell, which stops at a failure, and gives what they printed."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    install("python", f'exec "{sys.executable}" "$@"')
    install("litequeue", 'exec python -m litequeue "$@"')

    def shell(lines):
        done = subprocess.run(["sh", "-ec", lines], capture_output=True, text=True, timeout=WAIT)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return shell


in_a_shell = pytest.mark.unix("The page's commands are for a Unix shell.")


# A jobs page.


@contextmanager
def served(app):
    """A client of a real server, as the test client cannot read a stream that has no end."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with httpx.Client(base_url=url, timeout=WAIT) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def test_a_user_follows_and_steers_their_own_exports_and_no_others(load):
    written = []

    def current_user(user: int = Header()):
        return user

    def write_page(title, page):
        if title == "Sales":
            written.append(page)
            until(lambda: page == 0 or current_job().interrupted)  # It lasts until a click.

    ann, bob = {"user": "1"}, {"user": "2"}
    page = load("jobs-page", current_user=current_user, write_page=write_page)
    with served(page.app) as client, client.stream("GET", "/exports", headers=ann) as stream:
        lists = (json.loads(line.removeprefix("data:")) for line in stream.iter_lines() if line)

        def post(path, user=ann):
            return client.post(path, headers=user)

        def see(state, percent):
            for [row] in lists:
                assert (row["id"], row["title"]) == (job, "Sales")
                if (row["state"], row["percent"]) == (state, percent):
                    return
            pytest.fail("The stream has ended.")

        assert next(lists) == []
        post("/exports?title=Bob's&pages=1", bob).raise_for_status()
        job = post("/exports?title=Sales&pages=4").json()
        see("running", 25)
        until(lambda: written == [0, 1])
        assert post(f"/exports/{job}/cancel", bob).status_code == 404
        assert post("/exports/99/cancel").status_code == 404

        assert post(f"/exports/{job}/pause").json() is True
        see("paused", 50)
        assert post(f"/exports/{job}/resume").json() is True
        until(lambda: written == [0, 1, 2])

        assert post(f"/exports/{job}/cancel").json() is True
        see("cancelled", 75)
        assert post(f"/exports/{job}/pause").json() is False
    assert written == [0, 1, 2]


def test_the_exports_can_be_tried_with_the_stand_ins_and_requests_on_the_page(load):
    shop = {}
    exec(blocks("jobs-page")[-1], shop)
    page = load("jobs-page", **shop)
    [requests] = blocks("jobs-page", "sh")
    client = TestClient(page.app)
    answers = [client.post(path).text for path in re.findall(r':8000([^"\s]+)', requests)]
    assert answers == ["1", "true", "true", "true"]
    assert page.lq.job(1).info().state == "cancelled"


# A settings page.

TOKYO = {"at": "06:30:00", "zone": "Asia/Tokyo", "enabled": True}
DEFAULT = {"at": "08:00:00", "zone": "Europe/Berlin", "enabled": True}


@pytest.fixture
def start_settings(load):
    """Starts the application without its worker, so that the test moves the clock and runs jobs."""
    sent = []

    def start(require_admin=lambda: None):
        page = load(
            "schedule-settings",
            require_admin=require_admin,
            send_digest=lambda: sent.append(datetime.now(UTC)),
        )
        return page.lq, TestClient(page.app), sent

    return start


def form_of(client):
    shown = client.get("/digest").json()
    return {name: shown[name] for name in DEFAULT}


def test_a_saved_time_is_followed_and_outlasts_a_restart_until_it_is_reset(start_settings, clock):
    lq, client, sent = start_settings()
    assert form_of(client) == DEFAULT
    client.put("/digest", json=TOKYO).raise_for_status()
    lq.close()

    lq, client, sent = start_settings()
    lq.run_due()
    assert form_of(client) == TOKYO
    due = datetime.fromisoformat(client.get("/digest").json()["next_run"])
    assert due == START.replace(hour=21, minute=30)
    clock.move_to(due)
    client.put("/digest", json=TOKYO).raise_for_status()  # Saving again loses no run.
    lq.run_due()
    assert (sent, client.get("/digest").json()["last_run"]) == ([due], "succeeded")

    client.post("/digest/reset").raise_for_status()
    assert form_of(client) == DEFAULT


def test_a_form_with_an_unknown_zone_changes_nothing(start_settings):
    _, client, _ = start_settings()
    answer = client.put("/digest", json=TOKYO | {"zone": "Tokio", "enabled": False})
    assert answer.status_code == 422 and "unknown time zone 'Tokio'" in answer.json()["detail"]
    assert form_of(client) == DEFAULT


def test_a_digest_that_is_switched_off_is_sent_only_on_request(start_settings, clock):
    lq, client, sent = start_settings()
    client.put("/digest", json=TOKYO | {"enabled": False}).raise_for_status()
    client.post("/digest/reset").raise_for_status()
    clock.tick(timedelta(days=2))
    lq.run_due()
    assert (sent, client.get("/digest").json()["next_run"]) == ([], None)
    assert client.post("/digest/send").json() == client.post("/digest/send").json()
    lq.run_due()
    assert len(sent) == 1


def test_the_settings_application_runs_its_own_jobs_and_admits_only_administrators(start_settings):
    def require_admin(role: str = Header("")):
        if role != "admin":
            raise HTTPException(403)

    lq, client, sent = start_settings(require_admin)
    with client:
        assert client.post("/digest/send").status_code == 403
        lq.job(client.post("/digest/send", headers={"role": "admin"}).json()).result(WAIT)
    assert sent


# A rate-limited API.


@pytest.fixture
def service(monkeypatch):
    """It notes each request's path, and gives the planned `answers` and after those 200."""
    service = SimpleNamespace(paths=[], answers=[], is_open=threading.Event())
    service.is_open.set()

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            service.paths.append(self.path)
            service.is_open.wait(WAIT)
            status, headers = service.answers.pop(0) if service.answers else (200, {})
            self.send_response_only(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps({"path": self.path}).encode())

        do_GET = do_PATCH = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("CRM_URL", f"http://127.0.0.1:{server.server_port}")
        yield service
        service.is_open.set()
        server.shutdown()


@pytest.fixture
def crm(service, load):
    page = load("rate-limited-api")
    with page.client:
        yield page


def requests_in_each_second(crm, clock, seconds):
    counts = []
    for _ in range(seconds):
        counts.append(crm.lq.run_due())
        clock.tick(1)
    return counts


def enqueue_both_kinds(crm, pairs):
    for number in range(pairs):
        crm.fetch_contact.enqueue(number)
        crm.rename_contact.enqueue(number, "Ann")


def test_the_tasks_share_ten_requests_a_second(crm, service, clock):
    enqueue_both_kinds(crm, 12)
    assert requests_in_each_second(crm, clock, 3) == [10, 10, 4]
    assert len(service.paths) == crm.lq.stats().succeeded == 24


def test_two_workers_make_four_requests_at_once_and_other_tasks_go_on(crm, service, load):
    service.is_open.clear()
    enqueue_both_kinds(crm, 4)
    crm.lq.start()
    with (second := load("rate-limited-api")).client:
        second.lq.start()
        until(lambda: len(service.paths) >= 4)
        for lq in (crm.lq, second.lq):
            lq.task(lambda: None, name=f"behind them in {id(lq)}").enqueue().result(WAIT)
        assert (len(service.paths), crm.lq.stats().ready) == (4, 4)
        service.is_open.set()
        until(lambda: crm.lq.stats().succeeded == 10)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "30"}, 30),
        ({"Retry-After": format_datetime(START + timedelta(seconds=45), usegmt=True)}, 45),
        ({}, 60),
    ],
)
def test_a_429_holds_back_every_job_and_spends_no_retry(crm, service, clock, headers, seconds):
    service.answers.append((429, headers))
    first = crm.fetch_contact.using(retries=0).enqueue(1)
    crm.rename_contact.enqueue(2, "Ann")
    crm.lq.run_due()
    clock.tick(seconds - 1)
    assert requests_in_each_second(crm, clock, 2) == [0, 2]
    assert service.paths == ["/contacts/1", "/contacts/1", "/contacts/2"]
    assert first.result(0) == {"path": "/contacts/1"}


def test_a_429_for_one_customer_holds_back_no_other(crm, service, clock):
    service.answers.append((429, {}))
    for number, customer in enumerate(["acme", "acme", "zenith"]):
        crm.fetch_contact.using(limit_key=customer).enqueue(number)
    crm.lq.run_due()
    assert service.paths == ["/contacts/0", "/contacts/2"]


def test_a_refused_request_is_final_and_a_servers_error_is_retried(crm, service, clock):
    service.answers += [(404, {}), (503, {})]
    jobs = [crm.fetch_contact.enqueue(number) for number in (1, 2)]
    crm.lq.run_due(raise_errors=False)
    clock.tick(3)
    crm.lq.run_due()
    assert [(job.info().state, job.info().attempt) for job in jobs] == [
        ("dead", 1),
        ("succeeded", 2),
    ]


@in_a_shell
def test_the_commands_lower_the_rate_and_restore_it(crm, shell, clock):
    slow_down, undo = blocks("rate-limited-api", "sh")
    enqueue_both_kinds(crm, 8)
    shell(slow_down)
    assert requests_in_each_second(crm, clock, 2) == [2, 2]
    shell(undo)
    assert requests_in_each_second(crm, clock, 2) == [10, 2]


# A laptop's backup.


@pytest.fixture
def laptop(home, load, install, monkeypatch):
    """It is on mains, and its disk is not connected."""
    machine.program("rsync", "rsync")
    install("notify-send", f'echo "$1" >> "{home}/notifications"')
    (home / "Documents").mkdir()
    (home / "Documents" / "thesis.txt").write_text("Chapter 1")
    laptop = SimpleNamespace(on_mains=True, disk=home / "disk")
    monkeypatch.setattr(conditions, "on_mains", lambda: laptop.on_mains)
    page = load("laptop-backup")
    page.TARGET, laptop.lq = laptop.disk, page.lq
    return laptop


@in_a_shell
def test_a_backup_waits_for_power_and_its_disk_and_comes_a_day_after_the_last(laptop, clock):
    assert laptop.lq.run_due() == 0
    laptop.disk.mkdir()
    laptop.on_mains = False
    clock.tick(timedelta(hours=5))
    assert laptop.lq.run_due() == 0
    laptop.on_mains = True
    assert laptop.lq.run_due() == 1
    assert (laptop.disk / "Documents" / "thesis.txt").read_text() == "Chapter 1"
    for hours, backups in [(23, 0), (1, 1), (7 * 24, 1)]:
        before = len(laptop.lq.jobs(task="backup.documents"))
        clock.tick(timedelta(hours=hours))
        laptop.lq.run_due()
        assert len(laptop.lq.jobs(task="backup.documents", state="succeeded")) == before + backups


@in_a_shell
def test_three_days_without_a_backup_give_one_notification(laptop, home, clock):
    ran = []
    for _ in range(6):
        ran.append(laptop.lq.run_due())
        clock.tick(timedelta(days=1))
    assert ran == [0, 0, 0, 1, 0, 0]
    assert (home / "notifications").read_text() == "There has been no backup for three days.\n"


@in_a_shell
def test_a_disk_that_is_pulled_out_spends_no_retry(laptop, install, home):
    install("rsync", f'rmdir "{laptop.disk}"; exit 11')
    for _ in range(5):
        laptop.disk.mkdir()
        laptop.lq.run_due(raise_errors=False)
    (home / "bin" / "rsync").unlink()
    laptop.disk.mkdir()
    laptop.lq.run_due()
    assert [(job.state, job.attempt) for job in laptop.lq.jobs()] == [("succeeded", 6)]


@in_a_shell
def test_the_commands_say_what_a_backup_waits_for_and_make_one_now(laptop, shell, home):
    look, back_up_now = blocks("laptop-backup", "sh")
    laptop.lq.start()
    until(lambda: any(job.waiting_for for job in laptop.lq.jobs()))
    assert "disk_is_connected" in shell(look)
    laptop.disk.mkdir()
    assert laptop.lq.wait_idle(WAIT)
    (home / "Documents" / "tickets.txt").touch()
    assert "Documents/tickets.txt" in shell(back_up_now)
    assert (laptop.disk / "Documents" / "tickets.txt").exists()


# Shell commands.


@pytest.fixture
def start_worker(home):
    """The worker is in another folder than the reader's shell."""
    program, workers = save("shell-commands"), []
    (folder := home / "elsewhere").mkdir()
    (folder / program.name).write_bytes(program.read_bytes())

    def start():
        words = "-m", "litequeue", "worker", "later:lq"
        workers.append(warm.Python(*words, cwd=folder, start_new_session=True))
        return workers[-1]

    yield start
    for worker in workers:
        kill_group(worker)
        worker.communicate()


@in_a_shell
def test_commands_from_the_shell_run_where_they_were_typed(start_worker, shell, home):
    machine.program("jq", "jq")
    for name in ("june report.txt", "names.txt", "a.log", "b c.log"):
        (home / name).write_text("bob\nann\nbob\n")
    one, pipe, many, steer = blocks("shell-commands", "sh")
    start_worker()
    assert "june report.txt.gz" in shell(one)
    piped = int(shell(pipe))
    assert len(shell(many).split()) == 2
    assert {path.stem for path in home.glob("*.gz")} == {"june report.txt", "a.log", "b c.log"}
    with LiteQueue(home / "later.db") as lq:
        lq.job(piped).result(WAIT)
        assert (home / "unique.txt").read_text() == "ann\nbob\n"
        assert shell(steer).count("succeeded") == 4
        assert [(each.name, each.concurrency) for each in lq.limits()] == [("later.run", 1)]


@in_a_shell
def test_two_commands_run_at_once_and_start_again_after_a_kill(start_worker, load, home):
    page, started = load("shell-commands"), home / "started"
    started.touch()
    failing = page.run.enqueue(["false"], home)
    jobs = [page.run.enqueue(["sh", "-c", f"echo {n} >> started; sleep 60"], home) for n in "abc"]

    def see_started(names):
        until(lambda: sorted(started.read_text().split()) == list(names))

    worker = start_worker()
    see_started("ab")
    assert [job.info().state for job in (failing, jobs[2])] == ["dead", "ready"]
    jobs[0].cancel()
    see_started("abc")
    jobs[1].cancel()
    until(lambda: jobs[1].info().state == "cancelled")
    worker.kill()
    worker.wait()
    start_worker()
    see_started("abcc")


# A notebook.


def test_a_notebook_repairs_its_task_and_keeps_its_results_across_a_restart(home, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(home / name))
    (texts := home / "texts").mkdir()
    (texts / "a.txt").write_text("one two")
    (texts / "b.txt").write_bytes("un café noir".encode("latin-1"))
    cells = blocks("notebook")

    def run_all(run):
        # The worker's log of the failure goes to whichever cell is running.
        return [line for cell in cells for line in run(cell).splitlines()]

    with notebook(home) as run:
        printed = run_all(run)
        assert "1 failed with UnicodeDecodeError" in printed
        assert "{'a.txt': 2, 'b.txt': 3}" in printed
        assert run_all(run) == ["{'a.txt': 2, 'b.txt': 3}"]
        until(lambda: run("print(len(lq.health().workers))") == "1")
    (texts / "c.txt").write_text("new")
    with notebook(home) as run:
        assert run_all(run) == ["{'a.txt': 2, 'b.txt': 3, 'c.txt': 1}"]
        assert run("print([job.attempt for job in lq.jobs(order='oldest')])") == "[1, 2, 1]"
