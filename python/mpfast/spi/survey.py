"""Goes through a run for its hits, far enough ahead to learn from them."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from mpfast.pipeline.blocks import cut_blocks
from mpfast.readers.hdf5.files import ONLY_FILL
from mpfast.spi.blanks import LEAST_BLANKS, Blanks, learn_blanks
from mpfast.spi.input.stream import Batch, Stream
from mpfast.spi.interface import Patterns
from mpfast.spi.polar import PolarGrid
from mpfast.spi.sizing import Profile

ENOUGH_HITS, FARTHEST = 500, 100_000  # the look ahead ends at either; the second is in frames
CLEAR = 1.5  # in `Blanks.excess`; below it, many frames that are kept are blanks that chanced to look like particles
NEARLY_EMPTY = 15  # photons in the mean blank, up to which one may have none
CHANGED = 0.85  # the share of a stretch of frames that the run's blanks must leave unexplained, for it to get its own


class HitSurvey:
    """Learns a run's blanks from a sample, and tells its hits from them. It can be pickled.

    Without a profile, as in a model of release 0.1.0, every frame is taken for a hit.
    """

    def __init__(self, stream: Stream, profile: Profile | None) -> None:
        self._stream, self._profile, self._grid = stream, profile, PolarGrid(stream.annulus.pixels)
        sample = stream.sample()
        # Frames of zeros are exposures if written frames follow them, and not just an unfinished file's end.
        empty = _empty_rows(sample)
        zeros = len(empty) if sum(row + 1 in sample.photons for row in empty) > 1 else 0
        frames_seen = np.pad(sample.patterns, ((0, zeros), (0, 0))) if zeros else sample.patterns
        self._blanks = profile and learn_blanks(frames_seen, self._grid, profile)
        self._may_be_empty = bool(zeros and self._blanks and self._blanks.mean.sum() < NEARLY_EMPTY)
        self.blank = self._blanks.frames if self._blanks else None
        self._ahead: dict[range, Batch] = {}
        sample = self._hits_of(sample)
        hits = _usual_hits(sample)
        for block in cut_blocks(len(stream.source)) if self._blanks else ():
            if len(hits) >= ENOUGH_HITS or block.start >= FARTHEST:
                break
            self._ahead[block] = self.hits_in(block)
            hits |= _usual_hits(self._ahead[block])
        self.hits: Patterns = np.array(list(hits.values()), np.float32).reshape(-1, len(stream.annulus))

    def hits_in(self, block: range) -> Batch:
        """Returns a block as a batch in which only the clear hits have patterns."""
        return self._ahead.pop(block, None) or self._hits_of(self._stream.gather(block))

    def _hits_of(self, batch: Batch) -> Batch:
        if not self._blanks:
            return batch
        if self._may_be_empty:
            for row in _empty_rows(batch):
                batch.photons[row] = 0
                del batch.problems[row]
        excess, rows = self._blanks.excess(batch.patterns), np.array(batch.rows, int)
        changed = _mostly(~(excess <= 1))
        if local := self._local_blanks(batch.patterns[changed]):
            excess[changed] = np.minimum(excess[changed], local.excess(batch.patterns[changed]))
            batch = batch._replace(local_rows=set(rows[changed].tolist()), local_blank=local.frames)
        clear = ~(excess <= CLEAR)
        faint = rows[~clear & (excess > 1)].tolist()
        return batch._replace(patterns=batch.patterns[clear], rows=rows[clear].tolist(), faint=faint)

    def _local_blanks(self, patterns: Patterns) -> Blanks | None:
        """Returns the blanks of a stretch in which the background took another shape, if it has any."""
        return learn_blanks(patterns, self._grid, self._profile) if self._profile else None


def _mostly(chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Returns which frames lie in a stretch whose frames are nearly all chosen."""
    is_middle = uniform_filter1d(chosen.astype(float), LEAST_BLANKS) >= CHANGED if len(chosen) else chosen
    return np.asarray(maximum_filter1d(is_middle, LEAST_BLANKS)) if is_middle.any() else is_middle


def _usual_hits(batch: Batch) -> dict[int, Patterns]:
    """Returns the hits that lie on the run's own background, by their rows."""
    return {row: own for row, own in zip(batch.rows, batch.patterns, strict=True) if row not in batch.local_rows}


def _empty_rows(batch: Batch) -> list[int]:
    """Returns the rows of the frames that the reader cannot tell from ones that were never written."""
    return [row for row, problem in batch.problems.items() if problem.endswith(ONLY_FILL)]
