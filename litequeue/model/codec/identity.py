"""Short digests by which a later handler run of a workflow knows a call or an item again.

They are stored, so they must be the same in every process and release. `equality.digest` cannot
serve: it is for values that have been through JSON, and its spelling is fixed by the fingerprints
of `unique_for`. These take any live object, even one that contains itself, and never raise.
"""

import dataclasses
import functools
import operator
import os
import time
from collections import abc, deque
from collections.abc import Callable, Iterable
from decimal import Decimal
from enum import Enum
from hashlib import blake2b
from numbers import Integral, Real
from pathlib import PurePath
from types import MappingProxyType
from typing import Any
from uuid import UUID

from litequeue.model.codec import equality
from litequeue.model.codec.hooks import JobHandle
from litequeue.model.codec.typed_json import MAX_DEPTH

# A call's arguments may contain themselves, and are followed round no further than this.
_LEVELS_OF_A_CALL = 20
_SHORT_TEXT, _SHORT_INT = 200, 1 << 64
_ROWS = {("sqlite3", "Row"), ("sqlalchemy.engine.row", "Row")}
_ORDERED: Any = (list, tuple, deque, type({}.values()))
_UNORDERED: Any = (set, frozenset, type({}.keys()), type({}.items()))


def of_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """Of what tells one piece of work from another: text, bytes, integers, UUIDs, paths and enums.

    All else counts as nothing, as it may differ between handler runs of the same work.
    """
    # The general way gives the same digest for these, and makes a loop of steps a tenth slower.
    if not kwargs and len(args) == 1 and type(only := args[0]) is int and abs(only) < _SHORT_INT:
        return _digest(f"{only},")
    speller = _Speller(whole=False)
    parts = speller.each(args, _LEVELS_OF_A_CALL)
    parts += speller.named(kwargs.items(), _LEVELS_OF_A_CALL)
    return _digest(",".join([*parts, ""]))


def of_items(items: list[Any]) -> str:
    """Of what `of_call` counts, whatever the order of the items."""
    return _digest(",".join(sorted(_Speller(whole=False).each(items, _LEVELS_OF_A_CALL))))


def of_value(value: Any) -> str:
    """Of the whole of a value that a task can take. Equal values share it, but not True and 1."""
    return _digest(_Speller(whole=True).spell(value, MAX_DEPTH + 1))


def _digest(data: str | bytes) -> str:
    data = data.encode(errors="surrogatepass") if isinstance(data, str) else data
    return blake2b(data, digest_size=8).hexdigest()


class _Speller:
    """Makes a short text of a value. That of a value which counts as nothing is empty."""

    __slots__ = ("_known", "_whole")

    def __init__(self, whole: bool) -> None:
        self._whole = whole
        #: By id and level, so that a part which is repeated is spelled once. Each entry holds its
        #: value, or another could take the id.
        self._known: dict[tuple[int, int], tuple[str, Any]] = {}

    def spell(self, value: Any, levels: int) -> str:
        kind: Any = type(value)
        if kind is int:
            return str(value) if -_SHORT_INT < value < _SHORT_INT else _digest(hex(value))
        if kind is str and len(value) <= _SHORT_TEXT:
            return ascii(value)
        if (known := self._known.get(key := (id(value), levels))) is not None:
            return known[0]
        try:
            if levels == 0 or (method := _method_for(kind, self._whole)) is None:
                return ""
            text = method(self, value, levels - 1)
        except Exception:  # A field may be a property, and another thread may change a dict.
            return ""
        self._known[key] = text, value
        return text

    def each(self, values: Iterable[Any], levels: int) -> list[str]:
        return [text for value in values if (text := self.spell(value, levels))]

    def named(self, fields: Iterable[tuple[str, Any]], levels: int) -> list[str]:
        return sorted(f"{name}={text}" for name, v in fields if (text := self.spell(v, levels)))

    def _enclose(self, mark: str, parts: list[str]) -> str:
        return mark + _digest(",".join(parts)) if parts or self._whole else ""

    def ordered(self, value: Any, levels: int) -> str:
        return self._enclose("[", self.each(value, levels))

    def unordered(self, value: Any, levels: int) -> str:
        return self._enclose("<", sorted(self.each(value, levels)))

    def mapping(self, value: Any, levels: int) -> str:
        pairs = (f"{self.spell(k, levels)}:{self.spell(v, levels)}" for k, v in value.items())
        return self._enclose("{", sorted(pair for pair in pairs if pair != ":"))

    def record(self, value: Any, levels: int) -> str:
        kind: Any = type(value)
        fields = equality.fields_of(value) or []
        if equality.is_pydantic_model(kind):
            fields += (value.__pydantic_extra__ or {}).items()
        if self._whole:
            return self._enclose(f"{kind.__name__}(", self.named(fields, levels))
        live = _uncompared_fields(kind)
        lasting = [(name, part) for name, part in fields if name[:1] != "_" and name not in live]
        return self._enclose("(", self.named(lasting, levels))

    def text(self, value: Any, levels: int) -> str:
        text = str.__str__(value) if isinstance(value, str) else str(value)
        return ascii(text) if len(text) <= _SHORT_TEXT else "'" + _digest(text)

    def binary(self, value: Any, levels: int) -> str:
        return "b" + _digest(bytes(value))

    def integer(self, value: Any, levels: int) -> str:
        return self.spell(int(operator.index(value)), levels)

    def member(self, value: Enum, levels: int) -> str:
        # A flag made of several has no name of its own.
        return f".{value.name or self.spell(value.value, 1)}"

    def path(self, value: Any, levels: int) -> str:
        return "/" + self.spell(os.fspath(value), 1)

    def uuid(self, value: UUID, levels: int) -> str:
        return "u" + value.hex

    def job(self, value: JobHandle, levels: int) -> str:
        return str(value.id)

    def span(self, value: range, levels: int) -> str:
        return repr(value)

    def number(self, value: Any, levels: int) -> str:
        number = value if isinstance(value, Decimal) else Decimal.from_float(float(value))
        if number.is_finite() and number.adjusted() < 400 and number == int(number):
            return self.spell(int(number), levels)
        return equality.spell_number(number)

    def constant(self, value: bool | None, levels: int) -> str:
        return str(value)

    def other(self, value: Any, levels: int) -> str:
        if hasattr(value, "casefold"):  # A lazy translation.
            return self.text(value, levels)
        kind: Any = type(value)
        if kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__:
            return str(kind.__name__)  # All that it would show is its address.
        return equality.digest(value)


_Method = Callable[[_Speller, Any, int], str]
_METHODS: tuple[tuple[Any, _Method], ...] = (
    (str, _Speller.text),
    (Integral, _Speller.integer),
    (Enum, _Speller.member),
    ((bytes, bytearray, memoryview), _Speller.binary),
    (UUID, _Speller.uuid),
    ((PurePath, os.DirEntry), _Speller.path),
    (JobHandle, _Speller.job),
    (range, _Speller.span),
    ((dict, MappingProxyType), _Speller.mapping),
    (_ORDERED, _Speller.ordered),
    (_UNORDERED, _Speller.unordered),
)


@functools.lru_cache(maxsize=1024)
def _method_for(kind: Any, whole: bool) -> _Method | None:
    """By the class alone: to ask a lazy object what it is would make it load."""
    if kind is bool or kind is type(None):
        return _Speller.constant if whole else None
    # An ORM's class may also be a dataclass or a model, and to read a field of it may run a query.
    is_live = hasattr(kind, "__mapper__") or issubclass(kind, abc.Iterator | time.struct_time)
    if is_live and not whole:
        return None
    for bases, method in _METHODS:
        if issubclass(kind, bases):
            return method
    if (kind.__module__, kind.__name__) in _ROWS:
        return _Speller.ordered
    if equality.field_names(kind) is not None:
        return _Speller.record
    if not whole:
        return None
    return _Speller.number if issubclass(kind, Real | Decimal) else _Speller.other


@functools.lru_cache(maxsize=1024)
def _uncompared_fields(kind: Any) -> frozenset[str]:
    if dataclasses.is_dataclass(kind):
        return frozenset(field.name for field in dataclasses.fields(kind) if not field.compare)
    if equality.is_pydantic_model(kind):
        return frozenset(name for name, field in kind.model_fields.items() if field.exclude)
    return frozenset(field.name for field in getattr(kind, "__attrs_attrs__", ()) if not field.eq)
