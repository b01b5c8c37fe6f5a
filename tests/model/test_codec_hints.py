"""Hints and values as applications write them."""

import sys
from collections import UserString
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union

import numpy
import pytest
from django.utils.functional import lazy
from pydantic import AliasChoices, AliasPath, BaseModel, Field, JsonValue
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
from typing_extensions import TypeAliasType

from litequeue import InvalidArguments
from litequeue.model.codec.calls import Codec, plain

DAY = date(2026, 1, 2)
T = TypeVar("T")


class Cat(BaseModel):
    name: str


class Dog(BaseModel):
    name: str


class Puppy(BaseModel):
    name: str
    born: date | None = None


class Card(BaseModel):
    kind: Literal["card"] = "card"


class Cash(BaseModel):
    kind: Literal["cash"] = "cash"


class Read(BaseModel):
    user_id: int = Field(validation_alias="userId")


class Written(BaseModel):
    user_id: int = Field(serialization_alias="userId")


class Defaults(BaseModel):
    read: int = Field(0, validation_alias=AliasPath("a", 0))
    written: int = Field(0, serialization_alias="W")
    chosen: int = Field(0, validation_alias=AliasChoices(AliasPath("a", 1, "b"), "c"))
    both: int = Field(0, alias="B")


class Outer(BaseModel):
    inner: list[Read]
    ids: Sequence[int] = ()


class Doubled(BaseModel):
    n: Annotated[int, Field(gt=0, validation_alias="N")] = 0


@dataclass(frozen=True)
class Filter:
    days: Iterable[date]
    ids: Sequence[int] = ()


Tree = TypeAliasType("Tree", "date | list[Tree]")
Nest = TypeAliasType("Nest", "list[Nest | int]")
Chain = TypeAliasType("Chain", "tuple[T, Chain[T] | None]", type_params=(T,))
Pets = TypeAliasType("Pets", "Cat | Dog | list[Pets]")
Json = Union[int, list["Json"], dict[str, "Json"]]  # noqa: UP007


def codec_for(hint):
    def function(x): ...

    function.__annotations__ = {"x": hint, "return": hint}
    return Codec(function, "demo")


def round_trip(hint, value):
    (copy,), _ = codec_for(hint).decode_arguments(*codec_for(hint).encode_arguments((value,), {}))
    return copy


def as_result(hint, value):
    return codec_for(hint).decode_result(codec_for(hint).encode_result(value))


ANYWHERE = [
    (Iterable[int], [1]),
    (Iterable, [1]),
    (str | Iterable[Path], [Path("a")]),
    (int, numpy.int64(7)),
    (float, numpy.float32(0.1)),
    (bool, numpy.True_),
    (dict[int, list[int]], {numpy.int8(1): [numpy.uint64(2**63)]}),
    (numpy.int64, numpy.int64(7)),
    (str, lazy(str, str)("Welcome")),
    (dict[str, Any], {"subject": lazy(str, str)("Welcome")}),
    (str, UserString("a")),
    (Cat | Puppy, Puppy(name="a")),
    (Puppy | Cat, Cat(name="a")),
    (Cat | Dog | None, None),
    (Cat | int, 1),
    (Cat | list[Cat], [Cat(name="a")]),
    (list[Annotated[Card | Cash, Field(discriminator="kind")] | None], [Cash(), Card(), None]),
    (Read, Read(userId=1)),
    (Written, Written(user_id=1)),
    (Defaults, Defaults(a=[1], c=4, written=2, B=3)),
    (Outer, Outer(inner=[Read(userId=1)], ids=[1])),
    (Doubled, Doubled()),
    (Cat | Written, Written(user_id=1)),
    (Tree, [DAY, [[DAY], []]]),
    (Nest, [1, [2, [3]]]),
    (Chain[date], (DAY, (DAY, (DAY, None)))),
    (Json, {"a": [1, {"b": [[2]]}]}),
    (JsonValue, {"a": [1, {"b": [None, 1.5, "c"]}]}),
]
OF_SEVERAL_CLASSES = [
    (Sequence[int], (1, 2)),
    (Iterable[Sequence[date]], {(DAY,), ()}),
    (Collection[str], frozenset("ab")),
    (dict[str, Sequence[int]], {"a": (1,), "b": [2]}),
    (Filter, Filter([DAY], (1,))),
    (Outer, Outer(inner=[])),
    (Cat | Dog, Dog(name="a")),
    (dict[int, list[Cat | Dog]], {1: [Dog(name="a"), Cat(name="a")]}),
    (Pets, [[Dog(name="a")], Cat(name="a")]),
]


@pytest.mark.parametrize(("hint", "value"), ANYWHERE, ids=range(len(ANYWHERE)))
def test_a_value_arrives_equal_as_an_argument_and_as_a_result(hint, value):
    for copy in round_trip(hint, value), as_result(hint, value):
        assert copy == value
        assert hint not in (int, float, bool, str) or type(copy) is hint


@pytest.mark.parametrize(("hint", "value"), OF_SEVERAL_CLASSES, ids=range(len(OF_SEVERAL_CLASSES)))
def test_a_value_keeps_its_class_where_the_hint_allows_several(hint, value):
    for copy in round_trip(hint, value), as_result(hint, value):
        assert (copy, type(copy)) == (value, type(value))


def test_the_members_of_a_union_have_their_own_fingerprints():
    codec = codec_for(Cat | Dog)
    calls = [codec.encode_arguments((kind(name="a"),), {}) for kind in (Cat, Dog)]
    assert codec.fingerprint(*calls[0]) != codec.fingerprint(*calls[1])


def test_a_model_is_stored_in_a_form_that_it_validates_by_itself():
    model = Defaults(a=[1], c=4, written=2)
    text, _ = codec_for(Defaults).encode_arguments((model,), {})
    assert Defaults.model_validate(plain(text)["x"]) == model


def test_a_model_that_could_always_be_stored_is_still_stored_by_alias():
    text, _ = codec_for(Defaults).encode_arguments((Defaults(B=3),), {})
    assert plain(text) == {"x": {"read": 0, "W": 0, "chosen": 0, "B": 3}}


@pytest.mark.parametrize(
    ("hint", "value"),
    [(Tree, [[1]]), (Json, [["a"]]), (Cat | Dog, {"name": "a"}), (int, numpy.float64(1.5))],
)
def test_a_value_that_does_not_fit_such_a_hint_is_refused(hint, value):
    with pytest.raises(InvalidArguments, match="argument 'x' of 'demo' unchanged"):
        round_trip(hint, value)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is new in Python 3.12")
def test_a_type_statement_may_name_itself():
    scope = {"date": date}
    exec("type Tree[T] = T | list[Tree[T]] | dict[str, Tree[T]]", scope)
    value = {"a": [DAY, {"b": [DAY]}]}
    assert round_trip(scope["Tree"][date], value) == value


class Base(DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customers"
    id: Mapped[int] = mapped_column(primary_key=True)


@dataclass
class Letter:
    to: Any


def test_a_mapped_object_is_refused_in_favour_of_its_primary_key():
    def greet(anything=None, customer: Customer | None = None, letter: Letter | None = None): ...

    codec, row = Codec(greet, "greet"), Customer(id=1)
    for given in ({"anything": [row]}, {"customer": row}, {"letter": Letter(row)}):
        with pytest.raises(InvalidArguments, match=r"`Customer`.*Pass its primary key"):
            codec.encode_arguments((), given)
    with pytest.raises(InvalidArguments, match="a list of their primary keys"):
        codec.encode_arguments((Session().query(Customer),), {})
    with pytest.raises(InvalidArguments, match="Return its primary key"):
        codec.encode_result(row)
