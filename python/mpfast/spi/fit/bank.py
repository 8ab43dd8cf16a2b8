"""Builds the templates from a particle model."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from sklearn.utils.extmath import randomized_svd

from mpfast.spi.fit.background import better_fits
from mpfast.spi.fit.templates import Templates
from mpfast.spi.particles import Particle
from mpfast.spi.polar import SECTORS, TINY, Floats, PolarGrid, by_ring, ring_sums, spread_rings
from mpfast.spi.simulation import Scatterer
from mpfast.spi.sizing import MODEL_ERROR

VIEWS = 24
CANDIDATE_VIEWS = 600
SIZES = np.linspace(0.88, 1.12, 9)
COMPONENTS = 128
FLOOR = 0.03  # of a ring's mean: no real pattern has perfect zeros
FIRST_RING = 1.8  # q times width
GAIN_LIMITS = (0.5, 2.0)
GAIN_DOUBT = 50  # each ring's gain is drawn toward 1 as if so many photons said that the model is right


def build_templates(scatterer: Scatterer, grid: PolarGrid, particle: Particle, rng: np.random.Generator) -> Templates:
    """Simulates the particle in many views, turns and sizes, and compresses the patterns into `Templates`."""
    turns = Rotation.from_rotvec(np.outer(np.arange(SECTORS) * np.pi / SECTORS, [0, 0, 1])).as_matrix()
    rotations = (_distinct_views(scatterer, grid, rng)[:, None] @ turns).reshape(-1, 3, 3)
    bank = np.concatenate([grid.fold(scatterer.singles(rotations * size)) for size in SIZES])
    weight = spread_rings(np.minimum(grid.ring_radius * particle.width / FIRST_RING, 1) ** 4)
    bank /= (bank @ weight)[:, None]
    bank += FLOOR * bank.mean(0)
    logs = np.log(bank + TINY)
    mean = logs.mean(0)
    logs -= mean
    basis = randomized_svd(logs[::3], COMPONENTS, n_iter=2, random_state=0)[2]
    sizes = np.repeat(SIZES, len(rotations)).astype(np.float32)
    diameter, width = np.array(particle.diameter, np.float32), np.array(particle.width, np.float32)
    return Templates(np.exp(mean) * (grid.exposure > 0), basis, logs @ basis.T, sizes, diameter, width, weight)


def ring_gain(templates: Templates, counts: Floats, background: Floats) -> Floats:
    """Returns, for each cell, how much brighter its ring is in the better-fitted patterns than in their templates.

    The difference comes from the real particle's interior, which the model lacks.
    """
    signal = templates.fit(counts, background).signal
    variance = signal + background + (MODEL_ERROR * signal) ** 2 + 0.1
    good = better_fits(counts, signal, background, 1 / variance)
    weight = 1 / ((signal + background)[good].sum(1) + counts.shape[1] / MODEL_ERROR**2)
    seen, expected = ring_sums(weight @ (counts - background)[good]), ring_sums(weight @ signal[good])
    doubt = GAIN_DOUBT * weight.mean()
    return spread_rings(np.clip((seen + doubt) / (expected + doubt), *GAIN_LIMITS).astype(np.float32))


def _distinct_views(scatterer: Scatterer, grid: PolarGrid, rng: np.random.Generator) -> NDArray[np.float64]:
    """Picks `VIEWS` rotations, each the least like those before it, so that no symmetry repeats a view."""
    rotations = Rotation.random(CANDIDATE_VIEWS, rng).as_matrix()
    cells = grid.fold(scatterer.singles(rotations))
    ring_rate = spread_rings(ring_sums(cells) / (ring_sums(grid.exposure) + TINY))
    rate = np.where(grid.exposure > 0, cells / (grid.exposure + TINY), ring_rate)
    contrast = np.sqrt(rate / (ring_rate.mean(0) + TINY))
    spectra = np.fft.rfft(by_ring(contrast))
    norms = (contrast**2).sum(1)
    chosen, distance = [0], np.full(len(rotations), np.inf)
    while len(chosen) < VIEWS:
        overlap = np.fft.irfft((spectra * spectra[chosen[-1]].conj()).sum(1)).max(1)
        distance = np.minimum(distance, norms + norms[chosen[-1]] - 2 * overlap)
        chosen.append(int(distance.argmax()))
    return np.asarray(rotations[chosen])
