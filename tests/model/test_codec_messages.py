import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest

from litequeue import InvalidArguments, Job
from litequeue.model.codec import calls, messages
from litequeue.model.codec.messages import MessageType

EVE = datetime(2026, 3, 28, 12, tzinfo=ZoneInfo("Europe/Berlin"))
NAN = float("nan")


@dataclass
class Reading:
    value: float


def encode(value):
    return messages.encode("The message 'reading'", value, 1000, None)


@pytest.mark.parametrize("value", [NAN, [NAN], {"a": (float("inf"),)}, [Reading(NAN)]], ids=repr)
def test_a_number_that_would_become_null_is_refused_wherever_it_is(value):
    with pytest.raises(InvalidArguments, match="The message 'reading' cannot be stored"):
        encode(value)


def test_none_is_kept_beside_values_of_any_type():
    text = encode([None, 1.5, {Path("a"): Path("b")}])
    assert calls.plain(text) == [None, 1.5, {"a": "b"}]


class Cat(pydantic.BaseModel):
    name: str
    age: int = 0
    mood: Literal["calm", "wild"] = "calm"


class Dog(Cat):
    pass


@pytest.mark.parametrize(
    ("value", "hint", "expected"),
    [
        (EVE, datetime, EVE),
        (EVE, Any, EVE),
        (EVE, str, EVE.isoformat()),
        ({"at": EVE, 1: (2,)}, dict, {"at": EVE, 1: (2,)}),
        ((1, 2), Sequence[int], (1, 2)),
        ((1, 2), list[int], [1, 2]),
        (Dog(name="a"), Cat | Dog, Dog(name="a")),
        ([Dog(name="a"), Cat(name="a")], list[Cat | Dog], [Dog(name="a"), Cat(name="a")]),
        (Dog(name="a"), Cat, Cat(name="a")),
        (Reading(1.5), dict, {"value": 1.5}),
    ],
)
def test_a_message_keeps_the_details_that_fit_its_receivers_type(value, hint, expected):
    assert repr(MessageType(hint, None).decode(encode(value))) == repr(expected)


def test_a_message_keeps_which_fields_were_set():
    [cat] = MessageType(list[Cat], None).decode(encode([Cat(name="a", age=0)]))
    assert cat.model_fields_set == {"name", "age"}


def test_a_value_in_place_of_a_type_is_refused_in_the_name_of_the_call():
    with pytest.raises(TypeError, match=r"last_checkpoint cannot take this type.*as bool\.$"):
        MessageType(0, None, call="last_checkpoint")


@dataclass
class Tree:
    name: str
    branches: "list[Tree]" = field(default_factory=list)


class Tagged(msgspec.Struct, tag=True):
    name: str


class Row(TypedDict):
    age: Annotated[int, msgspec.Meta(ge=0)]


class Point(NamedTuple):
    x: int
    y: int = 0


class Lenient(pydantic.BaseModel):
    name: str

    @pydantic.model_validator(mode="before")
    @classmethod
    def from_anything(cls, value):
        return {"name": str(value)}


class Aliased(pydantic.BaseModel, populate_by_name=True):
    title: str = pydantic.Field(alias="name")


T = TypeVar("T")


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Caseless(enum.Enum):
    YES = "yes"

    @classmethod
    def _missing_(cls, value):
        return cls.YES if value == "YES" else None


Answer, Mode = enum.Enum("Answer", {"YES": "yes"}), enum.Flag("Mode", "R W")
HINTS = [
    *(None, bool, int, float, str, bytes, Decimal, datetime, UUID, Path, Job, Job[int]),
    *(Answer, Caseless, Mode, Literal["yes", 1], int | None, Annotated[int, []]),
    *(set[int], Sequence[str], tuple[int, int], tuple[()], dict[int, bool], list, dict),
    *(Tree, Tagged, Row, Point, Cat, Cat | Dog | None, Lenient, Aliased, Reading | list[int]),
]
VALUES = [
    *(None, True, 1, 3, 1.5, "yes", "YES", "1", b"a", EVE, UUID(int=1), [], [1], [1, 1], ["a"], {}),
    *({1: True}, {"name": "a"}, {"title": "a"}, {"name": "a", "age": "3"}, {"age": 0}),
    *({"name": "a", "branches": [{"name": "b", "more": 1}]}, {"value": 1}, {"bytes": "YQ=="}),
]


@pytest.mark.parametrize("hint", HINTS, ids=str)
def test_a_schema_takes_all_that_its_type_takes(hint):
    typed = MessageType(hint, lambda number: Job.__new__(Job))
    taken = [text for text in map(encode, VALUES) if typed.misfit(text) is None]
    assert taken
    assert not any(messages.misfit_for_schema(typed.json_schema(), text) for text in taken)


@pytest.mark.parametrize(
    ("hint", "name", "value", "cause"),
    [
        (bool, "bool", "yes", "Expected `bool`, got `str`"),
        (int, "int", True, "Expected `int`, got `bool`"),
        (None, "None", 1, "Expected `None`, got `int`"),
        (int | None, "int | None", "a", "Expected `int | None`, got `str`"),
        (datetime, "datetime", "soon", "Invalid RFC3339 encoded datetime"),
        (Answer, "Answer", "no", 'Expected one of "yes"'),
        (tuple[int, str], "tuple[int, str]", [1], "Expected `tuple[int, str]`, got a list of 1"),
        (Row, "Row", {"age": -1}, "Expected `int` with the minimum 0 - at `$.age`"),
        (list[Tree], "list[Tree]", [{"name": 1}], "Expected `str`, got `int` - at `$[0].name`"),
        (Page[int], "Page[int]", {}, "Expected `Page[int]`, which needs the field `items`"),
        (Cat | None, "Cat | None", {}, "Expected `Cat`, which needs the field `name`"),
        (Cat, "Cat", {"name": "a", "mood": 1}, 'Expected one of "calm", "wild" - at `$.mood`'),
    ],
)
def test_a_schema_names_its_type_and_says_why_a_message_cannot_fit(hint, name, value, cause):
    schema = MessageType(hint, None).json_schema()
    assert messages.type_name(schema) == name
    assert messages.misfit_for_schema(schema, encode(value)) == cause


def test_a_type_that_takes_anything_has_no_schema():
    assert MessageType(Any, None).json_schema() is MessageType(object, None).json_schema() is None
