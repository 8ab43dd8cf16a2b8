"""What is measured of spots of every shape, and how well simulated runs are judged."""

import numpy as np
import pytest
from scenes import (
    SHAPE,
    STANDS_OUT,
    Run,
    assert_identical,
    assert_right,
    decisions,
    distances,
    judge,
    make_run,
    scattered,
    spots,
)

from mpfast.simulation import PRESETS, simulate_frames


@pytest.mark.parametrize("sigma", [0.5, 0.8, 1.2])
def test_centroids_and_intensities(sigma):
    run = make_run(4, range(4), photons=5000, sigma=sigma)
    results = judge(run.frames)
    errors = np.concatenate([distances(own, result.peaks) for own, result in zip(run.spots, results, strict=True)])
    assert np.sqrt(np.mean(errors**2)) < 0.25
    assert errors.max() < 0.5
    intensities = np.concatenate([result.intensities[result.snr > 10] for result in results])
    assert np.median(intensities) == pytest.approx(5000, rel=0.1)
    assert intensities == pytest.approx(5000, rel=0.2)


def test_snr_grows_with_the_signal_and_ignores_the_units():
    faint, bright = (make_run(2, level=100, photons=photons).frames[1] for photons in (1000, 4000))
    snr = [np.median(judge(frame)[0].snr) for frame in (faint, bright, faint * 10)]
    assert snr[1] / snr[0] == pytest.approx(4, rel=0.2)
    assert snr[2] == pytest.approx(snr[0], rel=0.05)


@pytest.mark.parametrize("sigma", [(0.2, 0.2), (1.5, 1.5), (2.2, 2.2), (3, 3), (0.7, 2), (3, 0.7)])
@pytest.mark.parametrize("photons", [3000, 100000])
def test_narrow_wide_and_long_spots(sigma, photons):
    run = make_run(8, photons=photons * min(np.prod(sigma), 1), sigma=sigma)
    assert_right(judge(run.frames), run, within=2)


@pytest.mark.parametrize(("dtype", "photons"), [("u2", 500), ("f4", 500), ("f4", 1e-3), ("f4", 1e9)])
@pytest.mark.parametrize("level", [0, 0.2])
def test_frames_without_noise(dtype, photons, level):
    positions = scattered(np.random.default_rng(0))
    frames = np.array([level * photons + spots(own, photons) for own in (positions, [])]).astype(dtype)
    assert_right(judge(frames), Run(frames, ["hit", "miss"], [positions, []]), extra=0)


def test_a_smooth_ring_without_noise_has_no_peaks():
    radius = np.hypot(*(np.indices(SHAPE) - 100.3))
    ring = 1000 * np.exp(-0.5 * ((radius - 60) / 12) ** 2)
    assert [len(judge(ring.astype(dtype))[0].peaks) for dtype in ("u2", "f4")] == [0, 0]


def test_peaks_at_the_edges_are_found():
    positions = [(0, 40), (1, 80), (191, 40), (190, 80), (40, 0), (80, 1), (40, 223), (80, 222), (0, 0), (191, 223)]
    frame = np.random.default_rng(0).poisson(5 + spots(positions, 1000)).astype(np.uint16)
    assert distances(positions, judge(frame)[0].peaks).max() < 0.5


@pytest.mark.parametrize("rule", ["adaptive", "paper"])
def test_min_peaks_is_the_least_count_for_a_hit(rule):
    frame = spots(scattered(np.random.default_rng(0), 7)).astype(np.uint16)
    assert [judge(frame, rule=rule, min_peaks=least)[0].decision for least in (7, 8)] == ["hit", "miss"]


@pytest.mark.parametrize("regions", [2, 4, 6, 8])
@pytest.mark.parametrize("centre", [None, (70.0, 130.0)])
def test_the_descriptor_counts_peaks_in_sectors_from_x_toward_y(regions, centre):
    middle = centre or (np.array(SHAPE) - 1) / 2
    counts = [3, 0, 1, 2, 4, 1, 0, 2][:regions]
    points = [
        (20 + 14 * step) * np.exp(2j * np.pi * (sector + 0.5) / regions)
        for sector, count in enumerate(counts)
        for step in range(count)
    ]
    frame = spots(np.c_[np.imag(points), np.real(points)] + middle).astype(np.uint16)
    assert judge(frame, regions=regions, beam_centre=centre)[0].descriptor.tolist() == counts


def test_the_descriptor_follows_the_geometry(tmp_path):
    """Panel b lies left of the beam, turned by half a turn."""
    lines = ["res = 10000", "min_fs = 0", "max_fs = 63"]
    lines += ["a/min_ss = 0", "a/max_ss = 63", "a/fs = x", "a/ss = y", "a/corner_x = 5", "a/corner_y = -32"]
    lines += ["b/min_ss = 64", "b/max_ss = 127", "b/fs = -x", "b/ss = -y", "b/corner_x = -5", "b/corner_y = 32"]
    (tmp_path / "two.geom").write_text("\n".join(lines) + "\n")
    positions = [(50, 30), (74, 10), (74, 30), (114, 10), (114, 30), (114, 50)]
    frame = spots(positions, shape=(128, 64)).astype(np.uint16)
    assert judge(frame, regions=4, geometry=tmp_path / "two.geom")[0].descriptor.tolist() == [1, 2, 3, 0]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_simulated_run(preset):
    shots = list(simulate_frames(preset, frames=60, size=320, seed=41))
    frames, labels = [shot.pixels for shot in shots], np.array([shot.label for shot in shots])
    results = judge(frames)
    kept = np.array(decisions(results)) != "miss"
    assert (labels == 1).sum() >= 10
    strong = np.array([np.count_nonzero(shot.spots[:, 3] >= 5) for shot in shots])
    assert kept[strong >= 12].all()  # 10 make a hit, and at that count noise decides
    assert (~kept[labels == 1]).sum() <= 1
    stands_out = np.array([STANDS_OUT in result.reason for result in results])
    assert (kept & ~stands_out)[labels == 0].sum() <= 2
    assert stands_out[labels == 0].sum() <= 3  # 2% are meant to, and 40 blanks show their spread only roughly
    hits = [(shot.spots, result.peaks) for shot, result in zip(shots, results, strict=True) if shot.label == 1]
    assert np.concatenate([distances(peaks, truth[:, :2]) <= 2 for truth, peaks in hits]).mean() >= 0.9
    assert np.concatenate([distances(truth[truth[:, 3] >= 5, :2], peaks) <= 2 for truth, peaks in hits]).mean() >= 0.7
    assert_identical(judge(frames[:8], backend="reference"), judge(frames[:8]))


def test_a_key_point_below_its_surroundings_stays_in_place():
    frame = np.full((48, 48), 1000, np.uint16)
    frame[21:29, 21:29] = 0
    frame[range(24, 28), range(24, 28)], frame[26, 27] = (40, 50, 60, 600), 65535
    peaks = judge(frame, rule="paper", background_depth=0)[0].peaks
    assert distances((24, 24), peaks) < 3 and peaks.min() >= 0 and peaks.max() < 48
