import numpy as np
import pytest
from imperfect_run import imperfect_run

from mpfast.errors import InputError
from mpfast.spi.fit.selector import FitSelector
from mpfast.spi.fit.training import train_default
from mpfast.spi.particles import icosahedron

SAMPLE = 700


@pytest.fixture(scope="module")
def run():
    return imperfect_run(0.004, 1400, photons=4, background=0.2)


@pytest.fixture(scope="module")
def selector(run):
    trained = train_default(run[0], icosahedron(75), run[1][:SAMPLE], examples=6000)
    trained.adapt(run[1][:SAMPLE])
    return trained


def precision_and_recall(selector, run):
    chosen, single = selector.classify(run[1][SAMPLE:]).single, run[2][SAMPLE:]
    return single[chosen].mean(), chosen[single].mean()


def test_singles_of_a_particle_unlike_its_model_are_found(selector, run):
    assert min(precision_and_recall(selector, run)) > 0.8


def test_the_background_comes_from_the_data(selector, run):
    expected = selector.grid.counts(run[3][None].astype(np.float32))[0]
    assert selector.background.sum() == pytest.approx(expected.sum(), rel=0.3)
    assert np.corrcoef(selector.background, expected)[0, 1] > 0.9


def test_adapting_to_a_new_background_restores_purity(selector, run):
    patterns = run[1] + np.random.default_rng(0).poisson(12, run[1].shape).astype(np.float32)
    changed = (run[0], patterns, run[2])
    adapted = FitSelector.from_arrays(selector.to_arrays())
    adapted.adapt(patterns[:SAMPLE])
    assert np.prod(precision_and_recall(adapted, changed)) > np.prod(precision_and_recall(selector, changed)) + 0.2


def test_labelled_patterns_alone_are_enough(run):
    selector = train_default(run[0], None, None, (run[1][:SAMPLE], run[2][:SAMPLE]), examples=6000)
    assert min(precision_and_recall(selector, run)) > 0.75


def test_too_few_labels_are_refused(run):
    with pytest.raises(InputError, match="has 3 and 27"):
        train_default(run[0], None, None, (run[1][:30], np.arange(30) < 3))


def test_plain_arrays_give_the_same_scores(selector, run):
    arrays = selector.to_arrays()
    assert all(array.dtype.kind in "fi" for array in arrays.values())
    restored = FitSelector.from_arrays(arrays)
    restored.adapt(run[1][:SAMPLE])
    assert np.array_equal(restored.classify(run[1][:50]).score, selector.classify(run[1][:50]).score)
    with pytest.raises(ValueError, match="train again"):
        FitSelector.from_arrays({**arrays, "fit_version": np.array(0)})


def test_invalid_pixels_change_few_verdicts(selector, run):
    patterns = run[1][:300].copy()
    patterns[np.random.default_rng(0).random(patterns.shape) < 0.003] = np.nan
    assert (selector.classify(patterns).single == selector.classify(run[1][:300]).single).mean() > 0.93


def test_frames_without_a_particle_are_not_singles(selector, run):
    patterns = np.random.default_rng(0).poisson(run[3], (50, len(run[3]))).astype(np.float32)
    patterns[0], patterns[1] = 0, np.nan
    verdict = selector.classify(patterns)
    assert np.isfinite(verdict.score).all() and not verdict.single.any()
    assert selector.classify(patterns[:0]).embedding.shape == (0, 2)
