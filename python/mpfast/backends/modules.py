"""Scans raw frames a module at a time, as a card meets them, so that files and packets give the same result."""

from collections.abc import Iterator, Sequence

import numpy as np

from mpfast.backends.arithmetic import MODULE_COLUMNS, MODULE_ROWS
from mpfast.backends.interface import Backend, Exposure, Scan, Search, Thumbnail, module_rows


def rows_scanned_at_once(frame: Exposure) -> int:
    """Returns the rows of one module. A frame that is not raw, or not made of whole modules, is scanned whole."""
    height, width = frame.stored.shape
    return MODULE_ROWS if frame.conversion and not height % MODULE_ROWS and width == MODULE_COLUMNS else height


def scan_by_module(backend: Backend, frames: Sequence[Exposure], search: Search) -> Iterator[Scan]:
    """Returns the scan of each frame. The modules of raw frames are scanned apart.

    A frame's modules are put together only when its scan is asked for, so that the caller finds it in the cache.
    """
    if (height := frames[0].stored.shape[0]) == rows_scanned_at_once(frames[0]):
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
