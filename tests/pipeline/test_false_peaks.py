"""The detector's own peaks keep no blanks, and hide no crystals."""

import numpy as np
import pytest
from scenes import SHAPE, decisions, distances, judge, scattered, spots
from trials import assert_sorted, blocks, crystal, expose, kept, simulated

from mpfast import HitFinder


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_faults_change_nothing(rng, faults):
    """`faults` has an image for each frame."""
    images = [fault + crystal(rng) * (index % 5 == 1) for index, fault in enumerate(faults)]
    assert decisions(judge(expose(rng, images))) == ["hit" if n % 5 == 1 else "miss" for n in range(len(faults))]


def spikes(rng, count, photons=60, corner=(0, 0), extent=SHAPE):
    return blocks(np.add(corner, rng.random((count, 2)) * extent), photons)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2)])
def test_a_dozen_hot_pixels_or_clusters_are_set_aside(rng, shape):
    """They are taken off the lists even if no frame is a blank, from which to learn a floor."""
    hot = scattered(rng, 12)
    assert_faults_change_nothing(rng, [blocks(hot, shape=shape)] * 24)
    results = judge(expose(rng, [blocks(hot, shape=shape) + crystal(rng) for _ in range(60)]))
    assert np.mean([distances(hot.astype(int), result.peaks) < 1 for result in results]) < 0.1


def test_hot_pixels_that_a_bright_crystal_hides_are_still_hot():
    assert_sorted(simulated("overloaded strong visiting counting hot-pixels", seed=1, frames=100))


def test_hot_pixels_that_return_with_their_memory_cell_are_set_aside(rng):
    assert_faults_change_nothing(rng, [blocks(scattered(rng, 15)) for _ in range(8)] * 8)


def test_a_noisy_module_keeps_no_blanks():
    assert_sorted(simulated("plain faint passing kev noisy-module"))


def test_spikes_that_every_blank_has_are_not_evidence(rng):
    results = judge(expose(rng, [spikes(rng, 12) for _ in range(40)]))
    assert kept(results).sum() <= 2


def test_a_noisy_module_does_not_excuse_sharp_spots_elsewhere(rng):
    images = [spikes(rng, 30, extent=(60, 60)) for _ in range(40)]
    positions = [(row, column) for row in (90, 120, 150, 175) for column in (30, 90, 150, 200)]
    images[7] = spikes(rng, 15, extent=(60, 60)) + blocks(positions, 60)
    assert decisions(judge(expose(rng, images))) == ["hit" if index == 7 else "miss" for index in range(40)]


def test_many_weak_spikes_do_not_excuse_a_few_strong_ones(rng):
    images = [spikes(rng, 40, photons=24) for _ in range(40)]
    images[7] = spikes(rng, 15, photons=24) + blocks(scattered(rng, 14), 500)
    assert judge(expose(rng, images))[7].decision == "hit"


@pytest.mark.parametrize(("frames", "sigma"), [(40, 0.25), (200, 0.2)])
def test_sharp_crystals_in_every_frame_do_not_set_the_floor(rng, frames, sigma):
    """Their spots have shoulders, though of the sharpest crystals a few show none by chance."""
    images = [crystal(rng, 12, sigma=sigma, photons=40) for _ in range(frames)]
    assert kept(judge(expose(rng, images, level=0.05))).all()


def noisy_and_plain(rng, weak):
    """A frame with 20 clear spots, and 75 weak peaks that `weak` draws. Returns both kinds' places, and the peaks."""
    clear, others = np.split(scattered(rng, 95, step=18), [20])
    (result,) = judge(expose(rng, [spots(clear, 800) + weak(others.round())]))
    return distances(clear, result.peaks) < 1, distances(others.round(), result.peaks) < 1


def test_noisy_pixels_are_left_off_a_crystals_peak_list(rng):
    clear, weak = noisy_and_plain(rng, lambda places: blocks(places, 19))
    assert clear.all()
    assert weak.sum() <= 2


def test_weak_spots_as_wide_as_the_clear_ones_stay_on_the_list(rng):
    clear, weak = noisy_and_plain(rng, lambda places: spots(places, 52))
    assert clear.all()
    assert weak.sum() >= 55


def test_hot_pixels_of_a_module_that_is_sometimes_missing_do_not_switch_like_a_crystal(rng):
    frames = expose(rng, [blocks(scattered(rng, 15, (96, 224)))] * 40).astype(np.float32)
    frames[10:22, :96] = np.nan
    assert not kept(judge(frames)).any()


def test_the_spikes_of_a_noisy_module_are_left_off_a_hits_list(rng):
    results = judge(expose(rng, [spikes(rng, 30, extent=(60, 60)) + crystal(rng) * (n == 7) for n in range(40)]))
    assert results[7].decision == "hit"
    assert len(results[7].peaks) <= 30


def test_crystals_whose_spots_are_single_pixels_do_not_set_the_floor_among_clean_blanks(rng):
    results = judge(expose(rng, [blocks(scattered(rng, 30 * (index % 2))) for index in range(40)]))
    assert min(result.score for result in results[1::2]) > 28


def test_a_stream_soon_learns_the_memory_cells_that_its_first_frames_were_too_few_for(rng):
    frames = expose(rng, [blocks(scattered(rng, 8)) for _ in range(12)] * 6)
    assert np.mean([len(result.peaks) for result in list(HitFinder().stream(frames))[48:]]) < 1
