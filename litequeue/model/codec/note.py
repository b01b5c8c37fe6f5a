"""The note beside a job's arguments: what JSON by parameter name cannot say about a call.

Most calls need none.
"""

import msgspec

from litequeue.model.codec.details import Details


class Note(msgspec.Struct, omit_defaults=True):
    """Its fields are a stored format."""

    #: The names that were passed as keywords, in order.
    keywords: list[str] = []
    #: By parameter.
    details: dict[str, Details] = {}

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()


_decode = msgspec.json.Decoder(Note).decode


def read(note: str) -> Note:
    """A stored note. One that is damaged says nothing."""
    try:
        return _decode(note)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return Note()
