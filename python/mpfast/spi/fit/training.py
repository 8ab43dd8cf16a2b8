"""Trains the default method on simulated patterns, labelled ones or both."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from mpfast.errors import InputError
from mpfast.spi.fit.background import LEAST_PATTERNS, estimate_background
from mpfast.spi.fit.bank import at_measured_size, build_templates, ring_gain
from mpfast.spi.fit.examples import SampleStatistics, TrainingSet, simulated, varied
from mpfast.spi.fit.features import Features
from mpfast.spi.fit.polar import CELLS, Floats, PolarGrid
from mpfast.spi.fit.selector import FitSelector, Network
from mpfast.spi.interface import Patterns, Pixels
from mpfast.spi.particles import Particle, sphere
from mpfast.spi.simulation import SIGNAL_SHELL, Scatterer

EXAMPLES = 48_000
BATCH = 1000
HELD_OUT = 0.1  # share of the simulated examples that calibrates the probability
HELD_OUT_LABELS = 0.2
VARIATIONS = 20  # of each labelled pattern, at most
LEAST_LABELS = 10  # of each class
LARGEST_SAMPLE = 2000
NETWORKS = 3
LAYERS = (96, 32)
SCHEDULE = ((2e-3, 8), (2e-4, 3))  # learning rate, epochs
LEAST_STEPS = 60  # in an epoch

Table = tuple[Floats, NDArray[np.bool_]]  # features, and which rows are singles


def train_default(
    pixels: Pixels,
    particle: Particle | None,
    sample: Patterns | None = None,
    labelled: tuple[Patterns, NDArray[Any]] | None = None,
    seed: int = 0,
    examples: int = EXAMPLES,
) -> FitSelector:
    """`sample` is unlabelled patterns, which give the size, brightness and background; labels are true for singles."""
    if particle is None and labelled is None:
        raise InputError("training needs a particle model or labelled patterns")
    rng = np.random.default_rng(seed)
    grid = PolarGrid(pixels)
    seen = np.empty((0, CELLS), np.float32) if sample is None else grid.counts(sample)
    singles = seen
    if labelled is not None:
        counts, single = grid.counts(labelled[0]), _checked_labels(labelled)
        seen, singles = np.concatenate([seen, counts]), counts[single]
    seen = rng.permutation(seen[seen.any(1)])[:LARGEST_SAMPLE]

    model = particle or sphere(SIGNAL_SHELL[1] / float(grid.ring_radius[-1]))
    if len(singles) >= LEAST_LABELS:
        model = at_measured_size(model, grid, singles, rng)
    scatterer = Scatterer(model, grid.q, grid.blur)
    templates = build_templates(scatterer, grid, model, rng)
    background, run = np.zeros(CELLS, np.float32), None
    if len(seen) >= LEAST_PATTERNS:
        background = estimate_background(grid, templates, seen)
        gain = ring_gain(templates, seen, background)
        templates = replace(templates, mean=templates.mean * gain)
        background = estimate_background(grid, templates, seen)
        photons = np.maximum((seen - background).sum(1), 1 + 3 * np.sqrt(background.sum()))
        run = SampleStatistics(photons, background, gain)
    features = Features(grid, templates)

    def tables(make: Callable[[int], TrainingSet], count: float) -> list[Table]:
        batches = (make(min(BATCH, max(int(count) - done, 2))) for done in range(0, int(count), BATCH))
        return [(features(batch.counts, batch.background), batch.single) for batch in batches]

    training: list[Table] = []
    if particle is not None:
        training += tables(lambda n: simulated(scatterer, grid, run, n, rng), examples * (1 - HELD_OUT))
    if labelled is None:
        calibration = tables(lambda n: simulated(scatterer, grid, run, n, rng), examples * HELD_OUT)
    else:
        held = np.zeros(len(single), bool)
        for label in (True, False):
            members = rng.permutation(np.flatnonzero(single == label))
            held[members[: int(HELD_OUT_LABELS * len(members))]] = True
        kept_counts, kept_single = counts[~held], single[~held]
        count = min(VARIATIONS * len(single), examples // 2)
        training += tables(lambda n: varied(kept_counts, kept_single, background, n, rng), count)
        calibration = [(features(counts[held], background), single[held])]

    network = _calibrated(_fit_network(*_joined(training), rng), *_joined(calibration))
    return FitSelector(grid, templates, network, background)


def _checked_labels(labelled: tuple[Patterns, NDArray[Any]]) -> NDArray[np.bool_]:
    patterns, labels = labelled
    if np.shape(labels) != (len(patterns),) or not np.isin(labels, (0, 1)).all():
        raise InputError("each labelled pattern needs one label: 1 for a single, 0 for anything else")
    single = np.asarray(labels, bool)
    if min(single.sum(), (~single).sum()) < LEAST_LABELS:
        raise InputError(
            f"training needs {LEAST_LABELS} labelled singles and as many others, "
            f"but has {single.sum()} and {(~single).sum()}"
        )
    return single


def _joined(tables: list[Table]) -> Table:
    return np.concatenate([table[0] for table in tables]), np.concatenate([table[1] for table in tables])


def _fit_network(features: Floats, single: NDArray[np.bool_], rng: np.random.Generator) -> Network:
    centre, scale = features.mean(0), features.std(0) + np.float32(0.01)
    scaled = (features - centre) / scale
    batch = int(np.clip(len(single) // LEAST_STEPS, 8, 256))
    members = []
    for _ in range(NETWORKS):
        state = np.random.RandomState(rng.integers(1 << 31))
        member = MLPClassifier(LAYERS, alpha=0.05, batch_size=batch, random_state=state, warm_start=True)
        for rate, epochs in SCHEDULE:
            member.set_params(learning_rate_init=rate, max_iter=epochs)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # the schedule is fixed
                member.fit(scaled, single)
        members.append(member)
    layers = []
    for layer in range(len(LAYERS) + 1):
        layers.append(np.stack([member.coefs_[layer] for member in members]))
        layers.append(np.stack([member.intercepts_[layer][None] for member in members]))
    # The embedding's axes: from the others to the singles, and the widest spread across that.
    towards = scaled[single].mean(0) - scaled[~single].mean(0)
    towards /= np.linalg.norm(towards)
    rest = scaled[:5000] - np.outer(scaled[:5000] @ towards, towards)
    projection = np.stack([towards, np.linalg.eigh(rest.T @ rest)[1][:, -1]], 1)
    return Network(*(array.astype(np.float32) for array in (centre, scale, *layers, projection)))


def _calibrated(network: Network, features: Floats, single: NDArray[np.bool_]) -> Network:
    """Platt scaling for equal shares of the classes, drawn towards no change where examples are few."""
    raw = network.log_ratio(features).astype(np.float64)
    sign = np.where(single, 1, -1)
    weight = 0.5 / np.where(single, single.mean(), 1 - single.mean())

    def loss(line: NDArray[np.float64]) -> float:
        return float(weight @ np.logaddexp(0, -sign * (line[0] * raw + line[1])) + 2 * ((line - [1, 0]) ** 2).sum())

    slope, offset = map(float, minimize(loss, [1.0, 0.0], bounds=[(0.05, 3), (None, None)]).x)
    return replace(network, weights3=network.weights3 * slope, biases3=network.biases3 * slope + offset)
