"""Teaches msgspec the types that it does not know: paths, jobs, Pydantic models and subclasses."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date, time, timedelta
from itertools import chain, islice
from numbers import Integral
from pathlib import Path, PurePath
from typing import Any, get_args, get_origin

import msgspec

from litequeue.model.codec import hints
from litequeue.model.codec.equality import fields_of, is_pydantic_model

_SUBCLASSED: tuple[type, ...] = (str, int, float, bytes)
_NUMPY_SCALARS = ("integer", "floating", "bool_")
_SURROGATE = re.compile("[\ud800-\udfff]")


class JobHandle:
    """The base of `Job`, which is in a layer above. One is stored as its id."""

    __slots__ = ()
    id: int
    _location: str


#: Makes the `Job` with an id, in the database of the `LiteQueue` that a value is decoded for.
MakeHandle = Callable[[int], Any]

_make: ContextVar[MakeHandle | None] = ContextVar("litequeue_job_handles", default=None)


def _handle_from_id(job_id: int) -> Any:
    if (make := _make.get()) is None:
        raise TypeError("a `Job` cannot be stored here")
    return make(job_id)


class handles_made_by:
    """Enter it to decode. msgspec has no way to pass `make` down to our hook."""

    def __init__(self, make: MakeHandle | None) -> None:
        self._token = _make.set(make)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        _make.reset(self._token)


def _simplify(value: Any) -> Any:
    """Turn a value that msgspec does not know into one that it does."""
    if isinstance(value, PurePath):
        # An undecodable file name holds lone surrogates, which JSON text cannot.
        return {"bytes": os.fsencode(value)} if _SURROGATE.search(str(value)) else str(value)
    if isinstance(value, JobHandle):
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
        return _as_input(value)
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
    if isinstance(origin, type) and issubclass(origin, JobHandle):
        return _handle_from_id(msgspec.convert(stored, int))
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
        dumps = msgspec.json.decode(_dump(value)), _as_input(value)
        return any(isinstance(dump, dict) and dump.keys() == self.stored.keys() for dump in dumps)


def convert(hint: Any, stored: Any) -> Any:
    return msgspec.convert(stored, hint, str_keys=True, dec_hook=rebuild)


def _dump(model: Any) -> msgspec.Raw:
    return msgspec.Raw(model.model_dump_json(by_alias=True, round_trip=True, warnings=False))


def _validate(kind: Any, stored: Any) -> Any:
    # From JSON, since a strict model takes a string for a date or a UUID only there.
    return kind.model_validate_json(to_json(stored))


def _as_input(model: Any) -> Any:
    """A model as plain JSON values, under the names that it reads and not those that it writes."""
    dump = model.model_dump_json(by_alias=False, round_trip=True, warnings=False)
    return _rename(model, msgspec.json.decode(dump))


def _rename(value: Any, dump: Any) -> Any:
    """Walks a value and its dump side by side. A serializer's own shapes are left as they are."""
    if getattr(type(value), "__pydantic_root_model__", False):
        return _rename(value.root, dump)
    if isinstance(dump, list) and isinstance(value, list | tuple | set | frozenset):
        return list(map(_rename, value, dump)) if len(value) == len(dump) else dump
    if not isinstance(dump, dict):
        return dump
    if isinstance(value, dict) and len(value) == len(dump):
        return dict(zip(dump, map(_rename, value.values(), dump.values()), strict=True))
    fields = dict(fields_of(value) or ())
    renamed: dict[str, Any] = {}
    for name, part in dump.items():
        _put(renamed, _path(type(value), name), _rename(fields.get(name), part))
    return renamed


def _path(kind: Any, name: str) -> list[str | int]:
    """The keys and indexes at which a class looks for a field."""
    if not is_pydantic_model(kind) or not kind.model_config.get("validate_by_alias", True):
        return [name]
    alias = getattr(kind.model_fields.get(name), "validation_alias", None) or name
    first = getattr(alias, "choices", [alias])[0]
    return getattr(first, "path", [first])


def _put(holder: Any, path: list[str | int], part: Any) -> Any:
    if not path:
        return part
    step, *rest = path
    if isinstance(step, str):
        holder = {} if holder is None else holder
        holder[step] = _put(holder.get(step), rest, part)
    else:
        holder = holder or []
        holder += [None] * (max(step + 1, -step) - len(holder))
        holder[step] = _put(holder[step], rest, part)
    return holder


def _is_numpy_scalar(kind: type) -> bool:
    if (numpy := sys.modules.get("numpy")) is None:
        return False
    # While another thread is still importing it, it may lack these classes.
    return any(getattr(numpy, name, None) in kind.__mro__ for name in _NUMPY_SCALARS)


# What to say about an ORM's objects, which no hint can make storable.

_MOST_PARTS = 10_000


def orm_advice(value: object, verb: str) -> str | None:
    """The way out, if a refused value is or holds one. `verb` is such as "Pass" or "Return"."""
    parts = [value]
    for part in parts:  # It grows as we go.
        name = part.__class__.__name__  # Not `type`, as Django's `request.user` is a proxy.
        if _is(part, "django.db.models", "Model") or hasattr(type(part), "_sa_class_manager"):
            return (
                f"`{name}` is a row of a database, which may change before it is read. "
                f"{verb} its primary key, and load the row where it is needed."
            )
        if _is(part, "django.db.models", "QuerySet", "Manager") or _is(
            part, "sqlalchemy.orm", "Query"
        ):
            return (
                f"`{name}` stands for rows of a database, which may change before they are read. "
                f"{verb} a list of their primary keys, and load the rows where they are needed."
            )
        parts += islice(_parts_of(part), _MOST_PARTS - len(parts))
    return None


def _is(value: object, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return isinstance(value, tuple(getattr(loaded, name, ()) for name in classes))


def _parts_of(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        return chain(value, value.values())
    if isinstance(value, list | tuple | set | frozenset):
        return value
    return [part for _, part in fields_of(value) or ()]
