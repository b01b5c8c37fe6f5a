"""Turns a request's query into a selection of jobs. The parameters have the API's names."""

import re
import reprlib
from datetime import UTC
from typing import Any

import msgspec

from litequeue.api.handles import Selection
from litequeue.api.wording import parse_instant
from litequeue.dashboard.request import PageRequest, whole_number
from litequeue.model import checks
from litequeue.model.errors import InvalidValue
from litequeue.model.filters import Filters
from litequeue.model.values import State

#: What pages and questions call each filter.
LABELS = {
    "namespace": "Namespace",
    "state": "State",
    "only": "Only",
    "queue": "Queue",
    "task": "Task",
    "key": "Key",
    "search": "Search",
    "error": "Error has",
    "error_type": "Error",
    "error_line": "Cause",
    "schedule": "Schedule",
    "sequence": "Sequence",
    "parent": "Parent",
    "since": "Enqueued since",
    "finished_since": "Ended since",
    "finished_before": "Ended before",
    "failed_since": "Failed since",
    "failed_before": "Failed before",
    "before_id": "Id below",
}
#: The values of `only`, which stand for several states.
_STATE_SETS = {
    "waiting": (State.SCHEDULED, State.READY),
    "unfinished": (State.SCHEDULED, State.READY, State.RUNNING, State.PAUSED),
    "unfinished or dead": (State.SCHEDULED, State.READY, State.RUNNING, State.PAUSED, State.DEAD),
}


def given(request: PageRequest) -> dict[str, str]:
    return {name: request.query[name] for name in LABELS if name in request.query}


def selection(request: PageRequest, before: int | None = None) -> Selection:
    """With `before`, only the jobs below that id."""
    values = {name: _parse(name, text) for name, text in given(request).items()}
    if "search" in values:
        values["or_json"] = _as_stored(values["search"])
    if before is not None:
        values["before_id"] = min(before, values.get("before_id", before))
    of_api: Any = {name: values.pop(name) for name in Filters.__annotations__ if name in values}
    return request.inspector.narrowed(
        request.lq.select(**of_api), states=values.pop("only", State), **values
    )


def refuse_others(request: PageRequest, *known: str) -> None:
    """To pass over a misspelt filter would be to act on more jobs than were meant."""
    for name in request.query.keys() - {"back", "span", "view", *known}:
        raise InvalidValue(f"{reprlib.repr(name)} is not a filter here, so nothing was changed.")


def _parse(name: str, text: str) -> Any:
    if name == "only":
        return _STATE_SETS[checks.choice(name, text, _STATE_SETS)]
    if name in ("parent", "before_id"):
        return whole_number(name, text)
    return parse_instant(name, text, UTC) if name.endswith(("since", "before")) else text


_STRING_OR_SPACE = re.compile(r'("(?:[^"\\]|\\.)*"?)|\s+')
_NAME_AND_VALUE = re.compile(r"(\w+)=(?:'(.*)'|(-?[\d.]+|True|False|None)),?")


def _as_stored(text: str) -> str | None:
    """How a piece of arguments that was copied from a page is stored. None for any other text.

    Pages show JSON with spaces, as in `"order": 7781`, and lists show `order=7781`.
    """
    if pair := _NAME_AND_VALUE.fullmatch(text):
        name, string, plain = pair.groups()
        value = (
            plain.lower().replace("none", "null") if plain else msgspec.json.encode(string).decode()
        )
        return f'"{name}":{value}'
    if '":' not in text and not re.fullmatch(r'[{\[].+|".+",?', text):
        return None
    opening = '"' if re.match(r'[^"]+":', text) else ""  # It was copied from inside a name.
    return _STRING_OR_SPACE.sub(r"\1", opening + text).removeprefix(opening)
