"""Raw frames are scanned a module at a time, as a card meets them, so that files and packets give the same result."""

from collections.abc import Sequence

import numpy as np

from mpfast.backends.arithmetic import MODULE_COLUMNS, MODULE_ROWS
from mpfast.backends.interface import Backend, Exposure, Scan, Search, Thumbnail, module_rows


def scan_by_module(backend: Backend, frames: Sequence[Exposure], search: Search) -> list[Scan]:
    """As `backend.scan`. Frames that are not raw, or not made of whole modules, are scanned in one piece."""
    height, width = frames[0].stored.shape
    if not frames[0].conversion or height == MODULE_ROWS or height % MODULE_ROWS or width != MODULE_COLUMNS:
        return backend.scan(frames, search)
    modules = [
        backend.scan(
            [_module(frame, number, rows) for frame in frames], search.modules[number] if search.modules else search
        )
        for number, rows in enumerate(module_rows(height))
    ]
    return [_stacked(scans) for scans in zip(*modules, strict=True)]


def _module(frame: Exposure, number: int, rows: slice) -> Exposure:
    invalid = None if frame.invalid is None else frame.invalid[rows]
    return Exposure(frame.stored[rows], invalid, frame.conversion and frame.conversion.modules[number])


def _stacked(scans: Sequence[Scan]) -> Scan:
    lists, patches, thumbnails = zip(*scans, strict=True)
    cells, logarithms, steps = zip(*thumbnails, strict=True)
    records = np.concatenate(lists)
    records[:, 0] += np.arange(0, len(lists) * MODULE_ROWS, MODULE_ROWS, dtype=np.uint16).repeat(list(map(len, lists)))
    return Scan(records, np.concatenate(patches), Thumbnail(np.concatenate(cells), sum(logarithms), sum(steps)))
