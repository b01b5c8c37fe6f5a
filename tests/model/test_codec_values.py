"""Values come back equal and of the hinted type, or are refused."""

import enum
import os
import subprocess
import sys
from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from types import ModuleType
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest
from freezegun import freeze_time
from freezegun.api import FakeDate, FakeDatetime
from hypothesis import given, settings
from hypothesis import strategies as st

from litequeue import InvalidArguments
from litequeue.model.codec.calls import Codec, plain
from litequeue.model.codec.typed_json import MAX_DEPTH
from litequeue.model.errors import InvalidValue

BERLIN = ZoneInfo("Europe/Berlin")
NOON = datetime(2026, 1, 2, 12, 0, 0, 7)
T = TypeVar("T")
UserId = NewType("UserId", int)
Color = enum.Enum("Color", {"RED": "red"})
Size = enum.StrEnum("Size", ["BIG"])
Level = enum.IntEnum("Level", ["LOW"])
Mode = enum.Flag("Mode", ["READ", "WRITE"])
Ratio = enum.Enum("Ratio", {"HALF": 0.5})


@dataclass(frozen=True)
class Point:
    x: int
    y: int = 0


@dataclass(frozen=True)
class Point3(Point):
    z: int = 0


@dataclass
class Box(Generic[T]):
    item: T


@dataclass
class Doubling:
    n: int

    def __post_init__(self):
        self.n *= 2


@dataclass
class Labelled:
    label: Any = field(compare=False)


@dataclass(eq=False)
class Identity:
    n: int


@attrs.define(eq=False)
class Attrs:
    n: int


class Struct(msgspec.Struct, eq=False):
    n: int


class Movie(TypedDict):
    title: str
    seen: date


class Pair(NamedTuple):
    left: int
    right: Path


class Order(pydantic.BaseModel, strict=True, extra="allow"):
    order_id: UUID = pydantic.Field(alias="orderId")
    at: datetime
    tags: set[str] = set()


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Stateful(pydantic.BaseModel):
    _seen: int = 0


class Name(str):
    def __str__(self):
        return "something else"


class Metres(float):
    pass


class Span(timedelta):
    pass


class Opaque:
    pass


def codec_for(hint):
    def function(x): ...

    function.__annotations__ = {"x": hint, "return": hint}
    return Codec(function, "demo")


def round_trip(hint, value):
    text, note = codec_for(hint).encode_arguments((value,), {})
    assert b"\0" not in f"{text}{note}".encode()
    (copy,), kwargs = codec_for(hint).decode_arguments(text, note)
    assert kwargs == {}
    return copy


def refusal(hint, value):
    with pytest.raises(InvalidArguments) as caught:
        codec_for(hint).encode_arguments((value,), {})
    message = str(caught.value)
    assert "argument 'x' of 'demo'" in message
    assert len(message) < 900
    assert message.isprintable()
    return message


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


KEPT = [
    (int, -(10**40)),
    (float, 0.1),
    (bool, True),
    (None, None),
    (str, 'nul \0 quote " snowman \N{SNOWMAN}'),
    (str, "[" * 5000),
    (bytes, b"\0\xff"),
    (Any, {"a": [1, 2.5, None, True]}),
    (object, [1]),
    (datetime, NOON),
    (datetime, NOON.replace(tzinfo=UTC)),
    (date, NOON.date()),
    (time, NOON.time()),
    (timedelta, timedelta(days=-1, microseconds=1)),
    (UUID, UUID(int=7)),
    (Decimal, Decimal("1.10")),
    (Path, Path("/a/b c")),
    (Path, Path("caf\udce9.jpg")),
    (os.PathLike[str], Path("a")),
    (PureWindowsPath, PureWindowsPath("C:/a")),
    (Color, Color.RED),
    (Mode, Mode.READ | Mode.WRITE),
    (Point, Point(1, 2)),
    (Box[Path], Box(Path("a"))),
    (set[int], {1, 2}),
    (frozenset[Point], frozenset({Point(1), Point(2)})),
    (tuple[int, str], (1, "a")),
    (dict[int, list[tuple[date, ...]]], {1: [(NOON.date(),)]}),
    (dict[Path, UUID], {Path("a"): UUID(int=1)}),
    (Sequence[int], [1]),
    (Mapping[str, int], {"a": 1}),
    (Path | None, None),
    (int | str, "1"),
    (Literal["a", 1], "a"),
    (Annotated[Path, "note"], Path("a")),
    (UserId, UserId(3)),
    (Movie, {"title": "Up", "seen": NOON.date()}),
    (Pair, Pair(1, Path("a"))),
    (Name, Name("a")),
    (Metres, Metres(1.5)),
    (Order, Order(orderId=UUID(int=1), at=NOON, tags={"a", "b"}, more=1)),
    (list[Order | None], [Order(orderId=UUID(int=1), at=NOON), None]),
    (pydantic.RootModel[list[int]], pydantic.RootModel[list[int]]([1])),
]


@pytest.mark.parametrize(("hint", "value"), KEPT, ids=range(len(KEPT)))
def test_a_value_comes_back_equal_and_of_its_type(hint, value):
    codec = codec_for(hint)
    for copy in round_trip(hint, value), codec.decode_result(codec.encode_result(value)):
        assert copy == value
        assert type(copy) is type(value)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (float, 1),
        (str, Size.BIG),
        (str, Name("a")),
        (int, Level.LOW),
        (dict, OrderedDict(a=1)),
        (timedelta, Span(1, 2, 3)),
    ],
)
def test_an_equal_value_of_another_type_arrives_as_the_hinted_type(hint, value):
    copy = round_trip(hint, value)
    assert copy == value
    assert type(copy) is hint


@pytest.mark.parametrize("kind", [Identity, Attrs, Struct])
def test_a_class_without_equality_is_compared_by_its_fields(kind):
    assert round_trip(kind, kind(3)).n == 3


REFUSED = [
    (int, "1", "Expected `int`, got `str`"),
    (int, True, "got `bool`"),
    (int, None, "got `null`"),
    (float, 2**53 + 1, "`int` would come back as `float`"),
    (str, b"abc", "`bytes` would come back as `str`"),
    (Path, "a", "`str` would come back as"),
    (date, NOON, "date"),
    (Decimal, 0.1, "`float` would come back as `Decimal`"),
    (list[int], (1,), "`tuple` would come back as `list`"),
    (Literal["a"], "b", "'b'"),
    (Point, Point3(1, 2, 3), "`Point3` would come back as `Point`"),
    (Doubling, Doubling(1), "another value - at `$.n`"),
    (Labelled, Labelled((1,)), "`tuple` would come back as `list` - at `$.label`"),
    (Movie, {"title": "Up", "seen": NOON.date(), "more": 1}, "other keys"),
    (Any, {"a": [0, {1}]}, "`set` would come back as `list` - at `$['a'][1]`"),
    (Any, NOON.replace(tzinfo=UTC), "give it a type hint"),
    (Any, {1: 2}, "other keys"),
    (Any, Point(1), "`Point` would come back as `dict`"),
    (Any, Opaque(), "`Opaque` has no JSON form"),
    (Any, float("inf"), "JSON has no `inf`"),
    (float, float("nan"), "NaN"),
    (float | None, float("nan"), "JSON has no `nan`"),
    (str, "caf\udce9", "lone surrogate"),
    pytest.param(
        Path,
        Path("\ud800"),
        "lone surrogate",
        marks=pytest.mark.unix("On Windows a file can have that name."),
    ),
    (Order, {"orderId": "nonsense"}, "validation error"),
    (Iterable[int], ["1"], "Expected `int`, got `str`"),
    (Iterable[int], iter([1]), "has no JSON form"),
    (Sequence[str], "ab", "Expected `array`, got `str`"),
    (deque[int], deque([1]), "`deque` has no JSON form"),
    (Opaque, 1, "the hint `Opaque` cannot be rebuilt"),
    (Path | str, "a", "hint is not supported"),
    (str | UUID, "a", "hint is not supported"),
    (date | datetime, NOON, "hint is not supported"),
    (Point | Doubling, Point(1), "hint is not supported"),
    (Order | Login, None, "none of the union's members"),
    (Ratio, Ratio.HALF, "hint is not supported"),
]


@pytest.mark.parametrize(("hint", "value", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_a_value_that_would_change_is_refused_with_the_cause(hint, value, cause):
    assert cause in refusal(hint, value)


@pytest.mark.parametrize(
    "value", ["caf\udce9", 10**4300, -(10**4300), True], ids=["surrogate", "big", "-big", "bool"]
)
def test_a_codec_in_use_refuses_what_a_new_one_does(value):
    codec = codec_for(int | str)
    codec.encode_arguments((1,), {})
    with pytest.raises(InvalidArguments, match="argument 'x'"):
        codec.encode_arguments((value,), {})


@pytest.mark.parametrize("value", [1, "a", "a" * 5000], ids=["int", "short", "long"])
def test_a_codec_in_use_writes_what_a_new_one_does(value):
    codec = codec_for(int | str)
    first, second = (codec.encode_arguments((value,), {})[0] for _ in range(2))
    assert first == second
    assert plain(second) == {"x": value}


def test_a_secret_is_refused_and_not_shown():
    message = refusal(Login, Login(password="hunter2"))
    assert "`$.password`" in message
    assert "hunter2" not in message


def test_a_model_that_would_lose_private_state_is_refused():
    model = Stateful()
    model._seen = 1
    assert "`$._seen`" in refusal(Stateful, model)


def test_an_error_in_a_validator_becomes_ours():
    @dataclass
    class Once:
        n: int

        def __post_init__(self):
            self.n = {1: 2}[self.n]

    assert "KeyError: 2" in refusal(Once, Once(1))


def test_a_message_stays_short_for_a_huge_value():
    assert "..." in refusal(Color, "\0x" * 500_000)
    assert "`tuple`" in refusal(Any, {"k" * 100_000: ()})


@pytest.mark.parametrize(
    "value",
    [
        datetime(2026, 7, 1, 12, tzinfo=BERLIN),
        datetime(2026, 10, 25, 2, 30, tzinfo=BERLIN),
        datetime(2026, 10, 25, 2, 30, tzinfo=BERLIN, fold=1),
        datetime(2026, 3, 29, 2, 30, tzinfo=BERLIN),
    ],
    ids=["summer", "fold", "second pass", "gap"],
)
def test_an_aware_datetime_keeps_its_instant_and_offset(value):
    (in_set,) = round_trip(set[datetime], {value})
    in_model = round_trip(Order, Order(orderId=UUID(int=1), at=value)).at
    for copy in round_trip(datetime, value), in_set, in_model:
        assert (copy.timestamp(), copy.utcoffset()) == (value.timestamp(), value.utcoffset())


def test_an_offset_with_seconds_is_refused_and_not_rounded():
    assert "`datetime`" in refusal(datetime, NOON.replace(tzinfo=timezone(timedelta(seconds=61))))


def test_nesting_is_accepted_up_to_the_limit_and_no_further():
    assert round_trip(Any, nested(MAX_DEPTH)) == nested(MAX_DEPTH)
    assert f"{MAX_DEPTH} levels" in refusal(Any, nested(MAX_DEPTH + 1))
    assert f"{MAX_DEPTH} levels" in refusal(Any, ['"]]\\', nested(MAX_DEPTH)])
    assert f"{MAX_DEPTH} levels" in refusal(Any, nested(20_000))


def test_brackets_in_strings_do_not_count_as_nesting():
    value = ["\\", "[" * 300, '"', "{" * 300]
    assert round_trip(Any, value) == value


def test_a_value_that_contains_itself_is_refused():
    box = Box([])
    box.item.append(box)
    assert "contains itself" in refusal(Box, box)


def test_frozen_dates_work_as_values_and_as_hints():
    @dataclass
    class Visit:
        at: FakeDatetime
        days: dict[FakeDate, int]

    with freeze_time("2026-01-02 12:00:00.000007"):
        now, today = FakeDatetime.now(), FakeDate.today()
        cases = [
            (type(NOON), now),
            (FakeDatetime, FakeDatetime.now(UTC)),
            (FakeDatetime, NOON),
            (FakeDate, today),
            (list[FakeDatetime | int], [now, 1]),
            (Annotated[FakeDate, "note"] | None, today),
            (Visit, Visit(now, {today: 1})),
            (Order, Order(orderId=UUID(int=1), at=now)),
        ]
        for hint, value in cases:
            assert round_trip(hint, value) == value
        assert "date" in refusal(FakeDate, now)
        codec = codec_for(FakeDatetime)
        text = codec.encode_arguments((FakeDatetime.now(UTC),), {})[0]
        frozen_digest = codec.fingerprint(text)
    assert codec.decode_arguments(text) == ((NOON.replace(tzinfo=UTC),), {})
    assert codec.fingerprint(text) == frozen_digest


def test_pydantic_is_not_imported_for_those_who_do_not_use_it():
    script = (
        "import sys, pathlib; from litequeue.model.codec.calls import Codec\n"
        "def f(x: pathlib.PurePath): ...\n"
        "codec = Codec(f, 'f')\n"
        "codec.fingerprint(codec.encode_arguments((pathlib.PurePath('a'),), {})[0])\n"
        "assert 'pydantic' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


def test_plain_applies_no_hint():
    text = codec_for(tuple[date, Point]).encode_arguments(((NOON.date(), Point(1)),), {})[0]
    assert plain(text) == {"x": ["2026-01-02", {"x": 1, "y": 0}]}
    with pytest.raises(InvalidValue, match="not JSON"):
        plain("{")


OFFSETS = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
KEYS = {int: st.integers(), str: st.text(), UUID: st.uuids(), date: st.dates()}
LEAVES = {
    **KEYS,
    bool: st.booleans(),
    float: st.floats(allow_nan=False, allow_infinity=False),
    bytes: st.binary(),
    Decimal: st.decimals(allow_nan=False),
    datetime: st.datetimes(timezones=st.none() | OFFSETS),
    timedelta: st.timedeltas(),
    Path: st.binary().map(lambda name: Path(name.decode(errors="surrogateescape"))),
    Point: st.builds(Point, st.integers(), st.integers()),
    Color: st.sampled_from(Color),
}


@st.composite
def hinted(draw, depth=2):
    """A hint, and a strategy for its values."""
    shape = draw(st.sampled_from(["leaf", "set", "list", "tuple", "dict", "box"][: 2 + 4 * depth]))
    if shape in ("leaf", "set"):
        hint = draw(st.sampled_from(list(LEAVES)))
        values = LEAVES[hint]
        return (hint, values) if shape == "leaf" else (set[hint], st.sets(values, max_size=3))
    hint, values = draw(hinted(depth - 1))
    key = draw(st.sampled_from(list(KEYS)))
    return {
        "list": (list[hint | None], st.lists(values | st.none(), max_size=3)),
        "tuple": (tuple[key, hint], st.tuples(KEYS[key], values)),
        "dict": (dict[key, hint], st.dictionaries(KEYS[key], values, max_size=3)),
        "box": (Box[hint], st.builds(Box, values)),
    }[shape]


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_value_of_a_supported_hint_comes_back_equal(data):
    hint, values = data.draw(hinted())
    value = data.draw(values)
    copy = round_trip(hint, value)
    assert copy == value
    assert type(copy) is type(value)


HINTS = list(dict.fromkeys(case[0] for case in KEPT + REFUSED))
ANYTHING = st.recursive(
    st.one_of(
        *LEAVES.values(),
        st.floats(),
        st.text(st.characters()),
        st.sampled_from([case[1] for case in KEPT + REFUSED]),
    ),
    lambda parts: (
        st.lists(parts, max_size=2) | st.tuples(parts) | st.dictionaries(KEYS[str], parts)
    ),
    max_leaves=3,
)
CODECS = [codec_for(hint) for hint in HINTS]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(ANYTHING)
def test_any_value_under_any_hint_comes_back_equal_or_is_refused(value):
    for codec in CODECS:
        try:
            stored = codec.encode_arguments((value,), {})
        except InvalidArguments:
            continue
        assert codec.decode_arguments(*stored) == ((value,), {})
        assert len(codec.fingerprint(*stored)) == 64


@pytest.mark.parametrize("library", ["pydantic", "pydantic.main", "numpy"])
def test_a_library_that_another_thread_is_still_importing_changes_nothing(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, ModuleType(library))

    def work(path: Path, paths: Sequence[Path]): ...

    codec, call = Codec(work, "work"), (Path("a"), (Path("b"),))
    assert codec.decode_arguments(*codec.encode_arguments(call, {})) == (call, {})
