"""The median of recent misses takes away what the detector and the beamline add, and never a crystal."""

import numpy as np
import pytest
from scenes import (
    SHAPE,
    assert_identical,
    assert_right,
    assert_right_by,
    decisions,
    distances,
    judge,
    make_run,
    scattered,
    spots,
)

from mpfast import HitFinder
from mpfast.backends import open_backend

RULES = ["adaptive", "paper"]
SMALL = (120, 144)


def with_pattern(run, spread=40, seed=5):
    """Adds pedestals that differ from pixel to pixel."""
    pattern = np.random.default_rng(seed).normal(1000, spread, run.frames.shape[1:])
    return run._replace(frames=run.frames + pattern.astype(np.uint16))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("depth", [5, 16, 255])
def test_a_fixed_pattern_is_taken_away(rule, depth):
    run = with_pattern(make_run(40))
    assert_right_by(rule, judge(run.frames, rule=rule, background_depth=depth), run)


def test_that_pattern_defeats_both_rules_without_a_background():
    frames = with_pattern(make_run(12, photons=200)).frames
    assert set(decisions(judge(frames, rule="paper", background_depth=0))) == {"hit"}
    assert max(len(result.peaks) for result in judge(frames, background_depth=0)) < 10


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_a_shallow_median_holds_no_hit(depth):
    run = with_pattern(make_run(20, hits=range(0, 20, 2), level=1))
    assert_right_by("paper", judge(run.frames, rule="paper", background_depth=depth), run)


@pytest.mark.parametrize(("dtype", "gain", "offset"), [("f4", 0.01, -12), ("i4", 300, -300000)])
@pytest.mark.parametrize("rule", RULES)
def test_a_background_in_other_units(rule, dtype, gain, offset):
    run = with_pattern(make_run(30))
    results = judge(run.frames.astype(dtype) * gain + offset, rule=rule, threshold=20 * gain)
    assert_right_by(rule, results, run)
    assert np.median(results[1].intensities) == pytest.approx(400 * gain, rel=0.15)


@pytest.mark.parametrize("rule", RULES)
def test_a_fixed_pattern_when_every_frame_is_a_hit(rule):
    run = with_pattern(make_run(30, hits=range(30)))
    assert_right_by(rule, judge(run.frames, rule=rule), run)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("resting", [range(40), range(30), range(10, 25)])
@pytest.mark.parametrize(("spread", "photons"), [(0, 400), (4, 400), (40, 1000)])
def test_a_resting_crystal_is_not_learned_as_background(rule, resting, spread, photons):
    assert_resting_crystal_is_kept(rule, resting, spread, photons)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("resting", [range(15), range(12, 27), range(25, 40)])
def test_a_resting_crystal_that_the_pattern_hides_is_outvoted(rule, resting):
    assert_resting_crystal_is_kept(rule, resting, spread=40, photons=150)


def assert_resting_crystal_is_kept(rule, resting, spread, photons):
    rng = np.random.default_rng(2)
    crystal = spots(scattered(rng), photons)
    frames = [rng.poisson(5 + crystal * (index in resting)) for index in range(40)]
    run = with_pattern(make_run(0)._replace(frames=np.array(frames, np.uint16)), spread)
    results = judge(run.frames, rule=rule)
    assert {results[index].decision for index in resting} == {"hit"}
    if len(resting) < 40:
        assert decisions(results).count("miss") == 40 - len(resting)


def test_the_paper_background_follows_a_drift():
    run = with_pattern(make_run(400, range(3, 400, 10), level=1, shape=SMALL, peaks=15))
    drift = np.random.default_rng(3).random(SMALL) * np.linspace(0, 30, 400)[:, None, None]
    assert decisions(judge(run.frames + drift.astype(np.uint16), rule="paper")) == run.labels


def test_the_background_recovers_from_a_sudden_change():
    hits = range(3, 300, 10)
    run = make_run(300, hits, shape=SMALL, peaks=15)
    frames = [*with_pattern(run).frames[:200], *with_pattern(run, seed=6).frames[200:]]
    paper = judge(frames, rule="paper")  # it finds no more misses to learn from, and keeps everything
    assert all(paper[index].kept for index in hits)
    results = judge(frames)
    assert decisions(results[:200]) == run.labels[:200]
    assert decisions(results[250:]) == run.labels[250:]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("sigma", [0.7, 2.5])
def test_a_background_with_a_static_mask_and_wide_spots(rule, sigma):
    run = with_pattern(make_run(30, photons=800 * sigma**2, sigma=sigma))
    mask = np.zeros(SHAPE, bool)
    mask[:9], mask[:, 216:], mask[60, ::5] = True, True, True
    run.frames[:, mask] = np.random.default_rng(0).integers(0, 60000, (30, mask.sum()))
    assert_right_by(rule, judge(run.frames, rule=rule, mask=mask), run, within=2.5)


@pytest.mark.parametrize("rule", RULES)
def test_a_module_that_the_misses_lack_is_searched_when_it_returns(rule):
    run = with_pattern(make_run(30, hits=(7,), photons=5000))
    frames = run.frames.astype(np.float32)
    frames[np.arange(30) != 7, :96] = np.nan
    assert_right(judge(frames, rule=rule), run, within=1.5, extra=3 if rule == "adaptive" else np.inf)


@pytest.mark.parametrize("rule", RULES)
def test_results_depend_on_neither_backend_nor_threads_nor_batch(rule):
    run = with_pattern(make_run(140, shape=SMALL, peaks=15))
    run.frames[60] = 65535
    wanted = judge(run.frames, rule=rule)
    assert set(decisions(wanted)) == {"hit", "miss", "unjudged"}
    assert_identical(judge(run.frames, rule=rule, backend="reference"), wanted)
    assert_identical(judge(run.frames, rule=rule, threads=3), wanted)
    finder = HitFinder(rule=rule)
    finder.backend = open_backend("cpu")
    finder.backend.batch_size = 1000
    assert_identical(finder.process(run.frames), wanted)
    assert_identical(finder.process(run.frames), wanted)  # nothing carries over from one run to the next


def test_a_background_is_seeded_from_hits_if_no_frame_is_a_miss():
    """Their spots are bright enough to show through the pattern, and the median outvotes them."""
    run = with_pattern(make_run(30, hits=range(30), photons=3000))
    faint = scattered(np.random.default_rng(9))
    run.frames[7] += spots(faint, 200).astype(np.uint16)
    assert np.mean(distances(faint, judge(run.frames)[7].peaks) < 1) > 0.6  # the others lie beside bright ones
