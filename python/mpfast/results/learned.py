"""The background and the fixed pixels that a run learned, as `peaks.h5` keeps them for its report."""

from dataclasses import dataclass, field

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.result import Learned
from mpfast.results.cxi import append_rows

GROUP = "/entry_1/learned_1"
MOST_SHAPES = 16
MOST_PIXELS = 100_000


@dataclass
class LearnedMaps:
    """By frame shape: the last background, and the pixels that any block set aside."""

    backgrounds: dict[tuple[int, ...], NDArray[np.float32]] = field(default_factory=dict)
    fixed_pixels: dict[tuple[int, ...], NDArray[np.int64]] = field(default_factory=dict)

    def add(self, learned: Learned) -> None:
        if learned.shape not in self.fixed_pixels and len(self.fixed_pixels) >= MOST_SHAPES:
            return
        known = self.fixed_pixels.get(learned.shape, learned.fixed_pixels)
        self.fixed_pixels[learned.shape] = np.union1d(known, learned.fixed_pixels)[:MOST_PIXELS]
        if learned.background_sample is not None:
            self.backgrounds[learned.shape] = learned.background_sample

    def write(self, file: h5py.File) -> None:
        for name, maps in vars(self).items():
            file.require_group(f"{GROUP}/{name}")
            append_rows(file, {f"{GROUP}/{name}/{height}x{width}": values for (height, width), values in maps.items()})

    @classmethod
    def read(cls, file: h5py.File) -> "LearnedMaps":
        learned = cls()
        for name, maps in vars(learned).items():
            maps.update((tuple(map(int, shape.split("x"))), data[:]) for shape, data in file[GROUP][name].items())
        return learned
