"""What the JSON of a value cannot say: finding it in the value, and putting it back in a copy.

A result, a message or a checkpoint is stored as one text: its JSON, and then its details, if it has
any, on a line of their own. The details of arguments are in the job's note.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from litequeue.model.codec import hooks
from litequeue.model.codec.equality import SCALARS, digest, fields_of, is_pydantic_model
from litequeue.model.codec.hints import Place, places_of_fields
from litequeue.model.errors import InvalidValue
from litequeue.model.zones import find_zone

_CONTAINERS: dict[str | None, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
#: What a value without a hint may be, beside JSON's own types. A subclass comes before its base.
_KINDS: dict[str | None, Any] = {
    **_CONTAINERS,
    "datetime": datetime,
    "date": date,
    "time": time,
    "timedelta": timedelta,
    "UUID": UUID,
    "Decimal": Decimal,
    "bytes": bytes,
    "Path": Path,
    "PurePosixPath": PurePosixPath,
    "PureWindowsPath": PureWindowsPath,
}
#: As the keys of an object, JSON makes text of these too.
_KINDS_OF_KEYS: dict[str | None, Any] = {"int": int, "float": float}


class Details(msgspec.Struct, omit_defaults=True):
    """The details of one value and of its parts. Its fields are a stored format."""

    zone: str | None = None
    #: The fields of a Pydantic model that were left at their defaults.
    unset: list[str] = []
    #: Which member of a union it is.
    model: str | None = None
    #: What it was, under a hint such as `Iterable` that decodes as a list.
    container: Literal["tuple", "set", "frozenset"] | None = None
    #: What it was, where it had no hint.
    kind: str | None = None
    #: By field name, by position, or by label.
    parts: "dict[str, Details]" = {}
    #: In place of `parts`, if they are all alike.
    each: "Details | None" = None
    #: Of a dict's keys, as a set.
    keys: "Details | None" = None

    def at(self, position: int) -> "Details | None":
        return self.each or self.parts.get(str(position))

    def of(self, key: Any) -> "Details | None":
        if not self.parts:
            return self.each
        return self.parts.get(_label(key)) or self.parts.get(_label_from_json(key))


_NONE = Details()
_decode = msgspec.json.Decoder(Details).decode
_check_json = msgspec.json.Decoder(msgspec.Raw).decode


def join(data: bytes, details: Details | None) -> str:
    """The stored text of a value."""
    return (data if details is None else data + b"\n" + msgspec.json.encode(details)).decode()


def split(text: str) -> tuple[str, Details | None]:
    """The JSON and the details in a stored text."""
    if "\n" not in text:
        return text, None
    # A `msgspec.Raw` may have line breaks of its own. But if JSON has several lines, its last is
    # never a whole value, as it closes what an earlier one opened.
    data, _, last = text.rpartition("\n")
    try:
        _check_json(last)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return text, None
    try:
        return (data, _decode(last)) if data.strip() else (text, None)
    except msgspec.ValidationError:
        return data, None


class Finder(msgspec.Struct, frozen=True):
    """Finds the zones and the unset fields in a value, and on request the classes of its parts."""

    #: Of tuples and sets under abstract hints.
    containers: bool
    #: Of Pydantic models.
    models: bool
    #: Of whatever has no hint.
    kinds: bool
    #: Pydantic writes bytes in a way of its own, which only a hint can undo.
    within_model: bool = False

    def find(self, value: Any, place: Place) -> Details | None:
        kind = type(value)
        if kind in SCALARS:
            return None
        details = Details()
        if self.kinds and place.is_open:
            details.kind = self._kind_of(value)
        elif self.containers and (place.abstract or place.is_open) and kind in _CONTAINERS.values():
            details.container = kind.__name__  # type: ignore[assignment]
        if isinstance(value, datetime | time):
            details.zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
        elif isinstance(value, dict):
            found = [(key, self.find(part, place.value(key))) for key, part in value.items()]
            self._add_parts(details, found, place.key)
            if not {str}.issuperset(map(type, value)):
                details.keys = self._find_in_keys(value, place.key)
        elif isinstance(value, list | tuple):
            if not SCALARS.issuperset(map(type, value)):
                found = [(str(at), self.find(v, place.item(at))) for at, v in enumerate(value)]
                self._add_parts(details, found, place)
        elif isinstance(value, set | frozenset):
            inner = place.item(0)
            self._add_parts(details, [(each, self.find(each, inner)) for each in value], inner)
        elif (fields := fields_of(value)) is not None:
            self._find_in_record(details, value, fields)
        return None if details == _NONE else details

    def _kind_of(self, value: Any) -> str | None:
        if type(value) in (list, dict) or (self.within_model and isinstance(value, bytes)):
            return None
        return next((name for name, kind in _KINDS.items() if isinstance(value, kind)), None)

    def _find_in_keys(self, keys: Iterable[Any], place: Place) -> Details | None:
        numbers = _KINDS_OF_KEYS.values() if self.kinds and place.is_open else ()
        found = [
            (k, Details(kind=type(k).__name__) if type(k) in numbers else self.find(k, place))
            for k in keys
        ]
        self._add_parts(details := Details(), found, place)
        return None if details == _NONE else details

    def _find_in_record(self, details: Details, value: Any, fields: list[tuple[str, Any]]) -> None:
        finder = self
        kind: Any = type(value)
        if is_pydantic_model(kind):
            finder = Finder(self.containers, self.models, self.kinds, within_model=True)
            given = value.model_fields_set
            details.unset = [name for name, _ in fields if name not in given]
            details.model = kind.__qualname__ if self.models else None
        for name, part in fields:
            if type(part) not in SCALARS and (
                found := finder.find(part, places_of_fields(kind)[name])
            ):
                details.parts[name] = found

    def _add_parts(
        self, details: Details, found: list[tuple[Any, Details | None]], of_keys: Place
    ) -> None:
        if found and all(each == found[0][1] for _, each in found):
            details.each = found[0][1]
        else:
            label = _label_from_json if self.kinds and of_keys.is_open else _label
            details.parts = {label(key): each for key, each in found if each}


def restore(value: Any, details: Details | None, place: Place) -> Any:
    """A freshly decoded value with its details, and with each union decided. It may be changed.

    The hint may not be the one that the details were found under, so those that do not fit it are
    ignored.
    """
    details = details or _NONE
    if details.kind and place.is_open and type(value) in (str, dict):
        value = _as_kind(value, details.kind)
    if type(value) in SCALARS:
        return value
    if isinstance(value, hooks.Undecided):
        return restore(value.decide(details.model), details, place)
    if isinstance(value, datetime | time):
        return _in_zone(value, details.zone) if details.zone else value
    if isinstance(value, dict):
        keys = details.keys or _NONE
        items = [
            (
                restore(key, keys.of(key), place.key),
                restore(part, details.of(key), place.value(key)),
            )
            for key, part in value.items()
        ]
        if not _same(chain(*value.items()), chain(*items)):
            value.clear()
            value.update(dict(items))
    elif isinstance(value, list | tuple | set | frozenset):
        return _restore_items(value, details, place)
    elif fields := fields_of(value):
        if details.unset and is_pydantic_model(type(value)):
            value.model_fields_set.difference_update(details.unset)
        for name, part in fields:
            if name in details.parts or type(part) not in SCALARS:
                inner = places_of_fields(value.__class__)[name]
                if (restored := restore(part, details.parts.get(name), inner)) is not part:
                    _set_field(value, name, restored)
    return value


def _as_kind(stored: Any, name: str) -> Any:
    with suppress(msgspec.ValidationError):
        if name in _KINDS_OF_KEYS:
            return msgspec.convert(stored, _KINDS_OF_KEYS[name], strict=False)
        if name in _KINDS:
            return hooks.convert(_KINDS[name], stored)
    return stored


def _restore_items(value: Any, details: Details, place: Place) -> Any:
    kind: Any = type(value)
    was = _CONTAINERS.get(details.container or details.kind)
    if was and kind is list:
        # A set that was passed for a `Sequence` stays one. One that had no hint is made to fit.
        fits = place.abstract if details.container else issubclass(was, place.abstract)
        kind = was if fits or place.is_open else list
    if issubclass(was or kind, set | frozenset):
        items = [restore(item, details.of(item), place.item(0)) for item in value]
    else:
        items = [restore(item, details.at(at), place.item(at)) for at, item in enumerate(value)]
    if kind is type(value) and _same(value, items):
        return value
    try:
        return getattr(kind, "_make", kind)(items)
    except TypeError:
        return items  # They were a set's members, and this hint has made lists or dicts of them.


def _same(old: Iterable[Any], new: Iterable[Any]) -> bool:
    return all(before is after for before, after in zip(old, new, strict=False))


def _label(key: Any) -> str:
    """Names a dict's key or a set's member, whose position may be another when it is decoded."""
    return str.__str__(key) if isinstance(key, str) else digest(key)[:12]


def _label_from_json(key: Any) -> str:
    """A label for a key without a hint, which may be decoded as any type that its JSON fits."""
    if isinstance(key, str):
        return str.__str__(key)
    data = hooks.to_json_loosely(key.stored if isinstance(key, hooks.Undecided) else key)
    return msgspec.json.decode(data, type=str) if data.startswith(b'"') else data.decode()


def _set_field(record: Any, name: str, part: Any) -> None:
    """Also of a frozen record, and without running its validators again."""
    if isinstance(record, msgspec.Struct):
        msgspec.structs.force_setattr(record, name, part)
    else:
        object.__setattr__(record, name, part)


def _in_zone(moment: datetime | time, name: str) -> datetime | time:
    try:
        zone = find_zone(name)
    except InvalidValue:
        return moment  # This machine lacks the zone. The instant is still right.
    for fold in (0, 1):
        # Not `astimezone`, which would move a time that the clocks skip.
        if (zoned := moment.replace(tzinfo=zone, fold=fold)).utcoffset() == moment.utcoffset():
            return zoned
    if isinstance(moment, datetime) and moment.tzinfo is not None:
        return moment.astimezone(zone)  # The zone's rules have changed.
    return moment
