"""Precision and recall of `mpfast spi` with default options. Each run trains its own model, without labels."""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
from spi_runs import MIXED_SCENES, PAPER_SCENES, RAW, Plan, among_blanks, make_run, mask
from spi_setting import DATA, DIAMETER, write_cxi

from mpfast.results.metrics import table

ROUGH_SCENES = replace(MIXED_SCENES, rough=True, size_spread=0.05, attached=(0.45, 0.9))
SIMULATED = {  # with the diameter that is stated
    "paper": (Plan(PAPER_SCENES), DIAMETER),
    "protrusion": (Plan(replace(PAPER_SCENES, photons=0.78), tube=20), DIAMETER),
    "raw-small": (RAW, 0.85 * DIAMETER),
    "raw-large": (RAW, 1.15 * DIAMETER),
    "scarce": (Plan(replace(MIXED_SCENES, shares=(0.1, 0.1, 0.2, 0.3, 0.15, 0.15)), flawed=True), DIAMETER),
    "rough": (Plan(ROUGH_SCENES, flawed=True), DIAMETER),
}
SUPPLIED = ("bright", "dim", "raw-condor", "measured")
MEASURED_SINGLES = (1, 2, 6, 8, 9)  # model-labelled
COLUMNS = ["Run", "Singles kept", "Others kept", "Precision / recall", "Hits called blank", "Blanks found", "Size, nm"]


def spi(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "mpfast", "spi", *map(str, words)], check=True, stdout=sys.stderr)


def scored(folder: Path, data: Path, kinds: Sequence[str], diameter: float) -> list[str]:
    model, out = folder / "model", folder / "out"
    spi("train", "--like", data, "--diameter", diameter, "-o", model)
    spi("classify", data, "--model", model, "-o", out)
    with (out / "frames.csv").open() as file:
        decisions = np.array([row["decision"] for row in csv.DictReader(file)])
    single, blank = np.array(kinds) == "single", np.array(kinds) == "blank"
    kept, called_blank = decisions == "single", decisions == "blank"
    return [
        f"{(kept & single).sum()} of {single.sum()}",
        f"{(kept & ~single).sum()} of {(~single & ~blank).sum()}",
        f"{100 * single[kept].mean():.1f} / {100 * kept[single].mean():.1f}",
        str((called_blank & ~blank).sum()),
        f"{called_blank[blank].mean():.1%}" if blank.any() else "",
        f"{json.loads((out / 'summary.json').read_text())['median_size_nm']:.1f}",
    ]


def trial(name: str, folder: Path, supplied: Path, seed: int) -> list[str]:
    folder.mkdir()
    if name in SIMULATED:
        plan, diameter = SIMULATED[name]
        frames, kinds = make_run(plan, seed + list(SIMULATED).index(name))
        return scored(folder, write_cxi(folder / "run.cxi", frames, mask()), kinds, diameter)
    if name == "measured":
        frames, bad = (np.load(supplied / "measured" / file) for file in ("patterns.npy", "mask.npy"))
        kinds = ["single" if event in MEASURED_SINGLES else "other" for event in range(len(frames))]
        data = write_cxi(folder / "run.cxi", frames, bad, distance=0.581, pixel_size=300e-6)
        return scored(folder, data, kinds, DIAMETER)
    with (supplied / "truth.csv").open() as file:
        kinds = [row["kind"] for row in csv.DictReader(file)]
    if name == "raw-condor":
        chosen = np.random.default_rng(seed).permutation(len(kinds))[: round(RAW.frames * RAW.hit_rate)]
        with h5py.File(supplied / "bright.cxi") as file:
            patterns, bad = file[DATA][()][chosen], file["entry_1/data_1/mask"][()] > 0
        frames, kinds = among_blanks(patterns, [kinds[row] for row in chosen], RAW, bad, seed)
        return scored(folder, write_cxi(folder / "run.cxi", frames, bad), kinds, 0.85 * DIAMETER)
    return scored(folder, supplied / f"{name}.cxi", kinds, DIAMETER)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the test data's spi folder, for Condor's and the measured patterns")
    parser.add_argument("--only", nargs="+", choices=[*SIMULATED, *SUPPLIED])
    parser.add_argument("--seed", type=int, default=20_000, help="of the simulated runs")
    parser.add_argument("--keep", type=Path, help="an empty folder, for the runs, models and results")
    args = parser.parse_args()
    names = args.only or [*SIMULATED, *(SUPPLIED if args.data else ())]
    if not args.data and set(names) & set(SUPPLIED):
        parser.error(f"{', '.join(SUPPLIED)} need --data")
    with tempfile.TemporaryDirectory() as scratch:
        rows = [[name, *trial(name, Path(args.keep or scratch, name), args.data, args.seed)] for name in names]
    print(table("Single particles, with default options", COLUMNS, rows))


if __name__ == "__main__":
    main()
