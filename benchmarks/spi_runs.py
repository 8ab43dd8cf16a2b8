"""Simulated runs of single-particle frames, on a detector with a beam stop and a gap."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from spi_setting import DIAMETER, SIDE, SPACING, detector, with_tube

from mpfast.spi.particles import icosahedron
from mpfast.spi.simulation import PAPER_FLUENCE, REALISTIC, Conditions, Kind, simulate

STOP_RADIUS, GAP_ROWS = 8, slice(62, 65)
PAPER_SCENES = Conditions(photons=1, fluence=PAPER_FLUENCE)
MIXED_SCENES = replace(REALISTIC, photons=1, fluence=PAPER_FLUENCE)
BACKGROUND, STREAK = 300, 400  # photons in a usual frame
BEAM = 1.2, -1.6  # rows and columns from the centre, in a flawed run
PULSE_JITTER = 0.3  # of each of the two, as the standard deviation of the logarithm


class Plan(NamedTuple):
    scenes: Conditions
    frames: int = 1000
    hit_rate: float = 1
    tube: float = 0  # nm
    flawed: bool = False  # with the beam off centre, and gas and a slit's streak that vary from pulse to pulse


RAW = Plan(MIXED_SCENES, frames=5000, hit_rate=0.02, flawed=True)


def mask() -> np.ndarray:
    bad = np.hypot(*(np.indices((SIDE, SIDE)) - (SIDE - 1) / 2)) < STOP_RADIUS
    bad[GAP_ROWS] = True
    return bad


def make_run(plan: Plan, seed: int) -> tuple[np.ndarray, list[str]]:
    """The frames, and the kind of each."""
    pixels, count = detector(SIDE, SPACING, BEAM if plan.flawed else (0, 0)), round(plan.frames * plan.hit_rate)
    patterns, kinds = simulate(with_tube(icosahedron(DIAMETER), plan.tube), pixels, count, plan.scenes, seed)
    return among_blanks(patterns, [Kind(kind).name.lower() for kind in kinds], plan, mask(), seed)


def among_blanks(
    patterns: np.ndarray, kinds: list[str], plan: Plan, bad: np.ndarray, seed: int
) -> tuple[np.ndarray, list[str]]:
    """A run with these hits at random places."""
    rng, good = np.random.default_rng(seed), ~bad.ravel()
    hits = np.sort(rng.permutation(plan.frames)[: len(kinds)])
    frames = np.zeros((plan.frames, SIDE**2), np.uint16)
    frames[hits] = patterns.reshape(len(hits), -1).clip(0, 60_000) * good
    if plan.flawed:
        x, y, _ = detector(SIDE, SPACING, BEAM).q.T / SPACING
        gas = good * (1 + x / SIDE) / (100 + x**2 + y**2)
        streak = good * (y < 0) * np.exp(-(((x - 3) / 1.2) ** 2)) / (100 + y**2)
        shapes = np.stack([BACKGROUND * gas / gas.sum(), STREAK * streak / streak.sum()])
        for frame in frames:
            frame += rng.poisson(rng.lognormal(0, PULSE_JITTER, 2) @ shapes).astype(np.uint16)
    of_hits = dict(zip(hits.tolist(), kinds, strict=True))
    return frames.reshape(-1, SIDE, SIDE), [of_hits.get(event, "blank") for event in range(plan.frames)]
