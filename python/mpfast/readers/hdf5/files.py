"""Reads HDF5 datasets, and notices missing data that the library would pass over in silence.

HDF5 returns the fill value for a chunk that was never written and for a virtual source that it cannot open, and it
keeps every virtual source open. So chunks are checked, and virtual datasets are put together here.
"""

import math
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import product
from operator import add, gt, mod
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from mpfast.errors import UnreadableFrame
from mpfast.frame import Chunk
from mpfast.readers.hdf5.direct import LEAST_DIRECT, DirectChunks, holds_native_numbers
from mpfast.readers.hdf5.virtual import Mapping, Mappings, Piece, covers, fill_box
from mpfast.readers.source import Mask, Pixels, Shape, Stored
from mpfast.readers.storage import Box, StoredBox
from mpfast.support.frame_buffers import FrameBuffers

_OPEN_DATASETS = 36  # the 16 modules of a frame, their masks and a few more, yet far below any limit on open files
_CACHE_BYTES = 256 << 20
_MAX_NESTING = 8
ONLY_FILL = "the frame holds only its dataset's fill value, so it may never have been written"
_GLANCE = 1 << 15  # pixels; the first such stretch shows that nearly any frame is not blank


def is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5", ".hdf", ".cxi", ".nxs", ".nx5") or bool(h5py.is_hdf5(path))


def open_file(path: Path) -> Any:
    """Opens an HDF5 file for reading, even one that is still being written in SWMR mode."""
    try:
        return h5py.File(path, "r", rdcc_nbytes=0)  # `Array` keeps the chunks that are worth keeping
    except BlockingIOError as error:
        raise OSError(f"{path.name} is locked by a program that has it open for writing") from error
    except OSError as error:
        if "already open for write" not in str(error):
            raise
    try:  # not at first, since this mode overlooks truncation
        return h5py.File(path, "r", rdcc_nbytes=0, swmr=True)
    except OSError as error:
        raise OSError(f"{path.name} is open for writing, or its writer died (h5clear -s mends that)") from error


def _links(file: Any, name: str) -> Iterator[str]:
    """Yields the places on the way to `name`, as far as there are links. A failed open would be much slower."""
    place = ""
    with suppress(KeyError, OSError, RuntimeError, ValueError):
        for part in filter(None, name.split("/")):
            if part != "." and not file.id.links.exists(f"{place}/{part}".encode(errors="surrogateescape")):
                return
            yield (place := f"{place}/{part}")


def find_item(file: Any, name: str) -> Any:
    """Returns the group or dataset, or None if there is none, or no way to it."""
    if len([*_links(file, name)]) < len([*filter(None, name.split("/"))]):
        return None
    with suppress(KeyError, OSError, RuntimeError):  # a link into a damaged file, or to itself
        return file[name]
    with suppress(KeyError, OSError, RuntimeError):  # HDF5 follows no link into a file that is being written
        if isinstance(link := file.get(name, getlink=True), h5py.ExternalLink):
            return open_file(Path(file.filename).parent / link.filename)[link.path]
    return None


def find_dataset(file: Any, name: str) -> Any:
    """Returns the dataset, or None if there is none, or it has no shape."""
    item = find_item(file, name)
    return item if isinstance(item, h5py.Dataset) and item.shape is not None else None


def is_virtual(item: Any) -> bool:
    return bool(item.get_create_plist().get_layout() == h5py.h5d.VIRTUAL)


def stored(item: Any) -> Stored:
    """Returns a dataset's real file and its address there, which are the same whichever links lead to it."""
    return Path(os.fsdecode(h5py.h5f.get_name(item))).resolve(), str(h5py.h5g.get_objinfo(item).objno)


def broken_link(file: Any, name: str) -> str | None:
    """Says which link on the way to `name` leads nowhere, if one does."""
    for place in [*_links(file, name)][-1:]:
        if find_item(file, place) is None:
            link = file.get(place, getlink=True)
            target = getattr(link, "filename", None) or getattr(link, "path", "an object")
            return f"{place} links to {target}, which is missing or damaged"
    return None


class Block(NamedTuple):
    """The values that were read from a box, and what is missing or in doubt among them."""

    values: Pixels
    holes: Mask | None  # the pixels that a virtual dataset maps to nothing
    doubtful: bool  # only fill values, where HDF5 cannot tell whether they were written


class Files:
    """Keeps the most recently read datasets open. A file closes when the last of its datasets is dropped."""

    def __init__(self) -> None:
        self.array, self.buffers = lru_cache(_OPEN_DATASETS)(self._open), FrameBuffers()

    def _open(self, place: Any, name: str) -> "Array":
        """`place` is a path, or an open file, which may exist only in memory."""
        file = open_file(place) if isinstance(place, Path) else place
        if (dataset := find_dataset(file, name)) is None:
            raise UnreadableFrame(
                broken_link(file, name) or f"there is no dataset {name} in {Path(file.filename).name}"
            )
        return Array(dataset, self)

    def close(self) -> None:
        self.array.cache_clear()
        self.buffers = FrameBuffers()


class Array:
    """A dataset whose reads fail where data are missing."""

    def __init__(self, dataset: Any, files: Files) -> None:
        self._dataset, self._files = dataset, files
        # h5py's object keeps the property list that it consults, and HDF5 crashes at exit if a virtual dataset's is
        # still open. So the questions go to one that is dropped at once.
        dataset = h5py.Dataset(dataset.id)
        self.shape: Shape = dataset.shape
        self.dtype: np.dtype[Any] = dataset.dtype.newbyteorder("=")
        self.path = Path(dataset.file.filename)
        self._chunks: Shape | None = dataset.chunks
        self._fill = dataset.fillvalue
        properties = dataset.id.get_create_plist()
        self._unwritten = 0 if properties.get_fill_time() == h5py.h5d.FILL_TIME_NEVER else self._fill
        self._filtered = properties.get_nfilters() > 0
        self._direct, self._is_native = DirectChunks(dataset, properties), holds_native_numbers(dataset)
        self._fills_gaps = (
            properties.get_fill_time() != h5py.h5d.FILL_TIME_NEVER
            and properties.fill_value_defined() != h5py.h5d.FILL_VALUE_UNDEFINED
        )
        self._locate_source = lru_cache(_OPEN_DATASETS)(partial(locate_source, referrer=self.path))
        self.is_virtual: bool = dataset.is_virtual
        self._mappings = Mappings(dataset) if self.is_virtual else None
        self._cached: tuple[tuple[Box, bool], Pixels] | None = None

    @cached_property
    def stored(self) -> Stored:
        return stored(self._dataset.id)

    def _source(self, mapping: Mapping) -> "Array":
        place = self._dataset.file if mapping.file == "." else self._locate_source(mapping.file)
        return self._files.array(place, mapping.dataset)

    def source_dtype(self, depth: int = 0) -> np.dtype[Any]:
        """Returns the type of the stored pixels, which a virtual dataset may widen."""
        for mapping in self._mappings if self._mappings and depth < _MAX_NESTING else ():
            with suppress(OSError, UnreadableFrame):
                return self._source(mapping).source_dtype(depth + 1)
        return self.dtype

    def origin(self, row: int, depth: int = 0) -> tuple[Any, int]:
        """Returns the dataset that stores this row, or its first part, and the row's number there."""
        box = range(row, row + 1), *map(range, self.shape[1:])
        for piece in self._mappings.pieces(box) if self._mappings and depth < _MAX_NESTING else ():
            source = self._source(piece.mapping)
            return source.origin(piece.in_source(source.shape)[0][0].start, depth + 1)
        return self._dataset, row

    def files(self) -> set[Path]:
        """Returns this dataset's file, and those of its virtual sources that exist."""
        found = {self.path}
        for name in {mapping.file for mapping in self._mappings or ()}:
            with suppress(UnreadableFrame):
                found.add(locate_source(name, self.path))
        return {path.resolve() for path in found}

    def covered(self, depth: int = 0) -> set[Stored]:
        """Returns this dataset, and each source, at any depth, of which it leaves nothing out."""
        found = {self.stored}
        if self._mappings is None or depth > _MAX_NESTING:
            return found
        uses = defaultdict(list)
        for mapping in self._mappings:
            uses[mapping.file, mapping.dataset].append(mapping)
        for mappings in uses.values():
            with suppress(OSError, UnreadableFrame):  # reported when its frames are read
                source = self._source(mappings[0])
                if source.stored != self.stored and covers(mappings, source.shape):
                    found |= source.covered(depth + 1)
        return found

    def storage(self, box: Box, is_own: bool = True, depth: int = 0) -> Iterator[StoredBox]:
        """Yields the parts of real datasets that a box is read from."""
        if self._mappings is None:
            yield StoredBox(*self.stored, self.shape, box, is_own)
            return
        if depth > _MAX_NESTING:
            raise UnreadableFrame(f"the virtual dataset {self._dataset.name} refers to itself")
        for piece in self._mappings.pieces(box):
            source = self._source(piece.mapping)
            source_box = piece.in_source(source.shape)[0]
            takes_all = math.prod(map(len, source_box)) == math.prod(map(len, piece.positions))
            yield from source.storage(source_box, is_own and takes_all, depth + 1)

    def frame(self, *index: int) -> Pixels:
        """Returns the frame at this index. It is a masked array if a virtual dataset maps some of it to nothing."""
        shape = self.shape[len(index) :]
        values, holes, doubtful = self.read((*(range(at, at + 1) for at in index), *map(range, shape)))
        if doubtful:
            raise UnreadableFrame(ONLY_FILL)
        return (values if holes is None else np.ma.masked_array(values, holes)).reshape(shape)

    def stored_chunk(self, box: Box, depth: int = 0) -> Chunk | None:
        """Returns the box as it is compressed, if it is exactly one chunk, here or in a source of the same type."""
        shape, corner = tuple(map(len, box)), tuple(side.start for side in box)
        if self._mappings is not None and depth < _MAX_NESTING:
            if len(pieces := list(self._mappings.pieces(box))) != 1:
                return None
            source = self._source(pieces[0].mapping)
            source_box = pieces[0].in_source(source.shape)[0]
            whole = (
                np.broadcast_to(0, shape)[pieces[0].target].size == math.prod(shape) == math.prod(map(len, source_box))
            )
            return source.stored_chunk(source_box, depth + 1) if whole and source.dtype == self.dtype else None
        return self._direct.compressed(corner) if self._is_one_chunk(shape, corner) else None

    def _is_one_chunk(self, shape: Shape, corner: Shape) -> bool:
        return shape == self._chunks and not any(map(mod, corner, shape))

    def read_mask(self, box: Box | None = None) -> Pixels:
        """Reads a box of a mask, by default all of it. A mask may leave its good pixels unwritten."""
        return self.read(box or tuple(map(range, self.shape)), sparse=True).values

    def read(self, box: Box, sparse: bool = False, depth: int = 0, out: Pixels | None = None) -> Block:
        """Reads a box. If it is `sparse`, what was never written reads as the fill value, and is no fault.

        The values are put into `out` if that is given. It is contiguous, and has the box's size.
        """
        shape, corner = tuple(map(len, box)), tuple([side.start for side in box])
        if len(box) != len(self.shape) or any(map(gt, map(add, corner, shape), self.shape)):
            raise UnreadableFrame(f"{self._dataset.name} in {self.path.name} has shape {self.shape} and ends too soon")
        own = out.reshape(shape) if out is not None and out.dtype == self.dtype else None
        if self._mappings is not None:
            block = self._assemble(self._mappings, box, sparse, depth)
        elif (chunk := self._read_one_chunk(shape, corner, own)) is not None:
            block = Block(chunk, None, False)
        else:
            values = self._read_cached(box, sparse, own)
            block = Block(values, None, not sparse and self._shares_storage(box) and self._only_fill(values))
        if out is not None and block.values is not own:
            out[...] = _clipped(block.values, out.dtype).reshape(out.shape)
        return block

    def _read_one_chunk(self, shape: Shape, corner: Shape, out: Pixels | None) -> Pixels | None:
        """Serves the usual case, in which a frame is one chunk. It returns None in any other."""
        if not (self._direct.can_fill and self._is_one_chunk(shape, corner)):
            return None
        values = self._empty(shape) if out is None else out
        return values if self._fill_chunk(corner, values) else None

    def _empty(self, shape: Shape) -> Pixels:
        return self._files.buffers.empty(shape, self.dtype)

    def _only_fill(self, values: Pixels) -> bool:
        fill, flat = self._unwritten, values.ravel()
        parts = (flat[start : start + _GLANCE] for start in range(0, flat.size, _GLANCE))
        return all((np.isnan(part) if fill != fill else part == fill).all() for part in parts)

    def _shares_storage(self, box: Box) -> bool:
        """Says whether the box is only a part of a chunk, or of a dataset that has no chunks.

        HDF5 then cannot tell whether it was written, because writing any part makes the whole count as written.
        """
        sides = zip(box, self._chunks or self.shape, self.shape, strict=True)
        return any(s.start % step or (s.stop % step and s.stop < end) for s, step, end in sides)

    def _read_cached(self, box: Box, sparse: bool, out: Pixels | None) -> Pixels:
        whole = self._whole_chunks(box)
        if whole == box:
            return self._read_stored(box, sparse, out)
        cached = self._cached
        if cached is None or cached[0] != (whole, sparse):
            self._cached = None
            cached = self._cached = (whole, sparse), self._read_stored(whole, sparse)
        inside = tuple(slice(s.start - w.start, s.stop - w.start) for s, w in zip(box, whole, strict=True))
        return cached[1][inside].copy()

    def _whole_chunks(self, box: Box) -> Box:
        """Returns the box grown to the chunks that have to be decompressed for it anyway, within `_CACHE_BYTES`."""
        if not (self._chunks and self._filtered):
            return box
        sides = zip(box, self._chunks, self.shape, strict=True)
        whole = [range(s.start // step * step, min(-(-s.stop // step) * step, end)) for s, step, end in sides]
        fitting = max(1, _CACHE_BYTES // (math.prod(map(len, whole[1:])) * self.dtype.itemsize))
        if len(whole[0]) > fitting:
            start = whole[0].start + (box[0].start - whole[0].start) // fitting * fitting
            whole[0] = range(start, max(box[0].stop, min(start + fitting, whole[0].stop)))
        return tuple(whole)

    def _read_stored(self, box: Box, sparse: bool, out: Pixels | None = None) -> Pixels:
        shape = tuple(map(len, box))
        if self._is_native and math.prod(shape) * self.dtype.itemsize >= LEAST_DIRECT:
            values = self._empty(shape) if out is None else out
            if self._fill_chunks(box, values):
                return values
            if not self._fills_gaps:  # the memory still holds an earlier frame
                values.fill(0)
            selection = self._dataset.id.get_space()
            selection.select_hyperslab(tuple(side.start for side in box), shape)
            self._dataset.id.read(h5py.h5s.create_simple(shape), selection, values)
        else:
            values = self._dataset[tuple(slice(side.start, side.stop) for side in box)]
        if not sparse and not self._was_written(box, values):
            raise UnreadableFrame(f"this part of {self._dataset.name} in {self.path.name} was never written")
        return values

    def _fill_chunks(self, box: Box, values: Pixels) -> bool:
        """Decodes the chunks of a box into `values`. Returns False if it cannot, and HDF5 must then read the box."""
        if self._chunks is None or not self._direct.can_fill or self._shares_storage(box):
            return False
        for corner in product(*(side[::step] for side, step in zip(box, self._chunks, strict=True))):
            sides = zip(corner, box, self._chunks, strict=True)
            part = values[tuple(slice(at - side.start, at - side.start + step) for at, side, step in sides)]
            chunk = part if part.shape == self._chunks and part.flags.c_contiguous else self._empty(self._chunks)
            if not self._fill_chunk(corner, chunk):
                return False
            if chunk is not part:
                part[...] = chunk[tuple(map(slice, part.shape))]
        return True

    def _fill_chunk(self, corner: Shape, out: Pixels) -> bool:
        try:
            return self._direct.fill(corner, out)
        except ValueError as error:
            raise UnreadableFrame(f"{self._dataset.name} in {self.path.name}: {error}") from error

    def _was_written(self, box: Box, values: Pixels) -> bool:
        if self._chunks is None:
            return bool(self._dataset.id.get_storage_size())
        if self._fill != self._fill and not np.isnan(values).all():
            return True  # an absent module, marked as such by NaN
        # Looking a chunk up takes time in proportion to the file's length, so only blank ones are looked up.
        starts = [range(s.start // step * step, s.stop, step) for s, step in zip(box, self._chunks, strict=True)]
        for place in np.ndindex(*map(len, starts)):
            corner = tuple(axis[i] for axis, i in zip(starts, place, strict=True))
            sides = zip(corner, box, self._chunks, strict=True)
            part = values[tuple(slice(max(at - s.start, 0), at + step - s.start) for at, s, step in sides)]
            row = part[..., part.shape[-2] // 2, :] if part.ndim > 1 else part
            blank = self._blank(row) and self._blank(part)
            if blank and self._dataset.id.get_chunk_info_by_coord(corner).byte_offset is None:
                return False
        return True

    def _blank(self, values: Pixels) -> bool:
        return not values.any() or bool(self._fill and (self._fill != self._fill or (values == self._fill).all()))

    def _assemble(self, mappings: Mappings, box: Box, sparse: bool, depth: int) -> Block:
        """Puts a box of a virtual dataset together from its sources."""
        if depth > _MAX_NESTING:
            raise UnreadableFrame(f"the virtual dataset {self._dataset.name} refers to itself")
        shape, pieces = tuple(map(len, box)), list(mappings.pieces(box))
        if not pieces and not sparse:
            raise UnreadableFrame(f"the virtual dataset {self._dataset.name} has no source for this frame")
        values, holes, doubtful = self._empty(shape), None, True
        if not fill_box(pieces, shape):
            values[...], holes = self._fill, np.ones(shape, bool)
        for piece in pieces:
            own_holes, is_blank = self._read_piece(piece, values, sparse, depth)
            doubtful &= is_blank
            if own_holes is not None or holes is not None:
                holes = np.zeros(shape, bool) if holes is None else holes
                holes[piece.target] = False if own_holes is None else own_holes
        return Block(values, holes if holes is not None and holes.any() else None, doubtful)

    def _read_piece(self, piece: Piece, values: Pixels, sparse: bool, depth: int) -> tuple[Mask | None, bool]:
        """Fills in one piece of `values`. Returns its holes, and whether it is doubtful."""
        source = self._source(piece.mapping)
        (source_box, pick), place = piece.in_source(source.shape), values[piece.target]
        is_in_place = piece.is_slice and place.flags.c_contiguous and place.size == math.prod(map(len, source_box))
        block = source.read(source_box, sparse, depth + 1, place if is_in_place else None)
        if not is_in_place:
            values[piece.target] = _clipped(pick(block.values), self.dtype)
        return None if block.holes is None else pick(block.holes), block.doubtful


def locate_source(name: str, referrer: Path) -> Path:
    """Returns the file that a virtual dataset or a link in `referrer` names.

    It looks where HDF5 does: at an absolute name first, then by prefix, beside that file and in the working folder.
    """
    if name == ".":
        return referrer
    path = Path(name)
    if path.is_absolute() and path.is_file():
        return path
    here = referrer.parent
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(here)).split(os.pathsep)
    for folder in (*(Path(prefix) for prefix in prefixes if prefix), here, Path(), referrer.resolve().parent):
        if (candidate := Path(folder, path.name if path.is_absolute() else path)).is_file():
            return candidate
    raise UnreadableFrame(f"the virtual source {name} is missing")


def _clipped(values: Pixels, dtype: np.dtype[Any]) -> Pixels:
    """Clips values to the range of a narrower integer type, as HDF5 does. NumPy would wrap them around."""
    if dtype.kind not in "iu" or np.can_cast(values.dtype, dtype):
        return values
    wanted = np.iinfo(dtype)
    if values.dtype.kind == "f":  # which may round the highest value up, to one that does not fit
        is_high = values >= np.float64(wanted.max)
        return np.where(is_high, dtype.type(wanted.max), np.where(is_high, 0, values).clip(wanted.min).astype(dtype))
    own = np.iinfo(values.dtype)
    return np.asarray(values.clip(max(own.min, wanted.min), min(own.max, wanted.max)))
