"""The median unit's stream core against the reference."""

import logging

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotb.utils import get_sim_time
from cocotbext.axi import AxiStreamBus, AxiStreamSink, AxiStreamSource
from icarus import pauses

from mpfast.backends.reference import ReferenceBackend

PERIOD = 4  # ns
bench_test = cocotb.test(timeout_time=1, timeout_unit="ms")


class Bench:
    def __init__(self, dut):
        self.dut, self.rng = dut, np.random.default_rng(0)
        self.lanes, self.max_depth = int(dut.LANES.value), int(dut.MAX_DEPTH.value)
        self.pixel = np.dtype(f"<u{int(dut.BITS.value) // 8}")
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)
        dut.rst.value = 1
        Clock(dut.clk, PERIOD, "ns").start(start_high=False)
        self.source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis"), dut.clk, dut.rst)
        self.sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis"), dut.clk, dut.rst)

    async def reset(self, depth):
        self.dut.rst.value, self.dut.depth.value = 1, depth
        await ClockCycles(self.dut.clk, 2)
        self.dut.rst.value = 0

    def stack(self, depth, words):
        """Pixels that are, in turn, random, tied, extreme, rising and falling."""
        top = np.iinfo(self.pixel).max
        stack = self.rng.integers(0, top + 1, (depth, words * self.lanes))
        stack[:, 1::5] %= 3
        stack[:, 2::5] = self.rng.choice([0, 1, top // 2, top // 2 + 1, top - 1, top], stack[:, 2::5].shape)
        stack[:, 3::5].sort(axis=0)
        stack[::-1, 4::5].sort(axis=0)
        return stack.astype(self.pixel).reshape(depth, words, self.lanes)

    async def check(self, *stacks):
        for stack in stacks:
            await self.source.send(stack.swapaxes(0, 1).tobytes())
        for stack in stacks:
            assert (await self.sink.recv()).tdata == ReferenceBackend().median(stack).tobytes()


@bench_test
async def every_depth(dut):
    bench = Bench(dut)
    for depth in range(1, bench.max_depth + 1) if bench.max_depth <= 128 else (1, 128, 129, 254, 255):
        await bench.reset(depth)
        await bench.check(bench.stack(depth, 5 if depth <= 32 else 2))


@bench_test
@cocotb.parametrize(idle=[0, 0.5], back_pressure=[0.3, 0.9])
async def idle_and_back_pressure(dut, idle, back_pressure):
    bench = Bench(dut)
    bench.source.set_pause_generator(pauses(idle))
    bench.sink.set_pause_generator(pauses(back_pressure, 20))
    for depth in 1, 2, 5:
        await bench.reset(depth)
        await bench.check(bench.stack(depth, 30), bench.stack(depth, 1), bench.stack(depth, 7))


@bench_test
async def takes_a_word_every_clock(dut):
    bench = Bench(dut)
    for depth in 1, 4:
        await bench.reset(depth)
        began = get_sim_time("ns")
        await bench.check(bench.stack(depth, 60))
        assert (get_sim_time("ns") - began) / PERIOD <= 60 * depth + 8


@bench_test
async def reset_in_mid_stack(dut):
    bench = Bench(dut)
    await bench.reset(5)
    bench.sink.pause = True
    await bench.source.send(np.zeros((5, 20, bench.lanes), bench.pixel).tobytes())
    await ClockCycles(dut.clk, 23)
    await bench.reset(3)
    bench.sink.pause = False
    await bench.check(bench.stack(3, 5))
