"""The scan core's five streams against the reference: conversion, key points, patches and thumbnail."""

import logging
from dataclasses import replace
from itertools import chain, repeat
from typing import NamedTuple

import cocotb
import keypoints_stream
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiStreamBus, AxiStreamSink, AxiStreamSource
from cocotbext.axi.stream import define_stream
from icarus import pauses
from raw_frames import plant_limits

from mpfast.backends import reference
from mpfast.backends.arithmetic import (
    DIFFERENCE_BIAS,
    ERROR_CODES,
    INVALID,
    MAX_THUMBNAIL_SHIFT,
    SATURATED_CODE,
    TILE_ROWS,
)
from mpfast.backends.interface import Conversion, Search, gather
from mpfast.fpga import layout
from mpfast.fpga.interface import SCAN_LANES, SCAN_PLANES, Flag

SETTINGS = [*keypoints_stream.SETTINGS, "use_background", "raw", "thumbnail_shift"]
ConfigBus, Config, ConfigSource, _, _ = define_stream("Scan", ["tvalid", "tready", *SETTINGS], valid_signal="tvalid")
bench_test = cocotb.test(timeout_time=100, timeout_unit="us")


class Frame(NamedTuple):
    planes: np.ndarray  # with noise in the spare lanes, and in the planes that are not used
    settings: dict


class Bench:
    def __init__(self, dut):
        self.dut, self.rng = dut, np.random.default_rng(0)
        self.rule = "adaptive" if int(dut.ADAPTIVE.value) else "paper"
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)
        dut.rst.value = 1
        Clock(dut.clk, keypoints_stream.PERIOD, "ns").start(start_high=False)
        self.config = ConfigSource(ConfigBus.from_prefix(dut, "s_config"), dut.clk, dut.rst)
        self.source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis"), dut.clk, dut.rst, byte_lanes=1)
        self.records, self.patches, self.thumbnail = self.sinks = [
            AxiStreamSink(AxiStreamBus.from_prefix(dut, f"m_{name}"), dut.clk, dut.rst, byte_lanes=1)
            for name in ("records", "patches", "thumbnail")
        ]

    async def reset(self):
        """For a single clock."""
        self.dut.rst.value = 1
        await ClockCycles(self.dut.clk, 1)
        for stream in self.config, self.source, *self.sinks:
            stream.clear()
        self.dut.rst.value = 0
        return self

    def frame(self, height, width, **settings):
        planes = self.rng.integers(0, 1 << 16, (SCAN_PLANES, height, width + -width % SCAN_LANES), np.uint16)
        planes[1:] >>= self.rng.integers(0, 8, planes[1:].shape, np.uint16)
        odd = self.rng.random(planes.shape) < 0.03
        planes[odd] = self.rng.choice([0, SATURATED_CODE, *ERROR_CODES], odd.sum())
        if settings.get("raw", 1):
            plant_limits(self.rng, planes[0], planes[2:5], planes[5:])
        usual = {"width": width, "height": height, "threshold": 1, "margin": 0, "max_valid": INVALID - 1}
        usual |= {"capacity": 12, "use_background": 1, "raw": 1, "thumbnail_shift": 3}
        return Frame(planes, usual | settings)

    def send(self, frame):
        self.config.send_nowait(Config(**frame.settings))
        beats = np.hstack(frame.planes.reshape(SCAN_PLANES, -1, SCAN_LANES))
        self.source.send_nowait([int.from_bytes(beat.tobytes(), "little") for beat in beats])

    async def expect(self, frame):
        """Returns the records that were written."""
        settings, capacity = frame.settings, frame.settings["capacity"]
        pixels, background, *maps = frame.planes[..., : settings["width"]]
        levels = reference.convert(pixels, Conversion(maps[:3], maps[3:])) if settings["raw"] else pixels
        search = Search(self.rule, settings["threshold"], 0, background if settings["use_background"] else None)
        records = reference.kernel(levels, search, settings["max_valid"])

        listed = await self.records.recv(compact=False)
        assert listed.tdata == [*records[:capacity].copy().view("<u4").flat, len(records)], "records"
        assert listed.tuser[-1] == Flag.WRITTEN | Flag.OVERFLOW * (len(records) > capacity)
        for patch in gather(levels, records[:capacity]):
            assert as_bytes(self.patches.recv_nowait(), 32) == patch.tobytes(), "patches"

        (found,) = layout.unpack_thumbnails(as_bytes(await self.thumbnail.recv(), 16), levels.shape, 1)
        right = reference.thumbnail(
            levels, replace(search, thumbnail_shift=settings["thumbnail_shift"]), settings["max_valid"]
        )
        assert (found.cells.tolist(), found[1:]) == (right.cells.tolist(), right[1:]), "thumbnail"
        return records[:capacity]

    async def check(self, *frames):
        for frame in frames:
            self.send(frame)
        lists = [await self.expect(frame) for frame in frames]
        await ClockCycles(self.dut.clk, 30)
        assert all(sink.empty() and sink.idle() for sink in self.sinks)
        return lists


def as_bytes(transfers, size):
    return b"".join(word.to_bytes(size, "little") for word in transfers.tdata)


@bench_test
async def frames_of_mixed_settings_under_stalls(dut):
    bench = await Bench(dut).reset()
    for stream in bench.config, bench.source, *bench.sinks:
        stream.set_pause_generator(pauses(0.4))
    frames = [
        bench.frame(21 + n, 41 - n, raw=n % 2, use_background=n // 2, thumbnail_shift=n, max_valid=INVALID - 300 * n)
        for n in range(MAX_THUMBNAIL_SHIFT + 1)
    ]
    assert all(map(len, await bench.check(*frames)))


@bench_test
async def patches_at_every_edge(dut):
    bench = await Bench(dut).reset()
    frame = bench.frame(12, 66, raw=0, use_background=0, capacity=100)
    frame.planes[0] >>= 8
    places = [(row, column) for row, first in ((3, 3), (8, 6)) for column in range(first, 63, 7)]
    frame.planes[0][tuple(np.transpose(places))] = 50000
    (records,) = await bench.check(frame)
    assert set(places) <= set(map(tuple, records.tolist()))


@bench_test
async def levels_that_lack_one_bit_are_not_clipped(dut):
    """Each cell is flat, at 65,535 less one bit. With a background of 0, the bias brings it there."""
    bench = await Bench(dut).reset()
    frames = [bench.frame(4, 64, raw=0, use_background=used) for used in (0, 1)]
    for frame, bias in zip(frames, (0, DIFFERENCE_BIAS), strict=True):
        frame.planes[0], frame.planes[1] = np.repeat(INVALID - (1 << np.arange(16)) - bias, 4), 0
    await bench.check(*frames)


@bench_test
async def small_frames_and_overflow(dut):
    bench = await Bench(dut).reset()
    shapes = (1, 1), (3, 70), (4, 4), (2, 32), (1, 33), (19, 3), (8, 31), (9, 32)
    await bench.check(*(bench.frame(*shape) for shape in shapes), *(bench.frame(12, 30, capacity=n) for n in (0, 1)))


@bench_test
@cocotb.parametrize(output=["patches", "thumbnail"])
async def the_widest_frame_while_an_output_waits(dut, output):
    """Its queue fills, and then those before it."""
    bench = await Bench(dut).reset()
    getattr(bench, output).set_pause_generator(chain(repeat(True, 450), repeat(False)))
    frame = bench.frame(44, int(dut.MAX_WIDTH.value), raw=0, use_background=0, threshold=9000, capacity=100)
    frame.planes[0] >>= 8
    frame.planes[0, 3:40:9, 3::61] = 50000
    assert len((await bench.check(frame))[0]) == 25


@bench_test
async def the_trailer_waits_for_the_last_patch(dut):
    bench = await Bench(dut).reset()
    bench.patches.set_pause_generator(chain(repeat(True, 300), repeat(False)))
    frame = bench.frame(9, 9, raw=0, use_background=0, threshold=9000)
    frame.planes[0] >>= 8
    frame.planes[0, 4, 4] = 50000
    assert len((await bench.check(frame))[0]) == 1


@bench_test
async def the_roughness_of_the_largest_frame_fits(dut):
    """That frame would take hours to simulate, so the widths of the two sums are checked instead."""
    samples = 8192 * (1 << 16) // TILE_ROWS
    assert 1 << len(dut.i_thumbnail.count) > samples
    assert len(dut.i_thumbnail.total) >= len(dut.i_thumbnail.count) + len(dut.i_thumbnail.logarithm) // SCAN_LANES


@bench_test
async def reset_in_mid_frame(dut):
    bench = await Bench(dut).reset()
    for clocks in 9, 18, 45, 130:
        bench.send(bench.frame(10, 40))
        await ClockCycles(dut.clk, clocks)
        await bench.reset()
        await bench.check(bench.frame(8, 12, capacity=2))


@bench_test
async def a_row_of_cells_waits_without_holding_up_the_pixels(dut):
    bench = await Bench(dut).reset()
    frame = bench.frame(8, int(dut.MAX_WIDTH.value), raw=0, use_background=0, threshold=INVALID)
    bench.thumbnail.pause = True
    checking = cocotb.start_soon(bench.check(frame))
    await ClockCycles(dut.clk, frame.planes[0].size // SCAN_LANES + 10)
    assert bench.source.idle()
    bench.thumbnail.pause = False
    await checking
