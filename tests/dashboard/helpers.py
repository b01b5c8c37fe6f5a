"""Reads pages and presses their buttons, without a browser; and runs the manual's recipes."""

import contextlib
import html
import re
import socket
import threading
from pathlib import Path

import uvicorn
from starlette.testclient import TestClient

from litequeue.dashboard import asgi_app

MANUAL = (Path(__file__).parents[2] / "docs/reference/dashboard.md").read_text()
PAGES = ["/", "/attention", "/jobs", "/jobs?state=dead", "/errors", "/tasks", "/queues"]
PAGES += ["/schedules", "/limits", "/workers"]
TOKEN = "correct-horse-battery"
NASTY = '../a/b?c=d&e#f%2F <img src=x onerror="alert(1)">\'\n\r\x1b[31m\u202e é'
SHOWN = r"""../a/b?c=d&e#f%2F <img src=x onerror="alert(1)">'\n\r\x1b[31m\u202e é"""


def client_of(lq, **options):
    return TestClient(asgi_app(lq, public="token" not in options, **options))


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def text(response, status=200):
    assert response.status_code == status, words(response.text)
    return words(response.text)


def job_ids(response):
    assert response.status_code == 200
    return [int(each) for each in re.findall(r' id="job-(\d+)"', response.text)]


def link(response, label, last=False):
    links = re.findall(r'<a [^>]*href="([^"]*)"[^>]*>(.*?)</a>', response.text, re.DOTALL)
    return next(
        html.unescape(url) for url, inside in links[:: -1 if last else 1] if words(inside) == label
    )


def buttons(response):
    """The address that each button posts to, by its label. The first of a label counts."""
    pattern = (
        r'<form[^>]*method="post" action="([^"]*)".*?>([^<>]*)</button>\s*(?:</div>\s*)?</form'
    )
    found = re.findall(pattern, response.text, re.DOTALL)
    return {label: html.unescape(url) for url, label in reversed(found)}


def press(client, path, label):
    return client.post(buttons(client.get(path))[label])


def agree(client, question):
    """Says yes to the question that a press has led to."""
    (target,) = buttons(question).values()
    fields = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', question.text)
    return client.post(target, data={name: html.unescape(value) for name, value in fields})


def button(page, name):
    """A button in a browser."""
    return page.get_by_role("button", name=name, exact=True)


@contextlib.contextmanager
def serving(app):
    """Serves an ASGI app from a thread, and gives its URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
