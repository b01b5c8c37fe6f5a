"""The web dashboard, to mount under any prefix in an ASGI or a WSGI application."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any, cast
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from litequeue.api.lite_queue import LiteQueue

try:
    from a2wsgi import ASGIMiddleware
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

    from litequeue.dashboard import app as _app
    from litequeue.dashboard import guards as _guards
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"The dashboard needs its extra, as {error.name} is not installed. Run "
        'pip install "/path/to/clone[dashboard]", or '
        'pip install "litequeue-jobs[dashboard] @ git+URL".',
        name=error.name,
    ) from error

__all__ = ["asgi_app", "wsgi_app"]


def asgi_app(
    lq: LiteQueue, *, token: str | None = None, read_only: bool = False, public: bool = False
) -> ASGIApp:
    """The dashboard for FastAPI, Starlette or any ASGI server. `lq` may be opened later.

    It needs a `token` of at least 16 characters, or else `public=True`, which opens it to all who
    can reach it. With `read_only`, it refuses every change.
    """
    return _app.build(lq, token=token, read_only=read_only, public=public)


def wsgi_app(
    lq: LiteQueue, *, token: str | None = None, read_only: bool = False, public: bool = False
) -> WSGIApplication:
    """`asgi_app` for Flask, Django or any WSGI server. Its prefix is `SCRIPT_NAME`."""
    app = asgi_app(lq, token=token, read_only=read_only, public=public)
    bridge = cast(Any, ASGIMiddleware)(partial(_until_the_input_ends, app))

    def dashboard(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # What is cut off here is still too long, and so is refused before anything reads it.
        path, query = (
            environ.get(name, "")[: _guards.LONGEST_HEAD + 1].encode("latin-1")
            for name in ("PATH_INFO", "QUERY_STRING")
        )
        length = environ.get("CONTENT_LENGTH") or ""
        # The bridge raises on a path that is not UTF-8, and on a query that is not ASCII. Given a
        # negative length, it would read all that is sent.
        mended = {
            "PATH_INFO": path.decode(errors="replace").encode().decode("latin-1"),
            "QUERY_STRING": quote(query, safe="%&=+"),
            "CONTENT_LENGTH": length if re.fullmatch("[0-9]{1,18}", length) else "",
        }
        return cast(Iterable[bytes], bridge(environ | mended, start_response))

    return dashboard


async def _until_the_input_ends(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """If a visitor hangs up in the middle of a form, the bridge gives empty pieces for ever."""

    async def receive_or_end() -> Message:
        message = await receive()
        ended = message.get("more_body") and not message["body"]
        return {"type": "http.disconnect"} if ended else message

    await app(scope, receive_or_end, send)
