"""Small frames with known spots, in photons."""

from typing import NamedTuple

import numpy as np
from scipy.special import erf

from mpfast import HitFinder

SHAPE = (192, 224)
STANDS_OUT = "stands out from the run's blanks"


class Run(NamedTuple):
    frames: np.ndarray
    labels: list  # "hit" or "miss"
    spots: list  # the positions in each frame


def scattered(rng, count=25, shape=SHAPE, step=24):
    """Positions that keep half a `step` from each other and from the edges."""
    cells = np.argwhere(np.ones((shape[0] // step - 1, shape[1] // step - 1)))
    return (rng.permutation(cells)[:count] + 1) * step + rng.uniform(-step / 4, step / 4, (count, 2))


def spots(positions, photons=400, sigma=0.7, shape=SHAPE):
    """Gaussians integrated over the pixels. `sigma` is one number, or one for the rows and one for the columns."""
    positions = np.reshape(positions, (-1, 2))
    down, across = (
        np.diff(erf((np.arange(size + 1) - 0.5 - centres[:, None]) / (width * np.sqrt(2)))) / 2
        for size, centres, width in zip(shape, positions.T, np.broadcast_to(sigma, 2), strict=True)
    )
    return photons * down.T @ across


def make_run(count=24, hits=range(1, 1000, 4), level=5.0, seed=0, shape=SHAPE, peaks=25, **spot):
    rng = np.random.default_rng(seed)
    positions = [scattered(rng, peaks if index in hits else 0, shape) for index in range(count)]
    frames = np.array([rng.poisson(level + spots(own, shape=shape, **spot)) for own in positions], np.uint16)
    return Run(frames, ["hit" if len(own) else "miss" for own in positions], positions)


def judge(frames, **options):
    return HitFinder(**options).process(frames)


def decisions(results):
    return [result.decision for result in results]


def assert_decided(results, labels):
    """Every decision is right, but that the 2% of blanks which stand out most from the others may be kept in doubt."""
    stand_out = [
        label == "miss" and own.kept and STANDS_OUT in own.reason for own, label in zip(results, labels, strict=True)
    ]
    assert [own for own, doubt in zip(decisions(results), stand_out, strict=True) if not doubt] == [
        label for label, doubt in zip(labels, stand_out, strict=True) if not doubt
    ]
    assert sum(stand_out) <= np.ceil(0.02 * labels.count("miss"))


def distances(positions, peaks):
    """From each position to the nearest peak."""
    apart = np.reshape(positions, (-1, 1, 2)) - peaks
    return np.hypot(apart[..., 0], apart[..., 1]).min(axis=1, initial=np.inf)


def assert_right(results, run, within=1.0, extra=3):
    """Every decision, every spot, and at most `extra` other peaks in a frame. Noise gives one in a few frames."""
    assert decisions(results) == run.labels
    for index, (result, own) in enumerate(zip(results, run.spots, strict=True)):
        assert distances(own, result.peaks).max(initial=0) <= within, f"frame {index}"
        assert len(result.peaks) <= len(own) + extra, f"frame {index}"


def assert_right_by(rule, results, run, within=1.0):
    """The paper rule gives several key points for one spot."""
    if rule == "adaptive":
        return assert_right(results, run, within)
    assert_right(results, run, within, extra=np.inf)
    for index, (result, own) in enumerate(zip(results, run.spots, strict=True)):
        assert np.count_nonzero(distances(result.peaks, own) > 4 * within) <= 3, f"frame {index}"


def assert_identical(results, others):
    for one, other in zip(results, others, strict=True):
        np.testing.assert_equal(vars(one), vars(other))
