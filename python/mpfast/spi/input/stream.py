"""A source's patterns as a method takes them: photons in the bins of an annulus."""

import heapq
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError, UnreadableFrame
from mpfast.spi.input.annulus import Annulus
from mpfast.spi.input.binning import PhotonBinner
from mpfast.spi.input.photons import measure_gain, plainly_counts, shows_ones
from mpfast.spi.input.sources import Pattern, PatternReader, spread
from mpfast.spi.interface import Patterns
from mpfast.spi.outcome import MOSTLY_INVALID

SAMPLE_PATTERNS = 1024
GAIN_PATTERNS, GAIN_PIXELS = 64, 10_000
GAIN_TOLERANCE = 0.15  # in the logarithm
BRIGHTEST = 8  # patterns of the sample, which are hits even in a raw run


class Batch(NamedTuple):
    """The binned patterns of some frames, and what is known of the frames that have none."""

    patterns: Patterns
    rows: list[int]  # of those in the run
    photons: dict[int, int]  # on all valid pixels, of each frame that can be judged
    problems: dict[int, str]  # why the others cannot
    faint: Collection[int] = ()  # not blank, but too like one to be sorted
    local_rows: Collection[int] = ()  # those of a stretch whose background is not the run's
    local_blank: Patterns | None = None  # its `Blanks.frames`


class Stream:
    """Reads a source's patterns as photons in bins. Unless it is given the gain, it measures or checks it first."""

    def __init__(self, source: PatternReader, annulus: Annulus, gain: float | None = None) -> None:
        self.source, self.annulus = source, annulus
        self.notes, self.warnings = list(source.notes), list[str]()
        self.__setstate__({})
        self.gain = gain or (self._checked_gain(source.gain) if source.gain else self._measured_gain())

    def __getstate__(self) -> dict[str, Any]:
        caches = "_misfit", "_sampled", "_bin_photons"
        return {name: value for name, value in self.__dict__.items() if name not in caches}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._misfit = lru_cache(2)(self.annulus.misfit)
        self._sampled: dict[int, tuple[Patterns, int]] = {}  # by row, so that the sample is not read twice

    def _checked_gain(self, stated: float) -> float:
        """Returns the gain to use, after comparing the stated one with the single-photon peak.

        The peak overrules a geometry's gain. It does not overrule `--gain`, which the user means, but warns of it.
        """
        seen = None
        with suppress(InputError):
            seen = self._photon_peak() if self.source.pixel_map.shape else None
        if not seen or abs(np.log(seen / stated)) < GAIN_TOLERANCE:
            return stated
        difference = f"the single-photon peak is at {seen:.4g} detector units"
        if self.source.options.images.gain:
            self.warnings.append(f"{difference}, but --gain is {stated:.4g}: leave it out, unless you know better")
            return stated
        self.notes.append(f"{difference}, so the geometry's gain of {stated:.4g} is not used; --gain sets another")
        return seen

    def _measured_gain(self) -> float:
        if (gain := self._photon_peak() or 1.0) != 1:
            self.notes.append(f"the single-photon peak is at {gain:.4g} detector units; --gain sets another")
        return gain

    def _photon_peak(self) -> float | None:
        """Returns the place of the single-photon peak, or None for whole numbers that may or may not be photons.

        Blanks may have too few photons to show their peak, so the brightest patterns get a second look.
        """
        frames, gain = len(self.source), None
        rows = list(self._some_pixels(spread(frames, GAIN_PATTERNS)))
        rows = rows or list(islice(self._some_pixels(range(frames)), GAIN_PATTERNS))
        with suppress(InputError):
            gain = measure_gain(np.array(rows))
        are_counts, usual = gain == 1 and plainly_counts(np.array(rows)), np.array(rows)
        if gain is None or (gain == 1 and frames > GAIN_PATTERNS and not are_counts):
            rows = heapq.nlargest(BRIGHTEST, self._some_pixels(spread(frames, SAMPLE_PATTERNS)), key=np.nansum)
            gain = measure_gain(np.array(rows))
        return gain if gain != 1 or are_counts or shows_ones(usual) or shows_ones(np.array(rows)) else None

    def _some_pixels(self, rows: Collection[int]) -> Iterator[NDArray[np.float32]]:
        chosen = self.annulus.members[:: len(self.annulus.members) // GAIN_PIXELS + 1].astype(np.intp)
        for row in rows:
            with suppress(UnreadableFrame):
                pattern = self._read(row)
                some = pattern._replace(values=pattern.values[chosen], masked=pattern.masked[chosen])
                yield np.where(some.invalid, np.nan, some.values.astype(np.float32))

    def _read(self, row: int) -> Pattern:
        pattern = self.source.read(row)
        if misfit := self._misfit(pattern.pixel_map):
            raise UnreadableFrame(f"the model does not fit this file: {misfit}")
        return pattern

    @cached_property
    def _bin_photons(self) -> PhotonBinner:
        return PhotonBinner(self.annulus, self.gain)

    def gather(self, rows: Collection[int]) -> Batch:
        """Reads and bins these frames. One that cannot be read, or is mostly invalid, is listed as a problem."""
        patterns, photons, problems = np.empty((len(rows), len(self.annulus)), np.float32), dict[int, int](), {}
        for row in rows:
            if row in self._sampled:
                patterns[len(photons)], photons[row] = self._sampled.pop(row)
                continue
            try:
                total, lacking = self._bin_photons(self._read(row), patterns[len(photons)])
            except UnreadableFrame as error:
                problems[row] = str(error)
                continue
            if 2 * lacking > len(self.annulus.members):
                problems[row] = MOSTLY_INVALID
            else:
                photons[row] = total
        return Batch(patterns[: len(photons)], list(photons), photons, problems)

    def sample(self) -> Batch:
        """Returns patterns from all over the run, and keeps them so that `gather` need not read them again."""
        batch = self.gather(spread(len(self.source), SAMPLE_PATTERNS))
        if not batch.rows:
            raise InputError(f"{self.source.files[0]}: no pattern in a sample from all over it can be judged")
        self._sampled = {row: (own, batch.photons[row]) for row, own in zip(batch.rows, batch.patterns, strict=True)}
        return batch
