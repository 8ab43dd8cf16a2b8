"""What surrounds a whole kernel in a bench: its clock, a host on the control port and a memory behind each master."""

import logging
from collections import Counter

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, FallingEdge, RisingEdge
from cocotbext.axi import AxiLiteBus, AxiLiteMaster, AxiReadBus, AxiSlaveRead, AxiSlaveWrite, AxiWriteBus
from cocotbext.axi.axi_channels import AxiARBus, AxiAWBus, AxiBBus, AxiRBus, AxiWBus
from icarus import pauses

from mpfast.fpga.interface import ALIGNMENT, CONTROL, Control, bus, directions


# Vitis makes AxLOCK two bits wide, which cocotbext-axi rejects, so it is left unbound.
class ReadRequests(AxiARBus):
    _optional_signals = ()


class WriteRequests(AxiAWBus):
    _optional_signals = ()


class Memory:
    """Holds a launch's buffers. Every other byte is a guard: touching it is noted, and fails on the bus."""

    def __init__(self):
        self.buffers, self.strays, self.faults = {}, [], set()
        self.written = []  # addresses, in order

    def _find(self, address, size):
        if any(address <= fault < address + size for fault in self.faults):
            raise OSError("a planted bus error")
        for base, buffer in self.buffers.items():
            if base <= address and address + size <= base + buffer.size:
                return buffer[address - base :][:size]
        self.strays.append(address)
        raise IndexError(address)

    async def read(self, address, size):
        return self._find(address, size).tobytes()

    async def write(self, address, data):
        self._find(address, len(data))[:] = list(data)
        self.written.append(address)


class Card:
    def __init__(self, dut, kernel, from_vitis=False):
        self.dut, self.kernel, self.memory = dut, kernel, Memory()
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)
        dut.ap_rst_n.value = 0
        Clock(dut.ap_clk, 4, "ns").start(start_high=False)
        timing = {"clock": dut.ap_clk, "reset": dut.ap_rst_n, "reset_active_level": False}
        self.host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi_control"), **timing)
        self.read_channels, self.write_channels, self.longest_bursts = [], [], Counter()
        for port in kernel.ports:
            prefix, ways = bus(port.name), directions(port.name)
            for name in "AWREADY", "WREADY", "BVALID", "ARREADY", "RVALID":  # a way that is not used stays so
                getattr(dut, f"{prefix}_{name}").value = 0
            if "write" in ways:
                wires = AxiWriteBus(WriteRequests(dut, prefix), AxiWBus(dut, prefix), AxiBBus(dut, prefix))
                slave = AxiSlaveWrite(wires, target=self.memory, **timing)
                self.write_channels += [slave.aw_channel, slave.w_channel, slave.b_channel]
                cocotb.start_soon(self.note_bursts(port.name, wires.aw.awvalid, wires.aw.awlen))
            if "read" in ways:
                wires = AxiReadBus(ReadRequests(dut, prefix), AxiRBus(dut, prefix))
                slave = AxiSlaveRead(wires, target=self.memory, **timing)
                self.read_channels += [slave.ar_channel, slave.r_channel]
                cocotb.start_soon(self.note_bursts(port.name, wires.ar.arvalid, wires.ar.arlen))
                if not from_vitis:  # whose adapters may make the bus wait
                    cocotb.start_soon(self.expect_room(wires.r))

    async def note_bursts(self, port, valid, length):
        while True:
            await RisingEdge(valid)
            await RisingEdge(self.dut.ap_clk)
            self.longest_bursts[port] = max(self.longest_bursts[port], int(length.value) + 1)

    async def expect_room(self, reads):
        """RREADY is high whenever RVALID is. Only its falling wakes this, which keeps the bench quick."""
        while True:
            await FallingEdge(reads.rready)
            await RisingEdge(self.dut.ap_clk)
            while reads.rready.value == 0:
                assert reads.rvalid.value == 0, "a read was asked for without room for it"
                await RisingEdge(self.dut.ap_clk)

    async def reset(self):
        self.dut.ap_rst_n.value = 0
        await ClockCycles(self.dut.ap_clk, 16)
        self.dut.ap_rst_n.value = 1
        await ClockCycles(self.dut.ap_clk, 2)

    def stall_at_random(self, share):
        writes, reads = self.host.write_if, self.host.read_if
        control = writes.aw_channel, writes.w_channel, writes.b_channel, reads.ar_channel, reads.r_channel
        for channel in *self.read_channels, *self.write_channels, *control:
            channel.set_pause_generator(pauses(share))

    async def load(self, launch, alignment=ALIGNMENT):
        """Each buffer starts a little before a 4 KB boundary, and a 4 GB one, by its own distance."""
        self.addresses = {name: (n << 40) - n * alignment for n, name in enumerate(reversed(launch.buffers), 1)}
        self.memory.buffers = {self.addresses[name]: buffer for name, buffer in launch.buffers.items()}
        self.memory.written.clear()
        for name, offset, port in self.kernel.arguments:
            await self.host.write(offset, (self.addresses | launch.scalars)[name].to_bytes(8 if port else 4, "little"))

    async def start(self):
        await self.host.write_dword(CONTROL, Control.START)

    async def control(self):
        return Control(await self.host.read_dword(CONTROL) & sum(Control))

    async def finish(self):
        while Control.DONE not in await self.control():
            await ClockCycles(self.dut.ap_clk, 20)
        assert self.memory.strays == []

    async def run(self, launch):
        await self.load(launch)
        await self.start()
        await self.finish()
