"""DECTRIS's stream 1, and streams that are of no use."""

import json
import os
import subprocess
import threading
from collections import Counter
from pathlib import Path

import h5py
import lz4.block
import numpy as np
import pytest
import zmq
from streams import SHAPE, assert_kept_frames_saved, hit_numbers, make_frames, rows, saved, sender

from mpfast.commands.main import main
from mpfast.errors import InputError
from mpfast.live.arrivals import Rejected
from mpfast.live.replay import compressed, serving
from mpfast.live.sources.dectris import DectrisStream, messages_in
from mpfast.live.sources.messages import ImageMessage
from mpfast.results import frame_stack

FRAMES = make_frames(40, [34, 37])
SETTINGS = {"nimages": 10, "ntrigger": 4, "beam_center_x": 60, "beam_center_y": 40.5, "detector_distance": 0.1}
SETTINGS |= {"wavelength": 1.5, "x_pixel_size": 75e-6, "count_time": 0.01}


def text(**fields):
    return json.dumps(fields).encode()


def start(detail="basic", mask=None):
    parts = [text(htype="dheader-1.0", series=3, header_detail=detail), *[text(**SETTINGS)] * (detail != "none")]
    if detail == "all":
        parts += text(htype="dflatfield-1.0", shape=SHAPE[::-1], type="float32"), np.ones(SHAPE, "f4").tobytes()
        parts += text(htype="dpixelmask-1.0", shape=SHAPE[::-1], type="uint32"), mask.tobytes()
        parts += text(htype="dcountrate_table-1.0", shape=[2, 10], type="float32"), bytes(80)
    return parts


def image(number, pixels, encoding="bs16-lz4<", appendix=()):
    data = pixels.tobytes()
    if "lz4" in encoding:
        data = compressed(pixels).data if "bs" in encoding else lz4.block.compress(data, store_size=False)
    about = text(htype="dimage_d-1.0", shape=pixels.shape[::-1], type=pixels.dtype.name, encoding=encoding)
    times = text(htype="dconfig-1.0", start_time=10 * number, stop_time=10 * number + 9, real_time=9)
    return [text(htype="dimage-1.0", series=3, frame=number, hash=""), about, data, times, *appendix]


END = [text(htype="dseries_end-1.0", series=3)]


@pytest.mark.parametrize("encoding", ["bs16-lz4<", "lz4<", "<"])
def test_a_series_with_its_mask_geometry_and_appendix(tmp_path, encoding):
    frames, mask = FRAMES.copy(), np.zeros(SHAPE, np.uint32)
    frames[:, :, 70], mask[5, 100] = 65535, 4
    images = [image(number, frame, encoding, [text(laser=number % 2)]) for number, frame in enumerate(frames)]
    with sender([[*start("all", mask), b"a visit"], *images, END]) as address:
        assert main(["live", address, "-o", str(tmp_path), "--series=1", "--group-by=laser", "--backend=cpu"]) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert hit_numbers(tmp_path) == [34, 37]
    assert {name: group["hits"] for name, group in summary["groups"].items()} == {"0": 1, "1": 1}
    assert not summary["live"]["aborted_series"] and float(rows(tmp_path)[34]["resolution"]) > 20
    assert_kept_frames_saved(tmp_path, frames)
    assert saved(tmp_path, dataset="mask")[34].sum() == SHAPE[0] + 1


@pytest.mark.parametrize("encoding", ["bs16-lz4<", "lz4<"])
def test_frames_are_saved_as_they_came(tmp_path, monkeypatch, encoding):
    images, compress, types = [image(*each, encoding) for each in enumerate(FRAMES)], frame_stack.compress, set()
    monkeypatch.setattr(frame_stack, "compress", lambda array, how: types.add(array.dtype.name) or compress(array, how))
    with sender([start(), *images, END]) as address:
        assert main(["live", address, "-o", str(tmp_path), "--series=1", "--backend=cpu"]) == 0
    assert types == {"uint8"}  # the mask alone
    with h5py.File(tmp_path / "hits.cxi") as file:
        for row, number in enumerate(saved(tmp_path)):
            assert file[frame_stack.DATA].id.read_direct_chunk((row, 0, 0))[1].endswith(images[number][2])


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4"])
@pytest.mark.parametrize("detail", ["none", "basic"])
def test_messages_that_come_as_one(detail, dtype):
    pixels = FRAMES[0].astype(dtype)
    first, second, _ = messages_in([*start(detail), *image(0, pixels, f"bs{8 * pixels.itemsize}-lz4<"), *END])
    assert (first.images, first.setup.beam) == ((40, (40.5, 60)) if detail == "basic" else (0, None))
    np.testing.assert_array_equal(second.channels[""].unpack(), pixels, strict=True)


def test_fuzzed_messages_give_a_frame_or_a_rejection():
    rng, outcomes, small = np.random.default_rng(3), Counter(), FRAMES[0, :9, :16].copy()
    seeds = [start("all", np.zeros(SHAPE, "u4")), image(1, small), image(1, small, "lz4<", [b'{"a": [1]}']), END]
    odd = [None, -1, 2**70, 1e999, "x", [], [[1]], {}, [10**400, 2], True]
    for turn in range(2000):
        parts = list(seeds[turn % len(seeds)])
        place = rng.integers(len(parts))
        if turn % 3 == 0:
            parts[place : place + 1] = [[], [parts[place][:-3]], [b'{"a":' * 5000]][rng.integers(3)]
        elif parts[place].startswith(b'{"'):
            fields = json.loads(parts[place])
            parts[place] = text(**fields | {rng.choice(list(fields)): odd[rng.integers(len(odd))]})
        for message in messages_in(parts):
            outcomes[type(message)] += 1
            if isinstance(message, ImageMessage):
                assert message.channels[""].shape == small.shape
    assert min(outcomes[Rejected], outcomes[ImageMessage]) > 100


@pytest.mark.parametrize(
    ("messages", "rejected", "cause"),
    [
        ([[text(htype="other")], *[[b"\0"]] * 3], 4, "not a start"),
        ([start(), *[image(0, FRAMES[0], "zstd<")] * 4], 4, "unknown encoding"),
        ([[text(htype="other")]], 1, "no start, image or end"),
    ],
)
def test_it_lets_go_of_a_stream_that_it_cannot_use(messages, rejected, cause):
    with serving("tcp://127.0.0.1:*") as (push, address):
        arrivals, push.sndtimeo = DectrisStream(address).arrivals(threading.Event()), 60_000
        taken = []
        (thread := threading.Thread(target=lambda: list(map(push.send_multipart, messages)))).start()
        with push.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            with pytest.raises(InputError, match=f"let go .*{cause}"):
                taken += arrivals
            assert monitor.poll(60_000)
            push.disable_monitor()
        thread.join()
    assert len(taken) == rejected


def test_it_lets_go_of_another_kind_of_socket():
    with zmq.Context() as context, context.socket(zmq.PUB) as publisher:
        port = publisher.bind_to_random_port("tcp://127.0.0.1")
        with pytest.raises(InputError, match="cannot be used: a socket that does not serve a PULL client"):
            list(DectrisStream(f"tcp://127.0.0.1:{port}").arrivals(threading.Event()))


@pytest.mark.slow
@pytest.mark.parametrize(("stream", "detail"), [(1, "none"), (1, "basic"), (1, "all"), (2, "basic")])
def test_diamonds_simulated_eiger(tmp_path, stream, detail):
    if not (python := os.environ.get("TICKIT_PYTHON")):
        pytest.skip("`make test-senders` installs tickit-devices")
    command = [python, Path(__file__).with_name("tickit_eiger.py"), str(stream), detail]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as eiger:
        address = eiger.stdout.readline().strip()
        assert main(["live", address, "-o", str(tmp_path), "--series=1", "--backend=cpu"]) == 0
    assert [row["event"] for row in rows(tmp_path)] == ["0", "1", "2"]
    assert {frame.shape for frame in saved(tmp_path).values()} == {(4362, 4148)}
