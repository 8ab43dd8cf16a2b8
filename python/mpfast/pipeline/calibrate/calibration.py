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
from mpfast.pipeline.calibrate.conditioning import (
    HEADROOM,
    HIGHEST_SHARE,
    LOWEST_SHARE,
    fit_conditioning,
    invalid_pixels,
    valid_at,
    valid_range,
)
from mpfast.pipeline.calibrate.dead_pixels import find_dead_pixels, shows_dead_pixels
from mpfast.pipeline.calibrate.noise_model import CELL, LEAST_FRAMES, LEVEL_STEP, NoiseModel, measure_noise
from mpfast.pipeline.calibrate.rare_photons import rare_photon_size
from mpfast.support.quantiles import median, quantile

CELLS = 3072  # over all the sampled frames
NOISELESS = 1e-7  # float32 resolves no less; only computed images are so quiet
NOISELESS_STEPS = 4096  # into which the range of such an image is divided
STEPS_PER_PHOTON = 4  # of the noise that the conditioning resolves, where photons are rare
GRADES = 4  # of how much noise a frame shows; so few that chance breaks no tie
NOISE_RANGE = 2  # frames whose noise differs by more may be in other units
LEAST_SHARED_PHOTON = 0.4  # what charge sharing may leave of a photon's measured size
LIT_PIXELS = 10  # above zero, for each one below it
PILATUS_FLAGS = -2  # -1 is a gap and -2 a bad pixel


@dataclass(frozen=True, eq=False)
class Calibration:
    """A detector's noise and gain, and the way in which its pixels are taken to 16 bits."""

    conditioning: Conditioning
    noise: NoiseModel
    gain: float  # the smaller of the measured and the stated one: too high a gain would lose hits
    thumbnail_shift: int
    counts_photons: bool  # whether a photon is about one whole step, so that the gain cannot fall
    is_dark: bool  # whether the frames held only read noise, so that the gain is unknown
    dead: NDArray[np.bool_] | None  # pixels that always read 0 under a bright background, if there are any
    alike: list[int]  # the places of the frames on which this rests


def calibrate(frames: Sequence[Frame], earlier: Calibration | None = None) -> Calibration:
    """Calibrates on frames of one detector and type. An `earlier` calibration lends its dead pixels and its gain."""
    detector, dtype = frames[0].detector, frames[0].dtype
    where = cell_indices(detector.shape, CELLS // len(frames))
    values = np.stack([frame.pixels_at(where) for frame in frames])
    limits = valid_range(frames[0])
    if dtype.kind == "i" and only_flags_are_negative(values, frames[0]):
        limits = max(limits[0], 0), limits[1]
    with np.errstate(over="ignore"):
        cells = values.astype(np.float32)
    cells[~np.array([valid_at(frame, where, limits) for frame in frames])] = np.nan

    alike = most_alike(cells)
    different = different_frames(cells, alike)
    samples, dead = [frames[place] for place in different], earlier.dead if earlier else None
    if len(different) >= LEAST_FRAMES and shows_dead_pixels(cells[different]):
        dead = find_dead_pixels([frame.pixels for frame in samples], invalid_pixels(samples[0]))
    if dead is not None:
        cells[:, dead.take(where)] = np.nan
    levels = [sample[~np.isnan(sample)][::LEVEL_STEP] for sample in cells[alike]]
    noise = measure_noise(np.ascontiguousarray(cells[different].transpose(0, 2, 3, 1)))

    raw = frames[0].conversion is not None
    whole_numbers = not raw and (dtype.kind != "f" or all(np.array_equal(own, np.rint(own)) for own in levels))
    is_counter, rare = whole_numbers and noise.sigma < 1 and bool((cells == 1).any()), 0.0
    if not is_counter:
        rare = rare_photon_size(samples, cells[different], noise, earlier.gain if earlier else detector.gain)
    gain = noise.gain if noise.gain > rare / 2 else rare  # noise that shows the photons knows how they pile up
    is_dark = noise.is_sparse and not (raw or rare or noise.shows_photons)
    gain = max(min(gain, detector.gain or np.inf), float(whole_numbers))
    # Photons are a raw frame's unit. If the frames show smaller ones, the energy or the gain map is wrong.
    if raw and gain < LEAST_SHARED_PHOTON and not ((rare or noise.shows_photons) and is_lit(cells[different])):
        gain = 1.0
    smallest = max(noise.sigma, gain / STEPS_PER_PHOTON)
    if not whole_numbers and smallest <= NOISELESS * max(float(abs(level).max(initial=0)) for level in levels):
        brightest = max(float(abs(frame.pixels[~invalid_pixels(frame)]).max(initial=0)) for frame in frames)
        smallest = brightest / NOISELESS_STEPS or 1.0
    conditioning = PHOTON_CONDITIONING if raw else fit_conditioning(levels, smallest, whole_numbers, limits)
    counts_photons = whole_numbers and gain < 2 and conditioning == Conditioning(valid_range=limits)
    shift = thumbnail_shift(levels, conditioning)
    return Calibration(conditioning, noise, gain, shift, counts_photons, is_dark and not counts_photons, dead, alike)


def is_lit(photons: NDArray[np.float32]) -> bool:
    """Says whether the pixels have seen light. A dark's noise goes below zero about as often as above it."""
    return bool(np.count_nonzero(photons > 0) > LIT_PIXELS * np.count_nonzero(photons < 0))


def different_frames(cells: NDArray[np.float32], places: list[int]) -> list[int]:
    """Returns the places without copies, and without mostly invalid frames, which would spoil the others' cells."""
    places = list({cells[place].tobytes(): place for place in places}.values())
    known = [np.count_nonzero(np.isfinite(cells[place])) for place in places]
    return [place for place, count in zip(places, known, strict=True) if count >= median(known) / 2]


def most_alike(cells: NDArray[np.float32]) -> list[int]:
    """Returns the places of the frames to calibrate on, which all have about the same noise.

    It picks the group in which most pixels show noise, since darks show less. Of two such groups, it picks the noisier.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        steps = abs(cells[:, :, 1::4, 1:] - cells[:, :, :-1:4, :-1])
    noise = np.array(
        [np.log(own).mean() if (own := step[(step > 0) & (step < np.inf)]).size else np.nan for step in steps]
    )
    if np.isnan(noise).all():
        return list(range(len(cells)))
    near = abs(noise[:, None] - noise) <= np.log(NOISE_RANGE)
    shown = np.count_nonzero(steps > 0, axis=(1, 2, 3))
    weights = np.ceil(GRADES * shown / shown.max())
    return np.flatnonzero(near[np.lexsort((np.nan_to_num(noise), near @ weights))[-1]]).tolist()  # type: ignore[no-any-return, unused-ignore]


def thumbnail_shift(levels: list[NDArray[np.float32]], conditioning: Conditioning) -> int:
    """Returns the least shift at which a brighter shot's background does not fill the thumbnail's 16 bits."""
    low, high = (
        quantile(np.concatenate([*levels, [0]]), (LOWEST_SHARE, HIGHEST_SHARE)) * conditioning.scale
        + conditioning.offset
    )
    highest = low + HEADROOM * (high - low) + DIFFERENCE_BIAS
    return int(np.clip(np.ceil(np.log2(CELL_PAIRS * max(highest, 1) / INVALID)), 0, MAX_THUMBNAIL_SHIFT))


def only_flags_are_negative(values: NDArray[Any], frame: Frame) -> bool:
    """Says whether no pixel is below -2, so that negative ones are flags. Noise would go further somewhere."""
    return bool(values.min() >= PILATUS_FLAGS and frame.pixels.min() >= PILATUS_FLAGS)


@lru_cache(maxsize=8)
def cell_indices(shape: tuple[int, int], count: int) -> NDArray[np.intp]:
    """Returns the flat indices of up to `count` cells, scattered over the frame and listed in raster order."""
    rows, columns = max(shape[0] // CELL, 1), max(shape[1] // CELL, 1)
    golden_steps = np.arange(count) * (np.sqrt(5) - 1) / 2 % 1
    chosen = np.unique((np.arange(count) + golden_steps) * (rows * columns / count) // 1).astype(np.intp)
    row = np.minimum(chosen[:, None] // columns * CELL + np.arange(CELL), shape[0] - 1)
    column = np.minimum(chosen[:, None] % columns * CELL + np.arange(CELL), shape[1] - 1)
    return np.asarray(row[:, :, None] * shape[1] + column[:, None, :], np.intp)
