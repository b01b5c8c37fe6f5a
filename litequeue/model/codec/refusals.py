"""What a user is told when a call or a result cannot be stored or read."""

from dataclasses import dataclass

from litequeue.model.codec.typed_json import BadHint, Misfit, TypedJson
from litequeue.model.errors import InvalidArguments


@dataclass(frozen=True, slots=True)
class Refusals:
    """The errors about the function called `name`."""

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

    def unstorable(self, what: str, typed: TypedJson, misfit: Misfit) -> InvalidArguments:
        start = f"Cannot store the {what} of {self.name!r}"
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
