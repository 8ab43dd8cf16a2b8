"""Which pixel values are flags, and how the others are fitted into 16 bits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import INVALID
from mpfast.backends.interface import Conditioning
from mpfast.flag_values import without_flags
from mpfast.frame import Frame
from mpfast.support.quantiles import quantile

STEPS_PER_NOISE = 8  # rounding then adds a thousandth to the variance
LOUDEST_NOISE = 64  # in steps; the kernel's contrast saturates at about eight times this
HEADROOM = 4  # for shots brighter than those sampled
LOWEST_SHARE, HIGHEST_SHARE = 0.002, 0.99  # the quantiles that bound a frame's levels, without its dead and hot pixels
FINEST_SCALE = 2.0**100  # float32 holds no much larger one
FOOTROOM = 4096  # steps below the lowest sampled level


def valid_range(frame: Frame) -> tuple[float, float]:
    """Returns the detector's own range, less the codes that detectors use for gaps and overflows."""
    return without_flags(frame.detector.valid_range, frame.dtype)


def is_valid(values: NDArray[Any], limits: tuple[float, float]) -> NDArray[np.bool_]:
    """Says which values lie within the limits. NaN and infinities never do."""
    low, high = Conditioning(valid_range=limits).bounds(values.dtype)
    if values.dtype.kind in "ui" and low == 0:  # one pass will do, since negative values then lie above all others
        return values.view(values.dtype.str.replace("i", "u")) <= int(high)
    return (values >= low) & (values <= high)  # type: ignore[no-any-return, unused-ignore]


def invalid_pixels(frame: Frame, rows: slice = slice(None)) -> NDArray[np.bool_]:
    """Marks the pixels in these rows that are masked, or outside the valid range."""
    invalid = ~is_valid(frame.pixels[rows], valid_range(frame))
    for mask in frame.invalid, frame.detector.invalid:
        if mask is not None:
            invalid |= mask[rows]
    return invalid


def valid_at(frame: Frame, places: NDArray[np.intp], limits: tuple[float, float]) -> NDArray[np.bool_]:
    """Tells which pixels at these flat indices are within `limits` and not masked."""
    valid = is_valid(frame.pixels_at(places), limits)
    for mask in frame.invalid, frame.detector.invalid:
        if mask is not None:
            valid &= ~mask.take(places)
    return valid


def fit_conditioning(
    levels: Sequence[NDArray[np.float32]], noise: float, whole_numbers: bool, limits: tuple[float, float]
) -> Conditioning:
    """Chooses a step that resolves the `noise`, and an offset at which the sampled `levels` of each frame fit."""
    spans = np.array(
        [quantile(values, (LOWEST_SHARE, 0.5, HIGHEST_SHARE)) for values in levels if values.size] or np.zeros((1, 3))
    )
    low, usual, high = float(spans[:, 0].min()), float(np.median(spans[:, 1])), float(spans[:, 2].max())
    needed = HEADROOM * (high - low)
    if whole_numbers and low >= 0 and low + needed < INVALID and noise < LOUDEST_NOISE:
        return Conditioning(valid_range=limits)
    finest, coarsest = STEPS_PER_NOISE / noise, 1 / noise
    scale = np.clip((INVALID - FOOTROOM) / max(needed, noise), coarsest, finest)
    scale = min(2.0 ** np.ceil(np.log2(scale)), 1.0 if whole_numbers else FINEST_SCALE)
    lowest = max(low * scale, usual * scale - INVALID / HEADROOM)
    return Conditioning(float(scale), int(np.float32(FOOTROOM - np.rint(lowest))), limits)


def unrounded(conditioning: Conditioning, dtype: np.dtype[Any]) -> Conditioning:
    """Returns the conditioning for the paper's rule, which keeps pixels of up to 16 bits unscaled, however noisy."""
    if dtype.kind == "f" or dtype.itemsize > 2:
        return conditioning
    return Conditioning(1.0, -int(np.iinfo(dtype).min), conditioning.valid_range)
