"""Gathers what the report shows of a run, a block at a time and in memory that does not grow."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.result import FrameResult
from mpfast.results.learned import MOST_SHAPES
from mpfast.results.powder import Powder

STRETCHES = 100  # of the run, at most
LEAST_STRETCH = 25  # frames, where the run has enough; fewer show only chance
BIN_WIDTH = 0.14  # roughly, of the logarithm of one more than a score in peaks
MODEL_BINS = 40
EXAMPLES = 6
RESOLUTION_STEP = 0.002  # per angstrom


class Example(NamedTuple):
    """A frame that the report pictures, with its number in the run."""

    frame: int
    result: FrameResult


class Digest:
    """Counts a run's decisions, scores, resolutions and ice, and keeps its closest decisions and powder patterns."""

    def __init__(self, frames: int, threshold: float, by_model: bool) -> None:
        self.threshold, self.by_model = threshold, by_model
        self._bins_below = max(round(math.log1p(threshold) / BIN_WIDTH), 1)
        self._bin_width = math.log1p(threshold) / self._bins_below
        self._stretch = max(math.ceil(frames / STRETCHES), min(LEAST_STRETCH, frames // 8), 1)
        stretches = max(round(frames / self._stretch), 1)  # a short tail joins the stretch before it
        self.stretch_edges = np.append(np.arange(stretches) * self._stretch, frames)
        self.along = {decision: np.zeros(stretches, np.int64) for decision in ("hit", "miss", "unjudged")}
        self.scores: dict[str, Counter[int]] = {"hit": Counter(), "miss": Counter()}  # by bin; see `bin_edges`
        self.weakest_hits: list[Example] = []
        self.strongest_misses: list[Example] = []
        self.ice = np.zeros((2, stretches), np.int64)  # the frames with ice, and those of which it is known
        self.resolutions: Counter[int] = Counter()  # of the hits, in steps
        self.powders: dict[tuple[int, int], Powder] = {}  # by shape
        self.first_frames: dict[tuple[int, int], list[int]] = {}  # likewise; a kept one first, as a stream has it

    def grow(self, frames: int) -> None:
        """Makes room for a run that has become so long. Stretches are joined in pairs when there are too many."""
        edges = self.stretch_edges
        if frames <= edges[-1]:
            return
        edges = np.r_[edges[:-1], np.arange(max(edges[-2] + self._stretch, edges[-1]), frames, self._stretch), frames]
        counts = np.pad([*self.along.values(), *self.ice], ((0, 0), (0, len(edges) - len(self.stretch_edges))))
        while counts.shape[1] > STRETCHES:
            counts = np.add.reduceat(counts, np.arange(0, counts.shape[1], 2), axis=1)
            edges, self._stretch = np.r_[edges[:-1:2], frames], 2 * self._stretch
        self.stretch_edges, self.along, self.ice = edges, dict(zip(self.along, counts, strict=False)), counts[-2:]

    def add(self, block: range, results: list[FrameResult]) -> None:
        """Takes in the results of a block."""
        decisions = np.array([result.decision for result in results], "S8")
        scores, resolutions, ice = np.array([(own.score, own.resolution, own.ice) for own in results], np.float64).T
        self.count(np.asarray(block), decisions, scores, resolutions, ice)
        for decision, examples, sign in (("hit", self.weakest_hits, 1), ("miss", self.strongest_misses, -1)):
            own = np.flatnonzero(decisions == decision.encode())
            nearest = own[np.argsort(sign * scores[own], kind="stable")[:EXAMPLES]].tolist()
            examples += (Example(block[offset], results[offset]) for offset in nearest)
            examples.sort(key=lambda example: example.result.score, reverse=sign < 0)
            del examples[EXAMPLES:]
        self._add_powders(block, results)

    def count(
        self,
        frames: NDArray[np.int64],
        decisions: NDArray[np.bytes_],
        scores: NDArray[np.float64],
        resolutions: NDArray[Any],
        ice: NDArray[Any],
    ) -> None:
        """Counts frames for the charts, from columns as `peaks.h5` has them. `ice` is -1 or NaN where it is unknown."""
        stretches = np.searchsorted(self.stretch_edges[:-1], frames, side="right") - 1
        chosen = {decision: decisions == decision.encode() for decision in self.along}
        for decision, counts in self.along.items():
            counts += np.bincount(stretches[chosen[decision]], minlength=len(counts))
        for decision, counter in self.scores.items():
            counter.update(_counted(self._bins(scores[chosen[decision] & np.isfinite(scores)])))
        self.ice += [np.bincount(stretches[own], minlength=self.ice.shape[1]) for own in (ice > 0, ice >= 0)]
        spacings = resolutions[chosen["hit"] & (resolutions > 0)].astype(np.float32)  # as they are stored
        self.resolutions.update(_counted((1 / spacings.astype(np.float64) / RESOLUTION_STEP).astype(np.int64)))

    def median_resolution(self) -> float | None:
        """Returns the median resolution of the hits in angstrom, to within a step, or None if no hit has one."""
        if not self.resolutions:
            return None
        steps, counts = np.transpose(sorted(self.resolutions.items()))
        middle = steps[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
        return round(float(1 / ((middle + 0.5) * RESOLUTION_STEP)), 3)

    def commonest(self) -> list[tuple[tuple[int, int], Powder]]:
        """Returns each shape of frame with its powder pattern, the commonest shape first."""
        return sorted(self.powders.items(), key=lambda item: -item[1].frames)

    def bin_edges(self, bins: NDArray[np.int64]) -> NDArray[np.float64]:
        """Returns the lowest score of each bin. Bin 0 starts at the threshold, so no bin holds both hits and misses."""
        if self.by_model:
            return np.clip(self.threshold + bins / MODEL_BINS, 0, 1)
        return np.asarray(np.expm1((bins + self._bins_below) * self._bin_width))

    def _bins(self, scores: NDArray[np.float64]) -> NDArray[np.int64]:
        if self.by_model:  # a score of 1 belongs to the bin that ends there
            places = (np.minimum(scores, max(1 - 1e-9, self.threshold)) - self.threshold) * MODEL_BINS
        else:
            places = np.maximum(np.log((1 + scores) / (1 + self.threshold)) / self._bin_width, -self._bins_below)
        return np.floor(places).astype(np.int64)

    def _add_powders(self, block: range, results: list[FrameResult]) -> None:
        for shape in dict.fromkeys(result.shape for result in results if result.readable):
            own = {index: result for index, result in zip(block, results, strict=True) if result.shape == shape}
            if shape not in self.powders and len(self.powders) < MOST_SHAPES:
                self.powders[shape] = Powder(shape)
                self.first_frames[shape] = sorted(own, key=lambda index: not own[index].kept)[:EXAMPLES]
            if shape in self.powders:
                self.powders[shape].add(list(own.values()))


def _counted(values: NDArray[np.int64]) -> dict[int, int]:
    return dict(zip(*(column.tolist() for column in np.unique(values, return_counts=True)), strict=True))
