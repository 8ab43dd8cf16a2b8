"""Trains GML, with the paper's search over the number of neighbours and the kernel's width."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit

from mpfast.errors import InputError
from mpfast.spi.gml.estimator import GML
from mpfast.spi.gml.features import Projection, photons
from mpfast.spi.gml.neighbours import Points
from mpfast.spi.gml.selector import GmlSelector, brightness_limit
from mpfast.spi.interface import Patterns, Pixels
from mpfast.spi.particles import Particle
from mpfast.spi.simulation import PAPER, Kind, simulate

SIMULATED_PATTERNS = 20_000
NEIGHBOURS = (10, 30, 100, 300, 1000)
WIDTH_FACTORS = (10.0, 100.0, 1000.0)
SEARCHED_PATTERNS, JUDGING_PATTERNS = 3000, 3000
POINTS_PER_NEIGHBOUR = 20  # a wider neighbourhood blurs the classes together, and is not tried
LEAST_PER_CLASS = 10


def train_gml(
    pixels: Pixels,
    particle: Particle | None,
    sample: Patterns | None = None,
    labelled: tuple[Patterns, NDArray[Any]] | None = None,
    seed: int = 0,
    blank: Patterns | None = None,
    count: int = SIMULATED_PATTERNS,
) -> GmlSelector:
    """Trains on `count` noise-free patterns of the particle, on labelled patterns (1 for a single), or on both.

    GML learns nothing from the unlabelled `sample` and its `blank`.
    """
    sets = []
    if particle is not None:
        patterns, kinds = simulate(particle, pixels, count, PAPER, seed)
        sets.append((patterns, kinds == Kind.SINGLE))
    if labelled is not None:
        counts = photons(labelled[0])
        usable = (counts > 0) & (counts <= brightness_limit(counts))
        sets.append((labelled[0][usable], np.asarray(labelled[1], bool)[usable]))
    if not sets:
        raise InputError("GML needs a particle model or labelled patterns")
    patterns, single = sets[0] if len(sets) == 1 else map(np.concatenate, zip(*sets, strict=True))
    if min(single.sum(), (~single).sum()) < LEAST_PER_CLASS:
        raise InputError(
            f"GML needs {LEAST_PER_CLASS} singles and {LEAST_PER_CLASS} others, "
            f"but has {single.sum()} and {(~single).sum()}"
        )
    projection = Projection.fit(patterns, seed)
    points = projection(patterns)
    return GmlSelector.of(projection, search(points, single, seed=seed).fit(points, single))


def search(
    points: Points,
    single: NDArray[np.bool_],
    neighbours: Sequence[int] = NEIGHBOURS,
    width_factors: Sequence[float] = WIDTH_FACTORS,
    seed: int = 0,
) -> GML:
    """The unfitted estimator whose predictions, for patterns left out, lie closest about 0 and 1.

    A large set is searched on a part, and the neighbours found are scaled by the square root of the sizes' ratio.
    """
    judged = min(JUDGING_PATTERNS, len(points) // 4)
    fitted = min(SEARCHED_PATTERNS, len(points) - judged)
    most = max(min(neighbours), fitted // POINTS_PER_NEIGHBOUR)
    grid = {"n_neighbors": [count for count in neighbours if count <= most], "width_factor": list(width_factors)}
    split = StratifiedShuffleSplit(1, train_size=fitted, test_size=judged, random_state=seed)
    trials = GridSearchCV(GML(), grid, scoring=_sharpness, cv=split, refit=False, error_score="raise")
    best = trials.fit(points, single).best_params_
    return GML(round(best["n_neighbors"] * np.sqrt(len(points) / fitted)), best["width_factor"])


def _sharpness(fitted: GML, points: Points, single: NDArray[np.bool_]) -> float:
    return -float(np.mean(np.square(fitted.prediction(points) - single)))
