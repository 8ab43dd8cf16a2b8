"""Trains GML, with the paper's search over the number of neighbours and the kernel's width."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit

from mpfast.errors import InputError
from mpfast.spi.gml.estimator import GML
from mpfast.spi.gml.features import Projection, photons
from mpfast.spi.gml.neighbours import Points
from mpfast.spi.gml.selector import LEAST_SAMPLE, GmlSelector, brightness_limit, usual_photons
from mpfast.spi.interface import Patterns, Pixels
from mpfast.spi.particles import Particle
from mpfast.spi.simulation import PAPER, Kind, simulate

SIMULATED_PATTERNS = 20_000
NEIGHBOURS = (10, 30, 100, 300, 1000)
WIDTH_FACTORS = (10.0, 100.0, 1000.0)
SEARCHED_PATTERNS, JUDGING_PATTERNS = 3000, 3000
POINTS_PER_NEIGHBOUR = 20  # a wider neighbourhood blurs the classes together, and is not tried
LEAST_PER_CLASS = 10
CLEAR_GAIN = 0.02  # in the mean squared error; shape alone carries over to other runs better, and so wins a near tie
# A hit's fluence is uniform within the first number of its mean, times a log-normal factor of the second.
FLUENCE_SPREADS = [(0, 0), (0.4, 0), (0.6, 0), (0.8, 0), *((0.8, tail) for tail in (0.3, 0.5, 0.75, 1, 1.5))]
RANKS = np.linspace(0.02, 0.98, 49)  # at which brightnesses are compared


def train_gml(
    pixels: Pixels,
    particle: Particle | None,
    sample: Patterns | None = None,
    labelled: tuple[Patterns, NDArray[Any]] | None = None,
    seed: int = 0,
    blank: Patterns | None = None,
    count: int = SIMULATED_PATTERNS,
) -> GmlSelector:
    """Trains on `count` patterns of the particle, on labelled patterns (1 for a single), or on both.

    Shape alone is learned from noise-free patterns. Where brightness is kept too, the patterns are made as bright and
    as noisy as the unlabelled `sample`. Held-out patterns choose between the two.
    """
    clean, as_measured, labels = [], [], []
    if particle is not None:
        patterns, kinds = simulate(particle, pixels, count, PAPER, seed)
        clean.append(patterns)
        labels.append(kinds == Kind.SINGLE)
        if sample is not None and len(sample) >= LEAST_SAMPLE:
            background = pixels.correction if blank is None else blank[0]
            rng = np.random.default_rng([seed, 1])  # the scenes' own seed would tie each one's fluence to its kind
            as_measured.append(_like(sample, patterns, background, rng))
    if labelled is not None:
        counts = photons(labelled[0])
        usable = (counts > 0) & (counts <= brightness_limit(counts))
        clean.append(labelled[0][usable])
        as_measured.append(clean[-1])
        labels.append(np.asarray(labelled[1], bool)[usable])
    if not labels:
        raise InputError("GML needs a particle model or labelled patterns")
    patterns, single = np.concatenate(clean), np.concatenate(labels)
    if min(single.sum(), (~single).sum()) < LEAST_PER_CLASS:
        raise InputError(
            f"GML needs {LEAST_PER_CLASS} singles and {LEAST_PER_CLASS} others, "
            f"but has {single.sum()} and {(~single).sum()}"
        )
    projection = Projection.fit(patterns, seed)
    points = projection(patterns)
    if len(as_measured) == len(clean):
        measured = np.concatenate(as_measured)
        bright = projection.with_brightness(measured, usual_photons(measured))
        bright_points = bright(measured)
        by_shape = _held_out_sharpness(points, projection(measured), single, seed)
        if _held_out_sharpness(bright_points, bright_points, single, seed) > by_shape + CLEAR_GAIN:
            projection, points = bright, bright_points
    return GmlSelector.of(projection, search(points, single, seed=seed).fit(points, single))


def _like(sample: Patterns, clean: Patterns, background: NDArray[Any], rng: np.random.Generator) -> Patterns:
    """Gives noise-free patterns the sample's mean signal and background, its spread of brightness, and photon noise."""
    counts, background = np.maximum(photons(sample), 0), np.maximum(background, 0)
    usual = sample[counts <= brightness_limit(counts)]
    mean = np.nansum(usual, axis=0) / np.maximum(np.isfinite(usual).sum(axis=0), 1)
    parts = np.column_stack([clean.mean(axis=0), background])
    weights = 1 / np.sqrt(np.maximum(mean, mean.mean()) + 1e-9)
    (signal, level), _ = nnls(parts * weights[:, None], np.maximum(mean, 0) * weights)
    signals, flat = signal * photons(clean), level * background.sum()
    even, normal = rng.uniform(-1, 1, len(clean)), rng.normal(size=len(clean))
    fluences = [(1 + reach * even) * np.exp(tail * normal - tail**2 / 2) for reach, tail in FLUENCE_SPREADS]

    def misfit(fluence: NDArray[np.float64]) -> float:
        ours, theirs = (np.sqrt(np.quantile(own, RANKS)) for own in (rng.poisson(signals * fluence + flat), counts))
        return float(np.linalg.norm(ours * (ours @ theirs) / (ours @ ours + 1e-9) - theirs))

    fluence = min(fluences, key=misfit)
    noisy = np.empty_like(clean)
    for row, pattern in enumerate(clean):
        noisy[row] = rng.poisson(signal * fluence[row] * pattern + level * background)
    return noisy


def _held_out_sharpness(training: Points, judged: Points, single: NDArray[np.bool_], seed: int) -> float:
    """Fits some of the `training` points, and scores other rows of `judged`, which show the same scenes."""
    fitted, held = next(_split(len(single), seed).split(training, single))
    estimator = GML(max(min(NEIGHBOURS), len(fitted) // 100), WIDTH_FACTORS[1]).fit(training[fitted], single[fitted])
    return _sharpness(estimator, judged[held], single[held])


def _split(count: int, seed: int) -> StratifiedShuffleSplit:
    judged = min(JUDGING_PATTERNS, count // 4)
    fitted = min(SEARCHED_PATTERNS, count - judged)
    return StratifiedShuffleSplit(1, train_size=fitted, test_size=judged, random_state=seed)


def search(
    points: Points,
    single: NDArray[np.bool_],
    neighbours: Sequence[int] = NEIGHBOURS,
    width_factors: Sequence[float] = WIDTH_FACTORS,
    seed: int = 0,
) -> GML:
    """Returns the unfitted estimator whose predictions, for patterns left out, lie closest about 0 and 1.

    A large set is searched on a part, and the neighbours found are scaled by the square root of the sizes' ratio.
    """
    split = _split(len(points), seed)
    most = max(min(neighbours), split.train_size // POINTS_PER_NEIGHBOUR)
    grid = {"n_neighbors": [count for count in neighbours if count <= most], "width_factor": list(width_factors)}
    trials = GridSearchCV(GML(), grid, scoring=_sharpness, cv=split, refit=False, error_score="raise")
    best = trials.fit(points, single).best_params_
    return GML(round(best["n_neighbors"] * np.sqrt(len(points) / split.train_size)), best["width_factor"])


def _sharpness(fitted: GML, points: Points, single: NDArray[np.bool_]) -> float:
    """Returns minus the mean squared difference between the predictions and the labels."""
    return -float(np.mean(np.square(fitted.prediction(points) - single)))
