"""A source's patterns as a method takes them: photons in the bins of an annulus."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

import numpy as np

from mpfast.errors import InputError, UnreadableFrame
from mpfast.spi.annulus import Annulus
from mpfast.spi.interface import Patterns
from mpfast.spi.photons import in_photons, measure_gain
from mpfast.spi.sources import Pattern, PatternReader, spread

SAMPLE_PATTERNS = 1024
GAIN_PATTERNS, GAIN_PIXELS = 64, 10_000


class Unjudged(Exception):
    """A pattern was read, but says too little."""


class Stream:
    def __init__(self, source: PatternReader, annulus: Annulus) -> None:
        self.source, self.annulus = source, annulus
        self._members = annulus.members.astype(np.intp)
        self._misfit = lru_cache(2)(annulus.misfit)
        self.notes = list(source.notes)
        self.gain = source.gain or self._measured_gain()

    def _measured_gain(self) -> float:
        chosen, rows = self._members[:: len(self._members) // GAIN_PIXELS + 1], []
        for count in (GAIN_PATTERNS, len(self.source)):  # the second only if none of the first can be read
            for index in spread(len(self.source), count):
                with suppress(UnreadableFrame):
                    pattern = self.read(index)
                    rows.append(np.where(pattern.invalid[chosen], np.nan, pattern.values[chosen]))
                if len(rows) == GAIN_PATTERNS:
                    break
            if rows:
                break
        if (gain := measure_gain(np.array(rows, np.float32))) != 1:
            self.notes.append(f"the single-photon peak is at {gain:.4g} detector units; --gain sets another")
        return gain

    def read(self, index: int) -> Pattern:
        pattern = self.source.read(index)
        if misfit := self._misfit(pattern.pixel_map):
            raise UnreadableFrame(f"the model does not fit this file: {misfit}")
        return pattern

    def binned(self, pattern: Pattern) -> Patterns:
        invalid = pattern.invalid[self._members]
        if 2 * np.count_nonzero(invalid) > len(invalid):
            raise Unjudged("most pixels of the annulus are invalid")
        return self.annulus.binned(in_photons(pattern.values[self._members], self.gain), invalid)

    def gather(self, indices: Iterable[int]) -> tuple[Patterns, list[int]]:
        """Those that can be judged, and their indices."""
        rows = {}
        for index in indices:
            with suppress(UnreadableFrame, Unjudged):
                rows[index] = self.binned(self.read(index))
        return np.array(list(rows.values()), np.float32).reshape(-1, len(self.annulus)), list(rows)

    def sample(self) -> Patterns:
        patterns = self.gather(spread(len(self.source), SAMPLE_PATTERNS))[0]
        if not len(patterns):
            raise InputError(f"{self.source.files[0]}: no pattern in a sample from all over it can be judged")
        return patterns
