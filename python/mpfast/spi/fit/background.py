"""Estimates a run's background from its hits: what stays when each one's best template is taken away."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from mpfast.spi.fit.templates import Templates
from mpfast.spi.polar import TINY, Floats, PolarGrid, by_ring, ring_sums, spread_rings
from mpfast.spi.sizing import MODEL_ERROR

ROUNDS = 5
POWERS = (0, -2, -4)  # of q, in the round part
SIGNIFICANT = 2.5  # standard errors, for structure around a ring
MODEL_ERROR_PENALTY = 0.02
LEAST_PATTERNS = 50  # with fewer, only the round part is estimated


def radial_shapes(grid: PolarGrid) -> Floats:
    """Returns the cells of a flat, a gas-like and a slit-like background, of one photon each."""
    return np.stack([grid.power_law(power) for power in POWERS])


def better_fits(counts: Floats, signal: Floats, background: Floats, weight: Floats) -> NDArray[np.bool_]:
    """Flags the half of the patterns that are nearest to their templates, once noise is allowed for."""
    misfit = (weight * ((counts - signal - background) ** 2 - counts)).sum(1) / ((weight * signal**2).sum(1) + 1)
    return np.asarray(misfit <= np.median(misfit))


def estimate_background(grid: PolarGrid, templates: Templates, counts: Floats) -> Floats:
    """Returns the photons that the background puts into each cell of a pattern.

    It is a smooth, round part. With enough patterns, any structure that they all share is added.
    """
    shapes = radial_shapes(grid)
    background = np.zeros(grid.cells, np.float32)
    for _ in range(ROUNDS):
        signal = templates.fit(counts, background).signal
        weight = 1 / (signal + background + (MODEL_ERROR * signal) ** 2 + 0.1)
        rest = counts - signal

        good = better_fits(counts, signal, background, weight)  # multiples fill the minima as a background would
        smooth = _round_part(shapes, counts[good], signal[good], weight[good])
        if len(counts) < LEAST_PATTERNS:
            background = smooth
            continue

        left, error = _intercepts(rest - smooth, signal.sum(1, keepdims=True), weight)
        left -= grid.ring_means(left)
        rate = _neighbourhood(left) / (_neighbourhood(grid.exposure) + TINY)
        significant = np.abs(_neighbourhood(left)) > SIGNIFICANT * np.sqrt(_neighbourhood(error**2))
        broad = significant * rate * grid.exposure
        sharp = (left - broad) * (np.abs(left - broad) > SIGNIFICANT * error)
        background = np.maximum(smooth + broad + sharp, 0).astype(np.float32)
        background *= spread_rings(ring_sums(smooth) / (ring_sums(background) + TINY))
    return background


def _round_part(shapes: Floats, counts: Floats, signal: Floats, weight: Floats) -> Floats:
    """Fits the round `shapes` by non-negative weighted least squares, with each pattern's brightness free.

    A wrong model also fills the minima, but in proportion to the signal, so each shape enters a second time with that
    factor. Where all patterns are equally bright the two cannot be told apart, and the background takes it all.
    """
    number = len(shapes)
    photons = signal.sum(1, dtype=np.float64)
    factors = np.repeat(np.stack([np.ones_like(photons), photons / photons.mean()], 1), number, 1)
    terms = np.tile(shapes, (2, 1)).astype(np.float64)
    weighted = (weight * signal).astype(np.float64)
    overlap = factors * (weighted @ terms.T)
    explained = overlap / (weighted * signal).sum(1, keepdims=True)
    products = np.tensordot(weight, terms[:, None] * terms, (1, 2))
    matrix = np.einsum("pi,pj,pij->ij", factors, factors, products) - explained.T @ overlap
    target = (factors * ((weight * counts) @ terms.T)).sum(0) - explained.T @ (weighted * counts).sum(1)
    matrix[number:, number:] *= 1 + MODEL_ERROR_PENALTY
    best = np.zeros(len(terms))
    for size in range(1, len(terms) + 1):
        for subset in map(list, combinations(range(len(terms)), size)):
            amounts = np.zeros(len(terms))
            amounts[subset] = np.linalg.lstsq(matrix[np.ix_(subset, subset)], target[subset], rcond=None)[0]
            if amounts.min() >= 0 and amounts @ target > best @ target:
                best = amounts
    return np.asarray(best[:number] @ shapes, np.float32)


def _intercepts(rest: Floats, photons: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """Returns each cell's excess at zero signal, and the error of that.

    An excess that grows with the signal comes from the gain or from a beam off centre, and is no background.
    """
    slope_weight = weight * photons / ((weight * photons**2).sum(0) * (1 + MODEL_ERROR_PENALTY))
    influence = weight - slope_weight * (weight * photons).sum(0)
    influence /= influence.sum(0)
    intercept = (influence * rest).sum(0)
    scatter = rest - intercept - photons * (slope_weight * (rest - intercept)).sum(0)
    return intercept, np.sqrt(((influence * scatter) ** 2).sum(0))


def _neighbourhood(cells: Floats) -> Floats:
    """Sums each cell with the eight around it."""
    padded = np.pad(by_ring(cells), ((1, 1), (0, 0)))
    rings = padded[:-2] + padded[1:-1] + padded[2:]
    return np.asarray(rings + np.roll(rings, 1, 1) + np.roll(rings, -1, 1)).ravel()
