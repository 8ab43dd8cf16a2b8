"""The index arithmetic of virtual datasets: which part of which source fills a box."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from mpfast.errors import UnreadableFrame
from mpfast.readers.source import Pixels
from mpfast.readers.storage import Box, Shape

Selection = tuple[Sequence[int], ...]  # the rising indices along each axis


@dataclass(frozen=True)
class Mapping:
    """One selection of a virtual dataset, and the source that fills it."""

    file: str
    dataset: str
    virtual: Selection
    source_space: Any
    _sources: dict[Shape, Selection] = field(default_factory=dict, compare=False)

    def source(self, source_shape: Shape) -> Selection:
        """Returns what it selects in a source of this shape. Asking HDF5 for every frame would be slow."""
        if source_shape not in self._sources:
            self._sources[source_shape] = _selection(self.source_space, source_shape)
        return self._sources[source_shape]


@dataclass(frozen=True)
class Piece:
    """The part of a mapping that lies in a box."""

    mapping: Mapping
    positions: Box  # within the mapping's selection
    target: tuple[Any, ...]  # an index into the box

    @property
    def is_slice(self) -> bool:
        """Whether the `target` gives a view of the box, and no copy."""
        return isinstance(self.target[0], slice)

    def in_source(self, source_shape: Shape) -> tuple[Box, Callable[[Pixels], Pixels]]:
        """Returns the box to read from the source, and a function that picks this piece out of what was read."""
        source = self.mapping.source(source_shape)
        lengths, shape = tuple(map(len, self.mapping.virtual)), tuple(map(len, self.positions))
        long_axes = [axis for axis, indices in enumerate(source) if len(indices) > 1]
        spans = [span for span, length in zip(self.positions, lengths, strict=True) if length > 1]
        chosen, order = list(source), None
        if (
            len(spans) == len(long_axes)
            and [len(source[a]) for a in long_axes[1:]] == [n for n in lengths if n > 1][1:]
        ):
            for axis, span in zip(long_axes, spans, strict=True):
                chosen[axis] = source[axis][span.start : span.stop]
            complete = math.prod(map(len, chosen)) == math.prod(shape)
        else:  # the mapping reshapes: elements correspond in raster order
            order = np.ravel_multi_index(np.ix_(*self.positions), lengths)
            axis = long_axes[0] if long_axes else 0
            inner = math.prod(map(len, source[axis + 1 :]))
            first, last = int(order.min()) // inner, int(order.max()) // inner
            chosen[axis], order = source[axis][first : last + 1], order - first * inner
            complete = last < len(source[axis])
        if not complete:
            raise UnreadableFrame(f"the virtual source {self.mapping.file} ends before this frame")
        box = tuple(range(indices[0], indices[-1] + 1) for indices in chosen)

        def pick(values: Pixels) -> Pixels:
            part: Pixels = values[_index(tuple(chosen), box)]
            return part.reshape(shape) if order is None else part.ravel()[order]

        return box, pick


class Mappings:
    """All the mappings of a virtual dataset, with their bounds, so that those in a box are quickly found."""

    def __init__(self, dataset: Any) -> None:
        self._all = [mapping for source in dataset.virtual_sources() for mapping in _expand(source, dataset.shape)]
        ends = [[(indices[0], indices[-1]) for indices in mapping.virtual] for mapping in self._all]
        self._ends = np.array(ends, np.int64).reshape(-1, dataset.ndim, 2)

    def __iter__(self) -> Iterator[Mapping]:
        return iter(self._all)

    def pieces(self, box: Box) -> Iterator[Piece]:
        """Yields the part of each mapping that lies in the box."""
        near = (self._ends[..., 0] < [s.stop for s in box]) & (self._ends[..., 1] >= [s.start for s in box])
        for number in np.flatnonzero(near.all(axis=1)):
            mapping = self._all[number]
            sides = zip(mapping.virtual, box, strict=True)
            positions = tuple(range(bisect_left(all_, s.start), bisect_left(all_, s.stop)) for all_, s in sides)
            if all(positions):
                inside = tuple(all_[p.start : p.stop] for all_, p in zip(mapping.virtual, positions, strict=True))
                yield Piece(mapping, positions, _index(inside, box))


def fill_box(pieces: Sequence[Piece], shape: Shape) -> bool:
    """Tells whether the pieces are whole images that leave no part of the box empty."""
    is_filled = np.zeros(shape[:-2], bool)
    for piece in pieces:
        if piece.is_slice and tuple(map(len, piece.positions[-2:])) == shape[-2:]:
            is_filled[piece.target[:-2]] = True
    return bool(is_filled.all())


def covers(mappings: Sequence[Mapping], source_shape: Shape) -> bool:
    """Says whether these mappings of one source between them take all of it, in whole frames."""
    taken: set[int] = set()
    for mapping in mappings:
        first, *others = mapping.source(source_shape)
        if all(len(indices) == length for indices, length in zip(others, source_shape[1:], strict=True)):
            taken.update(first[: math.prod(map(len, mapping.virtual)) // max(math.prod(source_shape[1:]), 1)])
    return taken.issuperset(range(source_shape[0]))


def _expand(source: Any, shape: Shape) -> Iterator[Mapping]:
    """Yields the mapping of a virtual source, or one for each block if its names hold the block's number as %b."""
    virtual = _selection(source.vspace, shape)
    if not all(virtual):
        return
    names = source.file_name, source.dset_name
    blocks = [virtual]
    if any("%b" in name.replace("%%", "") for name in names):
        _, _, count, block = source.vspace.get_regular_hyperslab()
        axis = count.index(h5py.h5s.UNLIMITED)
        starts = range(0, len(virtual[axis]), block[axis])
        blocks = [(*virtual[:axis], virtual[axis][at : at + block[axis]], *virtual[axis + 1 :]) for at in starts]
    for number, selection in enumerate(blocks):
        file, dataset = ("%".join(part.replace("%b", str(number)) for part in name.split("%%")) for name in names)
        yield Mapping(file, dataset, selection, source.src_space)


def _selection(space: Any, shape: Shape) -> Selection:
    kind = space.get_select_type()
    if kind != h5py.h5s.SEL_HYPERSLABS:
        return tuple(range(length if kind == h5py.h5s.SEL_ALL else 0) for length in shape)
    if space.is_regular_hyperslab():
        return tuple(_regular(*axis) for axis in zip(*space.get_regular_hyperslab(), shape, strict=True))
    blocks = space.get_select_hyper_blocklist().tolist()
    axes = [sorted({i for low, high in blocks for i in range(low[a], high[a] + 1)}) for a in range(len(shape))]
    if math.prod(map(len, axes)) != space.get_select_npoints():
        raise UnreadableFrame("a virtual mapping is not rectangular; copy the frames with h5repack")
    return tuple(axes)


def _regular(start: int, stride: int, count: int, block: int, length: int) -> Sequence[int]:
    stop = length if h5py.h5s.UNLIMITED in (count, block) else start + (count - 1) * stride + block
    if count == 1 or stride == block:
        return range(start, stop)
    if block == 1:
        return range(start, stop, stride)
    return [i for first in range(start, stop, stride) for i in range(first, min(first + block, stop))]


def _index(selection: Selection, box: Box) -> tuple[Any, ...]:
    """Returns a NumPy index for a selection inside a box. It uses slices where it can, since they copy nothing."""
    pairs = list(zip(selection, box, strict=True))
    slices = [slice(s[0] - b.start, s[-1] + 1 - b.start, s.step) for s, b in pairs if isinstance(s, range)]
    return tuple(slices) if len(slices) == len(box) else np.ix_(*(np.subtract(s, b.start) for s, b in pairs))
