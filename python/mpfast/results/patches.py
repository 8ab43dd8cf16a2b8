"""Holds back changes to a published file until the result folder commits them.

A patch is a list of pieces, each with its place in the file. Applying it twice does no harm, so one that a kill
interrupted is simply applied again.
"""

import io
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

PIECE = struct.Struct("<QQ")  # its place and its size
PAGE_BYTES = 4096


def write_patch(patch: Path, pieces: Iterable[tuple[int, bytes | bytearray]]) -> None:
    """Writes a patch file. Each piece is a place in the target and the bytes that go there."""
    with patch.open("wb") as file:
        for place, data in pieces:
            file.write(PIECE.pack(place, len(data)) + data)


def apply_patch(patch: Path, target: Path) -> None:
    """Writes a patch's pieces into the target, and waits until they are on the disk."""
    with patch.open("rb") as pieces, target.open("r+b") as file:
        while header := pieces.read(PIECE.size):
            place, size = PIECE.unpack(header)
            file.seek(place)
            file.write(pieces.read(size))
        file.flush()
        os.fsync(file.fileno())


class PatchedFile(io.BufferedRandom):
    """A file for h5py to extend. New bytes go to the disk, but changes to the old ones wait in memory.

    HDF5 ignores what lies past the end that a file states. So the file on the disk stays valid, and as it was.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path, "r+"))
        self._old_size, self._pages = path.stat().st_size, dict[int, bytearray]()

    def changes(self) -> list[tuple[int, bytearray]]:
        """Puts the new bytes safely on the disk, and returns the pieces that make them part of the file."""
        self.flush()
        os.fsync(self.fileno())
        return sorted(self._pages.items(), reverse=True)  # HDF5's superblock comes last

    def write(self, data: Any) -> int:
        start, view = self.tell(), memoryview(data).cast("B")
        for page, in_page, in_view in self._old_pages(start, len(view)):
            if page not in self._pages:
                self._pages[page] = bytearray(os.pread(self.fileno(), min(PAGE_BYTES, self._old_size - page), page))
            self._pages[page][in_page] = view[in_view]
        old = min(max(self._old_size - start, 0), len(view))
        self.seek(start + old)
        return old + super().write(view[old:])

    def readinto(self, buffer: Any) -> int:
        start, view = self.tell(), memoryview(buffer).cast("B")
        count = super().readinto(view)
        for page, in_page, in_view in self._old_pages(start, count):
            if page in self._pages:
                view[in_view] = self._pages[page][in_page]
        return count

    def truncate(self, size: int | None = None) -> int:
        return super().truncate(max(self.tell() if size is None else size, self._old_size))

    def _old_pages(self, start: int, size: int) -> Iterator[tuple[int, slice, slice]]:
        """Yields each old page that these bytes touch, with the bytes that they share as a slice of either."""
        end = min(start + size, self._old_size)
        for page in range(start - start % PAGE_BYTES, end, PAGE_BYTES) if start < end else ():
            low, high = max(start, page), min(end, page + PAGE_BYTES)
            yield page, slice(low - page, high - page), slice(low - start, high - start)
