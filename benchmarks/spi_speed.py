"""Time and memory of single-particle selection: GML at the paper's scale, and the default method's commands."""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from detector_runs import agipd_panels
from process_cost import cost_of
from spi_runs import MIXED_SCENES, RAW, Plan, make_run, mask
from spi_setting import CHUNK, DATA, DIAMETER, WAVELENGTH, annulus, detector, write_cxi

from mpfast.results.metrics import table
from mpfast.spi.curves import curves
from mpfast.spi.gml import train_gml
from mpfast.spi.interface import Pixels
from mpfast.spi.particles import icosahedron
from mpfast.spi.simulation import PAPER, Kind, simulate

PAPER_TRAIN, PAPER_TEST, TEST_BATCH = 80_000, 100_000, 20_000
RUNS = {"raw": (RAW, (5000, 100_000)), "hits": (Plan(MIXED_SCENES, flawed=True), (1000, 20_000))}  # with lengths
PARTS = ("gml", "default", "agipd")
AGIPD_SHAPE, AGIPD_PIXEL, AGIPD_GAIN = (16, 512, 128), 200e-6, 10
AGIPD_DISTINCT, AGIPD_LENGTHS = 1000, (8000, 24_000)  # frames: the longer runs list the same file again


def gml_at_paper_scale() -> None:
    pixels, particle = annulus(), icosahedron(DIAMETER)
    selector = train_gml(pixels, particle, count=PAPER_TRAIN)
    scores, singles = [], []
    for batch in range(PAPER_TEST // TEST_BATCH):
        patterns, kinds = simulate(particle, pixels, TEST_BATCH, PAPER, seed=1 + batch)
        scores.append(selector.classify(patterns).score)
        singles.append(kinds == Kind.SINGLE)
    score, single = np.concatenate(scores), np.concatenate(singles)
    found, chosen = curves(score, single), score >= selector.threshold
    print(
        f"GML, noise-free, {selector.manifold.neighbours} neighbours: precision {found.precision[found.best]:.2%} and "
        f"recall {found.recall[found.best]:.2%} at the best ROC point; "
        f"{single[chosen].mean():.2%} and {chosen[single].mean():.2%} in the window"
    )


def write_runs(folder: Path) -> None:
    """CXI files that repeat the same gzipped frames."""
    for name, (plan, lengths) in RUNS.items():
        frames = make_run(plan, seed=1)[0]
        for length in lengths:
            with h5py.File(write_cxi(folder / f"{name}-{length}.cxi", frames, mask()), "a") as file:
                file[DATA].resize(length, axis=0)
                file.flush()
                chunks = file[DATA].id
                for start in range(len(frames), length, CHUNK):
                    chunks.write_direct_chunk((start, 0, 0), chunks.read_direct_chunk((start % len(frames), 0, 0))[1])


def write_agipd(folder: Path) -> None:
    """Uncompressed float32 frames of sixteen modules, with 5% hits, which reach three times as far as the annulus."""
    rng, (modules, rows, columns) = np.random.default_rng(1), AGIPD_SHAPE
    side, spacing = 2 * rows, 3 * 0.08 / rows
    pixels, distance = detector(side, spacing), AGIPD_PIXEL / spacing / WAVELENGTH
    gas = 1 / (1 + (pixels.q**2).sum(1) / 0.01**2)
    summed = np.cumsum(gas)
    near = np.linalg.norm(pixels.q, axis=1) < 0.1
    hits = simulate(icosahedron(DIAMETER), Pixels(pixels.q[near], gas[near] ** 0), AGIPD_DISTINCT // 20, MIXED_SCENES)[
        0
    ]
    noise = rng.normal(0, 1.2, 2 * side**2).astype(np.float32)
    with h5py.File(folder / "agipd.h5", "w") as file:
        data = file.create_dataset(DATA, (AGIPD_DISTINCT, *AGIPD_SHAPE), np.float32, chunks=(1, *AGIPD_SHAPE))
        for number in range(AGIPD_DISTINCT):
            lit = np.searchsorted(summed, rng.uniform(0, summed[-1], round(rng.lognormal(np.log(1000), 0.3))))
            photons = np.bincount(lit, minlength=side**2).astype(np.float32)
            photons[near] += 0 if number % 20 else hits[number // 20]
            frame = AGIPD_GAIN * photons + noise[(start := rng.integers(side**2)) : start + side**2]
            data[number] = frame.reshape(2, rows, modules // 2, columns).swapaxes(1, 2).reshape(AGIPD_SHAPE)
    text = f"wavelength = {10 * WAVELENGTH} A\nclen = {distance}\nres = {1 / AGIPD_PIXEL}\ndata = /{DATA}\n"
    text += f"adu_per_photon = {AGIPD_GAIN}\n{agipd_panels()}"
    (folder / "agipd.geom").write_text(text)
    for length in AGIPD_LENGTHS:
        copies = [folder / f"agipd-{length}-{number}.h5" for number in range(length // AGIPD_DISTINCT)]
        for copy in copies:
            with h5py.File(copy, "w") as file:
                file[DATA] = h5py.ExternalLink("agipd.h5", DATA)
        (folder / f"agipd-{length}.lst").write_text("".join(f"{copy}\n" for copy in copies))


def agipd_rows() -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, spi = Path(scratch), ("-m", "mpfast", "spi")
        cost_of(__file__, "--write-agipd", folder)
        model, geometry = folder / "model", ("--geom", folder / "agipd.geom")
        cost_of(*spi, "train", "--like", folder / "agipd.h5", *geometry, "--diameter", DIAMETER, "-o", model)
        for length in AGIPD_LENGTHS:
            words = folder / f"agipd-{length}.lst", *geometry, "--model", model, "-o", folder / str(length)
            cost = cost_of(*spi, "classify", *words, "--workers", 1)
            yield [
                f"mpfast spi classify, {length:,} AGIPD frames, one core",
                *cost.cells(),
                f"{length / cost.wall:,.0f}",
            ]


def rows(parts: list[str]) -> Iterator[list[str]]:
    if "gml" in parts:
        cost = cost_of(__file__, "--gml-process")
        yield [f"GML: simulate, search, train on {PAPER_TRAIN:,}, test {PAPER_TEST:,}", *cost.cells(), ""]
    if "default" in parts:
        with tempfile.TemporaryDirectory() as scratch:
            folder, spi = Path(scratch), ("-m", "mpfast", "spi")
            # A child's peak memory starts from its parent's, so the parent stays small.
            cost_of(__file__, "--write-runs", folder)
            model, like = folder / "model", folder / f"raw-{RUNS['raw'][1][-1]}.cxi"
            cost = cost_of(*spi, "train", "--like", like, "--diameter", DIAMETER, "-o", model)
            yield ["mpfast spi train", *cost.cells(), ""]
            for name, (plan, lengths) in RUNS.items():
                for length in lengths:
                    stem = folder / f"{name}-{length}"
                    cost = cost_of(*spi, "classify", stem.with_suffix(".cxi"), "--model", model, "-o", stem)
                    job = f"mpfast spi classify, {length:,} frames, {plan.hit_rate:.0%} hits"
                    yield [job, *cost.cells(), f"{length / cost.wall:,.0f}"]
    if "agipd" in parts:
        yield from agipd_rows()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--gml-process", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--write-runs", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--write-agipd", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.gml_process:
        gml_at_paper_scale()
    elif args.write_agipd:
        write_agipd(args.write_agipd)
    elif args.write_runs:
        write_runs(args.write_runs)
    else:
        cores = sorted(os.sched_getaffinity(0))[:2]
        os.sched_setaffinity(0, cores)
        found = list(rows([args.only] if args.only else list(PARTS)))
        title = f"Single particles on {len(cores)} cores, load average {os.getloadavg()[0]:.1f}"
        print(table(title, ["Job", "Wall s", "CPU s", "Peak MB", "Frames a second"], found))


if __name__ == "__main__":
    main()
