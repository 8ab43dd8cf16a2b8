"""GML as a method of `mpfast spi`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from mpfast.spi.gml.estimator import GML, WINDOW, Manifold
from mpfast.spi.gml.features import Projection, photons
from mpfast.spi.interface import Arrays, Patterns, Selection, Selector

OUTLIER_SHARE = 0.011  # the paper removes 1,475 of 135,375 patterns
OUTLIER_FACTOR = 3.0


def brightness_limit(counts: NDArray[np.float64]) -> float:
    """The photon count above which a pattern is an outlier: among the brightest, and far above the usual."""
    if not len(counts):
        return np.inf
    usual, brightest = np.quantile(counts, [0.75, 1 - OUTLIER_SHARE], method="higher")
    return float(max(OUTLIER_FACTOR * usual, brightest))


@dataclass(eq=False)
class GmlSelector(Selector):
    """A pattern's score is 1 less its deviation; an empty or over-bright pattern's is at most 0."""

    projection: Projection
    manifold: Manifold
    functions: NDArray[np.float32]  # the prediction's weights, then those of the two coordinates shown
    photon_limit: float = np.inf

    method = "gml"
    threshold = 1 - WINDOW

    @classmethod
    def of(cls, projection: Projection, fitted: GML) -> Self:
        # The first eigenvector follows the density alone. Of the rest, show the two that say most about the label.
        telling = np.roll(np.r_[0, 1 + np.argsort(-np.abs(fitted.transform_vector_[1:]))], -1)
        shown = np.resize(telling, 2)
        coordinates = fitted.embedding_[:, shown] / fitted.eigenvalues_[shown]
        return cls(projection, fitted.manifold_, np.column_stack([fitted.weights_, coordinates]).astype(np.float32))

    def adapt(self, sample: Patterns, blank: Patterns | None = None) -> dict[str, float]:
        # Measured on the singles, so that a run of mostly blanks does not make outliers of its hits.
        self.photon_limit = np.inf
        self.photon_limit = brightness_limit(photons(sample)[self.classify(sample).single])
        return {"photon_limit": self.photon_limit} if np.isfinite(self.photon_limit) else {}

    def classify(self, patterns: Patterns) -> Selection:
        extended = self.manifold.extend(self.projection(patterns), self.functions)
        score = 1 - np.abs(1 - extended[:, 0])
        counts = photons(patterns)
        score = np.where((counts > 0) & (counts <= self.photon_limit), score, np.minimum(score, 0))
        return Selection(score >= self.threshold, score, extended[:, 1:].astype(np.float32))

    def to_arrays(self) -> Arrays:
        parts = {**self.projection._asdict(), **self.manifold._asdict(), "functions": self.functions}
        return {name: np.asarray(part) for name, part in parts.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        (count, components), pixels = arrays["points"].shape, arrays["profile"].size
        shapes = {
            "profile": (pixels,),
            "centre": (pixels,),
            "axes": (components, pixels),
            "points": (count, components),
            "neighbours": (),
            "width": (),
            "density": (count,),
            "degree": (count,),
            "functions": (count, 3),
        }
        for name, shape in shapes.items():
            if arrays[name].shape != shape or not np.isfinite(arrays[name]).all():
                raise ValueError(f"GML's {name} must be finite and of shape {shape}")
        neighbours, width = int(arrays["neighbours"]), float(arrays["width"])
        if not 1 <= neighbours <= count or min(width, arrays["density"].min(), arrays["degree"].min()) <= 0:
            raise ValueError("GML's neighbours, width, density or degree is out of range")
        points = np.ascontiguousarray(arrays["points"], np.float32)
        manifold = Manifold(points, neighbours, width, arrays["density"], arrays["degree"])
        return cls(Projection(*(arrays[name] for name in Projection._fields)), manifold, arrays["functions"])
