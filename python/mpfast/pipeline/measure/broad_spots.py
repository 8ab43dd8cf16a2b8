"""Finds in a frame's thumbnail the spots that are too wide, long or flat for the stencil."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import CELL_PAIRS, CELL_SIDE
from mpfast.backends.interface import Plane
from mpfast.pipeline.calibrate.calibration import Calibration
from mpfast.pipeline.measure.diffuse import Diffuse, share_in
from mpfast.pipeline.measure.features import (
    BROAD,
    CERTAINTY_RAMP,
    CLEAR_SNR,
    PEAK,
    SPOT,
    TINY,
    Peaks,
    certainty_of,
    evidence_of,
    flags,
)
from mpfast.pipeline.measure.patches import LANES, floats, load
from mpfast.pipeline.measure.significance import ROUNDING_NOISE, threshold_for
from mpfast.pipeline.measure.surroundings import LEAST_PROMINENCE, SMOOTHING_GAIN
from mpfast.pipeline.measure.thumbnail import (
    ARM,
    SIGMA_PER_DETAIL,
    SMOOTHED_NOISE,
    ThumbnailImage,
    cell_noise,
    mean_detail,
    pixel_of,
    place,
    take_cells,
)
from mpfast.support.compiled import called, inlined, step
from mpfast.support.vector import item, lane_bits, loader, lowest_bit, maximum, shuffler

SIGNIFICANT_AT_256 = 4.0  # noise passes this in about one of 20 frames of 256 x 256 pixels
CONTRAST_NOISE = 1.22 * SMOOTHED_NOISE  # of a cell less the mean of two arms
TILE_ROWS = 16  # that share an estimate of the noise, while screening
ROWS_AHEAD = ARM + 2  # needed below a tile: 1 for a cell's neighbours, ARM for their arms, and 1 for smoothing
ARMS = np.array([(0, 3), (1, 3), (2, 2), (3, 1), (3, 0), (3, -1), (2, -2), (1, -3)])  # each with its opposite
SMOOTHED_SHARE = 4  # a cell's excess over what smoothing leaves of it
NEARLY_ALL = 0.8  # of a spot's light, or of a photon, in one cell
FRACTIONAL_CELLS = 3  # of nine, that must hold less than a photon to show a fall in gain
SPOT_CELLS = 2.5  # from a broad spot to the key points that may be part of it
LIGHT_RANGE = 1.5  # key points account for a spot if they hold its light to within this factor
FAINTEST = 0.2  # of a photon: the least height that is looked at

load_four, second_of_four = loader(4), shuffler([1] * 4)


class BroadLimits(NamedTuple):
    """Holds what a broad spot must exceed on one detector. Levels are in the thumbnail's units."""

    threshold: float
    quantum: float  # one photon
    intensity: float  # detector units of a spot for each of those


def broad_limits(calibration: Calibration, pixels: int) -> BroadLimits:
    """Returns the limits for broad spots in frames of so many pixels, under this calibration."""
    step = 2**calibration.thumbnail_shift / calibration.conditioning.scale
    quantum = max(calibration.gain, calibration.noise.clipped / 2) / step
    threshold = threshold_for(SIGNIFICANT_AT_256, pixels / 256**2)
    return BroadLimits(threshold, max(quantum, 1.0), step * CELL_SIDE**2 / CELL_PAIRS)


def contrasts_by(load_vector: Any, name: str) -> Any:
    """Makes the step that gives the contrasts of as many cells as `load_vector` loads.

    A cell's contrast is its height above the mean of two opposite arms, in the direction in which that is least.
    """

    def contrasts_at(image: ThumbnailImage, at: int) -> Any:
        smoothed, stride = image.smoothed, image.stride
        arms = maximum(load_vector(smoothed, at - ARM) + load_vector(smoothed, at + ARM), -np.inf)
        for arm in (ARM * stride, 2 * stride + 2, 2 * stride - 2):
            arms = maximum(load_vector(smoothed, at - arm) + load_vector(smoothed, at + arm), arms)
        return load_vector(smoothed, at) - arms * 0.5

    contrasts_at.__qualname__ = name  # names its machine code
    return inlined(contrasts_at)


contrasts, four_contrasts = contrasts_by(load, "contrasts"), contrasts_by(load_four, "four_contrasts")


@inlined
def is_summit(image: ThumbnailImage, at: int) -> bool:
    """Tells whether a cell's contrast is above that of its eight neighbours. Of equal ones, the last wins."""
    above, below = four_contrasts(image, at - 1 - image.stride), four_contrasts(image, at - 1 + image.stride)
    beside = four_contrasts(image, at - 1)
    own = second_of_four(beside, beside)
    earlier = (lane_bits(above > own) & 0b111) | (lane_bits(beside > own) & 0b001)
    later = (lane_bits(below >= own) & 0b111) | (lane_bits(beside >= own) & 0b100)
    return not earlier | later


@inlined
def least_contrast(image: ThumbnailImage, first: int, limits: BroadLimits) -> np.float32:
    """Returns the contrast that a cell must exceed to be a candidate, in the tile that begins at `first`."""
    noise = SIGMA_PER_DETAIL * CONTRAST_NOISE * mean_detail(image, first, TILE_ROWS // 4, 4, np.inf)
    return np.float32(max((limits.threshold - 1) * noise, FAINTEST * limits.quantum, 0.5))


@called
def screen(cells: Plane, diffuse: Diffuse, share: np.float32, image: ThumbnailImage, limits: BroadLimits) -> int:
    """Lists the cells that may be broad spots in `image.candidates`, and returns their number.

    It fills the `image` as it goes, so that each band of rows is still in the cache.
    """
    smoothed, stride, count = image.smoothed, image.stride, 0
    for top in range(0, image.rows, TILE_ROWS):
        take_cells(cells, diffuse, share, image, top + ROWS_AHEAD if top else 0, top + TILE_ROWS + ROWS_AHEAD)
        upcoming = least_contrast(image, place(image, top, 0), limits)
        for column in range(0, image.columns, LANES):
            first, least, rows = place(image, top, column), upcoming, 0
            upcoming = least_contrast(image, first + LANES, limits)  # a tile early, since its sums take long
            for row in range(TILE_ROWS):  # two directions rule out nearly all cells
                at = first + row * stride
                arms = maximum(load(smoothed, at - ARM) + load(smoothed, at + ARM), -np.inf)
                arms = maximum(load(smoothed, at - ARM * stride) + load(smoothed, at + ARM * stride), arms)
                rows |= (lane_bits(load(smoothed, at) - arms * floats(0.5) > least) != 0) << row
            while rows:
                at, rows = first + lowest_bit(rows) * stride, rows & (rows - 1)
                contrast = contrasts(image, at)
                bits = lane_bits((contrast > least) & (contrast < np.inf))
                while bits:
                    cell, bits = at + lowest_bit(bits), bits & (bits - 1)
                    image.candidates[count] = cell
                    count += is_summit(image, cell)
    return count


@inlined
def heights(image: ThumbnailImage, at: int) -> tuple[float, float]:
    """Returns a cell's least and greatest height above the mean of two opposite arms.

    If one arm of a pair is invalid, the other stands in for it.
    """
    least, greatest = np.inf, -np.inf
    for down, across in ARMS:
        ahead = item(image.smoothed, at + down * image.stride + across)
        behind = item(image.smoothed, at - down * image.stride - across)
        level = ahead if math.isnan(behind) else behind if math.isnan(ahead) else (ahead + behind) / 2
        if not math.isnan(level):
            least, greatest = (
                min(least, item(image.smoothed, at) - level),
                max(greatest, item(image.smoothed, at) - level),
            )
    return least, greatest


@inlined
def is_one_cell(image: ThumbnailImage, at: int, base: float) -> bool:
    """Tells whether nearly all of the smoothed light comes from one cell. Such a spot is narrow enough for the stencil.

    A cell beside a gap or an edge has no smoothed level, so its light shows as a top in the next cell.
    """
    most = -np.inf
    for down in range(-1, 2):
        for across in range(-1, 2):
            light = item(image.levels, at + down * image.stride + across) - base
            most = max(most, light / (1 << abs(down) + abs(across)))
    return bool(most > NEARLY_ALL * SMOOTHED_SHARE * (item(image.smoothed, at) - base))


@inlined
def is_finer_than_photons(image: ThumbnailImage, at: int, base: float, noise: float, quantum: float) -> bool:
    """Tells whether several cells clearly hold only part of a photon.

    That shows that the gain has fallen, even if the noise is as it was.
    """
    fractions = 0
    for down in range(-1, 2):
        for across in range(-1, 2):
            fractions += 2 * noise < item(image.levels, at + down * image.stride + across) - base < NEARLY_ALL * quantum
    return fractions >= FRACTIONAL_CELLS


@inlined
def is_corner(image: ThumbnailImage, at: int, height: float, noise: float) -> bool:
    """Tells whether a summit is only the corner of a bright panel or of a shadow.

    A corner is level with what lies behind it, whereas a spot on a slope stands above that.
    """
    highest, farther = -np.inf, np.nan
    for down, across in ARMS:
        for arm in (down * image.stride + across, -down * image.stride - across):
            if item(image.smoothed, at + arm) > highest:
                highest, farther = item(image.smoothed, at + arm), item(image.smoothed, at + 2 * arm)
    if farther < highest - height:  # a neighbouring spot
        return False
    slope = farther - highest if farther > highest else 0
    return bool(item(image.smoothed, at) - highest + slope < LEAST_PROMINENCE * height + noise / 2)


@inlined
def locate(image: ThumbnailImage, at: int, base: float) -> tuple[float, float, float]:
    """Returns the offset of the centroid from this cell, down and across, and the light above `base`."""
    light = total = down = across = 0.0
    for y in range(-2, 3):
        for x in range(-2, 3):
            excess = item(image.levels, at + y * image.stride + x) - base
            if not math.isnan(excess):
                weight = max(excess, 0) * (3 - max(abs(y), abs(x)))
                light, total, down, across = light + excess, total + weight, down + weight * y, across + weight * x
    return down / max(total, TINY), across / max(total, TINY), light


@step
def find_broad_spots(cells: Plane, diffuse: Diffuse, image: ThumbnailImage, limits: BroadLimits, width: int) -> Peaks:
    """Returns the broad spots in a thumbnail's `cells`, and leaves `image` filled for later steps.

    A spot's `top` is its smoothed height, in detector units.
    """
    found = image.candidates[: screen(cells, diffuse, share_in(cells, diffuse), image, limits)]
    spots = np.empty(len(found), PEAK)
    return spots[: measure_spots(image, found, limits, width, spots)]


@called
def measure_spots(
    image: ThumbnailImage, found: NDArray[np.int32], limits: BroadLimits, width: int, spots: Peaks
) -> int:
    """Writes the candidates that prove to be spots into `spots`, and returns their number."""
    count, too_low = 0, limits.quantum * (limits.threshold - CERTAINTY_RAMP) ** 2 / SMOOTHING_GAIN
    for at in found:
        row, column = divmod(at - place(image, 0, 0), image.stride)
        height, greatest = heights(image, at)
        base = item(image.smoothed, at) - (height + greatest) / 2
        if not 0 < height < np.inf or is_one_cell(image, at, base):
            continue
        # Among rare photons there are hundreds of candidates. Most are too low to be significant beside their own
        # photon noise, which shows without the costly measurement of the noise around them.
        if height <= too_low and not is_finer_than_photons(image, at, base, ROUNDING_NOISE, limits.quantum):
            continue
        sigma = max(cell_noise(image, row, column, limits.quantum), ROUNDING_NOISE)
        quantum = 0 if is_finer_than_photons(image, at, base, sigma, limits.quantum) else limits.quantum
        noise = CONTRAST_NOISE * sigma
        snr = height / np.sqrt(noise**2 + quantum * height / SMOOTHING_GAIN)
        certainty = certainty_of(snr, limits.threshold)
        if certainty <= 0 or is_corner(image, at, height, noise):
            continue
        down, across, light = locate(image, at, base)
        spot = spots[count]
        spot["row"], spot["column"] = pixel_of(row + down), pixel_of(column + across)
        spot["pixel"] = round(spot["row"]) * width + round(spot["column"])
        spot["intensity"], spot["top"] = light * limits.intensity, height * limits.intensity
        spot["snr"], spot["certainty"], spot["strong"] = snr, certainty, snr >= CLEAR_SNR
        spot["evidence"] = evidence_of(snr, limits.threshold)
        spot["shape"], spot["on_ridge"], spot["round"] = BROAD, True, False
        spot["above"] = spot["below"] = spot["left"] = spot["right"] = 0
        spot["size"] = min(max(light / height, 1) * CELL_SIDE**2, 255)
        count += 1
    return count


@inlined
def distance(peak: np.void, other: np.void) -> float:
    return float(np.sqrt((peak["row"] - other["row"]) ** 2 + (peak["column"] - other["column"]) ** 2))


@inlined
def peaks_above(peaks: Peaks, row: float) -> int:
    """Returns how many of the peaks, which are in raster order, lie above this row."""
    low, high = 0, len(peaks)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if peaks[middle]["row"] < row else (low, middle)
    return low


@step
def merge(peaks: Peaks, spots: Peaks) -> Peaks:
    """Returns the peaks, followed by the broad spots whose light the peaks do not account for.

    Such a spot replaces the peaks that lie on its top.
    """
    if not len(spots):
        return peaks
    merged, kept, count = np.empty(len(peaks) + len(spots), PEAK), flags(len(peaks), True), 0
    new, reach = flags(len(spots), False), SPOT_CELLS * CELL_SIDE
    for index, spot in enumerate(spots):
        first, last = peaks_above(peaks, spot["row"] - reach - 2), peaks_above(peaks, spot["row"] + reach + 2)
        light = 0.0
        for peak in peaks[first:last]:
            light += peak["intensity"] * (distance(peak, spot) < reach)
        new[index] = LIGHT_RANGE * light < SMOOTHED_SHARE * spot["top"]
        wide = spot["strong"] and light < LIGHT_RANGE * SMOOTHED_SHARE * spot["top"]
        for other, peak in enumerate(peaks[first:last], first):
            apart = distance(peak, spot)
            kept[other] &= not new[index] or apart >= reach or not (peak["on_ridge"] or apart < CELL_SIDE)
            crest = spot["strong"] and peak["on_ridge"] and apart < reach - CELL_SIDE  # of a long spot
            if crest or (wide and apart < CELL_SIDE and peak["shape"] == SPOT):
                peak["shape"], peak["strong"] = SPOT, True
    for own, chosen in ((peaks, kept), (spots, new)):
        for index in range(len(own)):
            if chosen[index]:
                merged[count], count = own[index], count + 1
    return merged[:count]
