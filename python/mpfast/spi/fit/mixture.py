"""The classes that the network tells apart, and their shares of a run."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.spi.polar import TINY, Floats

BELIEF = 20  # the usual shares count for as much as so many patterns
ROUNDS = 50
NO_LIMIT = 2  # above any share
BRIGHTER = 0.75  # how much brighter an incoherent multiple is than a single, in the logarithm
LEAST_VARIANCE = 0.05  # of that logarithm
MOST_DIMNESS = 6  # in log-likelihood


def softmax(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    """Turns each row of logits into probabilities."""
    chances = np.exp(logits - logits.max(1, keepdims=True), dtype=np.float64)
    return np.asarray(chances / chances.sum(1, keepdims=True))


class Population(NamedTuple):
    """How one run's hits divide among the classes, and how bright its singles and multiples are."""

    shares: Floats  # of the classes
    level: float = 0  # the logarithm of the photons midway between a single and a multiple
    steepness: float = 0  # of the log-likelihood between them


@dataclass(frozen=True, eq=False)
class Mixture:
    """Turns the network's likelihoods into probabilities, by learning each class's share of a run.

    The sum of two smooth particles can look like one rough particle. The rest of the run says which is likelier.
    """

    single: Floats  # for each class, 1 or 0
    multiple: Floats  # likewise, for the incoherent ones
    usual: Floats  # the shares that are expected of a run before it is seen
    least: Floats  # the least share of each class
    most: Floats  # (classes, classes): the greatest share is this matrix times the shares

    @classmethod
    def of_two(cls, least: float = 0, most: float = NO_LIMIT) -> "Mixture":
        """Returns a mixture of only singles and others, with these limits on the singles' share."""
        parts = (1, 0), (0, 0), (0.5, 0.5), (least, 0), ((most, most), (NO_LIMIT, NO_LIMIT))
        return cls(*(np.array(part, np.float32) for part in parts))

    def population(self, log_likelihoods: Floats, photons: Floats) -> Population:
        """Finds the most probable population for these hits, by expectation-maximisation."""
        found = Population(self.usual)
        each = np.log(np.maximum(photons, 1))[:, None] - BRIGHTER * self.multiple  # of one of the particles
        for _ in range(ROUNDS):
            chances = self.chances(log_likelihoods, photons, found)
            members = chances.sum(0) + BELIEF * self.usual
            shares = (members / members.sum()).astype(np.float32)
            limited = shares.clip(self.least, self.most @ shares)
            free = limited == shares
            shares = np.where(free, shares * (1 - limited[~free].sum()) / (shares[free].sum() + TINY), limited)
            weights = chances * (self.single + self.multiple) + TINY
            mean = np.average(each, weights=weights)
            variance = np.average((each - mean) ** 2, weights=weights) + LEAST_VARIANCE
            found = Population(shares, float(mean + BRIGHTER / 2), float(BRIGHTER / variance))
        return found

    def probability(self, log_likelihoods: Floats, photons: Floats, population: Population) -> NDArray[np.float64]:
        """Returns each pattern's probability of being a single."""
        return self.chances(log_likelihoods, photons, population) @ self.single

    def chances(self, log_likelihoods: Floats, photons: Floats, population: Population) -> NDArray[np.float64]:
        """Returns each class's probability.

        A dim pattern is hardly a multiple. A bright one may have met the beam's centre, so that says nothing.
        """
        shares, level, steepness = population
        dimness = (steepness * (level - np.log(np.maximum(photons, 1)))).clip(0, MOST_DIMNESS)
        return softmax(log_likelihoods + np.log(shares) - np.outer(dimness, self.multiple))
