"""The trained default method."""

from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from mpfast.spi.fit.background import LEAST_PATTERNS, estimate_background
from mpfast.spi.fit.classes import SORTS
from mpfast.spi.fit.features import Features
from mpfast.spi.fit.mixture import Mixture, Population
from mpfast.spi.fit.network import Network
from mpfast.spi.fit.templates import Templates
from mpfast.spi.frame_background import BackgroundFit
from mpfast.spi.interface import OTHER_SORT, TOO_FAINT, Arrays, Patterns, Pixels, Selection, Selector
from mpfast.spi.polar import SECTORS, TINY, Floats, PolarGrid
from mpfast.spi.sizing import LEAST_SIZED, Profile, Sizer

VERSION = 3  # of the features and the arrays; since 3, the background is fitted to each pattern
FAINTEST = 4  # standard deviations above the background, for a single

Part = TypeVar("Part", Templates, Network, Mixture)


class FitSelector(Selector):
    """Classifies a pattern by how it departs from its best template. The score is the probability of a single.

    A model of version 1 has no `profile`.
    """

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
        version: int = VERSION,
    ) -> None:
        self.version, self.keeps_doubts = version, version >= 3
        self._fit_background = BackgroundFit(grid, profile) if profile and version >= 3 else None
        self.grid, self.templates, self.profile = grid, templates, profile
        self.network, self.mixture = network, mixture
        self.background: Floats = background
        self._population = Population(mixture.usual)
        self._features = Features(grid, templates, Sizer(grid, profile) if profile else None)

    def adapt(self, sample: Patterns, blank: Patterns | None = None) -> dict[str, float]:
        """Learns the run's background, and the share of its hits in each class.

        Too small a sample leaves the shares as they were, and the background too unless there are blanks.
        """
        counts = self.grid.counts(sample)
        counts = counts[counts.any(1)]
        enough = len(counts) >= (LEAST_SIZED if self.profile else LEAST_PATTERNS)
        if blank is not None:
            self.background = self.grid.counts(blank)[0]
        elif enough:
            self.background = estimate_background(self.grid, self.templates, counts)
        if enough:
            backgrounds = self._backgrounds(counts, blank)
            likelihoods = self.network.log_likelihoods(self._features(counts, backgrounds))
            self._population = self.mixture.population(likelihoods, (counts - backgrounds) @ self.templates.weight)
        share = self._population.shares @ self.mixture.single
        return {"background_photons": float(self.background.sum()), "single_share": float(share)}

    def classify(self, patterns: Patterns, blank: Patterns | None = None) -> Selection:
        counts, weight = self.grid.counts(patterns), self.templates.weight
        backgrounds = self._backgrounds(counts, blank)
        features, photons = self._features(counts, backgrounds), (counts - backgrounds) @ weight
        chances = self.mixture.chances(self.network.log_likelihoods(features), photons, self._population)
        score, is_empty = chances @ self.mixture.single, ~counts.any(1)
        is_faint = self._significance(counts, backgrounds) < FAINTEST if self.profile else is_empty
        score[is_empty | is_faint] = 0
        sorts = np.full(len(counts), OTHER_SORT, object)
        if len(self.mixture.single) == len(SORTS):
            names, members = np.unique(SORTS, return_inverse=True)
            others = chances * (1 - self.mixture.single) @ np.eye(len(names))[members]
            sorts[:] = names[others.argmax(1)]
        sorts[is_faint | is_empty] = TOO_FAINT
        embedding = self.network.scaled(features) @ self.network.projection
        return Selection(score >= self.threshold, score, embedding, sorts.tolist())

    def _significance(self, counts: Floats, backgrounds: Floats) -> Floats:
        """Returns by how many standard deviations each pattern stands above its background.

        It weighs each cell as a faint particle lights it. Before version 3, the central speckle hardly counted.
        """
        weight: NDArray[Any] = self.templates.weight
        if self.version >= 3:
            weight = self.templates.mean / (self.grid.ring_means(self.background) + self.templates.mean + TINY)
        return np.asarray((counts - backgrounds) @ weight / (np.sqrt(backgrounds @ weight**2) + TINY))

    def _backgrounds(self, counts: Floats, blank: Patterns | None) -> Floats:
        """Returns a background fitted to each pattern if blanks allow that, or else the run's one for all."""
        if blank is None or len(blank) < 2 or not self._fit_background:
            return self.background
        return self._fit_background(counts, *self.grid.mean_and_changes(blank))

    def to_arrays(self) -> Arrays:
        parts = {"templates": self.templates, "network": self.network, "mixture": self.mixture}
        return {
            "fit_version": np.array(self.version),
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
        elif arrays["fit_version"] not in (2, VERSION):
            raise ValueError(f"the model has version {arrays['fit_version']} of the method, not {VERSION}: train again")
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("the model holds numbers that are not finite")

        def part(kind: type[Part]) -> Part:
            return kind(*(arrays[f"{kind.__name__.lower()}_{field.name}"] for field in fields(kind)))

        grid = PolarGrid(Pixels(arrays["fit_q"], arrays["fit_correction"]), len(arrays["background"]) // SECTORS)
        parts = part(Templates), Profile.from_arrays(arrays), part(Network), part(Mixture)
        return cls(grid, *parts, arrays["background"], max(int(arrays["fit_version"]), 2))


def _from_version_1(arrays: Arrays) -> dict[str, Any]:
    """Converts the arrays of a model of version 1.

    That version weighed all cells alike, had one output for two classes, and took 25% to 90% of the hits for singles.
    """
    last_layer = {name: arrays[name] * np.array([1, 0], np.float32) for name in ("network_weights3", "network_biases3")}
    mixture = {f"mixture_{name}": array for name, array in vars(Mixture.of_two(0.25, 0.9)).items()}
    return {**arrays, **last_layer, **mixture, "templates_weight": np.ones_like(arrays["background"])}
