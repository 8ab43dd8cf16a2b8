"""Scans a batch of frames and examines each while it is still in the cache, all in one compiled call."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.cpu.adaptive import adaptive
from mpfast.backends.cpu.condition import Unconditioned
from mpfast.backends.cpu.source import LANES
from mpfast.backends.cpu.stored import StoredPixels
from mpfast.backends.cpu.window import ScanInput
from mpfast.backends.interface import Examination, Examined, Exposure, Plane, Records, Search, read_only
from mpfast.support.compiled import compiled_with

BATCH_FRAMES = 16
examine: Callable[..., tuple[NDArray[np.void], tuple[Any, ...]]]  # stands for an `Examination.compiled_step`


def suits_batch(frame: Exposure, search: Search) -> bool:
    plain = isinstance(pixels := frame.stored, np.ndarray) and frame.invalid is None and not frame.conversion
    return plain and search.rule == "adaptive" and pixels.shape[1] >= LANES


def examine_batch(
    frames: Sequence[Exposure], like: ScanInput, search: Search, examination: Examination, room: tuple[Records, Plane]
) -> list[Examined | None]:
    """Examines frames that are all `like` the first. One whose key points do not fit the `room` gets None."""
    planes = [read_only(frame.pixels).view(np.uint8) for frame in frames]
    kernel = search.margin, search.threshold, search.thumbnail_shift, examination.needs_roughness
    given = like, kernel, room, examination.compiled_context(frames[0])
    loop = _loop_around(examination.compiled_step)
    shares = [planes[start : start + BATCH_FRAMES] for start in range(0, len(planes), BATCH_FRAMES)]
    examined: list[Examined | None] = []
    # Each length of tuple would be compiled apart. Each call leaves the caches cold, so Python's turn comes after all.
    for features, rows in [loop((*own * BATCH_FRAMES,)[:BATCH_FRAMES], len(own), *given) for own in shares]:
        end = 0
        for fits, size, figures in rows:
            end += size
            examined.append((features[end - size : end], figures) if fits else None)
    return examined


@cache
def _loop_around(step: Callable[..., Any]) -> Callable[..., Any]:
    return compiled_with(scan_and_examine, examine=step)


def scan_and_examine(
    planes: tuple[NDArray[np.uint8], ...],
    count: int,
    like: ScanInput,
    kernel: tuple[int, int, int, bool],
    room: tuple[Records, Plane],
    context: Any,
) -> tuple[NDArray[np.void], list[tuple[bool, int, tuple[Any, ...]]]]:
    """Returns all the features of the first `count` planes, and a row for each plane.

    The row says whether its key points fitted, how many of the features are its own, and what its figures are.
    """
    (margin, threshold, shift, roughness), (records, cells), lists = kernel, room, []
    rows: list[tuple[bool, int, tuple[Any, ...]]] = []
    for plane in planes:
        if len(rows) == count:
            break
        stored, steps = StoredPixels(plane, *like.frame.stored[1:]), np.zeros(2, np.int64)
        source = ScanInput(Unconditioned(stored, *like.frame[1:]), *like[1:])
        found = adaptive(source, margin, threshold, records, shift, cells, steps, roughness)
        fits = found <= len(records)
        features, figures = examine(stored, records[: found * fits], cells, steps, context)  # noqa: F821
        lists.append(features)
        rows.append((fits, len(features), figures))
    joined, end = np.empty(sum([len(some) for some in lists]), lists[0].dtype), 0
    for some in lists:
        for feature in some:
            joined[end], end = feature, end + 1
    return joined, rows
