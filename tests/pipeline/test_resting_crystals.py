"""A crystal that stays in the beam is not taken for a fault of the detector or the beamline."""

import h5py
import numpy as np
import pytest
from scenes import SHAPE, decisions, distances, judge, scattered, spots
from trials import blocks, cosmic_rays, crystal, expose, kept

from mpfast import HitFinder
from mpfast.job import find_hits


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def around_the_beam(count, radius):
    angles = np.arange(count) * 2 * np.pi / count
    return np.divide(SHAPE, 2) + radius * np.column_stack([np.sin(angles), np.cos(angles)])


def test_cosmic_rays_do_not_erase_a_resting_crystal(rng):
    resting = crystal(rng, 40)
    assert set(decisions(judge(expose(rng, [resting + cosmic_rays(rng) for _ in range(40)])))) == {"hit"}


def test_passing_crystals_do_not_erase_a_resting_one(rng):
    resting = crystal(rng, 40)
    images = [resting + (crystal(rng) if index in (5, 17, 31) else 0) for index in range(40)]
    assert set(decisions(judge(expose(rng, images)))) == {"hit"}


@pytest.mark.parametrize("stay", [range(10, 20), range(10, 45)])
def test_sharp_spots_that_come_and_go_together_are_not_hot_pixels(rng, stay):
    visitor, hot = spots(scattered(rng).round(), sigma=0.25), blocks(scattered(rng))
    results = judge(expose(rng, [hot + visitor * (index in stay) for index in range(60)]))
    assert decisions(results) == ["hit" if index in stay else "miss" for index in range(60)]


def test_narrow_spots_among_those_of_a_resting_crystal_are_not_hot_clusters(rng):
    wide, narrow = np.split(scattered(rng, 14), 2)
    assert set(decisions(judge(expose(rng, [spots(wide) + blocks(narrow, 100, (2, 2))] * 24)))) == {"hit"}


def test_the_sharpest_spots_of_a_resting_crystal_are_measured_in_a_long_run(rng):
    """Pixels that are set aside before the search cannot return when they prove to leave with the crystal."""
    wide, sharp = np.split(scattered(rng, 24).round(), 2)
    resting = spots(wide) + spots(sharp[::2], sigma=0.25) + blocks(sharp[1::2])
    results = judge(expose(rng, [resting * (index not in range(42, 56)) for index in range(100)]))
    assert distances(sharp, results[0].peaks).max() < 1


def test_a_few_spots_that_stay_near_the_beam_are_the_beamlines(rng):
    parasitic = spots(around_the_beam(5, 28))
    results = judge(expose(rng, [parasitic + crystal(rng) * (index % 4 == 1) for index in range(24)]))
    assert decisions(results) == ["miss", "hit", "miss", "miss"] * 6


def test_early_in_a_stream_they_keep_their_frames_and_make_no_hits(rng):
    parasitic = spots(around_the_beam(8, 28))
    frames = expose(rng, [parasitic + spots(scattered(rng)[:3]) + crystal(rng) * (n % 4 == 1) for n in range(56)])
    results = list(HitFinder(backend="cpu").stream(frames))[32:]
    assert decisions(results) == ["unjudged", "hit", "unjudged", "unjudged"] * 6
    assert "recurring spots" in results[0].reason
    assert len(results[0].peaks) >= 10


@pytest.mark.parametrize(("near", "far"), [(12, 0), (6, 6)])
def test_spots_too_many_or_too_far_out_for_the_beamline_are_a_crystals(rng, near, far):
    resting = spots([*around_the_beam(near, 30), *(around_the_beam(far, 75) if far else [])])
    assert set(decisions(judge(expose(rng, [resting] * 24)))) == {"hit"}


@pytest.mark.parametrize("copies", [10, 100])
def test_copies_of_a_frame_do_not_make_its_sharp_spots_hot_pixels(rng, copies):
    (frame,) = expose(rng, [spots(scattered(rng).round(), sigma=0.25)])
    assert kept(judge([frame] * copies)).all()


def masked(tmp_path, frames):
    np.save(tmp_path / "run.npy", frames)
    find_hits([tmp_path / "run.npy"], tmp_path / "out", workers=1)
    with h5py.File(tmp_path / "out/mask.h5") as file:
        return file["entry_1/data_1/mask"][:] == 1


def test_a_crystal_that_a_scan_returns_to_is_no_memory_cell(rng):
    """The crystal's spots are single pixels. Unlike a memory cell's hot pixels, they stop coming back."""
    visitor = blocks(scattered(rng, 14))
    results = judge(expose(rng, [visitor * (index in range(3, 80, 16)) for index in range(140)]))
    assert decisions(results)[3:80:16] == ["hit"] * 5


@pytest.mark.parametrize("others", [0, 1], ids=["among blanks", "among crystals"])
def test_a_crystal_that_returns_all_through_the_run_has_too_many_wide_spots_for_a_memory_cell(rng, others):
    sharp, wide = np.split(scattered(rng, 16), 2)
    visitor = blocks(sharp) + spots(wide, sigma=0.4)
    results = judge(expose(rng, [visitor if index % 12 == 3 else crystal(rng) * others for index in range(60)]))
    assert distances(sharp.astype(int), results[3].peaks).max() < 1


def test_reflections_that_a_sweep_passes_through_are_listed_and_not_masked(rng, tmp_path):
    """Each is lit in five frames of its own, and every third falls on one pixel."""
    positions, starts = scattered(rng, 30).round(), np.arange(30) % 15 - 2
    positions[np.arange(30) % 3 > 0] += 0.4
    lit = [positions[(starts <= index) & (index < starts + 5)] for index in range(15)]
    frames = expose(rng, [spots(own, sigma=0.22) for own in lit])
    assert all(distances(own, result.peaks).max() < 1 for own, result in zip(lit, judge(frames), strict=True))
    assert not masked(tmp_path, frames).any()


def test_a_sharp_reflection_that_comes_and_goes_among_crystals_is_no_hot_cluster(rng):
    (place,) = scattered(rng, 1).round()
    frames = expose(rng, [crystal(rng) + blocks(place, 90, (1, 2)) * (index % 2) for index in range(16)])
    assert all(distances(place, result.peaks) < 1.5 for result in judge(frames)[1::2])


@pytest.mark.parametrize("reflection", [spots, blocks], ids=["wide", "sharp"])
def test_a_low_order_reflection_that_the_blanks_lack_is_listed_and_not_masked(rng, tmp_path, reflection):
    (place,) = around_the_beam(1, 28)
    frames = expose(rng, [(crystal(rng) + reflection(place)) * (index % 5 > 0) for index in range(30)])
    assert distances(place, judge(frames)[1].peaks) < 1
    assert not masked(tmp_path, frames).any()


@pytest.mark.parametrize("with_blanks", [False, True])
def test_a_spot_near_the_beam_is_masked_for_good_only_if_blanks_show_it(rng, tmp_path, with_blanks):
    (place,) = around_the_beam(1, 28)
    frames = expose(rng, [spots(place) + crystal(rng) * (index % 2 or not with_blanks) for index in range(24)])
    assert masked(tmp_path, frames)[tuple(place.astype(int))] == with_blanks


def test_a_reflection_that_waxes_and_wanes_through_a_whole_sweep_is_no_hot_cluster(rng):
    (place,) = scattered(rng, 1).round()
    frames = expose(rng, [crystal(rng) + blocks(place, 60 * 1.2**index, (1, 2)) for index in range(15)])
    assert np.mean([distances(place, result.peaks) < 1.5 for result in judge(frames)]) > 0.9


def test_sharp_spots_that_fall_on_one_pixel_by_chance_are_listed(rng):
    """The low orders of many crystals crowd a small area."""
    crowded = rng.integers(20, 32, (200, 1, 2))
    results = judge(
        expose(rng, [blocks(own) + spots(scattered(rng, 8, (140, 224)) + np.array([50, 0])) for own in crowded])
    )
    assert np.mean([distances(own, result.peaks) < 1 for own, result in zip(crowded, results, strict=True)]) > 0.98


def test_the_faint_spots_of_a_sharp_crystal_that_visits_are_not_masked(rng, tmp_path):
    """They come and go with the noise, and so do not switch in step with the bright ones."""
    bright, faint = np.split(scattered(rng, 24), 2)
    visitor = blocks(bright) + blocks(faint, 16)
    assert not masked(tmp_path, expose(rng, [visitor * (10 <= index < 70) for index in range(100)])).any()
