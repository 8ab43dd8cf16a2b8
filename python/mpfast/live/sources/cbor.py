"""Decodes CBOR at a bounded cost, even if the message is hostile or holds megabytes."""

from collections.abc import Callable
from typing import Any

import cbor2
from cbor2 import CBORTag

MOST_FIELDS = 100_000  # a byte of CBOR can become a whole Python object
MOST_DEPTH = 64
LONG_STRING = 1 << 12
SET_ASIDE = 2**64 - 1  # a tag that RFC 8949 gives to no data

BYTES, TEXT, TAG = 2, 3, 6  # major types
IN_PIECES = 0x5F  # begins a byte string of no stated length
ARGUMENT_BYTES = {24: 1, 25: 2, 26: 4, 27: 8}


class _PlainTags(dict[int, Callable[..., Any]]):
    """Leaves every tag as it is: cbor2 would compile patterns, follow references and expand numbers."""

    def __missing__(self, tag: int) -> Callable[..., Any]:
        return lambda value, _immutable: CBORTag(tag, value)


def load(data: bytes | memoryview) -> Any:
    """Decodes one message, and leaves its tags uninterpreted. A bad message raises `ValueError`, and nothing else."""
    try:
        rest, strings = _without_long_strings(memoryview(data))
        tags = _PlainTags({SET_ASIDE: lambda number, _immutable: bytes(strings[number])})
        return cbor2.loads(rest, semantic_decoders=tags, max_depth=MOST_DEPTH)
    except (cbor2.CBORError, TypeError, ValueError) as error:
        raise ValueError(f"not CBOR: {str(error.__cause__ or error)[:200]}") from error


def _without_long_strings(data: memoryview) -> tuple[bytes, list[memoryview]]:
    """Returns the message with a numbered tag in place of each long byte string, and those strings.

    cbor2 would copy them several times. A message with more than `MOST_FIELDS` fields is refused on the way.
    """
    pieces, strings = list[bytes | memoryview](), list[memoryview]()
    place, copied, in_pieces = 0, 0, False
    for _ in range(MOST_FIELDS + 1):
        if place >= len(data):
            return b"".join([*pieces, data[copied:]]), strings
        start, first = place, data[place]
        major, argument, place = first >> 5, first & 31, place + 1
        if argument in ARGUMENT_BYTES:
            place += ARGUMENT_BYTES[argument]
            argument = int.from_bytes(data[start + 1 : place], "big")
        elif argument == 31:
            argument, in_pieces = 0, first == IN_PIECES
        if major == TAG and argument == SET_ASIDE:
            raise ValueError("an invalid tag")
        if major in (BYTES, TEXT):
            place += argument
            if major == BYTES and argument >= LONG_STRING and place <= len(data) and not in_pieces:
                pieces += data[copied:start], cbor2.dumps(CBORTag(SET_ASIDE, len(strings)))
                strings.append(data[place - argument : place])
                copied = place
    raise ValueError(f"more than {MOST_FIELDS:,} fields")
