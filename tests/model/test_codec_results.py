"""A result keeps all that an argument keeps, and without a hint it may be more than JSON."""

import functools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, NamedTuple, NotRequired, Optional, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import freezegun
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from litequeue import InvalidArguments
from litequeue.model.codec.calls import Codec, plain, unhinted

BERLIN = ZoneInfo("Europe/Berlin")
EVE = datetime(2026, 3, 28, 12, tzinfo=BERLIN)


def returning(hint):
    def function() -> hint: ...

    return Codec(function, "demo")


def spelled(value):
    """With the class of every part, and whatever the order of a set."""
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, map(spelled, value)))
    if type(value) in (list, tuple, dict):
        return type(value), [*map(spelled, value.items() if type(value) is dict else value)]
    return repr(value)


def assert_kept(codec, value):
    text, copy = codec.store_result(value)
    assert text == codec.encode_result(value)
    assert spelled(copy) == spelled(codec.decode_result(text)) == spelled(value)
    return text


UNHINTED = [
    EVE,
    datetime(2026, 10, 25, 2, 30, tzinfo=BERLIN, fold=1),
    datetime(2026, 1, 2),
    date(2026, 1, 2),
    time(9, tzinfo=BERLIN),
    timedelta(days=-1, microseconds=3),
    UUID(int=7),
    Decimal("1.50"),
    Path("a/b"),
    Path(os.fsdecode(b"\xff") if os.name == "posix" else "c"),
    PureWindowsPath("C:/a"),
    b"\xff\n",
    (640, 480),
    (),
    {1, "1", 2.5},
    frozenset({(1, EVE), (2, "x"), UUID(int=1), frozenset({b"a"})}),
    {"rows": [(1, Decimal(2)), ["2026-01-02", date(2026, 1, 2)]], "line\nbreak": {EVE}},
    {1: "a", "2": (), 2.5: b"", EVE: EVE, UUID(int=1): None},
]


@pytest.mark.parametrize("value", UNHINTED, ids=range(len(UNHINTED)))
def test_a_result_without_a_hint_comes_back_as_what_it_was(value):
    for function in lambda: 0, datetime.now, functools.partial(max, 1):
        text = assert_kept(Codec(function, "demo"), value)
        assert spelled(unhinted(text)) == spelled(value)
    assert_kept(returning(dict[str, list[Any]]), {"a": ["text", value]})


_KEYS = st.integers() | st.dates() | st.uuids() | st.text("ab\n", max_size=2)
_LEAVES = _KEYS | st.timedeltas() | st.sampled_from([EVE, b"a", None, True, 0.5])
_MEMBERS = _LEAVES | st.tuples(_LEAVES, _LEAVES) | st.frozensets(_LEAVES, max_size=3)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    st.recursive(
        _LEAVES | st.sets(_MEMBERS, max_size=3),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(_KEYS, inner),
        max_leaves=6,
    )
)
def test_those_types_may_be_nested_in_any_way(value):
    assert_kept(returning(Any), value)


@dataclass
class Reply:
    at: datetime
    body: Any = None


class Patch(BaseModel):
    name: str | None = None
    more: dict[str, Any] = {}


class Row(TypedDict):
    id: str
    more: NotRequired[Any]


class Pair(NamedTuple):
    id: str
    more: object


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (datetime, EVE),
        (Reply, Reply(EVE, (1, EVE))),
        (list[Patch] | None, [Patch(more={"price": Decimal(1)})]),
        (Row, {"id": "a", "more": {1: (2,)}}),
        (Pair, Pair("a", b"b")),
        (tuple[str, Any], ("a", date(2026, 1, 2))),
        (Annotated[dict, []], {1: EVE}),
        (set, {UUID(int=1), "a"}),
        (Iterable[Sequence[datetime]], [(EVE,), [EVE]]),
    ],
)
def test_so_does_a_part_without_a_hint_beside_those_with_one(hint, value):
    assert_kept(returning(hint), value)


def test_a_model_keeps_which_fields_were_set():
    text, copy = returning(Patch).store_result(Patch(name=None))
    assert (
        copy.model_fields_set == returning(Patch).decode_result(text).model_fields_set == {"name"}
    )
    assert plain(text) == {"name": None, "more": {}}


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (list[int], (1, 2)),
        (str, EVE),
        (tuple[str, Any], (EVE, EVE)),
        (Row, {"id": UUID(int=1)}),
        (Any, {1: "a", "1": "b"}),
        (Any, {(1, 2): "a"}),
        (Any, {Decimal(1), "1"}),
        (Any, [Reply(EVE)]),
        (Any, (float("nan"),)),
        (Patch, Patch(more={"data": b"abcd"})),
    ],
)
def test_a_result_that_would_still_change_is_refused(hint, value):
    with pytest.raises(InvalidArguments, match="Cannot store the result"):
        returning(hint).encode_result(value)


@pytest.mark.parametrize("value", [EVE, (1, 2), {1: 2}, [b"a"]])
def test_an_argument_without_a_hint_takes_only_the_types_of_json(value):
    with pytest.raises(InvalidArguments, match="give it a type hint"):
        Codec(lambda x: 0, "demo").encode_arguments((value,), {})


@pytest.mark.parametrize(
    ("value", "hint", "expected"),
    [
        ((1, 2), list[int], [1, 2]),
        ((1, 2), Sequence[int], (1, 2)),
        ({1}, Sequence[int], [1]),
        ({1}, Iterable[int], {1}),
        ({(1, 2)}, Iterable[list[int]], [[1, 2]]),
        (EVE, str, "2026-03-28T12:00:00+01:00"),
        ({EVE}, list[datetime], [EVE]),
        ({1: Decimal(2)}, dict[str, str], {"1": "2"}),
        ({1: EVE, 2: None}, dict[int, datetime | None], {1: EVE, 2: None}),
        ({"at": EVE, "body": (1,)}, Reply, Reply(EVE, (1,))),
    ],
)
def test_a_later_hint_wins_over_details_that_do_not_fit_it(value, hint, expected):
    text = returning(Any).encode_result(value)
    assert spelled(returning(hint).decode_result(text)) == spelled(expected)


@pytest.mark.parametrize("value", [7, 10**30, "é\n", "x" * 5000, True, 1.5, [1, {"a": None}]])
def test_a_value_without_details_is_stored_as_its_json_alone(value):
    assert assert_kept(returning(Any), value) == msgspec.json.encode(value).decode()


@pytest.mark.parametrize("raw", [b'[\n{"zone":"UTC"}\n]', b'{"a":\n{"zone":"UTC"}}', b"[1,\n2]"])
def test_line_breaks_in_raw_json_are_not_taken_for_details(raw):
    codec = returning(msgspec.Raw)
    assert codec.decode_result(codec.encode_result(msgspec.Raw(raw))) == msgspec.Raw(raw)
    assert plain(raw.decode()) == msgspec.json.decode(raw)
    codec = returning(tuple[msgspec.Raw, datetime])
    copy, moment = codec.decode_result(codec.encode_result((msgspec.Raw(raw), EVE)))
    assert (bytes(copy), moment.tzinfo) == (raw, BERLIN)


@pytest.mark.parametrize("details", ['{"kind":"newer"}', '{"kind":"UUID"}', '{"zone":1}', "{}"])
def test_details_that_make_no_sense_are_ignored(details):
    assert unhinted(f'"text"\n{details}') == "text"


def test_the_first_run_gets_a_copy_in_the_order_that_later_runs_get():
    value = set(range(50))
    for number in set(range(50)) - {3, 40}:
        value.remove(number)  # Its table stays large, so its order is not that of a new set.
    for codec in returning(set[int]), returning(Any):
        text, copy = codec.store_result(value)
        assert list(copy) == list(codec.decode_result(text)) != list(value)


def test_the_time_can_be_stored_while_it_is_frozen():
    with freezegun.freeze_time("2026-01-02"):
        text, copy = returning(Any).store_result(datetime.now(UTC))
        assert copy == unhinted(text) == datetime(2026, 1, 2, tzinfo=UTC)


def test_only_some_hints_allow_none():
    allowing = [Any, None, object, Optional[int], Reply | Row | None]  # noqa: UP045
    assert all(returning(hint).allows_none_result() for hint in allowing)
    assert Codec(lambda: 0, "demo").allows_none_result()
    assert not any(returning(hint).allows_none_result() for hint in (int, Reply, "Undefined"))
