"""Goes through a run for its hits, far enough ahead to learn from them."""

from collections import deque
from collections.abc import Iterator
from itertools import chain

import numpy as np

from mpfast.readers.hdf5.files import ONLY_FILL
from mpfast.spi.blanks import learn_blanks
from mpfast.spi.input.stream import Batch, Stream
from mpfast.spi.interface import Patterns
from mpfast.spi.polar import PolarGrid
from mpfast.spi.sizing import Profile

ENOUGH_HITS, FARTHEST = 500, 100_000  # the look ahead ends at either; the second is in frames
CLEAR = 1.5  # in `Blanks.excess`; below it, most frames that are kept are blanks that chanced to look like particles
NEARLY_EMPTY = 15  # photons in the mean blank, up to which one may have none
BATCH = 256


class HitSurvey:
    """Without a profile, as in a model of release 0.1.0, every frame is taken for a hit."""

    def __init__(self, stream: Stream, profile: Profile | None) -> None:
        sample, frames = stream.sample(), range(len(stream.source))
        # Frames of zeros are exposures if written frames follow them, and not just an unfinished file's end.
        empty = _empty_rows(sample)
        zeros = len(empty) if sum(row + 1 in sample.photons for row in empty) > 1 else 0
        frames_seen = np.pad(sample.patterns, ((0, zeros), (0, 0)))
        self._blanks = profile and learn_blanks(frames_seen, PolarGrid(stream.annulus.pixels), profile)
        self._may_be_empty = bool(zeros and self._blanks and self._blanks.mean.sum() < NEARLY_EMPTY)
        self.blank = self._blanks.mean[None] if self._blanks else None
        self._later = (self._hits_of(stream.gather(frames[start : start + BATCH])) for start in frames[::BATCH])
        self._ahead = deque[Batch]()
        sample = self._hits_of(sample)
        hits = dict(zip(sample.rows, sample.patterns, strict=True))
        while self._blanks and len(hits) < ENOUGH_HITS and len(self._ahead) * BATCH < min(FARTHEST, len(frames)):
            self._ahead.append(batch := next(self._later))
            hits.update(zip(batch.rows, batch.patterns, strict=True))
        self.hits: Patterns = np.array(list(hits.values()), np.float32).reshape(-1, len(stream.annulus))

    def batches(self) -> Iterator[Batch]:
        """The whole run, once. Only clear hits have patterns."""
        return chain(self._ahead, self._later)

    def _hits_of(self, batch: Batch) -> Batch:
        if not self._blanks:
            return batch
        if self._may_be_empty:
            for row in _empty_rows(batch):
                batch.photons[row] = 0
                del batch.problems[row]
        excess, rows = self._blanks.excess(batch.patterns), np.array(batch.rows, int)
        clear = ~(excess <= CLEAR)
        faint = rows[~clear & (excess > 1)].tolist()
        return batch._replace(patterns=batch.patterns[clear], rows=rows[clear].tolist(), faint=faint)


def _empty_rows(batch: Batch) -> list[int]:
    """Those that the reader cannot tell from frames that were never written."""
    return [row for row, problem in batch.problems.items() if problem.endswith(ONLY_FILL)]
