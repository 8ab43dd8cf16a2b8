"""Times `mpfast find` from file to results, beside h5py only reading the same frames.

A long run is one file named many times, so every frame comes from the page cache, for h5py too.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import h5py
import hdf5plugin

from mpfast.readers.hdf5_tree import image_datasets

FEW_FRAMES = 50  # enough to fill the report
LONGER = 10


class Cost(NamedTuple):
    frames: int
    wall: float
    cpu: float
    megabytes: float = 0  # at the peak of the largest process

    def less(self, other: "Cost") -> "Cost":
        return Cost(self.frames - other.frames, self.wall - other.wall, self.cpu - other.cpu)

    def over(self, other: "Cost") -> str:
        scale = other.frames / self.frames
        return f"{scale * self.wall / other.wall:.2f} by the clock, {scale * self.cpu / other.cpu:.2f} in CPU time"


def frames_in(file: h5py.File) -> h5py.Dataset:
    return max((file[name] for name in image_datasets(file, 16)), key=lambda dataset: dataset.size)


def read_with_h5py(run: Path, times: int) -> Cost:
    wall, cpu, count = time.perf_counter(), time.process_time(), 0
    for _ in range(times):
        with h5py.File(run) as file:
            frames = frames_in(file)
            for index in range(len(frames)):
                frames[index]
            count += len(frames)
    return Cost(count, time.perf_counter() - wall, time.process_time() - cpu)


def find(inputs: list[Path], frames: int, workers: int, output: Path) -> Cost:
    options = "--output", output, "--overwrite", "--quiet", "--backend", "cpu", "--workers", str(workers)
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "mpfast", "find", *inputs, *options])
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"mpfast find ended with status {process.returncode}")
    return Cost(frames, time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def show(name: str, cost: Cost) -> Cost:
    memory = f"{cost.megabytes:7.0f}" if cost.megabytes else ""
    each = 1e3 * cost.wall / cost.frames, 1e3 * cost.cpu / cost.frames
    print(f"{name:14}{cost.frames:8,}{cost.wall:8.1f}{cost.cpu:8.1f}{each[0]:10.2f}{each[1]:8.2f}{memory}", flush=True)
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="an HDF5 file with one stack of frames")
    parser.add_argument("--times", type=int, default=6, help="how often the short run names it (default %(default)s)")
    parser.add_argument("--one-worker", action="store_true", help="leave out the run on two workers")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        few, output = Path(folder, "few.h5"), Path(folder, "out")
        with h5py.File(args.run) as file, h5py.File(few, "w") as copy:
            frames = frames_in(file)
            copied = copy.create_dataset(
                frames.name, (FEW_FRAMES, *frames.shape[1:]), frames.dtype, chunks=frames.chunks,
                **hdf5plugin.Bitshuffle(),
            )  # fmt: skip
            for index in range(FEW_FRAMES):  # one at a time: a child's peak memory starts from this process's
                copied[index] = frames[index]
            count, short = len(frames) * args.times, [args.run] * args.times
        find([few], FEW_FRAMES, 1, output)  # compiles
        read_with_h5py(args.run, 1)  # fills the page cache

        print(f"{'':14}{'frames':>8}{'wall s':>8}{'CPU s':>8}{'ms/frame':>10}{'CPU ms':>8}{'MiB':>7}")
        fixed = show("start-up", find([few], FEW_FRAMES, 1, output))
        small = show("one worker", find(short, count, 1, output))
        before = read_with_h5py(args.run, args.times)
        large = show("one worker", find(short * LONGER, count * LONGER, 1, output))
        peer = show("h5py reading", Cost(*map(sum, zip(before, read_with_h5py(args.run, args.times), strict=True))))
        two = None if args.one_worker else show("two workers", find(short * LONGER, count * LONGER, 2, output))

    print(f"\nOne worker over h5py (at most 1.5): {large.over(peer)}")
    print(f"Time per frame, long run over short, with start-up: {large.over(small)}")
    print(f"The same without start-up (0.85 to 1.15): {large.less(fixed).over(small.less(fixed))}")
    print(f"Peak memory, long run over short (0.85 to 1.15): {large.megabytes / small.megabytes:.2f}")
    if two:
        print(f"Speed of two workers over one (at least 1.7, on two idle cores): {large.wall / two.wall:.2f}")


if __name__ == "__main__":
    main()
