"""Spots of any shape count, and what only resembles one does not."""

import numpy as np
import pytest
from scenes import SHAPE, distances, judge, make_run, scattered, spots
from scipy.ndimage import gaussian_filter
from trials import assert_sorted, blocks, cosmic_rays, crystal, expose, kept, simulated


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def among_blanks(rng, image, level=5.0):
    """The result for one frame of a run."""
    return judge(expose(rng, [0, 0, 0, image, 0, 0, 0, 0], level))[3]


def test_overloaded_spots_with_flat_tops_make_a_hit(rng):
    positions = scattered(rng, 14)
    frames = expose(rng, [0, 0, 0, np.minimum(spots(positions, 1e6, 1.5), 9000), 0, 0]).clip(max=4000)
    result = judge(frames)[3]
    assert result.decision == "hit"
    assert distances(positions, result.peaks).max() < 1.5


def test_hot_pixels_beside_a_gap_or_an_edge_are_no_broad_spots():
    """The thumbnail keeps these hot pixels, so they could pass for a crystal that rests in every frame."""
    run = make_run(120, level=0.1)
    run.frames[:, 99:110] = 65535
    run.frames[:, 98, 34::40] = 100
    for row in 30, 62, 150:
        run.frames[:, row, 2] = run.frames[:, row + 1, 3] = 500
    assert kept(judge(run.frames))[::4].mean() < 0.1


def test_a_row_of_spots_six_pixels_apart_is_not_a_streak(rng):
    """It even points at the beam."""
    positions = [(SHAPE[0] / 2, column) for column in range(132, 216, 6)]
    result = among_blanks(rng, spots(positions))
    assert result.decision == "hit"
    assert distances(positions, result.peaks).max() < 1


@pytest.mark.parametrize("sigma", [1.2, 1.8])
def test_spots_wider_than_those_of_the_other_crystals_make_a_hit(rng, sigma):
    run = make_run()
    run.frames[2] = expose(rng, [crystal(rng, 14, sigma=sigma)])[0]
    assert judge(run.frames)[2].decision == "hit"


def test_spots_too_wide_for_a_patch_are_found_in_the_thumbnail(rng):
    positions = scattered(rng, 14, step=36)
    result = among_blanks(rng, spots(positions, 700, 3.5))
    assert result.decision == "hit"
    assert distances(positions, result.peaks).max() < 3


@pytest.mark.parametrize("count", [3, 6, 9])
def test_the_few_strong_spots_of_a_small_cell_keep_the_frame(rng, count):
    result = among_blanks(rng, crystal(rng, count, photons=5000))
    assert result.kept
    assert result.strong_spots == count


def test_cosmic_rays_are_not_strong_spots(rng):
    results = judge(expose(rng, [cosmic_rays(rng, 4) for _ in range(8)]))
    assert {(result.decision, result.strong_spots) for result in results} == {("miss", 0)}


@pytest.mark.parametrize("sigma", [0.45, (0.4, 2.5)])
def test_a_few_thin_strong_spots_are_too_many_for_a_run_without_cosmic_rays(rng, sigma):
    assert among_blanks(rng, spots(scattered(rng, 5, step=44), 8000, sigma)).kept


def test_a_cluster_within_one_cell_of_the_thumbnail_is_not_a_strong_spot(rng):
    results = judge(expose(rng, [blocks(scattered(rng, 8), 80, (2, 2)) for _ in range(30)]))
    assert not any(result.strong_spots for result in results)


@pytest.mark.parametrize(("photons", "sigma"), [(800, 2.5), (8000, (0.4, 3.5))], ids=["wide", "long"])
def test_the_thumbnail_shows_that_a_spot_is_strong_where_its_patch_cannot(rng, photons, sigma):
    images = [spots(scattered(rng, 5, step=44), photons, sigma) for _ in range(8)]
    assert kept(judge(expose(rng, images))).all()


def test_a_few_overloads_whose_tops_are_flagged_keep_the_frame(rng):
    frames = expose(rng, [crystal(rng, 4, photons=1e5, sigma=1) for _ in range(8)], level=0.02)
    frames[frames > 1000] = 65535
    assert kept(judge(frames)).all()


def test_cosmic_rays_are_as_wide_as_the_detectors_point_spread(rng):
    frames = gaussian_filter(expose(rng, [cosmic_rays(rng, 3) for _ in range(12)], level=30) * 10.0, (0, 0.65, 0.65))
    assert not kept(judge(frames)).any()


def test_the_corners_of_bright_panels_are_not_spots(rng):
    panels = blocks([(20, 20), (20, 130), (110, 20), (110, 130)], 40, (56, 64))
    assert len(among_blanks(rng, panels).peaks) <= 1


def test_the_wide_pixels_of_a_seam_are_not_peaks(rng):
    seams = np.zeros(SHAPE)
    seams[32::32], seams[:, 32::32] = 20, 20
    assert len(among_blanks(rng, seams, level=20).peaks) <= 1


@pytest.mark.parametrize("words", ["streaked strong passing counting", "streaked few passing counting"])
def test_pink_beam_spots_are_not_jet_streaks(words):
    assert_sorted(simulated(words))


def test_a_spot_whose_top_is_flagged_is_listed_once(rng):
    """Its rim gives a key point on each side."""
    frames = expose(rng, [crystal(rng, 12, photons=4e4, sigma=1.2) for _ in range(4)])
    frames[frames > 1500] = 65535
    for peaks in (result.peaks for result in judge(frames)):
        assert np.sort(np.linalg.norm(peaks[:, None] - peaks, axis=2))[:, 1].min() >= 1.9
