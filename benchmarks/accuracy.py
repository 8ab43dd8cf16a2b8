"""Score mpfast and peakfinder8 on every NAME.h5 in a folder that has a NAME.truth.h5, as Markdown tables.

mpfast gets no options. peakfinder8 gets the truth file's mask and beam position, and the gain in NAME.geom.
"""

import argparse
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from labelled import known_of, runs_in
from markdown_table import print_markdown

from mpfast.simulation.files import DATASET, truth_path
from mpfast.simulation.score import Score, score_results, score_run

GRID_SNR, GRID_PIXELS, GRID_PHOTONS = (4, 5, 6), (2, 3), (3, 8)
GRID_PEAKS = (6, 8, 10, 12, 15, 20, 30)

Scores = dict[str, Score]  # by the name of the run


def score_mpfast(runs: list[Path]) -> Scores:
    from mpfast.job import find_hits

    with TemporaryDirectory() as folder:
        for run in runs:
            find_hits([run], Path(folder, run.name))
        return {run.stem: score_results(Path(folder, run.name), truth_path(run)) for run in runs}


def score_peakfinder8(runs: list[Path], *, grid: bool) -> dict[str, Scores]:
    """The scores under each setting, by its description. The usual setting comes first."""
    from peakfinder8 import MIN_PEAKS, Peakfinder8, Setting

    choices = {Setting(): [MIN_PEAKS]}
    if grid:
        for values in product(GRID_SNR, GRID_PIXELS, GRID_PHOTONS):
            choices.setdefault(Setting(*values), []).extend(GRID_PEAKS)
    scores: dict[str, Scores] = {}
    for run in runs:
        finders = [Peakfinder8(*known_of(run), setting) for setting in choices]
        with h5py.File(run) as file:
            by_frame = [[find(frame) for find in finders] for frame in map(np.nan_to_num, file[DATASET])]
        for (setting, counts), peaks in zip(choices.items(), zip(*by_frame, strict=True), strict=True):
            for count in counts:
                name = f"SNR {setting.snr}, {setting.min_pixels} pixels, {setting.photons} photons, {count} peaks"
                kept = [len(found) >= count for found in peaks]
                scores.setdefault(name, {})[run.stem] = score_run(kept, peaks, truth_path(run))
    return scores


def total(scores: Scores) -> Score:
    return sum(scores.values(), Score())


def print_table(title: str, scores: Scores) -> None:
    rows = [[name, *score.describe().values()] for name, score in [*scores.items(), ("**All**", total(scores))]]
    print_markdown(title, ["Run", *Score().describe()], rows)
    precision, recall = np.mean([(score.precision, score.recall) for score in scores.values()], axis=0)
    print(f"Mean over the runs: peak precision {precision:.3f}, recall {recall:.3f}.\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=("mpfast", "peakfinder8"), help="run just one of the two")
    parser.add_argument("--grid", action="store_true", help="also find peakfinder8's best single setting (slow)")
    args = parser.parse_args()
    runs = runs_in(args.folder)
    if args.only != "peakfinder8":
        print_table("mpfast, no options", score_mpfast(runs))
    if args.only != "mpfast":
        scores = score_peakfinder8(runs, grid=args.grid)
        usual = next(iter(scores))
        print_table(f"peakfinder8: {usual}", scores[usual])
        if args.grid:
            best = max(scores, key=lambda name: total(scores[name]).accuracy)
            print_table(f"peakfinder8, its best single setting: {best}", scores[best])


if __name__ == "__main__":
    main()
