"""Folders and files that are still being written."""

import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import fabio
import h5py
import hdf5plugin
import numpy as np
import pytest
from streams import SHAPE, assert_kept_frames_saved, hit_numbers, make_frames, rows, saved

from mpfast.commands.main import main
from mpfast.frame import Origin
from mpfast.live.session import run_live
from mpfast.live.sources import growing
from mpfast.live.sources.growing import GrowingFiles
from mpfast.results.options import OutputOptions

HITS = [35, 41]
FRAMES = make_frames(44, HITS)


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(growing, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(growing, "RECENT_SECONDS", 0.1)


@contextmanager
def following(source, output, **more):
    """Gives a function that waits until so many frames have come, and the files have been looked at twice more."""
    stop, state = threading.Event(), {"frames": 0, "sweeps": 0}

    class Counting(GrowingFiles):
        def _sweep(self, stop):
            for arrival in super()._sweep(stop):
                state["frames"] += 1
                yield arrival
            state["sweeps"] += 1

    def reached(name, count):
        deadline = time.monotonic() + 60
        while state[name] < count:
            assert thread.is_alive() and time.monotonic() < deadline
            time.sleep(0.005)

    def expect(frames):
        reached("frames", frames)
        reached("sweeps", state["sweeps"] + 3)
        assert state["frames"] == frames

    thread = threading.Thread(target=run_live, args=(Counting(str(source), 2), output), kwargs={"stop": stop, **more})
    thread.start()
    try:
        yield expect
    finally:
        stop.set()
        thread.join()


def test_a_folder_of_images_of_which_some_are_half_written(tmp_path):
    folder, out = tmp_path / "images", tmp_path / "out"
    folder.mkdir()
    contents = []
    for frame in FRAMES:
        fabio.cbfimage.CbfImage(frame.astype(np.int32)).write(str(tmp_path / "frame.cbf"))
        contents.append((tmp_path / "frame.cbf").read_bytes())
    for number in range(40):
        (folder / f"{number}.cbf").write_bytes(contents[number])
    (folder / "notes.txt").write_text("no frame")
    (folder / ".41.cbf").write_bytes(contents[41])
    with following(folder, out) as expect:
        expect(40)
        (folder / "40.cbf").write_bytes(contents[40][:5000])
        expect(40)
        (folder / "40.cbf").write_bytes(contents[40])
        expect(41)
        (folder / ".41.cbf").rename(folder / "41.cbf")
        (folder / "42.cbf").write_bytes(contents[42][:5000])
        expect(42)
    assert [row["file"] for row in rows(out)] == [str(folder / f"{number}.cbf") for number in range(43)]
    assert hit_numbers(out) == HITS
    assert rows(out)[42]["decision"] == "unjudged" and "42.cbf" in rows(out)[42]["reason"]
    np.testing.assert_array_equal(saved(out)[41], FRAMES[41])


SWMR_WRITER = """
import sys, h5py, numpy as np
frames, length = np.load(sys.argv[1]), int(sys.argv[3])
with h5py.File(sys.argv[2], "w", libver="latest") as file:
    shape = frames.shape[1:]
    data = file.create_dataset("entry/data/data", (length, *shape), "u2", chunks=(1, *shape), maxshape=(None, *shape))
    laser = file.create_dataset("entry/data/laser", (length,), "u1", maxshape=(None,))
    file.swmr_mode, written = True, 0
    for count in map(int, sys.stdin):
        for dataset, values in (laser, np.arange(count) % 2), (data, frames):
            dataset.resize(max(count, length), axis=0)
            dataset[written:count] = values[written:count]
            dataset.flush()
        written = count
"""


@pytest.mark.parametrize("length", [0, len(FRAMES)], ids=["extended", "allocated"])
def test_a_swmr_file_gives_what_a_stream_gives(tmp_path, length):
    np.save(tmp_path / "frames.npy", FRAMES)
    file, out = tmp_path / "run.h5", tmp_path / "out"
    command = [sys.executable, "-c", SWMR_WRITER, tmp_path / "frames.npy", file, str(length)]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as writer,
        following(file, out, output_options=OutputOptions(group_by="laser")) as expect,
    ):
        for count in 1, 2, 36, 37, 44:
            print(count, file=writer.stdin, flush=True)
            expect(count)
    assert writer.returncode == 0
    run_live(FRAMES, tmp_path / "stream", wait=True)
    columns = "event", "decision", "n_peaks", "score"
    tables = [[[row[name] for name in columns] for row in rows(folder)] for folder in (out, tmp_path / "stream")]
    assert tables[0] == tables[1] and hit_numbers(out) == HITS
    assert [row["group"] for row in rows(out)] == ["0", "1"] * 22
    assert_kept_frames_saved(out, FRAMES)


@pytest.mark.parametrize("master_first", [True, False])
def test_an_eiger_run_is_read_once_through_its_master(tmp_path, monkeypatch, master_first):
    folder, out, mask = tmp_path / "run", tmp_path / "out", np.zeros(SHAPE, np.uint32)
    folder.mkdir()
    mask[3, 4] = 1
    with h5py.File(tmp_path / "x_master.h5", "w") as master:
        settings = master.create_group("entry/instrument/detector/detectorSpecific")
        settings.update(pixel_mask=mask, nimages=44, ntrigger=1)
        for number in 1, 2:
            master[f"entry/data/data_{number:06}"] = h5py.ExternalLink(f"x_data_{number:06}.h5", "/entry/data/data")
            with h5py.File(tmp_path / f"x_data_{number:06}.h5", "w") as file:
                own = FRAMES[22 * number - 22 : 22 * number]
                file.create_dataset("entry/data/data", data=own, chunks=(1, *SHAPE), **hdf5plugin.Bitshuffle())
    steps = [("master", 0), ("data_000001", 22)] if master_first else [("data_000001", 0), ("master", 22)]
    with following(folder, out) as expect:
        for name, frames in *steps, ("data_000002", 44):
            (tmp_path / f"x_{name}.h5").rename(folder / f"x_{name}.h5")
            expect(frames)
        monkeypatch.setattr(growing, "PATIENCE_SECONDS", 0)
        expect(44)
    assert {row["file"] for row in rows(out)} == {str(folder / "x_master.h5")}
    assert hit_numbers(out) == HITS
    assert np.argwhere(saved(out, dataset="mask")[35]).tolist() == [[3, 4]]
    assert '"unread_files": 0' in (out / "summary.json").read_text()


def test_frames_that_are_never_written_are_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(growing, "PATIENCE_SECONDS", 0.05)
    with h5py.File(tmp_path / "run.h5", "w") as file:
        data = file.create_dataset("data", (100, *SHAPE), "u2", chunks=(1, *SHAPE))
        data[:36], data[39:44] = FRAMES[:36], FRAMES[39:]
    with following(tmp_path / "*.h5", tmp_path / "out") as expect:
        expect(44)
    assert [number for number, row in enumerate(rows(tmp_path / "out")) if "never written" in row["reason"]] == [
        36,
        37,
        38,
        44,
    ]
    assert hit_numbers(tmp_path / "out") == HITS
    assert '"images_cut_off": 55' in (tmp_path / "out/summary.json").read_text()


def test_the_command_ends_when_idle_and_refuses_a_mask_that_does_not_fit(tmp_path, capsys):
    np.save(tmp_path / "run.npy", FRAMES)
    np.save(tmp_path / "mask.npy", np.eye(*SHAPE, dtype=bool))
    live = "live", str(tmp_path), "--idle=0.2", "--backend=cpu", f"--mask={tmp_path}/mask.npy", "-o"
    assert main([*live, str(tmp_path / "out")]) == 0
    assert len(rows(tmp_path / "out")) == len(FRAMES)
    np.save(tmp_path / "mask.npy", np.eye(20, dtype=bool))
    assert main([*live, str(tmp_path / "refused")]) == 2
    assert "has shape (20, 20)" in capsys.readouterr().err


def test_slow_reading_and_the_wait_for_a_master_are_not_idleness(tmp_path, monkeypatch):
    read = GrowingFiles._read
    monkeypatch.setattr(growing, "PATIENCE_SECONDS", 1)
    monkeypatch.setattr(GrowingFiles, "_read", lambda *given: time.sleep(0.3 * (given[-1] == 2)) or read(*given))
    for name in "a.h5", "b_data_000001.h5":
        with h5py.File(tmp_path / name, "w") as file:
            file["data"] = FRAMES[:4]
    summary = run_live(tmp_path, tmp_path / "out", idle=0.01, threads=1)
    assert (summary["frames"], summary["live"]["unread_files"]) == (8, 0)


@pytest.mark.parametrize("name", ["run.h5", "run.npy"])
def test_a_file_that_is_written_again_is_judged_again_and_its_old_rows_get_no_new_pixels(tmp_path, name, monkeypatch):
    def look(source, look=GrowingFiles._look):
        if pending:
            source._reader.read_from_file(Origin(str(folder / name), 0))  # as when another thread saves a frame
            write(pending.pop())
        look(source)

    def write(frames):
        if name.endswith(".npy"):
            np.save(tmp_path / name, frames)
        else:
            with h5py.File(tmp_path / name, "w") as file:
                file["entry_1/data_1/data"] = frames
        (tmp_path / name).replace(folder / name)

    folder, out, second = tmp_path / "data", tmp_path / "out", make_frames(44, [33], seed=1)
    folder.mkdir()
    write(FRAMES)
    pending = []
    monkeypatch.setattr(GrowingFiles, "_look", look)
    with following(folder, out) as expect:
        expect(44)
        pending.append(second)
        expect(88)
    assert hit_numbers(out) == [44 + 33]
    assert all("written again" in rows(out)[number]["reason"] for number in HITS)
    assert all(row >= 44 and np.array_equal(pixels, second[row - 44]) for row, pixels in saved(out).items())
    assert json.loads((out / "summary.json").read_text())["live"]["rewritten_files"] == 1


def test_an_image_that_is_written_again_is_judged_again(tmp_path):
    folder, out = tmp_path / "images", tmp_path / "out"
    folder.mkdir()
    for number, frame in enumerate(FRAMES[:34]):
        fabio.cbfimage.CbfImage(frame.astype(np.int32)).write(str(folder / f"{number}.cbf"))
    with following(folder, out) as expect:
        expect(34)
        fabio.cbfimage.CbfImage(FRAMES[35].astype(np.int32)).write(str(folder / "33.cbf"))
        expect(35)
    assert hit_numbers(out) == [34]


def test_the_unwritten_frames_of_a_file_that_has_its_full_size_are_waited_for(tmp_path):
    stack = np.lib.format.open_memmap(tmp_path / "run.npy", "w+", FRAMES.dtype, FRAMES.shape)
    stack[:34] = FRAMES[:34]
    stack.flush()
    with following(tmp_path / "run.npy", tmp_path / "out") as expect:
        expect(34)
        stack[34:] = FRAMES[34:]
        stack.flush()
        expect(44)
    assert hit_numbers(tmp_path / "out") == HITS
