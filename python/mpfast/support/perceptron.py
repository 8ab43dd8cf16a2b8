"""The forward pass of a multi-layer perceptron."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def logistic(values: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(0.5 * values)  # type: ignore[no-any-return, unused-ignore]


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "logistic": logistic,
    "tanh": np.tanh,
    "relu": lambda values: np.maximum(values, 0),
}


def log_odds(
    layers: Sequence[tuple[Array, Array]], activation: str, features: Array, product: Callable[..., Array] = np.matmul
) -> Array:
    """Returns the log odds that a perceptron with one output gives for each row of features."""
    return outputs(layers, activation, features, product).squeeze(axis=-1)


def outputs(
    layers: Sequence[tuple[Array, Array]], activation: str, features: Array, product: Callable[..., Array] = np.matmul
) -> Array:
    """Returns the last layer's outputs, with no activation. Each layer is a pair of weights and biases."""
    for number, (weights, biases) in enumerate(layers):
        features = product(ACTIVATIONS[activation](features) if number else features, weights) + biases
    return features
