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
    """The paper's rule has its descriptor alone.

    Otherwise the sectors are sorted, as detectors have their gaps in different places, and share out the count rule's
    score, which discounts ice and streaks even if the training run had none. The other statistics are per peak.
    """
    if rule == "paper":
        return np.log1p(descriptors.astype(np.float64))
    score, peaks = statistics[:, :1].astype(np.float64), np.maximum(descriptors.sum(axis=1, keepdims=True), 1)
    return np.hstack(
        [np.log1p(np.sort(descriptors, axis=1) * score / peaks), np.log1p(score), statistics[:, 1:] / peaks]
    )


def scaled(features: Floats, arrays: Arrays) -> Floats:
    """A frame richer than any in training counts as the richest: an SVM would take it for neither class."""
    return np.asarray((np.minimum(features, arrays["highest"]) - arrays["centre"]) / arrays["spread"])


def differences(ours: Settings, theirs: Settings) -> list[str]:
    """The names of the settings that make two runs' features differ."""
    unused = "threshold" if "adaptive" in (ours.rule, theirs.rule) else None
    return [
        name
        for name, value in asdict(ours).items()
        if name not in (unused, "keep_margin") and value != getattr(theirs, name)
    ]


def as_options(settings: Settings, names: list[str]) -> str:
    return " ".join(f"--{name.replace('_', '-')} {getattr(settings, name)}" for name in names)


@dataclass(frozen=True, eq=False)
class Model:
    classifier: str
    settings: Settings  # of the runs that it was trained on
    arrays: Arrays
    threshold: float = 0.5  # a score from here up is a hit
    training: dict[str, Any] = field(default_factory=dict)  # for people to read
    file: str | None = None

    def check(self, settings: Settings) -> None:
        if names := differences(self.settings, settings):
            raise InputError(
                f"{self.file or 'the model'} was trained under {as_options(self.settings, names)}, "
                f"and cannot judge a run under {as_options(settings, names)}"
            )

    def scores(self, descriptors: NDArray[Any], statistics: NDArray[Any]) -> Floats:
        features, scores = features_of(descriptors, statistics, self.settings.rule), np.empty(len(descriptors))
        for start in range(0, len(features), BATCH_FRAMES):
            batch = slice(start, start + BATCH_FRAMES)
            scores[batch] = PREDICTORS[self.classifier](self.arrays, scaled(features[batch], self.arrays))
        return scores.round(SCORE_DECIMALS)

    def describe(self) -> dict[str, Any]:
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
    with FORMAT.reading(path) as (header, arrays):
        settings, threshold = Settings(**header["settings"]), float(header["threshold"])
        model = Model(header["classifier"], settings, arrays, threshold, header["training"], str(Path(path).absolute()))
        if model.classifier == "rf":
            _check_forest(arrays)
        _try_out(model)
    return model


def _check_forest(arrays: Arrays) -> None:
    """A trial reaches only a few of the nodes."""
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
    counts = np.array([[0], [3], [1000]])
    with np.errstate(all="ignore"):
        scores = model.scores(counts.repeat(model.settings.regions, 1), counts.repeat(len(STATISTICS), 1))
    if not all(0 <= value <= 1 for value in (*scores, model.threshold)):
        raise ValueError("its scores or threshold are not between 0 and 1")
