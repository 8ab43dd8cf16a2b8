"""Reads and searches a folder of labelled runs, for the benchmarks."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.job import find_hits
from mpfast.learning.examples import Examples, load_examples
from mpfast.pipeline.settings import Settings
from mpfast.simulation.files import truth_path


def runs_in(folder: Path) -> list[Path]:
    runs = [run for run in sorted(folder.glob("*.h5")) if truth_path(run).exists()]
    if not runs:
        sys.exit(f"{folder} holds no NAME.h5 with a NAME.truth.h5; `mpfast simulate` writes them")
    return runs


def known_of(run: Path) -> tuple[NDArray[np.uint8], tuple[float, float], float]:
    """What peakfinder8 is told of a run: the true mask and beam position, and the gain in NAME.geom."""
    (gain,) = re.findall(r"^adu_per_photon *= *(\S+)", run.with_suffix(".geom").read_text(), re.MULTILINE)
    with h5py.File(truth_path(run)) as truth:
        return truth["mask"][:], (truth.attrs["beam_y"], truth.attrs["beam_x"]), float(gain)


def examples_of(run: Path, settings: Settings) -> Examples:
    with TemporaryDirectory() as folder:
        find_hits([run], folder, settings=settings)
        (examples,), _ = load_examples([Path(folder)], [truth_path(run)])
    return replace(examples, name=run.stem)
