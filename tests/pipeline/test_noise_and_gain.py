"""The noise is measured on any detector, and again when its gain changes."""

import numpy as np
import pytest
from scenes import SHAPE, decisions, judge, make_run, scattered, spots
from trials import assert_sorted, kept, simulated

from mpfast.simulation.hard import Traits, hard_run


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def in_kev(rng, frames):
    return (9.3 * frames + rng.normal(0, 0.8, frames.shape)).astype(np.float32)


@pytest.mark.parametrize("darks", [(0, 23), (0, 14)])
def test_two_dark_frames_change_no_decision(rng, darks):
    run = make_run(level=0.3)
    run.frames[list(darks)] = 0
    assert decisions(judge(in_kev(rng, run.frames))) == run.labels


@pytest.mark.parametrize("level", [0.003, 0.02])
def test_sparse_photons_in_kev_are_not_peaks(rng, level):
    run = make_run(level=level)
    frames = in_kev(rng, run.frames)
    assert decisions(judge(frames)) == run.labels
    assert judge(frames[0])[0].decision == "miss"


@pytest.mark.parametrize("pedestal", [0, -10, -20])
def test_a_single_frame_of_noise_clipped_at_zero_is_a_miss(rng, pedestal):
    frame = rng.normal(pedestal, 10, SHAPE).clip(min=0).round().astype(np.uint16)
    assert judge(frame)[0].decision == "miss"


def test_a_run_with_clipped_noise_keeps_no_blanks():
    assert_sorted(simulated("plain faint passing clipped-ccd"))


@pytest.mark.parametrize(("factor", "level"), [(1 / 9, 2.0), (9, 0.05)])
def test_weak_hits_and_blanks_are_told_apart_after_a_step_in_gain(rng, factor, level):
    run = make_run(36, level=level, peaks=16, photons=60)
    frames = in_kev(rng, run.frames)
    frames[30:] *= factor
    assert decisions(judge(frames)) == run.labels


def test_the_noise_is_measured_on_the_lit_frames_though_most_are_dark(rng):
    run = make_run(hits=[21], level=3.0)
    run.frames[:18] = 0
    frames = (9.3 * run.frames + rng.normal(0, 1.6, run.frames.shape)).astype(np.float32)
    assert decisions(judge(np.where(frames < 5.6, 0, frames)))[18:] == run.labels[18:]


def test_a_frame_far_above_the_usual_pedestal_is_calibrated_again():
    run = make_run(36, level=30.0)
    frames = run.frames.astype(np.float32)
    frames[32:34] += 1e5
    assert decisions(judge(frames)) == run.labels


def test_a_background_is_not_subtracted_after_the_gain_has_fallen():
    """It would print the fixed pattern over the spots, which are wide and faint."""
    traits = Traits("wide", "faint", "crowded", "fixed-pattern", ("ice-rings", "gain-step", "noisy-module"))
    run = hard_run(traits, (101, 15))
    assert kept(judge(run.frames))[run.crystal].all()


def test_wide_spots_survive_a_fall_in_gain_that_a_rise_in_noise_hides(rng):
    late = np.arange(40)[:, None, None] >= 30
    photons = np.array([rng.poisson(0.005 + spots(scattered(rng, 16), 100, 3.3) * (n % 2)) for n in range(40)])
    frames = 9.3 * (photons * np.where(late, 0.1, 1) + rng.normal(0, 0.05, photons.shape))
    assert kept(judge(frames.astype(np.float32))).tolist() == [False, True] * 20
