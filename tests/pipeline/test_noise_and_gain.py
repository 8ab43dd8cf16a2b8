"""The noise is measured on any detector, and again when its gain changes."""

import numpy as np
import pytest
from scenes import SHAPE, assert_decided, decisions, distances, judge, make_run, scattered, spots
from trials import assert_sorted, blocks, kept, simulated

from mpfast.detector import Detector
from mpfast.frame import Frame
from mpfast.pipeline.calibrate.calibration import calibrate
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


def split_photons(rng, frames, read_noise=0.4):
    """Returns the frames in keV. Half of the photons share their charge with the next pixel, across or down."""
    photons = frames.astype(float)
    for axis in (-1, -2):
        shared = np.minimum(photons, 1) * rng.uniform(-1.5, 0.5, frames.shape).clip(0)
        photons += np.roll(shared, 1, axis) - shared
    return (9.3 * photons + rng.normal(0, read_noise, frames.shape)).astype(np.float32)


def calibration_of(frames, **detector):
    detector = Detector.plain(frames[0].shape, **detector)
    return calibrate([Frame(frame, detector) for frame in frames])


@pytest.mark.parametrize(
    ("level", "read_noise", "pedestal"),
    [(0.0005, 0.4, 0), (0.003, 0.4, 0), (0.02, 0.4, 0), (0.005, 1.2, 0), (0.005, 0.4, 100)],
)
def test_split_photons_give_the_gain_and_no_peaks(rng, level, read_noise, pedestal):
    run = make_run(level=level, photons=40)
    frames = split_photons(rng, run.frames, read_noise) + pedestal
    assert calibration_of(frames[::4]).gain == pytest.approx(9.3, rel=0.15)
    assert_decided(judge(frames), run.labels)


def test_a_stated_gain_is_confirmed_by_a_few_photons_and_a_wrong_one_is_not(rng):
    frame = split_photons(rng, make_run(1, hits=(), level=0.0006).frames)
    assert calibration_of(frame, gain=9.3).gain == pytest.approx(9.3, rel=0.1)
    assert calibration_of(frame, gain=93).gain < 1
    assert len(judge(frame, gain=9.3)[0].peaks) == 0


@pytest.mark.parametrize("level", [0.1, 0.3, 0.6])
def test_neither_the_tail_of_photon_noise_nor_sharp_spots_pass_for_rare_photons(rng, level):
    frames = in_kev(rng, make_run(6, hits=range(6), level=level, photons=30, sigma=0.2, shape=(384, 384)).frames)
    assert calibration_of(frames).gain == pytest.approx(9.3, rel=0.2)


def test_sharp_spots_on_bright_scatter_do_not_pass_for_photons_on_a_pedestal():
    bright = make_run(6, hits=range(6), level=400, photons=400, sigma=0.1).frames
    assert calibration_of(bright).gain < 5


def test_faint_sharp_spots_do_not_pass_for_photons_once_the_scatter_has_been_subtracted():
    faint = make_run(6, hits=range(6), level=400, photons=150, sigma=0.1).frames
    assert calibration_of(faint - np.float32(400)).gain < 5


def test_weak_pulses_after_a_calibration_on_darks_are_not_hits(rng):
    """Their read noise is that of the darks, so nothing but their photons tells them apart."""
    lit = np.isin(np.arange(31), (2, 3, 4, 8, 9, 10))  # between the frames that are sampled
    photons = rng.poisson(0.003 * lit[:, None, None], (31, *SHAPE))
    assert not kept(judge(split_photons(rng, photons))).any()


@pytest.mark.parametrize("level", [0.005, 0.3])
def test_electrons_that_count_in_three_pixels_are_not_peaks(rng, level):
    run = make_run(level=level, photons=60)
    echoes = (np.roll(rng.binomial(run.frames, 0.7), step, (1, 2)) for step in ((0, 1), (1, 0), (1, 1)))
    results = judge((run.frames + sum(echoes)).astype(np.uint16))
    assert_decided(results, run.labels)
    assert np.mean([len(result.peaks) for result in results[::4]]) < 1.5


def test_electrons_that_fall_together_far_from_the_beam_make_few_peaks(rng):
    rows, columns = np.mgrid[-256:256, -256:256]
    electrons = rng.poisson(0.005 + 3 * np.exp(-np.hypot(rows, columns) / 50), (24, 512, 512))
    echoes = (np.roll(rng.binomial(electrons, 0.7), step, (1, 2)) for step in ((0, 1), (1, 0), (1, 1)))
    assert np.mean([len(result.peaks) for result in judge((electrons + sum(echoes)).astype(np.uint16))]) < 3


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_gaps_and_dead_pixels_that_read_zero_make_no_peaks(rng, dtype):
    run, dead = make_run(level=60.0), rng.random(SHAPE) < 0.02
    dead[57:62], dead[:, 105:111] = True, True
    results = judge(np.where(dead, 0, run.frames).astype(dtype))
    assert_decided(results, run.labels)
    assert np.mean([len(result.peaks) for result in results[::4]]) < 1


def test_pixels_that_rare_photons_never_reached_are_not_dead(rng):
    resting = spots(scattered(rng, 10), 1e5, 2.0)
    frames = rng.poisson(resting + 0.3 + 40 * (np.arange(SHAPE[1]) < 30), (6, *SHAPE)).astype(np.uint16)
    frames[:, 100, :20] = 0
    dead = calibration_of(frames).dead
    assert dead[100, 10]
    assert dead.sum() < 0.1 * (frames == 0).all(axis=0).sum()


@pytest.mark.parametrize(("level", "photons"), [(0.002, 9), (0.02, 13)])
def test_spots_of_a_few_photons_make_hits_on_a_sparse_counter(level, photons):
    run = make_run(level=level, photons=photons, sigma=0.8)
    assert_decided(judge(run.frames), run.labels)


@pytest.mark.parametrize("level", [0.003, 0.03, 0.2, 1, 30])
def test_noise_alone_gives_about_one_peak_in_512_by_512_pixels_at_any_exposure(level):
    results = judge(make_run(40, hits=(), level=level, shape=(512, 512)).frames)
    assert np.mean([result.score for result in results]) < 1.2


def test_the_gain_is_measured_on_frames_in_one_kind_of_units(rng):
    """The frames that show the most noise are chosen, whatever darks and other gains lie among them."""
    frames = in_kev(rng, make_run(6, hits=(), level=1.0).frames)
    frames[:2] *= 10
    frames[:2, 40:] = frames[2:4] = 0
    assert calibration_of(frames).gain == pytest.approx(9.3, rel=0.2)
    assert calibration_of(frames).alike == [4, 5]


def test_one_frame_that_is_nearly_all_invalid_does_not_spoil_the_gain(rng):
    frames = in_kev(rng, make_run(6, hits=(), level=1.0).frames)
    frames[2, 4:] = np.nan
    assert calibration_of(frames).gain == pytest.approx(9.3, rel=0.2)


def test_a_stated_gain_counts_only_if_it_is_the_smaller(rng):
    frames = in_kev(rng, make_run(6, hits=(), level=1.0).frames)
    assert [calibration_of(frames, gain=gain).gain for gain in (4, 40)] == [4, pytest.approx(9.3, rel=0.2)]


@pytest.mark.parametrize(
    ("fixed", "height", "noise"),
    [(True, 30, 0.8), (False, 300, 0.8), (False, 30, 0)],
    ids=["hot pixels", "sharp spots far above the noise", "sharp spots on a counter"],
)
def test_other_spikes_of_one_size_are_not_taken_for_photons(rng, fixed, height, noise):
    hot = scattered(rng, 100, step=12)
    frames = np.array([blocks(hot if fixed else scattered(rng, 30), height) for _ in range(6)])
    frames += rng.normal(0, noise, frames.shape)
    assert calibration_of(frames.astype("f4" if noise else "u2")).gain <= 1


@pytest.mark.parametrize("level", [0.0003, 0.003])
def test_a_spot_of_five_photons_is_found_where_there_are_hardly_any_others(rng, level):
    frames, places = rng.poisson(level, (8, *SHAPE)).astype(np.uint16), scattered(rng, 20).astype(int)
    for step in (0, 0), (0, 0), (0, 1), (1, 0), (1, 1):
        frames[3][tuple((places + step).T)] += 1
    assert np.mean(distances(places, judge(frames)[3].peaks) < 1.5) >= 0.9


def test_a_large_detector_has_no_more_peaks_of_noise_than_a_small_one(rng):
    results = judge(rng.normal(100, 5, (6, 2048, 2048)).astype(np.float32))
    assert np.mean([result.score for result in results]) < 2
