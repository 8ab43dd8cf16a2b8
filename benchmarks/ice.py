"""Score resolution and the ice rule on the simulator's presets, with right and wrong distances."""

import argparse
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from markdown_table import print_markdown

import mpfast
from mpfast.simulation import Experiment
from mpfast.simulation.experiment import HIT, MISS, VISIBLE_SNR
from mpfast.simulation.files import geometry_of
from mpfast.simulation.presets import PRESETS
from mpfast.simulation.score import share

WRONG_DISTANCES = (-0.5, -0.2, -0.05, -0.015, 0.01, 0.04, 0.1, 0.3, 1)
MANY_SPOTS = 40
FIGURES = {
    "resolved 3": "Resolution within 15% of the spots of SNR 3",
    "resolved 5": "Of the spots of SNR 5",
    "ice only": "Ice alone: flagged, and no hit",
    "dropped": "Ice alone: a miss",
    "flagged": "Hits with ice: flagged",
    "demoted": "Hits with ice: no longer a hit",
    "lost": "Hits lost, at any distance",
}


def judge(experiment: Experiment, frames: list, distance_error: float = 0) -> list:
    with TemporaryDirectory() as folder:
        (geometry := Path(folder, "run.geom")).write_text(geometry_of(experiment, distance_error))
        return mpfast.HitFinder(geometry=geometry).process(frames)


def score(preset: str, frames: int, size: int, seed: int) -> Counter[tuple[str, bool]]:
    """A hit is a true one that is also found with no ice and no geometry."""
    counts: Counter[tuple[str, bool]] = Counter()
    for icy in False, True:
        experiment = Experiment(preset, frames, size, 0.5, seed, ice_spots=icy)
        pixels, labels, spots = zip(*experiment, strict=True)
        if not icy:
            plain = mpfast.HitFinder().process(pixels)
            hits = [number for number, label in enumerate(labels) if label == HIT and plain[number].decision == "hit"]
        results = judge(experiment, pixels)
        for own in [results, *(judge(experiment, pixels, error) for error in WRONG_DISTANCES)]:
            counts.update(("lost", not own[number].kept) for number in hits)
        for number, result in enumerate(results):
            snr, places = spots[number][:, 3], spots[number][:, :2].round().astype(int)
            for least in (3, VISIBLE_SNR) if np.sum(snr >= VISIBLE_SNR) >= MANY_SPOTS else ():
                truth = 1 / np.quantile(experiment.scatter.q[tuple(places[snr >= least].T)], 0.95)
                counts[f"resolved {least}", bool(abs(result.resolution / truth - 1) <= 0.15)] += 1
            if icy and labels[number] == MISS:
                counts["ice only", bool(result.ice) and result.decision != "hit"] += 1
                counts["dropped", not result.kept] += 1
            if icy and number in hits:
                counts.update([("flagged", bool(result.ice)), ("demoted", result.decision != "hit")])
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    scores = {preset: score(preset, args.frames, args.size, args.seed) for preset in PRESETS}
    scores["All"] = sum(scores.values(), Counter())
    rows = [
        [name, *(share(own[key, True], own[key, True] + own[key, False]) for key in FIGURES)]
        for name, own in scores.items()
    ]
    print_markdown("Resolution and ice", ["Preset", *FIGURES.values()], rows)


if __name__ == "__main__":
    main()
