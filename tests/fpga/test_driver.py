"""The driver on the simulated card. tests/backends runs the edge cases through it."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from card_fixtures import ADAPTIVE, MEDIAN, PAPER, REFERENCE, check_median, check_search, listed, search_for, spotted

from mpfast.backends.interface import Conditioning, Exposure, Search
from mpfast.backends.options import DeviceOptions
from mpfast.errors import DeviceError, InputError
from mpfast.fpga import driver, hls, layout, packing
from mpfast.fpga.driver import FpgaBackend
from mpfast.fpga.interface import Flag, KeypointKernel, MedianKernel
from mpfast.fpga.runtimes.simulated_card import Fault, SimulatedCard, SimulatedRun, SimulatedUnit
from mpfast.fpga.selection import open_fpga

NARROW = KeypointKernel("paper", 8, 64)
VISIBLE = {"hang": "timed out", "error": "ERROR", "corrupt": "outside the frame|words of medians"}
VISIBLE |= {"stale": "without writing its status", "vanish": "No such device"}


def on_card(*kernels, threads=1, **card):
    return FpgaBackend("hls-sim", SimulatedCard(hls.library, kernels or (ADAPTIVE, PAPER, MEDIAN), **card), threads)


@pytest.mark.parametrize("kernel", [ADAPTIVE, NARROW, KeypointKernel("paper", 16, 4)], ids=lambda kernel: kernel.name)
@pytest.mark.parametrize("width", [1, 15, 16, 17, 63, 64, 65, 200])
def test_packing_is_the_layout(kernel, width):
    frame = np.random.default_rng(width).integers(1, 1 << kernel.bits, (5, width), np.uint16)
    size = layout.stripe_bytes(kernel, frame.shape)
    fast, plain = np.zeros((2, kernel.stripes, 3 * size), np.uint8)
    packing.pack_frame(kernel, frame, list(fast), 1)
    layout.pack_frame(kernel, frame, list(plain), 1)
    np.testing.assert_array_equal(fast, plain)


@pytest.mark.parametrize("threads", [1, 3])
def test_only_frames_that_need_it_are_conditioned(threads):
    backend, frames = on_card(threads=threads), spotted(6)
    backend.condition = Mock(wraps=backend.condition)
    frames[1] = Exposure(frames[1].pixels, frames[1].pixels == 7)
    frames[4].pixels[20, 20] = 65535
    check_search(backend, frames, search_for(frames))
    assert backend.condition.call_count == 1
    check_search(backend, frames, Search("adaptive", 30, 700))  # here 65535 is no flag, and must be clipped
    assert backend.condition.call_count == 1 + 2


def test_every_unit_has_two_runs_outstanding(monkeypatch):
    monkeypatch.setattr(driver, "RUN_PIXELS", 1)
    backend, queued, wait = on_card(ADAPTIVE, copies=3), [], SimulatedRun.wait

    def watched(run, clocks):
        queued.append([len(unit.queue) for unit in backend.runtime.units])
        wait(run, clocks)

    monkeypatch.setattr(SimulatedRun, "wait", watched)
    frames = spotted(9)
    check_search(backend, frames, search_for(frames))
    assert queued[:4] == [[2, 2, 2]] * 4


def test_units_of_different_lanes_share_a_batch():
    frames = spotted(4)
    check_search(on_card(PAPER, KeypointKernel("paper", 16, 4), NARROW), frames, search_for(frames, "paper"))


def test_buffers_and_the_background_stay_on_the_card(monkeypatch):
    backend, frames = on_card(), spotted(4)
    search, plane = search_for(frames), 4 * layout.stripe_bytes(ADAPTIVE, frames[0].pixels.shape)
    check_search(backend, frames, search)
    for background, planes in (search.background * 9, 4 + 2), (None, 4), (search.background, 4):
        if background is search.background:
            monkeypatch.setattr(SimulatedUnit, "allocate", None)
        before = backend.counters()["bytes_sent"]
        check_search(backend, frames, replace(search, background=background))
        assert backend.counters()["bytes_sent"] - before == planes * plane


def test_work_is_split_to_fit_small_banks():
    backend, frames = on_card(bank_size=16384), spotted(10)
    check_search(backend, frames, search_for(frames))
    assert backend.counters()["runs"] == 5
    check_median(backend, 16)
    assert backend.counters()["runs"] == 5 + 9
    large = spotted(1, (200, 150))
    with pytest.raises(DeviceError, match="does not fit"):
        backend.search(large, search_for(large), 10)
    check_search(backend, frames, search_for(frames))


@pytest.mark.parametrize("name", ["hls-sim", "rtl-sim"])
def test_a_deep_median_gets_a_deep_kernel_and_only_used_kernels_are_built(name):
    backend = open_fpga(name, DeviceOptions())
    for built, depth in enumerate([32, 33], 1):
        check_median(backend, depth, (9, 37))
        assert backend.runtime.library.cache_info().currsize == built
    assert ("cycles" in backend.counters()) == (name == "rtl-sim")


def test_an_8_bit_kernel_takes_only_levels_that_fit():
    backend, frames = on_card(NARROW), spotted(3, top=200)
    search = search_for(frames, "paper")
    search.background[::7, ::5] = 65535
    check_search(backend, [Exposure(frame.pixels, frame.pixels == 7) for frame in frames], search)
    full = [Exposure(np.minimum(frame.pixels, 255).astype(np.uint8)) for frame in spotted(3)]
    check_search(backend, full, search)
    check_search(backend, full, Search("paper", 30, conditioning=Conditioning(ceiling=65535)))
    for bright, background in (spotted(1), None), (frames, search.background | 256):
        with pytest.raises(DeviceError, match="8-bit kernel cannot take"):
            backend.search(bright, replace(search, background=background), 100)


def test_an_8_bit_median():
    check_median(on_card(MedianKernel(5, 8, 64)), 2, top=255)


def test_a_missing_kernel_is_refused():
    backend, frames = open_fpga("hls-sim", DeviceOptions(kernels=(PAPER.name,))), spotted(1)
    assert (backend.rules, backend.max_depth) == (("paper",), 0)
    with pytest.raises(DeviceError, match="no kernel for the adaptive rule"):
        backend.search(frames, search_for(frames), 10)
    with pytest.raises(DeviceError, match="no kernel for a median of 1"):
        backend.median([frames[0].pixels])
    with pytest.raises(InputError, match="no kernel of this version"):
        open_fpga("hls-sim", DeviceOptions(kernels=("mpfast2_paper_b16_l64",)))


@pytest.mark.parametrize("work", ["search", "median"])
@pytest.mark.parametrize("fault", VISIBLE)
def test_a_visible_fault_is_an_error_and_ends_the_use_of_the_card(fault, work):
    backend, frames = on_card(), spotted(4)

    def call():
        return check_median(backend, 5) if work == "median" else check_search(backend, frames, search_for(frames))

    backend.runtime.fault = Fault.parse(f"{fault}@{backend.runtime.started + 3}")
    call()
    with pytest.raises(DeviceError, match=VISIBLE[fault]):
        call()
    with pytest.raises(DeviceError, match="earlier failure"):
        call()


def test_a_silent_fault_is_wrong_but_plausible(monkeypatch):
    monkeypatch.setenv("MPFAST_SIM_FAULT", "silent@1+")
    backend, frames = open_fpga("hls-sim", DeviceOptions()), spotted(4)
    found, right = (listed(each.search(frames, search_for(frames), 500)) for each in (backend, REFERENCE))
    assert found == [*right[:2], (0, []), (0, [])] != right
    with pytest.raises(AssertionError):
        check_median(backend, 5)
    monkeypatch.setenv("MPFAST_SIM_FAULT", "silent")
    with pytest.raises(InputError, match="KIND@RUN"):
        open_fpga("hls-sim", DeviceOptions())


@pytest.mark.parametrize(
    ("buffer", "word", "value", "message"),
    [
        ("status", 1, Flag.WRITTEN | Flag.BUS_ERROR, "BUS_ERROR"),
        ("status", 1, Flag.WRITTEN | Flag.OVERFLOW, "OVERFLOW"),
        ("status", 0, 501, "count 501"),
        ("records", 1, 0, "raster order"),
        ("records", 0, 150 << 16, "outside the frame"),
    ],
)
def test_an_impossible_result_is_refused(monkeypatch, buffer, word, value, message):
    execute, frames = SimulatedRun.execute, spotted(1)

    def spoiling(run, clocks):
        execute(run, clocks)
        run.launch.buffers[buffer].view("<u4")[word] = value

    monkeypatch.setattr(SimulatedRun, "execute", spoiling)
    with pytest.raises(DeviceError, match=message):
        on_card().search(frames, search_for(frames), 500)


def test_a_kernel_that_overruns_its_time_is_given_up(monkeypatch):
    monkeypatch.setattr(driver, "SPARE_CLOCKS", 10 - 4 * 32 * (1 + 16))
    with pytest.raises(DeviceError, match="not done after 10 clocks"):
        open_fpga("rtl-sim", DeviceOptions()).median([np.zeros((32, 64), np.uint16)])


def test_the_simulated_card_is_strict():
    first, second = SimulatedCard(hls.library, [MEDIAN], bank_size=8192).units
    buffers = {name: first.allocate(name, 4096) for name in first.banks}
    with pytest.raises(MemoryError):
        first.allocate("pixels", 4097)
    with pytest.raises(ValueError, match="not connected"):
        second.start(buffers, {"words": 1, "depth": 1})

    def median(send, wait, fetch):
        buffers["pixels"].host[:] += 1
        if send:
            buffers["pixels"].to_card(64)
        run = first.start(buffers, {"words": 1, "depth": 1})
        if wait:
            run.wait(1000)
        if fetch:
            buffers["medians"].from_card(64)
        return buffers["medians"].host[0]

    steps = (1, 1, 1), (0, 1, 1), (1, 1, 0), (1, 0, 1), (1, 1, 1)
    assert [median(*step) for step in steps] == [1, 1, 1, 3, 5]
