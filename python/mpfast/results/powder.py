"""Makes the virtual powder pattern of a run's hits and the mean radial profiles, which `powder.h5` holds."""

from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.frame import Frame
from mpfast.pipeline.measure.radial import radial_bins
from mpfast.pipeline.result import BINS, FrameResult
from mpfast.results.chunks import write_image
from mpfast.results.frame_stack import DATA
from mpfast.results.layout import write_layout

PROFILES = "/entry_1/radial_1"
CLASSES = {"hits": "hit", "blanks": "miss"}


class Powder:
    """Adds up the hits' peaks, and the radial profiles of hits and of blanks, for frames of one shape."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.peaks, self.frames = np.zeros(shape, np.uint32), 0
        self._sums = {name: np.zeros((2, BINS)) for name in CLASSES}  # of the values, and of their number

    def add(self, results: list[FrameResult]) -> None:
        self.frames += len(results)
        for name, decision in CLASSES.items():
            profiles = np.reshape([own.radial_profile for own in results if own.decision == decision], (-1, BINS))
            self._sums[name] += np.nansum(profiles, axis=0, dtype=np.float64), np.isfinite(profiles).sum(axis=0)
        if peaks := [own.peaks for own in results if own.decision == "hit"]:
            places = np.rint(np.concatenate(peaks).T).astype(np.intp)
            np.add.at(
                self.peaks.ravel(), np.ravel_multi_index(tuple(places), self.peaks.shape, mode="clip"), np.uint32(1)
            )

    def profiles(self, example: Frame) -> dict[str, NDArray[Any]]:
        """Returns the mean profiles with their axes: `radius`, and `per_angstrom` if the geometry is known."""
        with np.errstate(invalid="ignore"):
            columns = {name: total / count for name, (total, count) in self._sums.items()}
        columns["radius"] = (np.arange(BINS) + 0.5) * radial_bins(example.detector).width
        if example.scattering:
            columns["per_angstrom"] = example.scattering.per_angstrom(columns["radius"])
        return columns

    def write(self, file: h5py.File, example: Frame) -> None:
        """Writes the pattern, the profiles, and the layout of the detector of `example`."""
        write_image(file, DATA, self.peaks)
        file.create_group(PROFILES).update(self.profiles(example))
        write_layout(file, example)
