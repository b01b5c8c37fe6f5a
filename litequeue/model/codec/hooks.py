"""Teaches msgspec the types that it does not know."""

import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time, timedelta
from numbers import Integral
from pathlib import Path, PurePath
from typing import Any, get_args, get_origin

import msgspec

from litequeue.model.codec import hints, job_handles
from litequeue.model.codec.aliases import as_input
from litequeue.model.codec.equality import is_pydantic_model

_SUBCLASSED: tuple[type, ...] = (str, int, float, bytes)
_NUMPY_SCALARS = ("integer", "floating", "bool_")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _simplify(value: Any) -> Any:
    """Turn a value that msgspec does not know into one that it does."""
    if isinstance(value, PurePath):
        # An undecodable file name holds lone surrogates, which JSON text cannot.
        return {"bytes": os.fsencode(value)} if _SURROGATE.search(str(value)) else str(value)
    if isinstance(value, job_handles.JobHandle):
        return value.id
    if is_pydantic_model(type(value)):
        return _dump(value)
    # Subclasses of what msgspec knows only exactly, freezegun's among them.
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, str):
        return str.__str__(value)  # Its content, whatever its own `__str__` shows.
    for base in _SUBCLASSED:
        if isinstance(value, base):
            return base(value)
    raise TypeError(f"`{type(value).__name__}` has no JSON form")


def _simplify_loosely(value: Any) -> Any:
    """`_simplify`, also for a model with one-way aliases, and what acts as a number or string."""
    kind: Any = type(value)
    if is_pydantic_model(kind):
        return as_input(value)
    if _is_numpy_scalar(kind):
        return value.item()
    if isinstance(value, Integral):
        return int(value)
    if not isinstance(value, str) and hasattr(value, "casefold"):  # A lazy translation.
        return str(value)
    return _simplify(value)


#: Encodes without any check that the value would come back.
to_json = msgspec.json.Encoder(enc_hook=_simplify).encode
to_json_loosely = msgspec.json.Encoder(enc_hook=_simplify_loosely).encode


def rebuild(kind: Any, stored: Any) -> Any:
    """Build a value of a type that msgspec does not know out of plain JSON values."""
    if kind is object:
        return stored
    origin = get_origin(kind) or kind
    if isinstance(origin, type) and issubclass(origin, job_handles.JobHandle):
        return job_handles.from_id(msgspec.convert(stored, int))
    if origin is os.PathLike:
        kind = Path
    if isinstance(kind, type):
        if issubclass(kind, PurePath):
            if isinstance(stored, dict):
                return kind(os.fsdecode(msgspec.convert(stored.get("bytes"), bytes)))
            return kind(msgspec.convert(stored, str))
        if is_pydantic_model(kind):
            return _validate(kind, stored)
        if isinstance(kind, hints.Recursion):
            return convert(kind.hint, stored)
        if isinstance(kind, hints.ModelUnion):
            return Undecided(kind.members, stored)
        if (real := hints.real_class(kind)) is not kind:  # In the fields of a class.
            return msgspec.convert(stored, real)
        for base in _SUBCLASSED:
            if issubclass(kind, base):
                return kind(msgspec.convert(stored, base))
        if _is_numpy_scalar(kind):
            return kind(msgspec.convert(stored, bool | int | float))
    if origin in hints.ITERABLES:  # In the fields of a class.
        return convert(list[get_args(kind) or Any], stored)  # type: ignore[misc]
    raise TypeError(f"the hint `{getattr(kind, '__name__', kind)}` cannot be rebuilt from JSON")


@dataclass(frozen=True, eq=False)
class Undecided:
    """Plain JSON values that are yet to become one of the `members` of a union."""

    members: tuple[Any, ...]
    stored: Any

    def decide(self, model: str | None) -> Any:
        """The model of this name. Without one, the first member that has the stored fields."""
        for member in self.members:
            if hints.is_model(member) and member.__qualname__ == model:
                return _validate(member, self.stored)
        fitting = []
        for member in self.members:
            with suppress(msgspec.ValidationError):
                fitting.append(convert(member, self.stored))
        if not fitting:
            raise TypeError("it is none of the union's members")
        return next(filter(self._has_stored_fields, fitting), fitting[0])

    def _has_stored_fields(self, value: Any) -> bool:
        if not (is_pydantic_model(type(value)) and isinstance(self.stored, dict)):
            return True
        dumps = msgspec.json.decode(_dump(value)), as_input(value)
        return any(isinstance(dump, dict) and dump.keys() == self.stored.keys() for dump in dumps)


def convert(hint: Any, stored: Any) -> Any:
    return msgspec.convert(stored, hint, str_keys=True, dec_hook=rebuild)


def _dump(model: Any) -> msgspec.Raw:
    return msgspec.Raw(model.model_dump_json(by_alias=True, round_trip=True, warnings=False))


def _validate(kind: Any, stored: Any) -> Any:
    # From JSON, since a strict model takes a string for a date or a UUID only there.
    return kind.model_validate_json(to_json(stored))


def _is_numpy_scalar(kind: type) -> bool:
    if (numpy := sys.modules.get("numpy")) is None:
        return False
    # While another thread is still importing it, it may lack these classes.
    return any(getattr(numpy, name, None) in kind.__mro__ for name in _NUMPY_SCALARS)
