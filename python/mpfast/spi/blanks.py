"""Tells frames without a particle from hits, by the run's own blanks.

A frame is blank only if the blanks' mean, scaled to that frame, explains it. The gas follows the pulse, so a frame's
brightness says little. Its shape says much: a particle's light falls off faster than the gas's, and has rings.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from mpfast.spi.interface import Patterns
from mpfast.spi.polar import TINY, Floats, PolarGrid, ring_sums
from mpfast.spi.presence import shows_particle
from mpfast.spi.sizing import Profile

STARTS = ((0.3, 0.6), (0.0, 0.1))  # ranges of ranks to start from: the usual frames, or else those least like hits
ROUNDS = 8
LEAST_BLANKS, LEAST_SHARE = 50, 0.15  # the fewest blanks, as a number and as a share of the sample
LIMIT = 3.4  # standard deviations; a few blanks in a thousand are then kept
MOST_INVALID = 0.25  # a frame with a greater share of invalid bins is never a blank
FILTER_SIZES = np.array([0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.22, 1.36, 1.6, 2])  # relative to the model
MODES = 2  # ways in which a background's shape may vary, as with the slits or the share of the gas
FRAMES_PER_MODE = 50
MOST_DISPERSION = 3  # the most variance that blanks may have apart from those ways, relative to photon noise
FEW_HITS, OUTSHINING = 3, 10  # a sample outshines its blanks if so many frames are so many times as bright
# The most frames that may lie just past the limit, for each blank. Droplets of many sizes pass for a background whose
# shape varies, but unlike such a background they merge into the other hits.
MOST_MARGINAL, MOST_MARGINAL_IF_VARIED = 0.3, 0.06
NEIGHBOURS = 25  # frames before or after one, whose brightness it may share
SIGMAS_IN_QUARTILES = 1.349


@dataclass(frozen=True, eq=False)
class Blanks:
    """What a run's blanks look like, and the filters that tell a particle from them."""

    mean: Floats  # of each bin
    changes: Floats  # (ways, bins): a standard deviation of each way in which they vary; the first is their brightness
    most_lit: float  # the most bins that a blank has above the mean
    spread: float  # how many times as bright as its neighbours a blank may be
    filters: Floats  # (bins, sizes): each answers to a particle's rings, and hardly to the way the blanks vary
    dispersion: Floats  # of their answers among the blanks, relative to photon noise

    @property
    def frames(self) -> Patterns:
        """The mean blank, and then a blank that is one standard deviation from it in each way."""
        return np.vstack([self.mean, self.mean + self.changes]).astype(np.float32)

    def answers(self, patterns: Patterns) -> Floats:
        """Returns each filter's answer in standard deviations. A frame's own photons say how strong its pulse was."""
        filled = _filled(patterns, self.mean)
        variance = np.maximum(filled @ self.filters**2, 1)  # a usual blank's is 1
        return np.asarray((filled - self.mean) @ self.filters / (self.dispersion * np.sqrt(variance)))

    def excess(self, patterns: Patterns) -> Floats:
        """Returns how far each of some consecutive frames departs from the blanks. Up to 1 they explain it.

        A particle may scatter just as the background does. So a frame may be no brighter than the run's blanks are,
        or else than the frames around it that have the background's shape.
        """
        shape = np.where(np.isnan(patterns).mean(1) > MOST_INVALID, np.inf, self.answers(patterns).max(1) / LIMIT)
        brightness = _lit(patterns, self.mean) / self.most_lit
        if (brightness[alike := shape <= 1] > 1).any() and alike.sum() > NEIGHBOURS:
            photons = _filled(patterns[alike], self.mean).sum(1) + 1
            brightness[alike] = np.minimum(brightness[alike], photons / (_local_level(photons) * self.spread))
        return np.asarray(np.maximum(shape, brightness), np.float32)


def _local_level(photons: Floats) -> Floats:
    """Returns the median of the frames before each one or of those after it, whichever is higher."""
    medians = np.median(sliding_window_view(photons, NEIGHBOURS), axis=1)
    return np.asarray(
        np.maximum(*(np.pad(medians, ends, "edge") for ends in ((NEIGHBOURS - 1, 0), (0, NEIGHBOURS - 1))))
    )


def _filled(patterns: Patterns, mean: Floats) -> Patterns:
    """Gives each invalid bin the mean blank's value, scaled to the frame."""
    if not (lacking := np.flatnonzero(np.isnan(patterns.sum(1)))).size:
        return patterns
    filled, valid = patterns.copy(), np.isfinite(patterns[lacking])
    scales = np.nansum(patterns[lacking], 1) / (valid @ mean + TINY)
    filled[lacking] = np.where(valid, patterns[lacking], np.outer(scales, mean))
    return filled


class _Rings(NamedTuple):
    """What some frames have in each ring, with flickering streaks and pixels damped."""

    weights: Floats  # (bins, rings)
    noise: Floats  # the standard deviation from photon noise, in a usual frame
    mean: Floats  # in units of that
    scales: Floats  # of the mean that fits each frame
    rest: Floats  # (frames, rings): what the scaled mean leaves, in units of each frame's own noise
    share: Floats  # of each ring that counts

    @classmethod
    def of(cls, frames: Patterns, grid: PolarGrid) -> "_Rings":
        members = (grid.ring[:, None] == np.arange(grid.rings)).astype(np.float32)
        mean = frames.mean(0)
        scatter = (frames - np.outer(frames.sum(1) / (mean.sum() + TINY), mean)).var(0)
        usual = np.array([np.median(scatter[own]) if own.any() else 0 for own in members.T > 0], np.float32)
        weights = members * np.minimum((3 * usual[grid.ring] + 10 / len(frames)) / (scatter + TINY), 1)[:, None]
        share = grid.pixels.correction @ weights / (grid.pixels.correction @ members + TINY)
        noise = np.sqrt(mean @ weights**2 + 1 / len(frames))
        sums, ring_mean = frames @ weights / noise, mean @ weights / noise
        scales = sums @ ring_mean / (ring_mean @ ring_mean + TINY)
        rest = (sums - np.outer(scales, ring_mean)) / np.sqrt(np.maximum(scales, 0.5))[:, None]
        return cls(weights, noise, ring_mean, scales, rest, share.astype(np.float32))

    def modes(self) -> tuple[Floats, Floats, float]:
        """Returns the variances and directions of the main ways in which the shape varies, and the rest's variance.

        Photon noise has a variance of 1. The variance of each way is taken from the middle half of the frames, so that
        a few hits among them do not make a particle's shape one of the background's.
        """
        variances, directions = np.linalg.eigh(self.rest.T @ self.rest / len(self.rest))
        count = min(MODES, 1 + len(self.rest) // FRAMES_PER_MODE)
        low, high = np.quantile(self.rest @ directions[:, -count:], (0.25, 0.75), axis=0)
        return ((high - low) / SIGMAS_IN_QUARTILES) ** 2, directions[:, -count:], float(variances[:-count].mean())


def learn_blanks(sample: Patterns, grid: PolarGrid, profile: Profile) -> Blanks | None:
    """Finds the blanks in a sample of a run, and describes them. Returns None unless many are clearly blank.

    It starts from frames that may all be blank, describes them, takes the frames that this explains, and repeats. The
    result stands only if those frames are alike, lie apart from the hits, and show no particle in their sum.
    """
    if len(sample) < LEAST_BLANKS:
        return None
    valid = np.isfinite(sample)
    filled = _filled(sample, np.nansum(sample, 0) / np.maximum(valid.sum(0), 1).astype(np.float32))
    particles, least = ring_sums(profile.on(grid, FILTER_SIZES)), max(LEAST_BLANKS, LEAST_SHARE * len(sample))
    for members in _starts(filled, grid, particles):
        for done in range(ROUNDS):
            rings = _Rings.of(filled[members], grid)
            blanks = _described(filled[members], rings, particles)
            excess, before = blanks.excess(sample), members
            members = np.flatnonzero(excess <= 1)
            alike, settled = rings.modes()[2] < MOST_DISPERSION, len(np.setxor1d(members, before)) <= len(members) / 200
            if len(members) < 2 or settled or (done > 1 and not alike):
                break
        marginal = np.count_nonzero((excess > 1) & (excess < 2))
        most_marginal = MOST_MARGINAL_IF_VARIED if rings.modes()[0].max() > MOST_DISPERSION else MOST_MARGINAL
        apart = len(members) >= least and marginal <= 2 + most_marginal * len(members)
        outshone = np.count_nonzero(filled.sum(1) > OUTSHINING * (blanks.mean.sum() + 1)) >= FEW_HITS
        if apart and alike and not shows_particle(filled[members].sum(0, keepdims=True), grid, profile, bool(outshone)):
            return blanks
    return None


def _starts(frames: Patterns, grid: PolarGrid, particles: Floats) -> Iterator[NDArray[np.intp]]:
    """Yields sets of frames that may all be blank: first by their shape, and then by how few bins they light."""
    members = (grid.ring[:, None] == np.arange(grid.rings)).astype(np.float32)
    sums = frames @ members
    usual = np.median(sums, 0) + 1 / len(frames)
    like_particle = particles[FILTER_SIZES.tolist().index(1)] / usual
    like_particle -= like_particle @ usual / usual.sum()
    by_shape = np.argsort(sums @ like_particle / (sums.sum(1) + 1), kind="stable")
    by_light = np.argsort(_lit(frames, np.median(frames[:: len(frames) // 64 + 1], 0)), kind="stable")
    orders = ((by_light, STARTS[0]), (by_shape, (0.0, 0.3)), (by_light, STARTS[1]))
    for order, start in orders:
        first, last = (int(rank * len(frames)) for rank in start)
        yield order[first : max(last, first + LEAST_BLANKS // 4)]


def _lit(patterns: Patterns, usual: Floats) -> NDArray[np.intp]:
    """Counts the bins with more photons than they usually have. On a faint background, those are the bins with any."""
    return np.asarray(np.count_nonzero(patterns > usual, axis=1))


def _upper_limit(values: Floats | NDArray[np.intp], doubt: float) -> float:
    """Returns where the logarithm of some counts is `LIMIT` standard deviations above its median."""
    usual, high = np.quantile(values, (0.5, 0.9))
    return float(max(usual * (high / usual) ** (doubt * LIMIT / 1.28), usual + doubt * LIMIT * np.sqrt(usual)))


def _described(frames: Patterns, rings: _Rings, particles: Floats) -> Blanks:
    """Builds the `Blanks` that describes these frames. `particles` has the rings of a particle of each size."""
    mean, doubt = frames.mean(0), np.sqrt(1 + 10 / len(frames))  # few frames show less than the whole spread
    photons = frames.sum(1) + 1
    most_lit, spread = _upper_limit(_lit(frames, mean) + 1, doubt), _upper_limit(photons, doubt) / np.median(photons)

    variances, modes, _ = rings.modes()
    is_real = variances > (1 + np.sqrt(len(modes) / len(frames))) ** 2  # the greatest variance that noise alone gives
    scale_variance = max(rings.scales.var() * (rings.mean @ rings.mean), 1)
    directions = np.column_stack([rings.mean / (np.linalg.norm(rings.mean) + TINY), modes[:, is_real]])
    # The brightness is ignored altogether, unless there is too little background to have a shape.
    ignored = np.r_[1 - 1 / (scale_variance * max(mean.sum(), 1)), 1 - 1 / variances[is_real]]
    filters = particles * rings.share / rings.noise
    filters -= (filters @ directions * ignored) @ directions.T
    filters /= np.linalg.norm(filters, axis=1, keepdims=True) * rings.noise + TINY

    scores = rings.rest @ modes[:, is_real]
    scores = (scores - scores.mean(0)) / (scores.std(0) + TINY)
    changes = np.vstack([mean * rings.scales.std(), scores.T @ (frames - np.outer(rings.scales, mean)) / len(frames)])
    weights = (rings.weights @ filters.T).astype(np.float32)
    blanks = Blanks(mean, changes.astype(np.float32), most_lit, float(spread), weights, np.ones(1, np.float32))
    low, high = np.quantile(blanks.answers(frames), (0.16, 0.84), axis=0)  # two standard deviations apart
    return replace(blanks, dispersion=(doubt * np.maximum((high - low) / 2, 1)).astype(np.float32))
