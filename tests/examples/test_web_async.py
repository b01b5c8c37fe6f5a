import json
import os
import queue
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from litequeue import LiteQueue
from tests.support import WAIT, until

pytestmark = pytest.mark.unix("uvicorn is given its socket, and stopped by SIGTERM.")
EXAMPLES = Path(__file__).parents[2] / "examples"


class MailApi(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.clients.add(self.client_address)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_POST(self):
        self.server.mails.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.may_answer.wait(WAIT)
        self.do_GET()


@pytest.fixture
def mail_api():
    with ThreadingHTTPServer(("127.0.0.1", 0), MailApi) as server:
        server.clients, server.mails, server.may_answer = set(), queue.Queue(), threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.may_answer.set()
        server.shutdown()


@contextmanager
def uvicorn(tmp_path, mail_api, *options):
    environment = os.environ | {"LITEQUEUE_TOKEN": "x" * 16, "NO_PROXY": "127.0.0.1"}
    environment["MAIL_API"] = f"http://127.0.0.1:{mail_api.server_port}"
    log = tmp_path / "log"
    with socket.create_server(("127.0.0.1", 0)) as listener, log.open("w") as errors:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        options = ["--app-dir", EXAMPLES, *options, "--fd", str(descriptor)]
        server = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", *options, "web_async:app"],
            cwd=tmp_path,
            env=environment,
            stderr=errors,
            pass_fds=[descriptor],
        )
    try:
        yield server, partial(httpx.Client, base_url=url, timeout=3 * WAIT, trust_env=False), log
    finally:
        server.kill()
        server.wait()


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_signups_job_uses_the_apps_client_and_a_shutdown_waits_for_it(tmp_path, mail_api, loop):
    with uvicorn(tmp_path, mail_api, "--loop", loop) as (server, browser, log):
        with browser() as client:
            assert client.get("/jobs/").status_code == 401
            page = client.post("/jobs/login", data={"token": "x" * 16}, follow_redirects=True)
            assert page.status_code == 200
            assert client.get("/mail-api").json() is True
            signups = [client.post("/signup?email=reader@example.org") for _ in range(2)]
        assert [each.status_code for each in signups] == [201, 409]
        assert mail_api.mails.get(timeout=WAIT)["to"] == "reader@example.org"
        server.terminate()
        until(lambda: "Waiting for application shutdown" in log.read_text())
        mail_api.may_answer.set()
        server.wait(WAIT)
    assert len(mail_api.clients) == 1  # The job took over the request's connection.
    assert "Application shutdown complete" in log.read_text()
    with LiteQueue(tmp_path / "app.db") as lq:
        assert [(job.state, job.attempt) for job in lq.jobs()] == [("succeeded", 1)]


def test_a_browser_is_sent_its_own_users_jobs_as_they_change(tmp_path, mail_api):
    with (
        uvicorn(tmp_path, mail_api, "--timeout-graceful-shutdown", "1") as (server, browser, log),
        browser() as ann,
        browser() as bob,
    ):
        assert "EventSource" in ann.get("/").text
        assert ann.get("/my-jobs").status_code == 401
        bob.post("/signup?email=bob@example.org").raise_for_status()
        ours = ann.post("/signup?email=ann@example.org").json()
        with ann.stream("GET", "/my-jobs") as stream, LiteQueue(tmp_path / "app.db") as lq:
            lists = (json.loads(line.removeprefix("data:")) for line in stream.iter_lines() if line)

            def first_with(state):
                return next(rows for rows in lists if rows[0]["state"] == state)

            assert [row["id"] for row in first_with("running")] == [ours["job"]]
            mail_api.may_answer.set()
            assert [row["id"] for row in first_with("succeeded")] == [ours["job"]]
            report = lq.task(lambda: None, name="report").using(meta={"user": ours["user"]})
            report.enqueue()  # In another process than the server's.
            assert [row["task"] for row in first_with("ready")] == ["report", "welcome"]
            server.terminate()  # With the stream still open.
            server.wait(WAIT)
    assert "Application shutdown complete" in log.read_text()
