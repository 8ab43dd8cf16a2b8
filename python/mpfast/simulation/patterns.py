"""Where the spots of a hard run's crystals lie, and their shapes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from mpfast.simulation.crystal import REACH, Spots, diffract, radial_covariances
from mpfast.simulation.presets import NOMINAL_SIZE, PRESETS
from mpfast.simulation.scatter import Floats, Scatter
from mpfast.simulation.traits import Traits


class SpotPattern(NamedTuple):
    """How many spots a kind of crystal shows, how strong they are, and how far apart."""

    spots: tuple[int, int]  # the fewest and the most
    snr: tuple[float, float]  # of a spot, from the usual pulse
    spacing: tuple[float, float]  # of the lattice or the row, in pixels
    plain_spots: int  # in every frame so many spots, or all if there are fewer, reach `plain_snr`
    plain_snr: float


PATTERNS = {
    "strong": SpotPattern((14, 100), (12, 250), (7, 15), 14, 8),
    "faint": SpotPattern((16, 70), (8, 12), (7, 15), 14, 8),
    "few": SpotPattern((3, 9), (60, 250), (25, 45), 9, 60),
    "row": SpotPattern((14, 28), (15, 150), (5, 8), 14, 8),
}
# The range from which a run draws its spots' sigma, in pixels. For a streak, it is the sigma across the radius.
WIDTHS = {
    "plain": (0.55, 1.1),
    "sharp": (0.2, 0.4),
    "wide": (1.7, 3.5),
    "mixed": (0.6, 0.9),
    "streaked": (0.7, 1.2),
    "overloaded": (1.0, 2.2),
    "flagged-overloads": (1.0, 2.2),
}
MOST_LARGE_SPOTS = 30  # more would cover the frame
MARGIN = 4  # pixels between a spot's centre and the frame's edge


class Sample:
    """The crystals of one run. Only spots whose centres fall on `visible` pixels are made."""

    def __init__(self, traits: Traits, scatter: Scatter, visible: NDArray[np.bool_], rng: np.random.Generator) -> None:
        self.pattern = PATTERNS[traits.pattern]
        self._traits, self._scatter = traits, scatter
        self._visible = np.pad(visible[MARGIN:-MARGIN, MARGIN:-MARGIN], MARGIN)
        self._width, self._spacing = rng.uniform(*WIDTHS[traits.spots]), rng.uniform(*self.pattern.spacing)
        self._streak = rng.uniform(4, 9) * (traits.spots == "streaked")  # sigma at the middle of the frame's edge

    def draw(self, rng: np.random.Generator) -> Spots:
        """Returns one crystal's spots, of one photon each, in the order of their natural brightness."""
        kind, (fewest, most) = self._traits.spots, self.pattern.spots
        width = self._width * (rng.uniform(1.4, 2.6) if kind == "mixed" and rng.random() < 0.3 else 1)
        if self._traits.pattern == "row":
            width = min(width, self._spacing / 5)
            centres = rng.permutation(self._row(rng)[: rng.integers(fewest, most + 1)])
        else:
            apart = max(4, (9 if self._traits.overloaded else 5) * width, 2 * self._streak)
            most = min(most, MOST_LARGE_SPOTS) if apart > 8 else most
            centres = self._lattice(apart, rng)[: rng.integers(fewest, most + 1)]
        offsets = centres - self._scatter.centre
        across = (width * rng.lognormal(0, 0.15 * (kind == "mixed"), len(centres))) ** 2
        # A band of wavelengths draws a spot out in proportion to its distance from the beam.
        length = self._streak * np.minimum(np.linalg.norm(offsets, axis=1) / (self._scatter.size / 2), 1)
        return Spots(centres, radial_covariances(offsets, across + length**2, across), np.ones(len(centres)))

    def _seen(self, centres: Floats) -> Floats:
        rows, columns = np.clip(np.rint(centres.T), 0, self._scatter.size - 1).astype(np.intp)
        return np.asarray(centres[self._visible[rows, columns]])

    def _lattice(self, apart: float, rng: np.random.Generator) -> Floats:
        """Returns the centres of enough reflections, the brightest first, about `apart` pixels apart or more."""
        scatter, spacing = self._scatter, max(self._spacing, apart)
        fewest, most = self.pattern.spots
        # A length in the crystal is this divided by the pixels that it spans on the detector.
        pixel = scatter.distance * scatter.beam.wavelength * NOMINAL_SIZE / scatter.size
        cell = (pixel / spacing, pixel / (1.2 * spacing), pixel / (1.45 * spacing), 90, 100, 90)
        # Blocks so small that the Ewald sphere cuts about twice the reflections that are wanted
        depth = min(2 * most * 1.7 * spacing**3 / scatter.size**2 / (2 * REACH), spacing / 8)
        crystals = replace(PRESETS["counter"].crystals, cell=cell, domain=0.4 * pixel / depth, brightness=1e9)
        while True:
            spots = diffract(crystals, scatter, 1, rng)
            centres = self._seen(spots.centres[np.argsort(-spots.photons)])
            crowding = KDTree(centres).query_pairs(0.9 * apart, output_type="ndarray").max(axis=1)
            if len(centres := np.delete(centres, crowding, axis=0)) >= fewest:
                return centres

    def _row(self, rng: np.random.Generator) -> Floats:
        """Returns the centres along a line that passes well clear of the beam, from the nearest outwards."""
        size = self._scatter.size
        steps = np.arange(-size, size)
        while True:
            angle = rng.uniform(0, 2 * np.pi)
            along = (steps + rng.random()) * self._spacing
            along = along[np.argsort(np.abs(along))]
            turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            offsets = np.column_stack([along, np.full_like(along, size * rng.uniform(0.08, 0.3))]) @ turn
            if len(centres := self._seen(offsets + self._scatter.centre)) >= self.pattern.spots[0]:
                return centres
