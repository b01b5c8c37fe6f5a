"""The digests by which a workflow knows a call or an item again."""

import os
import sqlite3
import subprocess
import sys
import time
from collections import OrderedDict, namedtuple
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum, Flag, IntEnum
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import numpy
import pydantic
import pytest
from django.utils.functional import SimpleLazyObject
from sqlalchemy import orm

from litequeue.model.codec.hooks import JobHandle
from litequeue.model.codec.identity import of_call, of_items, of_value

NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)
Color, Size, Mode = Enum("Color", "RED BLUE"), IntEnum("Size", "S M"), Flag("Mode", "R W")
Named = namedtuple("Named", "who")


@dataclass
class Payee:
    who: object
    _calls: int = 0
    seen: int = field(default=0, compare=False)


@attrs.define
class Attributed:
    who: object
    seen: int = attrs.field(default=0, eq=False)


class Packed(msgspec.Struct):
    who: object


class Model(pydantic.BaseModel):
    who: object
    _calls: int = 0


class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)


class Handle(JobHandle):
    def __init__(self, number):
        self.id = number


def of(*args, **kwargs):
    return of_call(args, kwargs)


DIFFERENT = [
    (1, 2),
    (1, "1"),
    (10**5000, 10**5000 + 1),
    ("a", "\ud800"),
    ("a" * 10**6, "a" * 10**6 + "b"),
    (b"a", b"b"),
    (UUID(int=1), UUID(int=2)),
    (Path("a"), Path("b")),
    (Color.RED, Color.BLUE),
    (Size.S, Size.M),
    (Mode.R | Mode.W, Mode(0)),
    (numpy.int64(1), numpy.int64(2)),
    (Handle(1), Handle(2)),
    ([1, 2], [2, 1]),
    ([[1], 2], [1, [2]]),
    ({"ann": 1.5}, {"bob": 1.5}),
]
HOLDERS = [
    lambda x: x,
    lambda x: [0.5, x],
    lambda x: {"k": (x,)},
    Payee,
    Attributed,
    Packed,
    Named,
    lambda x: Model(who=x),
]


@pytest.mark.parametrize(("one", "other"), DIFFERENT, ids=range(len(DIFFERENT)))
def test_what_names_a_piece_of_work_counts_wherever_it_is(one, other):
    for hold in HOLDERS:
        assert of(hold(one)) == of(hold(one)) != of(hold(other))
        assert of(to=hold(one)) != of(to=hold(other))
        assert of_items([hold(one)]) != of_items([hold(other)])
        assert of_value(hold(one)) != of_value(hold(other))


def test_a_row_of_a_query_counts():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        assert of(connection.execute("select 1, 'a'").fetchone(), connection) == of((1, "a"))


def test_all_else_counts_as_nothing_and_is_left_untouched():
    numbers, lazy = iter([1, 2]), SimpleLazyObject(lambda: pytest.fail("It was loaded."))
    others = [1.5, True, None, NOON, time.gmtime(), Decimal(1), object(), User(1), numbers, lazy]
    for other in [*others, others, Payee(1.5), Payee]:
        assert of(7, other, extra=other) == of(7) == of(Handle(7))
    assert list(numbers) == [1, 2]


def test_the_live_state_of_a_record_does_not_count():
    model = Model(who=1)
    model._calls = 5
    assert of(Payee(1, 5, 5), Attributed(1, 5), model) == of(Payee(1), Attributed(1), Model(who=1))


def test_the_order_of_dicts_keywords_and_items_does_not_count():
    assert of({"a": 1, "b": 2}, x=1, y=2) == of(OrderedDict(b=2, a=1), y=2, x=1)
    assert of_items([1, "a", (2, 3)]) == of_items([(2, 3), 1, "a"]) != of_items([1, 1, "a", (2, 3)])


def test_cycles_repeated_parts_and_great_depth_are_safe():
    def awkward(leaf):
        cycle, doubled, deep = [leaf], [leaf], []
        cycle += [cycle, {"again": cycle}]
        for _ in range(90):
            doubled = [doubled, doubled]
        for _ in range(5000):
            deep = [deep]
        return [cycle, doubled, deep, ["x" * 10**6] * 10**4, range(10**30)]

    for digest in of, of_items, of_value:
        assert digest(awkward(1)) == digest(awkward(1)) != digest(awkward(2))


def test_the_whole_of_a_value_tells_floats_times_and_flags_apart():
    values = [None, True, False, 0, 1, 0.5, Decimal("0.1"), 0.1, float("nan"), NOON, NOON.date()]
    values += [[], {}, set(), "", [None], Payee(1), Payee(1, 1), Packed(1), Decimal("1e999999")]
    assert len(set(map(of_value, values))) == len(values)


def test_equal_values_have_one_digest():
    assert len({of_value(each) for each in (1, 1.0, Decimal("1.00"), Size.S, numpy.int8(1))}) == 1
    assert of_value(NOON) == of_value(NOON.astimezone(ZoneInfo("Asia/Tokyo")))
    assert of_value({"a": {1, 2}, "b": 0.5}) == of_value({"b": 0.5, "a": frozenset({2, 1})})


def test_a_digest_is_the_same_in_another_process():
    value = "[{'a', 'b', 'c', ('d', 1)}, {'k': 0.5}, object()]"
    program = f"""from litequeue.model.codec.identity import *
print(of_call(({value},), {{}}), of_items({value}), of_value({value}))"""
    here = [digest(eval(value)) for digest in (of, of_items, of_value)]
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    there = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert there.split() == here
    assert [len(each) for each in here] == [16, 16, 16]
