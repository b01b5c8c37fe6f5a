from dataclasses import dataclass
from pathlib import Path

import pytest

from litequeue import InvalidArguments
from litequeue.model.codec import messages

NAN = float("nan")


@dataclass
class Reading:
    value: float


def encode(value):
    return messages.encode("reading", value, 1000, None)


@pytest.mark.parametrize("value", [NAN, [NAN], {"a": (float("inf"),)}, [Reading(NAN)]], ids=repr)
def test_a_number_that_would_become_null_is_refused_wherever_it_is(value):
    with pytest.raises(InvalidArguments, match="The message 'reading' cannot be stored"):
        encode(value)


def test_none_is_kept_beside_values_of_any_type():
    assert encode([None, 1.5, {Path("a"): Path("b")}]) == '[null,1.5,{"a":"b"}]'
