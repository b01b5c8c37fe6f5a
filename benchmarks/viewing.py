"""The dashboard, and an application's own pages, on a million jobs."""

import os
import secrets
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import httpx

from benchmarks import backlogs
from benchmarks.contender import timed
from benchmarks.figures import Figure
from benchmarks.harness import Run, meet, require, together, until
from litequeue import LiteQueue, State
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
_OLDEST_DEAD, _OLDEST_SCHEDULED = 2, 52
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
# Those with `ask` are posted, and give a form.
_CONTROLS = [
    "/limits",
    "/task?task=doomed",
    "/schedule?name=schedule-8",
    "/limit/set?name=work&ask=1",
    "/task/enqueue?task=work&ask=1",
    "/schedule/retime?name=schedule-8&ask=1",
    "/schedule/reset?name=schedule-8&ask=1",
    f"/jobs/{_OLDEST_SCHEDULED}/priority?ask=1",
    f"/jobs/{_OLDEST_DEAD}/forget?ask=1",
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
            method = "POST" if url.endswith("ask=1") else "GET"
            return client.request(method, url, follow_redirects=True).raise_for_status().text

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


def _with_edits(path: Path) -> Path:
    """Adds an edited schedule, 100 changed limits, and holds on 10,000 keys of one of them."""
    with LiteQueue(path) as lq:
        lq.schedules.update("schedule-8", "0 3 * * *")
        for name in ("work", *(f"limit-{n}" for n in range(99))):
            lq.limit(name).set(concurrency=8)
    until = int((time.time() + backlogs.MONTH.total_seconds()) * 1e6)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE litequeue_limits SET held_until = ? WHERE name = 'work'", [until])
        db.executemany(
            "INSERT INTO litequeue_holds (name, limit_key, until) VALUES ('work', ?, ?)",
            ((f"key-{n}", until) for n in range(10_000)),
        )
    return path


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
    with dashboard(_with_edits(backlogs.build_mixed(run, run.count(1_000_000)))) as fetch:
        for name, under, group in (
            ("Overviews and lists", 100, urls),
            ("Errors, tasks and filters that no job fits", 200, _INVESTIGATING),
            ("Limits, and the forms that steer", 200, _CONTROLS),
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


_USERS = 1000
_LISTINGS: dict[str, dict[str, Any]] = {
    "One user's newest": {"meta": {"user": 7}},
    "A user who has no jobs": {"meta": {"user": _USERS}},
    "All jobs in line": {"order": "next"},
    "The hundredth page in line": {"order": "next", "offset": 9900},
    "Scheduled jobs in line": {"order": "next", "state": "scheduled"},
    "One user's jobs in line": {"order": "next", "meta": {"user": 7}},
    "In line, by a `meta` that all jobs have": {"order": "next", "meta": {"site": "shop"}},
}


def _list_all(path: Path) -> dict[str, float]:
    with LiteQueue(path) as lq:
        require(lq.jobs(meta={"site": "shop"}, order="next"), "No job has its meta.")
        meet()
        found = {name: timed(partial(lq.jobs, **given)) for name, given in _LISTINGS.items()}
    path.with_name("listed").touch()
    return found


def _slowest_enqueue(path: Path) -> float:
    with LiteQueue(path, durability="normal") as lq:
        enqueue = lq.task(lambda: None, name="beside").enqueue
        enqueue()
        meet()
        seconds = [timed(enqueue)]
        while not path.with_name("listed").exists():
            time.sleep(0.002)
            seconds.append(timed(enqueue))
    path.with_name("listed").unlink()
    return max(seconds)


def listings(run: Run) -> Iterator[Figure]:
    """A page of `lq.jobs` among a million jobs of 1,000 users, while another process enqueues"""
    path = backlogs.build_mixed(run, run.count(1_000_000))
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(
            "UPDATE litequeue_jobs SET meta = json_object('site', 'shop', 'user', id % ?)", [_USERS]
        )
    calls = partial(_list_all, path), partial(_slowest_enqueue, path)
    rounds = [together(*calls) for _ in range(run.rounds)]
    for name in _LISTINGS:
        yield Figure(name, "ms", [found[name] * 1000 for found, _ in rounds], under=1000)
    slowest = [seconds * 1000 for _, seconds in rounds]
    yield Figure("The slowest unsynced enqueue meanwhile", "ms", slowest, under=80)
