"""Serves the dashboard by itself, for `litequeue dashboard`."""

import contextlib
import secrets
import socket
from collections.abc import Callable

import uvicorn

from litequeue.api.lite_queue import LiteQueue
from litequeue.dashboard import app, guards, render
from litequeue.model.errors import InvalidValue


def serve(
    lq: LiteQueue,
    host: str,
    port: int,
    *,
    token: str | None,
    read_only: bool,
    public: bool,
    announce: Callable[[str], None],
) -> None:
    """Blocks until a signal. `announce` gets the URL once the port takes connections.

    Without `token` or `public`, it makes a token, and that URL signs in.
    """
    if public and token is not None:
        raise InvalidValue("--public asks for no token. Leave it out, or unset LITEQUEUE_TOKEN.")
    if public and not guards.is_loopback(host):
        raise InvalidValue(
            f"Other machines could reach the dashboard at {host!r}, so it cannot be --public. "
            "Leave out --public or --host."
        )
    made = secrets.token_urlsafe() if token is None and not public else None
    dashboard = app.build(
        lq,
        token=made or token,
        read_only=read_only,
        public=public,
        check_host=public,
        token_in_address=made is not None,
    )
    config = uvicorn.Config(dashboard, log_level="warning", timeout_graceful_shutdown=5)
    with _listen(host, port) as listener, contextlib.suppress(KeyboardInterrupt):
        render.prepare()
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        announce(f"{url}?token={made}" if made else url)
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # The TypeError is for a name that cannot be encoded.
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InvalidValue(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host."
        ) from error
    # asyncio does this only for sockets of its own making. Without it, a reply can wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
