"""Each trait of a hard run has its stated effect on the pixels."""

from collections import Counter

import numpy as np
import pytest
from scipy import ndimage, stats

from mpfast.errors import InputError
from mpfast.simulation.crystal import Spots
from mpfast.simulation.hard import MatchedFilter, Traits, dark_frames, deliver, draw_traits, hard_run
from mpfast.simulation.traits import DELIVERIES, DETECTORS, NUISANCES, PATTERNS, SPOTS

SIZE = 192


def crystals(spots="plain", pattern="strong", detector="sparse-counting", frames=4, seed=1):
    """By default on next to no background, where a spot's shape can be read off the pixels."""
    return hard_run(Traits(spots, pattern, "crowded", detector), seed, frames, SIZE)


def blanks(*nuisances, detector="kev", frames=9, seed=1):
    """The blank frames of a run in photons, with flags as zero; and the run."""
    run = hard_run(Traits(delivery="rare", detector=detector, nuisances=nuisances), seed, frames, SIZE)
    return np.nan_to_num(run.frames[~run.crystal] / run.gain), run


def standing_out(frames):
    """Pixels far above their surroundings, away from the beamstop."""
    level = ndimage.median_filter(frames, (1, 5, 5))
    bright = frames - level > 6 * np.sqrt(np.maximum(level, 0) + 2)
    bright[:, 76:116, 76:116] = False
    return bright


def sigmas(run, half):
    """Along and across the radius, for the spots of each frame that are clear of gaps and of each other."""
    for pixels, spots in zip(run.frames, run.spots, strict=True):
        found = []
        for centre in spots[:, :2]:
            box = tuple(slice(round(at) - half, round(at) + half + 1) for at in centre)
            alone = (np.abs(spots[:, :2] - centre).max(axis=1) < 1.5 * half).sum() == 1
            if alone and run.mask[box].sum() >= (2 * half + 1) ** 2 - 1:
                offsets = np.mgrid[box].reshape(2, -1).T - centre
                y, x = (centre - run.beam) / np.linalg.norm(centre - run.beam)
                turned = offsets @ [[y, x], [x, -y]]
                found.append(np.sqrt(np.average(turned**2, axis=0, weights=pixels[box].clip(0).ravel())))
        if found:
            yield np.median(found, axis=0)


def test_every_trait_is_drawn_but_no_pair_that_looks_like_a_fault():
    drawn = [draw_traits(3, number) for number in range(400)]
    counts = Counter(word for traits in drawn for word in traits.words)
    assert min(counts[word] for word in (*SPOTS, *PATTERNS, *DELIVERIES, *DETECTORS, *NUISANCES)) >= 15
    assert {len(set(traits.nuisances)) for traits in drawn} == {0, 1, 2, 3}
    assert not any(len({"sharp", "few", "resting"} & set(traits.words)) > 1 for traits in drawn)
    assert not any({"streaked", "faint"} <= set(traits.words) for traits in drawn)
    assert drawn[:9] == [draw_traits(3, number) for number in range(9)]
    assert drawn[:9] != [draw_traits(4, number) for number in range(9)]


def test_traits_read_as_their_words():
    assert (
        str(Traits(detector="ccd", nuisances=("flicker", "ice-rings"))) == "plain strong passing ccd flicker ice-rings"
    )


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: Traits(spots="round"), "spots must be .* not 'round'"),
        (lambda: Traits(detector="row"), "detector must be"),
        (lambda: Traits(nuisances=("flicker", "rain")), "not 'rain'"),
        (lambda: Traits(nuisances="flicker"), "tuple"),
        (lambda: Traits(nuisances=("gain-step",)), "counting and gain-step"),
        (lambda: draw_traits(-1, 0), "seed"),
        (lambda: hard_run(Traits(), (1, -1)), "seed"),
        (lambda: hard_run(Traits(), 1, frames=0), "frames"),
        (lambda: hard_run(Traits(), 1, size=191), "size"),
    ],
)
def test_a_bad_argument_is_refused_by_name(call, named):
    with pytest.raises(InputError, match=named):
        call()


def test_the_seed_decides_the_run():
    first, again, other = (hard_run(Traits(), seed, 2, SIZE).frames for seed in ((1, 2), (1, 2), (1, 3)))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_every_labelled_crystal_has_enough_plain_spots_on_good_pixels():
    for number in range(40):
        traits = draw_traits(7, number)
        run = hard_run(traits, (7, number), 3, SIZE)
        assert run.crystal.any()
        assert [len(spots) > 0 for spots in run.spots] == run.crystal.tolist()
        for spots in filter(len, run.spots):
            assert run.mask[tuple(np.rint(spots[:, :2].T).astype(int))].all()
            snr = spots[:, 3]
            assert (3 <= len(snr) <= 9 and snr.min() >= 60) if traits.pattern == "few" else (snr >= 8).sum() >= 14


def test_the_stated_snr_is_that_of_a_matched_filter_on_noisy_frames():
    spots, visible = Spots(np.array([[10.3, 9.8]]), np.array([[[3, 1], [1, 2.0]]]), np.ones(1)), np.ones((21, 21), bool)
    visible[:, 11] = False
    matched, shape = MatchedFilter(spots, visible, 0), spots.image(21)
    noise = matched.noise(np.full((21, 21), 6.0))
    photons = matched.photons(8, noise)
    frames = np.random.default_rng(0).poisson(6 + photons * shape, (4000, 21, 21))
    outputs = ((frames - 6) * shape * visible).sum(axis=(1, 2))
    assert outputs.mean() / outputs.std() == pytest.approx(8, rel=0.04)
    assert matched.snr(photons, noise) == pytest.approx(8)


@pytest.mark.parametrize("detector", DETECTORS)
def test_faint_spots_stand_out_of_each_detector_s_own_noise(detector):
    run = crystals(pattern="faint", detector=detector)
    contrasts = []
    for pixels, spots in zip(run.frames, run.spots, strict=True):
        good = np.where(run.mask, pixels, np.median(pixels[run.mask])).astype(float)
        filtered = ndimage.gaussian_filter(good, 1) - ndimage.gaussian_filter(good, 4)
        noise = stats.median_abs_deviation(filtered[run.mask], scale="normal")
        contrasts += [filtered[round(row), round(column)] > 4 * noise for row, column in spots[:, :2]]
    assert np.mean(contrasts) > 0.85
    assert np.median(np.concatenate(run.spots)[:, 3]) < 13


@pytest.mark.parametrize(
    ("spots", "half", "low", "high"), [("sharp", 2, 0.2, 0.55), ("plain", 3, 0.6, 1.2), ("wide", 7, 1.6, 3.6)]
)
def test_spots_have_their_width(spots, half, low, high):
    widths = np.array(list(sigmas(crystals(spots), half)))
    assert low < widths.min() and widths.max() < high
    assert widths.max() / widths.min() < 1.3


def test_mixed_widths_change_from_crystal_to_crystal():
    widths = np.array(list(sigmas(crystals("mixed", frames=12), 4))).mean(axis=1)
    assert widths.max() / widths.min() > 1.4


def test_streaks_point_at_the_beam():
    along, across = np.median(list(sigmas(crystals("streaked", "few"), 7)), axis=0)
    assert along > 2 * across


@pytest.mark.parametrize("seed", range(3))
def test_overloaded_spots_have_flat_tops(seed):
    run = crystals("overloaded", detector="ccd", frames=1, seed=seed)
    tops, count = ndimage.label(run.frames[0] == run.frames.max())
    assert count == len(run.spots[0])
    assert np.median(np.bincount(tops.ravel())[1:]) >= 9


@pytest.mark.parametrize(("detector", "flag"), [("counting", 65535), ("sparse-counting", -2), ("kev", np.nan)])
def test_flagged_overloads_are_holes_in_bright_rims(detector, flag):
    run = crystals("flagged-overloads", detector=detector, frames=1)
    flagged = np.isclose(run.frames[0], flag, rtol=0, equal_nan=True) & run.mask
    assert flagged[tuple(np.rint(run.spots[0][:, :2].T).astype(int))].all()
    rims = ndimage.binary_dilation(flagged) & ~flagged & run.mask
    assert np.median(run.frames[0, rims]) > 500 * run.gain


@pytest.mark.parametrize("seed", range(3))
def test_a_row_is_straight_and_close_and_passes_clear_of_the_beam(seed):
    run = crystals(pattern="row", frames=1, seed=seed)
    centres = run.spots[0][:, :2]
    direction, normal = np.linalg.svd(centres - centres.mean(axis=0)).Vh
    distances = np.abs((centres - run.beam) @ normal)
    assert np.ptp(distances) < 0.01 and distances.min() > 14
    assert 5 <= np.diff(np.sort(centres @ direction)).min() <= 8


@pytest.mark.parametrize(("delivery", "low", "high"), [("passing", 10, 100), ("rare", 2, 2), ("crowded", 196, 196)])
def test_passing_crystals_come_at_their_rate_and_never_twice(delivery, low, high):
    met = deliver(delivery, np.ones(200, bool), np.random.default_rng(1))
    assert low <= np.count_nonzero(met) == len(set(met) - {0}) <= high


def test_a_visiting_crystal_stays_for_tens_of_frames():
    met = deliver("visiting", np.ones(1000, bool), np.random.default_rng(1))
    (blank, _, *stays, _) = Counter(np.sort(met)).values()
    assert blank > 100
    assert 20 <= min(stays) < max(stays) < 80


def test_a_resting_crystal_keeps_its_spots_and_is_absent_from_dark_frames():
    run = hard_run(Traits(delivery="resting", nuisances=("dark-frames",)), 1, 20, SIZE)
    assert 0 < run.crystal.sum() < 20
    assert run.frames[:, run.mask].any(axis=1).tolist() == run.crystal.tolist()
    assert len({spots[:, :2].tobytes() for spots in run.spots if len(spots)}) == 1


def test_a_run_is_never_all_dark():
    assert not any(dark_frames(1, np.random.default_rng(seed)).all() for seed in range(9))


@pytest.mark.parametrize(
    ("detector", "dtype", "holds"),
    [
        ("counting", "u2", lambda good: 0.1 < good.mean() < 40),
        ("sparse-counting", "i4", lambda good: 0 < good.mean() < 0.06),
        ("kev", "f4", lambda good: 0.1 < good.mean() < 40 and (good % 1 != 0).mean() > 0.99),
        ("sparse-kev", "f4", lambda good: (good < 0).mean() > 0.2 and 0 < (good > 0.5).mean() < 0.06),
        ("thresholded", "f4", lambda good: (good == 0).mean() > 0.1 and good[good != 0].min() > 0.59),
        ("fixed-pattern", "i4", lambda good: np.corrcoef(np.diff(good[:2]))[0, 1] > 0.3),
        ("ccd", "u2", lambda good: np.corrcoef(np.diff(good[0])[1:], np.diff(good[0])[:-1])[0, 1] > -0.3),
        ("clipped-ccd", "u2", lambda good: 0.15 < (good == 0).mean() < 0.7),
    ],
)
def test_each_detector_has_its_kind_of_values(detector, dtype, holds):
    frames, run = blanks(detector=detector, frames=4)
    assert run.frames.dtype == dtype
    assert holds(frames[:, run.mask])


def test_with_no_nuisance_nothing_stands_out():
    assert standing_out(blanks(frames=9)[0]).sum() < 3


def test_cosmic_rays_never_strike_twice():
    strikes = standing_out(blanks("cosmic-rays", frames=9)[0]).sum(axis=0)
    assert strikes.sum() > 20
    assert strikes.max() == 1


@pytest.mark.parametrize(("nuisance", "pixels"), [("hot-pixels", 1), ("hot-clusters", 4)])
def test_hot_pixels_are_in_every_frame_and_in_the_mask(nuisance, pixels):
    frames, run = blanks(nuisance, frames=6)
    hot = standing_out(frames).all(axis=0)
    groups, count = ndimage.label(hot)
    assert count >= 6
    assert np.median(np.bincount(groups.ravel())[1:]) == pixels
    assert not run.mask[hot].any()


def test_flickering_pixels_come_and_go():
    frames, run = blanks("flicker", frames=21)
    duty = standing_out(frames).mean(axis=0)
    assert (duty > 0.1).sum() >= 10
    assert duty.max() < 0.9
    assert not run.mask[duty > 0.1].any()


def test_each_memory_cell_has_its_own_hot_pixels():
    run = blanks("memory-cells", frames=17)[1]
    hot, following, again = standing_out(np.nan_to_num(run.frames[[0, 1, 16]] / run.gain)) & ~run.mask
    assert (hot & again).sum() >= 6
    assert not (hot & following).any()


def test_a_noisy_module_has_heavy_tails():
    frames, run = blanks("noisy-module", detector="sparse-kev", frames=9)
    module = (frames < -0.5).any(axis=0)
    assert 0.03 < module.mean() < 0.06
    assert stats.kurtosis(frames[:, module], axis=None) > 3
    assert not run.mask[module].any()


def test_parasitic_spots_stay_near_the_beam():
    frames, run = blanks("parasitic-spots", detector="sparse-kev", frames=6)
    steady = frames.min(axis=0) > 3
    assert 1 <= ndimage.label(steady)[1] <= 6
    assert np.linalg.norm(np.argwhere(steady) - run.beam, axis=1).max() < 0.2 * SIZE
    assert not run.mask[steady].any()


@pytest.mark.parametrize(("nuisance", "radii"), [("jet-streaks", (10, 30)), ("ice-rings", (45, 75))])
def test_jet_streaks_and_ice_light_up_some_frames(nuisance, radii):
    frames, run = blanks(nuisance, detector="sparse-kev", frames=25)
    radius = np.hypot(*(np.indices(run.mask.shape).T - run.beam).T)
    photons = (frames[:, (radii[0] < radius) & (radius < radii[1])] > 0.5).sum(axis=1)
    assert 0.04 < np.mean(photons > 3 * np.quantile(photons, 0.3)) < 0.7


def test_a_gain_step_rescales_the_noise_once():
    frames, run = blanks("gain-step", detector="sparse-kev", frames=20)
    noise = np.log(stats.median_abs_deviation(np.diff(frames[:, run.mask]), axis=1))
    *steady, step = np.sort(np.abs(np.diff(noise)))
    assert np.exp(max(steady)) < 1.2 and 2.8 < np.exp(step) < 10.5


def test_a_pedestal_step_leaves_a_new_fixed_pattern():
    frames, run = blanks("pedestal-step", frames=20)
    likeness = np.corrcoef(np.diff(frames[:, run.mask]))
    assert likeness[-1, -2] > likeness[0, 1] + 0.2


@pytest.mark.parametrize(("detector", "flag"), [("counting", 65535), ("sparse-counting", -1), ("kev", np.nan)])
def test_module_gaps_are_flagged_and_masked(detector, flag):
    run = hard_run(Traits(detector=detector), 1, 1)
    gaps = np.isclose(run.frames[0], flag, rtol=0, equal_nan=True).all(axis=1)
    assert gaps.sum() >= 4
    assert not run.mask[gaps].any()


def test_seam_pixels_collect_twice_their_share_and_are_masked():
    frames, run = blanks("seams", detector="counting")
    rows = np.median(frames.sum(axis=0), axis=1)
    assert rows[[63, 64]] / rows[[62, 65]] == pytest.approx([2, 2], rel=0.2)
    assert not run.mask[63:65].any() and not run.mask[:, 63:65].any()


def test_common_mode_shifts_each_module_on_its_own():
    frames = blanks("common-mode", detector="sparse-kev", frames=20)[0]
    left, right, below = (
        np.median(part, axis=(1, 2)) for part in (frames[:, :99, :80], frames[:, :99, 80:160], frames[:, 104:, :160])
    )
    assert (left - below).std() > 0.05 > 5 * (left - right).std()


@pytest.mark.parametrize("seed", range(3))
def test_an_off_centre_beam_takes_the_beamstop_and_air_scatter_with_it(seed):
    frames, run = blanks("off-centre", seed=seed)
    image, radius = frames.sum(axis=0), np.hypot(*(np.indices(run.mask.shape).T - run.beam).T)
    assert np.abs(np.subtract(run.beam, SIZE / 2)).min() > 0.14 * SIZE
    assert np.median(image[(radius > 9) & (radius < 12)]) > 10 * np.median(image[radius < 4])
