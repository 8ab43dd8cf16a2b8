"""Measures a detector's noise from small cells of a few frames.

Arrays are (frame, row, column, cell), or one frame of that: NumPy is fast only along a long last axis.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mpfast.support.quantiles import median, quantile

Cells = NDArray[np.float32]

CELL = 8  # pixels along the side of a cell
LEVEL_STEP = 7  # every so many sampled pixels show a frame's levels
GROUPS = 8  # of cells in a frame; the median over groups ignores a streak or a ring
LEAST_FRAMES = 3  # different ones, to tell what is fixed from what is not
OUTLIER = 3  # times the usual size: a cell with anything taller holds a peak or a hot pixel
GAIN_QUANTILE = 0.75  # of the frames' gains, since darks show no photons
LEAST_GAIN = 0.3  # of the noise: a smaller gain is no measurement
LEAST_PHOTONS = 60  # fewer spikes than these might be a crystal's
CLIPPED_SHARE = 0.004  # of the pixels in clipped cells: noise peeps out in more, and hot pixels are fewer
TAIL_QUANTILES = (0.2, 0.5, 0.9)  # of what peeps out. They tell a Gaussian's tail from photons and from spots:
TAIL_RATIOS = (1.3, 6)  # the median is at least so many times the first, and the last at most so many times the median
SIGMA_PER_TAIL = 1.4  # the clipped noise over that last quantile
FIXED_PATTERN_SHARE = 0.3  # of the variance; a median of 16 frames adds 0.1
LOW_COUNT_SKEWNESS = 1.0  # one photon a pixel
SURE_SPREAD = 6  # times its own noise, from which a point spread is believed
WIDEST_POINT_SPREAD = 0.35  # a wider estimate could pass a crystal's spots for cosmic rays
CORRELATIONS = np.linspace(0, 0.9, 31)  # of adjacent pixels, and for each, how steps grow with their length:
STEP_GROWTH = 1 + CORRELATIONS + CORRELATIONS**2 + CORRELATIONS**3


@dataclass(frozen=True)
class NoiseModel:
    """What a detector's noise is like, and what it tells of the detector's gain and point spread."""

    sigma: float = 0.0  # of a pixel, in the quietest frame
    gain: float = 0.0  # detector units per photon; 0 when the noise shows no photons
    correlation: float = 0.0  # of adjacent pixels, from the detector's point spread
    fixed_pattern: bool = False  # whether a background would take away more noise than it adds
    clipped: float = 0.0  # the sigma of noise that is cut off at the lowest value, if any is
    point_spread: float = 0.0  # its variance, in pixels
    is_sparse: bool = False  # whether most pixels see no photon

    @property
    def shows_photons(self) -> bool:
        """Whether the gain is large enough beside the noise to count as a measurement."""
        return self.gain > LEAST_GAIN * self.sigma


def measure_noise(cells: Cells) -> NoiseModel:
    """Measures the noise in the cells of different exposures. Invalid pixels are NaN, and their cells are left out."""
    cells = cells.compress(np.isfinite(cells).all(axis=(0, 1, 2)), axis=-1)
    residuals = cells - cells.mean(axis=(1, 2), keepdims=True)
    fixed_pattern = len(cells) >= LEAST_FRAMES and residuals.size > 0 and has_fixed_pattern(residuals)
    if fixed_pattern:
        residuals = residuals - np.median(residuals, axis=0)
        residuals -= residuals.mean(axis=(1, 2), keepdims=True)
    if residuals.shape[-1] < 2 * GROUPS:
        return NoiseModel()

    quiet, events, sizes, is_sparse = [], [], list[float](), False
    for own, frame in zip(cells, residuals, strict=True):
        tallest, usual = abs(frame).max(axis=(0, 1)), median(spike_heights(frame))  # most cells hold no peak
        quiet.append(frame.compress(tallest <= max(OUTLIER * usual, np.partition(tallest, GROUPS)[GROUPS]), axis=-1))
        events.append(quiet[-1] if usual else lone_events(own))
        sizes.append(photon_size(quiet[-1]))
        level, sigma = abs(median(own[0])), median(np.sqrt(np.square(frame).mean(axis=(0, 1))))
        is_sparse |= level <= sigma / 2 or (level <= 2 * sigma and sizes[-1] < LEAST_GAIN * sigma)
    return NoiseModel(
        sigma=min(map(mean_square, quiet)) ** 0.5,
        gain=sorted(sizes)[int((len(quiet) - 1) * GAIN_QUANTILE)],
        correlation=median([neighbour_correlation(frame) for frame in events]),
        fixed_pattern=fixed_pattern,
        clipped=min(filter(None, map(clipped_noise, cells)), default=0.0),
        point_spread=point_spread(np.concatenate(quiet, axis=-1)),
        is_sparse=is_sparse,
    )


def lone_events(cells: Cells) -> Cells:
    """Marks the lit pixels of a nearly empty frame's cells that hold one event at most. A photon lights up to 2 x 2."""
    lit = cells > cells.min(axis=(0, 1))
    return np.asarray(lit.compress(lit.sum(axis=(0, 1)) <= 2 * 2, axis=-1), np.float32)


def spike_heights(residuals: Cells) -> NDArray[np.float32]:
    """Returns the height of the tallest spike in each cell of a frame. A wider spot counts for little."""
    beside = residuals[:-2, 1:-1] + residuals[2:, 1:-1] + residuals[1:-1, :-2] + residuals[1:-1, 2:]
    return (residuals[1:-1, 1:-1] - np.maximum(beside, 0) / 2).max(axis=(0, 1))  # type: ignore[no-any-return, unused-ignore]


def clipped_noise(cells: Cells) -> float:
    """Returns the sigma of one frame's noise if it is cut off at the lowest value, or else 0.

    Where noise is cut off, only its tail shows. It appears as lone pixels of all sizes, most of them small.
    """
    lit = cells > cells.min()
    mostly_cut = lit.mean(axis=(0, 1)) < 0.5
    cells, lit = cells[..., mostly_cut] - cells.min(), lit[..., mostly_cut]
    inner = lit[1:-1, 1:-1]
    lone = cells[1:-1, 1:-1][inner & ~(lit[:-2, 1:-1] | lit[2:, 1:-1] | lit[1:-1, :-2] | lit[1:-1, 2:])]
    if len(lone) < max(LEAST_PHOTONS, CLIPPED_SHARE * inner.size):
        return 0.0
    low, middle, high = quantile(lone, TAIL_QUANTILES)
    return SIGMA_PER_TAIL * float(high) if TAIL_RATIOS[0] * low < middle and high < TAIL_RATIOS[1] * middle else 0.0


def mean_square(values: Cells) -> float:
    return float(np.vdot(values, values)) / max(values.size, 1)


def point_spread(residuals: Cells) -> float:
    """Returns the variance of the detector's point spread, or 0 if the noise does not surely show one.

    Read noise dilutes every correlation alike, so the diagonal correlation over the adjacent one is the photons' own.
    """

    def detail(down: int, across: int) -> float:
        steps = residuals[down:] - residuals[:-down]
        return mean_square(steps[:, across:] - steps[:, :-across])

    near, mixed, far = detail(1, 1), (detail(1, 2) + detail(2, 1)) / 2, detail(2, 2)
    if mixed - near <= SURE_SPREAD * near / np.sqrt(residuals.size):
        return 0.0
    correlation = np.interp((far - mixed) / (mixed - near), STEP_GROWTH[1:], CORRELATIONS[1:])
    return min(float(-1 / (4 * np.log(correlation))), WIDEST_POINT_SPREAD)


def photon_size(residuals: Cells) -> float:
    """Returns the size of one photon in detector units, from the cumulants of a frame's noise.

    Each cumulant of photon noise is the gain times the one before, whatever the offset. Read noise adds to the second
    cumulant only, so the fourth over the third is right where counts are low. Where they are high, the third over the
    second is steadier, and can only be too small.
    """
    n = residuals[..., 0].size
    values = residuals[..., : residuals.shape[-1] // GROUPS * GROUPS].astype(np.float64).reshape(n, GROUPS, -1)
    squares = values * values
    m2, m3, m4 = (
        np.einsum("pgc,pgc->gc", a, b) / n for a, b in ((values, values), (squares, values), (squares, squares))
    )
    second = m2.mean(axis=1) * n / (n - 1)
    third = m3.mean(axis=1) * n * n / ((n - 1) * (n - 2))
    fourth = ((n + 1) * m4 - 3 * (n - 1) * m2 * m2).mean(axis=1) * n * n / ((n - 1) * (n - 2) * (n - 3))
    with np.errstate(divide="ignore", invalid="ignore"):
        low_count = third > LOW_COUNT_SKEWNESS * second * np.sqrt(second)
        gains = np.where(low_count, np.maximum(fourth / third, third / second), third / second)
    return max(median(np.nan_to_num(gains)), 0.0)


def neighbour_correlation(residuals: Cells) -> float:
    """Returns the correlation `rho` of adjacent pixels, from how the steps between pixels grow with distance.

    For a Gaussian point spread, pixels `d` apart correlate as `rho ** d**2`.
    """
    near, far = (mean_square(residuals[:, apart:] - residuals[:, :-apart]) for apart in (1, 2))
    return float(np.interp(far / near, STEP_GROWTH, CORRELATIONS)) if near else 0.0


def has_fixed_pattern(residuals: Cells) -> bool:
    """Tells whether fine detail, which can pass for peaks, repeats from frame to frame."""
    detail = residuals[:, :, 1:-1] * 2 - residuals[:, :, 2:] - residuals[:, :, :-2]
    shared = (detail[1:] * detail[:-1]).mean(axis=(0, 1, 2))
    total = np.square(detail).mean(axis=(0, 1, 2))
    return median(np.divide(shared, total, out=np.zeros_like(total), where=total > 0)) > FIXED_PATTERN_SHARE
