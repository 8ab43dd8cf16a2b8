from contextlib import ExitStack

import h5py
import numpy as np
import pattern_files as files
import pytest

from mpfast.errors import InputError, UnreadableFrame
from mpfast.readers import InputOptions
from mpfast.spi.input import dragonfly
from mpfast.spi.input.annulus import MOST_BINS, Annulus
from mpfast.spi.input.binning import PhotonBinner
from mpfast.spi.input.photons import measure_gain
from mpfast.spi.input.sources import Pattern, PatternOptions, open_patterns, read_truth
from mpfast.spi.input.stream import Stream


@pytest.fixture
def resources():
    with ExitStack() as stack:
        yield stack


def with_word(path, place, value):
    words = np.fromfile(path, "<i4")
    words[place] = value
    words.tofile(path)
    return path


def test_photon_files_are_read_in_any_order(tmp_path, resources, monkeypatch):
    monkeypatch.setattr(dragonfly, "STRIDE", 7)
    frames = np.random.default_rng(0).poisson(0.4, (30, 12))
    reader = dragonfly.EmcFile(files.write_emc(tmp_path / "a.emc", frames), resources)
    for event in np.random.default_rng(1).permutation(30):
        np.testing.assert_array_equal(reader.read(event).pixels[0], frames[event])


@pytest.mark.parametrize(
    ("place", "value", "named"),
    [
        (0, 2**31 - 1, "patterns; the limit"),
        (0, 10**6, "too short"),
        (1, 2**31 - 1, "pixels; the limit"),
        (2, 1, "frame type 1"),
        (256, -1, "negative number"),
        (256, 1, "header accounts for"),
    ],
)
def test_a_malformed_photon_file_is_refused(tmp_path, resources, place, value, named):
    path = with_word(files.write_emc(tmp_path / "a.emc", np.ones((2, 4), int)), place, value)
    with pytest.raises(InputError, match=named):
        dragonfly.EmcFile(path, resources)


@pytest.mark.parametrize("place", [-1, 4])
def test_a_photon_off_the_detector_spoils_one_pattern(tmp_path, resources, place):
    path = with_word(files.write_emc(tmp_path / "a.emc", np.ones((2, 4), int)), -1, place)
    reader = dragonfly.EmcFile(path, resources)
    assert reader.read(0).pixels[0].tolist() == [1] * 4
    with pytest.raises(UnreadableFrame, match="outside"):
        reader.read(1)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("2\n0 0 0 1 0\n0 0 0 1 0", "first line"),
        ("99999999999 9 9\n", "the limit"),
        ("3 9 9\n0 0 0 1 0\n0 0 0 1 0", "3 rows"),
        ("2 9 9\n0 0 0 1 0\n5 0 0 1 0", "pixel 1 is off the Ewald sphere"),
        ("2 9 9\n0 0 0 1 0\n0 0 0 1 7", "0, 1 or 2"),
    ],
)
def test_a_malformed_detector_file_is_refused(tmp_path, text, named):
    (tmp_path / "det.dat").write_text(text)
    with pytest.raises(InputError, match=named):
        dragonfly.read_detector(tmp_path / "det.dat", None)


def test_an_oversized_detector_file_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "det.h5", "w") as file:
        for name in (*dragonfly.COLUMNS, "ewald_rad"):
            file.create_dataset(name, (1 << 40,), "f8", chunks=(8,))
    with pytest.raises(InputError, match="the limit"):
        dragonfly.read_detector(tmp_path / "det.h5", None)


def test_an_oversampled_detector_is_binned_without_losing_photons(tmp_path, resources):
    data = files.write_cxi(tmp_path / "a.cxi", np.ones((1, 384, 384), np.uint8), pixel=2e-4)
    annulus = Annulus.choose(open_patterns(data, PatternOptions(), resources).pixel_map, (0.03, 0.08))
    assert annulus.factor == 6
    assert MOST_BINS / 2 < len(annulus) <= MOST_BINS
    q = np.linalg.norm(annulus.pixels.q, axis=1)
    assert 0.0299 < q.min() < 0.031 < 0.079 < q.max() < 0.0801
    invalid, binned = np.zeros(384**2, bool), np.empty(len(annulus), np.float32)
    invalid[annulus.members[:10]] = invalid[annulus.members[36:60]] = True
    values = np.where(invalid, np.nan, np.float32(7.5))
    assert PhotonBinner(annulus, 7)(Pattern(values, invalid, (-np.inf, np.inf), None, None), binned) == (
        384**2 - 34,
        34,
    )
    np.testing.assert_array_equal(binned, [36, np.nan, *[36] * (len(annulus) - 2)])


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", "i8", "f2", "f4", "f8"])
def test_binning_counts_each_valid_pixel_once(tmp_path, resources, dtype):
    """The frame is no whole number of vectors, and the annulus reaches its last pixel."""
    data = files.write_cxi(tmp_path / "a.cxi", np.ones((1, 61, 61), np.uint8), pixel=2e-4)
    annulus = Annulus.choose(
        open_patterns(data, PatternOptions(), resources).pixel_map, (0, 1), factor=1 + 2 * (dtype > "g")
    )
    rng, binned = np.random.default_rng(0), np.empty(len(annulus), np.float32)
    values = (rng.uniform(0, 120, 61**2) * (rng.random(61**2) < 0.2)).astype(dtype)
    values[-20:] = 30
    pattern = Pattern(values, rng.random(61**2) < 0.1, (0, 100), None, None)
    photons = np.where(pattern.invalid, 0, np.rint(values.astype(np.float32) / np.float32(3)))
    seen, absent = (np.add.reduceat(own[annulus.members], annulus.starts) for own in (photons, pattern.invalid + 0))
    assert PhotonBinner(annulus, 3)(pattern, binned) == (photons.sum(), absent.sum())
    scaled = seen * annulus.sizes / np.maximum(annulus.sizes - absent, 1)
    np.testing.assert_array_equal(binned, np.where(2 * absent > annulus.sizes, np.nan, scaled).astype(np.float32))


def test_a_crystfel_geometry_places_the_pixels(tmp_path, resources):
    (tmp_path / "a.geom").write_text(
        "clen = 500 mm\ncoffset = 0.086\nphoton_energy = 1600\nres = 625\ndata = /entry_1/data_1/data\n"
        "dim0 = %\ndim1 = ss\ndim2 = fs\np/min_fs = 0\np/max_fs = 47\np/min_ss = 0\np/max_ss = 47\n"
        "p/corner_x = -24\np/corner_y = -24\np/fs = y\np/ss = x\n"
    )
    data = files.write_cxi(tmp_path / "a.cxi", np.ones((1, 48, 48), np.uint8), distance=1, pixel=1)
    layout = open_patterns(data, PatternOptions(InputOptions(geometry=tmp_path / "a.geom")), resources).pixel_map
    np.testing.assert_allclose(layout.directions, files.directions(), atol=1e-6)
    assert layout.setup.wavelength == pytest.approx(7.749e-10, rel=1e-4)


@pytest.mark.parametrize("level", [0.02, 0.5, 30])
@pytest.mark.parametrize(("gain", "noise", "whole"), [(1, 0, True), (1, 0.15, False), (7, 0, True), (130, 22, True)])
def test_the_gain_is_measured(level, gain, noise, whole):
    rng = np.random.default_rng(0)
    photons = rng.poisson(level * rng.exponential(size=(64, 2000)) ** 3)
    values = photons * gain + rng.normal(0, noise, photons.shape)
    values[:, :5] = 900 * gain  # hot pixels
    assert measure_gain(np.float32(np.rint(values) if whole else values)) == pytest.approx(gain, rel=0.03)


def test_saturated_photon_counts_are_not_taken_for_detector_units():
    frames = np.minimum(files.scenes(64, seed=0)[0], 20)
    assert measure_gain(np.float32(frames.reshape(64, -1))) == 1


def test_units_without_a_photon_peak_need_a_gain():
    with pytest.raises(InputError, match="--gain"):
        measure_gain(np.random.default_rng(0).normal(0, 9, (64, 2000)).astype(np.float32))


def test_truth_may_name_kinds(tmp_path, resources):
    source = open_patterns(files.write_cxi(tmp_path / "a.cxi", np.ones((4, 48, 48))), PatternOptions(), resources)
    (tmp_path / "truth.csv").write_text("event;kind\n0;Single\n1;droplet\n2;\n3;single\n9;single\n")
    truth, notes = read_truth(tmp_path / "truth.csv", source)
    assert truth == {0: True, 1: False, 3: True}
    assert "1 of the 4 labels" in notes[0]


@pytest.mark.parametrize("types", [("f4", "u2"), ("u2", "f4")])
def test_a_listed_file_that_is_likely_in_other_units_is_not_read(tmp_path, resources, types):
    frames = files.scenes(3, 0)[0]
    paths = [files.write_cxi(tmp_path / f"{dtype}.cxi", frames.astype(dtype)) for dtype in types]
    (tmp_path / "both.lst").write_text("".join(f"{path}\n" for path in paths))
    source = open_patterns(tmp_path / "both.lst", PatternOptions(), resources)
    source.read(2)
    with pytest.raises(UnreadableFrame, match="unlike the first file"):
        source.read(3)


@pytest.mark.parametrize("dtype", ["f4", "u2"])
def test_the_gain_of_a_raw_run_comes_from_its_few_hits(tmp_path, resources, dtype):
    rng = np.random.default_rng(0)
    frames = rng.poisson(0.002, (600, 48, 48))
    frames[100:500:40] = files.scenes(10, seed=0)[0] // 8
    values = (frames * 30 + rng.normal(0, 5, frames.shape)).clip(0, 60_000).astype(dtype)
    source = open_patterns(files.write_cxi(tmp_path / "a.cxi", values), PatternOptions(), resources)
    assert Stream(source, Annulus.choose(source.pixel_map, (0.01, 0.08))).gain == pytest.approx(30, rel=0.03)
