"""The trained perceptrons."""

from dataclasses import dataclass

import numpy as np

from mpfast.spi.polar import Floats
from mpfast.support import perceptron


@dataclass(frozen=True, eq=False)
class Network:
    """Perceptrons with two hidden layers, stacked along the first axis. Their mean is each class's log-likelihood."""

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
        """Centres and scales the features as they were in training."""
        return (features - self.centre) / self.scale

    def log_likelihoods(self, features: Floats) -> Floats:
        """Returns each class's log-likelihood for each pattern, up to a constant for the pattern."""
        layers = (self.weights1, self.biases1), (self.weights2, self.biases2), (self.weights3, self.biases3)
        return np.asarray(perceptron.outputs(layers, "relu", self.scaled(features)).mean(0))
