"""Groups a run's peaks by site. A site is a pixel on which at least one peak has had its top."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.measure.features import BROAD, CROSSTALK, NARROW, SHOULDER_NOISE, Peaks
from mpfast.support.compiled import brief, compiled

Flags = NDArray[np.bool_]
Places = NDArray[np.intp]

RECURRING_FRAMES = 4  # Bragg spots seldom fall on one pixel so often by chance
SPOT_REACH = 3  # pixels by which a spot's top wanders
# A spot of sigma 0.55 has more than this share of its top on every side, and a cluster of hot pixels does not.
FAR_SIDE = 0.03
STRETCHES = 10  # the frames are cut into so many stretches, to see whether a site lasts
LASTING = 0.8  # what is seen in this share of the stretches, or of the frames, is taken never to leave
CHANCE_SIGMAS = 4  # a count further above its mean than this is not put down to chance


def most_by_chance(mean: Any) -> Any:
    """Returns the highest count that chance gives about this mean."""
    return mean + CHANCE_SIGMAS * np.sqrt(mean + 1)


class SiteShapes(NamedTuple):
    """The shape of each site, as flags. A site that is neither a single pixel nor a spot is a cluster of pixels."""

    single: Flags
    surely_single: Flags
    spot: Flags


class Sites:
    """The sites of some frames: how often each is lit, in which frames, and with what shape.

    `pixels` and `counts` hold each site's flat index and its number of peaks. `frame` and `site` hold each peak's frame
    and site.
    """

    def __init__(self, peaks: Peaks, frame: Places, frames: int, width: int) -> None:
        self.peaks, self.frame, self.frames, self.width = peaks, frame, frames, width
        self.keys = np.sort(peaks["pixel"].astype(np.int64) << 32 | np.arange(len(peaks)))
        self.pixels, self.counts, self.site = number_sites(self.keys)

    def mean(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Averages a value of each peak over each site."""
        return np.bincount(self.site, values, len(self.pixels)) / self.counts

    def count_in(self, frames: Flags) -> Places:
        """Counts in how many of the chosen frames each site is lit."""
        return np.bincount(self.site[frames[self.frame]], minlength=len(self.pixels))

    def per_frame(self, sites: Flags) -> Places:
        """Counts how many of the chosen sites are lit in each frame."""
        return np.bincount(self.frame[sites[self.site]], minlength=self.frames)

    def spans(self) -> Places:
        """Counts the frames from the first in which each site is lit to the last."""
        ends = np.cumsum(self.counts)
        first, last = (self.frame[self.keys[at] & 0xFFFFFFFF] for at in (ends - self.counts, ends - 1))
        return np.asarray(last - first + 1)

    def presence(self, sites: Flags) -> Flags:
        """Returns a row for each chosen site, and a column for each frame."""
        lit, chosen = np.zeros((np.count_nonzero(sites), self.frames), bool), sites[self.site]
        lit[(np.cumsum(sites) - 1)[self.site[chosen]], self.frame[chosen]] = True
        return lit

    def around(self, sites: Flags, reach: int = SPOT_REACH) -> tuple[Places, Flags]:
        """Returns the site at each pixel within `reach` of each chosen site, and whether that pixel has one."""
        steps = np.arange(-reach, reach + 1)
        wanted = self.pixels[sites, None] + (steps[:, None] * self.width + steps).ravel()
        nearest = np.minimum(np.searchsorted(self.pixels, wanted), len(self.pixels) - 1)
        return nearest, self.pixels[nearest] == wanted

    def recurring(self) -> Flags:
        """Flags the sites that are lit too often for chance, which would have lit the pixels around them as well."""
        sites: Flags = self.counts >= min(RECURRING_FRAMES, self.frames)
        sites[sites] = SPOT_REACH * self.counts[sites] > self.around(sites)[1].sum(axis=1)
        return sites

    def duty(self, sites: Flags) -> NDArray[np.float64]:
        """Returns the share of the frames in which each chosen site, or a pixel beside it, is lit. Others get 0."""
        (nearest, exists), duty = self.around(sites, 1), np.zeros(len(sites))
        duty[sites] = (self.counts[nearest] * exists).sum(axis=1) / self.frames
        return duty

    def shapes(self) -> SiteShapes:
        """Classifies each site by the mean shape of its peaks."""
        return SiteShapes(*site_shapes(self.peaks, self.keys, self.counts))


@compiled
def site_shapes(peaks: Peaks, keys: NDArray[np.int64], counts: Places) -> tuple[Flags, Flags, Flags]:
    """Returns the fields of `SiteShapes`. It sums each site's peaks, which shows the shape even of faint ones."""
    single, sure, spot = (
        np.empty(len(counts), np.bool_),
        np.empty(len(counts), np.bool_),
        np.empty(len(counts), np.bool_),
    )
    end = 0
    for site, count in enumerate(counts):
        top = above = below = left = right = broad = 0.0
        for index in range(end, end + count):
            peak = peaks[keys[index] & 0xFFFFFFFF]
            top, above, below = top + peak["top"], above + peak["above"], below + peak["below"]
            left, right, broad = left + peak["left"], right + peak["right"], broad + (peak["shape"] == BROAD)
        shoulders, far_side = above + below + left + right, min(above, below, left, right)
        noise = SHOULDER_NOISE * np.sqrt(count)
        # A faint pixel is found more often when noise has given it shoulders, by about half of that noise.
        single[site] = (2 * broad <= count) & (shoulders < CROSSTALK * top + SHOULDER_NOISE * count / 2 + 2 * noise)
        sure[site] = shoulders < CROSSTALK * top + noise and shoulders + 2 * noise < NARROW * top
        spot[site] = (2 * broad > count) | (not single[site]) & (far_side > FAR_SIDE * top + noise)
        end += count
    return single, sure, spot


@compiled
def number_sites(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], Places, Places]:
    """Returns the pixels that have peaks, how many each has, and each peak's site. It is quicker than `np.unique`.

    The `keys` are sorted. Each holds a pixel in its upper 32 bits, and a peak's number in the lower 32.
    """
    pixels, counts, site = np.empty(len(keys), np.int64), np.zeros(len(keys), np.intp), np.empty(len(keys), np.intp)
    last, pixel = -1, -1 << 32
    for key in keys:
        last, pixel = last + (key >> 32 != pixel), key >> 32
        pixels[last], counts[last], site[key & 0xFFFFFFFF] = pixel, counts[last] + 1, last
    return pixels[: last + 1], counts[: last + 1], site


@brief
def is_absent(peaks: Peaks, pixels: NDArray[np.int64]) -> Flags:
    """Flags the peaks whose tops are on none of these sorted `pixels`."""
    last = max((pixels[-1] >> 6) + 1, 0) if len(pixels) else 0
    words, absent = np.zeros(last + 1, np.int64), np.empty(len(peaks), np.bool_)
    for pixel in pixels:
        if pixel >= 0:
            words[pixel >> 6] |= 1 << (pixel & 63)
    for index, peak in enumerate(peaks):
        absent[index] = not words[min(max(peak["pixel"] >> 6, -1), last)] >> (peak["pixel"] & 63) & 1
    return absent
