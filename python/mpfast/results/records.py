"""The records that journals are made of. Reading one runs no code, and a damaged one shows by its checksum.

A record is a header, a JSON value, and the bytes that the value refers to.
"""

import json
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate
from typing import IO, Any

import numpy as np

HEADER = struct.Struct("<qQQI")  # a number for the record's kind, the sizes of the JSON and the bytes, and a CRC-32


@dataclass(frozen=True)
class Codec:
    types: Mapping[str, type[Any]]  # the dataclasses that records may hold, by their stored names

    def encode(self, kind: int, content: object) -> list[bytes]:
        """The record in parts, so that long ones are not copied."""
        blobs: list[bytes] = []

        def blob(data: bytes) -> object:
            blobs.append(data)
            return {"$": "bytes", "blob": len(blobs) - 1}

        def plain(value: Any) -> object:
            if isinstance(value, np.ndarray):
                return {"$": "array", "dtype": value.dtype.str, "shape": value.shape, "data": blob(value.tobytes())}
            if isinstance(value, bytes):
                return blob(value)
            if isinstance(value, np.generic):
                return value.item()
            name, attributes = self._layouts[type(value)]
            return {"$": name} | {each: getattr(value, each) for each in attributes}

        text = json.dumps(content, default=plain, check_circular=False)
        head = f"{list(map(len, blobs))}\n{text}".encode()
        return [HEADER.pack(kind, len(head), sum(map(len, blobs)), _checksum(kind, head, *blobs)), head, *blobs]

    @cached_property
    def _layouts(self) -> dict[type[Any], tuple[str, list[str]]]:
        return {own: (name, [each.name for each in fields(own)]) for name, own in self.types.items()}

    def read(self, file: IO[bytes], place: int) -> Any:
        """A record that `whole_records` has listed. For any number of threads."""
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
                case "array":
                    return np.frombuffer(stored["data"], stored["dtype"]).reshape(stored["shape"])
                case name:
                    return self.types[name](**{k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()})

        return json.loads(text, object_hook=revived)


def whole_records(file: IO[bytes]) -> Iterator[tuple[int, int, int]]:
    """The kind, start and end of each record from the file's position on, up to the first that is torn or damaged."""
    place, size = file.tell(), os.fstat(file.fileno()).st_size
    while place + HEADER.size <= size:
        kind, head, rest, checksum = HEADER.unpack(file.read(HEADER.size))
        end = place + HEADER.size + head + rest
        if end > size or not head or _checksum(kind, file.read(head + rest)) != checksum:
            return
        yield kind, place, end
        place = end


def _checksum(kind: int, *body: bytes) -> int:
    checksum = kind & 0xFFFFFFFF
    for part in body:
        checksum = zlib.crc32(part, checksum)
    return checksum
