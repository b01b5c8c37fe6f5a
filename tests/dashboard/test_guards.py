import re
from datetime import UTC, datetime, timedelta

import pytest
from freezegun import freeze_time
from starlette.testclient import TestClient

from litequeue import LiteQueueError
from litequeue.dashboard import asgi_app, wsgi_app
from litequeue.dashboard.app import build
from tests.dashboard.helpers import PAGES, TOKEN, buttons, client_of, press, text

pytestmark = pytest.mark.only("sqlite")


def routes(lq, method):
    """Every route, so that a new one cannot be left unguarded."""
    paths = [route.path for route in asgi_app(lq, public=True).routes if method in route.methods]
    return {path.format(id=2, name="style.css") for path in paths}


def changes(lq):
    query = "?queue=emails&state=ready"
    return [path + query for path in routes(lq, "POST") - {"/login", "/logout"}]


def test_with_a_token_only_the_health_check_and_the_assets_are_open(lq, shop):
    client, before = client_of(lq, token=TOKEN), lq.jobs()
    opened = {path for path in routes(lq, "GET") if client.get(path).status_code != 401}
    assert opened == {"/healthz", "/static/style.css"}
    assert {client.post(path).status_code for path in changes(lq)} == {401}
    assert "emails" not in client.get("/").text
    assert lq.jobs() == before


def test_a_bearer_token_must_be_the_right_one(lq):
    client = client_of(lq, token=TOKEN)
    for header, status in {
        f"Bearer {TOKEN}": 200,
        f"bearer {TOKEN}": 200,
        f"Bearer {TOKEN}x": 401,
        f"Basic {TOKEN}": 401,
        "Bearer": 401,
        "Bearer é": 401,
    }.items():
        response = client.get("/metrics", headers={"Authorization": header.encode()})
        assert response.status_code == status, header
    assert response.headers["WWW-Authenticate"].startswith("Bearer")


def test_signing_in_leads_to_the_page_asked_for_until_signing_out(lq):
    client = client_of(lq, token=TOKEN)
    form = buttons(client.get("/jobs?state=dead"))["Sign in"]
    refused = client.post(form, data={"token": "é"})
    assert "That is not the token" in text(refused, 401)
    assert not client.cookies
    assert "No dead jobs" in text(client.post(buttons(refused)["Sign in"], data={"token": TOKEN}))
    assert TOKEN not in "".join(client.cookies.values())
    assert "No dead jobs" in text(client.get(form))
    assert "Sign in" in text(press(client, "/", "Sign out"), 401)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_cookie_is_kept_from_scripts_other_sites_and_other_paths(lq, scheme):
    client = TestClient(asgi_app(lq, token=TOKEN), f"{scheme}://testserver", root_path="/queue")
    response = client.post("/queue/login", data={"token": TOKEN}, follow_redirects=False)
    attributes = set(response.headers["Set-Cookie"].split("; "))
    assert {"HttpOnly", "SameSite=lax", "Path=/queue"} <= attributes
    assert ("Secure" in attributes) == (scheme == "https")


def test_a_cookie_is_refused_once_it_is_old_altered_or_for_another_token(lq):
    def status(cookie, token=TOKEN):
        headers = {"Cookie": f"{name}={cookie}".encode()}
        return client_of(lq, token=token).get("/", headers=headers).status_code

    def sign_in():
        client = client_of(lq, token=TOKEN)
        response = client.post("/login", data={"token": TOKEN}, follow_redirects=False)
        return re.match("([^=]+)=([^;]+)", response.headers["Set-Cookie"]).groups()

    with freeze_time(datetime.now(UTC) - timedelta(days=8), real_asyncio=True):
        _, old = sign_in()
    name, good = sign_in()
    assert status(good) == 200
    assert status(good, token=f"another-{TOKEN}") == 401
    assert {status(each) for each in (old, f"9{old}", TOKEN, "", "é.é")} == {401}


def test_in_a_public_dashboard_signing_in_just_leads_on(client):
    assert "Overview" in text(client.post("/login"))
    assert not client.cookies


def test_a_redirect_never_leaves_the_dashboard(client):
    for back in ["/a.example", "//a.example", "\\a.example", "https://a.example", "/1", "jobs\n"]:
        response = client.post("/logout", params={"back": back}, follow_redirects=False)
        assert response.headers["Location"] == "/"


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": "http://testserver"},
        {"Origin": "http://a.example"},
        {"Origin": "http://testserver:81"},
        {"Origin": "null"},
    ],
)
def test_a_post_from_another_site_changes_nothing(lq, client, shop, headers):
    before = lq.jobs()
    for path in [*changes(lq), "/login", "/logout"]:
        assert "another site" in text(client.post(path, headers=headers), 403)
    assert lq.jobs() == before
    assert client.get("/", headers=headers).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"},
        {"Origin": "http://testserver"},
        {"Origin": "https://testserver"},
        {},
    ],
)
def test_a_post_from_the_dashboard_or_from_a_program_is_taken(lq, client, headers):
    client.post("/queue/pause?queue=emails", headers=headers)
    assert lq.queue("emails").paused


def test_only_loopback_names_pass_the_host_check(lq):
    client = TestClient(build(lq, token=None, read_only=False, public=True, check_host=True))
    for host in ["localhost", "LOCALHOST:80", "127.0.0.1:8765", "[::1]:8765", "[::1]"]:
        assert client.get("/", headers={"Host": host}).status_code == 200
    for host in ["a.example", "localhost.a.example", "127.0.0.1.a.example:80", ""]:
        assert "without --public" in text(client.get("/", headers={"Host": host}), 403)


def test_read_only_has_no_buttons_and_refuses_every_change(lq, shop):
    lq.schedules.add("digest", shop.send, 60, ["ann"])
    client, before = client_of(lq, read_only=True), lq.jobs()
    for path in [*PAGES, f"/jobs/{shop.dead.id}", "/queue?queue=emails"]:
        page = client.get(path)
        assert "Read-only" in text(page)
        assert buttons(page) == {}
    for path in changes(lq):
        assert "read-only" in text(client.post(path), 403)
    assert lq.jobs() == before


def test_every_page_has_a_strict_policy_and_keeps_to_it(lq, client, shop):
    paths = [*PAGES, f"/jobs/{shop.dead.id}", "/nowhere", "/jobs?state=x"]
    for response in [*map(client.get, paths), client_of(lq, token=TOKEN).get("/")]:
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert response.headers["Cache-Control"] == "no-store"
        assert not re.search(r"<style| style=| on\w+=|<script>|//", response.text)
        for asset in re.findall(r'"(/static/[^"]+)"', response.text):
            assert "immutable" in client.get(asset).headers["Cache-Control"]


@pytest.mark.parametrize("make", [asgi_app, wsgi_app])
def test_a_dashboard_needs_a_token_of_16_characters_or_to_be_public(lq, make):
    for options in [{}, {"token": None}, {"read_only": True}, {"public": False}]:
        with pytest.raises(ValueError, match=r"needs a token.*public=True"):
            make(lq, **options)
    assert callable(make(lq, token="x" * 16))


@pytest.mark.parametrize("make", [asgi_app, wsgi_app])
def test_bad_options_are_refused_without_repeating_the_token(lq, make):
    for options in [
        {"token": ""},
        {"token": "secret-15-chars"},
        {"token": f"secret-{TOKEN}\n"},
        {"token": b"secret"},
        {"token": f"secret-{TOKEN}", "public": True},
        {"public": "no"},
        {"read_only": "no", "public": True},
    ]:
        with pytest.raises(LiteQueueError, match=next(iter(options))) as caught:
            make(lq, **options)
        assert "secret" not in str(caught.value).replace("secrets.", "")
    with pytest.raises(TypeError, match="lq must be a LiteQueue"):
        make("jobs.db")
