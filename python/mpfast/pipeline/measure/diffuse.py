"""Learns the smooth scatter of water and air from thumbnails, since its curvature would hide a wide, faint spot."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import INVALID
from mpfast.backends.cpu.backend import CpuBackend
from mpfast.backends.interface import Plane
from mpfast.support.compiled import step
from mpfast.support.quantiles import insert

REACH = 3  # cells; a median so wide holds no spot, even of a crystal that never leaves
LEAST_CONTRAST = 4  # over the noise; a flatter scatter hides nothing, and cannot be measured
PAIRS = 31  # of cells, that measure a frame's share of the scatter


class Diffuse(NamedTuple):
    """Holds a run's usual scatter, and the pairs of cells from which a frame's share of it is measured."""

    levels: Plane  # for each cell
    bright: NDArray[np.intp]  # flat indices, in pairs
    dim: NDArray[np.intp]


def median_over(levels: Plane, offsets: Iterable[tuple[int, int]]) -> Plane:
    """Returns the median of each cell and of the cells at plus and minus these offsets from it."""
    (rows, columns), padded, window = levels.shape, np.pad(levels, REACH, constant_values=INVALID), [levels]
    for down, across in offsets:
        ahead, behind = (padded[REACH + s * down :, REACH + s * across :][:rows, :columns] for s in (1, -1))
        broken = np.maximum(ahead, behind) == INVALID  # half a pair would tilt the median beside a gap
        window += [ahead * ~broken, behind | broken * np.uint16(INVALID)]
    return CpuBackend().median(window)


def learn_diffuse(thumbnails: Sequence[Plane]) -> Diffuse:
    """Returns the scatter that these thumbnails have in common, without their spots."""
    usual = CpuBackend().median(thumbnails)
    valid = usual != INVALID
    if not valid.any():
        return Diffuse(np.zeros_like(usual), np.empty(0, np.intp), np.empty(0, np.intp))
    # Along rows and then columns, which keeps the corners of panels.
    steps = range(1, REACH + 1)
    levels = median_over(median_over(usual, ((0, step) for step in steps)), ((step, 0) for step in steps))
    levels[~valid] = levels[valid].mean()
    places = np.flatnonzero(valid)
    places = places[:: max(len(places) // (16 * PAIRS), 1) | 1]
    places = places[np.argsort(levels.ravel()[places], kind="stable")]
    bright, dim = places[::-1][: 4 * PAIRS : 4], places[: 8 * PAIRS : 8]
    bright = bright[: len(dim)]
    noise = np.abs(usual.take(places).astype(float) - levels.take(places)).mean()
    apart = levels.take(bright) > levels.take(dim) + LEAST_CONTRAST * noise
    return Diffuse(levels, bright[apart], dim[apart])


@step
def share_in(cells: Plane, diffuse: Diffuse) -> np.float32:
    """Returns the factor by which the usual scatter must be scaled to match this frame."""
    ratios, count, columns = np.empty(PAIRS, np.float32), 0, cells.shape[1]
    for pair in range(len(diffuse.bright)):
        bright, dim = divmod(diffuse.bright[pair], columns), divmod(diffuse.dim[pair], columns)
        if max(cells[bright], cells[dim]) != INVALID:
            usual = np.float32(diffuse.levels[bright]) - np.float32(diffuse.levels[dim])
            ratio = (np.float32(cells[bright]) - np.float32(cells[dim])) / usual
            count = insert(ratios, count, ratio)
    return ratios[count // 2] if count else np.float32(0)
