"""Tables 4 to 6 and figure 17 of Rahmani et al. (2024), on a folder of labelled runs, for both rules."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from accuracy import score_peakfinder8
from labelled import examples_of, runs_in
from matplotlib.figure import Figure
from peakfinder8 import Peakfinder8

from mpfast import HitFinder, InputError
from mpfast.learning.estimators import estimator, fit
from mpfast.learning.examples import Examples, confusion_of
from mpfast.learning.training import Trained, TrainingOptions, train
from mpfast.pipeline.decide.model import features_of, scaled
from mpfast.pipeline.decide.predictors import PREDICTORS
from mpfast.pipeline.settings import RULES, Settings
from mpfast.results.metrics import FIGURES, Confusion, percent, table
from mpfast.simulation.files import DATASET, truth_path

# The paper's figures, in per cent: precision, recall, F1 and accuracy.
PAPER_TABLE_4 = {
    "LO19": {
        "mlp": (95.26, 95.17, 94.88, 95.04),
        "svm": (93.52, 91.43, 92.89, 92.13),
        "rf": (89.62, 90.33, 91.62, 90.43),
        "nb": (91.33, 91.42, 91.40, 91.54),
    },
    "LN83": {
        "mlp": (93.84, 93.94, 94.15, 94.07),
        "svm": (91.42, 93.01, 92.63, 92.53),
        "rf": (93.49, 93.46, 93.42, 93.15),
        "nb": (93.61, 92.00, 92.29, 92.88),
    },
    "LN84": {
        "mlp": (96.33, 97.63, 96.42, 97.38),
        "svm": (91.39, 93.27, 91.72, 92.77),
        "rf": (87.42, 88.41, 88.72, 88.38),
        "nb": (89.91, 89.42, 89.21, 89.67),
    },
    "DiffraNet": {
        "mlp": (97.55, 97.11, 97.19, 97.21),
        "svm": (97.03, 96.64, 96.77, 96.37),
        "rf": (93.92, 94.83, 94.62, 94.77),
        "nb": (94.57, 94.73, 94.54, 94.02),
    },
}
PAPER_TABLE_5 = {
    "LO19": (95.04, 87.74, 91.22, 93.26),
    "L498": (87.12, 93.77, 87.58, 86.44),
    "LN83": (87.80, 87.91, 94.07, 91.88),
    "LN84": (92.21, 86.81, 93.31, 97.38),
}
PAPER_TABLE_6 = {"train": (24.31, 188.5), "test": (23.88, 101.7)}  # ms: key points on a GPU, then the MLP
TIMED_FRAMES, FIGURE_FRAMES, ROUNDS = 64, 100, 5
PREFACE = """\
# MP-FAST, reproduced

The data differ: the paper used LCLS runs and DiffraNet, and these runs are simulated. Weak crystals have no label.
Thresholds are set for a recall of 99.5%; "at 0.5" is the plain threshold of a classifier, as in the paper.
"""

Models = dict[str, dict[Examples, Trained]]  # by classifier and run


def train_all(runs: list[Examples]) -> Models:
    models: Models = {classifier: {} for classifier in PREDICTORS}
    for classifier, trained in models.items():
        for run in runs:
            try:
                trained[run] = train([run], TrainingOptions(classifier))
            except InputError as error:
                print(f"No {classifier} under the {run.settings.rule} rule: {error}", file=sys.stderr)
    return models


def table_4(rule: str, runs: list[Examples], models: Models) -> str:
    rows = []
    for name, chosen in [*((run.name, [run]) for run in runs), ("All", runs)]:
        rows.append([name, "count", *sum((confusion_of(None, run) for run in chosen), Confusion()).figures(), ""])
        for classifier, trained in models.items():
            own = [trained[run] for run in chosen if run in trained]
            outcome = sum((each.held_out for each in own), Confusion())
            at_half = sum((each.held_out_at_half for each in own), Confusion())
            rows.append([name, classifier, *outcome.figures(), percent(at_half.accuracy)])
    return table(f"Table 4, {rule} rule: within a run", ["Run", "Classifier", *FIGURES, "Accuracy at 0.5"], rows)


def table_5(rule: str, runs: list[Examples], trained: dict[Examples, Trained]) -> Iterator[str]:
    rows = (
        [
            known.name,
            *(percent((own.held_out if run is known else confusion_of(own.model, run)).accuracy) for run in runs),
        ]
        for known, own in trained.items()
    )
    yield table(f"Table 5, {rule} rule: the MLP's accuracy", ["Trained on", *(run.name for run in runs)], rows)
    pairs = [(own.model, run) for known, own in trained.items() for run in runs if run is not known]
    for name, threshold in (("", None), (", at 0.5", 0.5)) if pairs else ():
        outcomes = [confusion_of(model, run, threshold) for model, run in pairs]
        accuracies, total = [outcome.accuracy for outcome in outcomes], sum(outcomes, Confusion())
        yield (
            f"Across runs{name}: mean {percent(np.mean(accuracies))}, worst {percent(min(accuracies))}, "
            f"{percent(total.hits_lost / total.hits)} of hits lost.\n"
        )


def milliseconds(job: Callable[[], object]) -> float:
    """The median round, since the first may compile."""

    def once() -> float:
        start = time.thread_time()
        job()
        return 1e3 * (time.thread_time() - start)

    return float(np.median([once() for _ in range(ROUNDS)]))


def table_6(files: list[Path], found: dict[str, list[Examples]], models: dict[str, Models]) -> Iterator[str]:
    """On the run with the fewest key points, whose search is the quickest beside a model."""
    place = int(np.argmin([run.grounds.descriptor.sum(axis=1).mean() for run in found["paper"]]))
    file = files[place]
    with h5py.File(file) as run, h5py.File(truth_path(file)) as truth:
        frames, peer = run[DATASET][:], Peakfinder8(truth["mask"][:], (truth.attrs["beam_y"], truth.attrs["beam_x"]))
    few, times, costs = frames[:TIMED_FRAMES], {}, []
    for rule, runs in found.items():
        if (timed := runs[place]) not in models[rule]["mlp"]:
            continue
        model, (descriptors, statistics, *_) = models[rule]["mlp"][timed].model, timed.grounds
        batch, search = slice(TIMED_FRAMES), milliseconds(partial(HitFinder(rule=rule).process, few))
        features = scaled(features_of(descriptors[batch], statistics[batch], rule), model.arrays)
        times[f"{rule}, train"] = search, milliseconds(partial(fit, estimator("mlp"), features, timed.hit[batch]))
        times[f"{rule}, test"] = search, milliseconds(partial(model.scores, descriptors[batch], statistics[batch]))
        costs.append([rule, *(added_time(frames, trained[timed]) for trained in models[rule].values())])
    as_floats = np.nan_to_num(few.astype(np.float32))
    times["peakfinder8"] = milliseconds(lambda: [peer(frame) for frame in as_floats]), 0
    times |= {f"the paper (GPU), {name}": values for name, values in PAPER_TABLE_6.items()}
    rows = ([name, *(f"{value:.1f}" for value in (*own, sum(own)))] for name, own in times.items())
    size = " x ".join(map(str, few.shape[1:]))
    title = f"Table 6: ms for {len(few)} frames of {size} ({file.stem}), on one CPU thread, with calibration"
    yield table(title, ["", "Key points", "MLP", "Total"], rows)
    yield table(
        f"Time inside the model, over the rest, on {len(frames)} frames in memory", ["Rule", *PREDICTORS], costs
    )


def added_time(frames: np.ndarray, trained: Trained) -> str:
    """Timed in place, since two whole runs differ by more than a model costs."""
    inside = 0.0

    class Timed(type(trained.model)):
        def scores(self, *grounds: np.ndarray) -> np.ndarray:
            nonlocal inside
            start = time.thread_time()
            scores = super().scores(*grounds)
            inside += time.thread_time() - start
            return scores

    finder = HitFinder(model=Timed(**vars(trained.model)), rule=trained.model.settings.rule)
    start = time.thread_time()
    finder.process(frames)
    return percent(inside / (time.thread_time() - start - inside))


def figure_17(found: dict[str, list[Examples]], path: Path) -> None:
    count = len(found[RULES[0]])
    figure = Figure(figsize=(10, 1 + 1.8 * count), layout="constrained")
    grid = figure.subplots(count, len(found), squeeze=False, sharex=True)
    for column, (rule, runs) in zip(grid.T, found.items(), strict=True):
        for axes, run in zip(column, runs, strict=True):
            points = run.grounds.descriptor.sum(axis=1)
            axes.plot(points[run.hit][:FIGURE_FRAMES], ".", label="hit")
            axes.plot(points[~run.hit][:FIGURE_FRAMES], "x", markersize=4, label="miss")
            axes.set(title=f"{run.name}, {rule} rule", yscale="symlog")
            axes.set_ylim(0, 2 * max(points.max(), 5))
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    figure.supxlabel(f"The first {FIGURE_FRAMES} frames of each class")
    figure.supylabel("Key points")
    figure.savefig(path, dpi=90)


def sections(files: list[Path], output: Path) -> Iterator[str]:
    yield PREFACE
    found = {rule: [examples_of(file, Settings(rule)) for file in files] for rule in RULES}
    models = {rule: train_all(runs) for rule, runs in found.items()}
    yield from (table_4(rule, found[rule], models[rule]) for rule in RULES)
    ((setting, scores),) = score_peakfinder8(files, grid=False).items()
    peer = {name: Confusion(own.hits, own.hits_lost, own.misses, own.misses_kept) for name, own in scores.items()}
    peer["All"] = sum(peer.values(), Confusion())
    yield table(f"peakfinder8: {setting}", ["Run", *FIGURES], ([name, *own.figures()] for name, own in peer.items()))
    rows = [[run, name, *map("{:.2f}%".format, own)] for run, by in PAPER_TABLE_4.items() for name, own in by.items()]
    yield table("Table 4 in the paper", ["Run", "Classifier", *FIGURES[:4]], rows)
    for rule in RULES:
        yield from table_5(rule, found[rule], models[rule]["mlp"])
    rows = [[run, *map("{:.2f}%".format, own)] for run, own in PAPER_TABLE_5.items()]
    yield table("Table 5 in the paper", ["Trained on", *PAPER_TABLE_5], rows)
    yield from table_6(files, found, models)
    figure_17(found, output / "figure-17.png")
    yield "### Figure 17\n\n![Key points in hits and misses](figure-17.png)\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--output", type=Path, required=True, help="folder for mpfast.md and figure-17.png")
    args = parser.parse_args()
    files = runs_in(args.folder)
    args.output.mkdir(parents=True, exist_ok=True)
    with (args.output / "mpfast.md").open("w") as page:
        for section in sections(files, args.output):
            print(section, flush=True)
            print(section, file=page)


if __name__ == "__main__":
    main()
