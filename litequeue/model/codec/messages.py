"""A message or a checkpoint as text. Its writer has no hint for it, and its reader gives one."""

import functools
import json
from typing import Any

import msgspec

from litequeue.model.codec import hints, hooks, schemas
from litequeue.model.codec.details import Finder, join, split
from litequeue.model.codec.job_handles import MakeHandle
from litequeue.model.codec.size import TooLarge, measure
from litequeue.model.codec.typed_json import MAX_DEPTH, BadHint, Misfit, TypedJson
from litequeue.model.errors import InvalidArguments, InvalidType
from litequeue.model.text import excerpt

# Any of these may matter under the reader's hint.
_FINDER = Finder(containers=True, models=True, kinds=True)


def encode(what: str, value: object, most_bytes: int, make_handle: MakeHandle | None) -> str:
    """Raises `InvalidArguments` for a value that is too large, or that JSON cannot hold.

    `what` begins the error's message, as in "The checkpoint".
    """
    try:
        if isinstance(value, list | tuple | set | frozenset | dict):
            # Only the receiver knows what its items are to be.
            if measure(value, most_bytes, MAX_DEPTH) >= MAX_DEPTH:
                raise Misfit(f"it contains itself, or is nested {MAX_DEPTH} levels deep")
            if b"null" in (data := hooks.to_json(value)):
                _refuse_nan(value)
        else:
            typed = TypedJson(lambda: type(value), {}, make_handle=make_handle, notes_kinds=True)
            data, _, _ = typed.encode(value, most_bytes)
        if len(data) > most_bytes:
            raise TooLarge
        return join(data, _FINDER.find(value, hints.ANYTHING))
    except TooLarge:
        raise InvalidArguments(
            f"{what} is over max_payload, {most_bytes:,} bytes. Keep the data elsewhere, and give "
            "its id or path."
        ) from None
    except (Misfit, TypeError, ValueError) as error:
        raise InvalidArguments(
            f"{what} cannot be stored: {excerpt(str(error))}. Give a value of a type that a task "
            "could take as an argument."
        ) from None


def _refuse_nan(value: object) -> None:
    """msgspec writes NaN and infinity as `null`, where the standard library can raise."""
    plain = msgspec.to_builtins(value, enc_hook=lambda v: float(v) if isinstance(v, float) else "")
    json.dumps(plain, allow_nan=False)


class MessageType:
    """The type that `call` asks for. Refuses one that no stored value could have."""

    def __init__(self, hint: object, make_handle: MakeHandle | None, call: str = "receive") -> None:
        self._hint = hint
        self._typed = TypedJson(lambda: hint, {}, make_handle=make_handle)
        try:
            if isinstance(hint, str | int | float):
                timeout = ", and a timeout by name" if call.endswith("receive") else ""
                raise BadHint(f"it is a value. Give a type such as bool{timeout}")
            self._typed.prepare()
        except BadHint as error:
            raise InvalidType(f"{call} cannot take this type: {error}.") from None

    def decode(self, text: str) -> Any:
        return self._typed.decode(*split(text))

    def misfit(self, text: str) -> str | None:
        """Why a message is not of this type, if it is not."""
        try:
            self.decode(text)
        except Misfit as misfit:
            return str(misfit)
        return None

    def json_schema(self) -> str | None:
        """A schema that takes all that this type takes, or None if that could be anything."""
        try:
            return _schema_of(self._hint)
        except TypeError:  # The hint cannot be hashed.
            return _schema_of.__wrapped__(self._hint)


@functools.lru_cache(maxsize=256)
def _schema_of(hint: Any) -> str | None:
    schema = schemas.of_hint(hint)
    return msgspec.json.encode(schema).decode() if schema else None


def misfit_for_schema(schema: str, text: str) -> str | None:
    """Why a message cannot be of the type with this `json_schema`. None if it may be."""
    try:
        return schemas.misfit(msgspec.json.decode(schema), msgspec.json.decode(split(text)[0]))
    except (msgspec.DecodeError, RecursionError) as error:
        return excerpt(str(error))


def type_name(schema: str) -> str:
    """What to call the type with this `json_schema`, such as "bool" or "list[Approval]"."""
    return excerpt(schemas.title(msgspec.json.decode(schema)), 100)
