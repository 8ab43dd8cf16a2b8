"""A source's patterns as a method takes them: photons in the bins of an annulus."""

import heapq
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError, UnreadableFrame
from mpfast.spi.input.annulus import Annulus
from mpfast.spi.input.photons import bin_photons, measure_gain, plainly_counts
from mpfast.spi.input.sources import Pattern, PatternReader, spread
from mpfast.spi.interface import Patterns
from mpfast.spi.outcome import MOSTLY_INVALID

SAMPLE_PATTERNS = 1024
GAIN_PATTERNS, GAIN_PIXELS = 64, 10_000
BRIGHTEST = 8  # patterns of the sample, which are hits even in a raw run


class Batch(NamedTuple):
    patterns: Patterns
    rows: list[int]  # of those in the run
    photons: dict[int, int]  # on all valid pixels, of each frame that can be judged
    problems: dict[int, str]  # why the others cannot
    faint: Collection[int] = ()  # not blank, but too like one to be a single


class Stream:
    def __init__(self, source: PatternReader, annulus: Annulus, gain: float | None = None) -> None:
        self.source, self.annulus = source, annulus
        self._misfit = lru_cache(2)(annulus.misfit)
        self.notes = list(source.notes)
        self.gain = gain or source.gain or self._measured_gain()

    def _measured_gain(self) -> float:
        """Blanks may have too few photons to show their peak, so the brightest patterns get a second look."""
        frames, gain = len(self.source), None
        rows = list(self._some_pixels(spread(frames, GAIN_PATTERNS)))
        with suppress(InputError):
            gain = measure_gain(np.array(rows or list(islice(self._some_pixels(range(frames)), GAIN_PATTERNS))))
        if gain is None or (gain == 1 and frames > GAIN_PATTERNS and not plainly_counts(np.array(rows))):
            rows = heapq.nlargest(BRIGHTEST, self._some_pixels(spread(frames, SAMPLE_PATTERNS)), key=np.nansum)
            gain = measure_gain(np.array(rows))
        if gain != 1:
            self.notes.append(f"the single-photon peak is at {gain:.4g} detector units; --gain sets another")
        return gain

    def _some_pixels(self, rows: Collection[int]) -> Iterator[NDArray[np.float32]]:
        chosen = self.annulus.members[:: len(self.annulus.members) // GAIN_PIXELS + 1].astype(np.intp)
        for row in rows:
            with suppress(UnreadableFrame):
                pattern = self._read(row)
                yield np.where(pattern.invalid[chosen], np.nan, pattern.values[chosen].astype(np.float32))

    def _read(self, row: int) -> Pattern:
        pattern = self.source.read(row)
        if misfit := self._misfit(pattern.pixel_map):
            raise UnreadableFrame(f"the model does not fit this file: {misfit}")
        return pattern

    def gather(self, rows: Collection[int]) -> Batch:
        members, starts, gain = self.annulus.members, self.annulus.starts, np.float32(self.gain)
        patterns, photons, problems = np.empty((len(rows), len(starts)), np.float32), dict[int, int](), {}
        for row in rows:
            try:
                values, invalid, *_ = self._read(row)
            except UnreadableFrame as error:
                problems[row] = str(error)
                continue
            values = values.astype(np.float32) if values.dtype == np.float16 else values
            total, lacking = bin_photons(values, invalid, gain, members, starts, patterns[len(photons)])
            if 2 * lacking > len(members):
                problems[row] = MOSTLY_INVALID
            else:
                photons[row] = total
        return Batch(patterns[: len(photons)], list(photons), photons, problems)

    def sample(self) -> Batch:
        batch = self.gather(spread(len(self.source), SAMPLE_PATTERNS))
        if not batch.rows:
            raise InputError(f"{self.source.files[0]}: no pattern in a sample from all over it can be judged")
        return batch
