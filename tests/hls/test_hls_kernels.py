"""The HLS kernels in C simulation, through their registers and memory ports, equal the reference bit for bit."""

import os
import shutil
import subprocess
import sys

import hls_checks
import numpy as np
import pytest
from card_fixtures import write_burst_header
from hls_checks import check_medians, check_search, check_size, searches

from mpfast.backends import reference
from mpfast.backends.interface import Search
from mpfast.fpga import hls, layout
from mpfast.fpga.interface import (
    CONTROL,
    MAX_CAPACITY,
    MAX_FRAMES,
    MAX_MEDIAN_WORDS,
    Control,
    Flag,
    KeypointKernel,
    MedianKernel,
    ScanKernel,
)
from mpfast.fpga.launch import UNWRITTEN, median_launch, search_launch
from mpfast.fpga.simulator import Simulator

ALL = [
    KeypointKernel(rule, bits, 1 << power) for rule in ("paper", "adaptive") for bits in (8, 16) for power in range(7)
]
QUICK = [
    *(KeypointKernel("paper", bits, lanes) for bits, lanes in ((8, 1), (16, 4), (8, 64), (16, 64))),
    *(KeypointKernel("adaptive", bits, lanes) for bits, lanes in ((16, 1), (8, 4), (16, 64))),
]
KEYPOINTS = [pytest.param(kernel, id=kernel.name, marks=[] if kernel in QUICK else pytest.mark.slow) for kernel in ALL]
MEDIANS = [
    *(pytest.param(kernel, id=kernel.name) for kernel in (MedianKernel(32), MedianKernel(128))),
    *(
        pytest.param(kernel, id=kernel.name, marks=pytest.mark.slow)
        for kernel in (MedianKernel(1, 16, 4), MedianKernel(5, 8, 64), MedianKernel(255, 8, 8))
    ),
]


def simulate(kernel):
    return Simulator(kernel, hls.library(kernel))


def noise_launch(kernel):
    frames = np.random.default_rng(0).integers(0, 200, (2, 20, 70)).astype(layout.pixel_type(kernel))
    return search_launch(kernel, list(frames), Search(kernel.rule, 1, 0, frames[0] // 2), 254, 1400)


def assert_refused(simulator, launch, name, value):
    launch.scalars[name] = value
    for pointer in launch.buffers.keys() - {"status"}:
        launch.buffers[pointer] = launch.buffers[pointer][:0]  # any access is then stray
    launch.run(simulator)
    assert launch.status[0].tolist() == (0, Flag.WRITTEN | Flag.ILLEGAL), (name, value)
    assert (launch.buffers["status"][8:] == UNWRITTEN).all()


@pytest.mark.parametrize("kernel", KEYPOINTS)
def test_a_keypoint_kernel(kernel):
    """One test, so that one process compiles each kernel."""
    simulator = simulate(kernel)
    found = sum(check_search(simulator, *case, name) for name, case in searches(kernel.rule, kernel.bits).items())
    assert found > 10_000

    assert check_size(simulator, (35, 8192)) > 1000
    assert sum(check_size(simulator, (19, width)) for width in range(1, 71)) > 1000

    illegal = {"width": (0, 8193, 65536 + 70), "height": (0, 65536, 65536 + 20), "frames": (0, MAX_FRAMES + 1)}
    illegal |= {"threshold": (65536,), "margin": (0x1000,), "max_valid": (2**kernel.bits,), "use_background": (2,)}
    for name, values in (illegal | {"capacity": (1, MAX_CAPACITY + 2)}).items():
        for value in *values, 2**31, 2**32 - 1:
            assert_refused(simulator, noise_launch(kernel), name, value)


@pytest.mark.parametrize("kernel", MEDIANS)
def test_a_median_kernel(kernel):
    simulator = simulate(kernel)
    assert check_medians(simulator) > kernel.max_depth
    frames = [np.zeros((3, 5), layout.pixel_type(kernel))]
    for name, limit in ("words", MAX_MEDIAN_WORDS), ("depth", kernel.max_depth):
        for value in 0, limit + 1, 2**31 + 1:
            assert_refused(simulator, median_launch(kernel, frames), name, value)


def test_the_longest_median():
    kernel = MedianKernel(5, 8, 8)
    frame = np.resize(np.arange(251, dtype=np.uint8), (1, MAX_MEDIAN_WORDS * kernel.lanes))
    launch = median_launch(kernel, [frame])
    launch.run(simulate(kernel))
    assert launch.status.tolist() == [(MAX_MEDIAN_WORDS, Flag.WRITTEN)]
    assert np.array_equal(launch.medians(frame), frame)


@pytest.mark.parametrize("kernel", [KeypointKernel("paper", 8, 1), KeypointKernel("adaptive", 8, 4)], ids=str)
def test_the_tallest_frame(kernel):
    frame = np.zeros((65535, 7), np.uint8)
    frame[[3, 32768, 65531], 3] = 200
    assert check_search(simulate(kernel), [frame], Search(kernel.rule, 20, 0), 254, 4) == 3


def test_the_longest_batch():
    kernel = KeypointKernel("paper", 8, 1)
    launch = search_launch(kernel, [np.zeros((1, 1), np.uint8)], Search("paper", 1), 254, 0)
    launch.scalars["frames"] = MAX_FRAMES
    launch.buffers |= {name: np.zeros(8 * MAX_FRAMES, np.uint8) for name in ("pixels0", "status")}
    launch.run(simulate(kernel))
    assert launch.status.tolist() == [(0, Flag.WRITTEN)] * MAX_FRAMES


def test_lists_that_end_around_a_burst():
    simulator, burst = simulate(KeypointKernel("paper", 16, 4)), 2 * hls.WRITE_BURST
    counts = [0, 1, 2, *range(burst - 2, burst + 3), *range(2 * burst - 1, 2 * burst + 2)]
    frames = np.zeros((len(counts), 7, 4 * max(counts) + 4), np.uint16)
    for frame, count in zip(frames, counts, strict=True):
        frame[3, 3::4][:count] = 99
    search = Search("paper", 20)
    assert [len(reference.kernel(frame, search, 999)) for frame in frames] == counts
    for capacity in 0, 2, burst - 2, burst, burst + 2, 3 * burst:
        check_search(simulator, list(frames), search, 999, capacity)


@pytest.mark.parametrize("seed", range(1, 6))
def test_bounded_fifos_in_any_order(monkeypatch, seed):
    monkeypatch.setenv("MPFAST_HLS_SCHEDULE", str(seed))
    for kernel in KeypointKernel("paper", 8, 1), KeypointKernel("paper", 16, 64), KeypointKernel("adaptive", 16, 64):
        assert sum(check_size(simulate(kernel), shape) for shape in ((1, 1), (35, 9), (40, 300))) > 2 * hls.WRITE_BURST
    assert check_medians(simulate(MedianKernel(32)), lambda name: name.startswith("shape"))


def test_a_fifo_that_is_too_shallow_deadlocks(monkeypatch, tmp_path, capfd):
    monkeypatch.setattr(hls, "HLS", shutil.copytree(hls.HLS, tmp_path / "hls"))
    monkeypatch.setattr("mpfast.fpga.simulator.CACHE", tmp_path)
    source = hls.HLS / "keypoints" / "kernel.hpp"
    source.write_text(source.read_text().replace("(batched, BATCHED_WORDS)", "(batched, WRITE_BURST - 1)"))
    kernel = KeypointKernel("paper", 8, 1)
    simulator = Simulator(kernel, hls.library(kernel, ["-O0"]))
    check_size(simulator, (40, 100))
    monkeypatch.setenv("MPFAST_HLS_SCHEDULE", "1")
    with pytest.raises(RuntimeError):
        check_size(simulator, (40, 100))
    assert "deadlocked" in capfd.readouterr().err


@pytest.mark.parametrize("pointer", ["pixels0", "background0", "status"])
def test_the_simulation_reports_an_access_past_a_buffer(pointer):
    kernel = KeypointKernel("paper", 16, 4)
    launch = noise_launch(kernel)
    launch.buffers[pointer] = launch.buffers[pointer][:-1]
    with pytest.raises(RuntimeError, match="outside its buffers"):
        launch.run(simulate(kernel))


def test_reading_the_control_register_clears_done():
    simulator = simulate(MedianKernel(32))
    simulator.map(0, np.zeros(8, np.uint8))
    assert simulator.read(CONTROL) == Control.IDLE
    simulator.write(CONTROL, Control.START)
    assert simulator.read(CONTROL) == Control.START
    simulator.advance(1)
    assert simulator.read(CONTROL) == Control.DONE | Control.IDLE | Control.READY
    assert simulator.read(CONTROL) == Control.IDLE


def test_the_kernels_under_the_sanitizers():
    kernels = KeypointKernel("adaptive", 16, 64), KeypointKernel("paper", 8, 1), ScanKernel("paper"), MedianKernel(32)
    for kernel in kernels:
        hls.library(kernel, hls_checks.SANITIZED)
    # The C++ library must be there from the start, for the sanitizer to find how exceptions are thrown.
    runtimes = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = os.environ | {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}
    command = [sys.executable, hls_checks.__file__, *(kernel.name for kernel in kernels)]
    checked = dict(line.split() for line in subprocess.check_output(command, env=environment, text=True).splitlines())
    assert all(int(checked[kernel.name]) > 20 for kernel in kernels)


def test_the_tops_that_vitis_gets_compile_without_a_warning(tmp_path):
    """They have plain pointers and streams, where the simulation has checked ones."""
    kernels = [*QUICK, ScanKernel("adaptive"), ScanKernel("paper"), MedianKernel(32), MedianKernel(128)]
    (tmp_path / "all.cpp").write_text("".join(f'#include "{hls.sources(kernel, tmp_path)[0]}"\n' for kernel in kernels))
    write_burst_header(tmp_path)
    include = ["-I", tmp_path, "-I", hls.HLS, "-isystem", hls.vendor_headers()]
    subprocess.run([*hls.COMPILER, "-Werror", "-fsyntax-only", *include, tmp_path / "all.cpp"], check=True)
