"""Counts the clocks of the Verilated kernels, from start to done, and checks their results. A missed target fails."""

import sys

import numpy as np

from mpfast.backends import reference
from mpfast.backends.arithmetic import MODULE_COLUMNS, MODULE_ROWS
from mpfast.backends.interface import PHOTON_CONDITIONING, Conversion, Exposure, Search
from mpfast.backends.verify import compare_scans
from mpfast.fpga import rtl
from mpfast.fpga.interface import Flag, Kernel, KeypointKernel, MedianKernel, ScanKernel
from mpfast.fpga.launch import Launch, median_launch, search_launch
from mpfast.fpga.simulator import Simulator

SHAPE = 1024, 1024
PEAKS = 200
BATCH = 4
TARGETS: dict[Kernel, float] = {  # input pixels a clock
    KeypointKernel("paper", 8, 1): 0.98,
    KeypointKernel("adaptive", 16, 1): 0.98,
    KeypointKernel("paper", 8, 64): 62,
    KeypointKernel("adaptive", 16, 64): 62,
    ScanKernel("adaptive"): 17.5,  # five modules at 2 kHz, at 300 MHz
    MedianKernel(32): 30,
}


def time_search(kernel: KeypointKernel, rng: np.random.Generator) -> tuple[float, str]:
    pixel, max_valid = f"u{kernel.bits // 8}", (1 << kernel.bits) - 2
    background = rng.integers(10, 30, SHAPE).astype(pixel)
    frames = background + rng.poisson(2, (BATCH, *SHAPE)).astype(pixel)
    for frame in frames:
        frame[tuple(rng.integers(3, np.subtract(SHAPE, 3), (PEAKS, 2)).T)] = 250
    search = Search("paper", 20, 0, background) if kernel.rule == "paper" else Search("adaptive", 48, 700, background)
    launch = search_launch(kernel, frames, search, max_valid, 4096)
    cycles = launch.run(Simulator(kernel, rtl.library(kernel)))
    np.testing.assert_array_equal(launch.status["flags"], Flag.WRITTEN)
    for frame, found in zip(frames, launch.key_points(), strict=True):
        np.testing.assert_array_equal(found.records, reference.kernel(frame, search, max_valid))
    return frames.size / cycles, per_frame(launch, cycles)


def time_scan(kernel: ScanKernel, rng: np.random.Generator) -> tuple[float, str]:
    """On raw modules."""
    shape = MODULE_ROWS, MODULE_COLUMNS
    conversion = Conversion(np.full((3, *shape), 12000, np.uint16), np.full((3, *shape), 8500, np.uint16))
    frames = (3000 + 490 * rng.poisson(1, (BATCH, *shape))).astype(np.uint16)
    for frame in frames:
        frame[tuple(rng.integers(3, np.subtract(shape, 3), (PEAKS, 2)).T)] = 16000
    search = Search("adaptive", 200, 800, np.full(shape, 512, np.uint16), PHOTON_CONDITIONING)
    launch = search_launch(kernel, frames, search, search.conditioning.ceiling, 4096, conversion)
    cycles = launch.run(Simulator(kernel, rtl.library(kernel)))
    exposures = [Exposure(frame, None, conversion) for frame in frames]
    rights = reference.ReferenceBackend().scan(exposures, search)
    np.testing.assert_equal(list(map(compare_scans, launch.scans(), rights, exposures)), [None] * BATCH)
    return frames.size / cycles, per_frame(launch, cycles)


def per_frame(launch: Launch, cycles: int) -> str:
    return f"{cycles / BATCH:,.0f} clocks and {launch.status['count'].mean():.0f} key points a frame"


def time_median(kernel: MedianKernel, rng: np.random.Generator) -> tuple[float, str]:
    stack = rng.integers(0, 1 << 16, (kernel.max_depth, *SHAPE), np.uint16)
    launch = median_launch(kernel, stack)
    cycles = launch.run(Simulator(kernel, rtl.library(kernel)))
    np.testing.assert_array_equal(launch.medians(stack[0]), reference.ReferenceBackend().median(stack))
    return stack.size / cycles, f"{cycles:,} clocks for {len(stack)} frames"


def main() -> None:
    missed = []
    for kernel, target in TARGETS.items():
        timer = {KeypointKernel: time_search, ScanKernel: time_scan, MedianKernel: time_median}[type(kernel)]
        rate, detail = timer(kernel, np.random.default_rng(0))
        print(f"{kernel.name}, simulated: {rate:.3f} pixels a clock (target: {target}), {detail}", flush=True)
        if rate < target:
            missed.append(kernel.name)
    if missed:
        sys.exit(f"missed a target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
