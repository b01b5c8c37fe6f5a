"""A request that would be costly to parse is refused first, and the largest honest ones pass."""

import asyncio
import io
import json

import pytest
from werkzeug.test import Client

from litequeue import current_job
from litequeue.dashboard import asgi_app, wsgi_app
from tests.dashboard.helpers import TOKEN, text

pytestmark = pytest.mark.only("sqlite")

CHUNK, MIB = 1 << 16, 1 << 20


def ask(lq, method, path, chunk=b"", query=b"", headers=()):
    """Sends `chunk` for as long as it is read. Returns the status, and how much was read."""
    read, answer = 0, []

    async def receive():
        nonlocal read
        read += len(chunk)
        return {"type": "http.request", "body": chunk, "more_body": True}

    async def send(message):
        answer.append(message)

    headers = [(b"authorization", f"Bearer {TOKEN}".encode()), *headers]
    scope = {"type": "http", "method": method, "path": path, "query_string": query}
    asyncio.run(asgi_app(lq, token=TOKEN)(scope | {"headers": headers}, receive, send))
    return answer[0]["status"], read


@pytest.mark.parametrize(
    ("path", "piece", "most_read"),
    [
        ("/selection/delete", b"a&", CHUNK),
        ("/selection/delete", b"%", CHUNK),
        ("/selection/delete", b"a", 17 * MIB),
        ("/jobs/1/send", b"%41%", 5 * MIB),
        ("/login", b"a", CHUNK),
    ],
)
def test_an_endless_form_is_refused_without_being_read_on(lq, path, piece, most_read):
    status, read = ask(lq, "POST", path, piece * (CHUNK // len(piece)))
    assert status == 413
    assert read <= most_read


def test_a_huge_address_or_cookie_is_refused(lq):
    assert ask(lq, "GET", "/jobs", query=b"a&" * 1000)[0] == 414
    assert ask(lq, "GET", "/healthz", query=b"%" * MIB)[0] == 414
    assert ask(lq, "GET", "/" + "a" * MIB)[0] == 414
    assert ask(lq, "GET", "/", headers=[(b"cookie", b"a=;" * MIB)])[0] == 431
    wsgi = Client(wsgi_app(lq, public=True))
    assert wsgi.get(environ_overrides={"QUERY_STRING": "\xff" * MIB}).status_code == 414


@pytest.fixture
def waiting(lq):
    @lq.task
    def size() -> int:
        return len(current_job().receive("note", str))

    job = size.enqueue()
    lq.run_due()
    return job


@pytest.mark.parametrize(
    ("length", "cause"), [("100", "cut short"), ("-5", "without its"), ("", "without its")]
)
def test_under_wsgi_a_form_that_does_not_arrive_whole_sends_nothing(lq, waiting, length, cause):
    broken = {"CONTENT_LENGTH": length, "wsgi.input": io.BytesIO(b"value=12")}
    client = Client(wsgi_app(lq, public=True))
    response = client.post(f"/jobs/{waiting.id}/send?name=note", environ_overrides=broken)
    assert cause in text(response, 400)
    assert lq.run_due() == 0


def test_the_largest_message_is_sent_though_all_of_it_is_escaped(lq, client, waiting):
    send, note = f"/jobs/{waiting.id}/send?name=note", "é" * (MIB // 2 - 1)
    assert "far over max_payload" in text(client.post(send, content=b"value=" + b"[]," * MIB), 400)
    client.post(send, data={"value": json.dumps(note, ensure_ascii=False)})
    lq.run_due()
    assert waiting.result() == len(note)


def test_text_that_a_program_did_not_escape_arrives_as_it_was_written(lq, client, waiting):
    client.post(f"/jobs/{waiting.id}/send?name=note", content='value="é=5%"'.encode())
    lq.run_due()
    assert waiting.result() == 4


def test_the_longest_filters_are_taken(client):
    longest = dict.fromkeys(["key", "search", "error", "sequence"], "😀" * 500)
    assert client.get("/jobs", params=longest).status_code == 200
