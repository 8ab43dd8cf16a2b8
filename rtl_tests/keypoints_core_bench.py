"""The key-point core against the reference. Frames are as small as the lanes allow, because Icarus is slow."""

import cocotb
import numpy as np
from cocotb.triggers import ClockCycles, FallingEdge, RisingEdge
from cocotb.utils import get_sim_time
from icarus import pauses
from keypoints_stream import PERIOD, Bench, Frame

from mpfast.backends import reference
from mpfast.backends.arithmetic import MAX_CONTRAST, MAX_MARGIN, REACH, TILE_COLUMNS, TILE_ROWS

bench_test = cocotb.test(timeout_time=2, timeout_unit="ms")


def noise(bench, height, width, **settings):
    """Its level changes from tile to tile. With no margin, many summits lie close to their limit."""
    rows, columns = np.indices((height, width))
    levels = bench.top ** bench.rng.uniform(0.3, 0.8, (height // TILE_ROWS + 1, width // TILE_COLUMNS + 1))
    pixels = bench.rng.random((height, width)) * levels[rows // TILE_ROWS, columns // TILE_COLUMNS]
    return Frame(pixels.astype(int), **settings)


def across_beats(bench, least):
    """A width with a vector edge in it, and a part of a beat at the end."""
    return max(least, 2 * bench.lanes + 3)


def lattice(height, width, down, across, level):
    rows, columns = np.indices((height, width))
    return ((rows % down == 0) & (columns % across == 0)) * level


@bench_test
@cocotb.parametrize((("idle", "back_pressure"), [(0, 0), (0.4, 0), (0.2, 0.8)]))
async def frames_of_different_sizes(dut, idle, back_pressure):
    bench = await Bench.start(dut)
    bench.source.set_pause_generator(pauses(idle))
    bench.config.set_pause_generator(pauses(idle, 60))
    bench.sink.set_pause_generator(pauses(back_pressure, 20))
    shapes = [(18, across_beats(bench, 35)), (1, 1), (7, 7), (8, 4 * bench.lanes + 5), (16, max(bench.lanes, 8))]
    await bench.check(*(noise(bench, *shape, threshold=n, margin=40 * n) for n, shape in enumerate(shapes)))


@bench_test
async def a_peak_in_every_lane(dut):
    bench = await Bench.start(dut)
    columns = np.arange(max(bench.lanes, 2) + 1) + max(bench.lanes, 8) - 1
    pixels = np.zeros((35, columns[-1] + 6), int)
    pixels[4 + 4 * (columns % 7), columns] = 200
    points = await bench.check(Frame(pixels, threshold=20))
    assert set(points[:, 1]) == set(columns)


@bench_test
async def peaks_on_every_border(dut):
    """The paper's rule reaches to within two pixels of an edge, and the adaptive rule to the edge itself."""
    bench = await Bench.start(dut)
    height, width = 17, across_beats(bench, 17)
    for inset in range(REACH + 1):
        pixels = np.zeros((height, width), int)
        for spread, level in (1, 60), (0, 200):
            edge = inset + spread
            pixels[np.ix_([edge, height // 2, -1 - edge], [edge, width // 2, -1 - edge])] = level
        points = await bench.check(Frame(pixels, threshold=20))
        if inset >= (REACH - 1 if bench.rule == "paper" else 0):
            assert (*points.min(axis=0), *points.max(axis=0)) == (inset, inset, height - 1 - inset, width - 1 - inset)


@bench_test
async def plateaus(dut):
    bench = await Bench.start(dut)
    width = across_beats(bench, 30)
    blocks = np.kron(bench.rng.integers(0, 2, (4, width)), np.ones((3, 3), int))[:, :width]
    await bench.check(Frame(blocks * 40), Frame(bench.rng.integers(0, 3, (14, width))))


@bench_test
async def invalid_pixels_and_backgrounds(dut):
    bench = await Bench.start(dut)
    shape = 12, across_beats(bench, 34)
    few, many, low = (noise(bench, *shape, background=noise(bench, *shape).pixels // 2) for _ in range(3))
    for frame, share in (few, 0.03), (many, 0.25):
        frame.pixels[bench.rng.random(shape) < share] = bench.invalid
        frame.background[bench.rng.random(shape) < share] = bench.invalid
    low.pixels, low.background, low.max_valid = low.pixels % 12, low.background % 3, 10
    await bench.check(few, many, low)


@bench_test
async def extreme_contrasts_and_limits(dut):
    bench = await Bench.start(dut)
    rows, columns = np.indices((10, across_beats(bench, 16)))
    board = (rows // 3 + columns // 3) % 2
    opposed = Frame(board * bench.invalid, (1 - board) * bench.top, max_valid=bench.invalid)
    if bench.pixel.itemsize == 2:
        difference = reference.subtract(opposed.pixels, opposed.background.astype(np.uint16), bench.invalid)
        assert abs(reference.contrast(reference.smooth(difference))).max() == MAX_CONTRAST
    spots = np.maximum(noise(bench, *board.shape).pixels, lattice(*board.shape, 5, 5, bench.top))
    settings = (bench.top, 0), (256, 300), (0xFFFF, MAX_MARGIN)
    await bench.check(opposed, *(Frame(spots, 0, threshold, margin) for threshold, margin in settings))


@bench_test
async def densest_key_points(dut):
    """The best that a search of repeating patterns found: every second pixel, or every eighth under `adaptive`."""
    bench = await Bench.start(dut)
    height, width = 16, across_beats(bench, 24)
    flag = bench.invalid
    pattern, pixels_each = {
        "paper": ([[50, 100], [100, 50]], 2),
        "adaptive": ([[100, flag, 50, flag], [50, 0, 200, 50], [0, 50, 100, flag], [100, 100, 50, 100]], 8),
    }[bench.rule]
    points = await bench.check(Frame(np.tile(pattern, (height, width))[:height, :width], threshold=0))
    assert np.all((points >= 4) & (points < (12, 20)), axis=1).sum() == 8 * 16 // pixels_each


@bench_test
async def overflow(dut):
    bench = await Bench.start(dut)
    pixels = noise(bench, 10, max(bench.lanes, 14)).pixels
    count = len(bench.key_points(Frame(pixels)))
    assert count >= 2
    await bench.check(*(Frame(pixels, capacity=capacity) for capacity in (0, count - 1, count, 1, count + 1)))


@bench_test
async def short_long_and_illegal_frames(dut):
    bench = await Bench.start(dut)
    bench.source.set_pause_generator(pauses(0.1))
    shape = 9, max(bench.lanes + 3, 11)
    beats = bench.beats(shape)
    frames = [noise(bench, *shape, extra_beats=extra) for extra in (-1, 1, 1 - beats, 0, beats, -beats // 3)]
    frames += [noise(bench, 2, 2, stated_shape=stated) for stated in ((0, 5), (5, 0), (5, bench.max_width + 1))]
    await bench.check(*frames, noise(bench, *shape))


@bench_test
async def a_trailer_held_up_keeps_its_own_flags(dut):
    bench = await Bench.start(dut)
    frames = [noise(bench, 9, 12), noise(bench, 1, 1, extra_beats=1), noise(bench, 1, 1), noise(bench, 9, 12)]
    bench.sink.set_pause_generator(iter([True] * 600 + [False]))
    await bench.check(*frames)


@bench_test
async def reset_in_mid_frame(dut):
    bench = await Bench.start(dut)
    frame = noise(bench, 18, max(bench.lanes + 3, 9))
    for clocks in 9, bench.beats(frame.pixels.shape) + 45, 260:
        bench.sink.pause = True
        bench.send(frame)
        bench.send(frame)
        await ClockCycles(dut.clk, clocks)
        await bench.reset()
        bench.sink.pause = False
        await bench.check(noise(bench, 9, 12))


@bench_test
async def one_pixel_wide_or_high(dut):
    bench = await Bench.start(dut)
    await bench.check(*(noise(bench, *shape) for shape in ((20, 1), (1, 40), (5, 2), (9, 9))))


@bench_test
async def the_greatest_width_at_full_rate(dut):
    """Under the adaptive rule, a band of this width fills the delay line, and more rows come while it is fullest."""
    bench = await Bench.start(dut)
    height = TILE_ROWS + REACH + 2 if bench.rule == "adaptive" else 7
    frame = noise(bench, height, bench.max_width, margin=500)
    frame.pixels[:, 100:-100] //= bench.top
    frame.pixels[3, [3, -4]] = bench.top
    checking, began = cocotb.start_soon(bench.check(frame)), get_sim_time("ns")
    await RisingEdge(dut.s_axis_tvalid)
    await FallingEdge(dut.s_axis_tvalid)
    assert (get_sim_time("ns") - began) / PERIOD <= bench.beats(frame.pixels.shape) + 8
    assert (await checking)[:, 1].max() >= bench.max_width - 4


@bench_test
async def a_blocked_output_stops_the_input_and_loses_nothing(dut):
    """The queue of key points fills, and then the delay line (if rows are long) or the banks of limits."""
    bench = await Bench.start(dut)
    width = 100 if bench.lanes == 1 else max(16, 4 * bench.lanes)
    frame = noise(bench, {1: 200, 2: 1100, 4: 1100, 32: 250, 64: 210}.get(bench.lanes, 600), width)
    bench.sink.pause = True
    checking = cocotb.start_soon(bench.check(frame))
    await RisingEdge(dut.s_axis_tready)
    await FallingEdge(dut.s_axis_tready)
    await ClockCycles(dut.clk, 100)
    assert not bench.source.idle()
    bench.sink.pause = False
    await checking


# In this build each beat can have a key point, and no delay line takes in what the queue has no room for.
@cocotb.test(timeout_time=2, timeout_unit="ms", skip=(cocotb.top.ADAPTIVE.value, cocotb.top.LANES.value) != (0, 4))
async def the_queue_takes_a_burst_of_key_points_while_the_output_waits(dut):
    """It has 416 places before its slack, and this frame needs most of them."""
    bench = await Bench.start(dut)
    frame = Frame(np.tile([[50, 100], [100, 50]], (15, 32)), threshold=0)
    bench.sink.pause = True
    checking = cocotb.start_soon(bench.check(frame))
    await ClockCycles(dut.clk, bench.beats(frame.pixels.shape) + 16)
    assert bench.source.idle()
    bench.sink.pause = False
    await checking
