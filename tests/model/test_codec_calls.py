"""Signatures, postponed hints and results."""

from __future__ import annotations

import functools
import json
import sys
import threading
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Optional, ParamSpec, Self, TypedDict, Unpack

import pytest
from freezegun import freeze_time
from hypothesis import given, settings
from hypothesis import strategies as st

from litequeue import InvalidArguments
from litequeue.model.codec.calls import Codec, plain

if TYPE_CHECKING:
    from decimal import Decimal

DAY = date(2026, 1, 2)
P = ParamSpec("P")


def everything(a: int, /, b: date, c: int = 3, *rest: Path, d: int, e: int = 5, **extra: date):
    return a, b, c, rest, d, e, extra


def simple(a: int, /, b: int = 2): ...


def call_through(function, /, *args, **kwargs):
    stored = Codec(function, "demo").encode_arguments(args, kwargs)
    args, kwargs = Codec(function, "demo").decode_arguments(*stored)
    return function(*args, **kwargs)


def test_arguments_are_stored_by_name_without_defaults():
    codec = Codec(everything, "demo")
    assert plain(codec.encode_arguments((1, DAY), {"d": 4})[0]) == {
        "a": 1,
        "b": "2026-01-02",
        "d": 4,
    }
    stored = plain(codec.encode_arguments((1, DAY, 3, Path("p")), {"d": 4, "a": DAY})[0])
    assert (stored["a"], stored["rest"], stored["extra"]) == (1, ["p"], {"a": "2026-01-02"})


def test_every_kind_of_parameter_is_rebuilt_from_its_hint():
    args, kwargs = (1, DAY, 0, Path("p"), Path("q")), {"d": 4, "a": DAY, "rest": DAY}
    assert call_through(everything, *args, **kwargs) == everything(*args, **kwargs)


def plain_values(a: int, b: str = "b", c: float = None, d: list[int] = (), *, e: int = 5):  # noqa: RUF013
    return a, b, c, d, e


_STORED = st.dictionaries(st.sampled_from("abcdez"), st.sampled_from([1, 1.5, "x", None, [1]]))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(_STORED | st.fixed_dictionaries({"a": st.just(1)}, optional={"c": st.just(2)}))
def test_stored_arguments_decode_alike_in_one_go_and_one_at_a_time(stored):
    def decoded(codec):
        try:
            return repr(codec.decode_arguments(json.dumps(stored)))
        except InvalidArguments as error:
            return str(error)

    quick, slow = Codec(plain_values, "demo"), Codec(plain_values, "demo")
    slow._inspect().plain_call = None

    assert decoded(quick) == decoded(slow)
    assert quick._signature.plain_call('{"b": "x", "a": 1}') == (1, "x")


def test_no_arguments_are_an_empty_object():
    codec = Codec(lambda: None, "demo")
    assert codec.encode_arguments((), {})[0] == "{}"
    assert codec.decode_arguments("{}") == ((), {})


def test_parameters_may_share_the_names_of_options():
    def function(self, timeout, priority):
        return self, timeout, priority

    assert call_through(function, self=1, timeout=2, priority=3) == (1, 2, 3)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 4), st.lists(st.sampled_from("abcdz"), unique=True))
def test_a_call_is_accepted_exactly_when_python_accepts_it(count, names):
    args, kwargs = tuple(range(count)), {name: name for name in names}
    for function in (
        lambda a, b=-1, c=-2: (a, b, c),
        lambda a=-1, /, b=-2, *, c: (a, b, c),
        lambda a, /, b=-1, *c, d=-2, **z: (a, b, c, d, z),
    ):
        try:
            expected = function(*args, **kwargs)
        except TypeError:
            with pytest.raises(InvalidArguments):
                Codec(function, "demo").encode_arguments(args, kwargs)
        else:
            assert call_through(function, *args, **kwargs) == expected


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ((), {}, "missing 'a'"),
        ((1, 2, 3), {}, "got 3 by position, but it takes 'a', 'b'"),
        ((1, 2), {"b": 2}, "'b' was given twice"),
        ((), {"a": 1}, "'a' can only be given by position"),
        ((1,), {"delay": 5}, "no parameter 'delay'.*`using`"),
        ((1,), {"k" * 9999: 5}, r"no parameter 'k{79}\.\.\. "),
    ],
)
def test_a_call_that_does_not_fit_names_the_parameter(args, kwargs, cause):
    with pytest.raises(InvalidArguments, match=f"'demo': .*{cause}"):
        Codec(simple, "demo").encode_arguments(args, kwargs)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{}", "'a' of 'demo': it is missing"),
        ('{"a":1,"gone":2}', "'gone' of 'demo': the function has no such parameter"),
        ('{"a":"1"}', "'a' of 'demo': Expected `int`"),
        ("[1]", "not a JSON object"),
        ("", "not a JSON object"),
        ('{"a":"\udce9"}', "not a JSON object"),
        pytest.param('{"a":' + "[" * 20_000, "not a JSON object", id="deep"),
    ],
)
def test_stored_arguments_that_no_longer_fit_are_refused(text, cause):
    with pytest.raises(InvalidArguments, match=cause):
        Codec(simple, "demo").decode_arguments(text)


def test_an_extra_keyword_that_became_a_parameter_does_not_slip_past_its_hint():
    def now(x: int = 0, **extra): ...

    text = Codec(lambda **extra: None, "demo").encode_arguments((), {"x": "text"})[0]
    with pytest.raises(InvalidArguments, match=r"'x'.*now a parameter"):
        Codec(now, "demo").decode_arguments(text)


def test_a_parameter_added_since_takes_its_default():
    assert Codec(lambda new=7, *rest: 0, "f").decode_arguments('{"rest":[1]}') == ((7, 1), {})
    assert Codec(lambda new=7, a=0, /: 0, "f").decode_arguments('{"a":1}') == ((7, 1), {})
    assert Codec(lambda new=7, a=0: 0, "f").decode_arguments('{"a":1}') == ((), {"a": 1})


def test_an_unresolvable_hint_affects_only_its_own_parameter():
    class Local: ...

    def function(day: Optional[date], price: Decimal = 0, local: Local = None) -> Decimal:  # noqa: UP045
        return day

    assert call_through(function, DAY) == DAY
    codec = Codec(function, "demo")
    with pytest.raises(InvalidArguments, match=r"'price'.*'Decimal'.*TYPE_CHECKING"):
        codec.encode_arguments((DAY, 1), {})
    with pytest.raises(InvalidArguments, match=r"'local'.*'Local'.*top level"):
        codec.decode_arguments('{"day":null,"local":1}')
    with pytest.raises(InvalidArguments, match=r"result.*'Decimal'"):
        codec.encode_result(1)


def test_a_hint_works_once_its_name_is_defined(monkeypatch):
    def function(x: Later): ...  # noqa: F821

    codec = Codec(function, "demo")
    with pytest.raises(InvalidArguments, match="'Later'"):
        codec.encode_arguments((DAY,), {})
    monkeypatch.setitem(globals(), "Later", date)
    assert codec.decode_arguments(codec.encode_arguments((DAY,), {})[0]) == ((DAY,), {})


def test_a_hint_first_resolved_in_frozen_time_works_afterwards():
    def function(at: datetime | float): ...

    codec = Codec(function, "demo")
    with freeze_time("2026-01-02"):
        text = codec.encode_arguments((datetime.now(),), {})[0]
    assert codec.decode_arguments(text) == ((datetime(2026, 1, 2),), {})


class Options(TypedDict):
    day: date


def test_unpacked_and_forwarded_parameters_are_understood():
    def unpacked(*args: *tuple[int, date], **kwargs: Unpack[Options]):
        return args, kwargs

    def forwarded(*args: P.args, **kwargs: P.kwargs):
        return args, kwargs

    assert call_through(unpacked, 1, DAY, day=DAY) == ((1, DAY), {"day": DAY})
    assert call_through(forwarded, 1, a=2) == ((1,), {"a": 2})


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is new in Python 3.12")
def test_type_parameters_and_type_statements_are_understood():
    scope = {"date": date}
    exec("type Days = list[date]\ndef f[T](a: T, b: Days): return a, b", scope)
    assert call_through(scope["f"], 1, [DAY]) == (1, [DAY])


def shift(day: date, by: int = 0) -> date: ...
async def shift_later(day: date) -> date: ...
def shift_eventually(day: date) -> Awaitable[date]: ...


@dataclass
class Calendar:
    day: date

    def shift(self, day: date) -> date: ...
    def __call__(self, day: date) -> date: ...
    def copy(self) -> Self: ...
    @classmethod
    def make(cls) -> Self: ...


def wrapped_elsewhere(function):
    """The wrapper's own globals lack the names that the hints use."""
    return functools.wraps(function)(eval("lambda *args, **kwargs: None", {}))


@pytest.mark.parametrize(
    "function",
    [
        shift,
        shift_later,
        shift_eventually,
        wrapped_elsewhere(shift),
        functools.cache(shift),
        functools.partial(wrapped_elsewhere(shift), by=1),
        Calendar(DAY).shift,
        Calendar(DAY),
    ],
)
def test_any_callable_is_typed_by_its_hints(function):
    codec = Codec(function, "demo")
    assert codec.decode_arguments(codec.encode_arguments((), {"day": DAY})[0]) == ((DAY,), {})
    assert codec.decode_result(codec.encode_result(DAY)) == DAY


@pytest.mark.parametrize(
    ("function", "result"),
    [
        (Calendar, Calendar(DAY)),
        (Calendar.make, Calendar(DAY)),
        (Calendar(DAY).copy, Calendar(DAY)),
        (Path, Path("a")),
        (set, {1}),
        (max, 3),
        ("a b".split, ["a", "b"]),
        (lambda: 0, {"a": 1}),
    ],
)
def test_classes_builtins_and_lambdas_have_results(function, result):
    codec = Codec(function, "demo")
    assert codec.decode_result(codec.encode_result(result)) == result


def test_none_is_a_result_under_any_hint():
    codec = Codec(shift, "demo")
    assert codec.encode_result(None) == "null"
    assert codec.decode_result("null") is None


def test_a_result_that_would_change_is_refused():
    with pytest.raises(InvalidArguments, match="result of 'demo' unchanged as `date`"):
        Codec(shift, "demo").encode_result("2026-01-02")
    with pytest.raises(InvalidArguments, match=r"result of 'demo'.*`Calendar`.*return hint"):
        Codec(lambda: 0, "demo").encode_result(Calendar(DAY))


def test_a_stored_result_that_no_longer_fits_is_refused():
    with pytest.raises(InvalidArguments, match="stored result of 'demo'"):
        Codec(shift, "demo").decode_result("1")


def test_a_thread_may_use_a_codec_while_another_is_resolving_its_hint():
    both_resolving = threading.Barrier(2, timeout=30)
    scope = {"meet": both_resolving.wait, "date": date}
    exec("def function(x: (meet(), date)[1]): ...", scope)
    codec = Codec(scope["function"], "demo")
    with ThreadPoolExecutor(2) as pool:
        texts = list(pool.map(lambda day: codec.encode_arguments((day,), {})[0], [DAY, DAY]))
    assert [codec.decode_arguments(text) for text in texts] == [((DAY,), {})] * 2


def test_a_payload_is_measured_in_bytes_on_the_first_call_and_on_later_ones():
    def say(s: str) -> str: ...

    codec = Codec(say, "say", max_payload=18)
    for _ in range(2):
        with pytest.raises(InvalidArguments, match="19 bytes, and max_payload is 18"):
            codec.encode_arguments(("é" * 5 + "x",), {})
        assert codec.encode_arguments(("é" * 5,), {})[0] == '{"s":"ééééé"}'
    with pytest.raises(InvalidArguments, match="result of 'say' would take 20 bytes"):
        codec.encode_result("é" * 9)


_VALUES = st.sampled_from([1, 2, "x", "\ud800", True, None, 1.5, float("nan"), [1]])
_CALLS = st.tuples(
    st.lists(_VALUES, max_size=4).map(tuple),
    st.dictionaries(st.sampled_from(["a", "b", "c", "d", "other"]), _VALUES, max_size=2),
)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(_CALLS, min_size=10, max_size=30))
def test_no_earlier_call_changes_how_a_later_one_is_stored_or_refused(calls):
    def f(a: int = 0, /, b=None, c: str | None = None, *, d: int = 0): ...

    def answer(codec, call):
        try:
            return codec.encode_arguments(*call)
        except InvalidArguments as error:
            return str(error)

    used = Codec(f, "f")
    plain_calls = [((1,), {}), ((1, "x"), {}), ((1,), {"b": "x"}), ((), {"d": 1, "b": "x"})]
    for call in [*plain_calls, ((10**5000,), {}), ((1, "\ud800"), {}), *calls] * 2:
        assert answer(used, call) == answer(Codec(f, "f"), call)


def test_none_fits_a_parameter_whose_default_it_is():
    def function(n: int = None, day: date = None, rate: float = None):  # noqa: RUF013
        return n, day, rate

    assert call_through(function, None, day=None) == (None, None, None)
    assert call_through(function, 1, DAY) == (1, DAY, None)
    with pytest.raises(InvalidArguments, match="JSON has no `nan`"):
        call_through(function, rate=float("nan"))
