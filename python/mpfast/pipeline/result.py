"""What the pipeline says of a frame, and of a block of frames."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Decision = Literal["hit", "miss", "unjudged"]

# Of a frame's peaks: the count rule's score, their summed certainty, and how many are strong, or on a ridge.
STATISTICS = ("count_score", "certainty", "strong", "knots")


@dataclass(frozen=True, eq=False)
class FrameResult:
    decision: Decision
    peaks: NDArray[np.float32]  # (n, 2) centroids: row, column; a pixel's centre is an integer
    intensities: NDArray[np.float32]  # (n,) above the local background, in detector units
    snr: NDArray[np.float32]  # (n,)
    descriptor: NDArray[np.int32]  # peaks in each region
    score: float  # the evidence for a crystal, in peaks, or a model's from 0 to 1; NaN when unjudged
    reason: str = ""  # why the frame is unjudged
    readable: bool = True
    statistics: NDArray[np.float32] = field(default_factory=lambda: np.zeros(len(STATISTICS), np.float32))
    doubtful: bool = False  # whether the absence of peaks would prove nothing
    doubt: str = ""  # why, even of a hit
    shape: tuple[int, int] = (0, 0)  # of the frame, if it was read
    strong_spots: int = 0  # peaks too strong for noise, and too wide for a cosmic ray
    coverage: float = 1.0  # its valid area, as a share of the detector's usual one

    @property
    def kept(self) -> bool:
        return self.decision != "miss"

    @classmethod
    def unjudged(cls, reason: str, regions: int, *, readable: bool) -> "FrameResult":
        none = np.empty(0, np.float32)
        descriptor = np.zeros(regions, np.int32)
        return cls("unjudged", none.reshape(0, 2), none, none, descriptor, np.nan, reason, readable, doubtful=True)


@dataclass(frozen=True)
class Learned:
    """What a block taught about one detector."""

    shape: tuple[int, int]
    gain: float  # detector units per photon, as used
    fixed_peaks: int  # hot pixels and other fixed spots that were set aside
    background: bool  # whether a background was subtracted
    fixed_pixels: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64), compare=False)  # flat
    background_sample: NDArray[np.float32] | None = field(default=None, compare=False)  # see `sample_step`
    beamline_spots: int = 0  # among the fixed peaks
    floor: float = 0.0  # narrow peaks that a blank has, beside the fixed ones
    resting: float = 0.0  # share of the frames with spots that recur and are not explained


def sample_step(shape: tuple[int, int]) -> int:
    """Taking every so many rows and columns leaves at most about 256 x 256 pixels."""
    return math.ceil(math.sqrt(shape[0] * shape[1]) / 256)


@dataclass(frozen=True, eq=False)
class BlockResult:
    frames: list[FrameResult]
    learned: list[Learned] = field(default_factory=list)
