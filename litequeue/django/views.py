"""Passes requests on to the dashboard, behind Django's login and permissions."""

from collections.abc import MutableMapping
from typing import Any

from asgiref.sync import async_to_sync
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.db import connections
from django.http import HttpRequest, HttpResponse
from django.urls import NoReverseMatch, reverse
from django.views.decorators.csrf import csrf_exempt

from litequeue.dashboard import asgi_app
from litequeue.django.project_queue import lq

Message = MutableMapping[str, Any]

# Public, because `dashboard` below decides who gets to them.
_FOR_VIEWERS = asgi_app(lq, public=True, read_only=True)
_FOR_CHANGERS = asgi_app(lq, public=True)


# The dashboard's forms carry no token: it refuses a POST from another site by its headers.
@csrf_exempt
def dashboard(request: HttpRequest, page: str = "") -> HttpResponse:
    user: Any = request.user
    if not user.is_authenticated:
        return redirect_to_login(request.get_full_path(), _admin_url("login"))
    if not (user.is_active and user.is_staff and user.has_perm("litequeue.view_queue")):
        raise PermissionDenied(
            "The queue's dashboard is for staff who have the permission litequeue.view_queue. "
            "Give it to the user or to a group, in the admin."
        )
    may_change = user.has_perm("litequeue.change_queue")
    if request.method == "POST" and not may_change:
        raise PermissionDenied("To change the queue takes the permission litequeue.change_queue.")
    app = _FOR_CHANGERS if may_change else _FOR_VIEWERS
    start, *parts = async_to_sync(_exchange)(app, _scope(request, page), request.body)
    response = HttpResponse(
        b"".join(part.get("body", b"") for part in parts), status=start["status"]
    )
    for name, value in start["headers"]:
        if name == b"set-cookie":
            response.cookies.load(value.decode("latin-1"))
        else:
            response[name.decode("latin-1")] = value.decode("latin-1")
    return response


# The dashboard writes on its own connection, which would wait for ATOMIC_REQUESTS on SQLite.
dashboard._non_atomic_requests = set(connections)


def _admin_url(view: str) -> str | None:
    """None in a project without the admin. For a login, that means settings.LOGIN_URL."""
    try:
        return str(reverse(f"admin:{view}"))
    except NoReverseMatch:
        return None


def _scope(request: HttpRequest, page: str) -> Message:
    headers = {name.lower(): value for name, value in request.headers.items()}
    headers["host"] = request.get_host()
    return {
        "type": "http",
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "root_path": request.path.removesuffix(page).rstrip("/"),
        "query_string": request.get_full_path().partition("?")[2].encode(),
        "headers": [(_latin(name), _latin(value)) for name, value in headers.items()],
        "litequeue.admin_url": _admin_url("index"),
    }


def _latin(text: str) -> bytes:
    return text.encode("latin-1", "replace")


async def _exchange(app: Any, scope: Message, body: bytes) -> list[Message]:
    """The messages with which an ASGI application answers one request."""
    answer: list[Message] = []

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    async def send(message: Message) -> None:
        answer.append(message)

    await app(scope, receive, send)
    return answer
