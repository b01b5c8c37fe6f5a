"""A client for the dashboard, some jobs to look at, real servers and a real browser."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from litequeue.dashboard import asgi_app
from tests import warm
from tests.dashboard.helpers import client_of, serving
from tests.machine import program
from tests.support import WAIT

# Without these, Chromium keeps calling its maker's servers.
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture
def client(lq):
    with client_of(lq) as client:
        yield client


@pytest.fixture
def shop(lq):
    """A succeeded, a dead, a ready and a scheduled job. `charge` works once `broken` is false."""

    @lq.task(name="send", queue="emails")
    def send(to: str) -> str:
        return f"sent to {to}"

    @lq.task(name="charge", queue="payments", retries=0)
    def charge(cents: int) -> int:
        if shop.broken:
            raise ConnectionError("the bank is down")
        return cents

    shop = SimpleNamespace(send=send, charge=charge, broken=True)
    shop.succeeded, shop.dead = send.enqueue("ann"), charge.enqueue(995)
    lq.run_due(raise_errors=False)
    shop.ready = send.using(key="welcome").enqueue("bob")
    shop.scheduled = send.using(delay=3600).enqueue("cy")
    return shop


@pytest.fixture
def command():
    """Starts `litequeue dashboard` on a free port, and returns the process with its `url`."""
    processes = []

    def start(*words, **variables):
        inherited = {k: v for k, v in os.environ.items() if k != "LITEQUEUE_TOKEN"}
        process = warm.Python(
            *("-m", "litequeue", "dashboard", "--port", "0", *words),
            env=inherited | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        processes.append(process)
        found = re.search(r"http://\S+", process.stdout.readline())
        assert found, process.stderr.read()
        process.url = found[0]
        return process

    yield start
    for process in processes:
        process.terminate()
        process.communicate(timeout=WAIT)


# Not for the whole run: Playwright keeps an event loop going, which would upset asyncio.run.
@pytest.fixture(scope="module")
def browser():
    if sys.platform != "linux" and "CHROMIUM" not in os.environ:
        pytest.skip("Set CHROMIUM to the path of a Chromium or a Chrome.")
    path = os.environ.get("CHROMIUM") or program("chromium", "chromium")
    expect.set_options(timeout=WAIT * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_QUIET)


@pytest.fixture
def url(lq):
    with serving(asgi_app(lq, public=True)) as url:
        yield url


@pytest.fixture
def page(browser):
    """A tab. Whatever is left in `page.errors`, policy violations included, fails the test."""
    with browser.new_context() as context:
        page = context.new_page()
        page.errors = []
        page.on("console", lambda m: m.type in ("error", "warning") and page.errors.append(m.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        yield page
        assert page.errors == []
