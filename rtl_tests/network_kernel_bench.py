"""How the whole network kernel starts, reports and ends, under stalls, bus errors and reset.

Icarus is too slow to scan a module, so the tests in tests/network do that, on a memory that never fails.
"""

import cocotb
import numpy as np
from card import Card
from cocotb.triggers import ClockCycles, ValueChange
from cocotbext.axi import AxiStreamBus, AxiStreamFrame, AxiStreamSource
from packet_cases import FRAME_BITS, TIME_OUT, Traffic

from mpfast.fpga.interface import PACKET_PORT, RING_STRIPES, Control, Flag, NetworkKernel
from mpfast.fpga.launch import Launch
from mpfast.fpga.network import COMMAND, LOG_ENTRY, LOGGED_MODULES, ORDER_WORDS, QUEUED_ORDERS, QUEUES_ORDERS, STATE
from mpfast.fpga.runtimes.interface import PAGE
from mpfast.jungfrau.packets import JUNGFRAU_MODULE

KERNEL = NetworkKernel("paper")
WORD = LOG_ENTRY.itemsize
SLOT = 2 * np.prod(JUNGFRAU_MODULE.shape) // RING_STRIPES  # bytes of each stripe
SOUND = int(Flag.WRITTEN) | QUEUES_ORDERS
bench_test = cocotb.test(timeout_time=100, timeout_unit="us")


class Host:
    def __init__(self, dut):
        self.dut, self.card = dut, Card(dut, KERNEL)
        self.port = AxiStreamSource(AxiStreamBus.from_prefix(dut, PACKET_PORT), dut.ap_clk, dut.ap_rst_n, False)

    async def reset(self):
        await self.card.reset()
        front_end = self.dut.i_network_kernel.i_front_end
        for setting in front_end.modules, front_end.two_interfaces, front_end.frame_bits, front_end.addresses:
            cocotb.start_soon(self.expect_reset(setting, front_end.rst))

    async def expect_reset(self, setting, reset):
        while True:
            await ValueChange(setting)
            assert reset.value == 1, "the front end's settings may change only in reset"

    async def load(self, modules=1, two_interfaces=0, frame_bits=FRAME_BITS):
        """The buffers that only a scan needs are empty, so that any use of them is stray."""
        sizes = {name: 0 for name, _, port in KERNEL.arguments if port}
        sizes |= {f"ring{n}": 2 * SLOT << FRAME_BITS for n in range(RING_STRIPES)}
        sizes |= {"commands": QUEUED_ORDERS * ORDER_WORDS * WORD, "reports": (1 + LOGGED_MODULES) * WORD}
        buffers = {name: np.zeros(size, np.uint8) for name, size in sizes.items()}
        self.command = buffers["commands"][: COMMAND.itemsize].view(COMMAND)[0]
        self.command["running"] = self.command["listening"] = 1
        self.state, self.log = buffers["reports"][:WORD].view(STATE)[0], buffers["reports"][WORD:].view(LOG_ENTRY)
        scalars = {"modules": modules, "two_interfaces": two_interfaces, "frame_bits": frame_bits}
        await self.card.load(Launch(buffers, scalars), PAGE)

    async def until(self, has_happened):
        while not has_happened():
            await ClockCycles(self.dut.ap_clk, 2)  # sooner than the next state can be written

    async def start(self):
        await self.card.start()
        await self.until(lambda: self.state["flags"])

    async def send(self, packets):
        for socket, payload in packets:
            await self.port.send(AxiStreamFrame(payload, tdest=socket))
        await self.port.wait()

    async def end(self):
        """Returns the last flags."""
        self.command["running"] = 0
        await self.card.finish()
        return self.state["flags"]

    async def check_a_run(self, modules=1, interfaces=1, logged_before=0):
        """Each module gets one packet, and its frame is closed when the host shuts the input."""
        traffic = Traffic(JUNGFRAU_MODULE, modules, interfaces)
        traffic.send(traffic.frame(3, module)[-1] for module in range(modules))
        await self.load(modules, interfaces - 1)
        await self.start()
        if logged_before:  # it would take millions of clocks to get there
            self.dut.i_network_kernel.i_reports.closed_q.value = logged_before
        await self.send(traffic.packets)
        assert not self.state["drained"]
        self.command["listening"] = 0
        await self.until(lambda: self.state["drained"])
        right = traffic.send(TIME_OUT).outcome()
        assert self.state["counts"].tolist() == right.counts
        assert self.state["closed"] == (logged_before + modules) % 2**32
        logged = [self.log["descriptor"][(logged_before + n) % LOGGED_MODULES].tobytes() for n in range(modules)]
        assert sorted(logged) == sorted(descriptor for descriptor, _ in right.modules)
        assert await self.end() == SOUND


async def new_host(dut):
    host = Host(dut)
    await host.reset()
    return host


@bench_test
async def runs_of_different_settings_under_stalls(dut):
    host = await new_host(dut)
    host.card.stall_at_random(0.4)
    await host.check_a_run(2, 2)
    await host.check_a_run()


@bench_test
async def the_log_and_its_count_start_over(dut):
    host = await new_host(dut)
    await host.check_a_run(2, logged_before=2**32 - 1)


@bench_test
async def the_counts_are_final_once_drained(dut):
    """Packets of one beat come on every clock, so some are on their way whenever the input is shut."""
    host = await new_host(dut)
    host.card.stall_at_random(0.2)
    for _ in range(4):
        await host.load()
        await host.start()
        sending = cocotb.start_soon(host.send([(0, b"short")] * 80))
        await host.until(lambda: host.state["counts"].any())
        host.command["listening"] = 0
        await host.until(lambda: host.state["drained"])
        counts = host.state["counts"].tolist()
        await sending
        await host.end()
        assert host.state["counts"].tolist() == counts


@bench_test
async def bus_errors(dut):
    """A command or an order that cannot be read ends the run. A write that fails is only flagged."""
    host = await new_host(dut)
    first_order = (1 + ORDER_WORDS) * WORD
    for name, offset in ("commands", 0), ("commands", first_order), ("reports", WORD), ("ring0", 0):
        await host.load()
        host.card.memory.faults = {host.card.addresses[name] + offset}
        host.command["orders"] = offset == first_order
        await host.start()
        if name != "commands":
            await host.send(Traffic(JUNGFRAU_MODULE).frame(1)[:1])
            host.command["running"] = 0
        await host.card.finish()
        assert (host.state["flags"], host.state["finished"]) == (SOUND | Flag.BUS_ERROR, 0), (name, offset)
    host.card.memory.faults = set()
    await host.check_a_run()


@bench_test
async def illegal_settings_with_legal_low_bits(dut):
    host = await new_host(dut)
    for name, legal, first_bit in ("modules", 1, 4), ("two_interfaces", 0, 1), ("frame_bits", FRAME_BITS, 4):
        for bit in first_bit, 31:
            await host.load(**{name: legal | 1 << bit})
            await host.card.start()
            await host.card.finish()
            assert host.state["flags"] == SOUND | Flag.ILLEGAL, (name, bit)


@bench_test
async def reset_in_mid_run(dut):
    host = await new_host(dut)
    await host.load()
    await host.start()
    await host.send(Traffic(JUNGFRAU_MODULE).frame(1)[:1])
    await ClockCycles(dut.ap_clk, 30)  # its write is under way
    await host.card.reset()
    assert await host.card.control() == Control.IDLE
    await host.check_a_run()
