"""The highest live rate with nothing unjudged, and every frame accounted for at twice that rate."""

import argparse
import csv
import math
import multiprocessing
import tempfile
import time
from itertools import chain, cycle, islice
from pathlib import Path

import h5py
import numpy as np

from mpfast.backends.choice import choose_backend
from mpfast.live.arrivals import Arrival, SeriesSetup
from mpfast.live.judge import LiveJudge
from mpfast.live.replay import send, series_of, serving, shots_of
from mpfast.live.session import run_live
from mpfast.live.unpacker import Unpacker
from mpfast.pipeline.causal import LEARNING_FRAMES
from mpfast.pipeline.settings import Settings
from mpfast.readers import InputOptions, open_run
from mpfast.results import frame_stack
from mpfast.simulation.experiment import Experiment
from mpfast.simulation.files import write_run

DISTINCT_FRAMES = 64
TRIAL_SECONDS = 4
BISECTIONS = 4
QUEUE_SECONDS = 0.25  # so that the queue cannot hide a rate that would not last
LEAD_SECONDS = 0.5  # between the series that teaches the detector and the one that is measured


def serve(shots, frames, rate, pipe):
    def series(number, count):
        numbered = (shot._replace(number=place) for place, shot in enumerate(islice(cycle(shots), count)))
        return series_of(numbered, number, count)

    with serving("tcp://127.0.0.1:*") as (socket, address):
        pipe.send(address)
        send(socket, series(1, LEARNING_FRAMES + 1), rate / 4)
        time.sleep(LEAD_SECONDS)
        sent, seconds = send(socket, series(2, frames), rate)
    pipe.send((sent - 1) / seconds)


def trial(shots, rate, seconds, folder, backend, finish):
    """The summary, the frames of the measured series, and the rate at which they really went."""
    frames, (ours, theirs) = max(round(rate * seconds), 2), multiprocessing.Pipe()
    sender = multiprocessing.get_context("fork").Process(target=serve, args=(shots, frames, rate, theirs), daemon=True)
    sender.start()
    room = round(QUEUE_SECONDS * rate * np.mean([len(shot.pixels.data) for shot in shots]))
    summary = run_live(ours.recv(), folder, backend=backend, queue_bytes=room, series=2, finish=finish)
    reached = ours.recv()
    sender.join()
    return summary, frames, reached


def judging_rate(shots, backend):
    """With no stream. It only tells the search where to start."""
    judge = LiveJudge(Unpacker(InputOptions()), Settings(), choose_backend(backend)[0], None, lambda _: None)
    scene = SeriesSetup("trial", flags_top_value=True)
    for _ in range(2):  # the first pass learns and compiles
        started = time.perf_counter()
        for shot in shots:
            judge.decide([Arrival(scene, shot.number, {"": shot.pixels})])
    return len(shots) / (time.perf_counter() - started)


def check_accounts(folder, shots, frames):
    with (folder / "frames.csv").open() as file:
        rows = list(csv.DictReader(file))
    events = list(chain(range(LEARNING_FRAMES + 1), range(frames)))
    if [int(row["event"]) for row in rows] != events:
        raise SystemExit("frames.csv does not have a row for each frame sent")
    with h5py.File(folder / "hits.cxi") as file:
        numbers = file[f"{frame_stack.ORIGIN}/frame"][:].tolist()
        if {number for number, row in enumerate(rows) if row["decision"] != "miss"} - set(numbers):
            raise SystemExit("a kept frame was not saved")
        for number, pixels in zip(numbers, file[frame_stack.DATA], strict=True):
            if not np.array_equal(pixels, shots[events[number] % len(shots)].pixels.unpack()):
                raise SystemExit(f"frame {number} was saved with other pixels")
    return [row["decision"] for row in rows[-frames:]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", type=Path, help="default: a simulated run of 1024 x 1024 with 10%% crystals")
    parser.add_argument("--backend", default="cpu")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path = args.run or Path(scratch, "run.h5")
        if not args.run:
            write_run(Experiment("counter", DISTINCT_FRAMES, 1024, 0.1, 1), path)
        with open_run([path], InputOptions()) as run:
            shots = list(islice(shots_of(run), DISTINCT_FRAMES))
        first = shots[0].pixels
        print(f"{first.shape} {np.dtype(first.dtype)}, {len(first.data) / 1e3:.0f} kB as bitshuffle-LZ4")
        alone = judging_rate(shots, args.backend)
        print(f"Decompressing and judging alone: {alone:.0f} frames/s")

        best, low, high = 0.0, 0.35 * alone, 1.3 * alone
        for turn in range(3 * BISECTIONS):
            if turn >= BISECTIONS and best:
                break
            rate = math.sqrt(low * high) if turn < BISECTIONS else high / 1.5
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                summary, frames, reached = trial(shots, rate, TRIAL_SECONDS, folder, args.backend, finish=False)
            behind = summary["live"]["behind"]
            print(f"  {frames:5} frames at {reached:4.0f} frames/s: {behind} unjudged", flush=True)
            best, low, high = (best, low, rate) if behind else (max(best, reached), rate, high)
        if not best:
            raise SystemExit("It kept up with no rate.")
        print(f"Highest rate with nothing unjudged: {best:.0f} frames/s")

        folder = Path(scratch, "twice")
        _, frames, reached = trial(shots, 2 * best, TRIAL_SECONDS / 4, folder, args.backend, finish=True)
        decisions = check_accounts(folder, shots, frames)
        counts = " + ".join(f"{decisions.count(name)} {name}" for name in ("hit", "miss", "unjudged"))
        print(f"At {reached:.0f} frames/s: {frames} sent = {counts}; every kept frame is saved, pixel for pixel")


if __name__ == "__main__":
    main()
