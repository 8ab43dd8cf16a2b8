"""Measures the shape of a key point and of what lies around it. Each step ignores the patch's NaN pixels."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.measure.features import TINY
from mpfast.pipeline.measure.patches import (
    ACROSS,
    CENTRE,
    COLUMNS,
    DISTANCE,
    DOWN,
    LANES,
    RADIUS,
    ROWS,
    SIZE,
    Patch,
    fill,
    floats,
    from_left,
    from_right,
    load,
)
from mpfast.pipeline.measure.significance import LIT_SIGMAS
from mpfast.support.compiled import inlined
from mpfast.support.vector import (
    absolute,
    any_set,
    bit_counts,
    count_bits,
    is_nan,
    item,
    lane_bits,
    lane_maximum,
    lane_sum,
    minimum,
    picker,
    shuffler,
    store,
    where,
)

LEAST_PROMINENCE = 0.25  # of the height: a lower bump is only the pixel grid on something larger
SMOOTHING_GAIN = 16  # the sum of the 1-2-1 filter's weights
SEAM_STEPS = (-6, -5, -4, -3, 3, 4, 5, 6)  # pixels from a top, along its row or column
FLAT_TOP = 3  # equal pixels about a top

# A ray for each lane, from 2 to 6 pixels out.
ANGLES = np.arange(LANES) * 2 * np.pi / LANES
two_out, three_out, four_out, five_out, six_out = (
    picker([CENTRE + round(step * np.sin(angle)) * LANES + round(step * np.cos(angle)) for angle in ANGLES])
    for step in range(2, RADIUS)
)
halfway = shuffler(range(LANES // 2, LANES // 2 + LANES))
ROW_NUMBERS = np.arange(LANES, dtype=np.uint16)
JOINABLE = np.append((DISTANCE < RADIUS - 0.5).reshape(ROWS, LANES) @ (1 << ROW_NUMBERS), np.uint16(0))


@inlined
def take_level(patch: Patch, level: np.float32, excess: Patch) -> None:
    """Fills `excess` with the patch less `level`, and with 0 where a pixel is invalid."""
    for at in range(0, SIZE, LANES):
        above = load(patch, at) - level
        store(excess, at, where(is_nan(above), 0, above))


@inlined
def smooth(excess: Patch, smoothed: Patch) -> None:
    """Applies the 1-2-1 filter down and across. The border of the result is not valid."""
    for at in range(LANES, SIZE - LANES, LANES):
        down = load(excess, at - LANES) + load(excess, at + LANES) + load(excess, at) * floats(2)
        store(smoothed, at, from_left(down, down) + from_right(down, down) + down * floats(2))


@inlined
def with_opposite(rays: Any) -> Any:
    """Returns for each ray the lower of its own value and that of the opposite ray."""
    return minimum(rays, halfway(rays, rays))


@inlined
def saddle_and_ridge(patch: Patch, smoothed: Patch) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Follows rays out from the key point, and returns four levels.

    The first is the saddle: the highest level at which any ray leads out. The others are of pairs of opposite rays: the
    highest mean that both have, the highest level that both hold all along, and the lowest mean of their ends. Where
    one ray of a pair lies in a gap, the other speaks for both.
    """
    inner, ends = (three_out(smoothed), four_out(smoothed), five_out(smoothed)), six_out(smoothed)
    lowest = minimum(minimum(minimum(two_out(smoothed), inner[0]), minimum(inner[1], inner[2])), ends)
    in_gap = is_nan(four_out(patch)) & is_nan(five_out(patch))
    totals = with_opposite(where(in_gap, np.inf, inner[0] + inner[1] + inner[2] + ends))
    ridge = lane_maximum(where(totals < np.inf, totals, -np.inf))
    held = lane_maximum(where(totals < np.inf, with_opposite(where(in_gap, np.inf, lowest)), -np.inf))
    ground = -lane_maximum((ends + halfway(ends, ends)) * floats(-0.5))
    return lane_maximum(lowest), ridge / np.float32(len(inner) + 1), held, min(ground, np.float32(0))


@inlined
def seam_level(patch: Patch, excess: Patch, top: int, sigma: np.float32) -> float:
    """Returns the level of the row or column through `top` if it is evenly brighter than its neighbours, or 0.

    The pixels at a chip's edge are wider than the rest, and collect more.
    """
    level = 0.0
    for along, beside in ((1, LANES), (LANES, 1)):
        total = squares = outer = count = 0.0
        for step in SEAM_STEPS:
            at = top + step * along
            valid = not math.isnan(item(patch, at))
            own = valid * (item(excess, at) - max(min(item(excess, at - beside), item(excess, at + beside)), 0))
            total, squares, count = total + own, squares + own * own, count + valid
            outer += own if abs(step) > SEAM_STEPS[-3] else -own
        mean, noise = total / max(count, 1), sigma / np.sqrt(max(count, 1))
        fades = -outer / max(count, 1) > LEAST_PROMINENCE * mean + 2 * noise  # as a long spot does
        if (
            2 * count >= len(SEAM_STEPS)
            and mean > LIT_SIGMAS * noise
            and squares / count < 2 * mean * mean
            and not fades
        ):
            level = max(level, mean)
    return level


@inlined
def about(excess: Patch, top: int, down: int, reach: int) -> Any:
    """Returns the row so far `down` from `top`, with the top's column in the middle lane and 0 beyond `reach`."""
    return where(absolute(load(COLUMNS, 0)) <= reach, load(excess, top + down * LANES - RADIUS), 0)


@inlined
def least_variance(excess: Patch, top: int) -> tuple[float, float]:
    """Returns the variance of the light in the 5 x 5 pixels about `top`, and the sum of that light.

    The variance is taken across the direction in which the light is narrowest.
    """
    columns = downs = squares = floats(0)
    for down in range(-2, 3):
        row = about(excess, top, down, 2)
        columns, downs, squares = columns + row, downs + row * floats(down), squares + row * floats(down * down)
    across = load(COLUMNS, 0)
    light, y, yy = float(lane_sum(columns)), float(lane_sum(downs)), float(lane_sum(squares))
    x, xx = float(lane_sum(columns * across)), float(lane_sum(columns * across * across))
    xy = float(lane_sum(downs * across))
    if light <= 0:
        return 0.0, 0.0
    yy, xx, xy = (yy - y * y / light) / light, (xx - x * x / light) / light, (xy - x * y / light) / light
    return (yy + xx) / 2 - np.sqrt((yy - xx) ** 2 / 4 + xy * xy), light


@inlined
def brightest_near_centre(excess: Patch) -> int:
    best, highest = CENTRE, excess[CENTRE]
    for down in range(-1, 2):
        for at in range(CENTRE + down * LANES - 1, CENTRE + down * LANES + 2):
            best, highest = at if excess[at] > highest else best, max(highest, excess[at])
    return best


@inlined
def is_saturated(patch: Patch, top: int) -> bool:
    """Tells whether the peak's top is missing or flat."""
    missing = level = 0
    for row in range(top - LANES - 1, top + LANES, LANES):
        pixels = load(patch, row)
        missing = missing | lane_bits(is_nan(pixels)) & 7
        level = level + count_bits(lane_bits(pixels == patch[top]) & 7)
    return missing != 0 or level >= FLAT_TOP


@inlined
def area_at_half_height(excess: Patch, top: int) -> int:
    area = 0
    for at in range(SIZE):
        area += 2 * excess[at] > excess[top] and DISTANCE[at] < RADIUS - 1
    return area


@inlined
def grown(rows: Any, allowed: Any) -> Any:
    """Adds the `allowed` pixels that touch a region. Both have a lane for each row and a bit for each column."""
    wider = rows | rows << 1 | rows >> 1
    return (wider | from_left(wider, wider) | from_right(wider, wider)) & allowed


@inlined
def connected_area(excess: Patch, top: int, least: np.float32, rows: NDArray[np.uint16]) -> int:
    """Counts the top and the pixels above `least` that are joined to it by sides or corners.

    `rows` is scratch, whose first and last entries must be zero.
    """
    for row in range(1, ROWS - 1):
        store(rows, row, np.uint16(lane_bits(load(excess, row * LANES) > least)))
    # A lane for each row, and a bit for each column.
    joined = where(load(ROW_NUMBERS, 0) == top // LANES, fill(np.uint16(1 << top % LANES)), 0)
    allowed = load(rows, 0) & load(JOINABLE, 0) | joined
    while True:
        before = grown(joined, allowed)
        joined = grown(before, allowed)
        if not any_set(joined - before):
            return lane_sum(bit_counts(joined))  # type: ignore[no-any-return, unused-ignore]


@inlined
def bridge_holes(patch: Patch, excess: Patch) -> None:
    """Gives each invalid pixel the lower of the valid ones on either side, which restores a flagged top."""
    for at in range(2 * LANES, SIZE - 2 * LANES):
        if math.isnan(patch[at]):
            for stride, place in ((1, at % LANES), (LANES, at // LANES)):
                back = on = 1
                while place - back >= 0 and math.isnan(patch[at - back * stride]):
                    back += 1
                while place + on < ROWS and math.isnan(patch[at + on * stride]):
                    on += 1
                if place - back >= 0 and place + on < ROWS:
                    excess[at] = max(excess[at], min(excess[at - back * stride], excess[at + on * stride]))


@inlined
def centroid(excess: Patch, around: int, reach: int, least: np.float32) -> tuple[np.float32, np.float32]:
    """Returns the centroid of the nearby pixels above `least`, as an offset from the patch's centre."""
    columns = downs = floats(0)
    for y in range(-reach, reach + 1):
        row = about(excess, around, y, reach)
        weights = where(row > least, row, 0)
        columns, downs = columns + weights, downs + weights * floats(y)
    down, across = lane_sum(downs), lane_sum(columns * load(COLUMNS, 0))
    total = max(lane_sum(columns), np.float32(TINY))
    return np.float32(DOWN[around]) + down / total, np.float32(ACROSS[around]) + across / total
