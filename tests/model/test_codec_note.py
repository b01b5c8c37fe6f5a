"""The note keeps how a call was made, its zones, and which fields were set."""

import functools
from collections import OrderedDict
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from litequeue import InvalidArguments
from litequeue.model.codec.calls import Codec, plain

BERLIN = ZoneInfo("Europe/Berlin")
EVE = datetime(2026, 3, 28, 12, tzinfo=BERLIN)  # The clocks go forward that night.


def spy(function):
    return functools.wraps(function)(lambda *args, **kwargs: None)


def taking(hint):
    def function(x: hint): ...

    return Codec(function, "demo")


def round_trip(hint, value):
    (copy,), _ = taking(hint).decode_arguments(*taking(hint).encode_arguments((value,), {}))
    return copy


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 4), st.lists(st.sampled_from("abcdz"), unique=True))
def test_a_decorator_gets_each_argument_as_it_was_passed(count, names):
    args, kwargs = tuple(range(count)), {name: name for name in names}
    for function in (lambda a=0, b=0, c=0: 0, lambda a=0, /, b=0, *c, d=0, **z: 0):
        try:
            function(*args, **kwargs)
        except TypeError:
            continue
        codec = Codec(spy(function), "demo")
        for _ in range(2):  # The second is of a known shape.
            got, got_kwargs = codec.decode_arguments(*codec.encode_arguments(args, kwargs))
            assert (got, list(got_kwargs.items())) == (args, list(kwargs.items()))


def test_a_call_has_no_note_unless_it_needs_one():
    def function(at: datetime, b=0, *, c=0): ...

    at = datetime(2026, 1, 2, tzinfo=UTC)
    assert Codec(function, "f").encode_arguments((), {"b": 1, "at": at})[1] is None
    assert Codec(spy(function), "f").encode_arguments((at, 1), {"c": 1})[1] is None


def test_keywords_that_the_function_no_longer_takes_as_such_go_by_position():
    stored = Codec(spy(lambda a, b: 0), "f").encode_arguments((1,), {"b": 2})
    assert Codec(lambda a, b, /: 0, "f").decode_arguments(*stored) == ((1, 2), {})
    assert Codec(lambda b, a: 0, "f").decode_arguments(*stored) == ((2, 1), {})


class Address(BaseModel):
    city: str | None = None
    street: str | None = None


class Patch(BaseModel, frozen=True, extra="allow"):
    name: str | None = None
    at: datetime | None = None
    addresses: list[Address] = []
    visits: OrderedDict[str, datetime] = OrderedDict()


def test_a_model_keeps_which_fields_were_set_and_is_stored_whole():
    patch = Patch(name=None, addresses=[Address(city="Ulm"), Address(street=None)], more=1)
    copies = round_trip(dict[int, Patch], {1: patch, 2: Patch()})
    assert copies[1].model_dump(exclude_unset=True) == patch.model_dump(exclude_unset=True)
    assert copies[2].model_fields_set == set()
    text, _ = taking(Address).encode_arguments((Address(city="Ulm"),), {})
    assert plain(text) == {"x": {"city": "Ulm", "street": None}}


@dataclass(frozen=True, slots=True)
class Meeting:
    at: datetime


@attrs.frozen
class Call:
    at: datetime


class Trip(msgspec.Struct, frozen=True):
    at: datetime


class Pair(NamedTuple):
    n: int
    at: datetime


@pytest.mark.parametrize(
    ("hint", "value", "pick"),
    [
        (datetime, EVE, lambda x: x),
        (list[datetime], [EVE.astimezone(UTC), EVE], lambda x: x[1]),
        (set[datetime], {datetime(2020, 1, 1, tzinfo=UTC), EVE}, max),
        (dict[datetime, int], {datetime(2020, 1, 1, tzinfo=UTC): 0, EVE: 1}, max),
        (dict[str, datetime | None], {"a": None, "\0": EVE}, lambda x: x["\0"]),
        (Meeting, Meeting(EVE), lambda x: x.at),
        (Call, Call(EVE), lambda x: x.at),
        (Trip, Trip(EVE), lambda x: x.at),
        (Pair, Pair(1, EVE), lambda x: x.at),
        (Patch, Patch(at=EVE), lambda x: x.at),
        (Patch, Patch(visits={"a": EVE}), lambda x: x.visits["a"]),
    ],
)
def test_a_datetime_keeps_its_zone_wherever_it_is(hint, value, pick):
    copy = round_trip(hint, value)
    assert (copy, type(copy)) == (value, type(value))
    assert pick(copy).tzinfo is BERLIN
    assert (pick(copy) + timedelta(days=1)).isoformat() == "2026-03-29T12:00:00+02:00"


@pytest.mark.parametrize(
    "value",
    [
        datetime(2026, 10, 25, 2, 30, tzinfo=BERLIN, fold=1),
        datetime(2026, 3, 29, 2, 30, tzinfo=BERLIN),
        time(9, tzinfo=BERLIN),
    ],
    ids=["repeated", "skipped", "time"],
)
def test_a_zoned_time_is_rebuilt_exactly(value):
    assert repr(round_trip(type(value), value)) == repr(value)


def test_the_note_of_many_like_values_is_short():
    _, note = taking(list[Patch]).encode_arguments(([Patch(at=EVE)] * 1000,), {})
    assert len(note) < 200


@pytest.mark.parametrize(
    "note",
    [
        "",
        "[1]",
        '{"keywords":["gone"],"newer":1}',
        '{"details":{"gone":{"zone":"UTC"},"x":{"unset":["a"],"parts":{"0":{"zone":"UTC"}}}}}',
        '{"details":{"x":{"zone":"Mars/Olympus"}}}',
        '{"details":{"x":{"zone":"Asia/Tokyo"}}}',
    ],
)
def test_a_note_that_does_not_fit_leaves_the_value_equal(note):
    codec = taking(datetime)
    text, _ = codec.encode_arguments((EVE,), {})
    assert codec.decode_arguments(text, note) == ((EVE,), {})


def test_an_injected_parameter_is_neither_asked_for_nor_taken():
    codec = Codec(spy(lambda session, n, **extra: 0), "f", injected=["session"])
    assert codec.encode_arguments((1,), {}) == ('{"n":1}', None)
    with pytest.raises(InvalidArguments, match="'session' is injected"):
        codec.encode_arguments((1,), {"session": 2})
