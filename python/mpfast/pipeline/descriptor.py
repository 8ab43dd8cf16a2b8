"""The paper's descriptor: how many peaks lie in each of the equal sectors about the beam."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from mpfast.compiled import compiled
from mpfast.detector import Detector
from mpfast.pipeline.features import Peaks
from mpfast.pipeline.patches import panel_at


class Layout:
    """A detector's panels, as arrays for compiled code."""

    def __init__(self, detector: Detector) -> None:
        panels = detector.panels
        self.bounds = np.array([(p.rows.start, p.rows.stop, p.columns.start, p.columns.stop) for p in panels], np.int64)
        self.placements = np.array([(*p.corner, *p.row_step, *p.column_step) for p in panels], np.float64)
        self.shape, self.side = detector.shape, float(np.sqrt(detector.shape[0] * detector.shape[1]))
        steps = self.placements[:, 2:].reshape(-1, 2, 2).transpose(0, 2, 1)
        down, across = -(np.linalg.pinv(steps) @ self.placements[:, :2, None])[..., 0].T - 0.5
        self.beam = self.bounds[:, 0] + down + 1j * (self.bounds[:, 2] + across)  # in each panel's rows and columns

    def radii(self, rows: NDArray[np.int64], columns: NDArray[np.int64]) -> NDArray[np.float64]:
        """From the beam, in pixels."""
        panels = [
            panel_at(self.bounds, row, column) for row, column in zip(rows.tolist(), columns.tolist(), strict=True)
        ]
        return np.asarray(np.abs(rows + 1j * columns - self.beam[panels]))


def describe(peaks: Peaks, frame: NDArray[np.intp], layouts: Sequence[Layout], regions: int) -> NDArray[np.int32]:
    """A row for each frame, whose layouts are given. Sector 0 starts at +x and turns toward +y."""
    counts, start = np.zeros((len(layouts), regions), np.int32), 0
    for layout, alike in groupby(layouts):
        stop = start + len(list(alike))
        own = slice(*np.searchsorted(frame, (start, stop)))
        count_sectors(peaks[own], frame[own], layout.bounds, layout.placements, counts)
        start = stop
    return counts


@compiled
def count_sectors(
    peaks: Peaks,
    frame: NDArray[np.intp],
    bounds: NDArray[np.int64],
    placements: NDArray[np.float64],
    counts: NDArray[np.int32],
) -> None:
    regions = counts.shape[1]
    for index, peak in enumerate(peaks):
        panel = panel_at(bounds, round(peak["row"]), round(peak["column"]))
        down, across = peak["row"] + 0.5 - bounds[panel, 0], peak["column"] + 0.5 - bounds[panel, 2]
        x = placements[panel, 0] + down * placements[panel, 2] + across * placements[panel, 4]
        y = placements[panel, 1] + down * placements[panel, 3] + across * placements[panel, 5]
        counts[frame[index], int(np.floor(np.arctan2(y, x) / (2 * np.pi) * regions)) % regions] += 1
