"""Tells whether a frame shows ice: as spots that crowd on its rings, or as the rings themselves.

A protein's spots thin out with resolution and prefer no ring, so a wrong distance can only hide ice.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.support.compiled import compiled, inlined, step
from mpfast.support.vector import count_bits

Floats = NDArray[np.float64]

# The rings' spacings in angstrom, from the cells at 100 K. Cubic ice adds only two rings to those of hexagonal ice.
HEXAGONAL = (3.897, 3.669, 3.441, 2.671, 2.249, 2.072, 1.948, 1.918, 1.883, 1.721, 1.524, 1.473, 1.444, 1.37, 1.3)
FARTHER = (1.262, 1.224, 1.171, 1.124)
CUBIC = (1.59, 1.459)
RINGS = np.sort(1 / np.array([*HEXAGONAL, *FARTHER, *CUBIC]))
BORDERS = np.concatenate([[0], (RINGS[1:] + RINGS[:-1]) / 2, [np.inf]])  # midway between the rings
# The edges of the resolution shells, per angstrom. Each is so thin that a protein's spots are about even in it.
SHELLS = np.array([0.2, 0.315, 0.41, 0.55, 0.72, 0.92])
MAIN_RINGS = 8

SCALES = 1 + 0.004 * np.arange(-6, 7)  # tried on the rings' radii, since a distance is seldom known better than this
WIDTHS = (0.7, 1.3, 2.2)  # the half-widths that are tried for a ring's band, in units of one pixel plus `SPREAD`
SPREAD = 0.002  # the share of its radius by which bandwidth and strain widen a ring
TAILS = 1.5  # a band so many times the best width holds the stragglers too
# The extra evidence that any scale but 1 must bring. Evidence is the logarithm of a likelihood ratio.
OTHER_SCALE = 1.5
SUSPECTED, PROVED = 8, 12
LEAST_SPOTS, PROVING_SPOTS = 3, 7
LEAST_EXCESS = 1.5  # a shell's bands count when they hold so many times what chance gives
SECTORS = 32  # spots of one ring and sector count once: a lattice row may run along a ring
LEAST_SECTORS = 4
MOST_HIDDEN = 0.6  # the rings are taken to hide at most this share of a shell
LEAST_SHARE = 0.01  # the bands are taken to cover at least this share of a shell
LEAST_FREE = 0.1  # the bands are taken to leave at least this share of a shell free
WIDEST_SINE = 0.7  # of half the scattering angle: beyond it, a ray misses a flat detector

RING_SNR = 5
RING_FLANK = 0.008  # per angstrom: midway between the three innermost rings
RING_CONTRAST = 0.02  # a ring's least height, as a share of the scatter under it; water's own curvature gives less


class Coverage(NamedTuple):
    """How a frame's unmasked area lies in reciprocal space."""

    wavelength: float
    distance: float
    bin_width: float  # in pixels, as is the distance
    area: Floats  # the unmasked area inside each edge of the radial bins


class IceSpots(NamedTuple):
    """Which of a frame's spots lie on ice rings, and whether that proves ice."""

    on_ring: NDArray[np.bool_]  # whether each spot lies on a ring that the frame shows
    weights: Floats  # the other spots count for more, since they stand for those that the rings may hide
    proved: bool  # whether the rings hold more than any crystal could give by chance


@inlined
def bin_at(coverage: Coverage, per_angstrom: float) -> float:
    """Returns the radial bin, with its fraction, at which the ring of this inverse spacing lies."""
    sine = min(per_angstrom * coverage.wavelength / 2, WIDEST_SINE)
    return float(coverage.distance * 2 * sine * np.sqrt(1 - sine**2) / (1 - 2 * sine**2) / coverage.bin_width)


@inlined
def area_within(coverage: Coverage, per_angstrom: float) -> float:
    """Returns the unmasked area inside the ring of this inverse spacing."""
    at = min(bin_at(coverage, per_angstrom), np.nextafter(len(coverage.area) - 1.0, 0.0))
    return float(coverage.area[int(at)] + (coverage.area[int(at) + 1] - coverage.area[int(at)]) * (at - int(at)))


@inlined
def shell_of(per_angstrom: float) -> int:
    """Returns the resolution shell of this inverse spacing, or -1 if it is inside the first shell."""
    shell = -1
    for edge in SHELLS:
        shell += per_angstrom >= edge
    return shell


@step
def count_in_bands(
    spots: Floats, coverage: Coverage, scale: float, width: float
) -> tuple[NDArray[np.intp], Floats, Floats]:
    """Sorts spots into narrow bands about the ice rings, for one `scale` of the radii and one `width` of band.

    `spots` are inverse spacings, in rising order. It returns the ring of each spot (or -1), the share of its shell's
    area that each ring's band covers, and the number of spots in each shell.
    """
    rings, shares, shells = np.full(len(spots), -1, np.intp), np.zeros(len(RINGS)), np.zeros(len(SHELLS))
    pixel, at = 1 / (coverage.wavelength * coverage.distance), 0
    for ring in range(len(RINGS)):
        half, shell = width * (pixel + SPREAD * RINGS[ring]), shell_of(RINGS[ring])
        low = max(RINGS[ring] - half, BORDERS[ring], SHELLS[shell]) * scale
        if low > spots[-1]:
            break
        high = min(RINGS[ring] + half, BORDERS[ring + 1]) * scale
        end = min(SHELLS[shell + 1] * scale, max(spots[-1], high))  # the spots may stop short of the shell's end
        whole = area_within(coverage, end) - area_within(coverage, SHELLS[shell] * scale)
        shares[ring] = (area_within(coverage, min(high, end)) - area_within(coverage, low)) / whole if whole > 0 else 1
        while at < len(spots) and spots[at] < min(high, end):
            rings[at], at = ring if spots[at] >= low else -1, at + 1
    shell = -1
    for spot in spots:
        while shell + 1 < len(SHELLS) and spot >= SHELLS[shell + 1] * scale:
            shell += 1
        if shell >= 0:
            shells[shell] += 1
    return rings, shares, shells


@step
def ice_evidence(rings: NDArray[np.intp], shares: Floats, shells: Floats, sectors: NDArray[np.intp]) -> float:
    """Returns the evidence that more of each shell's spots lie in the bands than the bands' area would give."""
    found, chances, seen = np.zeros(len(SHELLS)), np.zeros(len(SHELLS)), np.zeros(len(RINGS), np.int64)
    for ring in range(len(RINGS)):
        chances[shell_of(RINGS[ring])] += shares[ring]
    places, evidence = 0, 0.0
    for spot, ring in enumerate(rings):
        if ring >= 0:
            found[shell_of(RINGS[ring])] += 1
            places += not seen[ring] >> sectors[spot] & 1
            seen[ring] |= 1 << sectors[spot]
    for shell, count in enumerate(found):
        chance, others = max(chances[shell], LEAST_SHARE), shells[shell] - count
        if count > min(LEAST_EXCESS * chance, (1 + chance) / 2) * shells[shell]:
            evidence += count * np.log(count / shells[shell] / chance)
            evidence += others * np.log(others / shells[shell] / (1 - chance)) if others else 0
    return evidence * places / sum(found) if sum(found) >= LEAST_SPOTS else 0.0


def ice_among(per_angstrom: Floats, azimuths: Floats, coverage: Coverage) -> IceSpots:
    """Finds which of one frame's spots are ice, from their inverse spacings and azimuths.

    It tries several scales and widths of band, since the distance is never exact, and takes the pair with most
    evidence. Only a ring that holds more spots than the rest of its shell would give counts as shown.
    """
    order = np.argsort(per_angstrom)
    sectors = ((azimuths[order].astype(np.float64) / (2 * np.pi) + 1) * SECTORS).astype(np.intp) % SECTORS
    return _ice_in_order(per_angstrom[order], sectors, order, coverage)


@compiled
def _ice_in_order(spots: Floats, sectors: NDArray[np.intp], order: NDArray[np.intp], coverage: Coverage) -> IceSpots:
    """Does the work of `ice_among` on sorted spots. Numba would take seconds to compile the sorting."""
    best, best_scale, best_width = 0.0, 1.0, 1.0
    for scale in SCALES:
        for width in WIDTHS:
            rings, shares, shells = count_in_bands(spots, coverage, scale, width)
            evidence = ice_evidence(rings, shares, shells, sectors) - OTHER_SCALE * (scale != 1)
            if evidence > best:
                best, best_scale, best_width = evidence, scale, width
    on_ring, weights = np.zeros(len(spots), np.bool_), np.ones(len(spots))
    if best < SUSPECTED:
        return IceSpots(on_ring, weights, False)

    rings, shares, shells = count_in_bands(spots, coverage, best_scale, best_width * TAILS)
    counts, free, hidden = np.zeros(len(RINGS)), np.ones(len(SHELLS)), np.zeros(len(SHELLS))
    for ring in rings:
        counts[ring] += ring >= 0
    for ring in range(len(RINGS)):
        shells[shell_of(RINGS[ring])] -= counts[ring]
        free[shell_of(RINGS[ring])] -= shares[ring]
    shown = np.zeros(len(RINGS), np.bool_)
    for ring in range(len(RINGS)):
        shell = shell_of(RINGS[ring])
        usual = shells[shell] * shares[ring] / max(free[shell], LEAST_FREE)
        shown[ring] = counts[ring] > usual + np.sqrt(usual)
        hidden[shell] += shares[ring] * shown[ring]
    icy_spots = lit_sectors = 0
    for place, spot in enumerate(order):
        on_ring[spot] = rings[place] >= 0 and shown[rings[place]]
        if on_ring[spot]:
            icy_spots, lit_sectors = icy_spots + 1, lit_sectors | 1 << sectors[place]
        shell = shell_of(spots[place] / best_scale)
        if shell >= 0:
            weights[spot] = 1 / (1 - min(hidden[shell], MOST_HIDDEN))
    widespread = icy_spots >= PROVING_SPOTS and count_bits(lit_sectors) >= LEAST_SECTORS
    return IceSpots(on_ring, weights, bool(widespread & (best >= PROVED)))


@compiled
def shows_rings(means: NDArray[np.float32], variances: NDArray[np.float32], coverage: Coverage) -> bool:
    """Tells whether a radial profile shows ice rings.

    It must stand above its flanks at two or more of the rings, or at the only one that the detector reaches.
    """
    lowest = np.inf
    for mean in means:
        lowest = mean if mean < lowest else lowest
    for scale in SCALES:
        total, rings, clear = 0.0, 0, 0
        for ring in RINGS[:MAIN_RINGS] * scale:
            at = int(bin_at(coverage, ring))
            flank = max(round(bin_at(coverage, ring + RING_FLANK) - bin_at(coverage, ring)), 1)
            if flank <= at < len(means) - flank:
                under = (means[at - flank] + means[at + flank]) / 2
                variance = variances[at] + (variances[at - flank] + variances[at + flank]) / 4
                snr = (means[at] - under) / np.sqrt(variance + (RING_CONTRAST * (under - lowest)) ** 2)
                if not np.isnan(snr):
                    total, rings, clear = total + max(snr, -1), rings + 1, clear + (snr > RING_SNR / 2)
        if rings and total > RING_SNR * np.sqrt(rings) and clear >= min(rings, 2):
            return True
    return False
