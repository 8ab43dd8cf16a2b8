"""Encodes the records that journals are made of. Reading one runs no code, and its checksum shows any damage.

A record is a header, a JSON value, and the bytes that the value refers to.
"""

import json
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import IO, Any

import numpy as np
import xxhash

HEADER = struct.Struct("<qQQI")  # a number for the record's kind, the sizes of the JSON and the bytes, and a checksum
JOINED_BYTES = 1 << 16  # a record up to this size is copied into one part, which is quicker to write than many


@dataclass(frozen=True)
class Codec:
    """Turns values into records and back. It can hold arrays, bytes and the dataclasses that it is given."""

    types: Mapping[str, type[Any]]  # the dataclasses that records may hold, by their stored names

    def encode(self, kind: int, content: object) -> list[bytes]:
        """Returns a record in several parts, so that long ones need not be copied."""
        blobs: list[Any] = []

        def plain(value: Any) -> object:
            if isinstance(value, np.ndarray):
                blobs.append(value.tobytes())
                return {"$": _array_name(value.dtype, value.shape), "blob": len(blobs) - 1}
            if isinstance(value, bytes | memoryview):
                blobs.append(value)
                return {"$": "bytes", "blob": len(blobs) - 1}
            if isinstance(value, np.generic):
                return value.item()
            name, attributes = self._layouts[type(value)]
            return {"$": name} | {each: getattr(value, each) for each in attributes}

        text = json.dumps(content, default=plain, check_circular=False)
        sizes = list(map(len, blobs))
        head, size = f"{sizes}\n{text}".encode(), sum(sizes)
        body = [b"".join([head, *blobs])] if size <= JOINED_BYTES else [head, *blobs]
        return [HEADER.pack(kind, len(head), size, _checksum(kind, *body)), *body]

    @cached_property
    def _layouts(self) -> dict[type[Any], tuple[str, list[str]]]:
        return {own: (name, [each.name for each in fields(own)]) for name, own in self.types.items()}

    def read(self, file: IO[bytes], place: int) -> Any:
        """Reads the record at a place that `whole_records` has listed. Any number of threads may call it."""
        _, head, rest, _ = HEADER.unpack(os.pread(file.fileno(), HEADER.size, place))
        body = os.pread(file.fileno(), head + rest, place + HEADER.size)
        sizes, text = body[:head].split(b"\n")
        edges = list(accumulate(json.loads(sizes), initial=head))

        def revived(stored: dict[str, Any]) -> object:
            match stored.pop("$", None):
                case None:
                    return stored
                case "bytes":
                    return body[edges[stored["blob"]] : edges[stored["blob"] + 1]]
                case "array":  # as releases up to 0.2.0 stored one
                    return np.frombuffer(stored["data"], stored["dtype"]).reshape(stored["shape"])
                case name if name.startswith("array "):
                    _, dtype, *shape = name.split()
                    data = body[edges[stored["blob"]] : edges[stored["blob"] + 1]]
                    return np.frombuffer(data, dtype).reshape(list(map(int, shape)))
                case name:
                    return self.types[name](**{k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()})

        return json.loads(text, object_hook=revived)


def whole_records(file: IO[bytes]) -> Iterator[tuple[int, int, int]]:
    """Yields the kind, start and end of each record from the file's position on, up to the first damaged one."""
    place, size = file.tell(), os.fstat(file.fileno()).st_size
    while place + HEADER.size <= size:
        kind, head, rest, checksum = HEADER.unpack(file.read(HEADER.size))
        end = place + HEADER.size + head + rest
        if end > size or not head:
            return
        body = file.read(head + rest)
        # Releases up to 0.2.0 wrote a CRC-32, which takes ten times as long.
        if checksum != _checksum(kind, body) and checksum != zlib.crc32(body, kind & 0xFFFFFFFF):
            return
        yield kind, place, end
        place = end


def _checksum(kind: int, *body: bytes) -> int:
    checksum = xxhash.xxh3_64(kind.to_bytes(8, "little", signed=True))
    for part in body:
        checksum.update(part)
    return checksum.intdigest() & 0xFFFFFFFF


@lru_cache(1024)
def _array_name(dtype: np.dtype[Any], shape: tuple[int, ...]) -> str:
    """Returns a name such as "array <f4 3 2", which JSON encodes faster than the type and the shape apart."""
    return " ".join(["array", dtype.str, *map(str, shape)])
