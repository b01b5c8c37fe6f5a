"""One request: what it asks for, and the addresses of other pages as seen from it."""

import re
import reprlib
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response

from litequeue.api.inspector import Inspector
from litequeue.api.lite_queue import LiteQueue
from litequeue.model.errors import InvalidValue

# A page of ours and its query, below the prefix. Nothing else is a safe place to redirect to.
_PAGE = re.compile(r"([a-z]+(/[0-9]+(/text)?)?)?(\?[\w%&=+.~-]*)?", re.ASCII)
#: Where a list is, which a change of filters forgets.
PAGING = ("before", "newer_than", "page")
#: Of a query or a form. The most that a page sends are its ticked jobs.
MOST_FIELDS = 1000


@dataclass(frozen=True)
class PageRequest:
    lq: LiteQueue
    token: str | None = field(repr=False)
    read_only: bool
    http: Request
    #: The fields of a posted form.
    form: dict[str, list[str]] = field(default_factory=dict)

    @cached_property
    def inspector(self) -> Inspector:
        return Inspector(self.lq)

    @cached_property
    def root(self) -> str:
        """The prefix that the dashboard is mounted under, without a final slash."""
        return quote(str(self.http.scope.get("root_path", "")).rstrip("/"))

    @cached_property
    def query(self) -> dict[str, str]:
        return dict(self.http.query_params)

    @cached_property
    def path(self) -> str:
        """This page's path below the prefix, without a first slash."""
        scope = self.http.scope
        return str(scope["path"]).removeprefix(scope.get("root_path", "")).lstrip("/")

    @property
    def namespace(self) -> str | None:
        return self.query.get("namespace")

    @property
    def chosen_namespace(self) -> str | None:
        """The switcher's. With `view=all`, `namespace` only says where this page's subject is."""
        return None if self.query.get("view") == "all" else self.namespace

    @property
    def admin_url(self) -> str | None:
        """Under Django, that of the admin site."""
        return self.http.scope.get("litequeue.admin_url")

    @property
    def scope(self) -> dict[str, Any]:
        """The filters that `stats`, `activity` and `jobs` share."""
        return self.given("namespace", "queue", "task")

    def given(self, *names: str) -> dict[str, Any]:
        return {name: value for name, value in self.query.items() if name in names}

    def posted(self, name: str) -> str | None:
        return self.form.get(name, [None])[0]

    @property
    def here(self) -> str:
        """This page and its query, below the prefix."""
        return address(self.path, dict(self.query))

    @property
    def job_id(self) -> int:
        return whole_number("A job's id", self.http.path_params["id"])

    def required(self, name: str) -> str:
        if name not in self.query:
            raise InvalidValue(f"The address lacks a {name}. Add ?{name}=... to it.")
        return self.query[name]

    def url(self, path: str = "", /, **query: object) -> str:
        """A page, in the chosen namespace and time span unless `query` names others."""
        passed_on = {"namespace": self.chosen_namespace} | self.given("span")
        if query.get("namespace") and not self.chosen_namespace:
            query.setdefault("view", "all")
        return f"{self.root}/{address(path, passed_on | query)}"

    def vary(self, **changes: object) -> str:
        """This page with other filters, from its start."""
        return self.url(self.path, **self.query | dict.fromkeys(PAGING) | changes)

    def action(self, path: str, /, **query: object) -> str:
        """Where a form posts to. Browsers rewrite line breaks in a field, so it has none."""
        return self.url(path, **{"back": self.here} | query)

    @property
    def back(self) -> str:
        """The page whose form was posted, or else the overview."""
        return f"{self.root}/{self.came_from or ''}"

    @property
    def came_from(self) -> str | None:
        back = self.query.get("back")
        return back if back is not None and _PAGE.fullmatch(back) else None

    def go_back(self) -> Response:
        return RedirectResponse(self.back, 303)

    def cookie(self, name: str) -> str:
        # Not `http.cookies`: on older Pythons, its time grows as the square of a value's escapes.
        header = ";".join(self.http.headers.getlist("cookie"))
        found = re.search(f"(?:^|[; ]){self._cookie_name(name)}=([^;]*)", header)
        return found[1] if found else ""

    def _cookie_name(self, name: str) -> str:
        # A browser shares cookies between the ports of a host, and with the paths below theirs.
        place = self.http.headers.get("host", "").lower() + self.root
        return f"litequeue_{name}_{zlib.crc32(place.encode()):08x}"

    def set_cookie(self, response: Response, name: str, value: str, seconds: int) -> None:
        secure = self.http.scope.get("scheme") == "https"
        response.set_cookie(
            self._cookie_name(name),
            value,
            seconds,
            path=self.root or "/",
            secure=secure,
            httponly=True,
        )


async def read_form(http: Request, longest: int, most_escapes: int) -> dict[str, list[str]]:
    """Refuses as soon as a limit is passed.

    A field or a %XX escape costs far more to parse than other bytes, so those are counted too.
    """
    body, fields, escapes = bytearray(), 0, 0
    try:
        async for chunk in http.stream():
            fields, escapes = fields + chunk.count(b"&"), escapes + chunk.count(b"%")
            if len(body) + len(chunk) > longest or fields >= MOST_FIELDS or escapes > most_escapes:
                raise HTTPException(413, "That form is too long, so nothing was done.")
            body += chunk
    except ClientDisconnect:
        raise HTTPException(400, "That form was cut short, so nothing was done.") from None
    return await run_in_threadpool(_parse_form, bytes(body))


def _parse_form(body: bytes) -> dict[str, list[str]]:
    # Not `parse_qs`, which garbles the unescaped UTF-8 that curl sends, and is slow on much of it.
    form: dict[str, list[str]] = {}
    for pair in filter(None, body.replace(b"+", b" ").split(b"&")):
        name, _, value = pair.partition(b"=")
        form.setdefault(_unescaped(name), []).append(_unescaped(value))
    return form


def _unescaped(part: bytes) -> str:
    # In slices that each end before a %, as Python 3.11 takes 250 bytes of memory for an escape.
    slices = re.findall(b".{1,65536}[^%]*", part, re.DOTALL)
    return b"".join(map(unquote_to_bytes, slices)).decode(errors="replace")


def whole_number(what: str, text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise InvalidValue(f"{what} is a number of up to 18 digits, not {reprlib.repr(text)}.")
    return int(text)


def address(path: str, query: dict[str, object]) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given)}" if given else path
