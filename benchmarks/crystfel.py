"""Runs CrystFEL's indexamajig on chosen frames of a labelled run, with peaks that were found elsewhere."""

import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np

from mpfast.learning.labels import read_labels
from mpfast.results.peaks import PEAK_GROUP
from mpfast.simulation.files import DATASET
from mpfast.simulation.scatter import Floats

Peaks = Mapping[int, Floats]  # (n, 2) rows and columns, by the frame's number in its run


@dataclass(frozen=True)
class Indexamajig:
    program: str
    method: str
    jobs: int

    def indexed(self, run: Path, peaks: Peaks) -> set[int]:
        """The frames of `peaks` that index with NAME.geom and NAME.cell."""
        if not peaks:
            return set()
        with TemporaryDirectory() as name:
            folder = Path(name)
            _write_cxi(folder / "frames.cxi", run, peaks)
            # This comes first: CrystFEL applies a top-level value only to the panels named after it.
            head = f"peak_list = {PEAK_GROUP}\npeak_list_type = cxi\n"
            (folder / "frames.geom").write_text(head + run.with_suffix(".geom").read_text())
            (folder / "frames.lst").write_text("frames.cxi\n")
            files = ["-i", "frames.lst", "-g", "frames.geom", "-p", str(run.with_suffix(".cell").absolute())]
            options = ["--peaks=cxi", f"--indexing={self.method}", "--integration=none", "-j", str(self.jobs)]
            command = [self.program, *files, *options, "-o", "frames.stream"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
            labels = [] if done.returncode else read_labels(folder / "frames.stream", "indexed")
        if len(labels) != len(peaks):
            sys.exit(
                f"{done.stderr[-2000:]}\n{self.program} answered for {len(labels)} of {len(peaks)} frames of {run}"
            )
        frames = list(peaks)
        return {frames[label.event or 0] for label in labels if label.hit}


def _write_cxi(path: Path, run: Path, peaks: Peaks) -> None:
    """The frames are not compressed, so that CrystFEL needs no HDF5 plug-in."""
    positions = np.zeros((2, len(peaks), max(1, *map(len, peaks.values()))), np.float32)
    with h5py.File(run) as source, h5py.File(path, "w") as file:
        frames = source[DATASET]
        data = file.create_dataset(DATASET, (len(peaks), *frames.shape[1:]), frames.dtype)
        for row, (frame, found) in enumerate(peaks.items()):
            data[row], positions[:, row, : len(found)] = frames[frame], found.T
        group = file.require_group(PEAK_GROUP)
        group["nPeaks"] = np.array([len(found) for found in peaks.values()], np.int32)
        group["peakYPosRaw"], group["peakXPosRaw"] = positions
        group["peakTotalIntensity"] = np.ones_like(positions[0])  # CrystFEL integrates each peak again
