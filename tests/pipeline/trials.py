"""Faults to add to scenes, and counts of the errors that a run's decisions hold."""

import numpy as np
from scenes import SHAPE, judge, scattered, spots

from mpfast.simulation.hard import Traits, hard_run


def expose(rng, images, level=5.0):
    """A frame for each image of mean photons; 0 gives a blank."""
    return np.array([rng.poisson(level + image, SHAPE) for image in images], np.uint16)


def crystal(rng, count=25, **spot):
    return spots(scattered(rng, count), **spot)


def blocks(positions, photons=200, shape=(1, 1)):
    """An image of even rectangles: hot pixels, clusters or short tracks."""
    image = np.zeros(SHAPE)
    for row, column in np.reshape(positions, (-1, 2)).astype(int):
        image[row : row + shape[0], column : column + shape[1]] = photons
    return image


def cosmic_rays(rng, count=5):
    return blocks(rng.uniform(8, 180, (count, 2)), 300, (1, 4))


def kept(results):
    return np.array([result.kept for result in results])


def simulated(words, seed=0, frames=60):
    """The words are the spots, pattern, delivery, detector and nuisances of a hard run."""
    words = words.split()
    return hard_run(Traits(*words[:4], tuple(words[4:])), seed, frames, size=192)


def assert_sorted(run, blanks_kept=0.06):
    """No crystal of this hard run is lost, and at most that share of its blanks is kept."""
    keeps = kept(judge(run.frames))
    assert run.crystal.any()
    assert keeps[run.crystal].all()
    assert keeps[~run.crystal].sum() <= blanks_kept * (~run.crystal).sum()
