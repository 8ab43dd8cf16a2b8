"""A frame is a miss only if it looks like the run's own blanks."""

import numpy as np
import pytest
from scenes import STANDS_OUT, judge, scattered, spots
from trials import blocks, crystal, expose, kept

from mpfast import HitFinder
from mpfast.pipeline.decide.blanks import evidence_limit


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def faint(rng, count):
    """Spots of about 9 sigma, too faint to be strong."""
    return crystal(rng, count, photons=70)


def peaks_of(rng, counts):
    return rng.uniform(0.05, 1, counts.sum()), np.repeat(np.arange(len(counts)), counts)


@pytest.mark.parametrize("rate", [0.5, 2, 8])
@pytest.mark.parametrize("crystals", [0, 2000])
def test_the_limit_keeps_two_blanks_in_a_hundred_however_many_weak_crystals_hide_among_them(rng, rate, crystals):
    counts = np.append(rng.poisson(rate, 4000), rng.poisson(rate + 4 + 3 * np.sqrt(rate), crystals))
    weights, frame = peaks_of(rng, counts)
    limit = evidence_limit(weights, frame, np.ones(len(counts), bool))
    assert 0.008 < np.mean(np.bincount(frame, weights, len(counts))[:4000] > limit) < 0.035


@pytest.mark.parametrize("count", [3, 5])
def test_a_few_faint_spots_keep_a_frame_among_clean_blanks(rng, count):
    results = judge(expose(rng, [faint(rng, count * (index % 3 == 0)) for index in range(45)]))
    assert kept(results).tolist() == [True, False, False] * 15
    assert all(result.evidence > result.evidence_limit and STANDS_OUT in result.reason for result in results[::3])


def test_as_many_spikes_do_not_stand_out_where_every_blank_has_some(rng):
    results = judge(expose(rng, [blocks(scattered(rng, min(rng.poisson(2), 5)), 60) for _ in range(100)]))
    assert kept(results).mean() <= 0.06


def test_a_small_cell_in_every_frame_is_not_taken_for_cosmic_rays(rng):
    counts = rng.poisson(2.5, 100).clip(max=5)
    assert kept(judge(expose(rng, [crystal(rng, count, photons=100, sigma=0.45) for count in counts])))[
        counts > 2
    ].all()


def test_a_small_cell_that_returns_makes_no_place_busy(rng):
    few = spots([(30, 30), (160, 190)], 150, 0.45)
    assert kept(judge(expose(rng, [few * (index % 20 == 3) for index in range(120)])))[3::20].all()


def test_a_stream_keeps_them_too(rng):
    frames = expose(rng, [faint(rng, 4 * (index % 3 == 0)) for index in range(63)])
    assert kept(list(HitFinder().stream(frames))[33:]).tolist() == [True, False, False] * 10


def test_a_lone_peak_keeps_no_frame_however_bright(rng):
    assert not kept(judge(expose(rng, [blocks(scattered(rng, int(index == 7)), 5000) for index in range(120)]))).any()


def test_a_feature_that_every_blank_has_just_once_excuses_no_others(rng):
    """Were it a chance event, three in a frame would be nothing unusual."""
    results = judge(expose(rng, [blocks(scattered(rng, 3 if index == 9 else 1), 60) for index in range(80)]))
    assert results[9].kept
    assert kept(results).sum() <= 3


def test_the_weakest_crystals_of_a_crowded_run_are_not_taken_for_its_blanks(rng):
    assert kept(judge(expose(rng, [faint(rng, 25 if index % 12 else 4) for index in range(60)]))).all()


def test_a_resting_crystal_with_a_few_faint_spots_is_not_taken_for_the_blanks(rng):
    corners = [(30, 30), (30, 190), (160, 30), (160, 190)]
    assert kept(judge(expose(rng, [spots(corners, 90)] * 40))).all()


def test_the_blanks_never_raise_the_margin(rng):
    images = [blocks(scattered(rng, rng.poisson(5)), 300, (1, 3)) for _ in range(60)]
    images[3] = crystal(rng, 6, photons=70)
    result = judge(expose(rng, images))[3]
    assert result.kept and result.evidence < result.evidence_limit


def test_a_faint_crystal_that_stays_a_while_makes_no_place_busy(rng):
    """It has too few spots to be known as a resting one."""
    few = spots([(30, 30), (160, 190)], 500, 3.5)
    assert kept(judge(expose(rng, [few * (20 <= index < 26) for index in range(200)])))[20:26].all()
