"""A trained model that tells hits from misses."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError
from mpfast.pipeline.decide.predictors import PREDICTORS, Arrays, Floats
from mpfast.pipeline.result import STATISTICS
from mpfast.pipeline.settings import Rule, Settings
from mpfast.support.model_file import ModelFormat

FORMAT = ModelFormat("mpfast_model", version=1, command="mpfast train")
SCORE_DECIMALS = 5
BATCH_FRAMES = 512


def features_of(descriptors: NDArray[Any], statistics: NDArray[Any], rule: Rule) -> Floats:
    """Returns the features that a classifier sees, with a row for each frame.

    The paper's rule uses its descriptor alone. The adaptive rule sorts the sectors, because detectors have their gaps
    in different places. It then scales them to add up to the count rule's score, which discounts ice and streaks even
    if the training run had none. The score itself follows, and then the other statistics divided by the number of
    peaks.
    """
    if rule == "paper":
        return np.log1p(descriptors.astype(np.float64))
    score, peaks = statistics[:, :1].astype(np.float64), np.maximum(descriptors.sum(axis=1, keepdims=True), 1)
    return np.hstack(
        [np.log1p(np.sort(descriptors, axis=1) * score / peaks), np.log1p(score), statistics[:, 1:] / peaks]
    )


def scaled(features: Floats, arrays: Arrays) -> Floats:
    """Centres and scales the features as they were in training.

    Each is first capped at its highest value in training. An SVM would take a richer frame for neither class.
    """
    return np.asarray((np.minimum(features, arrays["highest"]) - arrays["centre"]) / arrays["spread"])


def differences(ours: Settings, theirs: Settings) -> list[str]:
    """Returns the names of the settings that would make two runs' features differ."""
    unused = "threshold" if "adaptive" in (ours.rule, theirs.rule) else None
    return [
        name
        for name, value in asdict(ours).items()
        if name not in (unused, "keep_margin") and value != getattr(theirs, name)
    ]


def as_options(settings: Settings, names: list[str]) -> str:
    """Writes the named settings as options of the command line, for a message."""
    return " ".join(f"--{name.replace('_', '-')} {getattr(settings, name)}" for name in names)


@dataclass(frozen=True, eq=False)
class Model:
    """A trained classifier, held as plain arrays, with the settings under which it was trained."""

    classifier: str
    settings: Settings  # of the runs that it was trained on
    arrays: Arrays
    threshold: float = 0.5  # a score from here up is a hit
    training: dict[str, Any] = field(default_factory=dict)  # for people to read
    file: str | None = None

    def check(self, settings: Settings) -> None:
        """Raises `InputError` if a run under these settings would give other features than the training runs did."""
        if names := differences(self.settings, settings):
            raise InputError(
                f"{self.file or 'the model'} was trained under {as_options(self.settings, names)}, "
                f"and cannot judge a run under {as_options(settings, names)}"
            )

    def scores(self, descriptors: NDArray[Any], statistics: NDArray[Any]) -> Floats:
        """Returns a score from 0 to 1 for each frame. The higher it is, the more the frame looks like a hit."""
        features, scores = features_of(descriptors, statistics, self.settings.rule), np.empty(len(descriptors))
        for start in range(0, len(features), BATCH_FRAMES):
            batch = slice(start, start + BATCH_FRAMES)
            scores[batch] = PREDICTORS[self.classifier](self.arrays, scaled(features[batch], self.arrays))
        return scores.round(SCORE_DECIMALS)

    def describe(self) -> dict[str, Any]:
        """Returns what a run's summary records about the model."""
        return {"file": self.file, "classifier": self.classifier, "training": self.training}

    def save(self, path: Path) -> None:
        header = {
            "classifier": self.classifier,
            "settings": asdict(self.settings),
            "threshold": self.threshold,
            "training": self.training,
        }
        FORMAT.write(path, header, self.arrays)


def model_for(settings: Settings, given: Model | Path | str | None) -> Model | None:
    """Loads the model if it is a file, and refuses it if it was trained under other settings."""
    model = load_model(given) if isinstance(given, Path | str) else given
    if model:
        model.check(settings)
    return model


def load_model(path: Path | str) -> Model:
    """Reads a model file, and refuses one whose arrays do not make a working classifier."""
    with FORMAT.reading(path) as (header, arrays):
        settings, threshold = Settings(**header["settings"]), float(header["threshold"])
        model = Model(header["classifier"], settings, arrays, threshold, header["training"], str(Path(path).absolute()))
        if model.classifier == "rf":
            _check_forest(arrays)
        _try_out(model)
    return model


def _check_forest(arrays: Arrays) -> None:
    """Checks all nodes of a random forest, since `_try_out` reaches only a few of them."""
    nodes, shares = len(arrays["children"]), arrays["hit_share"]
    limits = {"roots": nodes, "children": nodes, "feature": arrays["centre"].size}
    if not (
        arrays["children"].shape == (nodes, 2)
        and arrays["feature"].shape == arrays["split"].shape == shares.shape == (nodes,)
        and all(0 <= arrays[name].min() <= arrays[name].max() < limit for name, limit in limits.items())
        and 0 <= shares.min() <= shares.max() <= 1
    ):
        raise ValueError("its trees are inconsistent")


def _try_out(model: Model) -> None:
    """Scores three made-up frames, so that a damaged model fails when it is loaded and not during a run."""
    counts = np.array([[0], [3], [1000]])
    with np.errstate(all="ignore"):
        scores = model.scores(counts.repeat(model.settings.regions, 1), counts.repeat(len(STATISTICS), 1))
    if not all(0 <= value <= 1 for value in (*scores, model.threshold)):
        raise ValueError("its scores or threshold are not between 0 and 1")
