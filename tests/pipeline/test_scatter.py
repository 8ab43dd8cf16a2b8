"""Scatter from the jet, ice, water and the beamstop is explained, and the spots that stand on it are not."""

import numpy as np
import pytest
from scenes import SHAPE, assert_decided, distances, judge, spots
from trials import assert_sorted, expose, simulated

from mpfast.simulation.hard import Traits, hard_run

BEAM = np.subtract(SHAPE, 1) / 2
DOWN, ACROSS = np.indices(SHAPE) - BEAM[:, None, None]
RADIUS, ANGLE = np.hypot(DOWN, ACROSS), np.arctan2(DOWN, ACROSS)
JET = 0.3  # radians


def result_for(image):
    return judge(expose(np.random.default_rng(0), [0, 0, 0, image, 0, 0, 0, 0]))[3]


def streak(height):
    """It has knots, and fades outward."""
    along, beside = RADIUS * np.cos(ANGLE - JET), RADIUS * np.sin(ANGLE - JET)
    return height * np.exp(-0.5 * (beside / 1.2) ** 2 - abs(along) / 120) * (1 + 0.4 * np.sin(along / 2.5))


def ring(height):
    return height * np.exp(-0.5 * ((RADIUS - 70) / 1.2) ** 2) * (1 + 0.3 * np.cos(20 * ANGLE))


@pytest.mark.parametrize("height", [20, 100])
@pytest.mark.parametrize("scatter", [streak, ring])
def test_the_knots_of_a_jet_streak_or_a_ring_are_not_peaks(scatter, height):
    result = result_for(scatter(height))
    assert result.decision == "miss"
    assert len(result.peaks) <= 1


@pytest.mark.parametrize(
    ("scatter", "radii", "angles"), [(streak, [-80, -45, 50, 85], [JET] * 4), (ring, [70] * 4, [0.5, 2, 3.5, 5])]
)
def test_spots_far_brighter_than_the_streak_or_ring_under_them_keep_the_frame(scatter, radii, angles):
    positions = BEAM + (np.array([np.sin(angles), np.cos(angles)]) * radii).T
    result = result_for(scatter(20) + spots(positions, 8000))
    assert result.kept
    assert distances(positions, result.peaks).max() < 1


def test_pieces_of_ice_rings_that_run_together_are_explained():
    run = simulated("plain faint passing counting ice-rings")
    assert_decided(judge(run.frames), np.where(run.crystal, "hit", "miss").tolist())


def test_the_curvature_of_the_water_ring_makes_no_broad_spots():
    assert_sorted(simulated("plain faint passing ccd", seed=2))


def test_bright_diffuse_scatter_about_a_beam_off_centre_makes_no_broad_spots():
    assert_sorted(hard_run(Traits("wide", "strong", "rare", "counting", ("off-centre",)), (5, 98)), blanks_kept=0.03)
