"""The trained default method. It needs NumPy alone."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from mpfast import perceptron
from mpfast.spi.fit.background import LEAST_PATTERNS, estimate_background
from mpfast.spi.fit.features import Features
from mpfast.spi.fit.polar import CELLS, Floats, PolarGrid
from mpfast.spi.fit.templates import Templates
from mpfast.spi.interface import Arrays, Patterns, Pixels, Selection, Selector

VERSION = 1  # of the features and the arrays
SHARE_LIMITS = (0.25, 0.9)  # a particle unlike its model looks like a scarcity of singles, and doubt keeps the frame
SHARE_PRIOR = 20  # patterns' worth of belief that half are singles
SHARE_ROUNDS = 50


def probability(log_odds: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds.astype(np.float64))))


@dataclass(frozen=True, eq=False)
class Network:
    """Perceptrons with two hidden layers, stacked along the first axis. Their mean is the log-likelihood ratio."""

    centre: Floats
    scale: Floats
    weights1: Floats
    biases1: Floats
    weights2: Floats
    biases2: Floats
    weights3: Floats
    biases3: Floats
    projection: Floats  # of the scaled features, for the embedding

    def scaled(self, features: Floats) -> Floats:
        return (features - self.centre) / self.scale

    def log_ratio(self, features: Floats) -> Floats:
        layers = (self.weights1, self.biases1), (self.weights2, self.biases2), (self.weights3, self.biases3)
        return np.asarray(perceptron.log_odds(layers, "relu", self.scaled(features)).mean(0))


class FitSelector(Selector):
    """The score is the probability of a single."""

    method = "fit"
    threshold = 0.5

    def __init__(
        self, grid: PolarGrid, templates: Templates, network: Network, background: Floats, single_share: float = 0.5
    ) -> None:
        self.grid = grid
        self.templates = templates
        self.network = network
        self.background = background
        self.single_share = single_share
        self._features = Features(grid, templates)

    def adapt(self, sample: Patterns) -> dict[str, float]:
        """Too small a sample leaves the background and the share of singles as they were."""
        counts = self.grid.counts(sample)
        counts = counts[counts.any(1)]
        if len(counts) >= LEAST_PATTERNS:
            self.background = estimate_background(self.grid, self.templates, counts)
            self.single_share = _share_of_singles(self.network.log_ratio(self._features(counts, self.background)))
        return {
            "background_photons": float(self.background.sum()),
            "single_share": self.single_share,
            "diameter_nm": float(self.templates.diameter),
        }

    def classify(self, patterns: Patterns) -> Selection:
        counts = self.grid.counts(patterns)
        features = self._features(counts, self.background)
        score = probability(self.network.log_ratio(features) + _log_odds(self.single_share))
        score[~counts.any(1)] = 0
        return Selection(score >= self.threshold, score, self.network.scaled(features) @ self.network.projection)

    def to_arrays(self) -> Arrays:
        return {
            "fit_version": np.array(VERSION),
            "fit_q": self.grid.pixels.q,
            "fit_correction": self.grid.pixels.correction,
            "background": self.background,
            "single_share": np.array(self.single_share),
            **{f"templates_{name}": array for name, array in vars(self.templates).items()},
            **{f"network_{name}": array for name, array in vars(self.network).items()},
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        if arrays["fit_version"] != VERSION:
            raise ValueError(f"the model has version {arrays['fit_version']} of the method, not {VERSION}: train again")
        selector = cls(
            PolarGrid(Pixels(arrays["fit_q"], arrays["fit_correction"])),
            Templates(*(arrays[f"templates_{field.name}"] for field in fields(Templates))),
            Network(*(arrays[f"network_{field.name}"] for field in fields(Network))),
            arrays["background"].reshape(CELLS),
            float(arrays["single_share"]),
        )
        if not all(np.isfinite(array).all() for array in selector.to_arrays().values()):
            raise ValueError("the model holds numbers that are not finite")
        return selector


def _log_odds(share: float) -> float:
    return float(np.log(share / (1 - share)))


def _share_of_singles(log_ratio: Floats) -> float:
    """The most probable share, by expectation-maximisation."""
    share = 0.5
    for _ in range(SHARE_ROUNDS):
        singles = probability(log_ratio + _log_odds(share)).sum()
        share = float(np.clip((singles + SHARE_PRIOR / 2) / (len(log_ratio) + SHARE_PRIOR), *SHARE_LIMITS))
    return share
