"""Learns from a run without sample where windows, chips and carriers put their spots.

Spots that stay are known by their place, and spots that pass by their radius. The run may hold crystals of the sample
after all, and nothing is learned that looks like theirs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mpfast.detector import Detector
from mpfast.pipeline.explain.fixed_peaks import BEAMLINE_SPOTS, CRYSTAL_SITES, LEAST_DUTY
from mpfast.pipeline.explain.ridges import BEAM_ERROR
from mpfast.pipeline.explain.sites import (
    LASTING,
    RECURRING_FRAMES,
    SPOT_REACH,
    STRETCHES,
    Flags,
    Places,
    most_by_chance,
)
from mpfast.pipeline.measure.features import BROAD, SPIKE, Peaks, join, select
from mpfast.pipeline.settings import HIT_SCORE

FREE, EXPLAINED, LATTICE = range(3)  # what a pixel of the map is
RING_FLANKS = 30  # pixels on each side of a ring, with which it is compared
CENTRE_PEAKS = 400  # the most peaks from which the rings' centre is fitted


@dataclass(frozen=True, eq=False)
class BlankMap:
    """What a run without sample showed on one detector."""

    plane: NDArray[np.uint8]  # FREE, EXPLAINED or LATTICE for each pixel
    frames: int
    spots: int  # the number of spots that stay
    rings: int

    def explains(self, peaks: Peaks, with_lattice: bool) -> Flags:
        """Flags the peaks that lie on explained pixels, and also on the lattice's if `with_lattice` is set."""
        marks = self.plane.take(peaks["pixel"], mode="clip")
        return np.asarray(marks != FREE if with_lattice else marks == EXPLAINED)

    def lattice_is_a_window(self, peaks: Peaks, frame: Places, frames: int) -> bool:
        """Tells, from frames with sample, whether the many spots that stayed are a window's or a stuck crystal's.

        A window stays all through these frames too, and crystals of the sample pass in front of it.
        """
        marks = self.plane.take(peaks["pixel"], mode="clip")
        shown = np.bincount(frame[marks == LATTICE], minlength=frames) >= CRYSTAL_SITES
        others = np.bincount(frame, peaks["evidence"] * (marks == FREE), frames)
        return _lasts(np.flatnonzero(shown), frames) and bool(np.ptp(others) >= HIT_SCORE)


def learn_blank_map(frames: Sequence[Peaks], detector: Detector) -> BlankMap:
    """Builds the map from the peaks of frames that were taken without sample.

    Rings, and spots that stay, are marked `EXPLAINED`. If more spots stay than a beamline gives, they may be a stuck
    crystal's, so they are marked `LATTICE` and `lattice_is_a_window` decides later.
    """
    peaks, frame = join(frames)
    plane = np.zeros(detector.shape, np.uint8)
    staying = staying_spots(peaks, frame, len(frames))
    wide = select(staying, staying["shape"] != SPIKE)
    _mark(plane, staying, EXPLAINED)
    passing = plane.take(peaks["pixel"], mode="clip") == FREE

    # The grains of a window stay too, and each counts once toward its ring, as if all were in one more frame.
    peaks, frame = join([select(peaks, passing), wide])[0], np.append(frame[passing], [len(frames)] * len(wide))
    x, y, _ = detector.locate(np.column_stack([peaks["row"], peaks["column"]]))
    centre = rings_centre(x + 1j * y, BEAM_ERROR * detector.side)
    radii = abs(x + 1j * y - centre).astype(np.intp)
    on_ring, rings = foreign_rings(peaks, frame.astype(np.intp), radii)
    if np.count_nonzero(~on_ring[radii[len(radii) - len(wide) :]]) > BEAMLINE_SPOTS:
        _mark(plane, staying, LATTICE)
    for panel in detector.panels if rings else ():
        x, y, _ = panel.pixel_positions(dtype=np.float32)
        inside = on_ring.take(np.hypot(x - centre.real, y - centre.imag).astype(np.intp), mode="clip")
        plane[panel.rows.start : panel.rows.stop, panel.columns.start : panel.columns.stop][inside] = EXPLAINED
    return BlankMap(plane, len(frames), len(wide), rings)


def _lasts(lit: Places, frames: int) -> bool:
    """Tells whether these frames are spread all through the run."""
    stretches = max(min(STRETCHES, frames // RECURRING_FRAMES), 1)
    return len(np.unique(lit * stretches // frames)) >= LASTING * stretches


def _reach(peaks: Peaks) -> Places:
    """Returns how far the top of each peak may wander."""
    return np.select([peaks["shape"] == SPIKE, peaks["shape"] == BROAD], [1, 2 * SPOT_REACH], SPOT_REACH)


def staying_spots(peaks: Peaks, frame: Places, frames: int) -> Peaks:
    """Returns one peak for each place that is lit in many frames, all through the run."""
    from scipy.spatial import KDTree  # slow to import

    places, reach = np.column_stack([peaks["row"], peaks["column"]]), _reach(peaks)
    least = max(LEAST_DUTY / 2 * frames, min(RECURRING_FRAMES, frames))
    _, tried, repeats = np.unique(peaks["pixel"], return_index=True, return_counts=True)
    tried, tree = tried[np.argsort(-repeats, kind="stable")], KDTree(places)
    tried = tried[tree.query_ball_point(places[tried], reach[tried], return_length=True) >= least]
    taken, staying = np.zeros(len(peaks), bool), []
    for place in tried.tolist():
        if not taken[place]:
            near, around = (tree.query_ball_point(places[place], times * reach[place]) for times in (1, 2))
            lit = np.unique(frame[near])
            # Passing spots that crowd a ring light the pixels further along it as often.
            if len(lit) >= least and _lasts(lit, frames) and len(near) >= LASTING * np.count_nonzero(~taken[around]):
                staying.append(place)
                taken[near] = True
    return peaks.take(np.array(staying, np.intp))


def _mark(plane: NDArray[np.uint8], spots: Peaks, mark: int) -> None:
    """Writes `mark` into the square about each spot within which its top may wander."""
    for spot, reach in zip(spots, _reach(spots).tolist(), strict=True):
        row, column = round(spot["row"]), round(spot["column"])
        plane[max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1] = mark


def rings_centre(places: NDArray[np.complex128], error: float) -> complex:
    """Returns the point, within `error` of the assumed beam, about which the places share their radii most."""
    places, best = places[:: len(places) // CENTRE_PEAKS + 1], 0j
    for step, reach in (2, error), (1 / 2, 2):
        offsets = np.arange(-int(reach / step), int(reach / step) + 1) * step
        centres = (best + offsets[:, None] + 1j * offsets).ravel()
        counts = (np.bincount(abs(places - centre).astype(np.intp), minlength=2) for centre in centres)
        best = centres[np.argmax([np.square(own[1:] + own[:-1]).sum() for own in counts])]
    return complex(best)


def foreign_rings(peaks: Peaks, frame: Places, radii: Places) -> tuple[Flags, int]:
    """Flags each whole radius that is on a ring of something other than the sample. Also counts the rings."""
    from scipy import ndimage  # slow to import

    # Each place counts once, or one spot of a crystal that stays a while would make a ring.
    places = np.unique(np.column_stack([peaks["row"], peaks["column"]]) // SPOT_REACH, return_index=True, axis=0)[1]
    counts, evidence = np.bincount(radii[places], minlength=radii.max(initial=0) + 2 * SPOT_REACH), peaks["evidence"]
    within = np.convolve(counts, np.ones(SPOT_REACH), "same")
    flanks = ndimage.median_filter(within, 2 * RING_FLANKS + 1)
    crests = within >= np.maximum(most_by_chance(flanks), HIT_SCORE)
    labels, count = ndimage.label(ndimage.binary_dilation(crests))
    ring, accepted = labels[radii], np.arange(count + 1) > 0
    lit_in = [np.unique(frame[ring == number]) for number in range(count + 1)]
    # So many rings may be a small cell's, unless a frame has more spots on each than one crystal gives.
    if count > BEAMLINE_SPOTS:
        accepted &= np.bincount(ring, minlength=count + 1) > [CRYSTAL_SITES * len(lit) for lit in lit_in]
    # The sample's spots pile up on rings too, but its crystals also have many spots that are on none.
    while True:
        explained = np.bincount(frame, evidence * accepted[ring]) / np.bincount(frame, evidence).clip(min=1)
        pure = accepted & [lit.size > 0 and np.median(explained[lit]) >= LASTING for lit in lit_in]
        if np.array_equal(pure, accepted):
            return accepted[labels], int(accepted.sum())
        accepted = pure
