"""Finds gaps and dead pixels that are stored as 0 with no flag. Beside them, a bright background looks like peaks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.calibrate.noise_model import CELL


def shows_dead_pixels(cells: NDArray[np.float32]) -> bool:
    """Says whether sampled cells, as (frame, cell, row, column), have dead pixels. This spares most runs a search."""
    dead, lit = (cells == 0).all(axis=0), np.asarray((cells > 0).all(axis=0))
    return bool(dead.any() and (dead.any(axis=(1, 2)) & _are_bright(lit, dead | np.isnan(cells[0]), (1, 2))).any())


def find_dead_pixels(frames: Sequence[NDArray[Any]], invalid: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Returns the pixels that are 0 in all of these different frames, in or beside a cell whose others never are."""
    dead, lit = (np.logical_and.reduce([test(frame, 0) for frame in frames]) for test in (np.equal, np.greater))
    (height, width), padding = dead.shape, [(0, -size % CELL) for size in dead.shape]

    def in_cells(flags: NDArray[np.bool_], outside: bool) -> NDArray[np.bool_]:
        return np.pad(flags, padding, constant_values=outside).reshape(-(-height // CELL), CELL, -1, CELL)

    bright = np.pad(_are_bright(in_cells(lit & ~invalid, False), in_cells(dead | invalid, True), (1, 3)), 1)
    near = np.lib.stride_tricks.sliding_window_view(bright, (3, 3)).any(axis=(2, 3))
    return np.asarray(dead & near.repeat(CELL, 0).repeat(CELL, 1)[:height, :width])


def _are_bright(lit: NDArray[np.bool_], excused: NDArray[np.bool_], axes: tuple[int, int]) -> NDArray[np.bool_]:
    """Says which cells are bright: every pixel is lit in all frames or `excused`, and at least half are lit.

    Where photons are few, some pixels are 0 in one frame and lit in another, so such a cell is not bright.
    """
    return np.asarray((lit | excused).all(axis=axes) & (2 * lit.sum(axis=axes) >= CELL**2))
