"""A frame's thumbnail as the host looks at it: smoothed, with its noise. Places are in cells."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import CELL_SIDE, INVALID, TILE_COLUMNS
from mpfast.backends.cpu.source import load as load_cells
from mpfast.backends.interface import Plane
from mpfast.pipeline.measure.diffuse import Diffuse
from mpfast.pipeline.measure.patches import LANES, floats, from_left, from_right, load
from mpfast.pipeline.measure.significance import STEP_CAP
from mpfast.support.compiled import brief, called, inlined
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
    """Flat images of `stride` columns, with a border. Invalid cells are NaN, as are their smoothed neighbours."""

    levels: NDArray[np.float32]
    smoothed: NDArray[np.float32]
    candidates: NDArray[np.int32]  # scratch
    rows: int
    columns: int
    stride: int


def new_thumbnail_image(shape: tuple[int, int]) -> ThumbnailImage:
    """It serves every frame of a detector: memory of this size would be mapped afresh for each."""
    stride = -(-shape[1] // LANES) * LANES + 2 * BORDER
    size = (shape[0] + 4 * BORDER) * stride
    memory = np.full(2 * size + LANES, np.nan, np.float32)
    aligned = memory[(-memory.ctypes.data // 4 - BORDER) % LANES :]  # so that a row's vectors do not split cache lines
    return ThumbnailImage(aligned[:size], aligned[size : 2 * size], np.empty(size, np.int32), *shape, stride)


@inlined
def place(image: ThumbnailImage, row: int, column: int) -> int:
    return (row + BORDER) * image.stride + BORDER + column


@inlined
def cell_of(pixel: float) -> float:
    return (pixel + 0.5) / CELL_SIDE - 0.5


@inlined
def pixel_of(cell: float) -> float:
    return (cell + 0.5) * CELL_SIDE - 0.5


@brief
def gauge_cells(cells: Plane, zero_is_clipped: bool, levelled: bool) -> tuple[int, int, float]:
    """The valid pixels, those of them beyond the range of 16 bits, and if `levelled`, the `usual_cell`."""
    invalid = clipped = 0
    for start in range(0, cells.size - TILE_COLUMNS + 1, TILE_COLUMNS):
        some = load_cells(cells, start)
        invalid += count_bits(lane_bits(some == INVALID))
        clipped += count_bits(lane_bits((some == INVALID - 1) | (some == (0 if zero_is_clipped else INVALID - 1))))
    for cell in cells.ravel()[cells.size // TILE_COLUMNS * TILE_COLUMNS :]:
        invalid = invalid + (cell == INVALID)
        clipped = clipped + (cell == INVALID - 1 or (zero_is_clipped and cell == 0))
    return (cells.size - invalid) * CELL_SIDE**2, clipped * CELL_SIDE**2, usual_cell(cells) if levelled else np.nan


@brief
def usual_cell(cells: Plane) -> float:
    """The median of a sample of the valid ones; NaN if there are none."""
    sample = cells.ravel()[:: cells.size // SAMPLED_CELLS | 1]
    ordered, count = np.empty(len(sample)), 0
    for cell in sample:
        if cell != INVALID:
            count = insert(ordered, count, cell)
    return float(ordered[count // 2] + ordered[(count - 1) // 2]) / 2 if count else np.nan


@inlined
def summed_down(image: ThumbnailImage, at: int) -> Any:
    return (
        load(image.levels, at - image.stride)
        + load(image.levels, at + image.stride)
        + load(image.levels, at) * floats(2)
    )


@called
def take_cells(cells: Plane, diffuse: Diffuse, share: np.float32, image: ThumbnailImage) -> None:
    """Fills the levels, less the diffuse scatter, and smooths them with 1-2-1 each way."""
    levels = image.levels
    for row in range(image.rows):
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
    """Of 2 x 2 cells. Slopes, and steps between panels, have none."""
    levels, below = image.levels, at + image.stride
    return absolute(load(levels, at) - load(levels, at + 1) - load(levels, below) + load(levels, below + 1))  # type: ignore[no-any-return, unused-ignore]


@inlined
def mean_detail(image: ThumbnailImage, first: int, rows: int, step: int, cap: float) -> float:
    """Over `rows` vectors, each `step` rows below the last."""
    total = count = floats(0)
    for at in range(first, first + rows * step * image.stride, step * image.stride):
        own = detail(image, at)
        total, count = total + minimum(maximum(own, 0), cap), where(own >= 0, count + 1, count)
    return lane_sum(total) / max(np.float64(lane_sum(count)), 1)  # type: ignore[no-any-return, unused-ignore]


@inlined
def cell_noise(image: ThumbnailImage, row: int, column: int, quantum: float) -> float:
    """Around this cell. The detail of other spots is capped."""
    first, mean = place(image, row - NOISE_ROWS // 2, column - LANES // 2), np.inf
    for _ in range(3):
        mean = mean_detail(image, first, NOISE_ROWS, 1, STEP_CAP * mean + quantum)
    return SIGMA_PER_CAPPED_DETAIL * mean


@inlined
def smoothed_at(image: ThumbnailImage, at: complex) -> float:
    """The nearest cell to row + 1j * column."""
    row, column = int(at.real + 1.5) - 1, int(at.imag + 1.5) - 1
    if not (0 <= row < image.rows and 0 <= column < image.columns):
        return np.nan
    return item(image.smoothed, place(image, row, column))  # type: ignore[no-any-return, unused-ignore]
