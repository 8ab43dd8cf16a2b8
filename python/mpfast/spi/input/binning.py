"""Counts a pattern's photons with vector instructions, on the whole detector and in the bins of an annulus."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.interface import Conditioning, read_only
from mpfast.spi.input.annulus import Annulus
from mpfast.spi.input.sources import Pattern
from mpfast.support.compiled import compiled, inlined
from mpfast.support.vector import (
    convert,
    count_bits,
    filler,
    lane_bits,
    lane_sum,
    loader,
    maximum,
    minimum,
    round_even,
    where,
)

LANES = 16  # an annulus has more pixels than this
LANE_NUMBERS = np.arange(LANES)
MOST_PHOTONS = 1 << 30  # in a pixel
NO_PHOTON = 0.49  # of the gain: a value under this surely rounds to none
load, fill = loader(LANES), filler(LANES)


class PhotonBinner:
    """Sums a pattern's photons into bins. It reads each bin's members in stretches of one vector."""

    def __init__(self, annulus: Annulus, gain: float) -> None:
        members, self._gain = annulus.members.astype(np.int64), np.float32(gain)
        begins = np.diff(members // LANES, prepend=-1) != 0
        begins[annulus.starts] = True
        stretch, self._sizes = np.cumsum(begins) - 1, annulus.sizes
        self._firsts = np.minimum(members[begins] // LANES * LANES, annulus.detector_pixels - LANES)
        self._is_member = np.zeros((len(self._firsts), LANES), np.uint8)
        self._is_member[stretch, members - self._firsts[stretch]] = 1
        self._ends = np.append(stretch[annulus.starts[1:]], len(self._firsts))

    def __call__(self, pattern: Pattern, bins: NDArray[np.float32]) -> tuple[int, int]:
        """Fills `bins`, and returns the photons on the whole detector and the number of invalid members.

        A bin that lacks some members is scaled up, or is NaN if it lacks most.
        """
        bounds = Conditioning(valid_range=pattern.valid_range).bounds(pattern.values.dtype)
        values = pattern.values.astype(np.float32) if pattern.values.dtype == np.float16 else pattern.values
        pixels = read_only(values), read_only(pattern.masked.view(np.uint8)), np.array(bounds, values.dtype), self._gain
        return _total(*pixels), _fill_bins(*pixels, self._firsts, self._is_member, self._ends, self._sizes, bins)


@inlined
def _may_be_lit(pixels: Any, gain: np.float32) -> bool:
    """Most vectors have no photon, and this spares counting them."""
    return bool(lane_bits(convert(pixels, np.float32) > NO_PHOTON * gain))


@inlined
def _photons(pixels: Any, valid: Any, gain: np.float32) -> Any:
    """Returns the whole photons in a vector of pixels, with 0 for those that are not valid."""
    counts = minimum(maximum(round_even(convert(pixels, np.float32) / gain), 0), MOST_PHOTONS)
    return convert(where(valid, convert(counts, np.int32), 0), np.int64)


@inlined
def _is_valid(pixels: Any, masked: Any, bounds: NDArray[Any]) -> Any:
    return (pixels >= bounds[0]) & (pixels <= bounds[1]) & (masked == 0)


@compiled
def _total(values: NDArray[Any], masked: NDArray[np.uint8], bounds: NDArray[Any], gain: np.float32) -> int:
    """Returns the number of photons on all valid pixels."""
    total = fill(np.int64(0))
    for start in range(0, len(values), LANES):
        index = min(start, len(values) - LANES)
        pixels = load(values, index)
        if _may_be_lit(pixels, gain):
            is_new = load(LANE_NUMBERS, 0) >= start - index
            total = total + _photons(pixels, _is_valid(pixels, load(masked, index), bounds) & is_new, gain)
    return int(lane_sum(total))


@compiled
def _fill_bins(
    values: NDArray[Any],
    masked: NDArray[np.uint8],
    bounds: NDArray[Any],
    gain: np.float32,
    firsts: NDArray[np.int64],
    is_member: NDArray[np.uint8],
    ends: NDArray[np.int64],
    sizes: NDArray[np.int64],
    bins: NDArray[np.float32],
) -> int:
    """Fills `bins`, and returns the number of invalid members.

    Each stretch begins at its pixel in `firsts`, and has a row in `is_member`. `ends` says where each bin's stretches
    end.
    """
    lacking = 0
    for number, size in enumerate(sizes):
        photons, present = fill(np.int64(0)), 0
        for stretch in range(ends[number - 1] if number else 0, ends[number]):
            pixels = load(values, firsts[stretch])
            valid = _is_valid(pixels, load(masked, firsts[stretch]), bounds) & (load(is_member, stretch * LANES) > 0)
            present += count_bits(lane_bits(valid))
            if _may_be_lit(pixels, gain):
                photons = photons + _photons(pixels, valid, gain)
        lacking += size - present
        bins[number] = np.nan if 2 * present < size else lane_sum(photons) * size / present
    return lacking
