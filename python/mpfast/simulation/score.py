"""Compares a hit finder's answers with the truth about a simulated run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from mpfast.errors import InputError
from mpfast.results.metrics import Confusion, ratio
from mpfast.results.stored import StoredRun
from mpfast.simulation.experiment import HIT, MISS, VISIBLE_SNR, WEAK
from mpfast.simulation.scatter import Floats

MATCH_RADIUS = 1.5  # pixels


@dataclass(frozen=True)
class Score(Confusion):
    """The counts of right and wrong decisions, with those of weak crystals and of peaks.

    No decision on a weak crystal is wrong. Peaks are counted on true hits only.
    """

    weak: int = 0
    weak_kept: int = 0
    peaks: int = 0
    peaks_on_spots: int = 0
    visible_spots: int = 0
    visible_spots_found: int = 0

    @property
    def precision(self) -> float:
        """The share of the peaks that lie on a true spot."""
        return ratio(self.peaks_on_spots, self.peaks)

    @property
    def recall(self) -> float:
        """The share of the visible spots that have a peak on them."""
        return ratio(self.visible_spots_found, self.visible_spots)

    def describe(self) -> dict[str, str]:
        """Returns each figure as text, by its name."""
        return {
            "Hits lost": share(self.hits_lost, self.hits),
            "Misses kept": share(self.misses_kept, self.misses),
            "Weak crystals kept": share(self.weak_kept, self.weak),
            "Accuracy": _figure(self.accuracy, ".1%"),
            "Peak precision": _figure(self.precision, ".3f"),
            "Peak recall": _figure(self.recall, ".3f"),
        }


def score_run(kept: Sequence[bool], peaks: Sequence[Floats], truth_file: Path) -> Score:
    """Scores decisions and peaks against a truth file.

    For each frame, `kept` has a flag, and `peaks` has an (n, 2) array of rows and columns.
    """
    with h5py.File(truth_file) as truth:
        labels, spots = truth["label"][:], truth["spots"][:]
    if not len(kept) == len(peaks) == len(labels):
        raise InputError(f"{truth_file} describes {len(labels)} frames, but the results hold {len(kept)}")
    hit, miss, weak = (np.asarray(kept, bool)[labels == label] for label in (HIT, MISS, WEAK))
    score = Score(len(hit), int((~hit).sum()), len(miss), int(miss.sum()), len(weak), int(weak.sum()))
    for frame in np.flatnonzero(labels == HIT).tolist():
        found, own = peaks[frame], spots[spots[:, 0] == frame]
        visible = own[own[:, 4] >= VISIBLE_SNR, 1:3]
        score += Score(
            peaks=len(found),
            peaks_on_spots=_matched(found, own[:, 1:3]),
            visible_spots=len(visible),
            visible_spots_found=_matched(visible, found),
        )
    return score


def score_results(folder: Path, truth_file: Path) -> Score:
    """Scores the output folder of `mpfast find`."""
    return score_run(read_kept(folder), read_peaks(folder), truth_file)


def read_kept(folder: Path) -> list[bool]:
    """Returns whether each frame of an output folder was kept. An unjudged frame counts as kept."""
    return [decision != "miss" for _, decision, _ in StoredRun(folder).table()]


def read_peaks(folder: Path) -> list[Floats]:
    """Returns the (n, 2) rows and columns of the peaks of each frame of an output folder."""
    stored = StoredRun(folder)
    return [result.peaks for result in stored.results(range(len(stored)))]


def _matched(points: Floats, targets: Floats) -> int:
    distances: NDArray[np.float64] = KDTree(targets).query(points)[0]
    return int((distances <= MATCH_RADIUS).sum())


def _figure(value: float, style: str) -> str:
    return "n/a" if np.isnan(value) else format(value, style)


def share(part: int, whole: int, style: str = ".1%") -> str:
    """Writes a part of a whole as text, such as "3 of 200 (1.5%)"."""
    return f"{part} of {whole} ({_figure(ratio(part, whole), style)})"
