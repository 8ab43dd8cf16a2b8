"""Learns, without labels, how much evidence a run's blanks show. A frame that shows more is kept.

Weak crystals hide among the frames that look blank, so the top of those frames' evidence says little of blanks.
But a blank's false peaks come one by one, and a crystal's spots come together. So the false peaks are counted in the
quietest frames alone, and the distribution of their sum is worked out from there.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from mpfast.detector import MAX_WIDTH
from mpfast.pipeline.calibrate.noise_model import CELL
from mpfast.pipeline.explain.sites import RECURRING_FRAMES, Flags, Places
from mpfast.pipeline.measure.features import BROAD, EVIDENCE_AT_THRESHOLD, EVIDENCE_CAP, TRACK, Peaks, select
from mpfast.pipeline.settings import HIT_SCORE

BLANKS_KEPT = 0.02  # the share of blanks that may exceed the limit
QUIET_SHARE = 0.1  # This share of the frames must look blank, and this share of those counts as the quietest.
LEAST_QUIET = 16  # the fewest quiet frames, unless that is over half of those that look blank
LOWEST_LIMIT = 1 + EVIDENCE_AT_THRESHOLD / EVIDENCE_CAP  # any blank may have a cosmic ray, and a peak of noise
STEPS_PER_PEAK, MOST_PEAKS = 32, 64  # the grid on which the distribution is worked out


@dataclass(frozen=True)
class BlankStatistics:
    """What a run's blanks look like: how much evidence they show, and where their wide peaks recur."""

    limit: float = np.inf  # the most evidence that they account for
    # The cells of the detector in which the blanks have wide peaks again and again.
    busy_cells: Places = field(default_factory=lambda: np.zeros(0, np.intp))

    def weights(self, peaks: Peaks) -> NDArray[np.float32]:
        """Returns the evidence of each peak, or 0 for a peak in one of the `busy_cells`."""
        if not self.busy_cells.size:
            return peaks["evidence"]
        return np.asarray(peaks["evidence"] * ~np.isin(_cells(peaks), self.busy_cells))


def learn_blanks(peaks: Peaks, weights: NDArray[np.float64], frame: Places, candidates: Flags) -> BlankStatistics:
    """Learns the blanks' limit and busy cells from the `candidates`, the frames that may be blanks.

    `frame` holds the frame of each peak, and `weights` the weight that the floor gave it.
    """
    # A beamstop's rim, a streak's end or a ring shows as wide peaks in some shots, always at about the same places.
    wide = candidates[frame] & (peaks["shape"] > TRACK)
    places, lit = _cells(select(peaks, wide)), frame[wide]
    cells, first, counts = np.unique(places, return_index=True, return_counts=True)
    last = lit[::-1][np.unique(places[::-1], return_index=True)[1]]
    spread = 2 * (last - lit[first]) >= len(candidates)
    blanks = BlankStatistics(
        busy_cells=cells[spread & (counts >= max(RECURRING_FRAMES, BLANKS_KEPT * candidates.sum()))]
    )
    weights = weights * blanks.weights(peaks)
    limit = evidence_limit(weights, frame, candidates)
    # If nearly every frame holds a few spots of a small cell, those come one by one too. Cosmic rays are seldom round,
    # so if most of the sure peaks are, only one more of them is excused.
    sure = candidates[frame] & (peaks["evidence"] == 1) & (peaks["shape"] != BROAD)
    if 2 * np.count_nonzero(sure & peaks["round"]) > max(int(sure.sum()), HIT_SCORE):
        limit = min(limit, evidence_limit(weights * ~sure, frame, candidates) + 1)
    return replace(blanks, limit=limit)


def _cells(peaks: Peaks) -> Places:
    """Returns a number for the cell of the detector in which each peak lies."""
    rows, columns = (peaks[name].astype(np.intp) // CELL for name in ("row", "column"))
    return np.asarray(rows * MAX_WIDTH + columns)


def evidence_limit(weights: NDArray[np.float64], frame: Places, candidates: Flags) -> float:
    """Returns the evidence that only `BLANKS_KEPT` of the blanks exceed.

    `weights` is the evidence of each peak, and `frame` its frame. The `candidates` are the frames that may be blanks.
    """
    evidence = np.bincount(frame, weights, len(candidates))
    ranked = np.sort(evidence[candidates])
    if not ranked.size or ranked.size < QUIET_SHARE * len(candidates):  # the quietest of a crowded run are crystals
        return LOWEST_LIMIT
    quiet = ranked[min(max(int(QUIET_SHARE * ranked.size), LEAST_QUIET), ranked.size // 2)] + 1 / STEPS_PER_PEAK
    # For peaks that come independently, those whose frame is quiet without them occur at the rate of all blanks.
    false_peaks = weights[candidates[frame] & (evidence[frame] - weights <= quiet)]
    expected = limit_of_sum(false_peaks, int(np.sum(ranked <= quiet)))
    # A feature that every blank has just once varies less than that, and crystals can only have raised this quantile.
    seen = ranked[int((1 - BLANKS_KEPT) * ranked.size)]
    return max(min(expected, float(seen)), LOWEST_LIMIT)


def limit_of_sum(weights: NDArray[np.float64], frames: int) -> float:
    """Returns the summed evidence that only `BLANKS_KEPT` of the frames would exceed.

    It assumes that peaks with these `weights` fall at random on this number of `frames`.
    """
    steps = np.rint(weights * STEPS_PER_PEAK).astype(np.intp)
    rates = np.bincount(steps, minlength=STEPS_PER_PEAK * MOST_PEAKS) / frames
    chances = np.fft.irfft(np.exp(np.fft.rfft(rates) - rates.sum()))  # of a compound Poisson distribution
    return float(np.searchsorted(chances.cumsum(), 1 - BLANKS_KEPT) + 1 / 2) / STEPS_PER_PEAK
