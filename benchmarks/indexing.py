"""Count the crystal frames that CrystFEL indexes, and how many of them mpfast calls a miss, as a Markdown table.

Every NAME.h5 in the folder that has a NAME.truth.h5 needs a NAME.geom and a NAME.cell too. Its crystal frames are
indexed once from mpfast's peaks (no options) and once from peakfinder8's (the true mask, at the usual setting).
"""

import argparse
import shutil
import zlib
from dataclasses import astuple, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from crystfel import Indexamajig
from labelled import known_of, runs_in
from markdown_table import print_markdown
from peakfinder8 import Peakfinder8
from tqdm import tqdm

from mpfast.job import find_hits
from mpfast.simulation.experiment import HIT, WEAK
from mpfast.simulation.files import DATASET, truth_path
from mpfast.simulation.score import read_kept, read_peaks, share

HEADER = [
    "Run",
    "Crystal frames",
    "Missed",
    "Tried",
    "Index from mpfast's peaks",
    "From peakfinder8's",
    "From either",
    "Of those, missed",
]


@dataclass(frozen=True)
class Counts:
    """Frames of one run or several. Those that index are scaled up from the frames tried."""

    crystals: int
    missed: int
    tried: int
    from_mpfast: float
    from_peakfinder8: float
    from_either: float
    lost: int  # missed, and indexed from either

    def cells(self) -> list[str]:
        return [*(str(round(count)) for count in astuple(self)[:-1]), share(self.lost, round(self.from_either), ".2%")]


def index_run(run: Path, indexer: Indexamajig, sample: int | None, seed: int) -> tuple[Counts, list[int]]:
    """The run's counts, and the numbers of the missed frames that index."""
    with TemporaryDirectory() as folder:
        find_hits([run], Path(folder))
        kept, peaks = np.array(read_kept(Path(folder))), read_peaks(Path(folder))
    with h5py.File(truth_path(run)) as truth:
        crystal = np.isin(truth["label"][:], (HIT, WEAK))
    missed, found = np.flatnonzero(crystal & ~kept).tolist(), np.flatnonzero(crystal & kept)
    sampled = np.random.default_rng([seed, zlib.crc32(run.name.encode())]).permutation(found)[:sample].tolist()
    # How many crystal frames each frame that is tried stands for
    weights = dict.fromkeys(missed, 1.0) | {frame: len(found) / len(sampled) for frame in sampled}

    find = Peakfinder8(*known_of(run))
    with h5py.File(run) as file:
        peer_peaks = {frame: find(np.nan_to_num(file[DATASET][frame])) for frame in weights}
    ours = indexer.indexed(run, {frame: peaks[frame] for frame in weights})
    theirs = indexer.indexed(run, peer_peaks)
    from_ours, from_theirs, either = (sum(weights[frame] for frame in each) for each in (ours, theirs, ours | theirs))
    lost = sorted((ours | theirs).intersection(missed))
    return Counts(int(crystal.sum()), len(missed), len(weights), from_ours, from_theirs, either, len(lost)), lost


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--indexamajig", default="indexamajig", metavar="PROGRAM", help="default: the one on PATH")
    parser.add_argument("--indexing", default="xgandalf", metavar="METHOD", help="default %(default)s")
    parser.add_argument("--sample", type=int, metavar="N", help="try every missed frame, but N kept frames a run")
    parser.add_argument("--seed", type=int, default=1, help="of the sample (default %(default)s)")
    parser.add_argument("--jobs", type=int, default=1, help="indexamajig's processes (default %(default)s)")
    args = parser.parse_args()
    if args.jobs < 1 or args.seed < 0 or (args.sample is not None and args.sample < 1):
        parser.error("--jobs and --sample must be at least 1, and --seed at least 0")
    if not (program := shutil.which(args.indexamajig)):
        parser.error(f"there is no program {args.indexamajig}; put CrystFEL on PATH, or pass --indexamajig")
    args.indexamajig, args.runs = str(Path(program).absolute()), runs_in(args.folder)
    for needed in (run.with_suffix(suffix) for run in args.runs for suffix in (".geom", ".cell")):
        if not needed.exists():
            parser.error(f"{needed} is missing; `mpfast simulate` writes it with the run")
    return args


def main() -> None:
    args = parse_arguments()
    indexer = Indexamajig(args.indexamajig, args.indexing, args.jobs)
    counts, lost = {}, {}
    for run in tqdm(args.runs, leave=False, unit="run", disable=None):
        counts[run.stem], lost[run.stem] = index_run(run, indexer, args.sample, args.seed)
    total = Counts(*map(sum, zip(*map(astuple, counts.values()), strict=True)))
    rows = [[name, *each.cells()] for name, each in [*counts.items(), ("**All**", total)]]
    print_markdown(f"Crystal frames that {args.indexing} indexes", HEADER, rows)
    if total.tried < total.crystals:
        print(
            f"Every missed frame was tried, but only {args.sample} kept frames a run (seed {args.seed}). "
            "The frames that index are scaled up from those; the missed ones among them are counted exactly.\n"
        )
    for name, frames in lost.items():
        if frames:
            print(f"- Missed frames of {name} that index: {', '.join(map(str, frames))}")


if __name__ == "__main__":
    main()
