"""Learns which peaks belong to the detector or the beamline, without erasing a crystal that rests in the beam."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.detector import Detector
from mpfast.pipeline.measure.features import BROAD, NARROW, SPIKE, TRACK, Peaks
from mpfast.support.compiled import brief, compiled
from mpfast.support.vector import count_bits

Flags = NDArray[np.bool_]
Places = NDArray[np.intp]

RECURRING_FRAMES = 4
STRETCHES = 10  # of the frames
BEAMLINE_STRETCHES = 0.8  # share that show a beamline spot; a crystal's spot may hide it in the others
CLEAR_OF_NOISE = 6  # the SNR above which a peak does not come and go with the noise
LEAST_ABSENCES = 3  # one bright frame can hide many hot pixels
COMPANIONS = 4  # that switch on and off with a site, if it is a crystal's
FAR_SIDE = 0.03  # of the top: a spot of sigma 0.55 has more on both sides, and a cluster of hot pixels does not
CRYSTAL_SITES = 3
BEAMLINE_SPOTS = 8
BEAMLINE_RADIUS = 0.2  # of the detector's side
BEAMLINE_DUTY = 0.25  # darks lack them, and a background leaves them only in the brighter shots
MOSTLY_SINGLE = 0.7  # under half of the sharpest spots fall within one pixel
SPOT_REACH = 3  # pixels by which a spot's top wanders


@dataclass(frozen=True)
class FixedPeaks:
    pixels: NDArray[np.int64]  # sorted flat indices
    hot_pixels: int
    beamline_spots: int
    resting: Flags  # for each frame: whether a crystal may be resting in it
    extended: Flags = field(default_factory=lambda: np.zeros(0, bool))  # for each pixel: whether it is only a top
    suspects: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))  # fixed, if they stay longer

    def to_mask(self, shape: tuple[int, int]) -> NDArray[np.int64]:
        """The pixels, with those beside the top of a cluster or a spot."""
        rows, columns = np.divmod(self.pixels[self.extended, None], shape[1])
        down, across = np.mgrid[-1:2, -1:2].reshape(2, -1)
        return np.union1d(self.pixels, np.ravel_multi_index((rows + down, columns + across), shape, mode="clip"))


class Sites:
    """The pixels on which peaks have had their tops, and in which frames."""

    def __init__(self, peaks: Peaks, frame: NDArray[np.intp], frames: int, width: int) -> None:
        self.peaks, self.frame, self.frames, self.width = peaks, frame, frames, width
        self.keys = np.sort(peaks["pixel"].astype(np.int64) << 32 | np.arange(len(peaks)))
        self.pixels, self.counts, self.site = number_sites(self.keys)

    def mean(self, values: NDArray[Any]) -> NDArray[np.float64]:
        return np.bincount(self.site, values, len(self.pixels)) / self.counts

    def per_frame(self, sites: Flags) -> NDArray[np.intp]:
        return np.bincount(self.frame[sites[self.site]], minlength=self.frames)

    def presence(self, sites: Flags) -> Flags:
        """A row for each chosen site, and a column for each frame."""
        lit, chosen = np.zeros((np.count_nonzero(sites), self.frames), bool), sites[self.site]
        lit[(np.cumsum(sites) - 1)[self.site[chosen]], self.frame[chosen]] = True
        return lit

    def around(self, sites: Flags, reach: int) -> tuple[NDArray[np.intp], Flags]:
        """For each chosen site and each pixel of the square about it: the site there, and whether there is one."""
        steps = np.arange(-reach, reach + 1)
        wanted = self.pixels[sites, None] + (steps[:, None] * self.width + steps).ravel()
        nearest = np.minimum(np.searchsorted(self.pixels, wanted), len(self.pixels) - 1)
        return nearest, self.pixels[nearest] == wanted

    def recurring(self) -> Flags:
        """Lit too often for Bragg spots that fall by chance, which would have lit the pixels around as well."""
        sites: Flags = self.counts >= min(RECURRING_FRAMES, self.frames)
        sites[sites] = 3 * self.counts[sites] > self.around(sites, SPOT_REACH)[1].sum(axis=1)
        return sites

    def shapes(self) -> tuple[Flags, Flags, Flags]:
        """Which sites are single pixels, which surely so, and which are spots; the rest are clusters."""
        return site_shapes(self.peaks, self.keys, self.counts)


@compiled
def site_shapes(peaks: Peaks, keys: NDArray[np.int64], counts: Places) -> tuple[Flags, Flags, Flags]:
    """From the means of each site's peaks, which resolve even faint ones."""
    (single, sure, spot), end = np.empty((3, len(counts)), np.bool_), 0
    for site, count in enumerate(counts):
        top = above = below = left = right = broad = 0.0
        for index in range(end, end + count):
            peak = peaks[keys[index] & 0xFFFFFFFF]
            top, above, below = top + peak["top"], above + peak["above"], below + peak["below"]
            left, right, broad = left + peak["left"], right + peak["right"], broad + (peak["shape"] == BROAD)
        shoulders, far_side, noise = above + below + left + right, min(above, below, left, right), 2 * np.sqrt(count)
        single[site] = (2 * broad <= count) & (shoulders < NARROW * top + 2 * noise)
        sure[site] = shoulders + 2 * noise < NARROW * top
        spot[site] = (2 * broad > count) | (not single[site]) & (far_side > FAR_SIDE * top + noise)
        end += count
    return single, sure, spot


@compiled
def number_sites(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], Places, Places]:
    """As `np.unique` with its counts and inverse, but faster. Each sorted key holds a pixel above a peak's place."""
    pixels, counts, site = np.empty_like(keys), np.zeros(len(keys), np.intp), np.empty(len(keys), np.intp)
    last, pixel = -1, -1 << 32
    for key in keys:
        last, pixel = last + (key >> 32 != pixel), key >> 32
        pixels[last], counts[last], site[key & 0xFFFFFFFF] = pixel, counts[last] + 1, last
    return pixels[: last + 1], counts[: last + 1], site


def learn_fixed_peaks(sites: Sites, numbers: NDArray[np.intp], detector: Detector, brief: bool) -> FixedPeaks:
    """`numbers` are the frames' places in the run. If they are `brief`, one crystal may have outlasted them all."""
    recurring, (single, _, spot) = sites.recurring(), sites.shapes()
    beamline, beamline_spots = beamline_sites(sites, recurring & spot, detector)
    visiting = switching_together(sites, recurring & ~beamline, single, without_crystal(sites, beamline), numbers)
    spots = sites.per_frame(recurring & spot & ~beamline)
    staying = (spots >= CRYSTAL_SITES) & (4 * spots >= sites.per_frame(recurring & ~single & ~beamline))
    resting = staying | (sites.per_frame(visiting) >= CRYSTAL_SITES)
    # Beside a resting crystal's spots, what looks like a cluster may be a spot as well.
    alone = sites.mean(~staying[sites.frame]) * sites.counts >= min(RECURRING_FRAMES, sites.frames) - 0.5
    hot = recurring & ~spot & ~visiting & ~beamline & (single | alone)
    if brief:
        sure, suspect = hot & single, beamline | hot & ~single
        resting |= sites.per_frame(suspect) >= CRYSTAL_SITES
        return FixedPeaks(sites.pixels[sure], int(sure.sum()), 0, resting, ~single[sure], sites.pixels[suspect])
    return FixedPeaks(sites.pixels[hot | beamline], int(hot.sum()), beamline_spots, resting, ~single[hot | beamline])


def switching_together(sites: Sites, recurring: Flags, single: Flags, empty: Flags, numbers: Places) -> Flags:
    """Hot pixels do not switch on and off together, unless with the memory cells' period. A crystal's spots do."""
    together = recurring & (sites.counts <= sites.frames - LEAST_ABSENCES)
    lit = sites.presence(together)
    words = np.packbits(np.pad(lit, ((0, 0), (0, -sites.frames % 64))), axis=1).view(np.uint64)
    counts, chance = lit.sum(axis=1), min(4 / np.sqrt(sites.frames), 0.95)
    clear = np.flatnonzero(sites.mean(sites.peaks["snr"] < CLEAR_OF_NOISE)[together] < 0.1)
    core = clear[has_companions(words, counts, sites.frames, clear, clear, max(chance, 0.8), COMPANIONS)]
    core = core[np.array([not is_periodic(numbers[lit[site]]) for site in core.tolist()], bool)]
    core = core[~outshone(lit[core], single[together][core], empty)]
    # A faint spot, or one whose top lies between two pixels, follows the others loosely.
    everyone = np.arange(len(lit))
    together[together] = has_companions(words, counts, sites.frames, everyone, core, max(chance, 0.4), 1)
    return together


def without_crystal(sites: Sites, beamline: Flags) -> Flags:
    """The frames in which nothing bright comes or goes."""
    duty, shape = sites.counts[sites.site] / sites.frames, sites.peaks["shape"]
    passing = (shape != SPIKE) & (duty < np.where(shape == TRACK, 0.5, 0.9))  # a hot cluster is a track that stays
    return np.bincount(sites.frame[passing & ~beamline[sites.site]], minlength=sites.frames) < CRYSTAL_SITES


def outshone(lit: Flags, single: Flags, empty: Flags) -> Flags:
    """A bright crystal hides hot pixels, which then seem to switch together. They are there in the `empty` frames."""
    in_empty = (~lit & empty).sum(axis=1)
    hidden: Flags = (4 * lit.sum(axis=1) >= len(empty)) & (4 * in_empty < np.minimum(empty.sum(), (~lit).sum(axis=1)))
    return hidden & bool(single[hidden].sum() >= MOSTLY_SINGLE * hidden.sum())


@compiled
def has_companions(
    words: NDArray[np.uint64], counts: Places, frames: int, sites: Places, others: Places, least: float, wanted: int
) -> Flags:
    """Whether so many `others` correlate with each site. A row of `words` has a bit for each frame."""
    spreads, companions = np.sqrt(counts * (frames - counts)), np.zeros(len(sites), np.int64)
    for index, site in enumerate(sites):
        for other in others:
            both = np.int64(0)
            for word in range(words.shape[1]):
                both += np.int64(count_bits(words[site, word] & words[other, word]))
            covariance = frames * both - counts[site] * counts[other]
            companions[index] += other != site and covariance > least * spreads[site] * spreads[other]
            if companions[index] == wanted:
                break
    return companions == wanted  # type: ignore[no-any-return, unused-ignore]


def is_periodic(numbers: NDArray[np.intp]) -> bool:
    """Whether most of these frames are in one memory cell. Darks may alternate, so a period of 2 shows nothing."""
    usual = int(np.bincount(np.diff(numbers)).argmax()) if len(numbers) > 1 else 0
    periods = (period for period in (usual, usual // 2) if period > 2)
    return any(4 * np.bincount(numbers % period).max() > 3 * len(numbers) for period in periods)


def beamline_sites(sites: Sites, spots: Flags, detector: Detector) -> tuple[Flags, int]:
    """Parasitic scatter gives a few spots near the beam that never leave. Returns their sites, and their number."""
    beamline = np.zeros(len(spots), bool)
    if not spots.any():
        return beamline, 0
    nearest, exists = sites.around(spots, SPOT_REACH)
    counts = sites.counts[nearest] * (exists & spots[nearest])
    strongest = nearest[np.arange(len(nearest)), counts.argmax(axis=1)] == np.flatnonzero(spots)
    stretches = min(STRETCHES, sites.frames)
    seen = np.zeros((len(spots), stretches), bool)
    seen[sites.site, sites.frame * stretches // sites.frames] = True
    lasting = strongest & (counts.sum(axis=1) >= BEAMLINE_DUTY * sites.frames)
    lasting[lasting] = (seen[nearest[lasting]] & (counts[lasting, :, None] > 0)).any(axis=1).mean(
        axis=1
    ) >= BEAMLINE_STRETCHES
    x, y, _ = detector.locate(np.transpose(np.divmod(sites.pixels[spots][lasting], sites.width)))
    near = np.hypot(x, y) < BEAMLINE_RADIUS * detector.side
    if np.count_nonzero(near) > BEAMLINE_SPOTS or np.count_nonzero(~near) >= CRYSTAL_SITES:
        return beamline, 0
    lasting[lasting] = near
    beamline[nearest[lasting][exists[lasting]]] = True
    return beamline, int(near.sum())


def sure_hot_pixels(sites: Sites) -> NDArray[np.int64]:
    """From a few frames far apart: pixels that stand alone in all of them, and so need no measuring in the others."""
    always, (_, sure, spot) = sites.counts == sites.frames, sites.shapes()
    if np.count_nonzero(always & spot) > BEAMLINE_SPOTS:  # a crystal rests, and these may be its sharpest
        return sites.pixels[:0]
    return sites.pixels.compress(always & sure)


@brief
def is_absent(peaks: Peaks, pixels: NDArray[np.int64]) -> Flags:
    """`pixels` are sorted."""
    last = max((pixels[-1] >> 6) + 1, 0) if len(pixels) else 0
    words, absent = np.zeros(last + 1, np.int64), np.empty(len(peaks), np.bool_)
    for pixel in pixels[pixels >= 0]:
        words[pixel >> 6] |= 1 << (pixel & 63)
    for index, peak in enumerate(peaks):
        absent[index] = not words[min(max(peak["pixel"] >> 6, -1), last)] >> (peak["pixel"] & 63) & 1
    return absent
