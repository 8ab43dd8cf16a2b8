"""`hits.cxi` and `hits.geom`: the reduced data set.

Whoever judges a block also compresses its frames (`pack`), so that the one process that writes only copies bytes.
"""

import os
import zlib
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, count
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.frame import Frame, Origin, Values
from mpfast.pipeline.conditioning import invalid_pixels
from mpfast.pipeline.result import FrameResult
from mpfast.results import FORMAT_VERSION
from mpfast.results.cxi import DEFLATE_LEVEL, append_rows, create_cxi, create_growing
from mpfast.results.folder import ResultFolder
from mpfast.results.peaks import PEAK_GROUP, PeakList
from mpfast.results.table import open_text

MISS_SAMPLE_RATE = 0.01
MISS_SAMPLE_SEED = 0
MOST_OPEN_FILES = 8
PLACEHOLDER = "must be replaced"  # in the comment beside a value that the input did not state

DATA = "/entry_1/data_1/data"
MASK = "/entry_1/data_1/mask"
ORIGIN = "/entry_1/origin_1"
SAMPLED_MISS = f"{PEAK_GROUP}/sampled_miss"
DISPLACED = "/entry_1/input_1"  # above the path of a per-shot value that the file needs for itself
BUFFER_ROWS = 1024

# These come first: CrystFEL applies a top-level value only to the panels named after it.
GEOMETRY_HEAD = f"""\
; Written by mpfast, format version {FORMAT_VERSION}
data = {DATA}
dim0 = %
dim1 = ss
dim2 = fs
mask0_data = {MASK}
mask0_goodbits = 0x0
mask0_badbits = 0x1
"""
PEAK_LIST_LINES = f"peak_list = {PEAK_GROUP}\npeak_list_type = cxi\n"


@dataclass(frozen=True)
class PackedFrame:
    shape: tuple[int, ...]
    dtype: str
    geometry: str
    pixels: bytes  # both as HDF5 chunks
    mask: bytes
    values: Values  # arrays or bytes

    @property
    def kind(self) -> object:
        """What the frames of one file have in common."""
        types = {(path, getattr(value, "dtype", None), np.shape(value)) for path, value in self.values.items()}
        return self.shape, self.dtype, self.geometry, frozenset(types)


def pack(frame: Frame) -> PackedFrame:
    """Raises `UnreadableFrame` if its per-shot values cannot be read."""
    pixels, mask = frame.pixels, _mask_chunk(np.packbits(invalid_pixels(frame)).tobytes(), frame.pixels.size)
    values = {path: own if isinstance(own, bytes) else np.asarray(own) for path, own in frame.values().items()}
    return PackedFrame(pixels.shape, pixels.dtype.str, frame.crystfel_geometry(), deflated(pixels), mask, values)


@lru_cache(1)  # most frames have the mask of the one before
def _mask_chunk(bits: bytes, pixels: int) -> bytes:
    return deflated(np.unpackbits(np.frombuffer(bits, np.uint8), count=pixels))


def deflated(image: NDArray[Any]) -> bytes:
    """HDF5's shuffle filter (all first bytes, then all second bytes), followed by its deflate filter."""
    planes = np.ascontiguousarray(image).view(np.uint8).reshape(-1, image.itemsize).T
    # Noise has no repeats to search for, so run-length matching packs it as tightly and takes less time.
    deflate = zlib.compressobj(DEFLATE_LEVEL, strategy=zlib.Z_RLE)
    return deflate.compress(planes.tobytes()) + deflate.flush()


def sample(block: range) -> NDArray[np.bool_]:
    """Which of a block's frames are saved even if they are misses."""
    return np.random.default_rng([MISS_SAMPLE_SEED, block.start]).random(len(block)) < MISS_SAMPLE_RATE


class FrameStack:
    """The pixels, masks, origins and per-shot values of frames `like` one. Call `flush` at the end."""

    def __init__(self, file: h5py.File, like: PackedFrame) -> None:
        self._file, self._rows, self._count = file, list[Values](), 0
        self._pixels = create_growing(file, DATA, like.dtype, (1, *like.shape))
        self._masks = create_growing(file, MASK, np.uint8, (1, *like.shape))
        append_rows(file, {path: values[:0] for path, values in _stacked([_origin_row(0, Origin())]).items()})
        own = tuple(f"{path}/" for path in (DATA, MASK, ORIGIN, PEAK_GROUP, "/cxi_version"))
        taken = {path for path in like.values if f"{path}/".startswith(own) or path in file}
        self._paths = {path: DISPLACED + path if path in taken else path for path in like.values}
        self._absent = {path: _absent_like(value) for path, value in like.values.items()}

    def __len__(self) -> int:
        return self._count

    def add(self, index: int, origin: Origin, frame: PackedFrame, more: Values | None = None) -> None:
        if not self._rows:
            self._resize(self._count + BUFFER_ROWS)  # which is slow, and takes no room
        for dataset, chunk in ((self._pixels, frame.pixels), (self._masks, frame.mask)):
            dataset.id.write_direct_chunk((self._count, 0, 0), chunk)
        self._count += 1
        values = {to: frame.values.get(path, self._absent[path]) for path, to in self._paths.items()}
        self._rows.append(values | _origin_row(index, origin) | (more or {}))
        if len(self._rows) >= BUFFER_ROWS:
            self.flush()

    def flush(self) -> None:
        rows, self._rows = self._rows, []
        self._resize(self._count)
        append_rows(self._file, _stacked(rows) if rows else {})

    def _resize(self, frames: int) -> None:
        for dataset in self._pixels, self._masks:
            dataset.resize(frames, axis=0)


def _absent_like(value: Any) -> Any:
    """For a frame from a file that lacks a value which the first one has."""
    return b"" if isinstance(value, bytes) else np.full_like(value, np.nan if value.dtype.kind == "f" else 0)


def _origin_row(index: int, origin: Origin) -> Values:
    names = {"file": os.fsencode(origin.file), "crystfel_event": os.fsencode(origin.crystfel_event or "")}
    return {f"{ORIGIN}/{name}": value for name, value in (names | {"event": origin.event, "frame": index}).items()}


def _stacked(rows: list[Values]) -> dict[str, NDArray[Any]]:
    return {
        path: np.array([row[path] for row in rows], object if isinstance(first, bytes) else None)
        for path, first in rows[0].items()
    }


class HitFile:
    """One CXI file, with its peak list and its geometry."""

    def __init__(self, folder: ResultFolder, stem: str, like: PackedFrame, regions: int, resources: ExitStack) -> None:
        with open_text(folder.stage(f"{stem}.geom")) as geometry:
            geometry.write(f"{GEOMETRY_HEAD}{PEAK_LIST_LINES}\n{like.geometry.rstrip()}\n")
        file = resources.enter_context(create_cxi(folder.stage(f"{stem}.cxi")))
        self.frames, self._peaks, self._resources = FrameStack(file, like), PeakList(file, regions), resources
        append_rows(file, {SAMPLED_MISS: np.empty(0, np.uint8)})
        self.counts: dict[str, Any] = {
            "file": f"{stem}.cxi",
            "kept": 0,
            "sampled_misses": 0,
            "geometry_complete": PLACEHOLDER not in like.geometry,
        }

    def add(self, index: int, origin: Origin, result: FrameResult, frame: PackedFrame) -> None:
        self.frames.add(index, origin, frame, {SAMPLED_MISS: not result.kept})
        self._peaks.add(result)
        self.counts["kept" if result.kept else "sampled_misses"] += 1

    def finish(self) -> None:
        self.frames.flush()
        self._peaks.flush()
        self._resources.close()


class Archive:
    """Sends each frame to the file of its kind: `hits.cxi`, `hits_2.cxi` and so on."""

    def __init__(self, folder: ResultFolder, regions: int, resources: ExitStack) -> None:
        self._folder = folder
        self._regions = regions
        self._resources = resources
        self._open: dict[object, HitFile] = {}  # the least recently used first
        spare = (f"hits_{number}" for number in count(2))
        free = (stem for stem in spare if folder.is_free(f"{stem}.cxi") and folder.is_free(f"{stem}.geom"))
        self._stems = chain(["hits"], free)
        self.files: list[dict[str, Any]] = []

    def file_for(self, frame: PackedFrame) -> HitFile:
        file = self._open.pop(kind := frame.kind, None)
        if file is None:
            if len(self._open) >= MOST_OPEN_FILES:
                self._open.pop(next(iter(self._open))).finish()
            resources = self._resources.enter_context(ExitStack())
            file = HitFile(self._folder, next(self._stems), frame, self._regions, resources)
            self.files.append(file.counts)
        self._open[kind] = file
        return file

    def finish(self) -> None:
        for file in self._open.values():
            file.finish()
