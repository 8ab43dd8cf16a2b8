"""Times the commands around `find`, on a short run and on a long one. Each time is that of a whole process."""

import argparse
import csv
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
from markdown_table import print_markdown
from process_cost import Cost, cost_of

from mpfast.simulation.files import truth_path

FILE_FRAMES, SIZE = 500, 256


def mpfast(*words: object) -> Cost:
    return cost_of("-m", "mpfast", *words, OMP_NUM_THREADS=1)


def write_labels(files: list[Path], is_hit: list[bool], folder: Path) -> tuple[Path, Path]:
    """Writes the truth as a table for `train`, and as a stream for `audit` in which every hit is indexed."""
    rows = [(file, event, int(hit)) for file in files for event, hit in enumerate(is_hit)]
    with (folder / "labels.csv").open("w", newline="") as table:
        csv.writer(table).writerows([("file", "event", "label"), *rows])
    chunk = "----- Begin chunk -----\nImage filename: {}\nEvent: //{}\nindexed_by = {}\n----- End chunk -----\n"
    chunks = (chunk.format(file, event, "xgandalf" if hit else "none") for file, event, hit in rows)
    (folder / "run.stream").write_text("CrystFEL stream format 2.3\n" + "".join(chunks))
    return folder / "labels.csv", folder / "run.stream"


def costs(run: Path, blank: Path, copies: int, folder: Path) -> Iterator[tuple[str, Cost]]:
    (raw := folder / "raw").mkdir()
    files = [shutil.copy(run, raw / f"run{number}.h5") for number in range(copies)]
    with h5py.File(truth_path(run)) as truth:
        labels, stream = write_labels(files, (truth["label"][:] == 1).tolist(), folder)
    out, find = folder / "out", ("find", *files, "--workers", 1, "-o")
    yield "find", mpfast(*find, folder / "plain")
    yield "find --geom --save-hits", mpfast(*find, out, "--geom", run.with_suffix(".geom"), "--save-hits")
    yield "find --blank-run", mpfast(*find, folder / "blanked", "--blank-run", blank)
    yield "decide", mpfast("decide", out, "-o", folder / "again", "--min-peaks", 6)
    yield "show", mpfast("show", out, 12, "-o", folder / "frame.png")
    yield "audit", mpfast("audit", out, stream, "--accept", 50)
    yield "train", mpfast("train", out, "--labels", labels, "-o", folder / "model")
    yield "reduce", mpfast("reduce", out, "-o", folder / "copy")
    yield "reduce --check", mpfast("reduce", "--check", folder / "copy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=40, help=f"of the long run, each of {FILE_FRAMES} frames")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with TemporaryDirectory() as name:
        run, blank, columns = Path(name, "run.h5"), Path(name, "blank.h5"), []
        for file, rate in (run, 0.1), (blank, 0):
            words = "--frames", FILE_FRAMES, "--size", SIZE, "--hit-rate", rate, "--seed", args.seed
            mpfast("simulate", "-o", file, *words)
        for copies in 1, 1, args.files:  # the first round compiles
            with TemporaryDirectory() as folder:
                columns.append(dict(costs(run, blank, copies, Path(folder))))
    short, long = columns[1:]
    header = ["Command", f"CPU seconds, {FILE_FRAMES} frames", f"{args.files * FILE_FRAMES:,} frames", "Peak MB"]
    rows = [[f"`{name}`", f"{short[name].cpu:.1f}", *long[name].cells()[1:]] for name in short]
    print_markdown(f"Frames of {SIZE} x {SIZE} pixels", header, rows)


if __name__ == "__main__":
    main()
