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


def unpack(text: str) -> list[int]:
    unzip = zlib.decompressobj()
    with suppress(ValueError, zlib.error, msgspec.DecodeError):
        packed = unzip.decompress(base64.urlsafe_b64decode(text), _MOST_UNPACKED)
        ids = list(itertools.accumulate(msgspec.msgpack.decode(packed, type=list[int])))
        if unzip.eof and (not ids or 0 < min(ids) <= max(ids) <= checks.INT64):
            return ids
    raise InvalidValue("The list of counted jobs is damaged or too long. Count them again.")
