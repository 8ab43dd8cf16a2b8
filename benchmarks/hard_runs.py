"""Count the hits lost and the blanks kept on hard runs, in total and by trait, as Markdown tables.

`find` and `live` get no options, and any decision but a miss is kept. peakfinder8 gets the true mask, beam and gain.
Run N of seed S is `hard_run(draw_traits(S, N), (S, N))`, from `mpfast.simulation.hard`.
"""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from markdown_table import print_markdown
from tqdm import tqdm

import mpfast
from mpfast.simulation.hard import HardRun, Traits, draw_traits, hard_run
from mpfast.simulation.score import Score, read_kept, share
from mpfast.simulation.traits import DELIVERIES, DETECTORS, NUISANCES, PATTERNS, SPOTS

WORST_RUNS = 8
ERRORS = ("Hits lost", "Blanks kept")


def kept_by_find(run: HardRun) -> list[bool]:
    return [result.decision != "miss" for result in mpfast.HitFinder().process(run.frames)]


def kept_by_live(run: HardRun) -> list[bool]:
    from mpfast.live.session import run_live

    with TemporaryDirectory() as folder:
        run_live(run.frames, folder, wait=True)
        kept = read_kept(Path(folder))
    if len(kept) < len(run.frames):  # a live run takes Ctrl-C as its own end
        raise KeyboardInterrupt
    return kept


def kept_by_peakfinder8(run: HardRun) -> list[bool]:
    from peakfinder8 import MIN_PEAKS, Peakfinder8

    find = Peakfinder8(run.mask, run.beam, run.gain)
    return [len(find(np.nan_to_num(frame))) >= MIN_PEAKS for frame in run.frames]


FINDERS: dict[str, Callable[[HardRun], list[bool]]] = {
    "find": kept_by_find,
    "live": kept_by_live,
    "peakfinder8": kept_by_peakfinder8,
}


def score(run: HardRun, finder: str) -> Score:
    kept = np.array(FINDERS[finder](run))
    hits, blanks = kept[run.crystal], kept[~run.crystal]
    return Score(hits=len(hits), hits_lost=int((~hits).sum()), misses=len(blanks), misses_kept=int(blanks.sum()))


def errors(scores: Iterable[Score]) -> list[str]:
    """The text of each of `ERRORS`, over these runs."""
    total = sum(scores, Score())
    return [share(total.hits_lost, total.hits, ".2%"), share(total.misses_kept, total.misses)]


def print_totals(title: str, scores: dict[str, list[Score]]) -> None:
    rows = [[name, *errors(runs), str(sum(run.hits_lost > 0 for run in runs))] for name, runs in scores.items()]
    print_markdown(title, ["Finder", *ERRORS, "Runs that lost a hit"], rows)


def print_by_trait(traits: list[Traits], scores: dict[str, list[Score]]) -> None:
    rows = []
    for word in (*SPOTS, *PATTERNS, *DELIVERIES, *DETECTORS, *NUISANCES):
        if numbers := [number for number, each in enumerate(traits) if word in each.words]:
            cells = [cell for runs in scores.values() for cell in errors(runs[number] for number in numbers)]
            rows.append([word, str(len(numbers)), *cells])
    header = ["Trait", "Runs", *(f"{name}: {error.lower()}" for name in scores for error in ERRORS)]
    print_markdown("By trait", header, rows)


def print_worst(finder: str, traits: list[Traits], scores: list[Score]) -> None:
    counts = [run.hits_lost for run in scores], [run.misses_kept for run in scores]
    for error, wrong in zip(ERRORS, map(np.array, counts), strict=True):
        worst = [number for number in np.argsort(-wrong, kind="stable")[:WORST_RUNS] if wrong[number]]
        if rows := [[str(number), str(traits[number]), *errors([scores[number]])] for number in worst]:
            print_markdown(f"{finder}: the runs with most {error.lower()}", ["Run", "Traits", *ERRORS], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="default %(default)s")
    parser.add_argument("--runs", type=int, default=120, help="default %(default)s")
    parser.add_argument("--only", nargs="+", choices=FINDERS, default=list(FINDERS), help="run just these")
    args = parser.parse_args()
    if args.seed < 0 or args.runs < 1:
        parser.error("--seed must be at least 0, and --runs at least 1")
    traits = [draw_traits(args.seed, number) for number in range(args.runs)]
    scores: dict[str, list[Score]] = {finder: [] for finder in args.only}
    for number, each in enumerate(tqdm(traits, leave=False, unit="run", disable=None)):
        run = hard_run(each, (args.seed, number))
        for finder, runs in scores.items():
            runs.append(score(run, finder))
    print_totals(f"{args.runs} hard runs of seed {args.seed}", scores)
    print_by_trait(traits, scores)
    for finder, runs in scores.items():
        print_worst(finder, traits, runs)


if __name__ == "__main__":
    main()
