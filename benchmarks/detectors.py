"""Times `mpfast find` on the files that real detectors write, beside release 0.2.0 and peakfinder8.

A time for a frame is the CPU time of a long run less that of a short one, which leaves out the start and the report.
The long run names the same files many times, so they come from the page cache.
"""

import argparse
import compileall
import os
import pickle
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from detector_runs import WRITERS, DetectorRun
from markdown_table import print_markdown
from peakfinder8 import Peakfinder8
from process_cost import Cost, cost_of

from mpfast.pipeline.calibrate.conditioning import invalid_pixels
from mpfast.readers import InputOptions, open_run

CHECKOUT = Path(__file__).resolve().parents[1]
RELEASE = "9b01671"  # 0.2.0
HEADLINE = "agipd", "jungfrau", "eiger", "pilatus"
PEER_FRAMES = 10


def written(name: str, folder: Path, seed: int) -> DetectorRun:
    """Returns a run, which is written only if the folder does not have it yet."""
    note = folder / f"{name}-{seed}" / "run.pickle"
    if not note.exists():
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_bytes(pickle.dumps(WRITERS[name][1](note.parent, seed)))
    return pickle.loads(note.read_bytes())


def released_package(folder: Path) -> Path:
    """Returns the folder of release 0.2.0's package, which comes from the checkout's history."""
    if not (folder / RELEASE).exists():
        archive = subprocess.check_output(["git", "archive", f"--prefix={RELEASE}/", RELEASE, "python"], cwd=CHECKOUT)
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    return folder / RELEASE / "python"


def find(package: Path, run: DetectorRun, times: int, *options: object, **variables: object) -> Cost:
    with TemporaryDirectory() as output:
        words = "find", *run.files * times, *run.options, "-o", output, "--quiet", "--backend", "cpu", *options
        return cost_of("-m", "mpfast", *words, PYTHONPATH=package, OMP_NUM_THREADS=1, **variables)


def short_and_long(package: Path, run: DetectorRun) -> list[float]:
    return [find(package, run, times, "--workers", 1).cpu for times in (1, 1 + run.repeats)]


def peakfinder8_milliseconds(run: DetectorRun) -> float:
    """Times only its search: it is given each frame in memory, calibrated and as float32, and a mask."""
    given = dict(zip(run.options[::2], run.options[1::2], strict=True))
    options = InputOptions(pedestal=given.get("--pedestal"), photon_energy=given.get("--photon-energy"))
    with open_run(run.files, options) as opened:
        frames = [opened.read(index) for index in range(PEER_FRAMES)]
    search = Peakfinder8(~invalid_pixels(frames[0]), tuple(np.divide(frames[0].pixels.shape, 2)), run.gain)
    images, started = [np.nan_to_num(frame.pixels.astype(np.float32)) for frame in frames], time.process_time()
    for image in images:
        search(image)
    return 1000 * (time.process_time() - started) / PEER_FRAMES


def speed_row(name: str, run: DetectorRun, packages: list[Path], rounds: int) -> list[str]:
    for package in packages:
        find(package, run, 1)  # compiles, and fills the page cache
    seconds = np.array([[short_and_long(package, run) for package in packages] for _ in range(rounds)])
    short, long = seconds.min(axis=0).T  # other work on the machine can only add time
    now, released = 1000 * (long - short) / (run.repeats * run.frames)
    peer = peakfinder8_milliseconds(run)
    print(name, seconds.round(2).tolist(), file=sys.stderr)
    return [WRITERS[name][0], f"{now:.2f}", f"{released:.2f}", f"{released / now:.2f}", f"{peer / now:.1f}"]


def first_run_rows(runs: dict[str, DetectorRun], packages: list[Path]) -> list[list[str]]:
    """Times the first `find` with an empty cache, and then what each other kind of input adds to its usual time."""
    columns = []
    for package in packages:
        with TemporaryDirectory() as cache:
            walls = [[find(package, run, 1, NUMBA_CACHE_DIR=cache).wall for _ in range(2)] for run in runs.values()]
        columns.append([walls[0][0], *(first - second for first, second in walls[1:])])
    names = [f"{'Then' if place else 'First'}: {WRITERS[name][0]}" for place, name in enumerate(runs)]
    return [[name, f"{now:.1f}", f"{released:.1f}"] for name, now, released in zip(names, *columns, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WRITERS, default=HEADLINE, help="the kinds of input")
    parser.add_argument("--first-run", action="store_true", help="time the compiling instead, on all cores")
    parser.add_argument("--rounds", type=int, default=5, help="of which the fastest is taken (default %(default)s)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=Path, default=CHECKOUT / "build" / "detector-runs", help="keeps the inputs")
    args = parser.parse_args()
    folder, names = args.folder.resolve(), ["plain"] * args.first_run + list(args.only)
    runs = {name: written(name, folder, args.seed) for name in names}
    packages = [CHECKOUT / "python", released_package(folder)]
    for package in packages:
        compileall.compile_dir(package, quiet=1)  # as pip does
    if args.first_run:
        header, rows = ["Input", "Seconds", "Release 0.2.0"], first_run_rows(runs, packages)
    else:
        header = ["Input", "ms a frame", "Release 0.2.0", "Times as fast", "Times as fast as peakfinder8's search"]
        rows = [speed_row(name, run, packages, args.rounds) for name, run in runs.items()]
    print_markdown(f"Load average {os.getloadavg()[1]:.1f}", header, rows)


if __name__ == "__main__":
    main()
