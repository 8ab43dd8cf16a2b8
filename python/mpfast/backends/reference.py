"""The specification, in plain NumPy. Every other backend equals it bit for bit."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import (
    ADU_BITS,
    CELL_SIDE,
    DIFFERENCE_BIAS,
    ERROR_CODES,
    FACTOR_FRACTION_BITS,
    INVALID,
    LOG_FRACTION_BITS,
    MAX_CONTRAST,
    MEAN_SHIFT,
    NOISE_FRACTION_BITS,
    PEDESTAL_FRACTION_BITS,
    REACH,
    RECIPROCALS,
    SATURATED_CODE,
    STAGE_CODES,
    TILE_COLUMNS,
    TILE_ROWS,
    ZERO_LEVEL,
)
from mpfast.backends.interface import (
    Backend,
    Conditioning,
    Conversion,
    Exposure,
    KeyPoints,
    Plane,
    Records,
    Scan,
    Search,
    Thumbnail,
    gather,
    thumbnail_shape,
)

Integers = NDArray[np.int32]
Flags = NDArray[np.bool_]

LEFT, RIGHT, UP, DOWN = (0, -1), (0, 1), (-1, 0), (1, 0)
NEIGHBOURHOOD = list(product((-1, 0, 1), (-1, 0, 1)))  # in raster order


class MaskedImage(NamedTuple):
    """An image in which each pixel is either valid or not."""

    value: Integers
    valid: Flags

    def at(self, direction: tuple[int, int], distance: int = 1) -> "MaskedImage":
        """Returns the image of each pixel's neighbour in a direction. Those outside the frame are invalid."""
        return MaskedImage(neighbour(self.value, direction, distance), neighbour(self.valid, direction, distance))


def neighbour(image: NDArray[Any], direction: tuple[int, int], distance: int = 1) -> NDArray[Any]:
    """Returns for each pixel the value that lies `distance` away in a direction, or 0 outside the frame."""
    top, left = (distance * (1 + step) for step in direction)
    return np.pad(image, distance)[top : top + image.shape[0], left : left + image.shape[1]]


def convert(raw: Plane, conversion: Conversion) -> Plane:
    """Converts raw JUNGFRAU pixels to levels. The signal rises with the ADC value in G0, and falls in G1 and G2."""
    levels = np.full(raw.shape, INVALID, np.int64)
    value = (raw.astype(np.int64) & (1 << ADU_BITS) - 1) << PEDESTAL_FRACTION_BITS
    for stage, (code, bits) in enumerate(zip(STAGE_CODES, FACTOR_FRACTION_BITS, strict=True)):
        pedestal, factor, shift = conversion.pedestals[stage], conversion.factors[stage], bits + PEDESTAL_FRACTION_BITS
        signal = pedestal - value if stage else value - pedestal
        level = np.clip((signal * factor + (1 << shift - 1) >> shift) + ZERO_LEVEL, 0, INVALID - 1)
        level[raw == SATURATED_CODE] = INVALID - 1
        levels = np.where((raw >> ADU_BITS == code) & (factor != 0), level, levels)
    return np.where(np.isin(raw, ERROR_CODES), INVALID, levels).astype(np.uint16)


def condition(frame: Exposure, conditioning: Conditioning) -> Plane:
    """Returns a frame of any type as 16-bit levels, with `INVALID` for the pixels that are to be ignored."""
    if frame.conversion:
        levels = convert(frame.pixels, frame.conversion)
        return levels if frame.invalid is None else np.where(frame.invalid, np.uint16(INVALID), levels)
    low, high = conditioning.bounds(frame.pixels.dtype)
    valid = (frame.pixels >= low) & (frame.pixels <= high)
    if frame.invalid is not None:
        valid &= ~frame.invalid
    with np.errstate(over="ignore", invalid="ignore"):
        level = np.rint(frame.pixels.astype(np.float32) * np.float32(conditioning.scale))
        level = np.clip(level + np.float32(conditioning.offset), 0, conditioning.ceiling)
    return np.where(valid, level, INVALID).astype(np.uint16)


def subtract(frame: Plane, background: Plane | None, max_valid: int) -> MaskedImage:
    """Subtracts the background, if there is one. A pixel that is invalid in either is invalid in the result."""
    difference = MaskedImage(frame.astype(np.int32), frame <= max_valid)
    if background is None:
        return difference
    return MaskedImage(difference.value - background, difference.valid & (background != np.iinfo(background.dtype).max))


def paper(difference: MaskedImage, threshold: int) -> Flags:
    """Marks the key points under the paper's rule.

    A candidate reaches the threshold and is brighter than at least three of its four arms. Its key point is the
    brightest pixel of the 3 x 3 around it.
    """
    level = np.where(difference.valid, np.maximum(difference.value, 0), 0)
    darker_arms = np.sum([level > neighbour(level, arm, REACH) for arm in (LEFT, RIGHT, UP, DOWN)], axis=0)
    inside = np.zeros(level.shape, bool)
    inside[REACH:-REACH, REACH:-REACH] = True
    rows, columns = np.nonzero(inside & (level >= threshold) & (darker_arms >= 3))
    last_first = np.array(NEIGHBOURHOOD[::-1])  # argmax takes the first of a tie
    brightest = last_first[np.argmax([level[rows + down, columns + right] for down, right in last_first], axis=0)]
    is_key_point = np.zeros(level.shape, bool)
    is_key_point[rows + brightest[:, 0], columns + brightest[:, 1]] = True
    return is_key_point


def pair(a: MaskedImage, b: MaskedImage) -> MaskedImage:
    """Returns the sum of two pixels. If only one is valid, it stands in for the other."""
    return MaskedImage(np.where(a.valid, a.value, b.value) + np.where(b.valid, b.value, a.value), a.valid | b.valid)


def smooth(image: MaskedImage) -> MaskedImage:
    """Smooths with the weights 1-2-1, first along the rows and then along the columns."""
    for before, after in (LEFT, RIGHT), (UP, DOWN):
        first, second = pair(image.at(before), image), pair(image, image.at(after))
        image = MaskedImage(first.value + second.value, first.valid & second.valid)
    return image


def contrast(smoothed: MaskedImage) -> Integers:
    """Returns four times each pixel less its four arms, or 0 where invalid pixels leave that unknown."""
    across = pair(smoothed.at(LEFT, REACH), smoothed.at(RIGHT, REACH))
    along = pair(smoothed.at(UP, REACH), smoothed.at(DOWN, REACH))
    value = np.clip(4 * smoothed.value - across.value - along.value, -MAX_CONTRAST, MAX_CONTRAST)
    return np.where(smoothed.valid & across.valid & along.valid, value, 0)


def is_summit(smoothed: MaskedImage) -> Flags:
    """Marks the pixels that no valid neighbour exceeds. Of equal neighbours, the last in raster order wins."""
    summit = np.ones(smoothed.value.shape, bool)
    for direction in NEIGHBOURHOOD:
        other = smoothed.at(direction)
        summit &= ~other.valid | (smoothed.value > other.value if direction > (0, 0) else smoothed.value >= other.value)
    return summit


def logarithm(magnitude: Integers) -> Integers:
    """Approximates log2 by the position of the leading one, followed by the bits below it. It gives 0 for 0."""
    exponent = np.frexp(np.maximum(magnitude, 1))[1] - 1
    fraction = (magnitude << LOG_FRACTION_BITS >> exponent) % (1 << LOG_FRACTION_BITS)
    return (exponent << LOG_FRACTION_BITS) + fraction  # type: ignore[no-any-return, unused-ignore]


def noise(contrasts: Integers) -> Integers:
    """Returns for each pixel the mean logarithm of its tile's non-zero contrasts on even rows."""
    height, width = contrasts.shape
    padded = np.pad(abs(contrasts), ((0, -height % TILE_ROWS), (0, -width % TILE_COLUMNS)))
    samples = padded.reshape(-1, TILE_ROWS, padded.shape[1] // TILE_COLUMNS, TILE_COLUMNS)[:, ::2]
    total, count = logarithm(samples).sum(axis=(1, 3)), np.count_nonzero(samples, axis=(1, 3))
    mean: Integers = (total * np.take(RECIPROCALS, count) >> MEAN_SHIFT).astype(np.int32)
    return mean.repeat(TILE_ROWS, axis=0).repeat(TILE_COLUMNS, axis=1)[:height, :width]


def limit(noises: Integers, margin: int, threshold: int) -> NDArray[np.int64]:
    """Returns the contrast that a key point must exceed. A saturated contrast always exceeds it."""
    one = 1 << NOISE_FRACTION_BITS
    exponent, fraction = np.divmod(noises.astype(np.int64) + margin, one)
    antilogarithm: NDArray[np.int64] = one + fraction << exponent >> NOISE_FRACTION_BITS
    return np.minimum(antilogarithm + threshold, MAX_CONTRAST - 1)


def adaptive(difference: MaskedImage, margin: int, threshold: int) -> Flags:
    """Marks the key points under the adaptive rule: the summits whose contrast stands out from their tile's noise."""
    smoothed = smooth(difference)
    contrasts = contrast(smoothed)
    return is_summit(smoothed) & (contrasts > limit(noise(contrasts), margin, threshold))


def kernel(frame: Plane, search: Search, max_valid: int) -> Records:
    """Returns the key points of one frame of 8 or 16 bits, as the hardware finds them."""
    difference = subtract(frame, search.background, max_valid)
    if search.rule == "paper":
        return np.argwhere(paper(difference, search.threshold)).astype(np.uint16)
    return np.argwhere(adaptive(difference, search.margin, search.threshold)).astype(np.uint16)


def thumbnail(frame: Plane, search: Search, max_valid: int) -> Thumbnail:
    """Makes a frame's thumbnail, in which each cell sums the lower pixel of its eight diagonal pairs.

    No spike and no thin row or column survives that.
    """
    difference = subtract(frame, search.background, min(max_valid, INVALID - 1))
    bias = 0 if search.background is None else DIFFERENCE_BIAS
    level = np.where(difference.valid, np.clip(difference.value + bias, 0, INVALID - 1), INVALID)
    rows, columns = thumbnail_shape(frame.shape)
    level = level[: rows * CELL_SIDE, : columns * CELL_SIDE]
    above, below = level[::2], level[1::2, np.arange(level.shape[1]) ^ 1]
    lower, higher = np.minimum(above, below), np.maximum(above, below)

    pairs = lower.reshape(rows, CELL_SIDE // 2, columns, CELL_SIDE)
    sums = np.minimum(pairs.sum(axis=(1, 3)) >> search.thumbnail_shift, INVALID - 1)
    cells = np.where((pairs == INVALID).any(axis=(1, 3)), INVALID, sums).astype(np.uint16)
    steps = np.where(higher == INVALID, 0, higher - lower)[:: TILE_ROWS // 2]
    return Thumbnail(cells, int(logarithm(steps).sum()), int(np.count_nonzero(steps)))


class ReferenceBackend(Backend):
    """Runs the specification. It is slow, and other backends are tested against it."""

    name = "reference"

    def search(self, frames: Sequence[Exposure], search: Search, capacity: int) -> list[KeyPoints]:
        lists = (kernel(condition(frame, search.conditioning), search, search.conditioning.ceiling) for frame in frames)
        return [KeyPoints(len(records), records[:capacity]) for records in lists]

    def scan(self, frames: Sequence[Exposure], search: Search) -> list[Scan]:
        return [
            scan if frame.conversion else scan._replace(patches=gather(frame.pixels, scan.records))
            for frame, scan in zip(frames, super().scan(frames, search), strict=True)
        ]

    def make_thumbnail(self, frame: Exposure, search: Search) -> Thumbnail:
        return thumbnail(condition(frame, search.conditioning), search, search.conditioning.ceiling)

    def condition(self, frame: Exposure, conditioning: Conditioning) -> Plane:
        return condition(frame, conditioning)

    def median(self, frames: Sequence[Plane]) -> Plane:
        middle: Plane = np.sort(frames, axis=0)[(len(frames) - 1) // 2]
        return middle.copy()
