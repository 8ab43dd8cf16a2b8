"""Public frames from four detectors, with default options. The labels are the sources' or model-labelled."""

import csv
from importlib.util import find_spec

import h5py
import numpy as np
import pytest

from mpfast import HitFinder
from mpfast.job import find_hits
from mpfast.readers.images import read_image
from mpfast.simulation.score import read_peaks

PILATUS = {
    "thau_3_2_0001.cbf.bz2": "hit",
    "thau_3_2_0005.cbf.bz2": "hit",
    "thau_3_2_0014.cbf.bz2": "hit",
    "thau_3_2_0016.cbf.bz2": "miss",
    "thau_3_2_0017.cbf.bz2": "miss",
    "run2_1_00148.cbf.bz2": "hit",
}
PACKED = {"hit-20181213155134902.cbf": "hit", "idx-20130301060858401.cbf": "hit"}  # Rayonix, CSPAD
LABELS = PILATUS | PACKED
needs_pycbf = pytest.mark.skipif(not find_spec("pycbf"), reason="packed CBF needs the optional pycbf")


def decide(real_data, names, folder):
    find_hits([real_data / "frames" / name for name in names], folder)
    with (folder / "frames.csv").open(newline="") as table:
        return [row["decision"] for row in csv.DictReader(table)]


@pytest.mark.parametrize("name", [*PILATUS, *(pytest.param(name, marks=needs_pycbf) for name in PACKED)])
def test_each_frame_alone(real_data, tmp_path, name):
    assert decide(real_data, [name], tmp_path) == [LABELS[name]]


@pytest.mark.parametrize("names", [list(PILATUS)[:5], pytest.param(list(LABELS), marks=needs_pycbf)])
def test_frames_as_one_run(real_data, tmp_path, names):
    assert decide(real_data, names, tmp_path) == [LABELS[name] for name in names]


def test_the_peaks_of_a_crystfel_stream_are_found(real_data, tmp_path):
    stream = (real_data / "streams" / "kif_pilatus6m.stream").read_text()
    table = stream.split("Peaks from peak search\n")[1].split("End of peak list")[0]
    listed = np.loadtxt(table.splitlines(), skiprows=1, usecols=(0, 1)) - 0.5  # a stream counts from a pixel's corner
    decide(real_data, ["run2_1_00148.cbf.bz2"], tmp_path)
    with h5py.File(tmp_path / "peaks.h5") as file:
        peaks = file["entry_1/result_1"]
        columns, rows = (peaks[name][0, : peaks["nPeaks"][0]] for name in ("peakXPosRaw", "peakYPosRaw"))
    nearest = np.hypot(listed[:, :1] - columns, listed[:, 1:] - rows).min(axis=1)
    assert len(listed) == 35
    assert (nearest <= 2).sum() >= 33


@needs_pycbf
def test_the_peaks_of_the_cspad_frame_are_on_its_lattice(real_data, tmp_path):
    decide(real_data, ["idx-20130301060858401.cbf"], tmp_path)
    (peaks,) = read_peaks(tmp_path)
    with np.load(real_data / "lattice" / "idx-20130301060858401.lattice.npz") as lattice:
        on_lattice = lattice["on_lattice"][tuple(peaks.round().astype(int).T)]
        nearest = np.linalg.norm(lattice["indexed"][:, None] - peaks, axis=2).min(axis=1)
    assert on_lattice.mean() >= 0.7
    assert (nearest <= 2).mean() >= 0.95


@pytest.mark.parametrize(("still", "exposure"), [("0001", 0.005), ("0005", 0.0005), ("0014", 0.005)])
def test_a_still_at_a_far_shorter_exposure_is_kept_and_its_blanks_are_not(real_data, still, exposure):
    """Each photon is kept by chance. About a dozen spots then stand out from Poisson's noise, on five photons or so."""
    rng, frames = np.random.default_rng(0), []
    for number in "0016", "0017", still, "0016", "0017", "0016":
        pixels = read_image(real_data / "frames" / f"thau_3_2_{number}.cbf.bz2").copy()
        lit = (pixels > 0) & (pixels < 100_000)  # flags and faulty pixels hold no photons
        pixels[lit] = rng.binomial(pixels[lit], exposure)
        frames.append(pixels)
    assert [result.kept for result in HitFinder().process(frames)] == [False, False, True, False, False, False]
