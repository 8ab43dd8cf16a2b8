"""What is said of frames whose geometry is known: their resolution, and which of their peaks are ice."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.interface import Conversion, RemotePixels
from mpfast.detector import Detector, Positions, Scattering
from mpfast.frame import Frame
from mpfast.pipeline.calibrate.conditioning import valid_range
from mpfast.pipeline.explain.ice import LEAST_SPOTS, RINGS, SCALES, Coverage, ice_among, shows_rings
from mpfast.pipeline.measure.radial import TURNS, as_floats, profile_of, radial_bins, take
from mpfast.pipeline.result import NO_PROFILE

RESOLVED_SHARE = 0.95  # of a frame's peaks lie within its resolution
BEYOND_SURE = 1.2  # a crystal's spots thin out gradually, and reach so much further than the last sure one
NEAR_ICE = 0.95 * SCALES[0] * RINGS[0]  # per angstrom: no band about a ring reaches further in
LEAST_PER_ANGSTROM = 1e-5  # for a peak in the beam itself
LARGEST = float(np.finfo(np.float32).max)


class Rings(NamedTuple):
    """What is taken from a frame while it is at hand."""

    scattering: Scattering | None
    profile: NDArray[np.float32]
    ice: bool | None
    shift: tuple[float, float] = (0.0, 0.0)


NO_RINGS = Rings(None, NO_PROFILE, None)


class Resolved(NamedTuple):
    """The first three have a value for each peak, and the others for each frame."""

    spacings: NDArray[np.float32]  # in angstrom, or NaN
    explained: NDArray[np.bool_]  # surely ice
    weights: NDArray[np.float64]
    resolutions: NDArray[np.float64]
    icy: list[bool | None]


def coverage_of(detector: Detector, scattering: Any) -> Coverage:
    bins = radial_bins(detector)
    return Coverage(float(scattering.wavelength), float(scattering.distance), bins.width, bins.area)


def rings_of(frame: Frame, number: int, photon: float, always: bool) -> Rings:
    """Unless `always`, a frame of unknown geometry gets no profile. Nor does one that would have to be fetched."""
    scattering = frame.scattering or frame.detector.scattering
    if not (scattering or always):
        return NO_RINGS
    bins, turn = radial_bins(frame.detector), number % TURNS
    places, limits = bins.pixels[turn], (-LARGEST, LARGEST)
    values = (
        frame.stored.take(places) if isinstance(frame.stored, RemotePixels) else take(frame.exposure.pixels, places)
    )
    if values is None:
        return Rings(scattering, NO_PROFILE, False if scattering else None, frame.shift)
    if frame.conversion:
        values = Frame(values, frame.detector, conversion=_sampled(frame.conversion, frame.detector, turn)).pixels
    else:
        limits, values = _limits(*valid_range(frame)), as_floats(values)
    if frame.invalid is not None:
        values[frame.invalid.take(places)] = np.nan
    means, variances = profile_of(values, bins.counts, *limits, float(photon))
    ice = shows_rings(means, variances, coverage_of(frame.detector, scattering)) if scattering else None
    return Rings(scattering, means, ice, frame.shift)


def _limits(low: float, high: float) -> tuple[float, float]:
    """A flag must not round into the range as a float32."""
    return float(max(low, -LARGEST)), min(high, LARGEST) * (1 - 2**-23 * (high > 2**24))


@lru_cache(4 * TURNS)
def _sampled(conversion: Conversion, detector: Detector, turn: int) -> Conversion:
    places = radial_bins(detector).pixels[turn]
    pedestals, factors = (
        maps.reshape(len(maps), -1).take(places, axis=1) for maps in (conversion.pedestals, conversion.factors)
    )
    return Conversion(pedestals, factors)


def per_angstrom_of(places: Positions, frame: NDArray[np.intp], rings: Sequence[Rings]) -> NDArray[np.float64]:
    """`places` are those of peaks, and `frame` has each one's row of `rings`."""
    known = np.array([(*(own.scattering or (np.nan, np.nan)), *own.shift) for own in rings], np.float64)
    (wavelength, distance, shift_x, shift_y), (x, y, z) = known[frame].T, places
    return np.asarray(Scattering(wavelength, distance).per_angstrom(np.hypot(x + shift_x, y + shift_y), z))


def spacings_of(places: Positions, frame: NDArray[np.intp], rings: Sequence[Rings]) -> NDArray[np.float32]:
    return (1 / np.maximum(per_angstrom_of(places, frame, rings), LEAST_PER_ANGSTROM)).astype(np.float32)


def resolve(
    places: Positions,
    frame: NDArray[np.intp],
    evidence: NDArray[np.float32],
    blanks_limit: float,
    rings: Sequence[Rings],
    detectors: Sequence[Detector],
) -> Resolved:
    """Takes the `places`, `frame` and `evidence` of each peak, and the `rings` and detector of each frame."""
    ice, explained, weights = np.zeros(len(frame), bool), np.zeros(len(frame), bool), np.ones(len(frame))
    icy = [own.ice for own in rings]
    if not any(own.scattering for own in rings):
        return Resolved(np.full(len(frame), np.nan, np.float32), explained, weights, np.full(len(rings), np.nan), icy)
    per_angstrom, azimuths = per_angstrom_of(places, frame, rings), np.arctan2(places[1], places[0])
    ends = np.searchsorted(frame, range(len(rings) + 1))
    far_out = np.bincount(frame, per_angstrom > NEAR_ICE, len(rings))
    for number in np.flatnonzero(far_out >= LEAST_SPOTS).tolist():
        own, coverage = slice(*ends[number : number + 2]), coverage_of(detectors[number], rings[number].scattering)
        spots = ice_among(per_angstrom[own], azimuths[own], coverage)
        if spots.on_ring.any():
            icy[number], ice[own] = True, spots.on_ring
            if spots.proved:
                explained[own], weights[own] = spots.on_ring, spots.weights

    spacings = spacings_of(places, frame, rings)
    resolutions = reach_of(spacings[~ice], frame[~ice], evidence[~ice], blanks_limit, len(rings))
    return Resolved(spacings, explained, weights, resolutions, icy)


def reach_of(
    spacings: NDArray[np.float32], frame: NDArray[np.intp], evidence: NDArray[np.float32], limit: float, frames: int
) -> NDArray[np.float64]:
    """Returns each frame's resolution: the spacing within which most of its peaks lie, or NaN if it has none.

    False peaks lie anywhere, and so mostly beyond a weak crystal's spots. Counting from the outside in, the crystal
    surely reaches the peak at which the evidence passes the blanks' `limit`. Peaks far beyond that one are ignored.
    """
    order, counts = np.lexsort((spacings, frame)), np.bincount(frame, minlength=frames)
    spacings, starts = np.append(spacings[order], np.nan), np.cumsum(counts) - counts
    outside = np.append(0, np.cumsum(evidence[order], dtype=np.float64))
    excused = np.minimum(limit, np.bincount(frame, evidence, frames) / 2)
    sure = np.minimum(outside.searchsorted(outside[starts] + excused, "right") - 1, starts + counts - 1)
    false = np.bincount(frame, spacings[:-1] * BEYOND_SURE < spacings[sure][frame], frames).astype(np.intp)
    first = starts + np.maximum(false, counts - np.ceil(RESOLVED_SHARE * counts).astype(np.intp))
    return np.asarray(spacings[np.where(counts > 0, first, -1)], np.float64)
