"""Small runs whose hits are known, as frames or as the evidence that a search would leave."""

import h5py
import numpy as np

from mpfast.learning.examples import Examples
from mpfast.pipeline.decide.verdict import Grounds
from mpfast.pipeline.settings import Settings

SHAPE = (96, 96)
PLACES = np.argwhere(np.ones((7, 7))) * 12 + 12
SPOT = np.uint16([[5, 30, 5], [30, 150, 30], [5, 30, 5]])


def frames_with(spot_counts, seed=0):
    rng = np.random.default_rng(seed)
    frames = rng.poisson(3, (len(spot_counts), *SHAPE)).astype(np.uint16)
    for frame, count in zip(frames, spot_counts, strict=True):
        for row, column in rng.permutation(PLACES)[:count] + rng.integers(-2, 3, (count, 2)):
            frame[row - 1 : row + 2, column - 1 : column + 2] += SPOT
    return frames


def write_frames(path, frames):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["entry_1/data_1/data"] = frames
    return path


def examples(hits=60, misses=120, hit_peaks=(20, 60), miss_peaks=(0, 6), seed=0, rule="adaptive"):
    rng = np.random.default_rng(seed)
    hit = rng.permutation(np.arange(hits + misses) < hits)
    counts = np.where(hit, rng.integers(*hit_peaks, len(hit)), rng.integers(*miss_peaks, len(hit)))
    statistics = np.float32([counts, counts, rng.binomial(counts, 0.4), rng.binomial(counts, 0.1)]).T
    none = np.zeros(len(hit), int)
    grounds = Grounds(
        rng.multinomial(counts, [1 / 8] * 8), statistics, none.astype(bool), none, none + 1, none, none + 1
    )
    return Examples("run", Settings(rule), grounds, hit, counts >= 10)
