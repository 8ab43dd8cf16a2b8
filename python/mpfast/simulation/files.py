"""Writes a simulated run to disk: its frames, its CrystFEL geometry and cell, and its truth."""

from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from mpfast.errors import InputError
from mpfast.results.chunks import create_stack
from mpfast.simulation.experiment import Experiment
from mpfast.simulation.presets import NOMINAL_SIZE

FORMAT_VERSION = 1
DATASET = "/entry_1/data_1/data"
PIXELS_PER_METRE = 5000


def truth_path(run: Path) -> Path:
    """Returns the path of the `NAME.truth.h5` that goes with a run's file."""
    return run.with_suffix(".truth.h5")


def write_run(experiment: Experiment, run: Path, *, overwrite: bool = False) -> NDArray[np.int8]:
    """Writes NAME.h5, NAME.geom, NAME.cell and NAME.truth.h5, and returns the frames' labels."""
    if run.suffix not in (".h5", ".hdf5", ".cxi"):
        raise InputError(f"{run}: the name of a run must end in .h5, .hdf5 or .cxi")
    targets = (run, run.with_suffix(".geom"), run.with_suffix(".cell"), truth_path(run))
    for target in targets:
        if target.exists() and not overwrite:
            raise InputError(f"{target} already exists; choose another name or pass --overwrite")
    try:
        run.parent.mkdir(parents=True, exist_ok=True)
        # The files take their names once they are whole, so an interrupted run replaces nothing.
        with TemporaryDirectory(prefix=".simulating-", dir=run.parent) as folder:
            frames, geometry, cell, truth = drafts = [Path(folder, target.name) for target in targets]
            labels = _write_shots(experiment, frames, truth)
            geometry.write_text(geometry_of(experiment))
            cell.write_text(_cell(experiment))
            for draft, target in zip(drafts, targets, strict=True):
                draft.replace(target)
    except OSError as error:
        raise InputError(f"{run} cannot be written: {error}") from error
    return labels


def _write_shots(experiment: Experiment, frames_file: Path, truth_file: Path) -> NDArray[np.int8]:
    sensor, shape = experiment.preset.sensor, (experiment.size, experiment.size)
    labels = np.empty(experiment.frames, np.int8)
    with h5py.File(frames_file, "w") as run, h5py.File(truth_file, "w") as truth:
        data = create_stack(run, DATASET, shape, sensor.dtype, "bslz4", experiment.frames)
        spots = truth.create_dataset("spots", (0, 5), np.float32, maxshape=(None, 5), chunks=(4096, 5))
        progress = tqdm(experiment, "simulating", experiment.frames, leave=False, unit="frame", disable=None)
        for number, shot in enumerate(progress):
            data[number], labels[number] = shot.pixels, shot.label
            start = len(spots)
            spots.resize(start + len(shot.spots), axis=0)
            spots[start:] = np.insert(shot.spots, 0, number, axis=1)
        truth["label"] = labels
        truth["mask"] = experiment.mask.astype(np.uint8)
        beam_y, beam_x = experiment.scatter.centre
        truth.attrs.update(beam_x=beam_x, beam_y=beam_y, gain=float(sensor.gain))
        run.attrs["format_version"] = truth.attrs["format_version"] = FORMAT_VERSION
    return labels


def geometry_of(experiment: Experiment, distance_error: float = 0) -> str:
    """Returns the text of the run's CrystFEL geometry, whose distance is wrong by the share `distance_error`."""
    row, column = experiment.scatter.centre
    return f"""\
; mpfast simulate, format version {FORMAT_VERSION}
wavelength = {experiment.preset.beam.wavelength} A
clen = {experiment.scatter.distance * (1 + distance_error) / PIXELS_PER_METRE:.6f}
res = {PIXELS_PER_METRE}
adu_per_photon = {experiment.preset.sensor.gain}
data = {DATASET}
dim0 = %
dim1 = ss
dim2 = fs

panel/min_fs = 0
panel/max_fs = {experiment.size - 1}
panel/min_ss = 0
panel/max_ss = {experiment.size - 1}
panel/fs = +1.0x
panel/ss = +1.0y
panel/corner_x = {-column - 0.5:.3f}
panel/corner_y = {-row - 0.5:.3f}
"""


def _cell(experiment: Experiment) -> str:
    """Returns the text of the cell file. The cell grows with the frame, since spots keep their spacing in pixels."""
    crystals = experiment.preset.crystals
    a, b, c = (length * experiment.size / NOMINAL_SIZE for length in crystals.cell[:3])
    alpha, beta, gamma = crystals.cell[3:]
    return f"""\
CrystFEL unit cell file version 1.0

lattice_type = {_lattice_type(crystals.cell)}
centering = {crystals.centring}
a = {a:g} A
b = {b:g} A
c = {c:g} A
al = {alpha:g} deg
be = {beta:g} deg
ga = {gamma:g} deg
"""


def _lattice_type(cell: tuple[float, ...]) -> str:
    """Returns CrystFEL's name for the cell's shape, with the line for its unique axis if it has one."""
    square, angles = cell[0] == cell[1], cell[3:]
    if angles == (90, 90, 90):
        return "tetragonal\nunique_axis = c" if square else "orthorhombic"
    if square and angles == (90, 90, 120):
        return "hexagonal\nunique_axis = c"
    return "monoclinic\nunique_axis = b" if angles[::2] == (90, 90) else "triclinic"
