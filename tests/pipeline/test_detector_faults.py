"""Faults of detectors and runs that have misled other hit finders."""

import numpy as np
import pytest
from scenes import SHAPE, Run, assert_decided, assert_right, decisions, distances, judge, make_run, scattered, spots

from mpfast import keypoints


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.mark.parametrize(
    ("dtype", "code"), [("u2", 65535), ("u4", 2**32 - 1), ("u4", 2**32 - 2), ("i4", -1), ("f4", np.nan)]
)
@pytest.mark.parametrize("level", [0.1, 300])
def test_gaps_and_flagged_pixels_make_no_peaks(rng, dtype, code, level):
    frames = make_run(8, hits=(), level=level).frames.astype(dtype)
    frames[:, 90:101], frames[:, :, 110:113] = code, code
    frames[rng.random(frames.shape) < 0.002] = code
    results = judge(frames)
    assert decisions(results) == ["miss"] * 8
    assert sum(len(result.peaks) for result in results) <= 4


@pytest.mark.parametrize("photons", [4e5, 3e6])
def test_a_peak_whose_centre_holds_the_gap_code_is_found(rng, photons):
    positions = scattered(rng).round()
    frame = np.minimum(rng.poisson(5 + spots(positions, photons, 0.8)), 65535).astype(np.uint16)
    assert (frame[tuple(positions.astype(int).T)] == 65535).all()
    assert_right(judge(frame), Run([frame], ["hit"], [positions]))


def test_uint32_does_not_wrap_around(rng):
    frame = rng.poisson(5, SHAPE).astype(np.uint32)
    frame[40, 50], frame[40, 100], frame[100, 50], frame[100, 100] = 70000, 65536 + 5, 2**32 - 2, 2**32 - 1
    (result,) = judge(frame)
    np.testing.assert_allclose(result.peaks, [(40, 50), (40, 100)], atol=0.01)
    np.testing.assert_allclose(result.intensities, [70000, 65541], rtol=0.001)


@pytest.mark.parametrize("level", [0.05, 5, 400])
@pytest.mark.parametrize(
    ("dtype", "gain", "offset"), [("f4", 1, 0), ("f4", 1e-6, 0), ("i4", 1000, -5000), ("u2", 27, 1200)]
)
def test_units_change_no_decision(rng, level, dtype, gain, offset):
    run = make_run(level=level, photons=100 + 60 * level**0.5)
    photons = run.frames + rng.normal(0, 0.15, run.frames.shape)
    units = photons * gain + offset
    assert_right(judge((units if dtype == "f4" else units.round()).astype(dtype)), run)


@pytest.mark.parametrize("rule", ["adaptive", "paper"])
def test_rows_and_columns_are_not_swapped(rng, rule):
    frame = rng.poisson(2 + spots((11, 58), shape=(40, 72))).astype(np.uint16)
    np.testing.assert_allclose(judge(frame, rule=rule)[0].peaks, [(11, 58)], atol=0.3)
    assert [11, 58] in keypoints(frame, rule).tolist()


@pytest.mark.parametrize("apart", [1, 2, 3])
@pytest.mark.parametrize("marked", ["by value", "by mask", "not at all"])
def test_a_peak_beside_a_dead_pixel_is_found(rng, apart, marked):
    positions = scattered(rng, 24).round()
    directions = np.array([(0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)] * 3)
    dead = np.zeros(SHAPE, bool)
    dead[tuple((positions + apart * directions).astype(int).T)] = True
    frame = rng.poisson(50 + spots(positions, 600)).astype(np.uint16)
    frame[dead] = {"by value": 65535, "by mask": 30000, "not at all": 0}[marked]
    assert_right(judge(frame, mask=dead if marked == "by mask" else None), Run([frame], ["hit"], [positions]))


@pytest.mark.parametrize("step", [10, 100, 3000])
@pytest.mark.parametrize("count", [1, 12])
def test_a_step_between_panels_makes_no_peaks(rng, step, count):
    frames = make_run(count, hits=()).frames
    for frame in frames:
        frame += np.kron(rng.integers(0, step, (3, 4), np.uint16), np.ones((64, 56), np.uint16))
    assert max(len(result.peaks) for result in judge(frames)) <= 1


@pytest.mark.parametrize("hits", [(), (3, 11, 12)])
@pytest.mark.parametrize("lit", [1, 0.5])
def test_200_hot_pixels_make_no_hits(rng, hits, lit):
    run = make_run(40, hits)
    hot = rng.choice(run.frames[0].size, 200, replace=False)
    heights = rng.poisson(10 ** rng.uniform(1.5, 4, 200), (40, 200)) * (rng.random((40, 200)) < lit)
    run.frames.reshape(40, -1)[:, hot] += heights.astype(np.uint16)
    assert_decided(judge(run.frames), run.labels)


@pytest.mark.parametrize("count", [3, 40, 140])
@pytest.mark.parametrize(("sigma", "photons"), [(0.5, 300), (1.0, 150), (1.0, 5000)])
def test_a_crystal_that_rests_for_the_whole_run_stays_a_hit(rng, count, sigma, photons):
    positions = scattered(rng)
    frames = rng.poisson(5 + spots(positions, photons, sigma), (count, *SHAPE)).astype(np.uint16)
    assert_right(judge(frames), Run(frames, ["hit"] * count, [positions] * count), within=1.5)


@pytest.mark.parametrize("sigma", [0.2, 0.8])
@pytest.mark.parametrize("rule", ["adaptive", "paper"])
def test_ten_copies_of_one_hit_are_all_hits(sigma, rule):
    assert decisions(judge([make_run(2, sigma=sigma).frames[1]] * 10, rule=rule)) == ["hit"] * 10


@pytest.mark.parametrize("level", [0.05, 5])
def test_a_gain_stated_ten_times_too_high_loses_no_hit(level):
    run = make_run(level=level, photons=40 + 14 * level, peaks=14)
    assert decisions(judge(run.frames * 7, gain=7)) == decisions(judge(run.frames * 7, gain=70)) == run.labels


def test_more_key_points_than_the_buffer_holds(rng):
    frame = rng.integers(0, 100, (300, 320), np.uint16)
    wanted = len(keypoints(frame, backend="reference"))
    (result,) = judge(frame, rule="paper", background_depth=0)
    assert len(result.peaks) == result.descriptor.sum() == wanted > 4096


def test_the_paper_rule_stays_exact_under_loud_noise(rng):
    frame = rng.normal(2000, 300, SHAPE).astype(np.uint16)
    assert len(judge(frame, rule="paper", background_depth=0)[0].peaks) == len(keypoints(frame))


@pytest.mark.parametrize("absent", [slice(None), slice(0, 20), slice(5, 7)])
def test_a_module_that_is_all_nan(absent):
    run = make_run()
    modules = run.frames.astype(np.float32).reshape(24, 4, 48, -1)
    modules[absent, 2] = np.nan
    assert decisions(judge(modules)) == run.labels


@pytest.mark.parametrize("rule", ["adaptive", "paper"])
@pytest.mark.parametrize("blanked", [[0], [5], [0, 5, 9, 14, 18, 23], list(range(24))])
@pytest.mark.parametrize("how", ["mask", "nan", "code"])
def test_a_frame_with_no_valid_pixel_is_unjudged(rule, blanked, how):
    run = make_run()
    frames = {"mask": np.ma.array(run.frames), "nan": run.frames / np.float32(3), "code": run.frames}[how]
    frames[blanked] = {"mask": np.ma.masked, "nan": np.nan, "code": 65535}[how]
    results = judge(frames, rule=rule, threshold=10 if how == "nan" else 30)
    assert decisions(results) == ["unjudged" if index in blanked else label for index, label in enumerate(run.labels)]
    result = results[blanked[0]]
    assert result.kept and np.isnan(result.score) and "too little valid area" in result.reason


def test_a_static_mask_that_leaves_nothing():
    assert set(decisions(judge(make_run(4).frames, mask=np.ones(SHAPE, bool)))) == {"unjudged"}


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 1), (5, 5), (19, 15)])
@pytest.mark.parametrize("rule", ["adaptive", "paper"])
def test_a_tiny_frame_is_unjudged(rng, shape, rule):
    assert decisions(judge(rng.poisson(5, (7, *shape)).astype(np.uint16), rule=rule)) == ["unjudged"] * 7


@pytest.mark.parametrize("level", [0, 0.002, 0.3, 5, 30000])
def test_a_run_with_no_hits(level):
    run = make_run(hits=(), level=level)
    assert_right(judge(run.frames), run)


@pytest.mark.parametrize("hits", [(), (0,), (0, 1)])
@pytest.mark.parametrize("count", [1, 2])
def test_a_run_of_one_or_two_frames(count, hits):
    run = make_run(count, hits)
    assert_right(judge(run.frames), run)


def test_a_run_of_nothing_but_hits():
    run = make_run(40, range(40), peaks=12)
    assert_right(judge(run.frames), run)


@pytest.mark.parametrize(("usual", "odd"), [(1, 1e4), (30, 1), (300, 1), (0, 1), (0, 1e-4)])
def test_a_hit_in_other_units_than_the_rest_of_the_run(rng, usual, odd):
    run = make_run(hits=(7,))
    frames = (run.frames + rng.normal(0, 0.2, run.frames.shape)).astype(np.float32)
    frames *= np.where(np.arange(24) == 7, odd, usual).astype(np.float32)[:, None, None]
    results = judge(frames)
    assert results[7].decision == "hit"
    assert distances(run.spots[7], results[7].peaks).max() < 1


def test_a_hit_that_falls_short_only_for_its_absent_modules_is_kept():
    run = make_run(12, hits=(5,), peaks=16)
    frames = run.frames.astype(np.float32)
    frames[[4, 5], 62:] = np.nan
    results = judge(frames)
    assert 4 < len(results[5].peaks) < 10 and "part of the frame is invalid" in results[5].reason
    assert decisions(results) == ["unjudged" if index == 5 else "miss" for index in range(12)]


def test_a_hit_whose_pedestal_has_sunk_below_zero_is_kept():
    frames = make_run(36, level=30.0, peaks=16, photons=300).frames.astype(np.float32)
    frames[32:34] -= 400
    assert decisions(judge(frames)[32:34]) == ["miss", "hit"]


@pytest.mark.parametrize("level", [0.0007, 0.05])
def test_photons_in_kev_are_not_peaks_though_rare_or_in_a_mostly_dark_run(rng, level):
    lit = np.arange(36) >= (0 if level < 0.01 else 25)
    photons = make_run(36, hits=(30,), level=level).frames * lit[:, None, None]
    results = judge(9.3 * (photons + rng.normal(0, 0.05, photons.shape)))
    assert [index for index, result in enumerate(results) if result.kept] == [30]


def test_counts_that_outgrow_16_bits_in_mid_run_are_calibrated_again():
    run = make_run(36, photons=8000)
    frames = run.frames.astype(np.int32)
    frames[32:34] += np.random.default_rng(0).poisson(1e5, (2, *SHAPE))
    assert decisions(judge(frames))[32:34] == ["miss", "hit"]


def test_a_frame_that_is_overexposed_is_kept():
    """A crystal's spots may be hidden where the frame is clipped."""
    frames = make_run(12, hits=()).frames
    frames[5] = 65534
    result = judge(frames)[5]
    assert result.kept and "beyond the range of 16 bits" in result.reason
