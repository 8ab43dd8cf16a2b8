"""Scans raw frames a module at a time, as a card meets them, so that files and packets give the same result."""

from collections.abc import Iterator, Sequence

import numpy as np

from mpfast.backends.arithmetic import MODULE_COLUMNS, MODULE_ROWS
from mpfast.backends.interface import Backend, Exposure, Scan, Search, Thumbnail, module_rows


def scan_by_module(backend: Backend, frames: Sequence[Exposure], search: Search) -> Iterator[Scan]:
    """Returns the scan of each frame. Frames that are not raw, or not made of whole modules, are scanned in one piece.

    A frame's modules are put together only when its scan is asked for, so that the caller finds it in the cache.
    """
    height, width = frames[0].stored.shape
    if not frames[0].conversion or height == MODULE_ROWS or height % MODULE_ROWS or width != MODULE_COLUMNS:
        return iter(backend.scan(frames, search))
    modules = [
        backend.scan(_modules(frames, number, rows), search.modules[number] if search.modules else search)
        for number, rows in enumerate(module_rows(height))
    ]
    return map(_stacked, zip(*modules, strict=True))


def _modules(frames: Sequence[Exposure], number: int, rows: slice) -> list[Exposure]:
    """Returns one module of each frame."""
    return [
        Exposure(stored[rows], None if invalid is None else invalid[rows], conversion and conversion.modules[number])
        for stored, invalid, conversion in frames
    ]


def _stacked(scans: Sequence[Scan]) -> Scan:
    """Joins the scans of a frame's modules, from the top down."""
    lists, patches, thumbnails = zip(*scans, strict=True)
    cells, logarithms, steps = zip(*thumbnails, strict=True)
    records = np.concatenate(lists)
    records[:, 0] += np.arange(0, len(lists) * MODULE_ROWS, MODULE_ROWS, dtype=np.uint16).repeat(list(map(len, lists)))
    return Scan(records, np.concatenate(patches), Thumbnail(np.concatenate(cells), sum(logarithms), sum(steps)))
