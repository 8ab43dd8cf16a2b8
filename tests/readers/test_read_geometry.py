import numpy as np
import pytest

from mpfast.errors import InputError
from mpfast.readers import InputOptions, load_detector, read_geometry

STACKED = "data = /x\ndim0 = %\ndim1 = ss\ndim2 = fs\n"


def panel(name, extra=""):
    limits = "min_ss = 0\nmax_ss = 39\nmin_fs = 0\nmax_fs = 71\n"
    lines = f"{limits}fs = -0.6x+.8y\nss = -x\ncorner_x = 5\ncorner_y = 6\n{extra}".splitlines()
    return "".join(f"{name}/{line}\n" for line in lines)


def invalid_with(**options):
    return load_detector((40, 72), InputOptions(**options)).invalid


def test_default_applies_only_to_later_panels(write_geom):
    path = write_geom("res = 1 ; p/res = 9", "res = 2\n" + panel("q") + "p/corner_x = 3")
    first, second = read_geometry(path).panels
    assert (first.numbers["res"], second.numbers["res"], first.corner) == (1, 2, (3, -20))
    assert (second.fs, second.ss) == ((-0.6, 0.8, 0), (-1, 0, 0))


@pytest.mark.parametrize(
    "line, metres",
    [
        ("clen = 95.3mm", 0.0953),
        ("clen = 0.1", 0.1),
        ("clen = /z", 0.002),
        ("clen = /z m", 2),
        ("photon_energy = 12.398 keV", 1e-10),
        ("photon_energy = 12398", 1e-10),
        ("wavelength = 1.3 A", 1.3e-10),
        ("electron_voltage = 200 kV", 2.508e-12),
    ],
)
def test_units(write_geom, line, metres):
    (quantity,) = read_geometry(write_geom(line)).quantities.values()
    assert quantity.resolve({"/z": 2}) == pytest.approx(metres, rel=1e-4, abs=0)


@pytest.mark.parametrize(
    "after, message",
    [
        ("p/corner_x = 1,5", "line 10: expected a number"),
        ("p/fs = 1.0", "line 10: expected a direction"),
        ("clen = 0,1", "line 10"),
        ("wavelength = 1.3", "then m or A"),
        ("just words", "line 10"),
        ("q/min_fs = 0", "panel q lacks"),
        ("flag_equal = 3", "applies to none"),
        ("bad_a/min_x = 3", "bad_a needs"),
        ("p/dim0 = fs\np/dim1 = ss", "ss once and then fs"),
    ],
)
def test_faults_are_named(write_geom, after, message):
    with pytest.raises(InputError, match=f"detector.geom.*{message}"):
        read_geometry(write_geom(after=after))


@pytest.mark.parametrize(
    "before, after, message",
    [
        ("data = /y", "", "no frames at /y .*detector.geom.*/x"),
        ("data = /x\ndim0 = ss\ndim1 = fs", "", "describe 2 axes"),
        (STACKED, "p/max_ss = 40", "panel p .* reaches ss 40"),
        (STACKED, panel("q"), "overlaps"),
        (STACKED + "mask = /m", "", "no dataset /m"),
    ],
)
def test_geometry_that_does_not_fit(write_geom, write_h5, stack, run_of, before, after, message):
    with pytest.raises(InputError, match=f"a.h5: .*{message}"):
        run_of(write_h5("a.h5", {"x": stack}), geometry=write_geom(before, after))


def test_regions_edges_and_uncovered_area(write_geom):
    regions = "bad_a/min_fs = 10\nbad_a/max_fs = 12\nbad_a/min_ss = 5\nbad_a/max_ss = 5\n"
    regions += "bad_b/min_x = 0\nbad_b/max_x = 3\nbad_b/min_y = -1\nbad_b/max_y = 1\np/max_fs = 69"
    expected = np.ones((40, 72), bool)
    expected[2:-2, 2:68] = False
    expected[5, 10:13] = expected[20, 37:39] = True
    np.testing.assert_array_equal(invalid_with(geometry=write_geom("mask_edge_pixels = 2", regions)), expected)
    assert invalid_with(geometry=write_geom(after="p/no_index = true")).all()


def test_flags_become_a_range_where_they_can(write_geom, write_h5, stack, run_of):
    path = write_h5("a.h5", {"x": stack})
    frame = run_of(path, geometry=write_geom(STACKED + "flag_equal = 65535\nflag_lessthan = 2")).read(0)
    assert (frame.detector.valid_range, frame.invalid) == ((2, 65534), None)
    frame = run_of(path, geometry=write_geom(STACKED + "flag_equal = 5\nflag_equal = 7\nmax_adu = 900")).read(0)
    assert frame.detector.valid_range[1] == np.inf  # max_adu marks saturation, and is no mask
    assert "p/max_adu = 900.0" in frame.crystfel_geometry()
    assert frame.pixels[frame.invalid].tolist() == [5, 7]


def test_good_and_bad_bits_of_static_and_per_frame_masks(write_geom, write_h5, stack, run_of):
    static, varying = np.full((40, 72), 3), np.zeros_like(stack)
    static[0, :4], varying[2, 9, 9] = (1, 2, 7, 11), 1
    write_h5("bad.h5", {"m": static})
    masks = "mask_file = bad.h5\nmask = /m\nmask_good = 0x3\nmask_bad = 4\nmask1_data = /v\nmask1_badbits = 1"
    run = run_of(write_h5("a.h5", {"x": stack, "v": varying}), geometry=write_geom(STACKED + masks))
    assert np.argwhere(run.read(0).detector.invalid).tolist() == [[0, 0], [0, 1], [0, 2]]
    assert [np.argwhere(run.read(n).invalid).tolist() for n in (1, 2)] == [[], [[9, 9]]]


def test_modules_are_readdressed_to_the_slab(tmp_path, write_geom, write_h5, stack, run_of, check):
    frames = stack.reshape(3, 2, 40, 72)
    head = "data = /x\ndim0 = %\ndim2 = ss\ndim3 = fs\nclen = /z\nphoton_energy = 9000\nadu_per_eV = 0.002\nres = 5000"
    tail = "bad_a/min_fs = 1\nbad_a/max_fs = 2\nbad_a/min_ss = 3\nbad_a/max_ss = 3\nbad_a/panel = b\ngroup_all = a,b"
    geometry = write_geom(head, tail, panel("b", "dim1 = 1") + panel("a", "dim1 = 0"))
    run = run_of(write_h5("a.h5", {"x": frames, "z": [100.0, 101, 102]}), geometry=geometry)
    check(run, frames)
    detector = run.read(0).detector
    assert np.argwhere(detector.invalid).tolist() == [[43, 1], [43, 2]]
    assert detector.gain == pytest.approx(18)
    assert run.read(2).values() == {"/z": 102}

    text = run.read(0).crystfel_geometry()
    assert {"b/min_ss = 40", "clen = /z mm", "group_all = a,b"} <= set(text.splitlines())
    assert "dim" not in text
    (tmp_path / "slab.geom").write_text(text)
    again = load_detector((80, 72), InputOptions(geometry=tmp_path / "slab.geom"))
    assert (again.panels, again.gain) == (detector.panels, detector.gain)
    np.testing.assert_array_equal(again.invalid, detector.invalid)


def test_panels_in_datasets_of_their_own(write_geom, write_h5, stack, run_of, check):
    geometry = write_geom(STACKED, panel=panel("a") + panel("b", "data = /y"))
    run = run_of(write_h5("a.h5", {"x": stack[:3], "y": stack[3:]}), geometry=geometry)
    check(run, np.concatenate([stack[:3], stack[3:]], axis=1))
    assert run.read(0).detector.panels[1].rows == range(40, 80)


def test_path_placeholders(tmp_path, write_geom, write_h5, stack, run_of, check):
    path = write_h5("a.h5", {"ev_2/x": stack[2:], "ev_1/x": stack[:2], "other/y": 1, "ev_2/z": 80.0, "ev_1/z": 70.0})
    geometry = write_geom(STACKED + "data = /%/x\nclen = /%/z")
    run = run_of(path, geometry=geometry)
    check(run, stack)
    assert run.origin(4).crystfel_event == "ev_2//2"
    assert run.read(4).values() == {"/event/z": 80}
    assert "clen = /event/z mm" in run.read(4).crystfel_geometry()
    (tmp_path / "a.lst").write_text(f"{path} ev_2//2\n{path} ev_3//0\n")
    check(run_of(tmp_path / "a.lst", geometry=geometry), [stack[4], "no event"])


@pytest.mark.parametrize("with_geometry", [False, True])
def test_radius_about_a_stated_beam_centre(write_geom, with_geometry):
    invalid = invalid_with(radius=(0.5, 1.2), beam_centre=(10, 50), geometry=write_geom() if with_geometry else None)
    assert np.argwhere(~invalid).tolist() == [[9, 50], [10, 49], [10, 51], [11, 50]]


def test_resolution_follows_braggs_law(write_geom):
    geometry = write_geom("wavelength = 1 A\nres = 1000\nclen = 4 mm\ncoffset = 0.006")
    # 1 angstrom is scattered by 60 degrees, and 2 angstrom by 28.96.
    radii = 10 * np.tan(np.radians([28.955, 60]))
    np.testing.assert_array_equal(invalid_with(geometry=geometry, resolution=(2, 1)), invalid_with(radius=(*radii,)))
    with pytest.raises(InputError, match="--resolution needs the distance and wavelength"):
        invalid_with(resolution=(2, 1))


@pytest.mark.parametrize("good", [0, 1])
def test_mask_polarity_follows_the_majority(tmp_path, write_h5, good):
    bad = np.eye(40, 72, dtype=bool)
    values = np.where(bad, 1 - good, good)
    np.save(tmp_path / "m.npy", values.astype(bool))
    for path in (tmp_path / "m.npy", write_h5("m.h5", {"data/data": values})):
        np.testing.assert_array_equal(invalid_with(mask=path), bad)


def test_unclear_masks_name_their_option(write_h5):
    half = np.tile([0, 1], (40, 36))
    path = write_h5("m.h5", {"a": half, "b": np.zeros((72, 40))})
    with pytest.raises(InputError, match=r"m\.h5: .*--mask-dataset"):
        invalid_with(mask=path)
    with pytest.raises(InputError, match=r"m\.h5: .*--mask-good"):
        invalid_with(mask=path, mask_dataset="a")
    with pytest.raises(InputError, match=r"m\.h5 has shape \(72, 40\)"):
        invalid_with(mask=path, mask_dataset="b")
    np.testing.assert_array_equal(invalid_with(mask=path, mask_dataset="a", mask_good="nonzero"), half == 0)


@pytest.mark.parametrize("option", [{"gain": 0}, {"radius": (5, 2)}, {"resolution": (-1, 2)}, {"mask_good": "zero"}])
def test_bad_options(option):
    with pytest.raises(InputError, match="--" + next(iter(option)).replace("_", "-")):
        InputOptions(**option)
