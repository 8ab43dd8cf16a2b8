"""From what is unexplained in frames to their decisions, during a run or from its stored results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.decide.model import Model
from mpfast.pipeline.result import FrameResult
from mpfast.pipeline.settings import Settings

MARGIN_SCORE = 6  # clean blanks score about 1, and an indexer needs 7 peaks
MARGIN_SPOTS = 2  # strong ones; a small cell shows very few
PARTIAL_COVERAGE = 0.8  # under this, the missing part of a frame may have held the rest of a crystal


class Evidence(NamedTuple):
    """A row for each frame. The fields are those of `FrameResult`."""

    descriptor: NDArray[np.int32]
    statistics: NDArray[np.float32]  # a column for each of STATISTICS
    doubtful: NDArray[np.bool_]  # whether the absence of peaks would prove nothing
    strong_spots: NDArray[np.int32]  # too strong for noise, and too wide for a cosmic ray
    coverage: NDArray[np.float32]  # the valid area, as a share of the detector's usual one

    @classmethod
    def of(cls, results: Sequence[FrameResult]) -> "Evidence":
        return cls(*(np.array([getattr(result, name) for result in results]) for name in cls._fields))

    @property
    def count_scores(self) -> NDArray[np.float64]:
        return self.statistics[:, 0].astype(np.float64).round(2)


class Verdict(NamedTuple):
    decisions: NDArray[np.str_]
    scores: NDArray[np.float64]  # NaN where unjudged
    threshold: float


def decision_threshold(settings: Settings, model: Model | None) -> float:
    return model.threshold if model else settings.min_peaks


def keeps_margin(settings: Settings, model: Model | None) -> bool:
    return settings.keep_margin and settings.rule == "adaptive" and not model


def verdict_on(
    evidence: Evidence, settings: Settings, model: Model | None = None, threshold: float | None = None
) -> Verdict:
    """`settings` are those of the search. A doubtful frame is never a miss, and no model alone makes it a hit."""
    if model:
        model.check(settings)
    counts, keep_margin = evidence.count_scores, keeps_margin(settings, model) and threshold is None
    margin = keep_margin & ((counts >= MARGIN_SCORE) | (evidence.strong_spots >= MARGIN_SPOTS))
    least = MARGIN_SCORE if keep_margin else settings.min_peaks
    partial = (evidence.coverage < PARTIAL_COVERAGE) & (counts + np.sqrt(counts) >= least * evidence.coverage)

    threshold = decision_threshold(settings, model) if threshold is None else threshold
    scores = model.scores(evidence.descriptor, evidence.statistics) if model else counts
    miss = scores < threshold
    unjudged = np.isnan(scores) | (evidence.doubtful | partial | margin) & (miss | (counts < settings.min_peaks))
    decisions = np.where(unjudged, "unjudged", np.where(miss, "miss", "hit"))
    return Verdict(decisions, np.where(unjudged, np.nan, scores), threshold)


def with_reason(result: FrameResult) -> FrameResult:
    """Says why a frame that was searched is unjudged, if it is."""
    if result.decision != "unjudged":
        return result
    score = float(result.statistics[0])
    if result.doubtful:
        reason = result.doubt
    elif result.coverage < PARTIAL_COVERAGE:
        reason = f"part of the frame is invalid, and the rest scores {score:.2f}"
    elif result.strong_spots >= MARGIN_SPOTS:
        reason = f"{result.strong_spots} strong spots are unexplained, though too few for a hit"
    else:
        reason = f"its score of {score:.2f} is short of a hit, but more than a blank explains"
    return replace(result, reason=reason)
