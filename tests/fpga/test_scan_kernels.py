"""The scan kernels, in C simulation and Verilated, and the driver's use of them."""

import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from card_fixtures import ADAPTIVE, REFERENCE, search_for, spotted
from raw_frames import KEV, calibration_for, conversion_for, encode, photon_run, plant_limits, raw_of

from mpfast.backends import reference
from mpfast.backends.arithmetic import INVALID, MODULE_COLUMNS, MODULE_ROWS
from mpfast.backends.interface import PHOTON_CONDITIONING, Conversion, Exposure, Scan, Search, gather
from mpfast.backends.verify import compare_scans
from mpfast.errors import DeviceError
from mpfast.fpga import driver, hls, rtl
from mpfast.fpga.driver import FpgaBackend
from mpfast.fpga.interface import PATCH, Flag, ScanKernel
from mpfast.fpga.launch import UNWRITTEN, search_launch
from mpfast.fpga.runtimes.simulated_card import SimulatedCard, SimulatedRun
from mpfast.fpga.simulator import Simulator
from mpfast.job import find_hits
from mpfast.readers import InputOptions

SCAN = ScanKernel("adaptive")
SHAPE = 40, 128
RAW_SEARCH = Search("adaptive", 100, 700, conditioning=PHOTON_CONDITIONING)
both_sources = pytest.mark.parametrize("source", [hls, rtl], ids=["hls", "rtl"])
both_rules = pytest.mark.parametrize("rule", ["adaptive", "paper"])


@cache
def simulate(source, rule):
    return Simulator(ScanKernel(rule), source.library(ScanKernel(rule)))


def check_noise(simulator, shape, capacity=None, frames=2):
    """Raw frames of any bits, whose key points are dense. Returns how many were written."""
    rng, capacity = np.random.default_rng(shape), 2 * shape[0] * shape[1] if capacity is None else capacity
    stack = rng.integers(0, 1 << 16, (frames, *shape), np.uint16)
    conversion = Conversion(*rng.integers(0, 1 << 16, (2, 3, *shape), np.uint16))
    plant_limits(rng, stack, conversion.pedestals, conversion.factors)
    search = Search(simulator.kernel.rule, 1, 0, stack[0] >> 3, thumbnail_shift=shape[1] % 4)
    launch = search_launch(simulator.kernel, stack, search, INVALID - 1, capacity, conversion)
    launch.run(simulator)
    written = 0
    for raw, scan, status in zip(stack, launch.scans(), launch.status.tolist(), strict=True):
        frame = Exposure(raw, None, conversion)
        levels = reference.convert(raw, conversion)
        records = reference.kernel(levels, search, INVALID - 1)
        right = Scan(records[:capacity], gather(levels, records[:capacity]), REFERENCE.make_thumbnail(frame, search))
        assert compare_scans(scan, right, frame) is None
        assert status == (len(records), Flag.WRITTEN | Flag.OVERFLOW * (len(records) > capacity))
        written += len(scan.records)
    assert (launch.buffers["patches"][written * PATCH.itemsize :] == UNWRITTEN).all()
    return written


@both_sources
@both_rules
def test_every_width_and_height_around_a_beat_and_the_window(source, rule):
    shapes = [(19, width) for width in range(1, 71)] + [(height, 40) for height in range(1, 38)]
    assert sum(check_noise(simulate(source, rule), shape) for shape in shapes) > 1000
    assert check_noise(simulate(source, rule), (50, 8192), 30000, frames=1) > 5000
    assert [check_noise(simulate(source, rule), SHAPE, capacity, frames=3) for capacity in (0, 2)] == [0, 6]


@both_sources
@pytest.mark.parametrize("max_valid", [0, 0x7FFF, INVALID - 1, INVALID])
@pytest.mark.parametrize("with_background", [False, True])
def test_levels_around_the_greatest_valid_one(source, max_valid, with_background):
    rng = np.random.default_rng(max_valid)
    frame = rng.integers(0, max_valid // 2 + 1, SHAPE, np.uint16)
    frame[:, :48] = rng.integers(max(max_valid - 1, 0), min(max_valid + 1, INVALID) + 1, (SHAPE[0], 48))
    background = rng.integers(0, 50, SHAPE, np.uint16) if with_background else None
    search = Search("adaptive", 1, 0, background, thumbnail_shift=3)
    launch = search_launch(SCAN, [frame], search, max_valid, frame.size)
    launch.run(simulate(source, "adaptive"))
    records = reference.kernel(frame, search, max_valid)
    right = Scan(records, gather(frame, records), reference.thumbnail(frame, search, max_valid))
    assert compare_scans(launch.scans()[0], right, Exposure(frame)) is None


@pytest.mark.slow
@both_sources
def test_the_tallest_frame(source):
    assert check_noise(simulate(source, "adaptive"), (65535, 9), 65536, frames=1) > 5000


@both_sources
@pytest.mark.parametrize(("name", "value"), [("raw", 2), ("thumbnail_shift", 4), ("width", 8193), ("capacity", 3)])
def test_an_illegal_argument_is_refused(source, name, value):
    launch = search_launch(SCAN, [np.zeros(SHAPE, np.uint16)], RAW_SEARCH, 9, 2)
    launch.scalars[name] = value
    launch.buffers |= {name: buffer[:0] for name, buffer in launch.buffers.items() if name != "status"}
    launch.run(simulate(source, "adaptive"))
    assert launch.status.tolist() == [(0, Flag.WRITTEN | Flag.ILLEGAL)]


@both_rules
@pytest.mark.parametrize("seed", range(1, 4))
def test_bounded_fifos_in_any_order(monkeypatch, rule, seed):
    monkeypatch.setenv("MPFAST_HLS_SCHEDULE", str(seed))
    assert sum(check_noise(simulate(hls, rule), shape, frames=6) for shape in ((1, 1), (35, 9), (30, 100))) > 200
    assert check_noise(simulate(hls, rule), (36, 8192), 100, frames=1) == 100


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "line", "rows"), [("adaptive", "GATHER", 12), ("paper", "SEARCH", 2)])
def test_a_delay_line_that_is_too_short_deadlocks(rule, line, rows, monkeypatch, tmp_path, capfd):
    monkeypatch.setattr(hls, "HLS", shutil.copytree(hls.HLS, tmp_path / "hls"))
    monkeypatch.setattr("mpfast.fpga.simulator.CACHE", tmp_path)
    monkeypatch.setenv("MPFAST_HLS_SCHEDULE", "1")
    source = hls.HLS / "scan" / "core.hpp"
    source.write_text(source.read_text().replace(f"{line}_DELAY_ROWS", str(rows)))
    with pytest.raises(RuntimeError):
        check_noise(simulate.__wrapped__(hls, rule), (36, 8192), 100, frames=1)
    assert "deadlocked" in capfd.readouterr().err


def on_card(kernel=SCAN, **card):
    return FpgaBackend("hls-sim", SimulatedCard(hls.library, [kernel], copies=1, **card))


def raw_frames(count, conversion):
    return [Exposure(raw, None, conversion) for raw in raw_of(photon_run(count, SHAPE, range(count)), conversion)]


def check_scans(backend, frames, search=RAW_SEARCH):
    scans = backend.scan(frames, search)
    for frame, scan, right in zip(frames, scans, REFERENCE.scan(frames, search), strict=True):
        assert len(right.records)
        assert compare_scans(scan, right, frame) is None
    return scans


def test_the_host_only_sends_raw_pixels_and_fetches_what_was_written():
    backend, frames = on_card(), raw_frames(1, conversion_for(SHAPE))
    backend._cpu = None
    (scan,) = check_scans(backend, frames)
    assert backend.counters()["bytes_sent"] == 7 * frames[0].pixels.nbytes
    assert backend.counters()["bytes_fetched"] == 8 + 484 * len(scan.records) + frames[0].pixels.nbytes // 16 + 16


def test_conversions_stay_on_the_card_while_there_is_room():
    """The bank has room for three planes of three pages, besides the page of a run without them."""
    backend, plane = on_card(bank_size=10 * 4096), 2 * SHAPE[0] * SHAPE[1]
    cells = [raw_frames(1, conversion_for(SHAPE))[0] for _ in range(4)]
    few = replace(RAW_SEARCH, threshold=20000)
    for order, sent in ([0, 1, 0, 2], 3), ([2, 1, 0], 0), ([3], 1), ([0, 1], 0), ([2], 1):
        before = backend.counters().get("bytes_sent", 0)
        check_scans(backend, [cells[number] for number in order], few)
        assert backend.counters()["bytes_sent"] - before == (len(order) + 6 * sent) * plane


def test_patches_come_only_with_frames_that_are_sent_as_they_are():
    frames = spotted(3)
    frames[1] = Exposure(frames[1].pixels, frames[1].pixels == 7)
    scans = check_scans(on_card(), frames, search_for(frames))
    assert [scan.patches is None for scan in scans] == [False, True, False]


def test_a_frame_that_overflows_is_scanned_again(monkeypatch):
    monkeypatch.setattr(driver, "LEAST_SCAN_ROOM", 2)
    monkeypatch.setattr(driver, "PIXELS_A_PATCH", 10**6)
    backend = on_card()
    check_scans(backend, raw_frames(2, conversion_for(SHAPE)))
    assert backend.counters()["frames"] == 4


def test_a_frame_whose_patches_outgrow_the_bank_is_left_to_the_host():
    backend = on_card(bank_size=10 * 4096)
    check_scans(backend, raw_frames(1, conversion_for(SHAPE)), replace(RAW_SEARCH, threshold=1, margin=0))
    assert backend.counters()["frames_too_crowded"] == 1


def test_a_key_point_kernel_has_raw_frames_converted_for_it():
    check_scans(on_card(ADAPTIVE), raw_frames(2, conversion_for(SHAPE)))


def test_an_impossible_thumbnail_is_refused(monkeypatch):
    execute = SimulatedRun.execute

    def spoiling(run, clocks):
        execute(run, clocks)
        run.launch.buffers["thumbnails"][:] = UNWRITTEN

    monkeypatch.setattr(SimulatedRun, "execute", spoiling)
    with pytest.raises(DeviceError, match="more steps"):
        on_card().scan(raw_frames(1, conversion_for(SHAPE)), RAW_SEARCH)


@pytest.mark.slow
@pytest.mark.parametrize("photons", [0.05, 1, 20])
def test_at_5_percent_hits_a_fifth_of_the_bytes_come_back(tmp_path, photons):
    """Counting the hits' pixels, which a host that had not sent them would fetch."""
    module, hits = (MODULE_ROWS, MODULE_COLUMNS), (7, 31)
    pedestals, gains = calibration_for(module)
    raw = encode(photon_run(40, module, hits, photons), pedestals, gains * KEV)
    np.save(tmp_path / "raw.npy", raw)
    np.save(tmp_path / "pedestal.npy", pedestals)
    options = InputOptions(pedestal=tmp_path / "pedestal.npy", photon_energy=1000 * KEV)
    summary = find_hits([tmp_path / "raw.npy"], tmp_path / "out", options=options, backend="hls-sim")
    counters = summary["device"]["counters"]
    share = counters["bytes_fetched"] / counters["frames"] / raw[0].nbytes + len(hits) / len(raw)
    print(f"{share:.1%} of the pixels' bytes")
    assert summary["hits"] == len(hits)
    assert share < 1 / 5
