import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import httpx
import pytest
from click.testing import CliRunner

from litequeue.cli import main
from tests.dashboard.helpers import TOKEN
from tests.support import WAIT

pytestmark = pytest.mark.only("sqlite")


def status(method, url, **headers):
    return httpx.request(method, url, headers=headers, trust_env=False, timeout=WAIT).status_code


def refusal(*words, token=None):
    result = CliRunner().invoke(
        main, ["dashboard", *map(str, words)], env={"LITEQUEUE_TOKEN": token}
    )
    assert result.exit_code == 1
    (line,) = result.output.splitlines()
    return line


def test_it_makes_a_token_and_prints_an_address_that_signs_in(lq, database, command):
    printed, another = command(database).url, command(database).url
    url, _, token = printed.partition("?token=")
    assert len(token) >= 32
    assert token not in another
    assert {status("GET", url + page) for page in ("", "metrics", "?token=", "?token=é")} == {401}
    assert status("POST", f"{url}queue/pause?queue=emails") == 401
    assert status("GET", f"{url}metrics", Authorization=f"Bearer {token}") == 200
    with httpx.Client(follow_redirects=True, trust_env=False, timeout=WAIT) as visitor:
        assert f"{token}x" not in visitor.get(f"{printed}x").text
        assert visitor.get(printed).url == url
        assert visitor.get(f"{url}jobs").status_code == 200


def test_public_serves_loopback_names_only_and_ends_quietly_on_ctrl_c(lq, database, command):
    server = command(database, "--public")
    assert server.url.startswith("http://127.0.0.1:")
    assert status("GET", server.url) == 200
    assert status("GET", server.url, Host="a.example") == 403
    server.send_signal(signal.SIGINT)
    assert server.wait(WAIT) == 0
    assert server.stderr.read() == ""


def test_it_takes_a_token_from_the_environment_and_can_be_read_only(lq, database, command):
    url, bearer = command(database, "--read-only", LITEQUEUE_TOKEN=TOKEN).url, f"Bearer {TOKEN}"
    assert TOKEN not in url
    assert status("GET", url) == status("GET", f"{url}?token={TOKEN}") == 401
    assert status("GET", url, Authorization=bearer, Host="a.example") == 200
    assert status("POST", f"{url}queue/pause?queue=emails", Authorization=bearer) == 403


def test_public_is_refused_beyond_loopback_or_beside_a_token(lq, database):
    assert "cannot be --public" in refusal(database, "--public", "--host", "0.0.0.0")
    assert "unset LITEQUEUE_TOKEN" in refusal(database, "--public", token=TOKEN)


@pytest.mark.parametrize("token", ["", "a"])
def test_a_short_token_is_refused(lq, database, token):
    assert "token must be 16 to" in refusal(database, token=token)


def test_a_sign_out_reaches_another_process_and_outlasts_a_restart(lq, database, command):
    def ask(method, server, page="", **options):
        # As behind one proxy, since a cookie is for one Host.
        headers = {"Host": "localhost", "Cookie": cookie}
        return httpx.request(method, server.url + page, headers=headers, trust_env=False, **options)

    first, second = (command(database, "--read-only", LITEQUEUE_TOKEN=TOKEN) for _ in range(2))
    cookie = "other=1"
    cookie = ask("POST", first, "login", data={"token": TOKEN}).headers["Set-Cookie"].split(";")[0]
    assert ask("GET", second).status_code == 200
    assert ask("POST", first, "logout").status_code == 303
    first.kill()
    restarted = command(database, LITEQUEUE_TOKEN=TOKEN)
    assert ask("GET", second).status_code == ask("GET", restarted).status_code == 401


def test_a_busy_port_gets_one_line(lq, database):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with socket.socket() as second, pytest.raises(OSError) as busy:
            second.bind(("127.0.0.1", port))
        assert f"port {port}: {busy.value.strerror}. Choose" in refusal(database, "--port", port)


def test_a_missing_file_or_another_programs_gets_one_line_and_is_left_alone(tmp_path):
    path = tmp_path / "other.db"
    assert "other.db" in refusal(path)
    assert list(tmp_path.iterdir()) == []
    with closing(sqlite3.connect(path)) as other:
        other.execute("CREATE TABLE notes (text)")
    before = path.read_bytes()
    assert "other.db" in refusal(path)
    assert path.read_bytes() == before


def test_a_missing_extra_is_explained():
    code = "import sys; sys.modules['jinja2'] = None; from litequeue.cli import main; main()"
    words = [sys.executable, "-c", code, "dashboard", "jobs.db"]
    result = subprocess.run(words, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert 'jinja2 is not installed. Run pip install "/path/to/clone[dashboard]"' in line
