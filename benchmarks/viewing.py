"""The dashboard, on a million jobs."""

import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import httpx

from benchmarks import backlogs
from benchmarks.contender import timed
from benchmarks.figures import Figure
from benchmarks.harness import Run, require, until
from litequeue import State
from litequeue.dashboard.charts import SPANS

_FILTERS = [
    *({"state": state.value} for state in State),
    {"queue": "queue-3"},
    {"key": "needle"},
    {"since": "1h"},
    # The awkward ones: the only match is the oldest job, or there is none, or it is far back.
    {"task": "rare"},
    {"queue": "queue-3", "task": "work", "state": "dead"},
    {"task": "work", "state": "ready", "before_id": 2000},
    {"namespace": "nowhere"},
]
_OLDEST_DEAD = 2
_INVESTIGATING = [
    "/attention",
    "/errors",
    "/errors?state=dead",
    "/tasks",
    "/tasks?span=24h",
    "/task?task=work",
    "/schedule?name=schedule-7",
    "/jobs?state=dead&finished_since=1h",
    "/jobs?task=doomed&error_type=Abort&only=unfinished+or+dead",
    "/jobs?task=work&newer_than=2000",
    # No job fits these, so none can stop early. The last two are what a chart's bar asks.
    "/errors?only=unfinished",
    "/jobs?state=succeeded&finished_since=9d&finished_before=8d",
    "/jobs?failed_since=9d&failed_before=8d",
]
_SEARCHES = ["/find?q=needle", "/errors?all=1"]


@contextmanager
def dashboard(path: Path) -> Iterator[Callable[[str], str]]:
    """Starts the real server, and gives a function that fetches a page from it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "litequeue", "dashboard", str(path), "--port", str(port)]
    token = secrets.token_urlsafe()
    environment, quiet = os.environ | {"LITEQUEUE_TOKEN": token}, subprocess.DEVNULL
    with (
        subprocess.Popen(command, env=environment, stdout=quiet, stderr=quiet) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):

        def fetch(url: str) -> str:
            return client.get(url, follow_redirects=True).raise_for_status().text

        def listening() -> bool:
            require(server.poll() is None, "`litequeue dashboard` exited.")
            with suppress(httpx.ConnectError):
                return bool(client.get("/healthz"))
            return False

        try:
            until(listening, "the dashboard", pause=0.1)
            client.post("/login", data={"token": token})
            yield fetch
        finally:
            server.terminate()


def pages(run: Run) -> Iterator[Figure]:
    """Dashboard pages on a million jobs, fetched over loopback"""
    queue = "/queue?queue=queue-3"
    urls = [
        "/",
        *(f"/?span={span}" for span in SPANS),
        "/queues",
        queue,
        f"{queue}&span={[*SPANS][-1]}",
    ]
    urls += ["/schedules", "/workers", "/metrics", "/healthz"]
    urls += ["/jobs", f"/jobs/{_OLDEST_DEAD}"]
    urls += [f"/jobs?{urlencode(each)}".replace("before_id", "before") for each in _FILTERS]
    with dashboard(backlogs.build_mixed(run, run.count(1_000_000))) as fetch:
        for name, under, group in (
            ("Overviews and lists", 100, urls),
            ("Errors, tasks and filters that no job fits", 200, _INVESTIGATING),
            ("Searches", 2000, _SEARCHES),
        ):
            for url in group:
                fetch(url)  # To warm up.
            times = run.interleave({url: partial(timed, partial(fetch, url)) for url in group})
            figures = [
                Figure(name, "ms", [each * 1000 for each in seconds], under=under, note=note)
                for url, seconds in times.items()
                for note in [f"the slowest of {len(group)} is `{url}`"]
            ]
            yield max(figures, key=lambda figure: figure.median)
