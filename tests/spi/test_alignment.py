import numpy as np
import pytest
from small_runs import BACKGROUNDS, GRID, RADIUS, STEP, X, Y, background, counted, hits

from mpfast.spi.alignment import align

STREAK = BACKGROUNDS["streak"] > 0


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("count", "photons"), [(12, 30_000), (100, 1000), (300, 30_000)])
def test_the_beam_and_a_streak_are_found_on_an_uneven_background(rng, count, photons):
    beam, lopsided = (0.004, -0.0025), BACKGROUNDS["gas"] * (Y > 0) * photons / 10
    expected = hits("rough", count, photons, rng, beam) + background("streak", count, photons / 4, 0.3, rng) + lopsided
    found = align(GRID.pixels, counted(expected, rng), None, 70)
    assert found.beam == pytest.approx(beam, abs=STEP / 4)
    assert BACKGROUNDS["streak"][found.masked].sum() > 0.6
    assert (found.masked & ~STREAK).mean() < 0.03  # the first minimum, on the side of the background


@pytest.mark.parametrize("sample", ["mixed", "rough", "scarce", "spheres"])
@pytest.mark.parametrize(("count", "photons"), [(3, 30_000), (12, 30_000), (100, 300), (300, 30_000)])
def test_a_sound_run_is_left_as_it_is(rng, sample, count, photons):
    found = align(GRID.pixels, counted(hits(sample, count, photons, rng), rng), None, 70)
    assert np.hypot(*found.beam) < STEP / 10
    assert found.masked.mean() < 0.01


def test_the_shadow_of_a_beam_stop_is_masked(rng):
    shadow = RADIUS < 0.013
    found = align(GRID.pixels, counted(hits("mixed", 50, 10_000, rng) * ~shadow, rng), None, 70)
    assert found.masked[shadow].all()
    assert found.masked[~shadow].mean() < 0.02


def test_a_correction_puts_the_beam_back_and_hides_the_streak(rng):
    beam = STEP, -STEP
    expected = hits("spheres", 50, 30_000, rng, beam) + background("streak", 50, 10_000, 0, rng)
    correction = align(GRID.pixels, counted(expected, rng), None, 70).correction(GRID.pixels)
    moved = correction(np.float32([X, Y, BACKGROUNDS["streak"]]))
    seen = np.isfinite(moved[0])
    assert 0.8 < seen.mean() < 1
    np.testing.assert_allclose(moved[:2, seen], [X[seen] + STEP, Y[seen] - STEP], atol=1e-6)
    assert moved[2, seen].sum() < 0.3
