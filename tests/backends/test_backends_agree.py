"""Every backend equals the reference, bit for bit. To test another, add its name to `BACKENDS`."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from emulated_gpu import emulated_gpu
from numpy.testing import assert_array_equal, assert_equal

from mpfast import InputError
from mpfast.backends import open_backend
from mpfast.backends.cases import median_cases, search_cases
from mpfast.backends.interface import PHOTON_CONDITIONING, Conditioning, Conversion, Exposure, Search
from mpfast.backends.verify import compare_scans

BACKENDS = ["cpu", "hls-sim", "rtl-sim", "emulated-gpu", "gpu", "fpga"]

REFERENCE = open_backend("reference")
CASES = {case.name: case for case in search_cases()}
FAMILIES = sorted({name.split("/")[0] for name in CASES})


@pytest.fixture(scope="module", params=BACKENDS)
def name_of_backend(request):
    return request.param


@pytest.fixture(scope="module")
def backend(name_of_backend):
    return opened(name_of_backend, 1)


@pytest.fixture(scope="module")
def threaded(name_of_backend):
    return opened(name_of_backend, 3)


def opened(name, threads):
    try:
        backend = emulated_gpu(threads) if name == "emulated-gpu" else open_backend(name, threads)
    except InputError as error:
        if name not in ("gpu", "fpga"):
            raise
        pytest.skip(f"needs a device: {error}")
    return backend


def share_of(backend, cases):
    """Simulators are slow: they take every case in `test_search`, and a fifth of them in the other tests."""
    return list(cases)[:: 5 if backend.name.endswith("-sim") else 1]


@cache
def expected(name):
    return REFERENCE.search(*CASES[name][1:])


def assert_same_lists(lists, wanted, name):
    for index, (points, right) in enumerate(zip(lists, wanted, strict=True)):
        assert_array_equal(points.records, right.records, f"{name}, frame {index}", strict=True)
        assert (points.found, points.overflow) == (right.found, right.overflow), f"{name}, frame {index}"


def test_the_cases_have_key_points_unless_they_say_so():
    has_points = {name: any(points.found for points in expected(name)) for name in CASES}
    assert [name for name in CASES if has_points[name] == name.startswith("empty/")] == []


def test_the_cases_have_their_own_names_and_follow_the_seed():
    again = list(search_cases())
    assert [case.name for case in again] == list(CASES)
    assert all(case.frames[0].pixels.tobytes() == CASES[case.name].frames[0].pixels.tobytes() for case in again)
    assert not np.array_equal(next(search_cases(1)).frames[0].pixels, again[0].frames[0].pixels)


@pytest.mark.parametrize(("rule", "border"), [("paper", 3), ("adaptive", 0)])
def test_the_cases_put_a_key_point_at_every_position(rule, border):
    name = f"position/peak-200/{rule}"
    seen = np.zeros(CASES[name].frames[0].pixels.shape, bool)
    for points in expected(name):
        seen[tuple(points.records.T)] = True
    assert seen[border : len(seen) - border, border : seen.shape[1] - border].all()


@pytest.mark.parametrize("family", FAMILIES)
def test_search(backend, family):
    for name in CASES:
        if name.startswith(f"{family}/"):
            assert_same_lists(backend.search(*CASES[name][1:]), expected(name), name)


def test_search_with_another_seed(backend):
    for name, *arguments in share_of(backend, search_cases(seed=1)):
        assert_same_lists(backend.search(*arguments), REFERENCE.search(*arguments), name)


def test_search_with_threads(threaded):
    for name, *arguments in share_of(threaded, CASES.values()):
        assert_same_lists(threaded.search(*arguments), expected(name), name)


def test_search_leaves_its_input_alone_and_reads_nothing_beside_it(backend):
    for name, frames, search, capacity in share_of(backend, CASES.values()):
        pixels = frames[0].pixels
        store = np.random.default_rng(0).integers(0, 2, (3, *pixels.shape)).astype(pixels.dtype) * 100
        store[1] = pixels
        before = store.tobytes()
        assert_same_lists(
            backend.search([frames[0]._replace(stored=store[1])], search, capacity), expected(name)[:1], name
        )
        assert store.tobytes() == before, name


@pytest.mark.parametrize("family", FAMILIES)
def test_condition(backend, family):
    for name, frames, search, _ in CASES.values():
        if name.startswith(family) and search.rule == "paper":
            for frame in frames:
                wanted = REFERENCE.condition(frame, search.conditioning)
                assert_array_equal(backend.condition(frame, search.conditioning), wanted, name, strict=True)


@pytest.mark.parametrize("rule", ["paper", "adaptive"])
@pytest.mark.parametrize("capacity", [0, 1, 11, 12, 13])
def test_overflow_keeps_the_true_count_and_the_first_records(backend, rule, capacity):
    _, frames, search, _ = CASES[f"overflow/capacity-{capacity}/{rule}"]
    points = backend.search(frames, search, capacity)[1]
    assert (points.found, points.overflow) == (12, capacity < 12)
    assert_array_equal(points.records, np.argwhere(frames[1].pixels)[:capacity])


@pytest.mark.parametrize("rule", ["paper", "adaptive"])
def test_keypoints_gives_the_full_list_after_an_overflow(backend, rule):
    busy = np.random.default_rng(0).integers(0, 1000, (400, 520), np.uint16)
    frames, search = [Exposure(0 * busy), Exposure(busy), Exposure(busy // 999 * 999)], Search(rule, 1)
    wanted = REFERENCE.search(frames, search, busy.size)
    assert wanted[1].found > 4096
    for records, right in zip(backend.keypoints(frames, search), wanted, strict=True):
        assert_array_equal(records, right.records, strict=True)


def test_median(backend, threaded):
    for name, frames in median_cases():
        before = np.array(frames)
        wanted = REFERENCE.median(frames)
        assert_array_equal(backend.median(frames), wanted, name, strict=True)
        assert_array_equal(threaded.median(frames), wanted, name, strict=True)
        assert_array_equal(frames, before, name)


@pytest.mark.parametrize(("name", "threads", "cause"), [("abacus", 1, "no backend 'abacus'"), ("cpu", 0, "threads")])
def test_refusals(name, threads, cause):
    with pytest.raises(InputError, match=cause):
        open_backend(name, threads)


@cache
def expected_scans(name):
    return REFERENCE.scan(CASES[name].frames, CASES[name].search)


@pytest.mark.parametrize("family", FAMILIES)
def test_scan(backend, family):
    names = [name for name in CASES if name.startswith(f"{family}/")]
    for name in names if family == "raw" else share_of(backend, names):
        _, frames, search, _ = CASES[name]
        for frame, scan, right in zip(frames, backend.scan(frames, search), expected_scans(name), strict=True):
            assert compare_scans(scan, right, frame) is None, name
        assert_equal(backend.make_thumbnail(frames[0], search), expected_scans(name)[0].thumbnail, name)


def test_a_difference_in_any_part_of_a_scan_is_named():
    name = "raw/codes/adaptive"
    frame, right = CASES[name].frames[0], expected_scans(name)[0]
    wrong = {
        "key points": right._replace(records=right.records[:-1]),
        "of patch 0": right._replace(patches=right.patches ^ 1),
        "no patches": right._replace(patches=None),
        "in the thumbnail": right._replace(thumbnail=right.thumbnail._replace(cells=right.thumbnail.cells ^ 1)),
        "steps": right._replace(thumbnail=right.thumbnail._replace(steps=0)),
    }
    for words, scan in wrong.items():
        assert words in compare_scans(scan, right, frame)


@pytest.mark.parametrize("background", ["none", "mask", "pedestal"])
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("dtype", "offset"), [("u2", 0), ("i4", 0), ("f8", 3000), ("f4", 3250), ("f4", 7250)])
def test_the_cpus_shortcuts_for_low_counts_change_nothing(dtype, offset, background, seed):
    """Frames of several bands, whose bright pixels send tiles, or whole bands, from 16 bits to 32 and back."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(17, 260), rng.choice([32, 64, 256, *rng.integers(33, 400, 5)])
    pixels = rng.poisson(rng.choice([0.2, 5, 100]), shape).astype(np.uint16)
    bright = rng.random(shape) < rng.choice([0.0002, 0.001, 0.0002, 0.02], (shape[0], 1), p=[0.4, 0.3, 0.28, 0.02])
    pixels[bright] = rng.choice([300, 1023, 1024, 8190, 8191, 40000, 65534], np.count_nonzero(bright))
    pixels[rng.integers(shape[0] - 4) :][:4, rng.integers(shape[1] - 8) :][:, :8] = 9000
    pixels[(rng.random(shape) < 0.01) | (rng.random(shape[1]) < 0.02)] = 65535
    plane = np.where(rng.random(shape) < 0.02, 65535, (rng.random(shape) < 0.001) * (background == "pedestal"))
    plane[rng.integers(shape[0]) :][:5] = 65535
    search = Search("adaptive", 20, 600, None if background == "none" else plane.astype("u2"), thumbnail_shift=seed % 4)
    frame = Exposure(pixels)
    if dtype != "u2":  # these are conditioned a band at a time
        frame = Exposure(pixels.astype(dtype), rng.random(shape) < 0.01 if seed % 2 else None)
        search = replace(search, conditioning=Conditioning(offset=offset, valid_range=(0, 65534)))
    (scan,), (wanted,) = (own.scan([frame], search) for own in (open_backend("cpu"), REFERENCE))
    assert len(wanted.records) and compare_scans(scan, wanted, frame) is None


@pytest.mark.parametrize("offset", [0, 4096, 4103, -3001, 2**22 - 1, -(2**22) + 1, -(2**30)])
@pytest.mark.parametrize("valid_range", [(-np.inf, np.inf), (-5, 900)])
def test_the_cpus_shortcut_for_ordinary_floats_changes_nothing(offset, valid_range):
    """Most stretches hold only halves, quarters and NaN of either sign. A few have a value that needs more care."""
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 4000, (100, 701)) / 4
    levels[rng.random(levels.shape) < 0.01] = np.nan
    levels[rng.random(levels.shape) < 0.01] = -np.nan
    unusual = [-0.75, -0.5, 65533.5, 65534.5, 65535, 1e6, -1e7, -3e7, 1e37, -1e37, np.inf, -np.inf] * 4
    levels.flat[rng.choice(levels.size, len(unusual))] = unusual
    frame = Exposure(((levels - offset) / 2).astype(np.float32))
    recipe = Conditioning(2.0, offset, tuple((limit - offset) / 2 for limit in valid_range))
    assert_array_equal(open_backend("cpu").condition(frame, recipe), REFERENCE.condition(frame, recipe))


@pytest.mark.parametrize("seed", range(30))
def test_the_cpus_shortcut_for_lone_bright_pixels_changes_nothing(seed):
    """Pixels and small clusters about the limits of 16-bit lanes, some with invalid neighbours that they stand for."""
    rng = np.random.default_rng(seed)
    shape, pedestal = (rng.integers(40, 200), rng.integers(200, 500)), rng.choice([0, 128, 500, 5000])
    pixels = pedestal + rng.poisson(rng.choice([1, 20]), shape)
    for row, column in rng.integers(0, shape, (25, 2)):
        cluster = pixels[row : row + rng.integers(1, 4), column : column + rng.integers(1, 4)]
        cluster += rng.choice([900, 1300, 1900, 2100, 2700, 3900, 3960, 4090, 8100])
        around = pixels[max(row - 1, 0) : row + 3, max(column - 1, 0) : column + 3]
        around[rng.random(around.shape) < rng.choice([0, 0.3])] = 65535
    background = rng.integers(0, 50, shape, np.uint16) if seed % 3 == 0 else None
    frame = Exposure(pixels.clip(max=65535).astype(np.uint16))
    search = Search("adaptive", 20, 600, background, Conditioning(valid_range=(0, 65534)))
    (scan,), (wanted,) = (own.scan([frame], search) for own in (open_backend("cpu"), REFERENCE))
    assert len(wanted.records) and compare_scans(scan, wanted, frame) is None


def test_the_cpu_converts_every_raw_value_as_the_reference_does():
    rng, raw = np.random.default_rng(0), np.arange(1 << 16, dtype=np.uint16).repeat(16).reshape(1024, 1024)
    pedestals, factors = rng.integers(0, 1 << 16, (2, 3, *raw.shape), np.uint16)
    factors[:, :, ::4], pedestals[:, :, ::8] = rng.choice([0, 1, 32768, 65535], (3, 1024, 256)), 65535
    frame = Exposure(raw, None, Conversion(pedestals, factors))
    assert_array_equal(*(own.condition(frame, PHOTON_CONDITIONING) for own in (open_backend("cpu"), REFERENCE)))
