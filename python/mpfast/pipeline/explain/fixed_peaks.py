"""Learns which peaks belong to the detector or the beamline, without erasing a crystal that rests in the beam.

Three things speak for a site being fixed: it recurs over many frames, it switches on and off alone, and the blanks
show it too.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from mpfast.detector import Detector
from mpfast.pipeline.blocks import LONG_BLOCK
from mpfast.pipeline.explain.sites import LASTING, RECURRING_FRAMES, STRETCHES, Flags, Places, Sites
from mpfast.pipeline.explain.together import switching_together
from mpfast.pipeline.measure.features import SPIKE

CRYSTAL_SITES = 3  # so many spots in one frame may be a crystal's
PASSING_SITES = 15  # so many in one frame, none of which recurs, are those of a crystal that does not rest
BEAMLINE_SPOTS = 8  # the most that parasitic scatter is trusted to give
BEAMLINE_RADIUS = 0.2  # of the detector's side
STEADY_LIGHT = 0.2  # the most spread of a hot cluster's intensity, over its mean; a reflection waxes and wanes
# A fixed spot is lit in at least this share of the frames. Darks lack it, and once a background is subtracted it
# remains only in the brighter shots.
LEAST_DUTY = 0.25


def _no_pixels() -> NDArray[np.int64]:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class FixedPeaks:
    """The pixels whose peaks belong to the detector or the beamline, as sorted flat indices."""

    resting: Flags  # for each frame: whether a crystal may be resting in it
    pixels: NDArray[np.int64] = field(default_factory=_no_pixels)  # peaks on these are set aside
    proved: NDArray[np.int64] = field(default_factory=_no_pixels)  # these may be masked for good
    suspects: NDArray[np.int64] = field(default_factory=_no_pixels)  # these will be fixed, if they stay longer
    hot_pixels: int = 0
    beamline_spots: int = 0


def learn_fixed_peaks(sites: Sites, numbers: Places, detector: Detector, brief: bool) -> FixedPeaks:
    """Sorts the recurring sites into hot pixels, the beamline's spots and the spots of a resting crystal.

    `numbers` are the frames' places in the run. `brief` says that the frames span so little time that one crystal may
    have outlasted them all. Spots and clusters are then only suspects, and just single pixels are fixed.
    """
    recurring, (single, _, spot) = sites.recurring(), sites.shapes()
    brief = brief or _may_all_show_one_crystal(sites, numbers, recurring)
    spots = recurring & spot
    near = spots.copy()
    x, y, _ = detector.locate(np.transpose(np.divmod(sites.pixels[spots], sites.width)))
    near[spots] = np.hypot(x, y) < BEAMLINE_RADIUS * detector.side
    steady = sites.duty(recurring) >= LASTING
    blank = without_crystal(sites, near | steady)

    beamline, beamline_spots = beamline_sites(sites, spots, near, blank)
    recurring &= ~beamline
    visiting = switching_together(sites, recurring, single, blank, numbers)
    spots_in = sites.per_frame(recurring & spot)
    staying = (spots_in >= CRYSTAL_SITES) & (spots_in >= LEAST_DUTY * sites.per_frame(recurring & ~single))
    resting = staying | (sites.per_frame(visiting) >= CRYSTAL_SITES)
    blank &= sites.per_frame(visiting) < CRYSTAL_SITES  # the sharpest of crystals looked like no crystal
    in_blanks = sites.count_in(blank)

    enough = min(RECURRING_FRAMES, sites.frames)
    # Beside a resting crystal's spots, or in a sweep, what looks like a cluster may be a sharp spot.
    light = sites.peaks["intensity"].astype(np.float64)
    even = sites.mean(light**2) < (1 + STEADY_LIGHT**2) * sites.mean(light) ** 2
    cluster = ~spot & (sites.count_in(~staying) >= enough) & (steady & even | (in_blanks > 0))
    # A reflection that a turning crystal passes through is lit in a few frames in a row.
    spread = 2 * sites.spans() >= min(sites.frames, LONG_BLOCK)
    hot = recurring & spread & ~visiting & (single | cluster) & ~blanks_lack(sites.counts, in_blanks, blank)
    suspect = (beamline | hot & ~single) & brief
    fixed = (hot | beamline) & ~suspect
    proved = fixed & ((in_blanks >= enough) | steady & (single | (in_blanks > 0)))

    def pixels_of(chosen: Flags) -> NDArray[np.int64]:
        """Returns the chosen sites' pixels, and those beside a cluster or a spot, onto which its top may wander."""
        return np.union1d(sites.pixels[chosen], with_neighbours(sites.pixels[chosen & ~single], detector.shape))

    return FixedPeaks(
        resting | (sites.per_frame(suspect) >= CRYSTAL_SITES),
        pixels_of(fixed),
        pixels_of(proved),
        pixels_of(suspect),
        int(np.count_nonzero(hot & fixed)),
        0 if brief else beamline_spots,
    )


def _may_all_show_one_crystal(sites: Sites, numbers: Places, recurring: Flags) -> bool:
    """Tells whether a run is so short that a crystal may rest all through it.

    It does not if another crystal passes while the recurring peaks stay lit.
    """
    if not len(numbers) or np.ptp(numbers) + 1 >= LONG_BLOCK:
        return False
    is_wide, recurs = sites.peaks["shape"] != SPIKE, recurring[sites.site]
    passing, staying = (np.bincount(sites.frame[is_wide & own], minlength=sites.frames) for own in (~recurs, recurs))
    return not ((passing >= PASSING_SITES) & (2 * staying >= np.median(staying))).any()


def without_crystal(sites: Sites, ignored: Flags) -> Flags:
    """Flags the frames in which nothing wider than a pixel comes or goes, the `ignored` sites aside."""
    passing = (sites.peaks["shape"] != SPIKE) & ~ignored[sites.site]
    return np.bincount(sites.frame[passing], minlength=sites.frames) < CRYSTAL_SITES


def blanks_lack(counts: Places, in_blanks: Places, blank: Flags) -> Flags:
    """Flags the sites that no blank shows, though a few blanks would if they had them as often as all frames do."""
    return np.asarray((in_blanks == 0) & (counts * blank.mean() >= 2))


def beamline_sites(sites: Sites, spots: Flags, near: Flags, blank: Flags) -> tuple[Flags, int]:
    """Returns the sites of the beamline's own spots, and the number of those spots.

    Parasitic scatter gives a few spots `near` the beam that never leave. Many such spots, or several far from the beam,
    may be a crystal's, and then none is returned.
    """
    beamline = np.zeros(len(spots), bool)
    if not near.any():
        return beamline, 0
    nearest, exists = sites.around(spots)
    belongs, stretches = exists & spots[nearest], min(STRETCHES, sites.frames)
    counts = sites.counts[nearest] * belongs
    is_top = nearest[np.arange(len(nearest)), counts.argmax(axis=1)] == np.flatnonzero(spots)
    seen = np.zeros((len(spots), stretches), bool)
    seen[sites.site, sites.frame * stretches // sites.frames] = True
    lasting = is_top & (counts.sum(axis=1) >= LEAST_DUTY * sites.frames)
    lasting[lasting] = (seen[nearest[lasting]] & belongs[lasting, :, None]).any(axis=1).mean(axis=1) >= LASTING
    far = np.count_nonzero(lasting & ~near[spots])
    if np.count_nonzero(lasting) - far > BEAMLINE_SPOTS or far >= CRYSTAL_SITES:
        return beamline, 0
    in_blanks = (sites.count_in(blank)[nearest] * exists).sum(axis=1)
    lasting &= near[spots] & ~blanks_lack(counts.sum(axis=1), in_blanks, blank)
    beamline[nearest[lasting][exists[lasting]]] = True
    return beamline, int(lasting.sum())


def with_neighbours(pixels: NDArray[np.int64], shape: tuple[int, int]) -> NDArray[np.int64]:
    """Returns these pixels together with the eight around each."""
    rows, columns = np.divmod(pixels[:, None], shape[1])
    down, across = np.mgrid[-1:2, -1:2].reshape(2, -1)
    return np.unique(np.ravel_multi_index((rows + down, columns + across), shape, mode="clip"))


def sure_hot_pixels(sites: Sites) -> NDArray[np.int64]:
    """Returns the sites that are surely single pixels and are lit in every frame.

    It is given a few frames that lie far apart. Peaks on these pixels then need no measuring in the other frames.
    """
    always, (_, sure, spot) = sites.counts == sites.frames, sites.shapes()
    if np.count_nonzero(always & spot) > BEAMLINE_SPOTS:  # a crystal rests, and these may be its sharpest
        return sites.pixels[:0]
    return sites.pixels.compress(always & sure)
