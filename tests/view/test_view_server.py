"""What `mpfast view` serves, and to whom."""

import json
import shutil
import signal
import socket
from pathlib import Path

import h5py
import numpy as np
import pytest
from beamtime.beamtime_runs import DATA, command, geometry, rows_of, summary_of, write_run
from beamtime_folders import Viewer, frames_with, snapshot_of, stop_after_a_block
from released.archives import unpack

from mpfast.commands.main import main
from mpfast.report.page import render
from mpfast.view.folders import find_folders
from mpfast.view.pages import ViewedRun

PATHS = "/", "/page.js", "/frames.js", "/bokeh.js", "/runs.csv", "/page.json", "/frame.json", "/pixel.json", "/pixels"
WINDOW = {"left": -100, "top": -100, "width": 200, "side": 64}


@pytest.fixture(scope="module")
def viewer(beamtime):
    with Viewer(beamtime / "results") as own:
        yield own


def key_of(folder):
    return find_folders([folder])[0].key


def test_every_request_needs_the_token_and_nothing_is_written(viewer, beamtime):
    query = {"run": key_of(beamtime / "results/run_2"), "image": 1, "among": "hits", "x": 0, "y": 0, **WINDOW}
    before = snapshot_of(beamtime)
    for path in PATHS:
        assert viewer.get(path, **query)[0] == 200
        for token in "", viewer.token[:-1], viewer.token + "x", "é":
            status, content = viewer.get(path, **query, token=token)
            assert status == 403 and viewer.token.encode() not in content
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    assert viewer.get("/ws", headers=upgrade, token="")[0] == viewer.get("/favicon.ico", token="")[0] == 403
    assert [viewer.get("/", method)[0] for method in ("POST", "PUT", "DELETE")] == [405] * 3
    assert snapshot_of(beamtime) == before


def test_it_listens_on_loopback_alone(viewer):
    listening = [line.split() for name in ("tcp", "tcp6") for line in _lines(Path("/proc/net", name))]
    own = [cells[1] for cells in listening if cells[3] == "0A" and cells[1].endswith(f":{viewer.port:04X}")]
    assert own == [f"0100007F:{viewer.port:04X}"]


def _lines(path):
    return path.read_text().splitlines() if path.exists() else []


def test_it_serves_nothing_but_the_given_results(viewer, beamtime):
    for path in "/../raw/flat.geom", "/static/page.js", "/run_2/summary.json", "/%2e%2e/server.py":
        assert viewer.get(path)[0] == 404
    for run in key_of(beamtime / "raw/found"), str(beamtime / "raw/found"), "../raw/found":
        assert "no such run" in viewer.json("/page.json", run=run)["problem"]
    run = key_of(beamtime / "results/run_2")
    for wrong in {"image": 120}, {"image": "../x"}, {"side": 10**6}, {"width": "nan"}:
        assert viewer.get("/pixels", run=run, **{"image": 1, **WINDOW} | wrong)[0] == 400


def test_a_new_page_comes_in_parts_and_is_not_sent_twice(beamtime):
    run = ViewedRun(find_folders([beamtime / "results/run_2"])[0])
    first = run.content("", seconds=0)
    assert first["partial"] and [own["key"] for own in first["sections"]] == ["counts"]
    whole = run.content(first["version"])
    assert not whole["partial"] and whole["sections"][-1]["key"] == "images"
    assert "sections" not in run.content(whole["version"])


def test_a_busy_port_is_refused_and_ctrl_c_ends_it(beamtime, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["view", str(beamtime), "--port", str(taken.getsockname()[1])]) == 2
    assert "choose another with --port" in capsys.readouterr().err
    with Viewer(beamtime) as own:
        own.process.send_signal(signal.SIGINT)
        assert own.process.wait(60) == 0


def opened(folder):
    run = ViewedRun(find_folders([folder])[0])
    json.dumps(run.content(""), allow_nan=False)
    return run


def sound(run):
    assert not [own.hint for own in run.sections.values() if "cannot be shown" in own.hint]
    return run


def pixels_of(run, index):
    image, note = run.browser().image(str(index))
    return image.frame.pixels, note


@pytest.mark.parametrize(
    ("name", "sections"),
    [
        ("lyso_chip_1", "hit-rate scan scores resolution profiles"),
        ("run_2", "hit-rate groups scores resolution profiles"),
        ("virus", "scores"),
    ],
)
def test_the_charts_are_those_of_the_report(beamtime, name, sections):
    run, report = sound(opened(beamtime / "results" / name)), (beamtime / "results" / name / "report.html").read_text()
    for key in sections.split():
        assert render("chart.html", chart=run.sections[key].chart) in report, key


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_the_folders_of_earlier_releases_open(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unpack(release, ["run.h5"], *["singles/summary.json", "singles/frames.csv"] * (release == "0.2.0"))
    for name in "found", "killed":
        run = sound(opened(tmp_path / name))
        assert {"hit-rate", "scores", "peakogram", "images"} < set(run.sections)
        hit = run.browser().step("hits", None, -1)
        assert len(run.browser().describe_frame(hit, "hits")["peaks"]["x"]) >= 10
        with h5py.File("run.h5") as file:
            np.testing.assert_array_equal(pixels_of(run, hit)[0], file[DATA][hit])
        assert "adds up" in run.browser().describe_map("hits", False)["why"]
    if release == "0.2.0":
        assert not pixels_of(singles := sound(opened(tmp_path / "singles")), 3)[1] and "sizes" in singles.sections
    else:
        assert "another release" in opened(tmp_path / "stopped").sections["counts"].html


def test_a_damaged_journal_costs_only_its_own_frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = unpack("0.2.0", ["run.h5"])
    Path("killed/live.journal").rename("killed/live_2.journal")
    Path("killed/live.journal").write_bytes(bytes(1000))
    counts = sound(opened(tmp_path / "killed")).sections["counts"].html
    assert "live.journal is not a journal" in counts and f"<b>{len(expected['live'])}</b>frames" in counts


def test_a_stopped_run_has_its_groups_places_and_frames(tmp_path):
    frames, steps = frames_with([7, 8, 30], 40), np.arange(40)
    run = write_run(tmp_path / "run.h5", frames, {"on": steps % 2, "sample_x": steps % 8, "sample_y": steps // 8})
    stop_after_a_block("find", run, "-o", tmp_path / "stopped", "--group-by", "on")
    assert command("find", run, "-o", tmp_path / "whole", "--group-by", "on") == 0
    stopped = sound(opened(tmp_path / "stopped"))
    np.testing.assert_array_equal(pixels_of(stopped, 30)[0], frames[30])
    run.unlink()  # the finished run has stored the places
    whole = sound(opened(tmp_path / "whole"))
    assert list(stopped.sections) == list(whole.sections)
    for key in "groups", "groups-over-time", "scan", "scores", "peakogram":
        assert stopped.sections[key].chart.__html__() == whole.sections[key].chart.__html__()
    assert whole.sections["scan"].nearest(6.2, 2.9) == 30


def test_a_frame_is_found_wherever_it_is_left(tmp_path):
    frames, flat = frames_with([3, 23], 40), geometry(tmp_path / "flat.geom")
    (tmp_path / "raw").mkdir()
    files = [write_run(tmp_path / f"raw/{at}.h5", frames[at : at + 20], chunks=(1, 256, 256)) for at in (0, 20)]
    for name, *options in ["plain"], ["saved", "--save-hits"], ["reduced"]:
        assert command("find", *files, "--geom", flat, "-o", tmp_path / name, *options) == 0
    assert command("reduce", tmp_path / "reduced", "-o", tmp_path / "copy") == 0
    files[0].unlink()
    flat.unlink()
    write_run(files[1], frames[20:] + 1)
    with h5py.File(tmp_path / "saved/hits.cxi") as file:
        gone = min(set(range(20)) - set(file["entry_1/origin_1/frame"]))
    assert command("decide", tmp_path / "saved", "-o", tmp_path / "again") == 0

    for name, where in {"saved": "hits.cxi", "again": "hits.cxi", "reduced": "copy", "copy": "copy"}.items():
        run = sound(opened(tmp_path / name))
        for index in 3, 23:
            pixels, note = pixels_of(run, index)
            assert where in note and np.array_equal(pixels, frames[index])
        assert "cannot be shown" in pixels_of(run, gone)[1]
    plain = sound(opened(tmp_path / "plain"))
    missing = plain.browser().describe_frame(3, "hits")
    assert "0.h5 is missing" in missing["note"] and missing["rings"]["radius"] and missing["peaks"]["x"]
    pixels, note = pixels_of(plain, 23)
    assert np.array_equal(pixels, frames[23] + 1) and "has changed" in note and "without its geometry" in note


def test_a_table_cannot_name_a_file_that_was_no_input(beamtime, tmp_path):
    folder = shutil.copytree(beamtime / "results/run_2", tmp_path / "run")
    (folder / "frames.csv").write_text((folder / "frames.csv").read_text().replace("run_2.h5", "lyso_chip_1.h5"))
    summary = summary_of(folder)
    summary["masks"][0]["powder"] = str(beamtime / "results/lyso_chip_1/powder.h5")
    (folder / "summary.json").write_text(json.dumps(summary))
    run = sound(opened(folder))
    assert "is not one of the run's inputs" in pixels_of(run, 1)[1]
    assert "No sum of hits is stored" in run.sections["images"].html


@pytest.mark.parametrize("name", ["peaks.h5", "frames.csv", "powder.h5"])
@pytest.mark.parametrize("is_cut", [False, True], ids=["missing", "cut"])
def test_one_damaged_file_costs_only_what_is_in_it(beamtime, tmp_path, name, is_cut):
    folder = shutil.copytree(beamtime / "results/run_2", tmp_path / "run")
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(content[: len(content) // 2]) if is_cut else (folder / name).unlink()
    run = opened(folder)
    assert {"hit-rate", "scores", "resolution", "images"} < set(run.sections)
    assert name in run.sections["counts"].html
    last = run.browser().describe_frame(117, "hits")
    assert last["decision"] == "hit" and last["place"] == "40 of 40"
    assert bool(last["peaks"]["x"]) == (name != "peaks.h5") and not last["note"]


def test_the_patterns_of_a_photon_file_are_placed_by_their_detector(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unpack("0.2.0", ["run.h5"])
    assert command("spi", "classify", "patterns.cxi", "--model", "fit.model", "-o", "as_emc", "--save", "emc") == 0
    detector = ["--detector", "as_emc/singles_detector.h5", "--wavelength", "7.75"]
    assert command("spi", "classify", "as_emc/singles.emc", "--model", "fit.model", "-o", "out", *detector) == 0
    pixels, note = pixels_of(sound(opened(tmp_path / "out")), 2)
    assert not note and pixels.shape == (48, 48) and np.nansum(pixels) == int(rows_of(tmp_path / "out")[2]["photons"])
