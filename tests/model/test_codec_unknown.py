"""Stored arguments that have more than the function or its classes know."""

from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, TypedDict

import msgspec
import pydantic
import pytest
from pydantic.alias_generators import to_camel

from litequeue import InvalidArguments
from litequeue.model.codec.calls import Codec


@dataclass
class Line:
    sku: str
    parts: "list[Line]" = field(default_factory=list)


class Row(TypedDict):
    sku: str


class Point(NamedTuple):
    x: int


class Cat(msgspec.Struct, tag=True, rename="upper"):
    lives: int


class Dog(msgspec.Struct, tag=True):
    tricks: int


class Model(pydantic.BaseModel):
    sku: str = pydantic.Field(alias="SKU")
    line: Line | None = None


class Other(pydantic.BaseModel):
    size: int


class Open(pydantic.BaseModel, extra="allow"):
    sku: str


class Reshaped(pydantic.BaseModel):
    sku: str

    @pydantic.model_serializer
    def write(self):
        return {"code": self.sku}

    @pydantic.model_validator(mode="before")
    @classmethod
    def read(cls, value):
        return {"sku": value["code"]}


@dataclass
class Box:
    box_size: int


class Camel(pydantic.BaseModel, alias_generator=to_camel):
    boxes: Annotated[list[Box | Line], pydantic.AfterValidator(list)]


class Renamed(pydantic.BaseModel):
    code: str = pydantic.Field(validation_alias=pydantic.AliasChoices("code", "sku"))


class Wider(Other):
    gift: bool = False


def codec_and_text(hint, stored):
    def function(value): ...

    function.__annotations__["value"] = hint
    return Codec(function, "task"), msgspec.json.encode({"value": stored}).decode()


def unknown_part(hint, stored):
    codec, text = codec_and_text(hint, stored)
    return codec.unknown_part(text)


@pytest.mark.parametrize(
    ("hint", "stored"),
    [
        (Line, {"sku": "a", "gift": True}),
        (Line, {"gift": "sku was renamed"}),
        (Line, {"sku": "a", "parts": [{"sku": "b"}, {"sku": "c", "gift": True}]}),
        (dict[str, tuple[Line, ...]] | None, {"k": [{"sku": "a", "gift": True}]}),
        (Annotated[tuple[int, Row], "note"], [1, {"sku": "a", "gift": True}]),
        (Cat | Dog, {"type": "Dog", "tricks": 1, "gift": True}),
        (Model, {"SKU": "a", "gift": True}),
        (list[Model], [{"SKU": "a", "line": {"sku": "a", "gift": True}}]),
        (Model | Other, {"size": 1, "gift": True}),
        (pydantic.RootModel[list[Other]], [{"size": 1, "gift": True}]),
        (list[Other] | Model, [{"size": 1, "gift": True}]),
        (Reshaped, {"code": "a", "gift": True}),
        (Camel, {"boxes": [{"boxSize": 1}, {"sku": "a", "gift": True}]}),
    ],
)
def test_a_field_that_the_class_lacks_is_found_and_never_dropped(hint, stored):
    codec, text = codec_and_text(hint, stored)
    with pytest.raises(InvalidArguments, match=r"'value'.*(field 'gift'|missing required)"):
        codec.decode_arguments(text)
    assert unknown_part(hint, stored).startswith("the field")
    if hint != Model | Other:
        assert unknown_part(hint, stored) == "the field 'gift' in 'value'"


def test_a_field_is_not_dropped_for_being_that_of_another_member_of_the_union():
    codec, text = codec_and_text(Other | Wider, {"size": 1, "gift": True})
    assert codec.decode_arguments(text) == ((Wider(size=1, gift=True),), {})
    with pytest.raises(InvalidArguments, match="field 'gift'"):
        codec.decode_arguments(text, '{"details":{"value":{"model":"Other"}}}')


@pytest.mark.parametrize(
    ("hint", "stored"),
    [
        (Line, {"sku": "a"}),
        (Open, {"sku": "a", "gift": True}),
        (Reshaped, {"code": "a"}),
        (Camel, {"boxes": [{"boxSize": 1}, {"sku": "a"}]}),
        (Renamed | Other, {"sku": "a"}),
    ],
)
def test_a_job_runs_if_every_stored_field_is_read(hint, stored):
    codec, text = codec_and_text(hint, stored)
    [value], _ = codec.decode_arguments(text.replace(":", ": "))
    assert isinstance(value, hint)


def test_a_named_tuple_that_has_grown_is_found():
    assert unknown_part(Point, [1, 2]) == "the field 'Point[1]' in 'value'"


@pytest.mark.parametrize(
    ("hint", "stored"),
    [
        (Any, {"gift": True}),
        (dict[str, int], {"gift": 1}),
        (Line, {"sku": 5}),
        (Line, "no object"),
        (Cat | Dog, {"type": "Cat", "LIVES": 9}),
        (Model, {"SKU": "a", "line": None}),
        (Model | Other, {"size": 1}),
        (Open, {"sku": "a", "gift": True}),
        (Reshaped, {"code": "a"}),
        ("Undefined", {"gift": True}),
    ],
)
def test_nothing_else_counts(hint, stored):
    assert unknown_part(hint, stored) is None


def test_a_parameter_that_the_function_lacks_is_found():
    codec = Codec(lambda to, **more: None, "task")
    assert codec.unknown_part('{"to": 1, "cc": 2}') == "the parameter 'cc'"
    assert codec.unknown_part('{"to": 1, "more": {"cc": 2}}') is None
    assert codec.unknown_part("damaged") is None
