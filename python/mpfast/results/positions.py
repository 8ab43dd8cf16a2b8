"""Stores each frame's place in a scan in `peaks.h5`, so that the map can be drawn when the raw data have gone."""

import json
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.results.cxi import append_rows

POSITIONS = "/entry_1/scan_1/positions"


def append_positions(file: h5py.File, frames: range, places: NDArray[np.float64], names: list[str]) -> None:
    """Adds a row for each frame, with its number and then its place along each of the named axes."""
    is_new = POSITIONS not in file
    append_rows(file, {POSITIONS: np.column_stack([frames, places])})
    if is_new:
        file[POSITIONS].attrs["axes"] = json.dumps(names)


def read_positions(file: h5py.File, frames: int) -> tuple[list[str], NDArray[Any]] | None:
    """Returns the names of the axes, and the places of the first so many frames. A frame without one has NaN."""
    if (stored := file.get(POSITIONS)) is None:
        return None
    rows, places = stored[()], np.full((frames, stored.shape[1] - 1), np.nan)
    rows = rows[rows[:, 0] < frames]
    places[rows[:, 0].astype(np.intp)] = rows[:, 1:]
    return json.loads(stored.attrs["axes"]), places
