import numpy as np
import pytest

from mpfast.spi.fit.mixture import NO_LIMIT, Mixture

SINGLES_AND_MULTIPLES = Mixture(*map(np.float32, ((1, 0), (0, 1), (0.5, 0.5), (0, 0), np.full((2, 2), NO_LIMIT))))


def run_of(share):
    """The log-likelihoods of 1,000 hits whose shapes are 4 standard deviations apart, and their photons."""
    rng = np.random.default_rng(0)
    multiple = rng.random(1000) > share
    likelihoods = -0.5 * (rng.normal(4 * multiple)[:, None] - [0, 4]) ** 2
    return likelihoods, 1000 * (1 + multiple) * rng.lognormal(0, 0.4, 1000)


@pytest.mark.parametrize("share", [0.05, 0.5, 0.95])
def test_the_share_of_singles_comes_from_the_run(share):
    assert SINGLES_AND_MULTIPLES.population(*run_of(share)).shares[0] == pytest.approx(share, abs=0.04)


def test_dimness_speaks_for_a_single_and_brightness_not_against_one():
    population = SINGLES_AND_MULTIPLES.population(*run_of(0.5))
    dim, bright, brightest = SINGLES_AND_MULTIPLES.probability(np.zeros((3, 2)), np.array([500, 3e3, 1e6]), population)
    assert dim > 0.95
    assert bright == brightest == pytest.approx(population.shares[0])
