"""A whole kernel, ours or the one that Vitis generates, against the reference. All families take the same tests."""

import os
from copy import deepcopy
from itertools import chain, repeat

import cocotb
import numpy as np
from card import Card
from cocotb.triggers import ClockCycles, RisingEdge, with_timeout

from mpfast.backends import reference
from mpfast.backends.interface import Conversion, Search, gather
from mpfast.fpga import interface, layout
from mpfast.fpga.interface import Control, Flag, KeypointKernel, ScanKernel, bus, kernel_named
from mpfast.fpga.launch import UNWRITTEN, median_launch, search_launch

KERNEL = kernel_named(os.environ["KERNEL"])
FROM_VITIS = os.environ["FROM_VITIS"] == "1"
SEARCHES = isinstance(KERNEL, KeypointKernel)
SCANS = isinstance(KERNEL, ScanKernel)
TOP = (1 << KERNEL.bits) - 1
PIXEL = f"<u{KERNEL.bits // 8}"
rng = np.random.default_rng(0)


def bench_test(skip=False):
    return cocotb.test(timeout_time=1, timeout_unit="ms", skip=skip)


def search(height, width, frames, capacity=200, use_background=True, most=30):
    """A launch on noise, with more noise in the padding, and the same launch as it must end.

    Its threshold and its margin are under `most`.
    """
    padded = height, -(-width // KERNEL.word_pixels) * KERNEL.word_pixels
    pixels = rng.integers(0, TOP + 1, (frames, *padded)).astype(PIXEL)
    background = rng.integers(0, TOP // 4, padded).astype(PIXEL) if use_background else None
    settings = KERNEL.rule, int(rng.integers(1, most)), int(rng.integers(0, min(most, 300)))
    max_valid = TOP - TOP // 50
    conversion = Conversion(*rng.integers(0, TOP + 1, (2, 3, *padded), np.uint16)) if SCANS and use_background else None
    launch = search_launch(KERNEL, pixels, Search(*settings, background), max_valid, capacity, conversion)
    launch.scalars["width"] = width
    expected = deepcopy(launch)
    cropped = Search(*settings, background[:, :width] if use_background else None)
    rooms = expected.buffers["records"].view("<u2").reshape(frames, capacity, 2)
    patches = []
    for number, frame in enumerate(pixels):
        levels = (reference.convert(frame, conversion) if conversion else frame)[:, :width]
        records = reference.kernel(levels, cropped, max_valid)
        if SCANS:
            patches += gather(levels, records[:capacity]).tobytes()
            expected.buffers["patches"][: len(patches)] = patches
            cells, *roughness = reference.thumbnail(levels, cropped, max_valid)
            cells = np.pad(cells, ((0, 0), (0, padded[1] // 4 - cells.shape[1])), constant_values=TOP)
            expected.buffers["thumbnails"].view(layout.thumbnail_type(padded))[number] = cells, *roughness
        rooms[number, : len(records)] = records[:capacity]
        expected.status[number] = len(records), Flag.WRITTEN | Flag.OVERFLOW * (len(records) > capacity)
    return launch, expected


def median(words, depth):
    stack = rng.integers(0, TOP + 1, (depth, words * KERNEL.lanes)).astype(PIXEL)
    launch = median_launch(KERNEL, stack)
    expected = deepcopy(launch)
    expected.medians(stack[0])[:] = reference.ReferenceBackend().median(stack)
    expected.status[0] = words, Flag.WRITTEN
    return launch, expected


def small(frames=1):
    return search(8, 10 + KERNEL.lanes, frames) if SEARCHES else median(20, 3)


def compare(launch, expected):
    assert launch.status.tolist() == expected.status.tolist()
    if FROM_VITIS and SEARCHES:  # it may pad an odd last record
        rooms = launch.buffers["records"].reshape(len(launch.status), launch.scalars["capacity"], 4)
        for room, count in zip(rooms, launch.status["count"], strict=True):
            room[count : count + count % 2] = UNWRITTEN
    for name, buffer in launch.buffers.items():
        np.testing.assert_array_equal(buffer, expected.buffers[name], name)


async def new_card(dut):
    card = Card(dut, KERNEL, FROM_VITIS)
    await card.reset()
    return card


async def check(card, launch, expected):
    await card.run(launch)
    compare(launch, expected)


@bench_test()
@cocotb.parametrize(stalls=[0, 0.4])
async def runs_of_different_sizes(dut, stalls):
    card = await new_card(dut)
    if stalls:
        card.stall_at_random(stalls)
    if SEARCHES:
        wide = search(17, 11 + 2 * KERNEL.lanes, 2)
        assert wide[1].status["count"].all()
        runs = wide, search(1, 1, 3), search(8, max(KERNEL.word_pixels, 16), 2, use_background=False)
        runs += (search(12, 24, 1, most=TOP // 8),)
    else:
        runs = median(70, 2), median(1, 1), median(3, KERNEL.max_depth), median(65, 1), median(2, KERNEL.max_depth - 1)
    for run in runs:
        await check(card, *run)


@bench_test(skip=SEARCHES)  # the families share their reader, and a median's is soonest filled
async def a_reader_whose_queue_fills(dut):
    card = await new_card(dut)
    launch, expected = median(700, 1)
    for channel in card.write_channels:
        channel.set_pause_generator(chain(repeat(True, 1000), repeat(False)))
    await check(card, launch, expected)


@bench_test(skip=KERNEL.stripes > 1 if SEARCHES else False)  # the widest has the same writer, and is slow
async def each_channel_of_a_writer_stops_by_itself(dut):
    """It stops until every queue before it has filled. No status may be written meanwhile."""
    card = await new_card(dut)
    for channel in card.write_channels:
        launch, expected = search(44, 64, 1, 90, use_background=False, most=2) if SEARCHES else median(120, 1)
        assert expected.status["count"] > 80
        unwritten = launch.status.tolist()
        await card.load(launch)
        channel.pause = True
        await card.start()
        await ClockCycles(dut.ap_clk, 44 * 64 // KERNEL.lanes + 300 if SEARCHES else 300)
        holds_only_the_last_answer = not SEARCHES and channel is card.write_channels[-1]
        assert launch.status.tolist() == unwritten or holds_only_the_last_answer
        assert Control.DONE not in await card.control()
        channel.pause = False
        await card.finish()
        compare(launch, expected)


@bench_test()
async def each_reader_is_late_by_itself(dut):
    card = await new_card(dut)
    for channel in card.read_channels[1::2]:  # those that bring the data
        launch, expected = small()
        await card.load(launch)
        channel.set_pause_generator(chain(repeat(True, 60), repeat(False)))
        await card.start()
        await card.finish()
        compare(launch, expected)


@bench_test(skip=not SEARCHES)
async def overflow(dut):
    card = await new_card(dut)
    for capacity in 0, 2:
        launch, expected = search(10, 20, 2, capacity)
        assert (expected.status["count"] > capacity).all()
        await check(card, launch, expected)


@bench_test()
async def reset_in_mid_run(dut):
    card = await new_card(dut)
    for signal in f"{KERNEL.ports[0].name}_RVALID", "results_AWVALID":
        await card.load(small(2)[0])
        await card.host.write_dword(interface.INTERRUPT_ENABLE, 1)
        await card.host.write_dword(interface.INTERRUPT_SOURCES, 3)
        cocotb.start_soon(card.start())
        await RisingEdge(getattr(dut, bus(signal)))
        await ClockCycles(dut.ap_clk, 1)
        await card.reset()
        assert await card.control() == Control.IDLE
        for offset in range(4, KERNEL.arguments[-1].offset + 4, 4):
            assert await card.host.read_dword(offset) == 0, offset
        await check(card, *small())


@bench_test(skip=FROM_VITIS)  # Vitis HLS hides bus errors from its kernels
async def bus_errors(dut):
    """The frame that is hit and all later ones are flagged; the next run is clean."""
    card = await new_card(dut)
    # A buffer, the place of the fault as a share of it, and the frames that are flagged.
    if SCANS:  # which may flag earlier frames too
        faults = [("pixels0", 0.999, [1]), ("factors2", 0, [0, 1]), ("patches", 0, [1]), ("thumbnails", 0.999, [1])]
    elif SEARCHES:
        last = KERNEL.stripes - 1
        faults = [(f"pixels{last}", 0.5, [1]), ("pixels0", 0.499, [0, 1]), (f"background{last}", 0, [0, 1])]
        faults += [("records", 0.5, [1]), ("status", 0, [1])]
    else:
        faults = [("pixels", 0.999, [0]), ("medians", 0.999, [0])]
    for name, share, flagged in faults:
        launch, expected = small(2)
        while not expected.status["count"].all():
            launch, expected = small(2)
        await card.load(launch)
        card.memory.faults = {card.addresses[name] + int(share * launch.buffers[name].size)}
        await card.start()
        await card.finish()
        found = np.flatnonzero(launch.status["flags"] & Flag.BUS_ERROR).tolist()
        assert found == flagged or (SCANS and found == [0, 1]), name
    card.memory.faults = set()
    await check(card, *small())


@bench_test()
async def illegal_registers(dut):
    card = await new_card(dut)
    if SEARCHES:
        illegal = {"width": [0, 8193, 1 << 31 | 8], "height": [0, 0x10008], "frames": [0, interface.MAX_FRAMES + 2]}
        illegal |= {"threshold": [0x10000], "margin": [0x1000], "max_valid": [TOP + 1], "use_background": [2]}
        illegal |= {"capacity": [3, interface.MAX_CAPACITY + 2]}
    else:
        illegal = {"words": [0, interface.MAX_MEDIAN_WORDS + 1], "depth": [0, KERNEL.max_depth + 1, 0x101]}
    launch, _ = small(2)
    expected = deepcopy(launch)
    expected.status[0] = 0, Flag.WRITTEN | Flag.ILLEGAL
    await card.load(launch)
    card.memory.buffers = {card.addresses["status"]: launch.buffers["status"]}  # a read of any other is stray
    offsets = {argument.name: argument.offset for argument in KERNEL.arguments}
    for name, values in illegal.items():
        for value in values:
            launch.buffers["status"][:] = UNWRITTEN
            await card.host.write_dword(offsets[name], value)
            await card.start()
            await card.finish()
            assert launch.status.tolist() == expected.status.tolist(), (name, value)
        await card.host.write_dword(offsets[name], launch.scalars[name])
    await check(card, *small())


@bench_test()
async def the_greatest_legal_registers(dut):
    """Such a run would take too long, so it is enough that the kernel begins to read."""
    card = await new_card(dut)
    launch, _ = small()
    if SEARCHES:
        launch.scalars |= {"width": 8192, "height": 0xFFFF, "frames": interface.MAX_FRAMES, "threshold": 0xFFFF}
        launch.scalars |= {"margin": 0xFFF, "max_valid": TOP, "capacity": interface.MAX_CAPACITY}
    else:
        launch.scalars |= {"words": interface.MAX_MEDIAN_WORDS, "depth": KERNEL.max_depth}
    await card.load(launch)
    cocotb.start_soon(card.start())
    await with_timeout(RisingEdge(getattr(dut, bus(f"{KERNEL.ports[0].name}_ARVALID"))), 1, "us")


@bench_test()
async def registers_read_back(dut):
    card = await new_card(dut)
    contents = {offset: rng.bytes(8 if port else 4) for _, offset, port in KERNEL.arguments}
    for offset, content in contents.items():
        await card.host.write(offset, content)
        await card.host.write(offset + 1, b"\x5a")
    for offset, content in contents.items():
        assert (await card.host.read(offset, len(content))).data == content[:1] + b"\x5a" + content[2:]
    first, last = KERNEL.arguments[0].offset, KERNEL.arguments[-1].offset
    for offset in () if FROM_VITIS else (first + 8, last + 4, first | 0x200, first | 0x400, first | 0x800):
        await card.host.write_dword(offset, 0xFFFFFFFF)  # there is no register
        assert await card.host.read_dword(offset) == 0
    assert (await card.host.read(first, 1)).data == contents[first][:1]


@bench_test()
async def requests_that_do_not_wait_for_answers(dut):
    """AXI4-Lite lets a host send its next request while the answer to the last is still held up."""
    card = await new_card(dut)
    card.stall_at_random(0.5)
    contents = {offset: rng.bytes(8 if port else 4) for _, offset, port in KERNEL.arguments}
    for write in [cocotb.start_soon(card.host.write(*register)) for register in contents.items()]:
        await write
    reads = [cocotb.start_soon(card.host.read(offset, len(content))) for offset, content in contents.items()]
    for read, content in zip(reads, contents.values(), strict=True):
        assert (await with_timeout(read, 2, "us")).data == content


@bench_test()
async def done_idle_and_interrupt(dut):
    card = await new_card(dut)
    assert await card.control() == Control.IDLE
    await card.host.write_dword(interface.INTERRUPT_SOURCES, 1)
    await check(card, *small())
    assert dut.interrupt.value == 0  # not yet enabled
    await card.host.write_dword(interface.INTERRUPT_STATUS, await card.host.read_dword(interface.INTERRUPT_STATUS))
    await card.host.write_dword(interface.INTERRUPT_ENABLE, 1)

    launch, expected = small()
    await card.load(launch)
    await card.start()
    assert await card.control() == Control.START
    await card.host.write_dword(KERNEL.arguments[-1].offset, 3 if SCANS else 0)  # this is for the next run
    assert dut.interrupt.value == 0
    await RisingEdge(dut.interrupt)
    compare(launch, expected)
    assert FROM_VITIS or card.memory.written[-1] == card.addresses["status"]
    assert await card.control() | Control.READY * FROM_VITIS == Control.DONE | Control.IDLE | Control.READY
    assert await card.control() == Control.IDLE
    assert dut.interrupt.value == 1
    await card.host.write_dword(interface.INTERRUPT_STATUS, 1)
    await ClockCycles(dut.ap_clk, 3)
    assert dut.interrupt.value == 0


@bench_test(skip=FROM_VITIS)
async def each_source_of_interrupts(dut):
    card = await new_card(dut)
    await card.host.write_dword(interface.INTERRUPT_ENABLE, 1)
    assert await card.host.read_dword(interface.INTERRUPT_ENABLE) == 1
    for sources in 0, 2, 3:
        await card.host.write_dword(interface.INTERRUPT_SOURCES, sources)
        assert await card.host.read_dword(interface.INTERRUPT_SOURCES) == sources
        await check(card, *(search(1, 1, 1) if SEARCHES else median(1, 1)))
        assert await card.host.read_dword(interface.INTERRUPT_STATUS) == sources
        assert dut.interrupt.value == bool(sources)
    await card.host.write_dword(interface.INTERRUPT_ENABLE, 0)
    await card.host.write_dword(interface.INTERRUPT_STATUS, 2)
    await card.host.write_dword(interface.CONTROL, 0)
    assert [await card.host.read_dword(offset) for offset in range(0, 16, 4)] == [Control.IDLE, 0, 3, 1]
    assert dut.interrupt.value == 0


@bench_test(skip=FROM_VITIS)
async def long_runs_move_long_bursts(dut):
    """Short ones would give the same results, but a real memory would move them far more slowly."""
    card = await new_card(dut)
    await check(card, *(search(64 - KERNEL.lanes // 2, 4 * KERNEL.word_pixels, 1, 400) if SEARCHES else median(200, 1)))
    writes = {"results": 16 if SEARCHES else 1, "medians": 32, "thumbnails": 16, "patches": 15}
    assert card.longest_bursts == {port.name: writes.get(port.name, 64) for port in KERNEL.ports}
