"""The command line and the dashboard, on a million jobs."""

import io
import os
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import httpx

from benchmarks import backlogs
from benchmarks.contender import timed
from benchmarks.figures import RATE, Figure, ratio
from benchmarks.harness import Run, alone, require, until
from benchmarks.ours import Ours
from benchmarks.size import work_shift
from litequeue import State, cli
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
_REFRESH = 1  # Seconds. An open page asks every two, so this errs against us.


def _timings(
    run: Run, calls: Mapping[str, Callable[[], object]], under: int = 100
) -> Iterator[Figure]:
    for warm_up in calls.values():
        warm_up()
    samples = run.interleave({name: partial(timed, call) for name, call in calls.items()})
    for name, seconds in samples.items():
        yield Figure(f"`{name}`", "ms", [each * 1000 for each in seconds], under=under)


def listings(run: Run) -> Iterator[Figure]:
    """Commands on a million jobs, without Python's start-up"""
    path = backlogs.build_mixed(run, run.count(1_000_000))

    def command(line: str) -> None:
        name, *options = line.split()
        with redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
            code = cli.main([name, str(path), *options], standalone_mode=False)
        require(not code and output.getvalue(), f"`{line}` gave {code}: {output.getvalue()}")

    flags = (" ".join(f"--{k.replace('_', '-')} {v}" for k, v in f.items()) for f in _FILTERS)
    lines = [
        "status",
        "schedules",
        f"show {_OLDEST_DEAD}",
        "jobs",
        "jobs --json",
    ]
    lines += [f"jobs {each}" for each in flags]
    yield from _timings(run, {line: partial(command, line) for line in lines})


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
        for under, group in ((100, urls), (200, _INVESTIGATING), (2000, _SEARCHES)):
            yield from _timings(run, {url: partial(fetch, url) for url in group}, under)


@contextmanager
def _watching(fetch: Callable[[str], str]) -> Iterator[None]:
    closed = threading.Event()

    def refresh() -> None:
        while not closed.wait(_REFRESH):
            fetch("/")

    with ThreadPoolExecutor(1) as pool:
        tab = pool.submit(refresh)
        try:
            yield
        finally:
            closed.set()
        tab.result()


def watched(run: Run) -> Iterator[Figure]:
    """A worker draining a million jobs, with the dashboard's overview open"""
    count = run.count(80_000)
    path = backlogs.build(run, "waiting", run.count(1_000_000) + 2 * run.rounds * (count + 1000))
    with dashboard(path) as fetch:
        fetch("/")

        def rate(watching: bool) -> float:
            with _watching(fetch) if watching else nullcontext():
                return alone(partial(work_shift, Ours, path, count)).drain

        rates = run.interleave({watching: partial(rate, watching) for watching in (False, True)})
    pair = Figure("Watched", RATE, rates[True]), Figure("Unwatched", RATE, rates[False])
    yield from pair
    yield ratio("Watched / unwatched", *pair, at_least=0.9)
