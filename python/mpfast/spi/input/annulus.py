"""The pixels that a model looks at: the good ones of a ring about the beam, summed in square bins."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError
from mpfast.readers.source import Mask, Setup
from mpfast.spi.input.pixel_map import PixelMap, on_screen, scattering_vectors
from mpfast.spi.interface import Pixels

MOST_BINS = 3000
FEWEST_BINS = 50
SCALE_TOLERANCE = 0.01  # of wavelength and angles; more would pass for another particle size
SHIFT_TOLERANCE = 0.004  # of the outer radius: a fiftieth of a fringe
MOST_NEWLY_MASKED = 0.2


@dataclass(frozen=True, eq=False)
class Annulus:
    """The bins of a ring about the beam, each with the detector pixels that are its members."""

    members: NDArray[np.int32]  # flat indices of the detector's pixels, bin after bin
    starts: NDArray[np.int32]  # of each bin in `members`
    directions: NDArray[np.float32]  # of the members
    correction: NDArray[np.float64]  # of the bins
    factor: int  # a full bin has this many pixels along a side
    q_range: tuple[float, float]  # 1/nm
    detector_pixels: int
    shape: tuple[int, int] | None
    setup: Setup
    beam: tuple[float, float] = (0.0, 0.0)  # in q, where the data place it; `directions` are as stated

    @classmethod
    def choose(
        cls, pixel_map: PixelMap, q_range: tuple[float, float], most_bins: int = MOST_BINS, factor: int | None = None
    ) -> "Annulus":
        """Bins the good pixels within a range of q.

        A bin has `factor` pixels along a side, or by default as many as it takes to have about `most_bins` at most.
        """
        if not (wavelength := pixel_map.setup.wavelength):
            raise InputError("a Dragonfly detector file does not state the wavelength: give --wavelength")
        low, high = q_range
        q = np.linalg.norm(scattering_vectors(pixel_map.directions, wavelength), axis=1)
        inside = int((~pixel_map.bad & (q >= low) & (q <= high)).sum())
        if inside < FEWEST_BINS:
            seen = q[~pixel_map.bad] if not pixel_map.bad.all() else q
            raise InputError(
                f"only {inside} good pixels lie between q = {low:.3g} and {high:.3g} per nm; the detector spans "
                f"{seen.min():.3g} to {seen.max():.3g}. Check --diameter (nm), the mask and the geometry"
            )
        factor, pitch = factor or math.ceil(math.sqrt(inside / most_bins)), pixel_map.pitch
        margin = factor * pitch / (wavelength * 1e9)
        near = np.flatnonzero(~pixel_map.bad & (q >= low - margin) & (q <= high + margin))
        bins = np.arange(len(near))
        if factor > 1:  # the quarter keeps pixel centres off the bins' edges
            column, row = np.floor((on_screen(pixel_map.directions[near]) / pitch + 0.25) / factor).astype(np.int64).T
            bins = np.unique((row << 32) + column, return_inverse=True)[1]
        sizes = np.bincount(bins)
        middle = np.bincount(bins, q[near]) / sizes
        kept = (middle >= low) & (middle <= high) & (2 * sizes >= factor**2)
        members = near[kept[bins]][np.argsort(bins[kept[bins]], kind="stable")].astype(np.int32)
        starts = (np.cumsum(sizes[kept]) - sizes[kept]).astype(np.int32)
        correction = np.add.reduceat(pixel_map.correction[members].astype(np.float64), starts) / factor**2
        directions, shape = pixel_map.directions[members], pixel_map.shape
        return cls(members, starts, directions, correction, factor, q_range, len(pixel_map), shape, pixel_map.setup)

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """The number of members of each bin."""
        return np.diff(self.starts, append=len(self.members)).astype(np.int64)

    @cached_property
    def pixels(self) -> Pixels:
        """The bins as a method sees them, each with its mean scattering vector and its correction."""
        q = np.add.reduceat(self._scattering_vectors(), self.starts)
        return Pixels(q / self.sizes[:, None], self.correction)

    def _scattering_vectors(self) -> NDArray[np.float64]:
        assert self.setup.wavelength
        return scattering_vectors(self.directions, self.setup.wavelength) - (*self.beam, 0)

    def aligned(self, beam: NDArray[np.float64], masked: Mask) -> "Annulus":
        """Returns the annulus with the beam moved by this much in q, and without the masked bins."""
        kept, sizes, (x, y) = np.repeat(~masked, self.sizes), self.sizes[~masked], (beam + self.beam).tolist()
        return replace(
            self,
            members=self.members[kept],
            starts=(np.cumsum(sizes) - sizes).astype(np.int32),
            directions=self.directions[kept],
            correction=self.correction[~masked],
            beam=(x, y),
        )

    def beam_pixel(self, beam: NDArray[np.float64]) -> tuple[float, float] | None:
        """Returns the row and column of this place in q, or None unless the pixels around it lie on one panel."""
        if not self.shape:
            return None
        q = self._scattering_vectors()[:, :2] - beam
        near = np.argsort(np.hypot(*q.T))[: len(q) // 10 + 10]
        terms, places = np.column_stack([q[near], np.ones(len(near))]), np.divmod(self.members[near], self.shape[1])
        plane = np.linalg.lstsq(terms, np.transpose(places), rcond=None)[0]
        return tuple(plane[2].tolist()) if np.abs(terms @ plane - np.transpose(places)).max() < 0.5 else None

    def misfit(self, pixel_map: PixelMap) -> str:
        """Says how the data's geometry differs from this one, or returns "" if it fits."""
        return "; ".join(self._differences(pixel_map))

    def _differences(self, pixel_map: PixelMap) -> Iterator[str]:
        if len(pixel_map) != self.detector_pixels or (self.shape and pixel_map.shape and self.shape != pixel_map.shape):
            theirs, ours = _size(pixel_map.shape, len(pixel_map)), _size(self.shape, self.detector_pixels)
            yield f"the patterns have {theirs} pixels, the model {ours}"
            return
        yield from self._unequal(pixel_map, "wavelength", "angstrom", 1e10)
        good = ~pixel_map.bad[self.members]
        if (masked := 1 - good.mean()) > MOST_NEWLY_MASKED:
            yield f"the mask hides {masked:.0%} of the model's pixels, and the limit is {MOST_NEWLY_MASKED:.0%}"
            return
        ours_at, theirs_at = on_screen(self.directions[good]), on_screen(pixel_map.directions[self.members[good]])
        # Programs name the detector's axes differently, and a turn or mirror image about the beam changes nothing.
        centred, other = ours_at - ours_at.mean(axis=0), theirs_at - theirs_at.mean(axis=0)
        left, weights, right = np.linalg.svd(centred.T @ other)
        scale = weights.sum() / (centred**2).sum()
        offsets = theirs_at - scale * ours_at @ left @ right
        shift = offsets.mean(axis=0)
        allowed = SHIFT_TOLERANCE * scale * np.linalg.norm(ours_at, axis=1).max()
        if np.sqrt(((offsets - shift) ** 2).sum(axis=1).mean()) > allowed:
            yield "the panels are placed differently, or the pixels are in another order"
            return
        if abs(scale - 1) > SCALE_TOLERANCE:
            named = list(self._unequal(pixel_map, "distance", "mm", 1e3))
            named += self._unequal(pixel_map, "pixel_size", "um", 1e6)
            yield from named or [f"the detector distance, in pixels, is {1 / scale:.3f} times the model's"]
        if (gap := float(np.linalg.norm(shift))) > allowed:
            yield f"the beam centre is {gap / pixel_map.pitch:.1f} pixels from the model's"

    def _unequal(self, pixel_map: PixelMap, name: str, unit: str, scale: float) -> Iterator[str]:
        theirs, ours = getattr(pixel_map.setup, name), getattr(self.setup, name)
        if theirs and ours and not math.isclose(theirs, ours, rel_tol=SCALE_TOLERANCE):
            yield f"the {name.replace('_', ' ')} is {theirs * scale:.4g} {unit}, the model's {ours * scale:.4g}"


def _size(shape: tuple[int, int] | None, count: int) -> str:
    return f"{shape[0]} x {shape[1]}" if shape else f"{count:,}"
