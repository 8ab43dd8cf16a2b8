"""MPI ranks share one stream."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest
from raw_frames import calibration_for, encode, photon_run
from streams import SHAPE, cut, end, free_ports, image, listed_frames, make_frames, rows, start
from waiting import wait_until

from mpfast.commands.main import main
from mpfast.jungfrau.packets import JUNGFRAU_MODULE
from mpfast.live.arrivals import SeriesSetup
from mpfast.live.ledger import PAGE_IMAGES, Ledger
from mpfast.live.parts import journals_in
from mpfast.live.replay import compressed, serving
from mpfast.live.team import Leader

MPIEXEC = Path(sys.executable).with_name("mpiexec.gforker")  # unlike the usual launcher, it opens no port
needs_mpi = pytest.mark.skipif(not MPIEXEC.exists(), reason="needs MPICH's wheel and mpi4py")
HITS = list(range(3, 120, 7))
FRAMES = make_frames(120, HITS)
SHORT_PARTS = """
import sys
from mpfast.commands.main import main
from mpfast.live import parts, session, stages, team
stages.TICK_SECONDS, parts.PART_FRAMES, team.LAST_IMAGES_SECONDS = 0.05, 50, 1.5
sys.exit(main(sys.argv[1:]))
"""


@contextmanager
def on_ranks(out, addresses, *options):
    """Starts a rank for each address."""
    own = [
        ["-n", "1", sys.executable, "-c", SHORT_PARTS, "live", address, "-o", out, *options] for address in addresses
    ]
    words = [word for command in own for word in (":", *command, "--backend=cpu")][1:]
    with subprocess.Popen([MPIEXEC, *words], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as job:
        try:
            yield job
        finally:
            job.terminate()


@needs_mpi
def test_two_ranks_give_each_frame_one_row_and_keep_one_account(tmp_path):
    mask, out = np.zeros(SHAPE, np.uint32), tmp_path / "out"
    mask[7, 9] = 1
    # Each rank has a sender of its own here, so that the test decides who gets which message.
    with serving("tcp://127.0.0.1:*") as (first, one), serving("tcp://127.0.0.1:*") as (second, other):
        first.sndtimeo = second.sndtimeo = 180_000
        with on_ranks(out, [one, other], "--series=2") as job:
            wait_until(lambda: len(journals_in(out)) == 2)
            for series, starter, announced in (5, second, 120), (6, first, 125):
                starter.send(start(series, announced, pixel_mask={"one": compressed(mask)}))
                for number in set(range(120)) - {44}:
                    (first, second)[number % 2].send(image(series, number, FRAMES[number]))
                (second if starter is first else first).send(end(series))
                wait_until(lambda: len(listed_frames(out)) > 0)
            said = job.communicate(timeout=180)[1]
    assert job.returncode == 1, said
    summary, table = json.loads((out / "summary.json").read_text()), rows(out)
    sent = [(name, number) for name in ("series_1_id_5", "series_2_id_6") for number in range(120) if number != 44]
    assert sorted((row["file"], int(row["event"])) for row in table) == sent
    wanted = {"series": 2, "connections": 2, "missing_images": 2, "aborted_series": 1, "images_cut_off": 5}
    assert {name: count for name, count in summary["live"].items() if count} == wanted
    assert sorted(int(row["event"]) for row in table if row["decision"] == "hit") == sorted(2 * HITS)
    frames = listed_frames(out)
    assert set(frames) >= {number for number, row in enumerate(table) if row["decision"] != "miss"}
    assert all(np.array_equal(pixels, FRAMES[int(table[number]["event"])]) for number, pixels in frames.items())
    for own in summary["saved"]:
        with h5py.File(out / own["file"]) as file:
            assert file["entry_1/data_1/mask"][:, 7, 9].all()
    assert summary["workers"] == 2 and not journals_in(out)


@needs_mpi
def test_a_jungfrau_deals_its_frames_to_two_ranks(tmp_path):
    pedestals, gains = calibration_for(JUNGFRAU_MODULE.shape)
    np.save(tmp_path / "pedestal.npy", pedestals)
    raw, out, port = (
        encode(photon_run(1, JUNGFRAU_MODULE.shape, {}), pedestals, gains * 12.4),
        tmp_path / "out",
        free_ports(2),
    )
    addresses, numbers = [f"udp://127.0.0.1:{port + rank}" for rank in range(2)], [1, 2, 3, 5, 6]
    options = f"--pedestal={tmp_path / 'pedestal.npy'}", "--photon-energy=12400", "--idle=2"
    with on_ranks(out, addresses, *options) as job, socket.socket(type=socket.SOCK_DGRAM) as sender:
        wait_until(lambda: len(journals_in(out)) == 2)
        for number in numbers:
            for packet, _ in cut(raw[0], number):
                sender.sendto(packet, ("127.0.0.1", port + number % 2))
                time.sleep(2e-4)
        said = job.communicate(timeout=180)[1]
    assert job.returncode == 1, said
    live = json.loads((out / "summary.json").read_text())["live"]
    assert sorted(int(row["event"]) for row in rows(out)) == numbers
    assert (live["series"], live["missing_images"], live["packets"]["received"]) == (1, 1, 128 * len(numbers))


@needs_mpi
def test_a_source_that_cannot_be_shared_ends_all_ranks(tmp_path):
    with serving("tcp://127.0.0.1:*") as (_, address), on_ranks(tmp_path / "out", [address, tmp_path]) as job:
        said = job.communicate(timeout=60)[1]
    assert job.returncode and "ranks can share only" in said
    assert main(["live", "--finish", "-o", str(tmp_path / "out")]) == 2


def test_the_ledger_takes_images_in_any_order():
    ledger, numbers = Ledger(), np.random.default_rng(0).permutation(3 * PAGE_IMAGES).tolist()
    ledger.begin("first", 3 * PAGE_IMAGES + 10)
    ledger.add(("first", number) for number in [*numbers, 7] if number not in (0, 5000))
    ledger.begin("stale", None)
    ledger.add([("stale", 2**62 + 2), ("stale", 2**62)])
    assert ledger.counts()["images_cut_off"] == 0
    ledger.begin("second", 0)
    assert ledger.counts() == {
        "series": 3,
        "missing_images": 3,
        "repeated_images": 1,
        "aborted_series": 1,
        "images_cut_off": 10,
        "images_without_start": 2,
    }


def test_an_end_may_overtake_its_start_and_a_start_may_never_come(monkeypatch):
    told = []
    leader = Leader(2, lambda *message: told.append(message), None, None)
    leader.on_end("quick")
    leader.on_start("quick", SeriesSetup("series_{}_id_1", images=3))
    leader.on_question("quick", "series_{}_id_1", None)
    leader.on_question("stale", "series_{}_id_0", None)
    leader.look_at_the_time()
    assert [message[:2] for message in told] == [("on_series", "quick"), ("on_series_end", "quick")]
    monkeypatch.setattr("mpfast.live.team.START_SECONDS", -1)
    leader.look_at_the_time()
    assert [message[2].name for message in told[2:]] == ["series_2_id_0"]
    assert leader.ledger.ended == ["series_1_id_1"]
