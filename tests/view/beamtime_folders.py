"""A small beamtime for the viewer's tests, and ways to run the viewer on it."""

import itertools
import json
import os
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from urllib.parse import parse_qs, urlencode, urlsplit

import numpy as np
import pytest
from beamtime.beamtime_runs import DATA, command, expose, geometry, protein, write_run
from released.archives import unpack
from waiting import wait_until

from mpfast.live import parts, stages
from mpfast.live.session import run_live
from mpfast.runs.block_journal import BlockJournal

MARKUP = "=<img src=x onerror=alert(1)>$$x$$"  # as a name, it must stay text everywhere
GRID, CRYSTAL = (8, 12), [28, 29, 42, 43, 44, 52, 53]  # the frames of a snake scan that hit it
TILE, GAP, DEAD = 128, 6, np.s_[40:48, 40:48]
# Four modules lie about the beam, each turned a quarter from the last: its corner, and its fast and slow steps.
TURNS = [1, 1j, -1, -1j]


def frames_with(hits, count, seed=0):
    rng = np.random.default_rng(seed)
    return np.array([expose(rng, protein(rng, 14 + number % 23) if number in hits else ()) for number in range(count)])


def panel_geometry(path):
    lines = ["wavelength = 1.2 A", "clen = 0.03", "res = 10000", "adu_per_photon = 1", f"data = {DATA}"]
    lines += ["dim0 = %", "dim1 = ss", "dim2 = fs"]
    for number, turn in enumerate(TURNS):
        corner, fast, slow = turn * complex(GAP, GAP), turn, turn * 1j
        own = {"min_fs": 0, "max_fs": TILE - 1, "min_ss": number * TILE, "max_ss": (number + 1) * TILE - 1}
        own |= {"fs": f"{fast.real:+}x {fast.imag:+}y", "ss": f"{slow.real:+}x {slow.imag:+}y"}
        own |= {"corner_x": corner.real, "corner_y": corner.imag}
        lines += (f"p{number}/{name} = {value}" for name, value in own.items())
    path.write_text("\n".join(lines) + "\n")
    return path


def place_of(row, column):
    """Returns the x and y of a pixel's centre on the detector of `panel_geometry`."""
    place = TURNS[int(row) // TILE] * complex(GAP + column + 0.5, GAP + row % TILE + 0.5)
    return place.real, place.imag


def make_beamtime(root):
    """Call it with `root / "raw"` as the working folder. The results go to `root / "results"`."""
    raw, results = root / "raw", root / "results"
    flat = ["--geom", geometry(raw / "flat.geom")]
    times = itertools.count(time.time() - 3600, 60)  # runs of the same second would be put in the order of their names

    def find(name, frames, *options, values=()):
        run = write_run(raw / f"{name}.h5", frames, values, compression=1, chunks=(1, *frames.shape[1:]))
        os.utime(run, (recorded := next(times), recorded))
        assert command("find", run, "-o", results / name, "--backend", "cpu", "--workers", 1, *options) == 0

    find("lyso_chip_1", frames_with(CRYSTAL, 96), *flat, "--grid", *GRID, "--snake")
    lit = np.arange(120) % 2
    values = {"laser": np.array([b"dark", MARKUP.encode()])[lit], "entry_1/sample_1/name": "rhodopsin"}
    find(
        "run_2", frames_with({*range(1, 120, 4), *range(0, 120, 12)}, 120), *flat, "--group-by", "laser", values=values
    )
    modules = frames_with(range(0, 60, 3), 60).reshape(-1, 2, TILE, 2, TILE).swapaxes(2, 3).reshape(-1, 4 * TILE, TILE)
    modules[:, DEAD[0], DEAD[1]] = 65535
    find("lyso_chip_10", modules, "--geom", panel_geometry(raw / "panels.geom"), "--save-hits")
    unpack("0.2.0", ["run.h5", "run.geom"], "singles/summary.json", "singles/frames.csv")
    assert command("spi", "classify", "patterns.cxi", "--model", "fit.model", "-o", results / "virus") == 0


def stop_after_a_block(*words):
    """Runs a command, and interrupts it once its first block is in its journal."""

    def commit(journal, judged, usual=BlockJournal.commit):
        usual(journal, judged)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BlockJournal, "commit", commit)
        assert command(*words) == 130


@contextmanager
def live_run(folder, monkeypatch, **options):
    """Yields a function that sends frames to a live run, and that can end a part after them."""
    queue, due = SimpleQueue(), threading.Event()
    monkeypatch.setattr(parts.Parts, "is_due", lambda *_: due.is_set())
    monkeypatch.setattr(parts.Parts, "cut", lambda *given, cut=parts.Parts.cut: (cut(*given), due.clear()))
    monkeypatch.setattr(stages, "TICK_SECONDS", 0.05)
    job = threading.Thread(target=run_live, args=(iter(queue.get, None), folder), kwargs={"threads": 1, **options})

    def send(frames, first=0, cut=False):
        for number, frame in enumerate(frames, first):
            queue.put((frame, {"laser": number % 2, "sample_x": number % 10, "sample_y": number // 10}))
        if cut:
            wait_until(queue.empty)
            due.set()
            wait_until(lambda: (folder / "frames.csv").exists() and not (folder / "live.journal").exists())

    job.start()
    try:
        wait_until((folder / "live.journal").exists)
        yield send
    finally:
        queue.put(None)
        job.join()


class Viewer:
    """`mpfast view` in a process of its own."""

    def __init__(self, *folders):
        words = [sys.executable, "-m", "mpfast", "view", *map(str, folders)]
        self.process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.process.stderr.read()
        self.port, self.token = urlsplit(self.address).port, parse_qs(urlsplit(self.address).query)["token"][0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        assert "Traceback" not in self.process.communicate()[1]

    def get(self, path, method="GET", headers=(), **query):
        """Returns the status and the content."""
        url = f"http://127.0.0.1:{self.port}{path}?{urlencode({'token': self.token} | query)}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(urllib.request.Request(url, method=method, headers=dict(headers))) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def json(self, path, **query):
        return json.loads(self.get(path, **query)[1])


def snapshot_of(root):
    """Returns the name, size and time of everything below a folder."""
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in (root, *Path(root).rglob("*"))}
