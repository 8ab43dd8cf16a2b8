"""Trains the default method on simulated patterns, labelled ones or both."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from mpfast.errors import InputError
from mpfast.spi.fit.background import LEAST_PATTERNS, estimate_background
from mpfast.spi.fit.bank import build_templates, ring_gain
from mpfast.spi.fit.classes import mixture_of_classes
from mpfast.spi.fit.examples import (
    ExampleMaker,
    SampleStatistics,
    TrainingSet,
    classes_of,
    varied,
)
from mpfast.spi.fit.features import Features
from mpfast.spi.fit.learning import FeatureTable, calibrated, fit_network
from mpfast.spi.fit.mixture import Mixture
from mpfast.spi.fit.selector import FitSelector
from mpfast.spi.fit.templates import Templates
from mpfast.spi.frame_background import BackgroundFit
from mpfast.spi.interface import Patterns, Pixels
from mpfast.spi.particles import Particle, sphere
from mpfast.spi.polar import Floats, PolarGrid
from mpfast.spi.simulation import SIGNAL_SHELL, Scatterer
from mpfast.spi.sizing import LEAST_SIZED, Profile, Sizer, common_size

EXAMPLES = 64_000
BATCH = 2000
THREADS = 2
HELD_OUT = 0.2  # share of the labelled patterns that calibrates the probability
VARIATIONS = 20  # of each labelled pattern, at most
LEAST_LABELS = 10  # of each class
LARGEST_SAMPLE = 2000
FAINTEST_EXAMPLE = 1  # standard deviations of the background, in the outer rings


def train_default(
    pixels: Pixels,
    particle: Particle | None,
    sample: Patterns | None = None,
    labelled: tuple[Patterns, NDArray[Any]] | None = None,
    seed: int = 0,
    blank: Patterns | None = None,
    examples: int = EXAMPLES,
) -> FitSelector:
    """Trains the default method on patterns simulated from `particle`, on `labelled` patterns, or on both.

    `sample` holds unlabelled hits of the run, and `blank` is its `Blanks.frames`. Most simulated patterns are made like
    those. A label is true for a single.
    """
    if particle is None and labelled is None:
        raise InputError("training needs a particle model or labelled patterns")
    rng, grid = np.random.default_rng(seed), PolarGrid(pixels)
    seen = np.empty((0, grid.cells), np.float32) if sample is None else grid.counts(sample)
    if labelled is not None:
        counts, single = grid.counts(labelled[0]), _checked_labels(labelled)
        seen = np.concatenate([seen, counts])
    seen = rng.permutation(seen[seen.any(1)])[:LARGEST_SAMPLE]

    model = particle or _ball_like(grid, counts[single])
    scatterer, profile = Scatterer(model, grid.q, np.hypot(grid.blur, pixels.spacing / 12**0.5)), Profile.of(model)
    fit_background, blanks = BackgroundFit(grid, profile), None if blank is None else grid.mean_and_changes(blank)
    from_blanks = blanks and (blanks[0], fit_background(seen, *blanks))
    templates, run = _measured(grid, build_templates(scatterer, grid, model, rng), seen, from_blanks)
    background = run.background if run else np.zeros(grid.cells, np.float32)
    features = Features(grid, templates, Sizer(grid, profile))

    def table(make: Callable[[int, np.random.Generator], TrainingSet], count: int, seed: int) -> FeatureTable:
        batch = make(count, np.random.default_rng(seed))
        return FeatureTable(features(batch.counts, batch.background), batch.classes)

    makers: list[tuple[Callable[[int, np.random.Generator], TrainingSet], int]] = []
    if particle is not None:
        makers.append((ExampleMaker(scatterer, grid, templates.weight, run, fit_background).examples, examples))
    if labelled is not None:
        held = _held_out(single, rng)
        count = min(VARIATIONS * len(single), examples // 2)
        backgrounds = fit_background(counts, *blanks) if blanks else np.broadcast_to(background, counts.shape)
        makers.append((partial(varied, counts[~held], single[~held], backgrounds[~held]), count))
    batches = [(make, min(BATCH, count)) for make, count in makers for _ in range(0, count, BATCH)]

    mixture = mixture_of_classes() if particle else Mixture.of_two()
    # On a busy machine, BLAS threads that wait for each other take four times as long.
    with threadpool_limits(1), ThreadPoolExecutor(THREADS) as pool:
        tables = pool.map(table, *zip(*batches, strict=True), rng.integers(1 << 62, size=len(batches)))
        joined = FeatureTable(*map(np.concatenate, zip(*tables, strict=True)))
        network = fit_network(joined, mixture.single > 0, rng, pool)
    if labelled is not None:
        unseen = FeatureTable(features(counts[held], backgrounds[held]), classes_of(single[held]))
        network = calibrated(network, unseen, mixture.single > 0)
    return FitSelector(grid, templates, profile, network, mixture, background)


def _ball_like(grid: PolarGrid, singles: Floats) -> Particle:
    """Returns a sphere of about the labelled singles' size, to stand in for a particle model."""
    ball = sphere(SIGNAL_SHELL[1] / float(grid.ring_radius[-1]))
    return ball.scaled(common_size(grid, Profile.of(ball), singles) or 1)


def _measured(
    grid: PolarGrid, templates: Templates, hits: Floats, from_blanks: tuple[Floats, Floats] | None
) -> tuple[Templates, SampleStatistics | None]:
    """Returns the templates with the real particle's fall-off, and what the examples are to be like.

    `from_blanks` has the mean blank, and the background of each hit.
    """
    if len(hits) < LEAST_SIZED:
        return templates, None
    mean, each = from_blanks or (estimate_background(grid, templates, hits),) * 2
    gain = np.ones(grid.cells, np.float32)
    if len(hits) >= LEAST_PATTERNS:
        gain = ring_gain(templates, hits, each)
        templates = replace(templates, mean=templates.mean * gain)
        mean, each = from_blanks or (estimate_background(grid, templates, hits),) * 2
    photons = np.maximum((hits - each) @ templates.weight, 1 + FAINTEST_EXAMPLE * np.sqrt(mean @ templates.weight))
    return templates, SampleStatistics(photons, mean, gain, bool(from_blanks))


def _held_out(single: NDArray[np.bool_], rng: np.random.Generator) -> NDArray[np.bool_]:
    held = np.zeros(len(single), bool)
    for label in (True, False):
        members = rng.permutation(np.flatnonzero(single == label))
        held[members[: int(HELD_OUT * len(members))]] = True
    return held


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
