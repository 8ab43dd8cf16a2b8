"""The trained default method."""

from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
from typing_extensions import Self

from mpfast.spi.fit.background import LEAST_PATTERNS, estimate_background
from mpfast.spi.fit.features import Features
from mpfast.spi.fit.mixture import Mixture, Population
from mpfast.spi.fit.network import Network
from mpfast.spi.fit.templates import Templates
from mpfast.spi.interface import Arrays, Patterns, Pixels, Selection, Selector
from mpfast.spi.polar import SECTORS, Floats, PolarGrid
from mpfast.spi.sizing import LEAST_SIZED, Profile, Sizer

VERSION = 2  # of the features and the arrays
FAINTEST = 4  # standard deviations above the background, for a single

Part = TypeVar("Part", Templates, Network, Mixture)


class FitSelector(Selector):
    """The score is the probability of a single. Version 1 has no `profile`."""

    method = "fit"
    threshold = 0.5

    def __init__(
        self,
        grid: PolarGrid,
        templates: Templates,
        profile: Profile | None,
        network: Network,
        mixture: Mixture,
        background: Floats,
    ) -> None:
        self.grid, self.templates, self.profile = grid, templates, profile
        self.network, self.mixture = network, mixture
        self.background: Floats = background
        self._population = Population(mixture.usual)
        self._features = Features(grid, templates, Sizer(grid, profile) if profile else None)

    def adapt(self, sample: Patterns, blank: Patterns | None = None) -> dict[str, float]:
        """Too small a sample leaves the background as it was."""
        counts = self.grid.counts(sample)
        counts = counts[counts.any(1)]
        enough = len(counts) >= (LEAST_SIZED if self.profile else LEAST_PATTERNS)
        if blank is not None:
            self.background = self.grid.counts(blank)[0]
        elif enough:
            self.background = estimate_background(self.grid, self.templates, counts)
        if enough:
            likelihoods = self.network.log_likelihoods(self._features(counts, self.background))
            self._population = self.mixture.population(likelihoods, self._photons(counts))
        share = self._population.shares @ self.mixture.single
        return {"background_photons": float(self.background.sum()), "single_share": float(share)}

    def classify(self, patterns: Patterns) -> Selection:
        counts = self.grid.counts(patterns)
        features, photons = self._features(counts, self.background), self._photons(counts)
        score = self.mixture.probability(self.network.log_likelihoods(features), photons, self._population)
        score[~counts.any(1)] = 0
        if self.profile:
            score[photons < FAINTEST * np.sqrt(self.background @ self.templates.weight**2)] = 0
        return Selection(score >= self.threshold, score, self.network.scaled(features) @ self.network.projection)

    def _photons(self, counts: Floats) -> Floats:
        return (counts - self.background) @ self.templates.weight

    def to_arrays(self) -> Arrays:
        parts = {"templates": self.templates, "network": self.network, "mixture": self.mixture}
        return {
            "fit_version": np.array(VERSION),
            "fit_q": self.grid.pixels.q,
            "fit_correction": self.grid.pixels.correction,
            "background": self.background,
            **(self.profile.to_arrays() if self.profile else {}),
            **{f"{prefix}_{name}": array for prefix, part in parts.items() for name, array in vars(part).items()},
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        if arrays["fit_version"] == 1:
            arrays = _from_version_1(arrays)
        elif arrays["fit_version"] != VERSION:
            raise ValueError(f"the model has version {arrays['fit_version']} of the method, not {VERSION}: train again")
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("the model holds numbers that are not finite")

        def part(kind: type[Part]) -> Part:
            return kind(*(arrays[f"{kind.__name__.lower()}_{field.name}"] for field in fields(kind)))

        grid = PolarGrid(Pixels(arrays["fit_q"], arrays["fit_correction"]), len(arrays["background"]) // SECTORS)
        return cls(
            grid, part(Templates), Profile.from_arrays(arrays), part(Network), part(Mixture), arrays["background"]
        )


def _from_version_1(arrays: Arrays) -> dict[str, Any]:
    """It weighed all cells alike, had one output for two classes, and took 25% to 90% of the hits for singles."""
    last_layer = {name: arrays[name] * np.array([1, 0], np.float32) for name in ("network_weights3", "network_biases3")}
    mixture = {f"mixture_{name}": array for name, array in vars(Mixture.of_two(0.25, 0.9)).items()}
    return {**arrays, **last_layer, **mixture, "templates_weight": np.ones_like(arrays["background"])}
