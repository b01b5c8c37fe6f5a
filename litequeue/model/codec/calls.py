"""A function's arguments and result as JSON, rebuilt from its signature and type hints.

Arguments are stored as one object, by parameter name. What that cannot say about a call goes in a
*note* beside it, which most calls do not need.
"""

import sys
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from litequeue.model.codec.details import Details, join, split
from litequeue.model.codec.equality import digest
from litequeue.model.codec.hooks import MakeHandle, orm_advice, to_json
from litequeue.model.codec.signature import Signature, quote
from litequeue.model.codec.typed_json import (
    UNHINTED,
    BadHint,
    Misfit,
    TooLarge,
    TypedJson,
    UnresolvedHint,
)
from litequeue.model.errors import InvalidArguments, InvalidValue
from litequeue.model.text import excerpt

_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_NOT_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)

# JSON this short holds no integer too long for Python to read back (4,300 digits).
_SHORT = 4000
_MOST_SHAPES = 64
# Up to this size a value is cheap to encode, and its refusal can give the exact size.
_CHEAP = 1 << 20


class _Note(msgspec.Struct, omit_defaults=True):
    """What the JSON of a call's arguments cannot say. Its fields are a stored format."""

    #: The names that were passed as keywords, in order.
    keywords: list[str] = []
    #: By parameter.
    details: dict[str, Details] = {}

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()


_decode_note = msgspec.json.Decoder(_Note).decode


def _read_note(note: str) -> _Note:
    """A stored note. One that is damaged says nothing."""
    try:
        return _decode_note(note)
    except _NOT_JSON:
        return _Note()


class Codec:
    """Stores calls of one function, and its results. Thread-safe.

    Whatever it encodes decodes to an equal value of the hinted type; all else raises
    `InvalidArguments`. Each hint is resolved when it is first needed, apart from the others.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        max_payload: int = sys.maxsize,
        injected: Collection[str] = (),
        make_handle: MakeHandle | None = None,
    ) -> None:
        self._make_handle = make_handle
        self._function, self._name, self._injected = function, name, injected
        self._max_payload, self._most_to_encode = max_payload, max(max_payload, _CHEAP)
        self._refusals = _Refusals(name, max_payload)
        self._short = min(_SHORT, max_payload)
        self._signature: Signature | None = None
        # The shapes of call whose values are known to come back unchanged, as a tree. A path is
        # the arguments' types and then the keywords' names. At its end, None gives a record type
        # and the call's note. To skip the checks for these halves the time of a large batch.
        self._shapes: dict[object, Any] = {}
        self._room_for_shapes = _MOST_SHAPES

    def encode_arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[str, str | None]:
        """A JSON object of what was passed, by parameter name, and its note if it needs one."""
        values = (*args, *kwargs.values()) if kwargs else args
        try:
            shape = self._shapes
            for value in values:
                kind = type(value)
                if kind is str and len(value) > _SHORT:
                    break
                shape = shape[kind]
            else:
                if kwargs:
                    for name in kwargs:
                        shape = shape[name]
                record, note = shape[None]
                if len(data := to_json(record(*values))) <= self._short:
                    return data.decode(), note
        except (KeyError, ValueError):
            pass  # A new shape, or a fault for which the checks will find the parameter.
        return self._check_and_encode(args, kwargs)

    def _check_and_encode(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[str, str | None]:
        signature = self._signature or self._inspect()
        named = self._bind(signature, args, kwargs)
        types, encoded, details, verbatim = signature.types, {}, {}, True
        for name, value in named.items():
            try:
                data, found, _ = types[name].encode(value, self._most_to_encode)
            except Misfit as misfit:
                raise self._refusals.unstorable(
                    f"argument {name!r}", types[name], value, misfit
                ) from None
            except TooLarge:
                raise self._refusals.too_large("arguments", None) from None
            encoded[name] = msgspec.Raw(data)
            if found is not None:
                details[name] = found
            verbatim = verbatim and type(value) in types[name].verbatim
        keywords = []
        if kwargs and signature.is_wrapped and [*signature.unbind(dict(named))[1]] != [*kwargs]:
            keywords = [*kwargs]
        note = _Note(keywords, details).to_json() if keywords or details else None
        if verbatim and self._room_for_shapes > 0:
            self._learn_shape([*map(type, named.values()), *kwargs], named, note)
        return self._within_limit("arguments", to_json(encoded)).decode(), note

    def _bind(
        self, signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        try:
            return signature.bind(args, kwargs)
        except Misfit as misfit:
            raise self._refusals.unfit(misfit) from None

    def parameter_for(self, value: object) -> str | None:
        """The parameter that takes `value` as the only argument, or None if that is `*args`.

        Raises `InvalidArguments`, though not for a hint that may be defined further down.
        """
        signature = self._signature or self._inspect()
        [(name, bound)] = self._bind(signature, (value,), {}).items()
        try:
            with suppress(UnresolvedHint):
                signature.types[name].encode(bound, self._most_to_encode)
        except Misfit as misfit:
            raise self._refusals.unstorable(
                f"argument {name!r}", signature.types[name], bound, misfit
            ) from None
        return None if name == signature.var_positional else name

    def _learn_shape(self, path: list[object], parameters: Iterable[str], note: str | None) -> None:
        shape = self._shapes
        for step in path:
            shape = shape.setdefault(step, {})
        if None not in shape:
            fields = {f"value{n}": name for n, name in enumerate(parameters)}
            shape[None] = msgspec.defstruct("Call", list(fields), rename=fields, gc=False), note
            self._room_for_shapes -= 1

    def decode_arguments(
        self, text: str, note: str | None = None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Stored arguments, ready for `function(*args, **kwargs)`."""
        signature = self._signature or self._inspect()
        if note is None:
            if plain_call := signature.plain_call:
                try:
                    return plain_call(text), {}
                except Exception:
                    pass  # It is no usual call, or the slower way finds the argument at fault.
            return signature.unbind(self._decode_named(signature, text, None))
        found = _read_note(note)
        args, kwargs = signature.unbind(self._decode_named(signature, text, found.details))
        return signature.with_keywords(args, kwargs, found.keywords)

    def unknown_part(self, text: str) -> str | None:
        """Names a parameter or a field that stored arguments have, and this function lacks."""
        types = (self._signature or self._inspect()).types
        try:
            named = _split_object(text)
            for name, data in named.items():
                if name not in types:
                    return f"the parameter {quote([name])}"
                if (field := types[name].unknown_field(data)) is not None:
                    return f"the field {quote([field])} in {name!r}"
        except (Misfit, *_NOT_JSON):
            pass  # `decode_arguments` says what is wrong.
        return None

    def fingerprint(self, text: str, note: str | None = None) -> str:
        """A hex digest of stored arguments, the same for equal values in any process."""
        signature = self._signature or self._inspect()
        details = None if note is None else _read_note(note).details
        named = self._decode_named(signature, text, details)
        digests = {name: digest(value) for name, value in named.items()}
        # Defaults are dropped and not filled in, so that a new parameter changes no digest.
        for name in named.keys() & signature.defaults.keys():
            # Digests are stored, and have always kept a default that only fits loosely.
            with suppress(Misfit):
                default = signature.types[name].strict_copy(signature.defaults[name])
                if digests[name] == digest(default):
                    del digests[name]
        return digest(digests)

    def encode_result(self, value: Any) -> str:
        """The stored text of a result, typed by the return hint. `None` suits every hint."""
        return self.store_result(value)[0]

    def store_result(self, value: Any) -> tuple[str, Any]:
        """The stored text of a result, and what `decode_result` gives for that text."""
        if value is None:
            return "null", None
        typed = (self._signature or self._inspect()).result
        try:
            data, details, copy = typed.encode(value, self._most_to_encode)
        except Misfit as misfit:
            raise self._refusals.unstorable("result", typed, value, misfit) from None
        except TooLarge:
            raise self._refusals.too_large("result", None) from None
        text = join(self._within_limit("result", data), details)
        return text, None if text == "null" else copy

    def allows_none_result(self) -> bool:
        """Whether the return hint, if there is one, says that the result may be None."""
        return (self._signature or self._inspect()).result.allows_none()

    def decode_result(self, text: str) -> Any:
        """A stored result, as a value of the return hint."""
        if text == "null":
            return None
        typed = (self._signature or self._inspect()).result
        try:
            return typed.decode(*split(text))
        except Misfit as misfit:
            way_out = "Restore the return hint that it was stored under"
            raise self._refusals.unreadable("result", misfit, way_out) from None

    def _inspect(self) -> Signature:
        # No lock: racing threads build equal objects, and either will do.
        self._signature = signature = Signature(self._function, self._injected, self._make_handle)
        return signature

    def _decode_named(
        self, signature: Signature, text: str, details: dict[str, Details] | None
    ) -> dict[str, Any]:
        try:
            named: dict[str, Any] = _split_object(text)
        except _NOT_JSON as error:
            raise InvalidArguments(
                f"The stored arguments of {self._name!r} are not a JSON object: "
                f"{excerpt(str(error))}. Enqueue a new job."
            ) from None
        types = signature.types
        name = ""
        try:
            for name, data in named.items():
                if name not in types:
                    raise Misfit("the function has no such parameter")
                named[name] = value = types[name].decode(
                    data, details.get(name) if details else None
                )
                if (field := types[name].dropped_field(data, value)) is not None:
                    raise Misfit(
                        f"it has the field {quote([field])}, which this code's type lacks, and "
                        "the job must not run without it"
                    )
            for name in signature.required:
                if name not in named:
                    raise Misfit("it is missing, and the parameter has no default")
            if signature.var_keyword in named:
                for name in named[signature.var_keyword]:
                    if name in signature.keywords:
                        raise Misfit("it was an extra keyword, and is now a parameter")
        except Misfit as misfit:
            way_out = "Make the function accept the job and retry it, or enqueue a new one"
            raise self._refusals.unreadable(f"argument {quote([name])}", misfit, way_out) from None
        return named

    def _within_limit(self, what: str, data: bytes) -> bytes:
        if len(data) > self._max_payload:
            raise self._refusals.too_large(what, len(data))
        return data


def plain(text: str) -> Any:
    """A stored value as JSON's own types, without its details. Raises `InvalidValue`."""
    try:
        return msgspec.json.decode(split(text)[0])
    except _NOT_JSON as error:
        raise InvalidValue(f"The stored text is not JSON: {excerpt(str(error))}.") from None


def unhinted(text: str) -> Any:
    """A stored value as a function without a return hint gives it. Raises `InvalidValue`."""
    try:
        return UNHINTED.decode(*split(text))
    except Misfit as misfit:
        raise InvalidValue(f"The stored text is not JSON: {misfit}.") from None


@dataclass(frozen=True, slots=True)
class _Refusals:
    """What a user is told when a call or a result of the function `name` does not suit."""

    name: str
    max_payload: int

    def unfit(self, misfit: Misfit) -> InvalidArguments:
        return InvalidArguments(
            f"The arguments do not fit {self.name!r}: {misfit}. Pass what the function takes."
        )

    def too_large(self, what: str, size: int | None) -> InvalidArguments:
        """Without a `size`, measuring was given up, as it also is on a value with no end."""
        amount = f"over {self.max_payload:,}" if size is None else f"{size:,}"
        doubt = "" if size else " A value that contains itself can never be stored."
        return InvalidArguments(
            f"The {what} of {self.name!r} would take {amount} bytes, and max_payload is "
            f"{self.max_payload:,}. Keep the data elsewhere and pass its path or id, or raise "
            f"max_payload.{doubt}"
        )

    def unstorable(
        self, what: str, typed: TypedJson, value: object, misfit: Misfit
    ) -> InvalidArguments:
        start = f"Cannot store the {what} of {self.name!r}"
        if advice := orm_advice(value, "Return" if what == "result" else "Pass"):
            return InvalidArguments(f"{start}: {advice}")
        if isinstance(misfit, BadHint):
            return InvalidArguments(f"{start}: {misfit}.")
        if typed.is_hinted:
            return InvalidArguments(
                f"{start} unchanged as `{typed.hint_name}`: {misfit}. "
                "Make the value and the hint agree on a type that can be stored: JSON's own, a "
                "dataclass, enum, date, time, UUID, Decimal, Path, bytes, set or Pydantic model."
            )
        if what == "result":
            return InvalidArguments(
                f"{start} unchanged: {misfit}. Return JSON's own types, dates, times, UUIDs, "
                "Decimals, Paths, bytes, tuples or sets, or give the function a return hint."
            )
        return InvalidArguments(
            f"{start} unchanged: {misfit}. Use JSON's own types (None, bool, int, finite float, "
            "str, list, dict with str keys), or give it a type hint."
        )

    def unreadable(self, what: str, misfit: Misfit, way_out: str) -> InvalidArguments:
        start = f"Cannot read the stored {what} of {self.name!r}: {misfit}."
        return InvalidArguments(start if isinstance(misfit, BadHint) else f"{start} {way_out}.")
