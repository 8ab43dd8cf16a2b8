"""Times `mpfast runs`, and `mpfast view` in Chromium; and measures what the summed images add to `find`.

The runs are made once, in --folder. Each time is the median of --rounds, each with a new viewer and an empty cache.
The CPU time is that of the viewer and of all the browser's processes, which draw without a GPU.
"""

import argparse
import json
import os
import pickle
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import h5py
from detector_runs import WRITERS, DetectorRun
from markdown_table import print_markdown
from playwright.sync_api import Page, sync_playwright

from mpfast.commands.main import main as mpfast

RUNS = 200
TILE, TILES = 4096, 245  # the frames of a short run, which fill whole chunks; and how often they are repeated
STEPS = 6
ONE_CORE = "--backend", "cpu", "--workers", 1, "--quiet"
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
DRAWN = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"

Seconds = tuple[float, float, float]  # of wall time, of mpfast's CPU and of the browser's


def run_mpfast(*words: object) -> None:
    with patch("sys.stdout"):
        if status := mpfast(list(map(str, words))):
            sys.exit(f"mpfast {words[0]} ended with status {status}")


def find(inputs: list[Path], output: Path, *options: object) -> None:
    run_mpfast("find", *inputs, "-o", output, *ONE_CORE, *options)


def made_once(folder: Path, make: Callable[[Path], Any]) -> Any:
    if not (record := folder / "made.pickle").exists():
        print(f"Making {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        record.write_bytes(pickle.dumps(make(folder)))
    return pickle.loads(record.read_bytes())


def write_short(folder: Path) -> DetectorRun:
    run_mpfast("simulate", "-o", folder / "run.h5", "--frames", 300)
    return DetectorRun([folder / "run.h5"], 300, 1)


def write_small(folder: Path) -> DetectorRun:
    run_mpfast("simulate", "-o", folder / "run.h5", "--frames", 256, "--size", 256, "--hit-rate", 0.1)
    return DetectorRun([folder / "run.h5"], 256, 40, options=("--geom", folder / "run.geom"))


def write_many(folder: Path, small: DetectorRun) -> None:
    """Copies one result folder, and gives each copy an input of its own and one of ten samples."""
    find(small.files, first := folder / "run_0", *small.options)
    summary = json.loads((first / "summary.json").read_text())
    for number in range(1, RUNS):
        shutil.copytree(first, own := folder / f"run_{number}", copy_function=os.link)
        (own / "summary.json").unlink()
        other = {"sample": f"sample {number // 20}", "input_state": summary["input_state"] | {"digest": str(number)}}
        (own / "summary.json").write_text(json.dumps(summary | other))


def write_million(folder: Path, small: DetectorRun) -> None:
    """Repeats the rows of a run that has groups and a scan, which are the slowest to open."""
    find(small.files * (TILE // small.frames), folder, *small.options, "--group-by", "frame%2", "--grid", 980, 1024)
    heading, rows = (folder / "frames.csv").read_text().split("\n", 1)
    (folder / "frames.csv").write_text(f"{heading}\n{rows * TILES}")
    with h5py.File(folder / "peaks.h5", "r+") as file:
        for dataset in *file["entry_1/result_1"].values(), *file["entry_1/origin_1"].values():
            places = [dataset.id.get_chunk_info(own).chunk_offset for own in range(dataset.id.get_num_chunks())]
            chunks = [(place, dataset.id.read_direct_chunk(place)[1]) for place in places]
            dataset.resize(TILE * TILES, axis=0)
            for start in range(TILE, TILE * TILES, TILE):
                for (row, *rest), chunk in chunks:
                    dataset.id.write_direct_chunk((start + row, *rest), chunk)
    summary = json.loads((folder / "summary.json").read_text())
    summary |= {name: TILES * summary[name] for name in ("frames", "hits", "misses", "unjudged", "ice_frames")}
    (folder / "summary.json").write_text(json.dumps(summary))


def time_command(folder: Path) -> Seconds:
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, "-m", "mpfast", "runs", folder], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, sum(after[:2]) - sum(before[:2]), 0


@contextmanager
def viewing(browser: Any, folder: Path) -> Iterator[tuple[Page, str, Callable[[Callable[[], Any]], Seconds]]]:
    """Yields a page, the address of a new viewer, and a function that times an action until it has been drawn."""
    words = [sys.executable, "-m", "mpfast", "view", folder]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        page, system = browser.new_page(viewport={"width": 1920, "height": 1080}), browser.new_browser_cdp_session()
        page.set_default_timeout(120_000)

        def clocks() -> Seconds:
            ticks = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
            processes = system.send("SystemInfo.getProcessInfo")["processInfo"]
            used = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), sum(own["cpuTime"] for own in processes)
            return time.perf_counter(), *used

        def timed(action: Callable[[], Any]) -> Seconds:
            before = clocks()
            action()
            page.evaluate(DRAWN)
            wall, own, browsers = (now - then for now, then in zip(clocks(), before, strict=True))
            return wall, own, browsers

        try:
            yield page, server.stdout.readline().strip(), timed
        finally:
            page.close()
            server.terminate()


def time_page(browser: Any, folder: Path, of_run: bool) -> Seconds:
    """Times the table of runs, or a click on the first run until all its charts and its first frame are there."""
    with viewing(browser, folder) as (page, address, timed):
        seconds = timed(lambda: (page.goto(address), wait_for(page, "body[data-version]")))
        if not of_run:
            assert page.locator("#section-runs tbody tr").count() == RUNS
            return seconds
        seconds = timed(lambda: open_first_run(page))
        assert "1,003,520" in page.inner_text("#section-counts") and "cannot" not in page.inner_text("body")
        return seconds


def open_first_run(page: Page) -> None:
    with page.expect_navigation(wait_until="commit"):
        page.locator("a[data-run]").dispatch_event("click")
    wait_for(page, "body.run[data-version] #decision:not(:empty)")


def wait_for(page: Page, selector: str) -> None:
    """Returns as soon as the element is there. Playwright's own wait looks only twice a second."""
    script = """(selector) => new Promise((done) => {
        const look = () => (document.querySelector(selector) ? done() : setTimeout(look, 20));
        look();
    })"""
    page.evaluate(script, selector)


def time_next_frame(browser: Any, folder: Path) -> Seconds:
    script = """() => new Promise((done) => {
        new MutationObserver(done).observe(document.getElementById("title"), { childList: true });
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight", bubbles: true }));
    }).then(() => {})"""
    with viewing(browser, folder) as (page, address, timed):
        page.goto(address)
        open_first_run(page)
        page.select_option("#among", "all frames")
        page.wait_for_timeout(1500)
        steps = [timed(lambda: page.evaluate(script)) for _ in range(STEPS)]
        assert page.inner_text("#title") == f"Frame {STEPS + 1}" and not page.inner_text("#note")
    return middle(steps)


def middle(rounds: list[Any]) -> Any:
    return tuple(map(median, zip(*rounds, strict=True)))


def cost_of_sums(run: DetectorRun, repeats: int) -> tuple[float, float]:
    """Returns the CPU seconds of a whole `find` on one core, and those that it spent on the summed images."""
    with tempfile.TemporaryDirectory() as output:
        words = Path(__file__).with_name("timed_sums.py"), "find", *run.files * repeats, "-o", output, *ONE_CORE
        done = subprocess.run([sys.executable, *map(str, (*words, *run.options))], check=True, capture_output=True)
    whole, sums = map(float, done.stdout.split()[-2:])
    return whole, sums


def print_times(folder: Path, small: DetectorRun, rounds: int) -> None:
    made_once(many := folder / "many", lambda own: write_many(own, small))
    made_once(million := folder / "million", lambda own: write_million(own, small))
    eiger = made_once(folder / "eiger", lambda own: WRITERS["eiger"][1](own, 0))
    made_once(large := folder / "large", lambda own: find(eiger.files, own))
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())
        cases = {
            f"{RUNS} runs listed by `mpfast runs`, with start-up": (2, lambda: time_command(many)),
            f"{RUNS} runs listed in the browser": (2, lambda: time_page(browser, many, of_run=False)),
            "A run of a million frames opened": (3, lambda: time_page(browser, million, of_run=True)),
            "The next 16M frame shown": (0.5, lambda: time_next_frame(browser, large)),
        }
        rows = [
            [name, f"{aim:g}", *(f"{own:.2f}" for own in middle([measure() for _ in range(rounds)]))]
            for name, (aim, measure) in cases.items()
        ]
    print_markdown("Seconds", ["Task", "Aim", "Wall", "mpfast's CPU", "The browser's CPU"], rows)


def print_costs(folder: Path, small: DetectorRun, detectors: list[str], rounds: int) -> None:
    short = made_once(folder / "short", write_short)
    runs, rows = {"`mpfast simulate`, with its defaults": short, "Simulated, 256 x 256": small}, []
    for name in detectors:
        runs[WRITERS[name][0]] = made_once(folder / name, lambda own, name=name: WRITERS[name][1](own, 0))
    for title, run in runs.items():
        cost_of_sums(run, 1)  # compiles what has not been compiled yet
        whole, sums = middle([cost_of_sums(run, run.repeats) for _ in range(rounds)])
        rows.append(
            [title, f"{run.repeats * run.frames:,}", f"{whole:.2f}", f"{sums:.3f}", f"{sums / (whole - sums):.1%}"]
        )
    print_markdown("Summed images", ["Run", "Frames", "CPU seconds", "On the sums", "Added (aim: 3%)"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/view"), help="for 2 GB of runs (%(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="of which the median is taken (%(default)s)")
    parser.add_argument("--only", choices=("times", "sums"))
    parser.add_argument("--detectors", nargs="*", choices=WRITERS, default=["agipd", "jungfrau", "eiger"])
    args = parser.parse_args()
    folder = args.folder.resolve()
    small = made_once(folder / "small", write_small)
    if args.only != "sums":
        print_times(folder, small, args.rounds)
    if args.only != "times":
        print_costs(folder, small, args.detectors, args.rounds)


if __name__ == "__main__":
    main()
