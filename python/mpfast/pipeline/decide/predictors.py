"""The four classifiers as functions of plain arrays. Each gives a score from 0 to 1 for every row of features.

Sums use `einsum`, not BLAS, whose rounding depends on the size of the batch.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.support.perceptron import log_odds, logistic

Arrays = Mapping[str, NDArray[Any]]
Floats = NDArray[np.float64]

FOREST_DEPTH = 30


def perceptron(arrays: Arrays, features: Floats) -> Floats:
    """Scores with a multilayer perceptron."""
    count = sum(name.startswith("weights_") for name in arrays)
    layers = [(arrays[f"weights_{layer}"], arrays[f"biases_{layer}"]) for layer in range(count)]
    return logistic(log_odds(layers, str(arrays["activation"]), features, partial(np.einsum, "fi,io->fo")))


def support_vectors(arrays: Arrays, features: Floats) -> Floats:
    """Scores with a support vector machine that has a Gaussian (RBF) kernel."""
    vectors = arrays["vectors"]
    distances = (features**2).sum(axis=1)[:, None] + (vectors**2).sum(axis=1)
    distances -= 2 * np.einsum("fi,vi->fv", features, vectors)
    return logistic((np.exp(-arrays["gamma"] * distances) * arrays["weights"]).sum(axis=1) + arrays["bias"])


def forest(arrays: Arrays, features: Floats) -> Floats:
    """Scores with a random forest: the share of hits in the leaf that a frame reaches, averaged over the trees.

    All trees share one table of nodes, in which a leaf is its own child.
    """
    roots, values = arrays["roots"], features.astype(np.float32).ravel()  # the type that the trees were grown on
    nodes, starts = np.tile(roots, len(features)), np.arange(0, values.size, features.shape[1]).repeat(len(roots))
    moving = np.arange(len(nodes))
    for _ in range(FOREST_DEPTH):
        here = nodes[moving]
        right = values[starts[moving] + arrays["feature"][here]] > arrays["split"][here]
        nodes[moving] = below = arrays["children"][here, right.view(np.uint8)]
        if not len(moving := moving[below != here]):
            break
    return np.asarray(arrays["hit_share"][nodes].reshape(len(features), len(roots)).mean(axis=1))


def naive_bayes(arrays: Arrays, features: Floats) -> Floats:
    """Scores with Gaussian naive Bayes.

    Its log-odds run into thousands. They pass through `arcsinh`, or nearly every score would be exactly 0 or 1.
    """
    misfit = (features[:, None] - arrays["means"]) ** 2 / arrays["variances"] + np.log(arrays["variances"])
    miss, hit = (np.log(arrays["priors"]) - 0.5 * misfit.sum(axis=2)).T
    return logistic(np.arcsinh(hit - miss))


PREDICTORS: dict[str, Callable[[Arrays, Floats], Floats]] = {
    "mlp": perceptron,
    "svm": support_vectors,
    "rf": forest,
    "nb": naive_bayes,
}
