"""Fits a model to labelled results, and judges it on frames that it was not fitted to."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits

from mpfast.errors import InputError
from mpfast.learning.estimators import arrays_of, estimator, fit, search_grid
from mpfast.learning.examples import Examples
from mpfast.pipeline.decide.model import SCORE_DECIMALS, Model, features_of, scaled
from mpfast.pipeline.decide.predictors import PREDICTORS, Arrays, Floats
from mpfast.pipeline.settings import Settings
from mpfast.results.metrics import Confusion

FOLDS = 5
LEAST_OF_EACH = 10  # training needs so many hits, and as many misses
WEAKER_RANGE = 3
LEAST_SPREAD = 0.5  # the least spread of a feature: one that hardly varies in training must not outweigh the rest
RISK = 0.05  # the accepted chance that the true recall is under the stated one
SPARE_MISSES = 0.02  # the share of misses that may be kept for want of hits


@dataclass(frozen=True)
class TrainingOptions:
    """Which classifier to train, the share of hits that it must keep, and whether to search its settings."""

    classifier: str = "mlp"
    recall: float = 0.995
    grid_search: bool = False

    def __post_init__(self) -> None:
        if self.classifier not in PREDICTORS:
            raise InputError(f"classifier must be one of {', '.join(PREDICTORS)}, not {self.classifier!r}")
        if not 0.5 <= self.recall < 1:
            raise InputError(f"recall must be a share from 0.5 to under 1, such as 0.995, not {self.recall}")
        if self.grid_search and self.classifier != "mlp":
            raise InputError("the grid search is for the mlp; the other classifiers have fixed settings")


@dataclass(frozen=True, eq=False)
class Trained:
    """A trained model, how it did on frames that it was not fitted to, and notes for the user."""

    model: Model
    held_out: Confusion  # each fold under the model and threshold of the other folds
    held_out_at_half: Confusion  # under a threshold of 0.5, as in the paper
    notes: list[str]


def train(runs: Sequence[Examples], options: TrainingOptions = TrainingOptions()) -> Trained:
    """Fits a model to the labelled frames of these runs, and sets its threshold for the wanted recall.

    The threshold comes from cross-validation, in which each frame is scored by a model that has not seen it. Doubtful
    frames are left out.
    """
    settings = runs[0].settings
    descriptors, statistics, doubtful, *_ = map(np.concatenate, zip(*(run.grounds for run in runs), strict=True))
    descriptors, statistics = descriptors[~doubtful], statistics[~doubtful]
    hit = np.concatenate([run.hit for run in runs])[~doubtful]
    features, hits, misses = features_of(descriptors, statistics, settings.rule), int(hit.sum()), int((~hit).sum())
    where = ", ".join(run.name for run in runs)
    if min(hits, misses) < LEAST_OF_EACH:
        raise InputError(
            f"{where}: {hits} hits and {misses} misses are labelled; training needs {LEAST_OF_EACH} of each"
        )
    if not np.ptp(features, axis=0).any():
        raise InputError(f"{where}: all labelled frames have the same descriptor, so there is nothing to learn")

    # Unshuffled, since neighbouring frames may show one crystal.
    folds = list(StratifiedKFold(FOLDS).split(features, hit))
    scores, kept = np.empty(len(hit)), np.empty(len(hit), bool)
    with threadpool_limits(1):  # the matrices are small, and the result should not depend on the cores
        changes = search_grid(scaled(features, _scaling(features)), hit) if options.grid_search else {}

        def fitted(rows: NDArray[Any] | slice) -> Model:
            scaling = _scaling(features[rows])
            weaker = features_of(*_weaker_hits(descriptors[rows], statistics[rows], hit[rows], settings), settings.rule)
            given, labels = np.vstack([features[rows], weaker]), np.r_[hit[rows], np.ones(len(weaker), bool)]
            classifier = fit(estimator(options.classifier, **changes), *_balanced(scaled(given, scaling), labels))
            return Model(options.classifier, settings, {**scaling, **arrays_of(classifier)})

        for rest, fold in folds:
            scores[fold] = fitted(rest).scores(descriptors[fold], statistics[fold])
        model = fitted(slice(None))
    for rest, fold in folds:
        kept[fold] = scores[fold] >= threshold_for(scores[rest], hit[rest], options.recall)

    held_out, threshold = Confusion.of(kept, hit), threshold_for(scores, hit, options.recall)
    notes = _notes(Confusion.of(scores >= threshold, hit), options.recall)
    record = {"recall": options.recall, "grid_search": changes or None, "held_out": asdict(held_out), "notes": notes}
    model = replace(model, threshold=threshold, training=record)
    return Trained(model, held_out, Confusion.of(scores >= 0.5, hit), notes)


def hits_needed(recall: float) -> int:
    """Returns the fewest hits that can show this recall. With fewer, even keeping them all does not show it."""
    return math.ceil(math.log(RISK) / math.log(recall))


def threshold_for(scores: Floats, hit: NDArray[np.bool_], recall: float) -> float:
    """Returns the threshold that keeps the share `recall` of the hits, from the scores of held-out frames.

    With too few hits to show that recall, the threshold is lowered, so that it errs toward keeping frames.
    """
    hits, misses = np.sort(scores[hit]), scores[~hit]
    may_lose = max(int(binom.ppf(RISK, len(hits), 1 - recall)) - 1, 0)
    weakest = hits[may_lose]
    # The gap down to the next miss costs nothing here, and half of it is a margin for other runs.
    threshold = (weakest + misses[misses < weakest].max(initial=0)) / 2
    if (share := len(hits) / hits_needed(recall)) < 1:
        # Lower by the share of the hits that is missing, but stop short of the crowd of misses.
        crowd = np.quantile(misses[misses < threshold], 1 - SPARE_MISSES) if (misses < threshold).any() else 0
        even = min(threshold, 0.5)
        floor = crowd if crowd < even else 0
        threshold = floor + share * (even - floor)
    return round(float(threshold), SCORE_DECIMALS + 1)


def _weaker_hits(
    descriptors: NDArray[Any], statistics: NDArray[Any], hit: NDArray[np.bool_], settings: Settings
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns copies of the hits with peaks removed at random, down to the counts of the richest misses.

    Without them, a run of strong crystals teaches a model to discard the weaker ones of the next run.
    """
    rng, counts = np.random.default_rng(0), statistics[:, 0]
    least = max(settings.min_peaks, np.quantile(counts[~hit], 0.99))
    wanted = least * rng.uniform(1, WEAKER_RANGE, len(counts))
    chosen = hit & (counts > wanted) & (settings.rule == "adaptive")
    shares = (wanted[chosen] / counts[chosen])[:, None]
    return rng.binomial(descriptors[chosen], shares), statistics[chosen] * shares


def _balanced(features: Floats, hit: NDArray[np.bool_]) -> tuple[Floats, NDArray[np.bool_]]:
    """Repeats the examples of the rarer class until the classes are about equal.

    Otherwise the run's hit rate would move the decision, and the MLP might learn only one class.
    """
    sizes = np.bincount(hit)
    repeats = (sizes.max() // sizes)[hit.astype(int)]
    return features.repeat(repeats, axis=0), hit.repeat(repeats)


def _scaling(features: Floats) -> Arrays:
    spread = np.maximum(features.std(axis=0), LEAST_SPREAD)
    return {"highest": features.max(axis=0), "centre": features.mean(axis=0), "spread": spread}


def _notes(outcome: Confusion, recall: float) -> list[str]:
    notes = []
    if outcome.hits < hits_needed(recall):
        notes.append(
            f"{outcome.hits:,} hits are too few to show a recall of {100 * recall:g}% (that takes "
            f"{hits_needed(recall):,}), so the threshold errs toward keeping frames"
        )
    if outcome.misses_kept > outcome.misses / 2:
        notes.append("the model keeps most misses, as some labelled hits look like them; check the labels")
    return notes
