"""The mask, the powder pattern, the saved chunks, `hits.nxs` and the user's choice of peaks."""

import h5py
import hdf5plugin
import numpy as np
import pytest
from beamtime_runs import (
    BEAM,
    DATA,
    DISTANCE,
    PIXEL,
    RADII,
    SIDE,
    WAVELENGTH,
    command,
    expose,
    geometry,
    mixed_frames,
    protein,
    rows_of,
    summary_of,
    write_run,
)
from raw_frames import KEV, calibration_for, encode, photon_run

from mpfast.backends.interface import Conversion
from mpfast.commands.main import main
from mpfast.detector import Detector
from mpfast.frame import Frame
from mpfast.pipeline.result import Learned
from mpfast.readers import InputOptions, open_run
from mpfast.results.learned import LearnedMaps

MASK, PEAKS = "/entry_1/data_1/mask", "/entry_1/result_1"


def read(path, name):
    with h5py.File(path) as file:
        return file[name][()]


@pytest.mark.parametrize("modules", [(), (2,)])
def test_the_mask_has_the_given_flagged_and_learned_pixels(tmp_path, modules):
    frames, given = mixed_frames(), np.zeros((SIDE, SIDE), np.uint8)
    given[:3], frames[:, 200, 5] = 1, 65535
    frames[:, 40, 50] += 300
    frames[:, 90:92, 17:19] += 300
    np.save(tmp_path / "given.npy", given)
    run, out = write_run(tmp_path / "run.h5", frames.reshape(40, *modules, -1, SIDE)), tmp_path / "out"
    assert command("find", run, "-o", out, "--mask", tmp_path / "given.npy", "--save-hits") == 0
    assert read(out / "mask.h5", MASK).shape == (*modules, SIDE // (2 if modules else 1), SIDE)
    mask = read(out / "mask.h5", MASK).reshape(SIDE, SIDE)
    assert mask[:3].all() and mask[200, 5] and mask[40, 50] and mask[90:92, 17:19].all()
    assert mask[3:].sum() <= 18
    assert (read(out / "hits.cxi", MASK) == mask).all()
    assert (read(out / "hits.nxs", "entry/instrument/detector/pixel_mask") == mask).all()
    with open_run([run], InputOptions(mask=out / "mask.h5")) as again:
        assert (again.read(0).detector.invalid == mask).all()
    with open_run([out / "hits.cxi"], InputOptions()) as saved:
        assert not [note for note in saved.notes if "not read" in note]


@pytest.mark.parametrize("search", [("--radius", 20, 100), ("--resolution", 30, 4)])
def test_the_range_of_the_search_hides_nothing_from_integration(tmp_path, search):
    frames, given = mixed_frames(8), np.zeros((SIDE, SIDE), np.uint8)
    given[:3], frames[:, 250, 5] = 1, 65535
    np.save(tmp_path / "given.npy", given)
    run, out = write_run(tmp_path / "run.h5", frames), tmp_path / "out"
    options = "--geom", geometry(tmp_path / "run.geom"), "--mask", tmp_path / "given.npy", "--save-hits"
    assert command("find", run, "-o", out, *options, *search) == 0
    assert 0 < read(out / "peaks.h5", f"{PEAKS}/nPeaks")[0] < 30
    for file, name in ("mask.h5", MASK), ("hits.cxi", MASK), ("hits.nxs", "entry/instrument/detector/pixel_mask"):
        assert (read(out / file, name) == given | (frames[0] == 65535)).all()


def test_hot_pixels_under_a_learned_background_are_in_the_mask(tmp_path):
    frames = mixed_frames() + np.random.default_rng(1).integers(0, 30, (SIDE, SIDE), np.uint16)
    frames[:, 40, 50] += 900
    assert command("find", write_run(tmp_path / "run.h5", frames), "-o", tmp_path / "out") == 0
    assert summary_of(tmp_path / "out")["learned"][0]["blocks_with_background"]
    assert read(tmp_path / "out/mask.h5", MASK)[40, 50]


def test_a_pixel_that_one_block_of_many_learned_is_not_masked():
    blocks = [
        Learned((4, 4), 1, 0, False, np.array([3, *[5] * (number == 7), *[9] * (number > 190)]))
        for number in range(200)
    ]
    maps = LearnedMaps()
    for learned in blocks:
        maps.learn(learned)
    assert maps.fixed_pixels[4, 4].tolist() == [3, 9]


def test_a_users_own_mask_in_the_folder_is_left_alone(tmp_path):
    with h5py.File(tmp_path / "mask.h5", "w") as file:
        file["data/data"] = np.ones((SIDE, SIDE), np.uint8)
    run = write_run(tmp_path / "run.h5", mixed_frames(4))
    for _ in range(2):
        assert command("find", run, "-o", tmp_path, "--overwrite") == 0
        assert summary_of(tmp_path)["masks"][0]["file"] == "mask_2.h5"
    assert read(tmp_path / "mask.h5", "data/data").all()


def test_the_powder_pattern_and_the_profiles_follow_the_decisions(tmp_path):
    rng, water = np.random.default_rng(2), 2 + 6 * np.exp(-0.5 * ((RADII - 90) / 20) ** 2)
    frames = np.array([expose(rng, protein(rng) if hit else (), level=water + 4 * hit) for hit in [1, 0] * 20])
    frames[:, 100, 100] = 60000
    run, out = write_run(tmp_path / "run.h5", frames), tmp_path / "out"
    assert command("find", run, "-o", out, "--geom", geometry(tmp_path / "run.geom")) == 0
    with h5py.File(out / "powder.h5") as file:
        assert file[DATA][:].sum() == sum(int(row["n_peaks"]) for row in rows_of(out) if row["decision"] == "hit")
        radius, per_angstrom, hits, blanks = (
            file["entry_1/radial_1"][name][20:230] for name in ("radius", "per_angstrom", "hits", "blanks")
        )
    np.testing.assert_allclose(blanks, 2 + 6 * np.exp(-0.5 * ((radius - 90) / 20) ** 2), atol=0.7)
    assert np.median(hits - blanks) == pytest.approx(4, abs=0.3)
    np.testing.assert_allclose(per_angstrom, 2 * np.sin(np.arctan(radius / DISTANCE) / 2) / WAVELENGTH)
    assert command("decide", out, "-o", tmp_path / "none", "--min-peaks", 99) == 0
    assert not read(tmp_path / "none/powder.h5", DATA).any()
    assert np.nanmedian(read(tmp_path / "none/powder.h5", "entry_1/radial_1/blanks")[20:230] - blanks) == pytest.approx(
        2, abs=0.3
    )


@pytest.mark.parametrize("virtual", [False, True])
@pytest.mark.parametrize(
    "storage",
    [hdf5plugin.Bitshuffle(nelems=512), hdf5plugin.LZ4(), {"compression": 9}, {"compression": 9, "shuffle": True}],
    ids=["bitshuffle", "lz4", "gzip", "shuffled"],
)
def test_the_inputs_chunks_are_saved_as_they_are(tmp_path, storage, virtual):
    frames = mixed_frames(8)
    run = stored = write_run(tmp_path / "run.h5", frames, chunks=(1, SIDE, SIDE), **storage)
    if virtual:
        layout = h5py.VirtualLayout(frames.shape, frames.dtype)
        layout[:] = h5py.VirtualSource(stored, DATA, frames.shape)
        with h5py.File(run := tmp_path / "master.h5", "w") as file:
            file.create_virtual_dataset(DATA, layout)
    assert command("find", run, "-o", tmp_path / "out", "--save-hits") == 0
    assert command("decide", tmp_path / "out", "-o", tmp_path / "plain", "--save-hits", "--deflate") == 0
    with (
        h5py.File(stored) as source,
        h5py.File(tmp_path / "out/hits.cxi") as saved,
        h5py.File(tmp_path / "plain/hits.cxi") as plain,
    ):
        rows = saved["entry_1/origin_1/frame"][:]
        assert saved[DATA].id.read_direct_chunk((0, 0, 0)) == source[DATA].id.read_direct_chunk((rows[0], 0, 0))
        assert (saved[DATA][:] == frames[rows]).all() and (plain[DATA][:] == frames[rows]).all()
        assert plain[DATA].compression == "gzip"


def test_the_nexus_file_links_to_the_pixels_and_states_the_geometry(tmp_path):
    frames, energies = mixed_frames(8), np.arange(8) * 10.0 + 9000
    run = write_run(tmp_path / "run.cxi", frames, {"LCLS/photon_energy_eV": energies})
    geom = geometry(tmp_path / "run.geom", wavelength="photon_energy = /LCLS/photon_energy_eV")
    assert command("find", run, "-o", tmp_path / "out", "--geom", geom, "--save-hits") == 0
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    rows = read(moved / "hits.cxi", "entry_1/origin_1/frame")
    assert (moved / "hits.nxs").stat().st_size < 40_000
    with h5py.File(moved / "hits.nxs") as file:
        assert file["entry/definition"][()] == b"NXmx"
        assert (file["entry/data/data"][:] == frames[rows]).all()
        np.testing.assert_allclose(file["entry/instrument/beam/incident_wavelength"], 12398.42 / energies[rows])
        link, corner = file["entry/instrument/detector/module_0000/fast_pixel_direction"].attrs["depends_on"], 0
        while link != ".":
            corner += file[link][()] * file[link].attrs["vector"] + file[link].attrs["offset"]
            link = file[link].attrs["depends_on"]
    np.testing.assert_allclose(corner / PIXEL, [*(-BEAM[::-1] - 0.5), DISTANCE])
    with open_run([moved / "hits.nxs"], InputOptions()) as again:
        assert again.read(0).scattering == pytest.approx((12398.42 / 9000, DISTANCE))


def test_a_multi_panel_cbf_is_placed_by_its_header(real_data):
    """The places are those that DIALS 3.26 gives, in millimetres."""
    with open_run([real_data / "frames/idx-20130301060858401.cbf"], InputOptions()) as run:
        frame = run.read(0)
    assert len(frame.detector.panels) == 64
    assert frame.scattering == pytest.approx((1.272607, 130.10663 / 0.10992))
    corners = [np.multiply(frame.detector.panels[number].corner, 0.10992) for number in (0, 21, 63)]
    np.testing.assert_allclose(corners, [(-49.1884, 3.3423), (40.4518, -72.795), (-61.4429, 26.0556)], atol=1e-3)
    assert "must be replaced" not in frame.crystfel_geometry()


@pytest.fixture(scope="module")
def spotted(tmp_path_factory):
    """Six faint spots, and six wide and bright ones."""
    rng, folder = np.random.default_rng(3), tmp_path_factory.mktemp("spotted")
    places = protein(rng, 12)
    frame = expose(rng, places[:6], 45, 1.5, 0.5) + expose(rng, places[6:], np.arange(6) * 400 + 2000, 1.5, 1.1)
    assert command("find", write_run(folder / "run.h5", [frame]), "-o", folder / "all") == 0
    return folder


@pytest.mark.parametrize(
    ("option", "count"),
    [(("--min-snr", 40), 6), (("--min-pixels", 12), 6), (("--max-peaks", 2), 2), (("--min-snr", 1e6), 0)],
)
def test_the_users_limits_shorten_the_list_and_change_no_decision(spotted, tmp_path, option, count):
    everything = read(spotted / "all/peaks.h5", f"{PEAKS}/peakSNR")[0]
    assert command("find", spotted / "run.h5", "-o", tmp_path / "found", "--save-hits", *option) == 0
    assert (
        command("decide", spotted / "all", "-o", tmp_path / "decided", "--save-hits", "--min-peaks", 10, *option) == 0
    )
    for folder in tmp_path / "found", tmp_path / "decided":
        assert [(row["decision"], row["n_peaks"]) for row in rows_of(folder)] == [("hit", str(count))]
        for name in "peaks.h5", "hits.cxi":
            assert sorted(read(folder / name, f"{PEAKS}/peakSNR")[0, :count]) == sorted(everything)[12 - count :]
    assert command("decide", tmp_path / "found", "-o", tmp_path / "back", option[0], 0) == 0
    assert read(tmp_path / "back/peaks.h5", f"{PEAKS}/peakSNR")[0].tolist() == everything.tolist()


def test_show_puts_its_labels_beside_the_frame(spotted, tmp_path):
    from PIL import Image

    assert main(["show", str(spotted / "all"), "0", "-o", str(tmp_path / "a.png"), "--size", "900"]) == 0
    picture = np.array(Image.open(tmp_path / "a.png"))
    assert picture.shape[1] == 900
    assert not (picture[25:825, 50:850] == 255).all(axis=2).any()  # a label's ground is white, and no shade is
    assert (picture[:25] != 255).any()


def test_saved_raw_frames_keep_their_pixels_and_calibration_beside_their_photons(tmp_path):
    pedestals, gains = calibration_for((512, 1024))
    raw = encode(photon_run(4, (512, 1024), {0, 2}), pedestals, gains * KEV)
    for name, values in {"run": raw, "pedestal": pedestals, "gains": gains}.items():
        np.save(tmp_path / f"{name}.npy", values)
    calibration = "--pedestal", tmp_path / "pedestal.npy", "--gain-map", tmp_path / "gains.npy"
    options = "-o", tmp_path / "out", "--save-hits", "--photon-energy", 1000 * KEV
    assert command("find", tmp_path / "run.npy", *calibration, *options) == 0
    with h5py.File(tmp_path / "out/hits.cxi") as file:
        rows, saved = file["entry_1/origin_1/frame"][:], file["entry_1/raw_1"]
        assert {0, 2} <= set(rows)
        assert (saved["data"][:] == raw[rows]).all()
        assert (saved["calibration"][:] == 0).all() and len(saved["pedestals"]) == 1
        conversion = Conversion.of(saved["pedestals"][0], saved["adu_per_photon"][0])
        np.testing.assert_array_equal(
            file[DATA][0], Frame(raw[0], Detector.plain((512, 1024))).as_raw(conversion).pixels
        )
    assert np.nanmean(read(tmp_path / "out/powder.h5", "entry_1/radial_1/blanks")) == pytest.approx(
        photon_run(2, (512, 1024), ()).mean(), abs=0.1
    )


def test_a_shot_without_a_shift_does_not_move_the_nexus_detector(tmp_path):
    run = write_run(tmp_path / "run.h5", mixed_frames(12), {"shift": [1.0] * 4 + [np.nan] + [1.0] * 7})
    geom = geometry(tmp_path / "run.geom", wavelength=f"wavelength = {WAVELENGTH} A\ndetector_shift_x = /shift mm")
    assert command("find", run, "--geom", geom, "-o", tmp_path / "out", "--save-hits") == 0
    centre = read(tmp_path / "out/hits.nxs", "entry/instrument/detector/beam_center_x")
    assert centre == pytest.approx(BEAM[1] + 0.5 - 1e-3 / PIXEL)


def test_the_user_is_told_when_the_hits_fill_several_files(tmp_path, capsys):
    frames, packed = mixed_frames(4), {"chunks": (1, SIDE, SIDE), "compression": "gzip"}
    runs = write_run(tmp_path / "a.h5", frames), write_run(tmp_path / "b.h5", frames, **packed)
    assert main(["find", *map(str, runs), "-o", str(tmp_path / "out"), "--save-hits"]) == 0
    assert "index each of hits.cxi, hits_2.cxi" in capsys.readouterr().err
