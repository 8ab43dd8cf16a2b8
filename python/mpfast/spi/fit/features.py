"""Computes numbers that say how a pattern departs from its best template, whichever way the particle is turned."""

import numpy as np

from mpfast.spi.fit.templates import Fit, Templates
from mpfast.spi.polar import SECTORS, TINY, Floats, PolarGrid, by_ring, ring_sums, spread_rings
from mpfast.spi.sizing import MODEL_ERROR, Sizer

BANDS = 5  # groups of rings
HARMONIC_GROUPS = (1, 2, 3, 4, 6, 9, 13, 18)  # where each starts, in periods per half turn
SEPARATIONS = np.arange(2, 32) / 10  # in particle widths
SEPARATION_GROUPS = (0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 19, 24)
LEAST_VARIANCE = 0.02
BATCH = 64  # patterns at a time, so that their cells stay in the cache


class Features:
    """Computes the network's features from patterns' cells. Without a `sizer`, they are the fewer ones of version 1."""

    def __init__(self, grid: PolarGrid, templates: Templates, sizer: Sizer | None) -> None:
        self._grid, self._templates, self._sizer = grid, templates, sizer
        self._exposure, self._envelope = grid.exposure, grid.power_law(-4)
        angle = np.arange(SECTORS) * np.pi / SECTORS
        offsets = SEPARATIONS[:, None, None] * np.stack([np.cos(angle), np.sin(angle)], 1) * templates.width
        self._fringes = np.cos(2 * np.pi * grid.cell_q @ offsets.reshape(-1, 2).T).astype(np.float32)

    def __call__(self, counts: Floats, background: Floats) -> Floats:
        """Returns a row of features for each pattern. `background` is one pattern for all, or one for each."""
        background = np.broadcast_to(background, counts.shape)
        starts = range(0, max(len(counts), 1), BATCH)
        return np.concatenate([self._of_batch(counts[i : i + BATCH], background[i : i + BATCH]) for i in starts])

    def _of_batch(self, counts: Floats, background: Floats) -> Floats:
        signal, scores, size = fit = self._templates.fit(counts, background)
        photons = signal.sum(1, keepdims=True)
        smooth = photons * self._envelope
        round_signal = self._grid.ring_means(signal)
        residual = counts - background - signal
        weight = (self._exposure > 0) / (signal + background + (MODEL_ERROR * signal) ** 2 + LEAST_VARIANCE)
        ring_weight = 1 / (round_signal + background + (MODEL_ERROR * round_signal) ** 2 + LEAST_VARIANCE)
        angular = residual - round_signal * spread_rings(ring_sums(residual) / (ring_sums(round_signal) + TINY))

        def slope(shape: Floats) -> Floats:
            """Returns how much of `shape` each band's residual holds, or near 0 if the photons cannot tell."""
            return _band_sums(weight * shape * residual) / (_band_sums(weight * shape * shape) + 4)

        ring_scale = ring_sums(smooth) + np.sqrt(ring_sums(background)) + 1
        scores *= 1 / (1 + photons * (MODEL_ERROR**2 / counts.shape[1]))
        second = self._templates.scores(angular * weight * round_signal)
        columns = [
            np.log(photons),
            np.log1p(_band_sums(background) / (_band_sums(smooth) + 1)),
            (counts - background).sum(1) / np.sqrt(background.sum(1) + 1),
            10 * (size - 1),
            np.log(np.exp(np.maximum(scores, -30)).sum(1)),
            -scores.mean(1) / np.sqrt(photons[:, 0]),
            -scores.mean(1) / photons[:, 0],
            second.max(1) / (second.std(1) + TINY),
            second.max(1) / np.sqrt((weight * round_signal**2).sum(1) + 1),
            ring_sums(counts - background) / ring_scale,
            4 * ring_sums(residual) / ring_scale,
            4 * slope(signal - round_signal),
            4 * slope(round_signal - smooth),
            4 * slope(smooth),
            4 * slope(signal),
            4 * _band_sums(weight * (residual**2 - counts)) / np.sqrt(_band_sums(self._exposure[None]) + 1),
            _harmonics(angular * np.sqrt(ring_weight)),
            _harmonics((angular + signal - round_signal) * np.sqrt(ring_weight)),
            *self._fringe_strengths(residual * weight, signal, weight),
            *self._fringe_strengths(angular * ring_weight, round_signal, ring_weight),
        ]
        if self._sizer:
            spheroids = self._sizer(counts, background)
            columns += [10 * np.log(spheroids.size), 20 * spheroids.ellipticity]
            columns += self._rivals(counts, background, fit, round_signal)
            columns.append(ring_sums(ring_weight * (angular + signal - round_signal) ** 2) / SECTORS)
        return np.asarray(np.arcsinh(np.column_stack(columns)), np.float32)

    def _rivals(self, counts: Floats, background: Floats, fit: Fit, round_signal: Floats) -> list[Floats]:
        """Returns how much likelier a pair of particles, or a crowd, is than a single, by band and in all."""
        pair = self._templates.fit_pair(counts, background, fit)
        pair *= spread_rings(ring_sums(fit.signal) / (ring_sums(pair) + TINY))
        gain = spread_rings(np.maximum(ring_sums(counts - background), 1) / (ring_sums(fit.signal) + TINY))
        damping = 1 / (1 + MODEL_ERROR**2 * gain * round_signal)

        def likelihood(signal: Floats) -> Floats:
            return _band_sums(damping * counts * np.log(gain * signal + background + TINY))

        single = likelihood(fit.signal)
        rivals = [likelihood(rival) - single for rival in (pair, (fit.signal + round_signal) / 2, round_signal)]
        return [*(rival / 2 for rival in rivals), *(rival.sum(1) / 4 for rival in rivals)]

    def _fringe_strengths(self, weighted: Floats, carrier: Floats, weight: Floats) -> list[Floats]:
        """Measures the fringes that a second body would give, at each group of separations."""
        noise = np.sqrt((weight * carrier**2).sum(1, keepdims=True) / 2 + 1)
        match = ((weighted * carrier / noise) @ self._fringes).reshape(-1, len(SEPARATIONS), SECTORS)
        power = np.add.reduceat(match.var(2), SEPARATION_GROUPS, 1) / np.diff([*SEPARATION_GROUPS, len(SEPARATIONS)])
        return [np.maximum.reduceat(match.max(2), SEPARATION_GROUPS, 1), np.sqrt(power)]


def _band_sums(cells: Floats) -> Floats:
    return np.asarray(cells.reshape(len(cells), BANDS, cells.shape[1] // BANDS).sum(2))


def _harmonics(cells: Floats) -> Floats:
    """Returns the logarithm of the power around the rings, for each band and each group of harmonics."""
    power = np.abs(np.fft.rfft(by_ring(cells))) ** 2 / SECTORS
    bands = power.reshape(len(cells), BANDS, power.shape[1] // BANDS, power.shape[2]).mean(2)
    groups = np.add.reduceat(bands, HARMONIC_GROUPS, axis=2) / np.diff([*HARMONIC_GROUPS, power.shape[-1]])
    return np.asarray(np.log(groups + 0.05).reshape(-1, BANDS * len(HARMONIC_GROUPS)), np.float32)
