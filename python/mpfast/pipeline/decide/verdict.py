"""Decides frames from what is unexplained in them, during a run or from its stored results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.decide.model import Model
from mpfast.pipeline.result import FrameResult
from mpfast.pipeline.settings import Settings

# The margin: a frame that reaches MARGIN_SCORE or MARGIN_SPOTS is kept, whatever the run's blanks show.
MARGIN_SCORE = 6  # an indexer needs 7 peaks
MARGIN_SPOTS = 2  # strong spots; a crystal with a small cell shows very few
PARTIAL_COVERAGE = 0.8  # under this, the missing part of a frame may have held the rest of a crystal

# Why a frame in the margin is kept.
PARTLY_INVALID = "part of the frame is invalid, and the rest may show a crystal"
HAS_STRONG_SPOTS = "it has strong spots, though too few for a hit"
NEARLY_INDEXABLE = "its score is short of a hit, but nearly enough to index"
UNLIKE_BLANKS = "its score is short of a hit, but it stands out from the run's blanks"
MARGIN_REASONS = PARTLY_INVALID, HAS_STRONG_SPOTS, NEARLY_INDEXABLE, UNLIKE_BLANKS


class Grounds(NamedTuple):
    """What frames are decided on, with a row for each. The fields are those of `FrameResult`."""

    descriptor: NDArray[np.int32]
    statistics: NDArray[np.float32]  # a column for each of STATISTICS
    doubtful: NDArray[np.bool_]  # whether the absence of peaks would prove nothing
    strong_spots: NDArray[np.int32]  # too bright for noise, and too wide for a cosmic ray
    coverage: NDArray[np.float32]  # the valid area, as a share of the detector's usual one
    evidence: NDArray[np.float32]
    evidence_limit: NDArray[np.float32]

    @classmethod
    def of(cls, results: Sequence[FrameResult]) -> "Grounds":
        """Gathers the grounds from finished results, so that they can be decided again."""
        return cls(*(np.array([getattr(result, name) for result in results]) for name in cls._fields))

    @property
    def count_scores(self) -> NDArray[np.float64]:
        """Each frame's score under the count rule, rounded to two decimals."""
        return self.statistics[:, 0].astype(np.float64).round(2)


class Verdict(NamedTuple):
    """The decision (hit, miss or unjudged) and the score of each frame, and the threshold that was applied."""

    decisions: NDArray[np.str_]
    scores: NDArray[np.float64]  # NaN where a doubt leaves the frame unjudged
    threshold: float


def decision_threshold(settings: Settings, model: Model | None) -> float:
    """Returns the score from which a frame is a hit."""
    return model.threshold if model else settings.min_peaks


def keeps_margin(settings: Settings, model: Model | None) -> bool:
    """Tells whether a frame just short of a hit is kept. Only the adaptive rule without a model does that."""
    return settings.keep_margin and settings.rule == "adaptive" and not model


def is_in_margin(scores: NDArray[Any], strong_spots: NDArray[Any]) -> NDArray[np.bool_]:
    """Flags the frames whose score or strong spots are enough to keep them, whatever the run's blanks show."""
    return np.asarray((scores >= MARGIN_SCORE) | (strong_spots >= MARGIN_SPOTS))


def verdict_on(
    grounds: Grounds, settings: Settings, model: Model | None = None, threshold: float | None = None
) -> Verdict:
    """Decides whether each frame is a hit, a miss or unjudged. An unjudged frame is kept.

    A frame is unjudged, and not a miss, if it is doubtful, if a missing part of it may have held a crystal, or if it is
    in the margin or above the blanks' limit. A model alone does not make such a frame a hit: its count must agree.

    `settings` are those of the search. A given `threshold` replaces the usual one, and switches the margin off.
    """
    if model:
        model.check(settings)
    counts, keep_margin = grounds.count_scores, keeps_margin(settings, model) and threshold is None
    marginal = keep_margin & (is_in_margin(counts, grounds.strong_spots) | (grounds.evidence > grounds.evidence_limit))
    least = MARGIN_SCORE if keep_margin else settings.min_peaks
    # The square root allows for a crystal whose spots fell mostly on the missing part.
    partial = (grounds.coverage < PARTIAL_COVERAGE) & (counts + np.sqrt(counts) >= least * grounds.coverage)

    threshold = decision_threshold(settings, model) if threshold is None else threshold
    scores = model.scores(grounds.descriptor, grounds.statistics) if model else counts
    miss = scores < threshold
    unjudged = np.isnan(scores) | (grounds.doubtful | partial | marginal) & (miss | (counts < settings.min_peaks))
    decisions = np.where(unjudged, "unjudged", np.where(miss, "miss", "hit"))
    return Verdict(decisions, np.where(unjudged & grounds.doubtful, np.nan, scores), threshold)


def with_reason(result: FrameResult) -> FrameResult:
    """Adds the reason to the result of a frame that was searched but is unjudged.

    The words hold no figures, so all frames that are kept for one cause have the same reason.
    """
    if result.decision != "unjudged":
        return result
    if result.doubtful:
        reason = result.doubt
    elif result.coverage < PARTIAL_COVERAGE:
        reason = PARTLY_INVALID
    elif result.strong_spots >= MARGIN_SPOTS:
        reason = HAS_STRONG_SPOTS
    elif result.count_score >= MARGIN_SCORE:
        reason = NEARLY_INDEXABLE
    else:
        reason = UNLIKE_BLANKS
    return replace(result, reason=reason)
