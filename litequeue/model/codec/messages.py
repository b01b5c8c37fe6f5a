"""A message's value as JSON. Its sender has no hint for it, and its receiver gives one."""

import json
from typing import Any

import msgspec

from litequeue.model.codec import hooks
from litequeue.model.codec.job_handles import MakeHandle
from litequeue.model.codec.size import TooLarge, measure
from litequeue.model.codec.typed_json import MAX_DEPTH, BadHint, Misfit, TypedJson
from litequeue.model.errors import InvalidArguments, InvalidType
from litequeue.model.text import excerpt


def encode(name: str, value: object, most_bytes: int, make_handle: MakeHandle) -> str:
    """Raises `InvalidArguments` for a value that is too large, or that JSON cannot hold."""
    try:
        if isinstance(value, list | tuple | set | frozenset | dict):
            # Only the receiver knows what its items are to be.
            if measure(value, most_bytes, MAX_DEPTH) >= MAX_DEPTH:
                raise Misfit(f"it contains itself, or is nested {MAX_DEPTH} levels deep")
            if b"null" in (data := hooks.to_json(value)):
                _refuse_nan(value)
        else:
            typed = TypedJson(lambda: type(value), {}, make_handle=make_handle)
            data, _ = typed.encode(value, most_bytes, noted=False)
        if len(data) > most_bytes:
            raise TooLarge
    except TooLarge:
        raise InvalidArguments(
            f"The message {name!r} is over max_payload, {most_bytes:,} bytes. Keep the data "
            "elsewhere, and send its id or path."
        ) from None
    except (Misfit, TypeError, ValueError) as error:
        raise InvalidArguments(
            f"The message {name!r} cannot be stored: {excerpt(str(error))}. Send a value of a "
            "type that a task could take as an argument."
        ) from None
    return data.decode()


def _refuse_nan(value: object) -> None:
    """msgspec writes NaN and infinity as `null`, where the standard library can raise."""
    plain = msgspec.to_builtins(value, enc_hook=lambda v: float(v) if isinstance(v, float) else "")
    json.dumps(plain, allow_nan=False)


class MessageType:
    """The type that a `receive` asks for. Refuses one that no message could have."""

    def __init__(self, hint: object, make_handle: MakeHandle | None) -> None:
        self._typed = TypedJson(lambda: hint, {}, make_handle=make_handle)
        try:
            if isinstance(hint, str | int | float):
                raise BadHint("it is a value. Give a type such as bool, and a timeout by name")
            self._typed.prepare()
        except BadHint as error:
            raise InvalidType(f"receive cannot take this type: {error}.") from None

    def decode(self, text: str) -> Any:
        return self._typed.decode(text)

    def misfit(self, text: str) -> str | None:
        """Why a message is not of this type, if it is not."""
        try:
            self.decode(text)
        except Misfit as misfit:
            return str(misfit)
        return None
