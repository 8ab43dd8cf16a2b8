"""Smooths a frame's thumbnail and measures its noise. Places are given in cells."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import CELL_SIDE, INVALID, TILE_COLUMNS
from mpfast.backends.cpu.source import load as load_cells
from mpfast.backends.interface import Plane
from mpfast.pipeline.measure.diffuse import Diffuse
from mpfast.pipeline.measure.patches import LANES, floats, from_left, from_right, load
from mpfast.pipeline.measure.significance import STEP_CAP
from mpfast.support.compiled import brief, called, inlined, step
from mpfast.support.quantiles import insert
from mpfast.support.vector import (
    absolute,
    convert,
    count_bits,
    item,
    lane_bits,
    lane_sum,
    maximum,
    minimum,
    store,
    where,
)

BORDER = 8  # of invalid cells, so that no step to a cell's neighbours needs a check
ARM = 3  # from a cell to the surroundings that it is compared with
SMOOTHED_NOISE = 0.375  # per unit of a cell's
SIGMA_PER_DETAIL = 0.627  # a cell's noise over the mean size of `detail`
SIGMA_PER_CAPPED_DETAIL = 1.03 * SIGMA_PER_DETAIL  # capping takes 3% from Gaussian noise
NOISE_ROWS = 12  # about a cell, from which its noise is measured
SAMPLED_CELLS = 101  # for their median


class ThumbnailImage(NamedTuple):
    """Holds a thumbnail as flat images of `stride` columns, with a border.

    Invalid cells are NaN, and so are their neighbours in the smoothed image.
    """

    levels: NDArray[np.float32]
    smoothed: NDArray[np.float32]
    candidates: NDArray[np.int32]  # scratch
    rows: int
    columns: int
    stride: int


def new_thumbnail_image(shape: tuple[int, int]) -> ThumbnailImage:
    """Returns an image to be used for every frame of a detector, since fresh memory of this size is slow."""
    stride = -(-shape[1] // LANES) * LANES + 2 * BORDER
    size = (shape[0] + 4 * BORDER) * stride
    memory = np.full(2 * size + LANES, np.nan, np.float32)
    aligned = memory[(-memory.ctypes.data // 4 - BORDER) % LANES :]  # so that a row's vectors do not split cache lines
    return ThumbnailImage(aligned[:size], aligned[size : 2 * size], np.empty(size, np.int32), *shape, stride)


@inlined
def place(image: ThumbnailImage, row: int, column: int) -> int:
    """Returns the flat index of a cell."""
    return (row + BORDER) * image.stride + BORDER + column


@inlined
def cell_of(pixel: float) -> float:
    """Converts a row or column of the frame to one of the thumbnail."""
    return (pixel + 0.5) / CELL_SIDE - 0.5


@inlined
def pixel_of(cell: float) -> float:
    """Converts a row or column of the thumbnail to one of the frame."""
    return (cell + 0.5) * CELL_SIDE - 0.5


def usual_cell(cells: Plane) -> float:
    """Returns the median of a sample of the valid cells, or NaN if there are none."""
    return gauge_cells(cells, False, True)[2]


@brief
def gauge_cells(cells: Plane, zero_is_clipped: bool, levelled: bool) -> tuple[int, int, float]:
    """Returns how many pixels are valid, and how many of those are beyond the range of 16 bits.

    The third number is the `usual_cell` if the thumbnail is `levelled` by a background, and otherwise NaN.
    """
    invalid = clipped = 0
    whole, lowest = cells.size // TILE_COLUMNS * TILE_COLUMNS, 0 if zero_is_clipped else INVALID - 1
    for start in range(0, whole, TILE_COLUMNS):
        some = load_cells(cells, start)
        invalid += count_bits(lane_bits(some == INVALID))
        clipped += count_bits(lane_bits((some == INVALID - 1) | (some == lowest)))
    for at in range(whole, cells.size):
        cell = item(cells, at)
        invalid, clipped = invalid + (cell == INVALID), clipped + ((cell == INVALID - 1) | (cell == lowest))
    return (cells.size - invalid) * CELL_SIDE**2, clipped * CELL_SIDE**2, median_cell(cells) if levelled else np.nan


@step
def median_cell(cells: Plane) -> float:
    """Returns the median of a sample of the valid cells, or NaN if the sample has none."""
    stride = cells.size // SAMPLED_CELLS | 1
    ordered, count = np.empty(cells.size // stride + 1, np.float32), 0
    for at in range(0, cells.size, stride):
        if item(cells, at) != INVALID:
            count = insert(ordered, count, np.float32(item(cells, at)))
    return np.float64(ordered[count // 2] + ordered[(count - 1) // 2]) / 2 if count else np.nan


@inlined
def summed_down(image: ThumbnailImage, at: int) -> Any:
    """Applies the 1-2-1 filter down the columns, for one vector of cells."""
    return (
        load(image.levels, at - image.stride)
        + load(image.levels, at + image.stride)
        + load(image.levels, at) * floats(2)
    )


@called
def take_cells(cells: Plane, diffuse: Diffuse, share: np.float32, image: ThumbnailImage, top: int, bottom: int) -> None:
    """Fills these rows of the levels, less the diffuse scatter, and smooths with 1-2-1 each way, one row behind."""
    levels = image.levels
    for row in range(top, min(bottom, image.rows)):
        for start in range(0, image.columns if image.columns >= LANES else 0, LANES):
            column = min(start, image.columns - LANES)
            level = convert(load(cells, row * image.columns + column), np.float32)
            flat = level - convert(load(diffuse.levels, row * image.columns + column), np.float32) * floats(share)
            store(levels, place(image, row, column), where(level == INVALID, np.nan, flat))
        if row >= 2:  # while its rows are in cache
            first = place(image, row - 1, 0)
            before, own = floats(np.nan), summed_down(image, first)
            for at in range(first, first + image.columns, LANES):
                after = summed_down(image, at + LANES)
                total = from_left(before, own) + from_right(own, after) + own * floats(2)
                store(image.smoothed, at, total * floats(1 / 16))
                before, own = own, after


@inlined
def detail(image: ThumbnailImage, at: int) -> np.float32:
    """Returns the size of the diagonal difference in 2 x 2 cells. Slopes, and steps between panels, have none."""
    levels, below = image.levels, at + image.stride
    return absolute(load(levels, at) - load(levels, at + 1) - load(levels, below) + load(levels, below + 1))  # type: ignore[no-any-return, unused-ignore]


@inlined
def mean_detail(image: ThumbnailImage, first: int, rows: int, apart: int, cap: float) -> float:
    """Returns the mean of the capped `detail` over `rows` vectors, each `apart` rows below the last."""
    total = count = floats(0)
    for at in range(first, first + rows * apart * image.stride, apart * image.stride):
        own = detail(image, at)
        total, count = total + minimum(maximum(own, 0), cap), where(own >= 0, count + 1, count)
    return lane_sum(total) / max(np.float64(lane_sum(count)), 1)  # type: ignore[no-any-return, unused-ignore]


@inlined
def cell_noise(image: ThumbnailImage, row: int, column: int, quantum: float) -> float:
    """Returns the noise of the cells around this one. The detail that other spots add is capped."""
    first, mean = place(image, row - NOISE_ROWS // 2, column - LANES // 2), np.inf
    for _ in range(3):
        mean = mean_detail(image, first, NOISE_ROWS, 1, STEP_CAP * mean + quantum)
    return SIGMA_PER_CAPPED_DETAIL * mean


@inlined
def smoothed_at(image: ThumbnailImage, at: complex) -> float:
    """Returns the smoothed level of the cell nearest to row + 1j * column, or NaN outside the thumbnail."""
    row, column = int(at.real + 1.5) - 1, int(at.imag + 1.5) - 1
    if not (0 <= row < image.rows and 0 <= column < image.columns):
        return np.nan
    return item(image.smoothed, place(image, row, column))  # type: ignore[no-any-return, unused-ignore]
