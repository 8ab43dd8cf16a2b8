"""Whole live runs: their result files, faulty streams and refusals."""

import json
import subprocess
import sys
import threading

import h5py
import numpy as np
from streams import (
    FRAMES,
    HITS,
    SHAPE,
    assert_kept_frames_saved,
    end,
    hit_numbers,
    image,
    make_frames,
    rows,
    saved,
    sender,
    start,
    whole_series,
)

import mpfast.live
from mpfast import HitFinder
from mpfast.commands.main import main
from mpfast.live.arrivals import Rejected
from mpfast.live.packed import Packed
from mpfast.live.replay import compressed, serving
from mpfast.live.session import run_live
from mpfast.live.sources.dectris import DectrisStream
from mpfast.live.sources.messages import encode
from mpfast.results import frame_stack, sample
from mpfast.support.frame_buffers import FrameBuffers


def test_an_iterator_gives_the_result_files(tmp_path):
    hits = list(range(33, 560, 17))
    frames = make_frames(560, hits)
    frames[:, 5::9, 5::13] += 500  # hot pixels
    buffer = np.empty(SHAPE, np.uint16)
    summary = run_live((np.add(frame, 0, out=buffer) for frame in frames), tmp_path, wait=True)
    offline = HitFinder().process(frames)
    assert hit_numbers(tmp_path) == hits == [number for number, result in enumerate(offline) if result.kept]
    assert summary["unjudged"] == summary["live"]["learning"] == 0
    assert_kept_frames_saved(tmp_path, frames)
    with h5py.File(tmp_path / "hits.cxi") as file:
        weights = dict(zip(saved(tmp_path), file["entry_1/result_1/sample_weight"][:], strict=True))
    draws = np.concatenate([sample.draws(range(500)), sample.draws(range(500, 560))])
    assert set(weights) >= {*hits, *np.flatnonzero(draws < 0.01)}
    assert all(draws[number] * weight < 1 for number, weight in weights.items())
    assert [number for number, weight in weights.items() if weight == 1] == hits
    listed = [line.split(" //") for line in (tmp_path / "hits.lst").read_text().splitlines()]
    assert [list(saved(tmp_path))[int(row)] for _, row in listed[-3:]] == hits[-3:]
    assert {path.name for path in tmp_path.iterdir()} == {*summary["files"], "live.html"}
    assert f"image {hits[-1]}:" in (tmp_path / "live.html").read_text()
    with h5py.File(tmp_path / "peaks.h5") as file:
        first = HitFinder().process(frames[:500])  # which are judged again as a block
        peaks = [len(first[number].peaks) if number < len(first) else 25 for number in hits]
        assert file["entry_1/result_1/nPeaks"][hits].tolist() == peaks


def test_a_frames_memory_is_used_again_only_when_no_view_of_it_is_left():
    buffers = FrameBuffers()
    first = buffers.empty(SHAPE, "u2")
    place, view = first.ctypes.data, first.view("u1")[3:]
    del first
    second = buffers.empty(SHAPE, "u2")
    assert not np.shares_memory(view, second)
    del view
    assert buffers.empty(SHAPE, "i2").ctypes.data == place
    assert buffers.empty((3, 5), "u4").shape == (3, 5)


def test_a_stream_with_every_fault(tmp_path, capsys):
    wide, mask = make_frames(40, [38], seed=1, dtype=np.uint32), np.zeros(SHAPE, np.uint32)
    wide[:, :, 60], mask[7, 9] = 2**32 - 1, 2
    good = compressed(FRAMES[0])
    damaged = Packed(SHAPE, "<u2", "bslz4", good.data[:200])
    messages = [image(8, 77, FRAMES[0]), start(9, 1000), *(image(9, n, FRAMES[n]) for n in range(50) if n != 44)]
    messages += [b"\xff junk", encode("image", 9, image_id=50, data={"one": damaged})]
    messages += [encode("image", 9, image_id=51, data={"one": compressed(FRAMES[58]), "two": good})]
    messages += whole_series(1, wide, pixel_mask={"one": compressed(mask)})
    with sender(messages) as address:
        assert main(["live", address, "-o", str(tmp_path), "--series", "1", "--backend", "cpu"]) == 1
    summary, table = json.loads((tmp_path / "summary.json").read_text()), rows(tmp_path)
    assert summary["live"] == {
        "series": 3,
        "connections": 1,
        "learning": 0,
        "behind": 0,
        "missing_images": 1,
        "aborted_series": 1,
        "images_cut_off": 948,
        "images_without_start": 1,
        "repeated_images": 0,
        "rejected_messages": 1,
    }
    assert (summary["frames"], summary["unreadable"]) == (92, 1)
    assert [int(table[number]["event"]) for number in hit_numbers(tmp_path)] == [3, 35, 40, 47, 51, 38]
    np.testing.assert_array_equal(saved(tmp_path, "hits_2.cxi")[51], FRAMES[0])
    np.testing.assert_array_equal(saved(tmp_path, "hits_3.cxi")[90], wide[38], strict=True)
    with h5py.File(tmp_path / "hits_3.cxi") as file:
        assert file[frame_stack.MASK][0].sum() == SHAPE[0] + 1
    assert {path.read_bytes() for path in (tmp_path / "rejected").iterdir()} == {b"\xff junk", damaged.data}
    assert "| backlog" in capsys.readouterr().err


def test_it_goes_on_after_an_oversized_message_and_a_restarted_sender(monkeypatch):
    monkeypatch.setattr(DectrisStream, "most_part_bytes", 1000)

    def passes(push, messages, data):
        thread = threading.Thread(target=push.send, args=[data])
        thread.start()
        received = next(messages)
        thread.join()
        return received

    with serving("tcp://127.0.0.1:*") as (push, address):
        messages = DectrisStream(address).messages(threading.Event())
        assert passes(push, messages, b"first") == [b"first"]
        assert isinstance(passes(push, messages, bytes(2000)), Rejected)
        assert passes(push, messages, b"second") == [b"second"]
    with serving(address) as (push, _):
        assert passes(push, messages, b"third") == [b"third"]
    messages.close()


def test_a_run_of_no_frames(tmp_path):
    with sender([start(1, 0), end(1)]) as address:
        assert main(["live", address, "-o", str(tmp_path), "--series", "1", "--backend", "cpu"]) == 0
    assert rows(tmp_path) == []


def test_replay_feeds_live_with_a_model(tmp_path):
    training = make_frames(80, range(0, 80, 2), seed=2)
    np.save(tmp_path / "training.npy", training)
    (tmp_path / "labels.csv").write_text(
        "file,event,label\n" + "".join(f"{tmp_path}/training.npy,{n},{'miss' if n % 2 else 'hit'}\n" for n in range(80))
    )
    run, found, labels, model = (str(tmp_path / name) for name in ("training.npy", "found", "labels.csv", "model.npz"))
    assert main(["find", run, "-o", found, "--backend", "cpu"]) == 0
    assert main(["train", found, "--labels", labels, "-o", model]) == 0
    np.save(tmp_path / "run.npy", FRAMES)
    command = [sys.executable, "-m", "mpfast", "replay", tmp_path / "run.npy", "--bind", "tcp://127.0.0.1:*"]
    with subprocess.Popen([*command, "--rate", "500", "--repeat", "2"], stdout=subprocess.PIPE, text=True) as replay:
        address = replay.stdout.readline().split()[-1]
        summary = run_live(address, tmp_path / "out", series=2, model=tmp_path / "model.npz")
        assert replay.wait() == 0
    assert summary["model"]
    assert hit_numbers(tmp_path / "out") == [3, *HITS, *(60 + hit for hit in [3, *HITS])]
    assert_kept_frames_saved(tmp_path / "out", [*FRAMES, *FRAMES])


def test_refusals(tmp_path, monkeypatch, capsys):
    assert main(["live", "detector", "-o", str(tmp_path)]) == 2
    assert main(["live", "--finish", "-o", str(tmp_path)]) == 2
    monkeypatch.setattr(mpfast.live, "find_spec", lambda name: None)
    np.save(tmp_path / "run.npy", FRAMES[:2])
    assert main(["replay", str(tmp_path / "run.npy"), "--bind", "tcp://127.0.0.1:*"]) == 2
    first, second, third = capsys.readouterr().err.splitlines()
    assert "tcp://HOST:PORT" in first and "no live run" in second and "mpfast[live]" in third


def test_a_series_with_an_unusable_mask_is_still_taken_to_its_end(tmp_path):
    with sender(whole_series(1, FRAMES[:40], pixel_mask={"one": "no array"})) as address:
        assert main(["live", address, "-o", str(tmp_path), "--series", "1", "--backend", "cpu"]) == 1
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["frames"], summary["live"]["rejected_messages"], summary["live"]["series"]) == (40, 1, 1)
    assert any("pixel_mask is not used" in note for note in summary["notes"])
