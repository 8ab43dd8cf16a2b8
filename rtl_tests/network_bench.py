"""The network front end, with small modules, against `PacketRing`."""

import logging
import random
from collections import deque

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiStreamBus, AxiStreamFrame, AxiStreamSink, AxiStreamSource
from icarus import pauses
from packet_cases import (
    CASES,
    FRAME_BITS,
    SMALL,
    TICK,
    TIME_OUT,
    Outcome,
    Traffic,
    ascending,
    chaotic,
    check_survivors,
    spoilt_in_every_way,
)

from mpfast.fpga.network import BUFFERED_PACKETS, RING_STRIPES, UNLOGGED_MODULES
from mpfast.jungfrau.packets import Fate

WORD = 32  # bytes of a stripe
SLOT = SMALL.shape[0] * SMALL.shape[1] * 2 // RING_STRIPES
ADDRESSES = [(n + 1 << 32) - 4096 for n in range(RING_STRIPES)]  # each ring crosses a 4 GB boundary
FRAMES_IN_A_JAM = 2 * UNLOGGED_MODULES
bench_test = cocotb.test(timeout_time=40, timeout_unit="us")


class Stripe:
    """One port's memory. A write shows only once it is answered, and a word is read as soon as it is asked for."""

    def __init__(self, number, size, stalls):
        self.number, self.words = number, {}
        self.inside = range(ADDRESSES[number], ADDRESSES[number] + size)
        self.addresses, self.data, self.reads = deque(), deque(), deque()
        self.paused = {channel: pauses(stalls, 40 if channel == "b" else 8) for channel in ("aw", "w", "b", "ar", "r")}
        self.driven = dict.fromkeys(("awready", "wready", "bvalid", "bresp", "arready", "rvalid", "rdata", "rresp"), 0)

    def clock(self, dut, frozen, failing):
        """The channels in `frozen` do nothing."""

        def value(name, bits=1):
            text = str(getattr(dut, f"ring_{name}").value)
            return int(text[len(text) - bits * (self.number + 1) :][:bits], 2)

        def burst(channel):
            first = value(f"{channel}addr", 64)
            words = range(first, first + WORD * (value(f"{channel}len", 8) + 1), WORD)
            assert words[0] in self.inside
            assert words[-1] in self.inside
            assert words[0] >> 12 == words[-1] >> 12
            return words

        def runs(channel):
            return not next(self.paused[channel]) and channel not in frozen

        driven = self.driven
        if driven["awready"] and value("awvalid"):
            self.addresses.append(burst("aw"))
        if driven["wready"] and value("wvalid"):
            self.data.append((value("wdata", 8 * WORD), value("wlast")))
        if driven["bvalid"]:
            words = self.addresses.popleft()
            for address in words:
                self.words[address], last = self.data.popleft()
                assert last == (address == words[-1])
        if driven["arready"] and value("arvalid"):
            self.reads += [self.words.get(address) for address in burst("ar")]
        if driven["rvalid"]:
            assert value("rready")
            self.reads.popleft()

        driven |= {f"{channel}ready": runs(channel) for channel in ("aw", "w", "ar")}
        driven["bvalid"] = runs("b") and bool(self.addresses) and len(self.data) >= len(self.addresses[0])
        driven["rvalid"] = runs("r") and bool(self.reads)
        driven["bresp"] = 2 * (failing == "write")
        if self.reads:  # memory that was never written fails its check bits
            driven |= {"rdata": self.reads[0] or 0, "rresp": 2 * (failing == "read" or self.reads[0] is None)}


class Bench:
    def __init__(self, dut, traffic, stalls=0.0):
        self.dut, self.traffic, self.frozen, self.failing = dut, traffic, (), {}
        self.sent, self.closed, self.only_stripe = 0, [], None
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)
        dut.rst.value, dut.tick.value, dut.frame_bits.value = 1, 0, FRAME_BITS
        dut.modules.value, dut.two_interfaces.value = traffic.modules, traffic.interfaces - 1
        dut.addresses.value = sum(address << 64 * n for n, address in enumerate(ADDRESSES))
        Clock(dut.clk, 4, "ns").start(start_high=False)
        self.source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis"), dut.clk, dut.rst)
        self.descriptors = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_module"), dut.clk, dut.rst)
        self.orders = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_module"), dut.clk, dut.rst)
        self.pixels = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis"), dut.clk, dut.rst)
        if stalls:
            for end in self.source, self.descriptors, self.orders, self.pixels:
                end.set_pause_generator(pauses(stalls))
        self.stripes = [Stripe(n, SLOT * traffic.modules << FRAME_BITS, stalls) for n in range(RING_STRIPES)]

    async def start(self):
        await ClockCycles(self.dut.clk, 3)
        self.dut.rst.value = 0
        cocotb.start_soon(self.serve_memory())
        cocotb.start_soon(self.order_each_module())

    async def order_each_module(self):
        while True:
            self.closed.append(bytes((await self.descriptors.recv()).tdata))
            self.orders.send_nowait(self.closed[-1])

    async def serve_memory(self):
        before = {}
        while True:
            for name in self.stripes[0].driven:
                signal = getattr(self.dut, f"ring_{name}")
                now = sum(stripe.driven[name] << len(signal) // RING_STRIPES * stripe.number for stripe in self.stripes)
                if now != before.get(name):
                    signal.value = before[name] = now
            await RisingEdge(self.dut.clk)
            assert self.dut.s_axis_tready.value
            for stripe in self.stripes:
                frozen = self.frozen if self.only_stripe in (None, stripe.number) else ()
                stripe.clock(self.dut, frozen, self.failing.get(stripe.number))

    def numbers(self, name, dtype):
        signal = getattr(self.dut, name)
        return np.frombuffer(int(signal.value).to_bytes(len(signal) // 8, "little"), dtype).tolist()

    async def settle(self):
        """Until each packet has its fate."""
        await self.source.wait()
        await ClockCycles(self.dut.clk, 4)
        while sum(self.numbers("counts", "<u8")) < self.sent:
            await ClockCycles(self.dut.clk, 4)

    async def send(self, events, run=BUFFERED_PACKETS // 2):
        """Packets go back to back, `run` at a time: such short ones come faster than the ring can place them."""
        for number, event in enumerate(events, 1):
            if event is TICK:
                await self.settle()
                self.dut.tick.value = 1
                await RisingEdge(self.dut.clk)
                self.dut.tick.value = 0
                await ClockCycles(self.dut.clk, 30)
            else:
                self.source.send_nowait(AxiStreamFrame(event.payload, tdest=event.socket))
                self.sent += 1
                if run and number % run == 0:
                    await self.settle()

    async def outcome(self):
        """Every frame that has opened must close."""
        await self.settle()
        calm = 0
        while calm < 16:
            await RisingEdge(self.dut.clk)
            calm = calm + 1 if self.dut.quiet.value else 0
        modules = [(descriptor, bytes((await self.pixels.recv()).tdata)) for descriptor in self.closed]
        assert self.pixels.empty()
        return Outcome(modules, self.numbers("counts", "<u8"))

    async def check(self):
        await self.start()
        await self.send(self.traffic.events)
        assert await self.outcome() == self.traffic.outcome()


@bench_test
@cocotb.parametrize(name=[cocotb.Param(name, name) for name in CASES])
async def case(dut, name):
    await Bench(dut, CASES[name](SMALL)).check()
    assert not dut.bus_error.value


@bench_test
async def stalled_memory_and_streams(dut):
    await Bench(dut, chaotic(SMALL, 1), stalls=0.4).check()
    assert not dut.bus_error.value


@bench_test
@cocotb.parametrize(stripe=[None, *range(RING_STRIPES)])
async def stopped_memory_drops_whole_packets(dut, stripe):
    """Either all stripes stop, or only one."""
    traffic = Traffic(SMALL, modules=2)
    traffic.send(*(traffic.frame(frame, module) for frame in range(5) for module in range(2)), TIME_OUT)
    spoilt = spoilt_in_every_way(traffic.events[0])
    traffic.events[BUFFERED_PACKETS + 2 : BUFFERED_PACKETS + 2] = spoilt  # they find no room either
    bench = Bench(dut, traffic)
    bench.frozen, bench.only_stripe = ("aw", "w", "b", "ar", "r"), stripe
    await bench.start()
    sending = cocotb.start_soon(bench.send(traffic.events, run=None))
    await ClockCycles(dut.clk, 300 + random.randrange(9))
    bench.frozen = ()
    await sending
    check_survivors(traffic, await bench.outcome(), len(spoilt))


@bench_test
async def late_answers_hold_a_module_back(dut):
    bench = Bench(dut, ascending(SMALL))
    bench.frozen = ("b",)
    checking = cocotb.start_soon(bench.check())
    await ClockCycles(dut.clk, 400)
    assert not bench.closed
    bench.frozen = ()
    await checking


@bench_test
async def stopped_output_holds_the_ring_back(dut):
    traffic = Traffic(SMALL)
    traffic.send(*(traffic.frame(frame)[:1] for frame in range(FRAMES_IN_A_JAM)), TIME_OUT)
    bench = Bench(dut, traffic)
    bench.descriptors.pause = True
    await bench.start()
    for packet in traffic.events[: -len(TIME_OUT)]:
        await bench.send([packet], run=None)
        await ClockCycles(dut.clk, 16)
    # The host counts on this, to know which slots may have been taken again.
    assert bench.numbers("counts", "<u8")[Fate.USED] < UNLOGGED_MODULES
    bench.descriptors.pause = False
    await bench.settle()
    await ClockCycles(dut.clk, 200)
    await bench.send(TIME_OUT)
    check_survivors(traffic, await bench.outcome())


@bench_test
@cocotb.parametrize(failing=["read", "write"], stripe=range(RING_STRIPES))
async def bus_error(dut, failing, stripe):
    traffic = Traffic(SMALL)
    bench = Bench(dut, traffic.send(traffic.frame(1)))
    bench.failing = {stripe: failing}
    await bench.check()
    assert dut.bus_error.value
