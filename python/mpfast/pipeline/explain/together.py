"""Finds the sites that switch on and off together. A crystal's spots do that, and hot pixels do not."""

import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.calibrate.noise_model import LEAST_FRAMES
from mpfast.pipeline.explain.sites import LASTING, RECURRING_FRAMES, Flags, Places, Sites
from mpfast.support.compiled import compiled
from mpfast.support.vector import count_bits

CLEAR_OF_NOISE = 6  # the SNR above which a peak does not come and go with the noise
COMPANIONS = 4  # a site is a crystal's if so many others switch with it
CLOSELY = 0.8  # the least correlation among a crystal's clear spots
MOSTLY = 0.75  # a trait of this share of the frames or sites counts as the rule among them


def switching_together(sites: Sites, recurring: Flags, single: Flags, blank: Flags, numbers: Places) -> Flags:
    """Flags those of the `recurring` sites that are a crystal's. `numbers` are the frames' places in the run."""
    together = recurring & (sites.counts <= sites.frames - LEAST_FRAMES)  # one bright frame can hide many hot pixels
    lit, single = sites.presence(together), single[together]
    words = np.packbits(np.pad(lit, ((0, 0), (0, -sites.frames % 64))), axis=1).view(np.uint64)
    clear = np.flatnonzero(sites.mean(sites.peaks["snr"] >= CLEAR_OF_NOISE)[together] > LASTING)
    core = clear[has_companions(words[clear], lit[clear].sum(axis=1), sites.frames)]
    # Hot pixels also switch together if they are one memory cell's, or if a bright crystal outshines them. Either
    # excuse holds only if most of its sites are single pixels: even of the sharpest spots, under half are.
    periodic = np.array([is_periodic(numbers[lit[site]], numbers) for site in core.tolist()], bool)
    excuses = [own for own in (periodic, outshone(lit[core], blank)) if single[core][own].sum() >= MOSTLY * own.sum()]
    core = core[~np.any([np.zeros(len(core), bool), *excuses], axis=0)]
    together[together] = np.isin(np.arange(len(lit)), core)
    return together


def is_periodic(lit: Places, numbers: Places) -> bool:
    """Tells whether the `lit` frames are one memory cell's, all through the frames with these `numbers`.

    A scan that comes back to a crystal has a period only for a while. Darks may alternate, so 2 is no period.
    """
    usual = int(np.bincount(np.diff(lit)).argmax()) if len(lit) >= RECURRING_FRAMES else 0
    periods = (period for period in (usual, usual // 2) if period > 2)
    in_step = any(np.bincount(lit % period).max() > MOSTLY * len(lit) for period in periods)
    return in_step and bool(np.ptp(lit) + usual >= LASTING * np.ptp(numbers))


def outshone(lit: Flags, blank: Flags) -> Flags:
    """Flags the sites that are absent only from frames with a crystal. A bright one hides hot pixels."""
    absences, in_blanks = (~lit).sum(axis=1), (~lit & blank).sum(axis=1)
    seldom = in_blanks < (1 - MOSTLY) * np.minimum(blank.sum(), absences)
    return np.asarray(seldom & (absences <= MOSTLY * len(blank)))


@compiled
def has_companions(words: NDArray[np.uint64], counts: Places, frames: int) -> Flags:
    """Flags the sites with which enough others correlate. A row of `words` has a bit for each frame."""
    spreads, accompanied = np.empty(len(words)), np.empty(len(words), np.bool_)
    for site in range(len(words)):  # an array expression would take longer to compile than all the rest
        spreads[site] = np.sqrt(counts[site] * (frames - counts[site]))
    for site in range(len(words)):
        companions = 0
        for other in range(len(words)):
            both = np.int64(0)
            for word in range(words.shape[1]):
                both += np.int64(count_bits(words[site, word] & words[other, word]))
            covariance = frames * both - counts[site] * counts[other]
            companions += other != site and covariance > CLOSELY * spreads[site] * spreads[other]
            if companions == COMPANIONS:
                break
        accompanied[site] = companions == COMPANIONS
    return accompanied
