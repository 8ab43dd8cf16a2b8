"""The backend against the reference: on the emulation, and on a real GPU if there is one."""

import os
from dataclasses import replace

import emulated_gpu
import numpy as np
import pytest

import mpfast
from mpfast.backends.cases import median_cases, search_cases
from mpfast.backends.gpu import backend as gpu_module
from mpfast.backends.gpu.driver import load_cupy
from mpfast.backends.gpu.resident import ResidentPixels
from mpfast.backends.interface import PHOTON_CONDITIONING, Conditioning, Conversion, Exposure, Search, usual_capacity
from mpfast.backends.options import DeviceOptions
from mpfast.backends.reference import ReferenceBackend
from mpfast.backends.verify import compare_scans, first_difference
from mpfast.detector import Detector
from mpfast.errors import InputError
from mpfast.frame import Frame
from mpfast.pipeline.explain.resolution import rings_of
from mpfast.pipeline.judge import CALIBRATION_FRAMES

REFERENCE = ReferenceBackend()
FLAGGED = Conditioning(valid_range=(0, 65534))
RULES = [Search("paper", 5, conditioning=FLAGGED), Search("adaptive", 1, 100, conditioning=FLAGGED)]
both_rules = pytest.mark.parametrize("search", RULES, ids=lambda search: search.rule)


@pytest.fixture(params=["emulated", "real"])
def cupy(request, monkeypatch):
    if request.param == "emulated":
        return emulated_gpu.install(monkeypatch)
    try:
        module = load_cupy()
    except InputError as error:
        (pytest.fail if os.environ.get("MPFAST_NEED_GPU") else pytest.skip)(f"needs a GPU: {error}")
    if os.environ.get("MPFAST_TEST_NO_POOL"):
        module.cuda.set_allocator(None)
    return module


@pytest.fixture
def gpu(cupy):
    return gpu_module.open_gpu(DeviceOptions(), threads=2)


def noise(*shape, dtype=np.uint16):
    return np.random.default_rng(0).poisson(6, shape).astype(dtype)


def plain(lists):
    return [(points.found, points.records.tolist()) for points in lists]


def agrees(gpu, frames, search, capacity=1 << 20):
    return plain(gpu.search(frames, search, capacity)) == plain(REFERENCE.search(frames, search, capacity))


def aligned(case):
    """Cut to a width at which wide loads are used."""

    def cut(plane):
        return None if plane is None else np.ascontiguousarray(plane[:, : plane.shape[1] // 8 * 8 or None])

    conditioning = FLAGGED if case.search.conditioning == Conditioning() else case.search.conditioning
    search = replace(case.search, background=cut(case.search.background), conditioning=conditioning)
    frames = [Exposure(cut(frame.pixels), cut(frame.invalid)) for frame in case.frames]
    return case if case.frames[0].conversion else case._replace(frames=frames, search=search)


@pytest.mark.parametrize("variant", [lambda case: case, aligned], ids=["as given", "aligned"])
def test_edge_cases(gpu, variant):
    assert first_difference(gpu, map(variant, search_cases())) is None


def scans_agree(gpu, frames, search):
    scans = zip(gpu.scan(frames, search), REFERENCE.scan(frames, search), frames, strict=True)
    return not any(compare_scans(*each) for each in scans)


@both_rules
@pytest.mark.parametrize("raw", [False, True])
def test_a_scan_that_overflows(gpu, search, raw):
    busy = np.random.default_rng(0).integers(0, 1000, (400, 520), np.uint16)
    conversion = (
        Conversion(*np.full((2, 3, *busy.shape), 60000, np.uint16) * np.uint16([[[[0]]], [[[1]]]])) if raw else None
    )
    frames = [Exposure(pixels, None, conversion) for pixels in (busy // 999 * 999, busy, 0 * busy)]
    search = replace(search, margin=0, conditioning=PHOTON_CONDITIONING if raw else FLAGGED)
    assert gpu.search(frames, search, 0)[1].found > usual_capacity(busy.size)
    assert scans_agree(gpu, frames, search)


def test_medians(gpu):
    assert [name for name, frames in median_cases() if (gpu.median(frames) != REFERENCE.median(frames)).any()] == []


def test_conditioning(gpu):
    tiny = np.array([[-1e-44, 1e-44, 0, -0.0, 1e-38, 5e-39]], np.float32)  # which flushing to zero would change
    cases = [(case.frames[1], case.search.conditioning) for case in search_cases() if case.name.startswith("type/")]
    cases += [(Exposure(tiny.astype(dtype)), Conditioning(2.0**127, 0, (0, 1))) for dtype in (np.float32, np.float64)]
    for case in cases:
        np.testing.assert_array_equal(gpu.condition(*case), REFERENCE.condition(*case))


@both_rules
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(197, 392), (64, 128), (129, 257), (600, 8), (9, 8192)], ids=str)
def test_seams_between_blocks(gpu, search, dtype, shape):
    frames = [Exposure(frame) for frame in noise(2, *shape, dtype=dtype)]
    background = np.random.default_rng(1).choice(np.array([0, 1, 2, 65535], np.uint16), shape, p=[0.4, 0.3, 0.2, 0.1])
    assert agrees(gpu, frames, search)
    assert agrees(gpu, frames, replace(search, background=background), capacity=777)


@both_rules
def test_the_tallest_frame(gpu, search):
    assert agrees(gpu, [Exposure(noise(65535, 8))], search)


@both_rules
def test_many_groups_keep_their_order(gpu, search, monkeypatch):
    stack = noise(23, 40, 72)
    monkeypatch.setattr(gpu_module, "UPLOAD_BYTES", 2 * stack[0].nbytes)
    assert agrees(gpu, [Exposure(frame) for frame in stack], search, capacity=50)
    assert scans_agree(gpu, [Exposure(frame) for frame in stack], search)
    np.testing.assert_array_equal(gpu.median(list(stack)), REFERENCE.median(stack))


def test_the_background_is_uploaded_once(gpu):
    frame, *backgrounds = noise(3, 40, 72)
    for background in backgrounds:
        for _ in range(3):
            assert agrees(gpu, [Exposure(frame)], Search("paper", 2, background=background))
    assert gpu.counters()["uploaded_bytes"] == (6 + 2) * frame.nbytes


@both_rules
def test_resident_and_pinned_frames(cupy, gpu, search):
    stack = noise(3, 40, 72)
    expected = plain(REFERENCE.search([Exposure(frame) for frame in stack], search, 999))
    misaligned = cupy.asarray(np.insert(stack, 0, 0))[1:].reshape(stack.shape)
    for resident in cupy.asarray(stack), misaligned:
        assert plain(gpu.search([Exposure(frame) for frame in resident], search, 999)) == expected
    assert gpu.counters()["uploaded_bytes"] == 0
    pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(stack.nbytes), np.uint16, stack.size).reshape(stack.shape)
    pinned[:] = stack
    for others in pinned, cupy.asarray(stack.repeat(2, axis=2))[:, :, ::2]:
        assert plain(gpu.search([Exposure(frame) for frame in others], search, 999)) == expected


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_cupy_arrays_stay_on_the_device(cupy, dtype, monkeypatch):
    stack = noise(5, 40, 72, dtype=dtype)
    resident, gpu = cupy.asarray(stack), gpu_module.shared_gpu(0)
    uploaded = gpu.counters()
    monkeypatch.setattr("mpfast.api.to_host", lambda array: pytest.fail("a frame was copied to the host"))
    points = mpfast.keypoints(resident[0], threshold=5, background=resident[1], backend="gpu")
    assert len(points)
    np.testing.assert_array_equal(points, mpfast.keypoints(stack[0], "paper", 5, stack[1], "reference"))
    np.testing.assert_array_equal(mpfast.median(resident, "gpu"), mpfast.median(stack, "reference"), strict=True)
    assert gpu.counters() == uploaded


@pytest.mark.parametrize("backend", ["gpu", "reference"])
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_cupy_arrays_that_the_host_needs(cupy, backend, dtype):
    stack = noise(3, 64, 72, dtype=dtype)
    stack[0, 20, 30] = 500
    for rule in "adaptive", "paper":
        points = mpfast.keypoints(cupy.asarray(stack[0]), rule, backend=backend).tolist()
        assert [20, 30] in points
        assert points == mpfast.keypoints(stack[0], rule, backend="reference").tolist()
    np.testing.assert_array_equal(mpfast.median(cupy.asarray(stack), backend), mpfast.median(stack, "reference"))


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_the_hit_finder_copies_only_the_cupy_frames_that_calibrate(cupy, monkeypatch, dtype):
    stack = noise(12, 128, 130, dtype=dtype)
    stack[2, 10::20, 10::20] = 300
    opened = []
    start = gpu_module.GpuBackend.__init__
    monkeypatch.setattr(gpu_module.GpuBackend, "__init__", lambda gpu, *rest: opened.append(gpu) or start(gpu, *rest))
    finder, expected = (
        mpfast.HitFinder("gpu", device=DeviceOptions(cross_check=0)),
        mpfast.HitFinder("reference").process(stack),
    )
    uploaded, copies = opened[0].counters(), []
    monkeypatch.setattr("mpfast.backends.gpu.resident.to_host", lambda array: copies.append(array.shape) or array.get())
    for run in cupy.asarray(stack), iter(cupy.asarray(stack)):
        assert [result.score for result in finder.process(run)] == [result.score for result in expected]
    assert expected[2].score > 10
    assert copies.count(stack[0].shape) == 2 * CALIBRATION_FRAMES
    assert opened[0].counters() == uploaded


def test_cupy_frames_have_the_radial_profile_of_any_other(cupy):
    pixels, detector = noise(128, 130), Detector.plain((128, 130))
    ours, theirs = (
        rings_of(Frame(own, detector), 0, 1, True) for own in (ResidentPixels(cupy.asarray(pixels)), pixels)
    )
    assert ours.profile.size
    np.testing.assert_array_equal(ours.profile, theirs.profile)
