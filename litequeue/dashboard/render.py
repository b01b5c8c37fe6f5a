"""Fills the templates and serves the assets. Users' text always stays text."""

import reprlib
import zlib
from collections.abc import Iterable
from datetime import UTC
from functools import cache
from http import HTTPStatus
from importlib.resources import files
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote

import jinja2
import msgspec
from markupsafe import Markup, escape
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, Response

from litequeue.api.inspector import new_form, stamp
from litequeue.api.wording import headline, parse_instant, threads_of, version, worker_name
from litequeue.crontab.runs import crontab_run, failure
from litequeue.dashboard.request import PageRequest
from litequeue.model import clock
from litequeue.model.crontabs import job_title, label_of
from litequeue.model.durations import relative, roughly
from litequeue.model.limits import Caps
from litequeue.model.text import count, printable, some
from litequeue.model.values import State

#: The cookie that carries an action's outcome to the next page, which shows it once.
_FLASH = "flash"
_SCRIPTS = ("page.js", "morph.js", "live.js", "actions.js")
_ASSETS = {"style.css": "text/css", "icon.svg": "image/svg+xml"}
_ASSETS |= dict.fromkeys(_SCRIPTS, "text/javascript")


def _text(value: object) -> object:
    """Every value in a template passes through here, before Jinja escapes its HTML."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _lines(text: str) -> Markup:
    return escape("\n".join([printable(line, keep="\t") for line in text.split("\n")]))


def as_text(value: object) -> str:
    """Indented JSON, except that a text of several lines stays as it is."""
    if isinstance(value, str) and "\n" in value:
        return value
    return msgspec.json.format(msgspec.json.encode(value)).decode()


def some_ids(ids: Iterable[int]) -> str:
    return some([f"#{each}" for each in ids], 10)


def caps(limit: Caps) -> str:
    parts = [f"{limit.concurrency:,} at once"] if limit.concurrency is not None else []
    return ", ".join([*parts, limit.rate_limit] if limit.rate_limit else parts) or "no limit"


class _Short(reprlib.Repr):
    def repr_str(self, x: str, level: int) -> str:
        # Not `repr`, which escapes ordinary text such as a no-break space.
        return f"'{x[:48]}…'" if len(x) > 48 else f"'{x}'"


def _preview(arguments: dict[str, Any]) -> str:
    short = _Short()
    short.maxlevel = 2
    return ", ".join(f"{name}={short.repr(value)}" for name, value in islice(arguments.items(), 6))


@cache
def _content(name: str) -> bytes:
    return (files("litequeue.dashboard") / "static" / name).read_bytes()


@cache
def _asset_path(name: str) -> str:
    return f"static/{name}?v={zlib.crc32(_content(name)):x}"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("litequeue.dashboard"),
    autoescape=True,
    finalize=_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    states=[state.value for state in State],
    scripts=_SCRIPTS,
    asset_path=_asset_path,
    version=version,
    stamp=stamp,
    new_form=new_form,
    headline=headline,
    job_title=job_title,
    worker_name=worker_name,
    label_of=label_of,
    crontab_run=crontab_run,
    command_failure=failure,
)
_templates.filters.update(
    counted=count,
    threads=lambda workers: threads_of(*workers),
    caps=caps,
    as_text=as_text,
    in_utc="{:%Y-%m-%d %H:%M:%S} UTC".format,
    instant=lambda text: parse_instant("A filter's time", text, UTC),
    lines=_lines,
    number="{:,}".format,
    preview=_preview,
    relative=relative,
    roughly=roughly,
    some_ids=some_ids,
)


def prepare() -> None:
    """Compiles the templates, which takes far longer than to fill one."""
    for name in _templates.list_templates():
        _templates.get_template(name)


def page(request: PageRequest, template: str, status: int = 200, **values: Any) -> Response:
    # A flash is for the page that follows a change, so another tab's refresh must not take it.
    refresh = "x-refresh" in request.http.headers
    outcome, _, flash = ("" if refresh else unquote(request.cookie(_FLASH))).partition(":")
    now = clock.to_datetime(clock.now())
    html = _templates.get_template(template).render(
        request=request, flash=flash, refused=outcome == "refused", now=now, **values
    )
    response = HTMLResponse(html, status)
    if flash:
        request.set_cookie(response, _FLASH, "", 0)
    return response


def go_back_with(request: PageRequest, flash: str, *, refused: bool = False) -> Response:
    response = request.go_back()
    value = quote(f"{'refused' if refused else 'done'}:{flash}", safe="", errors="replace")
    request.set_cookie(response, _FLASH, value[:3500], 30)  # Browsers drop a cookie of 4 KiB.
    return response


def problem(request: PageRequest, status: int, message: str) -> Response:
    phrase = HTTPStatus(status).phrase
    detail = "The dashboard has nothing of the kind here." if message == phrase else message
    return page(request, "problem.html", status, code=status, title=phrase, message=detail)


def asset(request: PageRequest) -> Response:
    if (name := request.http.path_params["name"]) not in _ASSETS:
        raise HTTPException(404)
    lasting = {"Cache-Control": "max-age=31536000, immutable"}  # Its address holds its checksum.
    return Response(_content(name), headers=lasting, media_type=_ASSETS[name])
