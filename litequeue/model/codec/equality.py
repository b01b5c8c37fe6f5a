"""When two values count as equal: for the round-trip check, and for uniqueness digests."""

import dataclasses
import functools
import hashlib
import json
import math
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

import msgspec

SCALARS = frozenset({str, int, float, bool, type(None)})


class _Record(msgspec.Struct, frozen=True):
    """An object by its fields. Its own `==` may skip some of them, or compare identity."""

    kind: type
    fields: tuple[tuple[str, Any], ...]


class _Instant(msgspec.Struct, frozen=True):
    """An aware datetime. In a fold or a gap, `==` calls it unequal to that of any other zone."""

    wall: datetime
    offset: timedelta


def is_pydantic_model(kind: type) -> bool:
    # Whoever holds a model has imported Pydantic, so we never need to. While another thread is
    # still importing it, the module may lack the class, and then there are no models yet.
    pydantic = sys.modules.get("pydantic.main")
    # `issubclass` would go through the slow checks of an abstract class.
    return pydantic is not None and getattr(pydantic, "BaseModel", None) in kind.__mro__


def difference(value: Any, copy: Any) -> str | None:
    """Say where and how `copy` differs from `value`, by types alone: values may be secret."""
    value, copy = _comparable(value), _comparable(copy)
    if value == copy:
        return None
    path = "$"
    while (step := _first_unequal_part(value, copy)) is not None:
        label, value, copy = step
        path += label
    where = "" if path == "$" else f" - at `{path}`"
    before, after = _kind(value), _kind(copy)
    if isinstance(value, float) and not math.isfinite(value):
        return f"JSON has no `{value}`{where}"
    if before is not after and repr(before) == repr(after):
        return (
            f"the class `{before.__name__}` has been defined twice, as by a reload or a notebook's "
            f"cell, and the value is not of the one in the hint{where}. Declare the task again, "
            "and make the value again, after the class"
        )
    if before is not after:
        return f"`{before.__name__}` would come back as `{after.__name__}`{where}"
    if isinstance(value, dict):
        return f"the `dict` would come back with other keys{where}"
    return f"the `{before.__name__}` would come back with another value{where}"


def digest(value: Any) -> str:
    """A hex digest that equal values share in every process. `True` is kept apart from `1`."""
    return hashlib.sha256(_spell(_comparable(value)).encode()).hexdigest()


def _comparable(value: Any) -> Any:
    """Rebuild a value out of parts whose `==` can be trusted."""
    if type(value) in SCALARS:
        return value
    if (fields := _fields(value)) is not None:
        return _Record(type(value), tuple([(name, _comparable(part)) for name, part in fields]))
    if isinstance(value, dict):
        return {_comparable(key): _comparable(part) for key, part in value.items()}
    for container in (list, tuple):
        if isinstance(value, container):
            return container(map(_comparable, value))
    if isinstance(value, set | frozenset):
        return frozenset(map(_comparable, value))
    if isinstance(value, datetime) and (offset := value.utcoffset()) is not None:
        return _Instant(value.replace(tzinfo=None), offset)
    return value


def _fields(value: Any) -> list[tuple[str, Any]] | None:
    fields = fields_of(value)
    if fields is not None and is_pydantic_model(type(value)):
        others = {**(value.__pydantic_extra__ or {}), **(value.__pydantic_private__ or {})}
        return fields + sorted(others.items())
    return fields


def fields_of(value: Any) -> list[tuple[str, Any]] | None:
    """The declared fields of a model, dataclass, attrs class or struct. None for other values."""
    kind: Any = type(value)
    names = field_names(kind)
    return None if names is None else [(name, getattr(value, name, ...)) for name in names]


@functools.lru_cache(maxsize=1024)
def field_names(kind: Any) -> tuple[str, ...] | None:
    if is_pydantic_model(kind):
        return tuple(kind.model_fields)
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    if hasattr(kind, "__attrs_attrs__"):
        return tuple(field.name for field in kind.__attrs_attrs__)
    return getattr(kind, "__struct_fields__", None)


def _kind(value: Any) -> type:
    if isinstance(value, _Record):
        return value.kind
    return {_Instant: datetime, frozenset: set}.get(type(value), type(value))


def _first_unequal_part(value: Any, copy: Any) -> tuple[str, Any, Any] | None:
    if _kind(value) is not _kind(copy):
        return None
    if isinstance(value, _Record):
        others = dict(copy.fields)
        parts = ((f".{name}", part, others.get(name, ...)) for name, part in value.fields)
    elif isinstance(value, dict) and value.keys() == copy.keys():
        parts = ((f"[{key!r:.40}]", part, copy[key]) for key, part in value.items())
    elif isinstance(value, list | tuple):
        parts = ((f"[{at}]", *pair) for at, pair in enumerate(zip(value, copy, strict=False)))
    else:
        return None
    return next((part for part in parts if part[1] != part[2]), None)


def _spell(value: Any) -> str:
    """The one text of a comparable value. Digests are stored, so this must not change."""
    match value:
        case Enum():
            return _spell(_comparable(value.value))
        case None | bool() | str():
            return json.dumps(value)
        case int() | float():
            return spell_number(Decimal.from_float(value))
        case Decimal():
            return spell_number(value)
        case _Record():
            # Without the module, which is `__main__` in one process and not in the next.
            return value.kind.__name__ + _spell(dict(value.fields))
        case dict():
            return "{" + ",".join(sorted(map(_spell, value.items()))) + "}"
        case frozenset():
            return "<" + ",".join(sorted(map(_spell, value))) + ">"
        case list() | tuple():
            return "[" + ",".join(map(_spell, value)) + "]"
        case _Instant():
            return f"@{value.wall - datetime.min - value.offset}"
        case date() | time():
            return json.dumps(value.isoformat())
        case bytes() | bytearray() | memoryview():
            return json.dumps(value.hex())
    # Pydantic's secrets all print as the same asterisks.
    reveal = getattr(value, "get_secret_value", None)
    return json.dumps(str(reveal() if reveal else value))


def spell_number(number: Decimal) -> str:
    # `Decimal.normalize` would round to the precision of the caller's context.
    sign, digits, exponent = number.as_tuple()
    if not isinstance(exponent, int):
        return str(number)
    significant = "".join(map(str, digits)).rstrip("0")
    if not significant:
        return "0"
    return f"{'-' * sign}{significant}e{exponent + len(digits) - len(significant)}"
