"""The compiled loop that adds a frame to a summed image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.support.compiled import compiled


@compiled
def add_frame(
    pixels: NDArray[Any],
    low: Any,
    high: Any,
    invalid: NDArray[np.bool_],
    binning: int,
    totals: NDArray[np.float32],
    counts: NDArray[np.float32],
) -> None:
    """Adds the valid pixels of each square of `binning` pixels to its cell of `totals`, and counts them in `counts`.

    A pixel is valid if it lies from `low` to `high` and is not flagged in `invalid`, which may have no rows.
    """
    height, width = pixels.shape
    row_totals, row_counts = np.zeros(width + binning, np.float32), np.zeros(width + binning, np.float32)
    none = np.zeros(width, np.bool_)
    for cell_row in range(len(totals)):
        for row in range(cell_row * binning, min((cell_row + 1) * binning, height)):
            values, flags = pixels[row], invalid[row] if len(invalid) else none
            for column in range(width):
                valid = (values[column] >= low) & (values[column] <= high) & ~flags[column]
                row_totals[column] += np.float32(values[column]) if valid else np.float32(0)
                row_counts[column] += np.float32(valid)
        own_totals, own_counts = totals[cell_row], counts[cell_row]
        for offset in range(binning):
            for cell in range(len(own_totals)):
                at = np.uintp(cell * binning + offset)
                own_totals[cell] += row_totals[at]
                own_counts[cell] += row_counts[at]
        for column in range(width):
            row_totals[column] = row_counts[column] = 0
