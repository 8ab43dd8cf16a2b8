"""Measures a detector's noise from small cells of a few frames.

Arrays are (frame, row, column, cell), or one frame of that: NumPy is fast only along a long last axis.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mpfast.support.quantiles import median, quantile

Cells = NDArray[np.float32]

GROUPS = 8  # of cells in a frame; the median over groups ignores a streak or a ring
LEAST_PHOTONS = 60  # in a frame: fewer spikes than these might be a crystal's
SHARPEST_PHOTON = 100  # over the read noise; no detector resolves one better
CLIPPED_SHARE = 0.004  # of the pixels in clipped cells: noise peeps out in more, and hot pixels are fewer
FIXED_PATTERN_SHARE = 0.3  # of the variance; a median of 16 frames adds 0.1
LOW_COUNT_SKEWNESS = 1.0  # one photon a pixel
WIDEST_POINT_SPREAD = 0.35  # a wider estimate could pass a crystal's spots for cosmic rays


@dataclass(frozen=True)
class NoiseModel:
    sigma: float = 0.0  # of a pixel, in the quietest frame
    gain: float = 0.0  # detector units per photon; 0 when the noise shows no photons
    correlation: float = 0.0  # of adjacent pixels, from the detector's point spread
    fixed_pattern: bool = False  # whether a background would take away more noise than it adds
    clipped: float = 0.0  # the sigma of noise that is cut off at the lowest value, if any is
    point_spread: float = 0.0  # its variance, in pixels


def measure_noise(cells: Cells, frame_pixels: int) -> NoiseModel:
    """Invalid pixels are NaN. The frames must be different exposures."""
    cells = cells.compress(np.isfinite(cells).all(axis=(0, 1, 2)), axis=-1)
    residuals = cells - cells.mean(axis=(1, 2), keepdims=True)
    several = len(cells) >= 3  # enough to tell what is fixed from what is not
    fixed_pattern = several and residuals.size > 0 and has_fixed_pattern(residuals)
    if fixed_pattern:
        residuals = residuals - np.median(residuals, axis=0)
        residuals -= residuals.mean(axis=(1, 2), keepdims=True)
    elif several and residuals.size:
        sound = without_hot_pixels(residuals)
        cells, residuals = cells.compress(sound, axis=-1), residuals.compress(sound, axis=-1)
    if residuals.shape[-1] < 2 * GROUPS:
        return NoiseModel()

    quiet, sizes, lines = [], list[float](), []
    for own, frame in zip(cells, residuals, strict=True):
        spikes, tallest = spike_heights(frame), abs(frame).max(axis=(0, 1))
        bound = 3 * median(spikes)  # most cells hold no peak
        quiet.append(frame.compress(tallest <= max(bound, np.partition(tallest, GROUPS)[GROUPS]), axis=-1))
        sigma = median(np.sqrt(np.square(frame).mean(axis=(0, 1))))
        per_frame = frame_pixels / (spikes.size * (len(frame) - 2) ** 2)
        sizes.append(photon_size(quiet[-1]))
        if abs(median(own[0])) <= 2 * sigma:  # most pixels see no photon
            resolved = sizes[-1] if sizes[-1] > sigma > 0 else 0.0
            lines.append(photon_line(spikes, sigma, per_frame) or resolved)
    # Darks show no photons, and a crystal or hot pixels can only make a line too high.
    gain = float(sorted(sizes)[(len(sizes) - 1) * 3 // 4])
    sigma, line = min(map(mean_square, quiet)) ** 0.5, min(filter(None, lines), default=0.0)
    correlation = median([neighbour_correlation(frame) for frame in quiet])
    gain = gain if gain > 0.3 * sigma and gain > line / 2 else max(gain, line)
    spread = point_spread(np.concatenate(quiet, axis=-1))
    return NoiseModel(
        sigma, gain, correlation, fixed_pattern, min(filter(None, map(clipped_noise, cells)), default=0.0), spread
    )


def without_hot_pixels(residuals: Cells) -> NDArray[np.bool_]:
    """Cells in which no pixel stands out in every frame."""
    always = residuals.min(axis=0).max(axis=(0, 1))
    return always <= 3 * median(abs(residuals[:, ::4, ::4]))  # type: ignore[no-any-return, unused-ignore]


def spike_heights(residuals: Cells) -> NDArray[np.float32]:
    """The tallest narrow thing in each cell of a frame. A spot wider than a pixel counts for little."""
    beside = residuals[:-2, 1:-1] + residuals[2:, 1:-1] + residuals[1:-1, :-2] + residuals[1:-1, 2:]
    return (residuals[1:-1, 1:-1] - np.maximum(beside, 0) / 2).max(axis=(0, 1))  # type: ignore[no-any-return, unused-ignore]


def photon_line(spikes: NDArray[np.float32], sigma: float, per_frame: float) -> float:
    """The height of photons too rare to reach most cells, or 0.

    They are all alike, which Bragg spots are not, and they stand apart from the noise, which its tail does not.
    """
    tall = spikes[(spikes > 2 * median(spikes)) & (spikes <= (SHARPEST_PHOTON * sigma or np.inf))]
    if len(tall) < GROUPS:
        return 0.0
    tall = tall[tall <= 8 * quantile(tall, 0.1)]
    middle = median(tall)
    alike = int(((spikes >= 0.75 * middle) & (spikes <= 1.25 * middle)).sum())
    lower = int(((spikes >= 0.5 * middle) & (spikes < 0.75 * middle)).sum())
    return middle if alike > max(2 * lower, 0.6 * len(tall), LEAST_PHOTONS / per_frame) else 0.0


def clipped_noise(cells: Cells) -> float:
    """Of one frame. Where noise is cut off, only its tail peeps out: in lone pixels of all sizes, mostly small."""
    lit = cells > cells.min()
    mostly_cut = lit.mean(axis=(0, 1)) < 0.5
    cells, lit = cells[..., mostly_cut] - cells.min(), lit[..., mostly_cut]
    inner = lit[1:-1, 1:-1]
    lone = cells[1:-1, 1:-1][inner & ~(lit[:-2, 1:-1] | lit[2:, 1:-1] | lit[1:-1, :-2] | lit[1:-1, 2:])]
    if len(lone) < max(LEAST_PHOTONS, CLIPPED_SHARE * inner.size):
        return 0.0
    low, middle, high = quantile(lone, (0.2, 0.5, 0.9))
    return 1.4 * float(high) if 1.3 * low < middle and high < 6 * middle else 0.0


def mean_square(values: Cells) -> float:
    return float(np.vdot(values, values)) / values.size


def point_spread(residuals: Cells) -> float:
    """Read noise dilutes every correlation alike, so the diagonal's over the adjacent one is the photons' own."""

    def detail(down: int, across: int) -> float:
        steps = residuals[down:] - residuals[:-down]
        return mean_square(steps[:, across:] - steps[:, :-across])

    near, mixed, far = detail(1, 1), (detail(1, 2) + detail(2, 1)) / 2, detail(2, 2)
    if mixed - near <= 6 * near / np.sqrt(residuals.size):
        return 0.0
    rho = np.linspace(0.01, 0.9, 30)
    return min(
        float(-1 / (4 * np.log(np.interp((far - mixed) / (mixed - near), 1 + rho + rho**2 + rho**3, rho)))),
        WIDEST_POINT_SPREAD,
    )


def photon_size(residuals: Cells) -> float:
    """Each cumulant of photon noise is the gain times the one before, whatever the offset.

    Read noise adds to the second cumulant only, so the fourth over the third is right where counts are low.
    Where they are high, the third over the second is steadier, and can only be too small.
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
        low_count = third > LOW_COUNT_SKEWNESS * second**1.5
        gains = np.where(low_count, np.maximum(fourth / third, third / second), third / second)
    return max(median(np.nan_to_num(gains)), 0.0)


def neighbour_correlation(residuals: Cells) -> float:
    """For a Gaussian point spread, pixels `d` apart correlate as `rho ** d**2`."""
    near, far = (mean_square(residuals[:, apart:] - residuals[:, :-apart]) for apart in (1, 2))
    rho = np.linspace(0, 0.9, 10)
    return float(np.interp(far / near, 1 + rho + rho**2 + rho**3, rho)) if near else 0.0


def has_fixed_pattern(residuals: Cells) -> bool:
    """Whether fine detail, which can pass for peaks, repeats from frame to frame: everywhere, or strongly in places."""
    detail = residuals[:, :, 1:-1] * 2 - residuals[:, :, 2:] - residuals[:, :, :-2]
    shared = (detail[1:] * detail[:-1]).mean(axis=(0, 1, 2))
    total = np.square(detail).mean(axis=(0, 1, 2))
    usual, worst = quantile(np.divide(shared, total, out=np.zeros_like(total), where=total > 0), (0.5, 0.85))
    return bool(usual > FIXED_PATTERN_SHARE or worst > 2 * FIXED_PATTERN_SHARE)
