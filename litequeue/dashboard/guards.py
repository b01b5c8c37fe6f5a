"""Who may ask: the token, sessions, the Host, other sites, and the limits on a request."""

import hmac
import ipaddress
import re
import secrets

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from litequeue.dashboard import render
from litequeue.dashboard.request import MOST_FIELDS, PageRequest, read_form
from litequeue.model import checks, clock
from litequeue.model.errors import InvalidType, InvalidValue, LiteQueueError

#: Bytes of an address, and bytes of headers.
LONGEST_HEAD = 64 << 10
_LONGEST_FORM = 4096
_COOKIE = "session"
_SESSION_SECONDS = 7 * 86_400
#: Sessions whose sign-out the database did not take. At least this process refuses them.
_unrecorded_sign_outs: set[str] = set()

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # Not no-referrer, under which browsers send `Origin: null` with our own forms.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def harden(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def with_short_heads(app: ASGIApp) -> ASGIApp:
    """Refuses a huge address or huge headers before anything parses them. Not every server does."""

    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = _oversized(scope) if scope["type"] == "http" else None
        await (harden(refusal) if refusal else app)(scope, receive, send)

    return checked


def _oversized(scope: Scope) -> Response | None:
    query = scope["query_string"]
    if len(scope["path"]) + len(query) > LONGEST_HEAD or query.count(b"&") >= MOST_FIELDS:
        return PlainTextResponse("That address is too long. Use fewer filters.\n", 414)
    if sum(len(name) + len(value) for name, value in scope["headers"]) > LONGEST_HEAD:
        return PlainTextResponse("Those headers are too long. Clear this site's cookies.\n", 431)
    return None


def check_token(token: object, public: object) -> str | None:
    """None only for a public dashboard. The messages leave the token out, as it is a secret."""
    if not isinstance(token, str | None):
        raise InvalidType(f"token must be a string, not {type(token).__name__}.")
    if checks.flag("public", public):
        if token is not None:
            raise InvalidValue("A public dashboard asks for no token. Give token or public=True.")
    elif token is None:
        raise InvalidValue(
            "The dashboard shows every job's arguments and can delete jobs, so it needs a token. "
            "Make one with secrets.token_urlsafe(), and pass it as token=. If your own login "
            "already guards the dashboard, pass public=True."
        )
    elif not re.fullmatch("[!-~]{16,1000}", token):
        raise InvalidValue(
            "The token must be 16 to 1000 ASCII characters, with no space or line break. "
            "Make one with secrets.token_urlsafe()."
        )
    return token


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_source(request: Request, check_host: bool) -> None:
    """Refuses what a page of another site could make a browser send."""
    host = request.headers.get("host", "").lower()
    name = re.sub(r":[0-9]+$", "", host).strip("[]")
    # Another site can point its own name at 127.0.0.1, and would then be of the same origin.
    if check_host and not is_loopback(name):
        raise HTTPException(
            403,
            "A public dashboard answers only as localhost. To reach it by another name, start it "
            "without --public.",
        )
    if request.method != "POST":
        return
    # Browsers send Sec-Fetch-Site to HTTPS and loopback only, and Origin with every POST.
    # What has neither is not a browser.
    if site := request.headers.get("sec-fetch-site"):
        foreign = site not in ("same-origin", "none")
    else:
        origin = request.headers.get("origin")
        foreign = origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")
    if foreign:
        raise HTTPException(
            403,
            "This request came from another site, so nothing was changed. If it came through "
            "your own proxy, have the proxy pass on the Host header.",
        )


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(), wanted.encode())


def _cookie(token: str, session: str) -> str:
    """Proves that the token was given, without holding it."""
    signature = hmac.new(token.encode(), f"signed in {session}".encode(), "sha256").hexdigest()
    return f"{session}.{signature}"


def _end_of(session: str) -> int:
    """A session's name is the time of its end, a dash, and a random part."""
    return int(session.partition("-")[0])


def _session_of(request: PageRequest) -> str | None:
    """The session that the cookie proves, unless its week is over. It may have been signed out."""
    cookie = request.cookie(_COOKIE)
    session = cookie.partition(".")[0]
    if request.token is None or not _same(cookie, _cookie(request.token, session)):
        return None
    return session if _end_of(session) > clock.now() else None


async def is_signed_in(request: PageRequest) -> bool:
    """A stranger's request is answered without a look at the database."""
    if request.token is None:
        return True
    scheme, _, given = request.http.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and _same(given.strip(), request.token):
        return True
    session = _session_of(request)
    if session is None or session in _unrecorded_sign_outs:
        return False
    try:
        return not await run_in_threadpool(request.inspector.is_signed_out, session)
    except LiteQueueError:
        # The error would name paths and hosts, to someone who may have been signed out.
        raise HTTPException(
            503, "The database is not open, or does not answer. `litequeue doctor` tells why."
        ) from None


def challenge(request: PageRequest, *, wrong: bool = False) -> Response:
    # A wrong token has come with its own way back, and must not become a part of the next one.
    retry = wrong or request.http.method == "POST"
    target = (
        request.url("login", back=request.query.get("back")) if retry else request.action("login")
    )
    response = render.page(request, "login.html", 401, target=target, wrong=wrong)
    response.headers["WWW-Authenticate"] = 'Bearer realm="litequeue"'
    return response


async def sign_in(request: PageRequest) -> Response:
    form = await read_form(request.http, _LONGEST_FORM, _LONGEST_FORM)
    return sign_in_with(request, form.get("token", [""])[0])


def sign_in_with(request: PageRequest, given: str) -> Response:
    response = request.go_back()
    if request.token is None:
        return response
    if not _same(given.strip(), request.token):
        return challenge(request, wrong=True)
    session = f"{clock.now() + _SESSION_SECONDS * clock.SECOND}-{secrets.token_hex(16)}"
    request.set_cookie(response, _COOKIE, _cookie(request.token, session), _SESSION_SECONDS)
    return response


def sign_out(request: PageRequest) -> Response:
    """Ends the session, and so every copy of its cookie. A read-only dashboard does so too."""
    response = request.go_back()
    if session := _session_of(request):
        try:
            request.inspector.sign_out(session, _end_of(session))
        except LiteQueueError:
            _unrecorded_sign_outs.add(session)
            response = render.problem(
                request,
                503,
                "You are signed out, but the database did not record it. If someone has a copy of "
                "your cookie, it may work in another process or after a restart. To end every "
                "session, change the token.",
            )
    request.set_cookie(response, _COOKIE, "", 0)
    return response
