"""`mpfast live` on a card that takes the packets itself: simulated ones on loopback, and a stand-in for its port."""

import json
import socket
import threading
import time

import h5py
import numpy as np
import pytest
from raw_frames import KEV, calibration_for, encode, photon_run
from streams import assert_last_peaks_equal, free_ports, real_raw_frames, rows, saved

from mpfast.backends.options import DeviceOptions
from mpfast.commands.main import main
from mpfast.errors import DeviceError
from mpfast.fpga.network_driver import NetworkBackend
from mpfast.jungfrau.packets import JUNGFRAU_MODULE
from mpfast.live.replay_packets import packets_of
from mpfast.live.session import run_live
from mpfast.live.sources import addresses, packets
from mpfast.pipeline.stream_judge import LEARNING_FRAMES
from mpfast.readers import InputOptions, open_run

HOST, MODULE = "127.0.0.1", JUNGFRAU_MODULE.shape


@pytest.fixture
def through_card(monkeypatch):
    """Sends no faster than the sockets are emptied, and no time-out ends a frame."""
    monkeypatch.setattr(packets, "PATIENCE_TICKS", 10**6)
    monkeypatch.setattr("mpfast.fpga.mailbox.Mailbox.tick", lambda _: None)

    def run(sent, folder, options, backend, modules=1, interfaces=1, stops=True):
        stop, port, open_source = threading.Event(), free_ports(modules * interfaces), addresses.open_source

        def send(receiver):
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
                for count, (own, payload) in enumerate(sent):
                    while not count % 8 and receiver.sockets.received < count and not stop.is_set():
                        time.sleep(1e-4)
                    sender.sendto(payload, (HOST, port + own))
            if stops:
                stop.set()

        def opened(*arguments):
            source = open_source(*arguments)
            threading.Thread(target=send, args=[source._receiver], daemon=True).start()
            return source

        monkeypatch.setattr("mpfast.live.session.open_source", opened)
        layout = {"modules": modules, "interfaces": interfaces, "device": DeviceOptions(cross_check=0)}
        summary = run_live(f"udp://{HOST}:{port}", folder, options, backend=backend, stop=stop, wait=True, **layout)
        assert summary["live"]["packets"]["received"] == len(sent)
        assert not summary["device"]["failures"]
        return summary

    return run


def in_packets(frames, interfaces=1):
    """Each frame's, with its interfaces in turn."""
    for number, frame in enumerate(frames, 1):
        modules = enumerate(frame.reshape(-1, *MODULE))
        cut, sockets = map(
            np.concatenate, zip(*(JUNGFRAU_MODULE.cut(own, number, n, interfaces) for n, own in modules), strict=True)
        )
        yield [(int(sockets[n]), cut[n].tobytes()) for n in np.argsort(cut["header"]["packet"], kind="stable")]


@pytest.mark.parametrize("backend", ["hls-sim", "rtl-sim"])
def test_real_frames_give_the_peaks_that_they_give_from_a_file(real_data, tmp_path, through_card, backend):
    frames, options = real_raw_frames(real_data, tmp_path / "file")
    sent = [packet for frame in in_packets(frames) for packet in frame]
    summary = through_card(sent, tmp_path / "live", options, backend)
    assert summary["device"]["counters"]["frames"] == 6
    assert "frames_too_crowded" not in summary["device"]["counters"]
    assert_last_peaks_equal(tmp_path / "live", tmp_path / "file")


@pytest.mark.parametrize("backend", ["hls-sim", pytest.param("rtl-sim", marks=pytest.mark.slow)])
def test_real_darks_are_misses(real_data, tmp_path, through_card, backend):
    master = real_data / "jungfrau/jungfrau_single_master_0.json"
    assert main(["pedestal", str(master), "-o", str(tmp_path / "pedestal.h5")]) == 0
    with open_run([master], InputOptions(), as_stored=True) as run:
        darks = list(packets_of(run, 1))
    sent = []
    for number in range(LEARNING_FRAMES + len(darks)):
        _, cut, sockets = darks[number % len(darks)]
        cut["header"]["frame"] = number
        sent += zip(sockets.tolist(), (packet.tobytes() for packet in cut), strict=True)
    options = InputOptions(pedestal=tmp_path / "pedestal.h5", photon_energy=12400)
    summary = through_card(sent, tmp_path / "out", options, backend)
    assert [row["decision"] for row in rows(tmp_path / "out")[LEARNING_FRAMES:]] == ["miss"] * 10
    assert summary["device"]["counters"]["frames"] == 10


def test_only_kept_frames_are_fetched_and_a_loss_is_never_a_miss(tmp_path, through_card, monkeypatch):
    pedestals, gains = calibration_for((1024, 1024))
    raw = encode(photon_run(7, (1024, 1024), {6}), pedestals, gains * KEV)
    np.save(tmp_path / "pedestal.npy", pedestals)
    np.save(tmp_path / "gains.npy", gains)
    options = InputOptions(pedestal=tmp_path / "pedestal.npy", gain_map=tmp_path / "gains.npy", photon_energy=12400)
    each = list(in_packets(raw[[*np.arange(LEARNING_FRAMES) % 6, 0, 6, 1, 2, 3]], interfaces=2))
    each[32].append((0, b"short"))
    each[34] = [packet for packet in each[34] if packet[0] < 2]
    del each[35][9]
    fetched, fetch = set(), NetworkBackend.fetch
    monkeypatch.setattr(
        NetworkBackend,
        "fetch",
        lambda self, slot, out: fetched.add(int(slot.descriptor["frame"])) or fetch(self, slot, out),
    )
    out = tmp_path / "out"
    live = through_card([packet for frame in each for packet in frame], out, options, "hls-sim", 2, 2)["live"]
    assert [(row["decision"], row["reason"]) for row in rows(out)[LEARNING_FRAMES:]] == [
        ("miss", ""),
        ("hit", ""),
        ("unjudged", "512 of its 1024 rows never arrived"),
        ("unjudged", "4 of its 1024 rows never arrived"),
        ("miss", ""),
    ]
    assert (live["lost_packets"], live["packets"]["wrong_length"]) == (129, 1)
    assert fetched == {*range(1, LEARNING_FRAMES + 1), 34, 35, 36}
    assert len(saved(out)) == len(fetched)
    with h5py.File(out / "hits.cxi") as file:
        np.testing.assert_array_equal(file["entry_1/raw_1/data"][LEARNING_FRAMES], raw[6])


def test_a_card_that_vanishes_ends_the_run_and_its_frames_are_reported(tmp_path, through_card, monkeypatch):
    pedestals, gains = calibration_for(MODULE)
    np.save(tmp_path / "pedestal.npy", pedestals)
    sent = [
        packet for frame in in_packets(encode(photon_run(2, MODULE, {}), pedestals, gains * KEV)) for packet in frame
    ]

    def vanish(self, slot, out, fetch=NetworkBackend.fetch):
        self.runtime.vanished = True
        return fetch(self, slot, out)

    monkeypatch.setattr(NetworkBackend, "fetch", vanish)
    options = InputOptions(pedestal=tmp_path / "pedestal.npy", photon_energy=12400)
    with pytest.raises(DeviceError, match="No such device"):
        through_card(sent, tmp_path / "out", options, "hls-sim", stops=False)
    assert {row["decision"] for row in rows(tmp_path / "out")} == {"unjudged"}
    assert "it cannot be fetched" in rows(tmp_path / "out")[0]["reason"]


def test_replay_feeds_a_simulated_card(tmp_path):
    pedestals, gains = calibration_for(MODULE)
    np.save(tmp_path / "raw.npy", encode(photon_run(2, MODULE, {1}), pedestals, gains * KEV))
    np.save(tmp_path / "pedestal.npy", pedestals)
    address, out = f"udp://{HOST}:{free_ports(1)}", tmp_path / "out"

    def replay():
        while not (out / "live.html").exists():
            time.sleep(0.01)
        main(["replay", str(tmp_path / "raw.npy"), "--udp", address, "--rate=10"])

    threading.Thread(target=replay, daemon=True).start()
    calibration = f"--pedestal={tmp_path / 'pedestal.npy'}", "--photon-energy=12400"
    assert main(["live", address, "-o", str(out), "--idle=2", "--backend=hls-sim", *calibration]) in (0, 1)
    live = json.loads((out / "summary.json").read_text())["live"]
    assert live["packets"]["used"] + live["packets"]["socket_full"] == live["packets"]["received"] == 256
    assert live["lost_packets"] == live["packets"]["socket_full"]
    assert len(rows(out)) == 2
