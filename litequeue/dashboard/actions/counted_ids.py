"""The ids that a question has counted, as text in its form, so that any process can act on them."""

import base64
import itertools
import operator
import zlib
from contextlib import suppress

import msgspec

from litequeue.model import checks
from litequeue.model.errors import InvalidValue

_MOST_UNPACKED = 8 << 20


def pack(ids: list[int]) -> str:
    gaps = list(map(operator.sub, ids, [0, *ids]))
    return base64.urlsafe_b64encode(zlib.compress(msgspec.msgpack.encode(gaps))).decode()


def unpack(text: str, most: int) -> list[int]:
    """A few KiB can unpack to millions of ids, so `most` says how many there could be."""
    unzip = zlib.decompressobj()
    with suppress(ValueError, zlib.error, msgspec.DecodeError):
        # A list has a header of up to 5 bytes, and an integer has up to 9.
        room = min(5 + 9 * most, _MOST_UNPACKED)
        packed = unzip.decompress(base64.urlsafe_b64decode(text), room)
        gaps = msgspec.msgpack.decode(packed, type=list[int])
        if unzip.eof and len(gaps) <= most:
            ids = list(itertools.accumulate(gaps))
            if not ids or 0 < min(ids) <= max(ids) <= checks.INT64:
                return ids
    raise InvalidValue("The list of counted jobs is damaged or too long. Count them again.")
