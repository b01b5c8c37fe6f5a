"""One value to JSON and back under one type hint, or a refusal if that would change it.

A value is measured before it is encoded, as one that repeats its parts can fill memory as JSON.
"""

from collections.abc import Callable
from decimal import Decimal
from enum import Enum
from itertools import accumulate
from pathlib import Path, PurePath
from types import NoneType
from typing import Annotated, Any, get_args, get_origin
from uuid import UUID

import msgspec

from litequeue.model.codec import hints, hooks
from litequeue.model.codec.details import Details, Finder, restore
from litequeue.model.codec.equality import difference, fields_of, is_pydantic_model
from litequeue.model.codec.hooks import MakeHandle
from litequeue.model.codec.unknown import UnknownFields
from litequeue.model.text import excerpt

#: Levels of nesting in one value. Python's own limit depends on how deep the caller's stack is,
#: so without ours a value could pass at enqueue and fail in the worker.
MAX_DEPTH = 100
#: A Pydantic model's serializers may write less than it holds, so it gets this many times the room.
_MODEL_ALLOWANCE = 16
_COLLECTIONS = (list, tuple, set, frozenset)
_TOO_DEEP = f"it contains itself, or is nested more than {MAX_DEPTH} levels deep"
_VERBATIM: tuple[type, ...] = (str, int, bool, NoneType)
_PLAIN = (*_VERBATIM, Any, ..., float, bytes, Decimal, UUID, Path, *hints.UNIONS)
_PLAIN += (list, tuple, dict, set, frozenset)
_NUMBERS = frozenset({int, float, bool, NoneType})
_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_NOT_STRUCTURE = bytes(set(range(256)) - {*_STEPS, ord('"')})


class TooLarge(Exception):
    """The value's JSON would pass the limit."""


class Misfit(Exception):
    """A value, some JSON or a hint does not suit. The text is the cause, short and printable."""


class BadHint(Misfit):
    """The fault lies with the hint, whatever the value. The text includes the way out."""


class UnresolvedHint(BadHint):
    """The hint names something that is not defined, or not yet."""


class TypedJson:
    """Stores values of one hint, which `resolve` gives when it is first needed.

    `scope` holds the names that the hint may refer to. `takes_none` is for `x: int = None`. With
    `notes_kinds`, what has no hint may be more than JSON's own types, as in a result.
    """

    def __init__(
        self,
        resolve: Callable[[], Any],
        scope: dict[str, Any],
        takes_none: bool = False,
        make_handle: MakeHandle | None = None,
        notes_kinds: bool = False,
    ) -> None:
        self._make_handle, self._notes_kinds = make_handle, notes_kinds
        self._resolve, self._scope, self._takes_none = resolve, scope, takes_none
        self._hint: Any = None
        self._place = hints.ANYTHING
        self._is_plain = self._has_model_union = False
        self._has_abstract_collection: bool | None = None
        self._decoder: msgspec.json.Decoder[Any] | None = None
        self._unknown_fields: UnknownFields | None = None
        #: Exact types known to come back unchanged, so that a caller may skip the round trip.
        self.verbatim: frozenset[type] = frozenset()

    @property
    def hint_name(self) -> str:
        hint = self._hint
        return excerpt(hint.__name__ if isinstance(hint, type) else str(hint))

    @property
    def is_hinted(self) -> bool:
        return self._hint is not Any

    def allows_none(self) -> bool:
        """Also under a hint that nothing else could be stored under."""
        try:
            return hints.Place([self._resolve()], self._scope).takes_none
        except Exception:  # To resolve a hint is to run it.
            return False

    def encode(self, value: Any, most: int) -> tuple[bytes, Details | None, Any]:
        """JSON, details, and the equal value that `decode` makes of them. Raises `Misfit`.

        Raises `TooLarge` without encoding, if the JSON would surely pass `most` bytes.
        """
        decoder = self._decoder or self._prepare()
        kind = type(value)
        if kind in _NUMBERS or ((kind is dict or kind is list) and _is_surely_small(value)):
            shallow = True
        else:
            shallow = measure(value, most, 2 * MAX_DEPTH) < MAX_DEPTH
        if shallow and self._is_plain:  # Most values end here, with no details to look for.
            try:
                if (copy := decoder.decode(data := hooks.to_json(value))) == value:
                    return data, None, copy
            except Exception:
                pass  # The full round trip finds the cause.
        try:
            return self._round_trip(value, loose=False)
        except Misfit:
            return self._round_trip(value, loose=True)

    def strict_copy(self, value: Any) -> Any:
        """What a value would arrive as, if it takes no loose encoding. Raises `Misfit`."""
        if self._decoder is None:
            self._prepare()
        return self._round_trip(value, loose=False)[2]

    def _round_trip(self, value: Any, loose: bool) -> tuple[bytes, Details | None, Any]:
        """`loose` also takes what only acts like the hinted type, such as a tuple as a sequence."""
        # msgspec ignores hints when it encodes, so only decoding shows what would arrive.
        try:
            data = hooks.to_json_loosely(value) if loose else hooks.to_json(value)
            if _is_too_deep(data):
                raise Misfit(_TOO_DEEP)
            kinds = self._notes_kinds
            containers = kinds or (loose and self._takes_any_collection())
            details = None
            if containers or not self._is_plain:
                details = Finder(containers, self._has_model_union, kinds).find(value, self._place)
            copy = self.decode(data, details)
            if not (self._is_plain and copy == value) and (change := difference(value, copy)):
                raise Misfit(change)
            return data, details, copy
        except Misfit:
            raise
        except Exception as error:  # Users' serializers and `__eq__` may raise anything.
            raise Misfit(_explain(error)) from None

    def decode(self, data: bytes | str | msgspec.Raw, details: Details | None = None) -> Any:
        decoder = self._decoder or self._prepare()
        try:
            if self._is_plain and details is None:
                return decoder.decode(data)
            with hooks.handles_made_by(self._make_handle):
                if details is None and not self._has_model_union:
                    return decoder.decode(data)
                return restore(decoder.decode(data), details, self._place)
        except Exception as error:
            if self._takes_none and not isinstance(data, str) and bytes(data) == b"null":
                return None
            raise Misfit(_explain(error)) from None

    def unknown_field(self, data: msgspec.Raw) -> str | None:
        """A field in `data` that the hint lacks, even if `data` does not fit. Raises `BadHint`."""
        if self._decoder is None:
            self._prepare()
        if self._unknown_fields is None:
            return None
        try:
            return self.dropped_field(data, self.decode(data))
        except Misfit:
            return self._unknown_fields.find(msgspec.json.decode(data), None)

    def dropped_field(self, data: msgspec.Raw, value: Any) -> str | None:
        """A field that `data` has, and that was dropped when `value` was decoded from it."""
        if self._unknown_fields is None:
            return None
        try:
            kept = hooks.to_json(value)
        except Exception:  # Users' serializers may raise anything.
            kept = b"null"
        if kept == bytes(data):  # As it mostly is, unless the code has changed.
            return None
        return self._unknown_fields.find(msgspec.json.decode(data), msgspec.json.decode(kept))

    def plain_hint(self) -> Any:
        """The hint, if JSON alone rebuilds its values, or else None. Raises `BadHint`."""
        decoder = self._decoder or self._prepare()
        return decoder.type if self._is_plain else None

    def prepare(self) -> None:
        """Raises `BadHint` now, and not at the first value."""
        self._prepare()

    def _takes_any_collection(self) -> bool:
        if self._has_abstract_collection is None:
            self._has_abstract_collection = hints.has_abstract_collection(self._hint)
        return self._has_abstract_collection

    def _prepare(self) -> "msgspec.json.Decoder[Any]":
        # A failure is not remembered: the missing name may be defined further down its module.
        try:
            self._hint = self._resolve()
            restated = hints.Restatement(self._hint, self._scope)
            self._place = hints.Place([self._hint], self._scope)
            decoder = msgspec.json.Decoder(hint := restated.hint, dec_hook=hooks.rebuild)
        except NameError as error:
            raise UnresolvedHint(
                f"its hint cannot be resolved: {_explain(error)}. Define or import that name at "
                "the top level of the module, and not only under TYPE_CHECKING"
            ) from None
        except Exception as error:
            raise BadHint(
                f"its hint is not supported: {_explain(error)}. Use a hint that JSON can be "
                "rebuilt into in only one way, such as a single type or `T | None`"
            ) from None
        members = get_args(hint) if get_origin(hint) in hints.UNIONS else (hint,)
        self.verbatim = frozenset(kind for kind in _VERBATIM if hint is Any or kind in members)
        self._is_plain = _is_plain(hint)
        self._has_model_union = restated.has_model_union
        self._unknown_fields = None if self._is_plain else UnknownFields(hint)
        # Set last: racing threads work out the same values, and take this to mean "ready".
        self._decoder = decoder
        return decoder


#: For a value that has no hint at all.
UNHINTED = TypedJson(lambda: Any, {}, notes_kinds=True)


def _explain(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return _TOO_DEEP
    if isinstance(error, UnicodeEncodeError):
        return "it holds text with a lone surrogate, which only a `Path` or `bytes` can carry"
    text = excerpt(" ".join(str(error)[:1000].split()).rstrip("."))
    if isinstance(error, msgspec.ValidationError) and "got `null`" in text:
        return f"{text} (None, NaN and infinity all become `null`)"
    if isinstance(error, Misfit | msgspec.MsgspecError | TypeError | NameError):
        return text
    return f"{type(error).__name__}: {text}"


def _is_plain(hint: Any) -> bool:
    """Whether `==` sees every change to a value of this hint."""
    return (get_origin(hint) or hint) in _PLAIN and all(map(_is_plain, get_args(hint)))


def _is_too_deep(data: bytes) -> bool:
    if len(data) <= 2 * MAX_DEPTH:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    outside_strings = b"".join(unescaped.translate(None, _NOT_STRUCTURE).split(b'"')[::2])
    return max(accumulate(map(_STEPS.__getitem__, outside_strings)), default=0) > MAX_DEPTH


def measure(value: Any, most_bytes: int, most_levels: int) -> int:
    """How many levels a value has, counting no further than `most_levels`.

    Raises `TooLarge` as soon as its JSON must pass `most_bytes`, so the work is bounded by that.
    It counts too few bytes and never too many: the JSON itself has the last word.
    """
    room, level, levels, has_model = most_bytes, [value], 0, False
    while level and levels < most_levels:
        below: list[Any] = []
        for value in level:
            kind = type(value)
            if kind is str:
                room -= len(value)
            elif kind is int:
                room -= value.bit_length() >> 2
            elif kind is float or kind is bool or value is None:
                continue
            elif isinstance(value, dict):
                if (room := room - 4 * len(value)) < 0:
                    break
                below += value
                below += value.values()
            elif isinstance(value, _COLLECTIONS):
                if (room := room - 2 * len(value)) < 0:
                    break
                below += value
            elif (fields := fields_of(value)) is not None:
                if is_pydantic_model(kind):
                    if not has_model:
                        room, has_model = room + most_bytes * (_MODEL_ALLOWANCE - 1), True
                    fields = _dumped(value, fields)
                if (room := room - 4 * len(fields)) < 0:
                    break
                below += [part for _, part in fields]
            elif (room := room - _length(value)) < 0:
                break
        if room < 0:
            raise TooLarge
        level, levels = below, levels + 1
    return levels


def _dumped(model: Any, fields: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    declared = type(model).model_fields
    kept = [field for field in fields if not declared[field[0]].exclude]
    return [*kept, *(model.__pydantic_extra__ or {}).items()]


def _length(value: Any) -> int:
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, str | bytes | bytearray | memoryview):
        return len(value)
    return len(str(value)) if isinstance(value, PurePath | Decimal) else 0


def _small_json(*widths: int) -> Any:
    """The hint of short JSON values, whose lists and dicts are at most so wide, level by level."""
    text = Annotated[str, msgspec.Meta(max_length=256)]
    short = msgspec.Meta(ge=-(2**62), le=2**62)
    hint: Any = text | Annotated[int, short] | Annotated[float, short] | bool | None
    if widths:
        inner, most = _small_json(*widths[1:]), msgspec.Meta(max_length=widths[0])
        hint |= Annotated[list[inner], most] | Annotated[dict[text, inner], most]  # type: ignore[valid-type]
    return hint


# In structs, as msgspec prepares the hints of those only once.
_NARROW = 32
_DEEP = msgspec.defstruct("Deep", [("value", _small_json(_NARROW, 32, 16))], array_like=True)
_LONG = msgspec.defstruct("Long", [("value", _small_json(4096, 16))], array_like=True)


def _is_surely_small(value: Any) -> bool:
    """Whether a list or dict is shallow and cheap to encode.

    For a list of a thousand numbers, `measure` would take nearly as long as the rest of an enqueue.
    """
    try:
        msgspec.convert((value,), _DEEP if len(value) <= _NARROW else _LONG)
    except Exception:  # msgspec tries users' objects as mappings, and those may raise anything.
        return False
    return True
