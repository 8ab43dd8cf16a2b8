"""Holds the options that shape a run's results. None of them changes a decision."""

import math
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

from mpfast.errors import InputError

if TYPE_CHECKING:
    from mpfast.pipeline.result import FrameResult


@dataclass(frozen=True)
class OutputOptions:
    """Says how frames are grouped and placed, which peaks are listed, and how saved frames are compressed."""

    group_by: str | None = None  # the per-shot value by which hits are counted and listed, written as for `--group-by`
    positions: tuple[str, str] | None = None  # the two per-shot values that place the frames of a scan
    grid: tuple[int, int] | None = None  # the rows and columns of a scan that fills a grid row by row
    snake: bool = False  # whether every other row of the grid runs backwards
    min_snr: float = 0  # the least signal-to-noise ratio of a listed peak
    min_pixels: int = 0  # the fewest pixels of a listed peak
    max_peaks: int = 0  # the most peaks that are listed for a frame; 0 for no limit
    deflate: bool = False  # whether frames are saved so that they need no HDF5 plugin

    def __post_init__(self) -> None:
        if not all(0 <= limit < math.inf for limit in (self.min_snr, self.min_pixels, self.max_peaks)):
            raise InputError("--min-snr, --min-pixels and --max-peaks must be 0, for no limit, or more")
        if self.grid and not all(0 < side <= 1 << 24 for side in self.grid):
            raise InputError(f"--grid needs from 1 to {1 << 24:,} rows and columns")
        if self.grid and self.positions:
            raise InputError("place the frames by --grid or by --positions, not both")
        if self.snake and not self.grid:
            raise InputError("--snake describes a grid: give its shape with --grid")

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "OutputOptions":
        """Makes the options from a summary's `output_options`. Those that it lacks get their defaults."""
        given = ((each.name, stored[each.name]) for each in fields(cls) if each.name in stored)
        known: dict[str, Any] = {name: tuple(value) if isinstance(value, list) else value for name, value in given}
        return cls(**known)

    def changed(self, **given: Any) -> "OutputOptions":
        """Returns the options with the `given` ones changed. A new way of placing the frames replaces the old one."""
        unplaced: dict[str, Any] = {"positions": None, "grid": None, "snake": False}
        return replace(self, **(unplaced if {"positions", "grid"} & set(given) else {}) | given)

    @property
    def limits_peaks(self) -> bool:
        """Whether any peaks may be left off the lists."""
        return bool(self.min_snr or self.min_pixels or self.max_peaks)

    def listed(self, result: "FrameResult") -> "FrameResult":
        """Returns a result with only the peaks that the user wants.

        If there are too many, those of highest SNR stay.
        """
        (chosen,) = (~((result.snr < self.min_snr) | (result.sizes < self.min_pixels))).nonzero()
        if 0 < self.max_peaks < len(chosen):
            chosen = chosen[(-result.snr[chosen]).argsort(kind="stable")[: self.max_peaks]]
            chosen.sort()
        if len(chosen) == len(result.peaks):
            return result
        return replace(result, **{name: getattr(result, name)[chosen] for name in result.PER_PEAK})
