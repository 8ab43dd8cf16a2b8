"""The shortcuts of the host's steps give what the plain ways give."""

import numba
import numpy as np
import pytest
from raw_frames import conversion_for, photon_run, raw_of
from scenes import make_run
from scipy import ndimage

from mpfast import HitFinder
from mpfast.backends import open_backend
from mpfast.backends.cpu import backend as cpu_backend
from mpfast.backends.interface import Conditioning, Exposure, Search, gather, usual_capacity
from mpfast.detector import Detector
from mpfast.frame import Frame
from mpfast.pipeline import searcher
from mpfast.pipeline.measure.patches import CENTRE, DISTANCE, LANES, RADIUS, ROWS, SIZE, SPARE, cut, masked_frame
from mpfast.pipeline.measure.surroundings import connected_area
from mpfast.pipeline.settings import Settings
from mpfast.results.columns import to_columns
from mpfast.support.quantiles import median, quantile

TYPES = "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"


@pytest.mark.parametrize("fixed_pattern", [0, 30])
@pytest.mark.parametrize("dtype", ["u2", "i2", "i4", "f4"])
def test_a_batch_gives_what_its_frames_give_one_by_one(monkeypatch, dtype, fixed_pattern):
    rng, shape = np.random.default_rng(1), (320, 416)
    frames = make_run(45, shape=shape).frames * np.uint16(3) + rng.integers(fixed_pattern + 1, size=shape, dtype="u2")
    frames[7] *= 5  # needs a calibration of its own
    frames[20, ::5, ::5] += rng.integers(300, 3000, frames[20, ::5, ::5].shape, "u2")
    frames = (frames * (0.37 if dtype == "f4" else 1)).astype(dtype)
    frames[18, :100] = {"u2": 65535, "f4": np.nan}.get(dtype, -1)
    mask = rng.random(shape) < 0.01
    sizes, batched, usual = [], HitFinder(mask=mask), cpu_backend.examine_batch
    monkeypatch.setattr(cpu_backend, "usual_capacity", lambda pixels: usual_capacity(pixels) // 100)

    def noting(*given):
        examined = usual(*given)
        sizes.extend(len(own[0]) if own else -1 for own in examined)
        return examined

    monkeypatch.setattr(cpu_backend, "examine_batch", noting)
    together = to_columns(batched.process(frames))
    assert min(sizes) == -1 < np.median(sizes) and max(sizes) >= 20  # some overflow, and some hits do not
    monkeypatch.setattr(batched.backend, "scans_on_host", False)
    sizes.clear()
    np.testing.assert_equal(to_columns(batched.process(frames)), together)
    assert not sizes


@pytest.mark.parametrize("is_raw", [False, True])
def test_frames_with_masks_and_conversions_of_their_own_go_by_the_batch_too(monkeypatch, is_raw):
    rng, shape = np.random.default_rng(1), (1024, 1024)  # two modules
    photons, detector = photon_run(9, shape, hits=[1, 4, 5, 8]), Detector.plain(shape)
    photons[:, 510:514, 100:900:50] += 60  # where the modules meet
    conversions = [conversion_for(shape) if is_raw else None for _ in range(2)]
    pixels = raw_of(photons, conversions[0]) if is_raw else photons.astype(np.float32)
    masks = [None if number in (2, 3) else rng.random(shape) < 0.05 for number in range(len(pixels))]
    frames = [Frame(own, detector, masks[n], conversion=conversions[n > 6]) for n, own in enumerate(pixels)]
    own = searcher.Searcher(frames, Settings(), open_backend("cpu"))
    with monkeypatch.context() as patch:
        patch.setattr(own.backend, "scan", None)  # which the frames would take one by one
        together = own.find(frames, own.search)
    own.backend.scans_on_host = False
    assert len(together[1].peaks) > 20
    for batched, alone in zip(together, own.find(frames, own.search), strict=True):
        assert batched.peaks.tolist() == alone.peaks.tolist() and batched[1:] == alone[1:]


def test_counts_in_the_last_rows_alone_show_that_a_frame_was_not_dropped():
    pixels = np.random.default_rng(4).poisson(3, (4, 160, 128)).astype(np.uint16)
    pixels[2], pixels[3] = 0, 0
    pixels[3, 144, 64] = 1
    frames = [Frame(own, Detector.plain(own.shape)) for own in pixels]
    own = searcher.Searcher(frames[:2], Settings(), open_backend("cpu"))
    assert not own.usual.needs_noise
    for own.backend.scans_on_host in True, False:
        assert [found.is_whole for found in own.find(frames, own.search)] == [True, True, False, True]


@numba.njit
def cut_all(frame, records, panels):
    patches = np.empty((len(records), SIZE + SPARE), np.float32)
    for number in range(len(records)):
        cut(frame, records, number, panels, patches[number])
    return patches[:, :SIZE]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(4, 4), (9, 11), (20, 40)])
@pytest.mark.parametrize("gathered", [False, True])
def test_a_patch_holds_the_valid_pixels_of_its_panel_less_the_background(dtype, shape, gathered):
    rng, split = np.random.default_rng(2), shape[1] // 2
    pixels = rng.integers(-20 * (dtype[0] != "u"), 120, shape).astype(dtype)
    invalid, background = rng.random(shape) < 0.1, rng.choice(np.array([0, 3, 8, 65535], "u2"), shape)
    records = np.argwhere(np.ones(shape)).astype(np.uint16, order="C")
    search = Search("adaptive", 0, 0, background, Conditioning(2.0, 0, (-10, 100)))
    frame = masked_frame(Exposure(pixels, invalid), gather(pixels, records) if gathered else None, search)
    patches = cut_all(frame, records, np.array([(0, shape[0], 0, split), (0, shape[0], split, shape[1])]))

    levels = pixels.astype(float)
    levels = np.where(
        invalid | (background == 65535) | (levels < -10) | (levels > 100), np.nan, levels - background / 2
    )
    for (row, column), patch in zip(records.tolist(), patches, strict=True):
        own = np.where((np.arange(shape[1]) < split) == (column < split), levels, np.nan)
        padded = np.pad(own, (RADIUS, LANES), constant_values=np.nan)
        np.testing.assert_array_equal(patch.reshape(ROWS, LANES), padded[row : row + ROWS, column : column + LANES])


@pytest.mark.parametrize("shape", [1, 2, 7, (8, 50)])
def test_quantiles_are_numpys(shape):
    values, shares = np.random.default_rng(3).normal(size=shape), (0, 0.002, 0.3, 0.99, 1)
    np.testing.assert_allclose(quantile(values, shares), np.quantile(values, shares), rtol=1e-12)
    assert median(values) == np.median(values)


area_of = numba.njit(lambda excess, top, least: connected_area(excess, top, least, np.zeros(LANES, np.uint16)))


def test_a_peaks_area_is_its_connected_component():
    rng, areas = np.random.default_rng(4), set()
    for least in np.linspace(-1, 2, 300, dtype=np.float32):
        excess, top = rng.normal(size=SIZE).astype(np.float32), CENTRE + rng.integers(-1, 2, 2) @ (LANES, 1)
        lit = (excess > least) & (DISTANCE < RADIUS - 0.5) | (np.arange(SIZE) == top)
        labels = ndimage.label(lit.reshape(ROWS, LANES), np.ones((3, 3)))[0].ravel()
        area = area_of(excess, top, least)
        assert area == np.count_nonzero(labels == labels[top])
        areas.add(area)
    assert min(areas) == 1 and max(areas) > 100
