"""Fits the perceptrons to features."""

import warnings
from concurrent.futures import Executor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from mpfast.spi.fit.network import Network
from mpfast.spi.polar import Floats

NETWORKS = 2
LAYERS = (160, 64)
SCHEDULE = ((2e-3, 8), (2e-4, 3))  # learning rate, epochs
PENALTY = 0.05
LEAST_STEPS = 60  # in an epoch


class FeatureTable(NamedTuple):
    """The features of some examples, and the class of each."""

    features: Floats
    classes: NDArray[np.intp]  # numbered from 0, with none left out


def fit_network(table: FeatureTable, single: NDArray[np.bool_], rng: np.random.Generator, pool: Executor) -> Network:
    """Fits `NETWORKS` perceptrons to the table, and joins them. `single` says which classes are singles."""
    features, classes = table
    centre, scale = features.mean(0), features.std(0) + np.float32(0.01)
    scaled = (features - centre) / scale
    batch = int(np.clip(len(classes) // LEAST_STEPS, 8, 256))

    def fitted(seed: int) -> MLPClassifier:
        state = np.random.RandomState(seed)
        member = MLPClassifier(LAYERS, alpha=PENALTY, batch_size=batch, random_state=state, warm_start=True)
        for rate, epochs in SCHEDULE:
            member.set_params(learning_rate_init=rate, max_iter=epochs).fit(scaled, classes)
        return member

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the schedule is fixed
        members = list(pool.map(fitted, rng.integers(1 << 31, size=NETWORKS)))
    layers = []
    for layer in range(len(LAYERS) + 1):
        layers.append(np.stack([member.coefs_[layer] for member in members]))
        layers.append(np.stack([member.intercepts_[layer][None] for member in members]))
    if len(single) == 2:  # scikit-learn then has an output for the second class alone
        layers[-2:] = (array * (0, 1) for array in layers[-2:])
    layers[-1] = layers[-1] - np.log(np.bincount(classes))  # from probabilities to likelihoods
    projection = _projection(scaled, single[classes])
    return Network(*(array.astype(np.float32) for array in (centre, scale, *layers, projection)))


def _projection(scaled: Floats, single: NDArray[np.bool_]) -> Floats:
    """Returns the embedding's two axes: from the others to the singles, and the widest spread across that."""
    towards = scaled[single].mean(0) - scaled[~single].mean(0)
    towards /= np.linalg.norm(towards)
    rest = scaled[:5000] - np.outer(scaled[:5000] @ towards, towards)
    return np.stack([towards, np.linalg.eigh(rest.T @ rest)[1][:, -1]], 1)


def calibrated(network: Network, table: FeatureTable, single: NDArray[np.bool_]) -> Network:
    """Returns the network with its outputs rescaled to fit the held-out examples in `table`.

    This is Platt scaling for equal shares of singles and others. It is drawn toward no change where examples are few.
    """
    raw, truth = network.log_likelihoods(table.features).astype(np.float64), single[table.classes]
    weight = 0.5 / np.where(truth, truth.mean(), 1 - truth.mean())

    def loss(line: NDArray[np.float64]) -> float:
        singles, others = (logsumexp(line[0] * raw[:, own], 1, 1 / own.sum()) for own in (single, ~single))
        margin = np.where(truth, 1, -1) * (singles - others + line[1])
        return float(weight @ np.logaddexp(0, -margin) + 2 * ((line - [1, 0]) ** 2).sum())

    slope, offset = minimize(loss, [1.0, 0.0], bounds=[(0.05, 3), (None, None)]).x.astype(np.float32)
    return replace(network, weights3=network.weights3 * slope, biases3=network.biases3 * slope + offset * single)
