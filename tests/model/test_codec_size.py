"""A huge value is refused before it is encoded."""

import tracemalloc
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer

from litequeue import InvalidArguments
from litequeue.model.codec.calls import Codec

MIB = 1 << 20


@dataclass
class Box:
    item: Any


class Page(BaseModel):
    lines: list[str]


def echo(x): ...


HUGE = {
    "text": lambda: "x" * 50 * MIB,
    "repeated text": lambda: ["x" * 10**6] * 50,
    "keys": lambda: [{"k" * 10**6: 1}] * 50,
    "bytes": lambda: (b"x" * 10**6,) * 50,
    "paths": lambda: [Path("x" * 10**6)] * 50,
    "integers": lambda: [10**4000] * 12_000,
    "decimals": lambda: [Decimal("1" * 10**5)] * 500,
    "table": lambda: [[0] * 5000] * 5000,
    "dataclass": lambda: Box([Box("x" * 10**6)] * 50),
    "model": lambda: Page(lines=["x" * 10**6] * 50),
}


@pytest.mark.parametrize("kind", HUGE)
def test_a_huge_value_is_refused_in_little_memory(kind):
    codec, value = Codec(echo, "echo", MIB), HUGE[kind]()
    codec.encode_arguments(("a known shape",), {})
    tracemalloc.start()
    try:
        for encode in (
            lambda: codec.encode_arguments((value,), {}),
            lambda: codec.encode_result(value),
        ):
            with pytest.raises(InvalidArguments, match="max_payload is 1,048,576"):
                encode()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 10 * MIB


@pytest.mark.parametrize("value", [[0] * (MIB // 2 - 1), "x" * (MIB - 2)], ids=["list", "text"])
def test_a_value_that_just_fits_is_stored(value):
    assert MIB - 1 <= len(Codec(echo, "echo", MIB).encode_result(value)) <= MIB


def test_a_model_may_hold_more_than_it_writes():
    class Blank(BaseModel):
        text: Annotated[str, PlainSerializer(len), BeforeValidator(lambda n: " " * n)]
        cache: str = Field("x" * 20 * MIB, exclude=True)

    def function(x: Blank): ...

    text, _ = Codec(function, "f", MIB).encode_arguments((Blank(text=2 * MIB),), {})
    assert text == f'{{"x":{{"text":{2 * MIB}}}}}'
