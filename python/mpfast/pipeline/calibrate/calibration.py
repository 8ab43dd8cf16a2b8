"""What the pipeline learns of a detector from a few frames, before it searches any."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import CELL_PAIRS, DIFFERENCE_BIAS, INVALID, MAX_THUMBNAIL_SHIFT
from mpfast.backends.interface import PHOTON_CONDITIONING, Conditioning
from mpfast.frame import Frame
from mpfast.pipeline.calibrate.conditioning import HEADROOM, fit_conditioning, invalid_pixels, is_valid, valid_range
from mpfast.pipeline.calibrate.noise_model import NoiseModel, measure_noise
from mpfast.support.quantiles import median, quantile

CELL = 8
CELLS = 3072  # over all the sampled frames
NOISELESS = 1e-7  # float32 resolves no less; only computed images are so quiet
NOISE_RANGE = 2  # frames whose noise differs by more may be in other units
LEAST_SHARED_PHOTON = 0.4  # what charge sharing may leave of a photon's measured size
PILATUS_FLAGS = -2  # -1 is a gap and -2 a bad pixel


@dataclass(frozen=True)
class Calibration:
    conditioning: Conditioning
    noise: NoiseModel
    gain: float  # the smaller of the measured and the stated one: too high a gain would lose hits
    thumbnail_shift: int
    counts_photons: bool  # whether a photon is about one whole step, so that the gain cannot fall
    alike: list[int]  # the places of the frames on which this rests


def calibrate(frames: Sequence[Frame]) -> Calibration:
    """`frames` share a detector and a type."""
    detector, dtype = frames[0].detector, frames[0].pixels.dtype
    where = cell_indices(detector.shape, CELLS // len(frames))
    values = np.stack([frame.pixels.take(where) for frame in frames])
    limits = valid_range(frames[0])
    if dtype.kind == "i" and only_flags_are_negative(values, frames[0]):
        limits = max(limits[0], 0), limits[1]

    valid = is_valid(values, limits)
    for usable, frame in zip(valid, frames, strict=True):
        for mask in frame.invalid, detector.invalid:
            if mask is not None:
                usable &= ~mask.take(where)
    with np.errstate(over="ignore"):
        cells = values.astype(np.float32)
    cells[~valid] = np.nan
    alike = most_alike(cells)
    cells, valid = cells[alike], valid[alike]
    levels = [sample[usable][::7] for sample, usable in zip(cells, valid, strict=True)]
    distinct = list({sample.tobytes(): sample for sample in cells}.values())
    known = [np.count_nonzero(np.isfinite(sample)) for sample in distinct]
    # A frame that is mostly invalid would take its cells from all the others.
    usual = median(known)
    whole = [sample for sample, count in zip(distinct, known, strict=True) if count >= usual / 2]
    noise = measure_noise(np.ascontiguousarray(np.transpose(whole, (0, 2, 3, 1))), frames[0].pixels.size)

    raw = frames[0].conversion is not None
    whole_numbers = not raw and (dtype.kind != "f" or all(np.array_equal(own, np.rint(own)) for own in levels))
    gain = max(min(noise.gain, detector.gain or np.inf), float(whole_numbers))
    if raw and gain < LEAST_SHARED_PHOTON:  # too few photons to measure, but they are the unit
        gain = 1.0
    smallest = max(noise.sigma, gain / 4)
    if not whole_numbers and smallest <= NOISELESS * max(float(abs(level).max(initial=0)) for level in levels):
        brightest = max(float(abs(frame.pixels[~invalid_pixels(frame)]).max(initial=0)) for frame in frames)
        smallest = brightest / 4096 or 1.0
    conditioning = PHOTON_CONDITIONING if raw else fit_conditioning(levels, smallest, whole_numbers, limits)
    counts_photons = whole_numbers and gain < 2 and conditioning == Conditioning(valid_range=limits)
    return Calibration(conditioning, noise, gain, thumbnail_shift(levels, conditioning), counts_photons, alike)


def most_alike(cells: NDArray[np.float32]) -> list[int]:
    """The group of frames with about the same noise that shows most of it; of two, the noisier. Darks show less."""
    with np.errstate(invalid="ignore", over="ignore"):
        steps = abs(cells[:, :, 1::4, 1:] - cells[:, :, :-1:4, :-1])
    noise = np.array(
        [np.log(own).mean() if (own := step[(step > 0) & (step < np.inf)]).size else np.nan for step in steps]
    )
    if np.isnan(noise).all():
        return list(range(len(cells)))
    near = abs(noise[:, None] - noise) <= np.log(NOISE_RANGE)
    shown = np.count_nonzero(steps > 0, axis=(1, 2, 3))
    weights = np.ceil(4 * shown / shown.max())  # coarse, so that chance breaks no tie
    return np.flatnonzero(near[np.lexsort((np.nan_to_num(noise), near @ weights))[-1]]).tolist()  # type: ignore[no-any-return, unused-ignore]


def thumbnail_shift(levels: list[NDArray[np.float32]], conditioning: Conditioning) -> int:
    """The least at which a brighter shot's background does not fill the thumbnail's 16 bits."""
    low, high = quantile(np.concatenate([*levels, [0]]), (0.002, 0.99)) * conditioning.scale + conditioning.offset
    highest = low + HEADROOM * (high - low) + DIFFERENCE_BIAS
    return int(np.clip(np.ceil(np.log2(CELL_PAIRS * max(highest, 1) / INVALID)), 0, MAX_THUMBNAIL_SHIFT))


def only_flags_are_negative(values: NDArray[Any], frame: Frame) -> bool:
    """Noise that reaches below zero goes further than -2 somewhere in a frame."""
    return bool(values.min() >= PILATUS_FLAGS and frame.pixels.min() >= PILATUS_FLAGS)


@lru_cache(maxsize=8)
def cell_indices(shape: tuple[int, int], count: int) -> NDArray[np.intp]:
    """Flat indices of up to `count` cells, scattered over the frame and listed in raster order."""
    rows, columns = max(shape[0] // CELL, 1), max(shape[1] // CELL, 1)
    golden_steps = np.arange(count) * (np.sqrt(5) - 1) / 2 % 1
    chosen = np.unique((np.arange(count) + golden_steps) * (rows * columns / count) // 1).astype(np.intp)
    row = np.minimum(chosen[:, None] // columns * CELL + np.arange(CELL), shape[0] - 1)
    column = np.minimum(chosen[:, None] % columns * CELL + np.arange(CELL), shape[1] - 1)
    return np.asarray(row[:, :, None] * shape[1] + column[:, None, :], np.intp)
