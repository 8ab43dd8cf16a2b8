"""Frames to time, of any size and type, made quickly and too many for the processor's caches."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mpfast.backends.arithmetic import INVALID
from mpfast.simulation import Experiment

TILE = 1024
SHOTS = 17  # a prime, so that frames sampled at even steps differ
HIT_RATE = 0.1
LEAST_BYTES = 256 << 20
GAP_VALUES = {"uint8": 0, "uint16": INVALID, "int32": -1, "float32": np.nan}


class BenchFrames(NamedTuple):
    shots: list[NDArray[np.uint16]]
    good: NDArray[np.bool_]  # the mask that a peer needs
    beam: tuple[float, float]

    @classmethod
    def simulate(cls) -> "BenchFrames":
        experiment = Experiment("counter", SHOTS, TILE, HIT_RATE, seed=1)
        return cls([shot.pixels for shot in experiment], experiment.mask, experiment.scatter.centre)

    def frames(self, shape: tuple[int, int], dtype: DTypeLike, count: int) -> list[NDArray[Any]]:
        """The shots in turn. Each is cut or repeated to fill the shape, so that all sizes have the same content."""
        dtype = np.dtype(dtype)
        top = 255 if dtype == np.uint8 else INVALID
        gap = np.array(GAP_VALUES[dtype.name], dtype)
        typed = [np.where(shot == INVALID, gap, shot.clip(max=top).astype(dtype)) for shot in self.shots]
        copies = -(-LEAST_BYTES // (SHOTS * shape[0] * shape[1] * dtype.itemsize))
        pool = [fitted(typed[index % SHOTS], shape) for index in range(min(copies * SHOTS, count))]
        return [pool[index % len(pool)] for index in range(count)]


def fitted(tile: NDArray[Any], shape: tuple[int, int]) -> NDArray[Any]:
    repeats = [-(-side // TILE) for side in shape]
    return np.tile(tile, repeats)[: shape[0], : shape[1]].copy()
