"""Times `mpfast find` from file to results: on one core and two, with and without saving, and beside h5py.

A long run is one file named many times, so every frame comes from the page cache, for h5py too.
"""

import argparse
import compileall
import tempfile
import time
from pathlib import Path
from statistics import median

import h5py
from markdown_table import print_markdown
from process_cost import Cost, cost_of

import mpfast
from mpfast.readers.hdf5.files import open_file
from mpfast.readers.hdf5.tree import image_datasets

LONGER = 10


def frames_in(file: h5py.File) -> h5py.Dataset:
    return max((file[name] for name in image_datasets(file, 16)), key=lambda dataset: dataset.size)


def read_with_h5py(run: Path) -> tuple[int, float]:
    """The frames, and the seconds for all."""
    started = time.perf_counter()
    with open_file(run) as file:
        frames = frames_in(file)
        for index in range(len(frames)):
            frames[index]
        return len(frames), time.perf_counter() - started


def find(inputs: list[Path], *options: str) -> Cost:
    with tempfile.TemporaryDirectory() as output:
        return cost_of("-m", "mpfast", "find", *inputs, "--output", output, "--quiet", "--backend", "cpu", *options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="an HDF5 file with one stack of frames")
    parser.add_argument("--times", type=int, default=1, help="how often a run names it (default %(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="of which the median is taken (default %(default)s)")
    parser.add_argument("--memory", action="store_true", help=f"instead, compare memory at {LONGER} times the frames")
    args = parser.parse_args()

    inputs = [args.run] * args.times
    compileall.compile_dir(mpfast.__path__[0], quiet=1)  # as pip does, but for an editable install
    find([args.run], "--save-hits")  # compiles, and fills the page cache
    if args.memory:
        rows = [
            [
                rule,
                *(f"{find(inputs * times, '--workers', '1', '--rule', rule).megabytes:.0f}" for times in (1, LONGER)),
            ]
            for rule in ("adaptive", "paper")
        ]
        return print_markdown("Peak memory, MB", ["Rule", "The run", f"{LONGER} times as long"], rows)

    jobs = [("--workers", cores, *saving) for cores in "12" for saving in ((), ("--save-hits",))]
    rounds = [[find(inputs, *job).wall for job in jobs] for _ in range(args.rounds)]
    one, one_saving, two, two_saving = map(median, zip(*rounds, strict=True))
    frames, reading = (args.times * figure for figure in min(read_with_h5py(args.run) for _ in range(args.rounds)))
    rows = [
        [
            name,
            f"{plain:.2f}",
            f"{frames / plain:,.0f}",
            f"{one / plain:.2f}",
            f"{saving / plain:.2f}",
            f"{reading / plain:.2f}",
        ]
        for name, plain, saving in (("1", one, one_saving), ("2", two, two_saving))
    ]
    header = [
        "Cores",
        "Seconds",
        "Frames a second",
        "Speed over one core",
        "Time with --save-hits",
        "h5py's time to read",
    ]
    return print_markdown(f"{frames:,} frames", header, rows)


if __name__ == "__main__":
    main()
