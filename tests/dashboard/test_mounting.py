"""The manual's recipes, exactly as printed, each behind a real server in its own process."""

import html
import re
import subprocess
from pathlib import Path

import httpx
import pytest
from werkzeug.test import Client

from litequeue.dashboard import wsgi_app
from tests.dashboard.helpers import TOKEN, buttons, press, text
from tests.support import WAIT

pytestmark = pytest.mark.only("sqlite")

HOW_TO = (Path(__file__).parents[2] / "docs/how-to/monitoring.md").read_text("utf-8")

SERVERS = {
    "FastAPI": """
        import socket, uvicorn
        from recipe import app
        app.get("/")(lambda: "the site")
        listener = socket.create_server(("127.0.0.1", 0))
        opened(listener.getsockname()[1])
        uvicorn.Server(uvicorn.Config(app, log_config=None)).run([listener])
    """,
    "Flask": """
        from werkzeug.serving import make_server
        from recipe import app
        app.get("/")(lambda: "the site")
        server = make_server("127.0.0.1", 0, app, threaded=True)
        opened(server.port)
        server.serve_forever()
    """,
    "Django": """
        from django.conf import settings
        from django.core.servers.basehttp import run
        from django.http import HttpResponse
        from django.urls import path
        settings.configure(ROOT_URLCONF="__main__", ALLOWED_HOSTS=["127.0.0.1"])
        urlpatterns = [path("", lambda request: HttpResponse("the site"))]
        from recipe import application
        run("127.0.0.1", 0, application, threading=True, on_bind=opened)
    """,
}


@pytest.mark.parametrize("framework", SERVERS)
def test_the_recipe_mounts_a_working_dashboard(app, shop, framework, monkeypatch):
    recipe = re.search(rf"### {framework}\n.*?```python\n(.*?)```", HOW_TO, re.DOTALL)[1]
    (app.folder / "recipe.py").write_text(recipe)
    (app.folder / "tasks.py").write_text("from app import lq")
    app.write("""
        lq = LiteQueue()

        def opened(port):
            lq.open(DATABASE)
            print(port, flush=True)
    """)
    monkeypatch.setenv("LITEQUEUE_TOKEN", TOKEN)
    port = int(app.spawn(SERVERS[framework], stdout=subprocess.PIPE).stdout.readline())
    options = {"follow_redirects": True, "trust_env": False, "timeout": WAIT}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", **options) as client:
        assert "the site" in client.get("/").text
        assert client.get("/admin/queue/healthz").status_code == 200
        home = client.post(buttons(client.get("/admin/queue"))["Sign in"], data={"token": TOKEN})
        assert "Overview" in text(home)
        for address in set(re.findall(r'(?:href|src)="([^"#]+)"', home.text)):
            assert address.startswith("/admin/queue/")
            assert client.get(html.unescape(address)).status_code == 200
        assert "is due now" in text(press(client, "/admin/queue/jobs?state=dead", "Retry"))
    assert shop.dead.info().state == "ready"


def test_a_prefix_may_need_quoting(lq):
    response = Client(wsgi_app(lq, public=True)).get(
        "/jobs?state=dead", "http://localhost/caf%C3%A9%20q/"
    )
    assert 'href="/caf%C3%A9%20q/jobs?state=ready"' in response.text


def test_bytes_that_are_not_text_do_not_break_the_wsgi_app(lq, public=True):
    client = Client(wsgi_app(lq, public=True))
    assert client.get(environ_overrides={"PATH_INFO": "/\xff"}).status_code == 404
    assert client.get("/jobs", environ_overrides={"QUERY_STRING": "state=\xff"}).status_code == 400
