"""Works out each frame's resolution, and which of its peaks are ice, where the geometry is known."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.interface import Conversion, RemotePixels, read_only
from mpfast.detector import Detector, Positions, Scattering
from mpfast.frame import Frame
from mpfast.pipeline.calibrate.conditioning import valid_range
from mpfast.pipeline.explain.ice import LEAST_SPOTS, RINGS, SCALES, Coverage, ice_among, shows_rings
from mpfast.pipeline.measure.radial import TURNS, as_floats, profile_of, radial_bins, take
from mpfast.pipeline.result import NO_PROFILE

RESOLVED_SHARE = 0.95  # the share of a frame's peaks that lie within its resolution
BEYOND_SURE = 1.2  # a crystal's spots thin out gradually, and reach so many times as far as the last sure one
NEAR_ICE = 0.95 * SCALES[0] * RINGS[0]  # per angstrom: no band about a ring reaches further in
LEAST_PER_ANGSTROM = 1e-5  # for a peak in the beam itself
LARGEST = float(np.finfo(np.float32).max)


class Rings(NamedTuple):
    """A frame's geometry, its radial profile and whether that shows ice, taken while its pixels are at hand."""

    scattering: Scattering | None
    profile: NDArray[np.float32]
    ice: bool | None
    shift: tuple[float, float] = (0.0, 0.0)


NO_RINGS = Rings(None, NO_PROFILE, None)


class Resolved(NamedTuple):
    """What `resolve` found. The first three fields have a value for each peak, and the others for each frame."""

    spacings: NDArray[np.float32]  # in angstrom, or NaN
    explained: NDArray[np.bool_]  # surely ice
    weights: NDArray[np.float64]
    resolutions: NDArray[np.float64]
    icy: list[bool | None]


def coverage_of(detector: Detector, scattering: Any) -> Coverage:
    """Returns how a detector's unmasked area lies in reciprocal space at this wavelength and distance."""
    bins = radial_bins(detector)
    return Coverage(float(scattering.wavelength), float(scattering.distance), bins.width, bins.area)


def rings_of(frame: Frame, number: int, photon: float, always: bool) -> Rings:
    """Measures a frame's radial profile from a sample of its pixels, and looks for ice rings in it.

    The frame's `number` chooses the sample. A frame of unknown geometry gets no profile unless `always` is set. Nor
    does a frame that would have to be fetched from a device for it.
    """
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
        values[take(read_only(frame.invalid.view(np.uint8)), places) > 0] = np.nan
    means, variances = profile_of(values, bins.counts, *limits, float(photon))
    ice = shows_rings(means, variances, coverage_of(frame.detector, scattering)) if scattering else None
    return Rings(scattering, means, ice, frame.shift)


def _limits(low: float, high: float) -> tuple[float, float]:
    """Returns the valid range for float32 values, narrowed so that no flag above it can round into it."""
    return float(max(low, -LARGEST)), min(high, LARGEST) * (1 - 2**-23 * (high > 2**24))


@lru_cache(4 * TURNS)
def _sampled(conversion: Conversion, detector: Detector, turn: int) -> Conversion:
    """Returns the conversion of only those pixels that the profile samples in this turn."""
    places = radial_bins(detector).pixels[turn]
    pedestals, factors = (
        maps.reshape(len(maps), -1).take(places, axis=1) for maps in (conversion.pedestals, conversion.factors)
    )
    return Conversion(pedestals, factors)


def per_angstrom_of(places: Positions, frame: NDArray[np.intp], rings: Sequence[Rings]) -> NDArray[np.float64]:
    """Returns the inverse spacing of each peak, or NaN where the geometry is unknown.

    `places` holds the peaks' positions, and `frame` holds each peak's index into `rings`.
    """
    known = np.array([(*(own.scattering or (np.nan, np.nan)), *own.shift) for own in rings], np.float64)
    (wavelength, distance, shift_x, shift_y), (x, y, z) = known[frame].T, places
    return np.asarray(Scattering(wavelength, distance).per_angstrom(np.hypot(x + shift_x, y + shift_y), z))


def spacings_of(places: Positions, frame: NDArray[np.intp], rings: Sequence[Rings]) -> NDArray[np.float32]:
    """Returns the lattice spacing of each peak in angstrom, or NaN where the geometry is unknown."""
    return (1 / np.maximum(per_angstrom_of(places, frame, rings), LEAST_PER_ANGSTROM)).astype(np.float32)


def resolve(
    places: Positions,
    frame: NDArray[np.intp],
    evidence: NDArray[np.float32],
    blanks_limit: float,
    rings: Sequence[Rings],
    detectors: Sequence[Detector],
) -> Resolved:
    """Finds each peak's spacing, the peaks that are ice, and each frame's resolution without the ice.

    `places`, `frame` and `evidence` have a value for each peak, and `rings` and `detectors` one for each frame.
    """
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
