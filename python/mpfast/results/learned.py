"""Keeps the background and the fixed pixels that a run learned. `peaks.h5` stores them, and `mask.h5` hands them on."""

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.frame import Frame
from mpfast.pipeline.calibrate.conditioning import invalid_pixels
from mpfast.pipeline.result import Learned
from mpfast.results.chunks import write_image
from mpfast.results.cxi import append_rows, create_small
from mpfast.results.frame_stack import MASK, NO_PIXELS

GROUP = "/entry_1/learned_1"
STORED = "backgrounds", "fixed_pixels", "gains"
MOST_SHAPES = 16
CHANCE_SHARE = 0.01  # of the blocks


@dataclass
class LearnedMaps:
    """Holds the last background, the gains and the pixels that blocks set aside, for each shape of frame."""

    backgrounds: dict[tuple[int, ...], NDArray[np.float32]] = field(default_factory=dict)
    fixed_pixels: dict[tuple[int, ...], NDArray[np.int64]] = field(default_factory=dict)
    gains: dict[tuple[int, ...], NDArray[np.float64]] = field(default_factory=dict)  # of each block
    _blocks: Counter[tuple[int, ...]] = field(default_factory=Counter)
    _counts: dict[tuple[int, ...], NDArray[np.uint32]] = field(default_factory=dict)  # of those that set a pixel aside

    def learn(self, learned: Learned) -> None:
        """Takes in what one block learned.

        Only pixels that over `CHANCE_SHARE` of the blocks set aside count as fixed. In a long run, a few blocks set
        good pixels aside because spots fell on them again and again by chance.
        """
        if (shape := learned.shape) not in self._counts and len(self._counts) < MOST_SHAPES:
            self._counts[shape] = np.zeros(math.prod(shape), np.uint32)
        if (counts := self._counts.get(shape)) is None:
            return
        counts[learned.fixed_pixels] += 1
        self.gains[shape] = np.append(self.gains.get(shape, ()), learned.gain)
        self._blocks[shape] += 1
        candidates = np.union1d(self.pixels_of(shape), learned.fixed_pixels)
        self.fixed_pixels[shape] = candidates[counts[candidates] > int(CHANCE_SHARE * self._blocks[shape])]
        if learned.background_sample is not None:
            self.backgrounds[shape] = learned.background_sample

    def pixels_of(self, shape: tuple[int, ...]) -> NDArray[np.int64]:
        """Returns the flat indices of the fixed pixels in frames of this shape."""
        return self.fixed_pixels.get(shape, NO_PIXELS)

    def gain_of(self, shape: tuple[int, ...]) -> float | None:
        """Returns the usual gain of the blocks that showed one."""
        gains = list(filter(None, self.gains.get(shape, ())))
        return float(np.median(gains)) if gains else None

    def clear(self) -> None:
        """Forgets what `learn` was told, but keeps what `read` took from a file."""
        for shape in self._counts:
            self.backgrounds.pop(shape, None)
            self.gains.pop(shape, None)
            del self.fixed_pixels[shape], self._blocks[shape]
        self._counts.clear()

    def write_mask(self, path: Path, examples: list[Frame]) -> None:
        """Writes `mask.h5`, with the given masks, the fixed pixels, and the pixels that both `examples` flag.

        The mask has the shape of the input's own frames, since CrystFEL addresses it so.
        """
        examples = [frame.whole() for frame in examples]
        detector = examples[0].detector
        mask = np.zeros(detector.shape, np.uint8) if detector.invalid is None else detector.invalid.astype(np.uint8)
        if len(examples) > 1:
            mask |= np.logical_and(*map(invalid_pixels, examples))
        mask.flat[self.pixels_of(detector.shape)] = 1
        with create_small(path) as file:
            write_image(file, MASK, mask.reshape(*detector.modules, -1, detector.shape[1]))

    def write(self, file: h5py.File) -> None:
        """Stores the maps in `peaks.h5`."""
        for name in STORED:
            maps = getattr(self, name)
            file.require_group(f"{GROUP}/{name}")
            append_rows(file, {f"{GROUP}/{name}/{height}x{width}": values for (height, width), values in maps.items()})

    @classmethod
    def read(cls, file: h5py.File) -> "LearnedMaps":
        """Reads the maps from `peaks.h5`."""
        learned = cls()
        for name in STORED:
            maps = getattr(learned, name)
            maps.update(
                (tuple(map(int, shape.split("x"))), data[:]) for shape, data in file[GROUP].get(name, {}).items()
            )
        return learned
