"""GML as a method of `mpfast spi`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from mpfast.spi.gml.estimator import GML, WINDOW, Manifold
from mpfast.spi.gml.features import Projection, photons
from mpfast.spi.interface import OTHER_SORT, Arrays, Patterns, Selection, Selector

OUTLIER_SHARE = 0.011  # the paper removes 1,475 of 135,375 patterns
OUTLIER_FACTOR = 3.0
FEW_PHOTONS = 5  # if the mean hit has fewer photons than this, a single may have none
LEAST_SAMPLE = 30  # hits that show how bright a run is
# A run's mean hit, relative to that of training, within which the pulses are taken to be as strong. A run of singles
# alone is dimmer. A brighter run is rescaled sooner, or its singles would pass for multiples.
SAME_BRIGHTNESS = 0.55, 1.15


def brightness_limit(counts: NDArray[np.float64]) -> float:
    """Returns the photon count above which a pattern is an outlier: among the brightest, and far above the usual."""
    if not len(counts):
        return np.inf
    usual, brightest = np.quantile(counts, [0.75, 1 - OUTLIER_SHARE], method="higher")
    return float(max(OUTLIER_FACTOR * usual, brightest))


def usual_photons(patterns: Patterns) -> float:
    """Returns the mean count of the patterns that are no outliers."""
    counts = photons(patterns)
    return max(float(counts[counts <= brightness_limit(counts)].mean()), 1e-3)


@dataclass(eq=False)
class GmlSelector(Selector):
    """Classifies patterns with a fitted `GML`.

    A pattern's score is 1 less the distance of its prediction from 1. An empty or over-bright pattern scores at most 0.
    """

    projection: Projection
    manifold: Manifold
    functions: NDArray[np.float32]  # the prediction's weights, then those of the two coordinates shown
    photon_limit: float = np.inf

    method = "gml"

    def __post_init__(self) -> None:
        # A model that keeps brightness has learned from noisy patterns, so its prediction is a probability.
        self.keeps_doubts = bool(self.projection.brightness_weight)
        self.threshold = 0.5 if self.keeps_doubts else 1 - WINDOW

    @classmethod
    def of(cls, projection: Projection, fitted: GML) -> Self:
        """Takes from a fitted estimator what is needed to classify patterns and to plot them."""
        # The first eigenvector follows the density alone. Of the rest, show the two that say most about the label.
        telling = np.roll(np.r_[0, 1 + np.argsort(-np.abs(fitted.transform_vector_[1:]))], -1)
        shown = np.resize(telling, 2)
        coordinates = fitted.embedding_[:, shown] / fitted.eigenvalues_[shown]
        return cls(projection, fitted.manifold_, np.column_stack([fitted.weights_, coordinates]).astype(np.float32))

    def adapt(self, sample: Patterns, blank: Patterns | None = None) -> dict[str, float]:
        """Learns how bright the run's hits are, and the photon count above which none is a single."""
        if self.projection.brightness_weight and len(sample) >= LEAST_SAMPLE:
            usual = usual_photons(sample)
            if not SAME_BRIGHTNESS[0] <= usual / self.projection.usual_photons <= SAME_BRIGHTNESS[1]:
                self.projection = self.projection._replace(usual_photons=usual)
        # Measured on the singles, so that a run of mostly blanks does not make outliers of its hits.
        self.photon_limit = np.inf
        self.photon_limit = brightness_limit(photons(sample)[self.classify(sample).single])
        return {"photon_limit": self.photon_limit} if np.isfinite(self.photon_limit) else {}

    def classify(self, patterns: Patterns, blank: Patterns | None = None) -> Selection:
        extended = self.manifold.extend(self.projection(patterns), self.functions)
        score = 1 - np.abs(1 - extended[:, 0])
        counts = photons(patterns)
        may_be_empty = bool(self.projection.brightness_weight) and self.projection.usual_photons < FEW_PHOTONS
        score = np.where(((counts > 0) | may_be_empty) & (counts <= self.photon_limit), score, np.minimum(score, 0))
        sorts = np.where(counts > self.photon_limit, "it is far brighter than the run's singles", OTHER_SORT).tolist()
        return Selection(score >= self.threshold, score, extended[:, 1:].astype(np.float32), sorts)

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
        weight, usual = float(arrays.get("brightness_weight", 0)), float(arrays.get("usual_photons", 1))
        if not (0 <= weight < np.inf and 0 < usual < np.inf):
            raise ValueError("GML's brightness_weight or usual_photons is out of range")
        projection = Projection(arrays["profile"], arrays["centre"], arrays["axes"], weight, usual)
        return cls(projection, manifold, arrays["functions"])
