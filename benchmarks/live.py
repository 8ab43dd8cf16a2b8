"""Whether `live` keeps up with the rate of one `find` worker, how fast it can go, and what finishing costs."""

import argparse
import csv
import multiprocessing
import resource
import struct
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import chain, cycle, islice
from pathlib import Path

import h5py

from mpfast.job import find_hits
from mpfast.live.finish import finish_live
from mpfast.live.journal import JOURNAL, JournalReader
from mpfast.live.replay import send, series_of, serving, shots_of
from mpfast.live.session import BEHIND, run_live
from mpfast.pipeline.calibrate.conditioning import invalid_pixels
from mpfast.pipeline.stream_judge import LEARNING_FRAMES
from mpfast.readers import InputOptions, open_run
from mpfast.results import frame_stack
from mpfast.results.chunks import create_stack
from mpfast.simulation.experiment import Experiment
from mpfast.simulation.files import write_run

DISTINCT_FRAMES, SIMULATED_FRAMES = 100, 2000
LEAD_FRAMES, LEAD_SECONDS = LEARNING_FRAMES + 1, 2  # a series that teaches the detector, and the pause after it
CHECKED_FRAMES = 20


def simulate(folder):
    """A long run that repeats a short one."""
    write_run(Experiment("counter", DISTINCT_FRAMES, 1024, 0.1, 1), folder / "short.h5")
    with open_run([folder / "short.h5"], InputOptions()) as run, h5py.File(folder / "long.h5", "w") as file:
        chunks = [shot.pixels for shot in shots_of(run)]
        stack = create_stack(file, "data", chunks[0].shape, chunks[0].dtype, "bslz4", SIMULATED_FRAMES)
        for row, chunk in zip(range(SIMULATED_FRAMES), cycle(chunks)):
            stack.id.write_direct_chunk((row, 0, 0), chunk.data)
    return folder / "long.h5"


def find_rate(path, folder):
    """The better of two runs in one process, so without start-up. Also its CPU seconds for a frame."""
    rounds = []
    for _ in range(2):
        cpu, summary = time.process_time(), find_hits([path], folder / "found", workers=1, overwrite=True)
        rounds.append((summary["frames_per_second"], (time.process_time() - cpu) / summary["frames"]))
    return max(rounds)


def renumbered(shots, series, count):
    """The shots over and over, encoded only once: a detector would take nothing from the receiver's cores."""
    ring = (shot._replace(number=2**32 - 1) for shot in islice(cycle(shots), DISTINCT_FRAMES))
    start, *images, end = ((bytearray(data), is_image) for data, is_image in series_of(ring, series, count))

    def numbered(number):
        data, _ = image = images[number % DISTINCT_FRAMES]  # its last turn left the sender's short queue long ago
        struct.pack_into(">I", data, data.index(b"image_id") + len(b"image_id") + 1, number)
        return image

    return chain([start], map(numbered, range(count)), [end])


def serve(path, pipe):
    """For each number of frames and rate that it is asked for."""
    with open_run([path], InputOptions()) as run:
        shots = list(islice(shots_of(run), DISTINCT_FRAMES))

    while request := pipe.recv():
        frames, rate = request
        series = renumbered(shots, 2, frames)
        with serving("tcp://127.0.0.1:*") as (socket, address):
            pipe.send(address)
            send(socket, renumbered(shots, 1, LEAD_FRAMES), 0)
            time.sleep(LEAD_SECONDS)
            pipe.send("begun")
            sent, seconds = send(socket, series, rate)
        pipe.send((sent - 1) / seconds)


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def trial(pipe, frames, rate, folder, **options):
    """Without a `rate`, the sender goes as fast as the receiver lets it."""
    pipe.send((frames, rate))
    address, ended, begun, memory = pipe.recv(), threading.Event(), [], []

    def watch():
        pipe.recv()
        begun.extend((time.perf_counter(), time.process_time()))
        while not ended.wait(0.05):
            memory.append(resident_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    live = run_live(address, folder, series=2, finish=False, wait=not rate, **options)["live"]
    seconds, cpu = time.perf_counter() - begun[0], time.process_time() - begun[1]
    ended.set()
    return {"sent": pipe.recv(), "seconds": seconds, "cpu": cpu / frames, "behind": live["behind"], "memory": memory}


def last_behind(folder):
    """The number in its series of the last frame that was saved for want of time."""
    with closing(JournalReader(folder / JOURNAL)) as journal:
        numbers = reversed(range(len(journal.places)))
        return next(number for number in numbers if journal.frame(number)[1].reason == BEHIND) - LEAD_FRAMES


def check_results(folder, path, frames):
    """Each frame has its row, and each kept frame is saved; some are compared pixel for pixel."""
    with (folder / "frames.csv").open() as file:
        rows = list(csv.DictReader(file))
    events = [*range(LEAD_FRAMES), *range(frames)]
    if [int(row["event"]) for row in rows] != events:
        raise SystemExit("frames.csv does not have a row for each frame sent")
    with h5py.File(folder / "hits.cxi") as file, open_run([path], InputOptions()) as run:
        numbers = file[f"{frame_stack.ORIGIN}/frame"][:].tolist()
        if {number for number, row in enumerate(rows) if row["decision"] != "miss"} - set(numbers):
            raise SystemExit("a kept frame was not saved")
        for place in range(0, len(numbers), len(numbers) // CHECKED_FRAMES):
            sent = run.read(events[numbers[place]] % DISTINCT_FRAMES % len(run))
            if ((file[frame_stack.DATA][place] != sent.pixels) & ~invalid_pixels(sent)).any():
                raise SystemExit(f"frame {numbers[place]} was saved with other pixels")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", type=Path, help="default: a simulated run of 1024 x 1024 with 10%% crystals")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--threads", type=int, help="default: the available cores")
    parser.add_argument("--seconds", type=float, default=10, help="of frames at find's rate (default: %(default)s)")
    args = parser.parse_args()
    spawn, options = multiprocessing.get_context("spawn"), {"backend": args.backend, "threads": args.threads}
    with tempfile.TemporaryDirectory() as name:
        scratch, (pipe, theirs) = Path(name), spawn.Pipe()
        with ProcessPoolExecutor(1, spawn) as apart:  # so that this process's memory is live's own
            path = args.run or apart.submit(simulate, scratch).result()
            rate, cpu = apart.submit(find_rate, path, scratch).result()
        print(f"One find worker: {rate:,.0f} frames/s, {1e3 * cpu:.2f} ms of CPU a frame", flush=True)
        spawn.Process(target=serve, args=(path, theirs), daemon=True).start()
        frames = round(rate * args.seconds)
        trial(pipe, 2, 0, scratch / "warm", **options)

        paced = trial(pipe, frames, rate, scratch / "paced", **options)
        lag, memory = paced["seconds"] - frames / paced["sent"], paced["memory"]
        print(f"live, sent {frames:,} frames at {paced['sent']:,.0f} a second: {paced['behind']} left unjudged,")
        if paced["behind"]:
            print(f"  the last of those {last_behind(scratch / 'paced') / paced['sent']:.1f} s into the series")
        print(f"  done {lag:.2f} s after the last; {1e3 * paced['cpu']:.2f} ms of CPU a frame")
        print(f"  at most {max(memory[: len(memory) // 10]):,.0f} MB in the first tenth, and {max(memory):,.0f} in all")
        fastest = trial(pipe, frames, 0, scratch / "fastest", **options)
        pipe.send(None)
        reached = frames / fastest["seconds"]
        print(f"live, as fast as it goes: {reached:,.0f} frames/s, {reached / rate:.2f} times find's", flush=True)

        size, started = (scratch / "fastest/live.journal").stat().st_size, time.perf_counter()
        saved = finish_live(scratch / "fastest")["saved"][0]
        count, seconds = saved["kept"] + saved["sampled_misses"], time.perf_counter() - started
        print(f"Finishing: {seconds:.1f} s for {count:,} saved frames, {size / 1e6:,.0f} MB")
        check_results(scratch / "fastest", path, frames)


if __name__ == "__main__":
    main()
