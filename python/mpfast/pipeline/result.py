"""Defines what the pipeline says of a frame, and of a block of frames."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

BINS = 256  # of a radial profile: of equal width, from the beam to the farthest pixel

Decision = Literal["hit", "miss", "unjudged"]

# Of a frame's peaks: the count rule's score, their summed certainty, and how many are clear, or on a ridge.
STATISTICS = ("count_score", "certainty", "clear", "on_ridge")
NO_VALUES, NO_PROFILE = np.empty(0, np.float32), np.full(BINS, np.nan, np.float32)


def stored_as(dtype: str, *datasets: str) -> dict[str, Any]:
    """Makes a field a dataset of `peaks.h5` and `hits.cxi`: of its own name, or one of these for each of its parts.

    "u1" is for a boolean, and "i1" for one that may be None, which is stored as -1.
    """
    return {"dtype": dtype, "datasets": datasets}


@dataclass(frozen=True, eq=False)
class FrameResult:
    """The decision on one frame, with its peaks and the grounds for the decision.

    Its property `kept` is true unless the frame is a miss.
    """

    # The journals and the peak lists store these fields. A new field needs a default, which older files get.
    PER_PEAK: ClassVar = ("peaks", "intensities", "snr", "sizes", "spacings")

    decision: Decision = field(metadata=stored_as("S8"))  # "hit", "miss" or "unjudged"
    peaks: NDArray[np.float32]  # each peak's row and column, as (n, 2); a pixel's centre is a whole number
    intensities: NDArray[np.float32]  # each peak's signal above the local background, in detector units
    snr: NDArray[np.float32]  # each peak's signal-to-noise ratio
    descriptor: NDArray[np.int32] = field(metadata=stored_as("i4"))  # the number of peaks in each sector
    # the number of unexplained peaks, or a model's score from 0 to 1; NaN if the frame was not searched properly
    score: float = field(metadata=stored_as("f4"))
    reason: str = ""  # why the frame is unjudged
    readable: bool = True  # whether the frame could be read
    # four numbers for classifiers, as in `peaks.h5`
    statistics: NDArray[np.float32] = field(
        default_factory=lambda: np.zeros(len(STATISTICS), np.float32), metadata=stored_as("f4")
    )
    doubtful: bool = field(default=False, metadata=stored_as("u1"))  # whether the absence of peaks would prove nothing
    doubt: str = field(default="", metadata=stored_as("S80"))  # why the frame is doubtful
    # the frame's rows and columns, or zeros if it could not be read
    shape: tuple[int, int] = field(default=(0, 0), metadata=stored_as("i4", "frame_height", "frame_width"))
    # how many unexplained spots are too bright for noise and too wide for cosmic rays
    strong_spots: int = field(default=0, metadata=stored_as("i4"))
    coverage: float = field(default=1.0, metadata=stored_as("f4"))  # its valid area, as a share of the usual one
    sizes: NDArray[np.float32] = field(default_factory=lambda: NO_VALUES)  # each peak's number of pixels
    # each peak's resolution in angstroms, or NaN without a geometry
    spacings: NDArray[np.float32] = field(default_factory=lambda: NO_VALUES)
    # the frame's resolution in angstroms, or NaN for a miss
    resolution: float = field(default=math.nan, metadata=stored_as("f4"))
    # whether the frame shows ice, or None without a geometry
    ice: bool | None = field(default=None, metadata=stored_as("i1"))
    # 256 mean pixel values, from the beam outwards
    radial_profile: NDArray[np.float32] = field(default_factory=lambda: NO_PROFILE, metadata=stored_as("f4"))

    # the unexplained peaks, each weighted by how unlikely it is to be noise
    evidence: float = field(default=0.0, metadata=stored_as("f4"))
    # the most evidence that the run's blanks account for
    evidence_limit: float = field(default=math.inf, metadata=stored_as("f4"))
    peak_reach: float = field(default=math.nan, metadata=stored_as("f4"))  # the resolution, even of a miss

    def __post_init__(self) -> None:
        if len(self.sizes) != len(self.peaks):  # as in release 0.1.0's files
            unknown = np.full(len(self.peaks), np.nan, np.float32)
            vars(self).update(sizes=unknown, spacings=unknown)

    @property
    def kept(self) -> bool:
        """Tells whether the frame is to be saved, as every frame but a miss is."""
        return self.decision != "miss"

    @property
    def count_score(self) -> float:
        """Returns the score under the count rule, even if a model decided the frame."""
        return round(float(self.statistics[0]), 2)

    @classmethod
    def of_rows(cls, **columns: Iterable[Any]) -> Iterator["FrameResult"]:
        """Makes a result of each row of these columns. A field with no column gets its default.

        It goes round the constructor, which in a frozen class sets each field by a slow call.
        """
        template = None
        for row in zip(*columns.values(), strict=True):
            template = template or dict(**vars(cls(**dict(zip(columns, row, strict=True)))))
            result, own = object.__new__(cls), template.copy()
            own.update(zip(columns, row, strict=True))
            object.__setattr__(result, "__dict__", own)
            result.__post_init__()
            yield result

    @classmethod
    def unjudged(cls, reason: str, regions: int, *, readable: bool) -> "FrameResult":
        """Returns the result of a frame that was not searched, for this `reason`."""
        none = np.empty(0, np.float32)
        descriptor = np.zeros(regions, np.int32)
        return cls("unjudged", none.reshape(0, 2), none, none, descriptor, np.nan, reason, readable, doubtful=True)


@dataclass(frozen=True)
class Learned:
    """Holds what was learned of one detector from a block."""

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
    """Returns the step between rows and columns that leaves at most about 256 x 256 pixels of a frame."""
    return math.ceil(math.sqrt(shape[0] * shape[1]) / 256)


@dataclass(frozen=True, eq=False)
class BlockResult:
    """Holds the results of a block's frames, with what was learned and noted while judging them."""

    block: range
    frames: list[FrameResult]
    learned: list[Learned] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # some arise only when a worker opens a file
    counters: dict[str, int] = field(default_factory=dict)  # the device's
    failure: str = ""  # of the device, if it failed in this block
