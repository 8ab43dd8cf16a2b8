import numpy as np
import pytest
from small_runs import GRID, SAMPLES, background, counted, hits, profile

from mpfast.spi.blanks import learn_blanks


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def called_blank(frames, sample=None):
    blanks = learn_blanks(frames if sample is None else sample, GRID, profile())
    return blanks.excess(frames) <= 1 if blanks else np.zeros(len(frames), bool)


@pytest.mark.parametrize("shape", ["flat", "gas", "porod", "halo", "flat porod streak"])
@pytest.mark.parametrize(("photons", "jitter"), [(0, 0), (3, 0.1), (300, 0.4)])
def test_blanks_are_found_and_no_hit_among_them(rng, shape, photons, jitter):
    expected = background(shape, 1600, photons, jitter, rng)
    expected[::50] += hits("paper", 32, 3000, rng)
    frames = counted(expected, rng)
    blank = called_blank(frames, frames[:600])
    assert not blank[::50].any()
    assert blank.sum() >= 0.99 * (1600 - 32)


@pytest.mark.parametrize("count", [0, 120, 300])
def test_any_hit_rate_up_to_three_quarters(rng, count):
    expected = background("gas", 400, 200, 0.2, rng)
    expected[:count] += hits("mixed", count, 10_000, rng)
    blank = called_blank(counted(expected, rng))
    assert not blank[:count].any()
    assert blank[count:].mean() >= 0.98


def test_frames_without_a_pulse_are_blank_too(rng):
    expected = background("gas", 600, 300, 0.2, rng) * (rng.random((600, 1)) > 0.4)
    assert called_blank(counted(expected, rng)).mean() >= 0.99


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize(
    ("count", "photons", "level"), [(300, 30_000, 0), (300, 400, 0), (300, 3000, 3000), (12, 50, 5)]
)
def test_a_run_of_hits_has_no_blanks(rng, sample, count, photons, level):
    expected = hits(sample, count, photons, rng) + background("flat", count, level, 0.2, rng)
    assert not called_blank(counted(expected, rng)).any()


def test_hits_too_faint_to_show_singly_are_no_blanks(rng):
    assert not called_blank(counted(hits("paper", 300, 8, rng), rng)).any()


def test_a_frame_with_much_missing_is_not_blank(rng):
    frames = counted(background("gas", 200, 100, 0.1, rng), rng)
    frames[0, ::3], frames[1, ::20] = np.nan, np.nan
    assert called_blank(frames)[:2].tolist() == [False, True]


@pytest.mark.parametrize("beam", [(0.006, 0.004), (-0.01, 0.016)])
@pytest.mark.parametrize(("sample", "photons"), [("paper", 500), ("spheres", 30_000)])
def test_hits_about_another_centre_are_no_blanks(rng, beam, sample, photons):
    assert not called_blank(counted(hits(sample, 300, photons, rng, beam), rng)).any()
