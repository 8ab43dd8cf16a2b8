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
    filler,
    item,
    lane_bits,
    lane_bytes,
    lane_sum,
    loader,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    round_even,
    store,
    where,
)

LANES = 16  # an annulus has more pixels than this
LANE_NUMBERS = np.arange(LANES)
MOST_PHOTONS = 1 << 30  # in a pixel
NO_PHOTON = 0.49  # of the gain: a value under this surely rounds to none
BYTES_AHEAD = 4096  # at which the pixels are prefetched
load, fill = loader(LANES), filler(LANES)


class PhotonBinner:
    """Sums a pattern's photons into bins. Few pixels have a photon or are invalid, so only those are handled singly."""

    def __init__(self, annulus: Annulus, gain: float) -> None:
        self._gain, self._sizes = np.float32(gain), annulus.sizes
        self._bin_of = np.full(-(-annulus.detector_pixels // LANES) * LANES, -1, np.int32)
        self._bin_of[annulus.members] = np.arange(len(annulus)).repeat(annulus.sizes)
        self._member_bits = np.packbits(self._bin_of >= 0, bitorder="little").view("<u2")

    def __call__(self, pattern: Pattern, bins: NDArray[np.float32]) -> tuple[int, int]:
        """Fills `bins`, and returns the photons on the whole detector and the number of invalid members.

        A bin that lacks some members is scaled up, or is NaN if it lacks most.
        """
        values = pattern.values.astype(np.float32) if pattern.values.dtype == np.float16 else pattern.values
        bounds = np.array(Conditioning(valid_range=pattern.valid_range).bounds(pattern.values.dtype), values.dtype)
        pixels = read_only(values), read_only(pattern.masked.view(np.uint8)), bounds, self._gain
        return _fill_bins(*pixels, self._member_bits, self._bin_of, self._sizes, bins)


@inlined
def _photons(pixels: Any, valid: Any, gain: np.float32) -> Any:
    """Returns the whole photons in a vector of pixels, with 0 for those that are not valid."""
    counts = minimum(maximum(round_even(convert(pixels, np.float32) / gain), 0), MOST_PHOTONS)
    return convert(where(valid, convert(counts, np.int32), 0), np.int64)


@compiled
def _fill_bins(
    values: NDArray[Any],
    masked: NDArray[np.uint8],
    bounds: NDArray[Any],
    gain: np.float32,
    member_bits: NDArray[np.uint16],
    bin_of: NDArray[np.int32],
    sizes: NDArray[np.int64],
    bins: NDArray[np.float32],
) -> tuple[int, int]:
    """Does as `PhotonBinner`. `member_bits` says for each vector which of its pixels lie in a bin."""
    sums, present, counts = np.zeros(len(sizes), np.int64), sizes.copy(), np.empty(LANES, np.int64)
    low, high, total, lacking = bounds[0], bounds[1], fill(np.int64(0)), 0
    for start in range(0, len(values), LANES):
        index = min(start, len(values) - LANES)  # the last vector overlaps the one before
        pixels, members = load(values, index), np.int64(item(member_bits, start // LANES))
        prefetch(values, index + BYTES_AHEAD // lane_bytes(values))
        may_be_lit = lane_bits(convert(pixels, np.float32) > np.float32(NO_PHOTON) * gain)
        if not may_be_lit | members:
            continue
        valid = (pixels >= low) & (pixels <= high) & (load(masked, index) == 0)
        absent = members & ~lane_bits(valid) >> start - index
        while absent:
            present[item(bin_of, start + lowest_bit(absent))] -= 1
            absent, lacking = absent & (absent - 1), lacking + 1
        if may_be_lit:
            photons = _photons(pixels, valid & (load(LANE_NUMBERS, 0) >= start - index), gain)
            total, lit = total + photons, members & may_be_lit >> start - index
            store(counts, 0, photons)
            while lit:
                pixel, lit = start + lowest_bit(lit), lit & (lit - 1)
                sums[item(bin_of, pixel)] += item(counts, pixel - index)
    for number, size in enumerate(sizes):
        bins[number] = np.nan if 2 * present[number] < size else sums[number] * size / present[number]
    return lane_sum(total), lacking
