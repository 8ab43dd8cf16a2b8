"""Sums an annulus's pixels into polar cells, joining each with its Friedel mate."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from mpfast.errors import InputError
from mpfast.spi.interface import Patterns, Pixels

RINGS = 30
SECTORS = 48  # in half a turn
TINY = 1e-9

Floats = NDArray[np.float32]


def by_ring(cells: Floats) -> Floats:
    """Reshapes the last axis from cells to rings and sectors."""
    return cells.reshape(*cells.shape[:-1], cells.shape[-1] // SECTORS, SECTORS)


def ring_sums(cells: Floats) -> Floats:
    """Sums the cells of each ring."""
    return np.asarray(by_ring(cells).sum(-1))


def spread_rings(rings: Floats) -> Floats:
    """Gives each cell the value of its ring."""
    return np.repeat(rings, SECTORS, axis=-1)


class PolarGrid:
    """The rings and sectors into which an annulus's pixels are summed.

    A cell has two halves, on opposite sides of the beam. `q` is the centre of each half that has pixels. `exposure` is
    each cell's effective area, scaled to a mean of 1.
    """

    def __init__(self, pixels: Pixels, rings: int = RINGS) -> None:
        radius = np.hypot(pixels.q[:, 0], pixels.q[:, 1])
        if len(pixels) == 0 or np.ptp(radius) == 0 or radius.min() == 0:
            raise InputError("the pixels must form an annulus around the beam")
        self.pixels, self.rings, self.cells = pixels, rings, rings * SECTORS
        self.ring_width = float(np.ptp(radius)) / rings
        self.ring_radius = (radius.min() + (np.arange(rings) + 0.5) * self.ring_width).astype(np.float32)
        self.ring = np.minimum((radius - radius.min()) / self.ring_width, rings - 1).astype(int)
        sector = np.floor(np.arctan2(pixels.q[:, 1], pixels.q[:, 0]) / np.pi * SECTORS).astype(int) % (2 * SECTORS)
        cell = self.ring * SECTORS + sector % SECTORS
        ones = np.ones(len(cell), np.float32)
        self._members = csr_array((ones, (cell, np.arange(len(cell)))), (self.cells, len(cell)))
        self._correction = (pixels.correction * self.cells / pixels.correction.sum()).astype(np.float32)
        self.exposure = self._sum(self._correction[None])[0]

        self._halves, half = np.unique(cell + self.cells * (sector // SECTORS), return_inverse=True)
        self._half_exposure = np.bincount(half, self._correction).astype(np.float32)
        self.q = np.stack([np.bincount(half, axis) for axis in pixels.q.T], 1) / np.bincount(half)[:, None]
        self.blur = float(np.sqrt(np.mean((pixels.q - self.q[half])[:, :2] ** 2)))
        side = np.where(self._halves < self.cells, 1, -1)
        self.cell_q = self.fold((self.q[:, :2].T * side).astype(np.float32)).T / (self.exposure[:, None] + TINY)

    def fold(self, intensity: Floats) -> Floats:
        """Returns the expected counts of the cells, from intensities at the points `q`."""
        halves = np.zeros((len(intensity), 2 * self.cells), np.float32)
        halves[:, self._halves] = intensity * self._half_exposure
        return halves[:, : self.cells] + halves[:, self.cells :]

    def counts(self, patterns: Patterns) -> Floats:
        """Sums each pattern's photons into the cells.

        An invalid pixel takes the mean of its cell, or of its ring if the cell has no valid pixel.
        """
        if patterns.ndim != 2 or patterns.shape[1] != len(self.pixels):
            raise InputError(f"expected patterns of {len(self.pixels)} pixels, not an array of shape {patterns.shape}")
        counts = self._sum(patterns)
        if (lacking := np.flatnonzero(~np.isfinite(counts).all(1))).size:
            valid = np.isfinite(patterns[lacking])
            seen, exposure = self._sum(np.where(valid, patterns[lacking], 0)), self._sum(valid * self._correction)
            ring_rate = spread_rings(ring_sums(seen) / (ring_sums(exposure) + TINY))
            counts[lacking] = self.exposure * np.where(exposure > 0, seen / (exposure + TINY), ring_rate)
        return np.maximum(counts, 0)

    def mean_and_changes(self, blank: Patterns) -> tuple[Floats, Floats]:
        """Returns the cells of the mean blank, and how the others of `Blanks.frames` differ from it."""
        cells = self.counts(blank)
        return cells[0], cells[1:] - cells[0]

    def ring_means(self, cells: Floats) -> Floats:
        """Returns the cells with each ring's photons spread evenly around it."""
        return np.asarray(self.exposure * spread_rings(ring_sums(cells) / (ring_sums(self.exposure) + TINY)))

    def power_law(self, power: float) -> Floats:
        """Returns the cells of a round pattern of one photon, whose intensity goes as this power of q."""
        cells = self.exposure * spread_rings((self.ring_radius / self.ring_radius[0]) ** power)
        return np.asarray(cells / cells.sum())

    def _sum(self, values: Floats) -> Floats:
        return np.ascontiguousarray((self._members @ values.T).T, np.float32)
