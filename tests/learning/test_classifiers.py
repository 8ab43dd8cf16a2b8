"""Training, the threshold, and the model file."""

import json
import pickle
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from labelled_runs import examples
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import norm

from mpfast import InputError
from mpfast.learning import estimators
from mpfast.learning.examples import confusion_of
from mpfast.learning.training import TrainingOptions, hits_needed, threshold_for, train
from mpfast.pipeline.decide.model import load_model
from mpfast.pipeline.decide.predictors import PREDICTORS
from mpfast.pipeline.decide.verdict import verdict_on
from mpfast.pipeline.settings import Settings
from mpfast.results.metrics import Confusion


@cache
def trained(classifier):
    return train([examples()], TrainingOptions(classifier))


@pytest.mark.parametrize(
    ("classifier", "changes"),
    [*((name, {}) for name in PREDICTORS), ("mlp", {"activation": "relu"}), ("mlp", {"activation": "tanh"})],
)
def test_plain_arrays_predict_as_scikit_learn_does(classifier, changes):
    features = np.random.default_rng(0).normal(size=(400, 5))
    hit = features[:, 0] + features[:, 1] ** 2 + features[::-1, 2] > 1
    fitted, fresh = (
        estimators.fit(estimators.estimator(classifier, **changes), features[:300], hit[:300]),
        features[300:],
    )
    if classifier == "svm":
        expected = expit(fitted.decision_function(fresh))
    elif classifier == "nb":
        expected = expit(np.arcsinh(np.diff(fitted.predict_joint_log_proba(fresh))[:, 0]))
    else:
        expected = fitted.predict_proba(fresh)[:, 1]
    assert np.ptp(expected) > 0.5
    assert_allclose(PREDICTORS[classifier](estimators.arrays_of(fitted), fresh), expected, atol=1e-9)


@pytest.mark.parametrize("classifier", PREDICTORS)
def test_a_saved_model_scores_alike_in_any_batch(classifier, tmp_path):
    model, (descriptors, statistics, *_) = trained(classifier).model, examples(seed=1, miss_peaks=(0, 20)).grounds
    model.save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    singly = [loaded.scores(descriptors[[row]], statistics[[row]])[0] for row in range(len(descriptors))]
    assert_array_equal(singly, model.scores(descriptors, statistics))
    assert (loaded.threshold, loaded.settings) == (model.threshold, model.settings)


@pytest.mark.parametrize("classifier", PREDICTORS)
@pytest.mark.parametrize("hit_peaks", [(14, 20), (2000, 9000)])
def test_crystals_weaker_or_stronger_than_any_in_training_are_kept(classifier, hit_peaks):
    outcome = confusion_of(trained(classifier).model, examples(hit_peaks=hit_peaks, seed=1))
    assert outcome.hits_lost == 0
    assert outcome.misses_kept <= 6


@pytest.mark.parametrize(("hits", "misses"), [(330, 15), (15, 330)])
def test_the_perceptron_learns_a_rare_class(hits, misses):
    assert train([examples(hits, misses)]).held_out.accuracy >= 0.98


def test_the_grid_search_picks_the_setting_that_learns(monkeypatch):
    monkeypatch.setattr(estimators, "GRID", {"hidden_layer_sizes": [(7,)], "alpha": [1e4, 1e-4]})
    model = train([examples()], TrainingOptions(grid_search=True)).model
    assert model.training["grid_search"] == {"hidden_layer_sizes": (7,), "alpha": 1e-4}
    assert model.arrays["weights_0"].shape[1] == 7


@pytest.mark.parametrize(("hits", "recall"), [(600, 0.995), (5000, 0.995), (300, 0.9)])
def test_the_threshold_gives_the_recall_19_times_in_20(hits, recall):
    rng, hit = np.random.default_rng(0), np.arange(hits + 1000) < hits
    thresholds = np.array([threshold_for(expit(rng.normal(2.0 * hit)), hit, recall) for _ in range(300)])
    lost = norm.cdf(np.log(thresholds / (1 - thresholds)), 2)
    assert (lost <= 1 - recall).mean() >= 0.92
    assert np.median(lost) > (1 - recall) / 10  # and is not simply zero


def test_few_hits_lower_the_threshold_and_say_so():
    def threshold(hits):
        hit = np.arange(hits + 100) < hits
        return threshold_for(np.where(hit, 0.9, 0.1), hit, 0.995)

    assert hits_needed(0.995) == 598
    assert 0.1 < threshold(20) < threshold(300) < threshold(598) == 0.5
    assert "60 hits are too few" in trained("nb").notes[0]
    assert train([examples(hits=600)], TrainingOptions("nb")).notes == []


def test_labels_that_mean_nothing_are_not_learned():
    run = examples(hit_peaks=(0, 30), miss_peaks=(0, 30))
    result = train([run], TrainingOptions("rf"))
    assert result.held_out_at_half.accuracy < 0.75  # a forest would get its own training frames right
    assert "keeps most misses" in result.notes[-1]


def test_figures():
    assert Confusion(10, 2, 30, 8).figures() == ["50.00%", "80.00%", "61.54%", "75.00%", "2 of 10", "8 of 30"]
    assert Confusion(misses=3).figures()[:4] == ["n/a", "n/a", "n/a", "100.00%"]


@pytest.mark.parametrize(("threshold", "sure", "doubtful_hit"), [(0, "hit", "hit"), (2, "miss", "unjudged")])
def test_no_model_judges_an_unjudged_frame(threshold, sure, doubtful_hit):
    run, model = examples(), replace(trained("nb").model, threshold=threshold)
    doubtful = np.arange(len(run.hit)) % 2 == 0
    decisions, scores, _ = verdict_on(run.grounds._replace(doubtful=doubtful), run.settings, model)
    assert set(decisions[~doubtful]) == {sure}
    assert set(decisions[doubtful & ~run.hit]) == {"unjudged"}
    assert set(decisions[doubtful & run.hit]) == {doubtful_hit}
    assert_array_equal(np.isnan(scores), decisions == "unjudged")


@pytest.mark.parametrize("other", [{"rule": "paper"}, {"regions": 4}, {"min_peaks": 9}, {"background_depth": 0}])
def test_other_settings_are_refused(other):
    ((name, value),) = other.items()
    with pytest.raises(InputError, match=f"a run under --{name.replace('_', '-')} {value}$"):
        trained("nb").model.check(Settings(**other))


def test_the_threshold_setting_matters_to_the_paper_rule_alone():
    trained("nb").model.check(Settings(threshold=5))
    with pytest.raises(InputError, match="trained under --threshold 20"):
        train([examples(rule="paper")], TrainingOptions("nb")).model.check(Settings("paper", threshold=5))


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_damaged_and_foreign_files_are_refused_and_run_no_code(tmp_path):
    trained("svm").model.save(tmp_path / "good")
    good, trace = dict(np.load(tmp_path / "good")), tmp_path / "trace"
    header = json.loads(str(good["mpfast_model"]))
    changes = {
        "Object arrays": {"weights": np.array([Toucher(trace)])},
        "model format 2": {"mpfast_model": json.dumps(header | {"format_version": 2})},
        "between 0 and 1": {"bias": np.array(np.nan)},
        "damaged": {"vectors": good["vectors"][:, :3]},
    }
    for message, change in changes.items():
        np.savez(tmp_path / "bad.npz", **good | change)
        with pytest.raises(InputError, match=message):
            load_model(tmp_path / "bad.npz")
    for content in (b"", pickle.dumps(Toucher(trace)), (tmp_path / "good").read_bytes()[:-40]):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(InputError, match=re.escape("not a model from `mpfast train`")):
            load_model(tmp_path / "bad")
    assert not trace.exists()
