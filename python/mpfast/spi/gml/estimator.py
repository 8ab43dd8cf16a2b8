"""Geometric machine learning (Cruz-Chu et al., 2021) as a scikit-learn classifier."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from typing_extensions import Self

from mpfast.spi.gml.diffusion import diffusion_map, extension, ferguson_width
from mpfast.spi.gml.neighbours import Points, nearest

WINDOW = 0.2  # a single's prediction lies within this of 1


class Manifold(NamedTuple):
    """What it takes to extend functions of the training points to new ones."""

    points: Points
    neighbours: int
    width: float
    density: NDArray[np.float64]
    degree: NDArray[np.float64]

    def extend(self, queries: Points, functions: NDArray[Any]) -> NDArray[np.float64]:
        """Returns the values at the `queries` of functions that are known at the training points."""
        links = nearest(queries, self.points, self.neighbours)
        return np.asarray(extension(links, self.width, self.density, self.degree) @ functions)


class GML(ClassifierMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Expands the labels in a diffusion map's eigenvectors, and extends that expansion to new samples.

    Of the two classes, the greater (1, or True) is the singles. Each sample is linked to its `n_neighbors` nearest,
    itself included; the kernel is `width_factor` times Ferguson's width; a single is predicted within `window` of 1.
    """

    def __init__(
        self, n_neighbors: int = 20, width_factor: float = 10.0, n_eigenvectors: int = 201, window: float = WINDOW
    ) -> None:
        self.n_neighbors = n_neighbors
        self.width_factor = width_factor
        self.n_eigenvectors = n_eigenvectors
        self.window = window

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Builds the diffusion map of the samples `X`, and expands their labels `y` in its eigenvectors."""
        for name, value in self.get_params().items():
            if not value > 0:
                raise ValueError(f"{name} must be positive, not {value}")
        points, labels = validate_data(self, X, y, dtype=np.float32, order="C", copy=True)
        check_classification_targets(labels)
        self.classes_, single = np.unique(labels, return_inverse=True)
        if len(self.classes_) != 2:
            raise ValueError(f"Only binary classification is supported. The labels have {len(self.classes_)} class(es)")
        count = min(self.n_neighbors, len(points))
        graph = nearest(points, points, count)
        self.ferguson_width_ = ferguson_width(graph.squared_distance)
        width = self.width_factor * self.ferguson_width_
        self.eigenvalues_, self.embedding_, density, degree = diffusion_map(graph, width, self.n_eigenvectors)
        self.manifold_ = Manifold(points, count, width, density, degree)
        self.transform_vector_ = single.astype(np.float32) @ self.embedding_
        # Folding C and the eigenvalues into one vector spares prediction the eigenvectors.
        self.weights_ = self.embedding_ @ (self.transform_vector_ / self.eigenvalues_).astype(np.float32)
        return self

    def transform(self, X: ArrayLike) -> NDArray[np.float64]:
        """Returns the samples' coordinates in the training set's diffusion map."""
        queries = self._queries(X)
        return self.manifold_.extend(queries, self.embedding_) / self.eigenvalues_

    def prediction(self, X: ArrayLike) -> NDArray[np.float64]:
        """Returns the paper's prediction vector, which is near 1 for a single and near 0 for any other."""
        queries = self._queries(X)
        return self.manifold_.extend(queries, self.weights_)

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Returns the window less the prediction's distance from 1, which ranks samples as the paper does."""
        return self.window - np.abs(1 - self.prediction(X))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Returns the class of each sample."""
        single = self.decision_function(X) >= 0
        return np.asarray(self.classes_[single.astype(np.intp)])

    def _queries(self, X: ArrayLike) -> Points:
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, dtype=np.float32, order="C", reset=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
