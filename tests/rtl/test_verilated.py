"""Large inputs through the Verilated kernels, behind a memory with latency that checks the bus's rules."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from mpfast.backends import reference
from mpfast.backends.cases import median_cases, search_cases
from mpfast.backends.interface import Search
from mpfast.fpga import rtl
from mpfast.fpga.interface import MAX_FRAMES, Flag, KeypointKernel, MedianKernel, ScanKernel
from mpfast.fpga.launch import median_launch, search_launch
from mpfast.fpga.simulator import Simulator
from mpfast.pipeline.calibrate.calibration import calibrate
from mpfast.pipeline.searcher import adaptive_search
from mpfast.readers.opening import open_run
from mpfast.readers.options import InputOptions

RULES = "paper", "adaptive"


@cache
def simulator(kernel):
    return Simulator(kernel, rtl.library(kernel))


def check(kernel, frames, search, capacity):
    """Returns how many key points there are."""
    max_valid = search.conditioning.ceiling
    launch = search_launch(kernel, frames, search, max_valid, capacity)
    launch.run(simulator(kernel))
    for frame, found, flags in zip(frames, launch.key_points(), launch.status["flags"], strict=True):
        expected = reference.kernel(frame, search, max_valid)
        assert (found.found, flags) == (len(expected), Flag.WRITTEN | Flag.OVERFLOW * (len(expected) > capacity))
        np.testing.assert_array_equal(found.records, expected[:capacity])
    return launch.status["count"].sum()


@pytest.mark.parametrize("rule", RULES)
def test_real_frames(real_data, rule):
    """Two thaumatin hits, of 6 megapixels, with a blank as their background; then a Rayonix frame without one."""
    kernel = KeypointKernel(rule, 16, 64)
    for names in (
        ["thau_3_2_0001.cbf.bz2", "thau_3_2_0005.cbf.bz2", "thau_3_2_0016.cbf.bz2"],
        ["somedata_0001.mccd.bz2"],
    ):
        with open_run([real_data / "frames" / name for name in names], InputOptions()) as run:
            frames = [run.read(index) for index in range(len(run))]
        search = adaptive_search(calibrate(frames))
        planes = [reference.condition(frame.exposure, search.conditioning) for frame in frames]
        search = replace(search, rule=rule, background=planes.pop() if planes[1:] else None)
        assert check(kernel, planes, replace(search, threshold=20) if rule == "paper" else search, 1 << 16) > 0


@pytest.mark.parametrize("lanes", [pytest.param(1, marks=pytest.mark.slow), 64])
@pytest.mark.parametrize("rule", RULES)
def test_the_backends_edge_cases(rule, lanes):
    total = 0
    for case in search_cases():
        if case.search.rule == rule:
            frames = [reference.condition(frame, case.search.conditioning) for frame in case.frames]
            total += check(KeypointKernel(rule, 16, lanes), frames, case.search, case.capacity // 2 * 2)
    assert total > 0


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("shape", [(1, 40, 8192), (1, 65535, 9)])
def test_the_largest_frames(rule, shape):
    frames = np.random.default_rng(0).integers(0, 1000, shape, np.uint16)
    check(KeypointKernel(rule, 16, 64), frames, Search(rule, 1, 0, frames[0] // 8), frames[0].size // 2 * 2)


@pytest.mark.slow
def test_the_largest_batch():
    kernel, frames = KeypointKernel("paper", 8, 1), np.zeros((MAX_FRAMES, 7, 7), np.uint8)
    has_peak = np.random.default_rng(0).integers(0, 2, MAX_FRAMES)
    frames[:, 3, 3] = 100 * has_peak
    launch = search_launch(kernel, frames, Search("paper", 20), 254, 2)
    launch.run(simulator(kernel))
    assert launch.status.tolist() == [(count, Flag.WRITTEN) for count in has_peak]
    assert [found.records.tolist() for found in launch.key_points()] == [[[3, 3]] * count for count in has_peak]


@pytest.mark.parametrize("max_depth", [32, pytest.param(128, marks=pytest.mark.slow)])
def test_medians(max_depth):
    kernel = MedianKernel(max_depth)
    stacks = [case.frames for case in median_cases() if len(case.frames) <= max_depth]
    for stack in *stacks, np.random.default_rng(0).integers(0, 1 << 16, (max_depth, 200, 301), np.uint16):
        launch = median_launch(kernel, stack)
        launch.run(simulator(kernel))
        assert launch.status.tolist() == [(launch.scalars["words"], Flag.WRITTEN)]
        np.testing.assert_array_equal(launch.medians(stack[0]), reference.ReferenceBackend().median(stack))


# Each has the most clocks that it may take, which are about 1% more than it needs. Clocks do not depend on the machine.
@pytest.mark.parametrize(
    ("kernel", "shape", "apart", "most_clocks"),
    [
        (KeypointKernel("paper", 16, 64), (64, 8192), 61, 26_800),
        (KeypointKernel("paper", 16, 64), (64, 512), 4, 9120),
        (KeypointKernel("adaptive", 16, 64), (64, 8192), 61, 28_800),
        (KeypointKernel("adaptive", 16, 64), (16, 16), 8, 960),
        (ScanKernel("adaptive"), (64, 8192), 61, 62_400),
        (ScanKernel("adaptive"), (64, 512), 16, 10_150),
        (ScanKernel("paper"), (64, 512), 16, 10_100),
    ],
    ids=["paper", "paper-dense", "adaptive", "adaptive-small", "scan", "scan-dense", "scan-paper"],
)
def test_a_search_keeps_its_rate(kernel, shape, apart, most_clocks):
    """A queue that is too short, or a needless wait, spoils no result and shows only here."""
    frames = np.zeros((3, *shape), np.uint16)
    frames[:, 3::apart, 3::apart] = 1000
    launch = search_launch(kernel, frames, Search(kernel.rule, 20, 0, np.zeros(shape, np.uint16)), 60_000, 2048)
    assert launch.run(simulator(kernel)) <= most_clocks
    assert (launch.status["count"] == np.count_nonzero(frames[0, :-3, :-3])).all()


@pytest.mark.parametrize(("depth", "most_clocks"), [(1, 2430), (32, 66_500)])
def test_a_median_keeps_its_rate(depth, most_clocks):
    kernel = MedianKernel(32)
    assert median_launch(kernel, np.zeros((depth, 64, 1024), np.uint16)).run(simulator(kernel)) <= most_clocks
