"""Draws the sample of the misses that is saved with the hits. From it, `mpfast audit` estimates what was lost."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.blocks import BLOCK_FRAMES
from mpfast.pipeline.result import FrameResult
from mpfast.pipeline.settings import HIT_SCORE

MISS_SAMPLE_RATE = 0.01  # the least chance
MISS_SAMPLE_SEED = 0
EXTRA_RATE = 0.04  # the most that the misses near the threshold add to it, on average
EXTRA_CHANCE = 4  # times `nearness`


def draws(block: range) -> NDArray[np.float64]:
    """Returns a seeded random number for each frame of a block. A miss is saved if its number is under its chance."""
    return np.random.default_rng([MISS_SAMPLE_SEED, block.start]).random(len(block))


def nearness(scores: Any, decided_by: dict[str, Any]) -> Any:
    """Returns how near each score is to a hit's, from 0 to 1.

    It is tiny for a blank, rises steeply up to the few peaks that an indexer needs, and is near 1 for any crystal.
    """
    peaks = scores * (HIT_SCORE / decided_by["decision_threshold"] if decided_by["model"] else 1)
    return peaks**3 / (peaks**3 + HIT_SCORE**3)


def chances(near: NDArray[np.float64], usual: float) -> NDArray[np.float64]:
    """Returns each miss's chance of being saved, from its `nearness`. `usual` is the mean of the frames around it."""
    return np.minimum(MISS_SAMPLE_RATE + near * min(EXTRA_CHANCE, EXTRA_RATE / max(usual, 1e-9)), 1)


def weights(block: range, results: Sequence[FrameResult], decided_by: dict[str, Any]) -> NDArray[np.float64]:
    """Returns how many frames each frame of a block stands for: 1 if it is kept, and 0 if it is not saved."""
    kept, scores = [result.kept for result in results], [result.score for result in results]
    return weights_of(block, np.array(kept), np.array(scores, np.float64), decided_by)


def weights_of(
    block: range, kept: NDArray[np.bool_], scores: NDArray[np.float64], decided_by: dict[str, Any]
) -> NDArray[np.float64]:
    """Returns the same as `weights`, from columns."""
    near = nearness(np.where(kept, 0, scores), decided_by)
    chance = np.where(kept, 1, chances(near, near.mean()))
    return np.asarray((draws(block) < chance) / chance)


class StreamSample:
    """Draws the sample among frames that come one at a time."""

    def __init__(self, decided_by: dict[str, Any]) -> None:
        self._decided_by, self._usual, self._count = decided_by, 0.0, 0
        self._block, self._draws = range(0), np.empty(0)

    def weight(self, number: int, result: FrameResult) -> float:
        """Returns how many frames this one stands for: 1 if it is kept, and 0 if it is not saved."""
        near = nearness(0 if result.kept else result.score, self._decided_by)
        self._count = min(self._count + 1, BLOCK_FRAMES)
        self._usual += (float(near) - self._usual) / self._count
        if result.kept:
            return 1.0
        if number not in self._block:
            self._block = range(start := number - number % BLOCK_FRAMES, start + BLOCK_FRAMES)
            self._draws = draws(self._block)
        chance = float(chances(near, self._usual))
        return 1 / chance if self._draws[number - self._block.start] < chance else 0.0
