import numpy as np
import pytest
from small_runs import GRID, X, Y, background, counted, hits, profile

from mpfast.spi.particles import sphere
from mpfast.spi.sizing import Profile, Sizer, common_size


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("size", "ellipticity"), [(30, 0), (58, 0.06), (61, 0), (75, 0.2), (130, 0.1)])
def test_a_spheroid_gets_its_size_and_ellipticity(rng, size, ellipticity):
    place = (X + 1j * Y) * np.exp(1j * rng.uniform(0, np.pi, (20, 1)))
    x = np.pi * size * np.hypot(place.real * (1 - ellipticity) ** 0.5, place.imag / (1 - ellipticity) ** 0.5)
    signal, gas = ((np.sin(x) - x * np.cos(x)) / x**3) ** 2, background("gas", 1, 2000, 0, rng)
    counts = GRID.counts(counted(20_000 * signal / signal.sum(1, keepdims=True) + gas, rng))
    found = Sizer(GRID, Profile.of(sphere(60)))(counts, GRID.counts(np.float32(gas))[0])
    np.testing.assert_allclose(60 * found.size, size, rtol=0.02)
    np.testing.assert_allclose(found.ellipticity, ellipticity, atol=0.025)


@pytest.mark.parametrize(("sample", "diameter"), [("mixed", 70), ("scarce", 70), ("small", 40), ("large", 110)])
@pytest.mark.parametrize("stated", [0.85, 1.15])
def test_a_run_gets_the_size_of_its_particle(rng, sample, diameter, stated):
    counts = GRID.counts(counted(hits(sample, 300, 10_000, rng) + background("gas", 300, 1000, 0.3, rng), rng))
    assert 70 * stated * common_size(GRID, profile().scaled(stated), counts) == pytest.approx(diameter, rel=0.03)


@pytest.mark.parametrize("shape", ["flat", "gas", "porod"])
def test_frames_without_rings_give_no_size(rng, shape):
    assert common_size(GRID, profile(), GRID.counts(counted(background(shape, 300, 2000, 0.3, rng), rng))) is None
