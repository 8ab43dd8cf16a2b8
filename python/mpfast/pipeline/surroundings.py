"""Statistics of the patch around a key point. Each step ignores the patch's NaN pixels."""

import numpy as np
from numpy.typing import NDArray

from mpfast.compiled import inlined
from mpfast.pipeline.patches import LANES, RADIUS, ROWS, SIZE, Patch, fill, floats, load
from mpfast.vector import absolute, convert, count_bits, is_nan, lane_bits, lane_sum, maximum, minimum, store, where

CENTRE = RADIUS * LANES + RADIUS
DOWN, ACROSS = (offsets.ravel() for offsets in np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : LANES - RADIUS])
DISTANCE = np.hypot(DOWN, ACROSS)
CORE_RADIUS = 3.5

DIRECTIONS = 16
RAY_STEPS = range(2, RADIUS)
RAYS = np.array(
    [
        [CENTRE + round(step * np.sin(angle)) * LANES + round(step * np.cos(angle)) for step in RAY_STEPS]
        for angle in np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
    ],
    np.uint64,
)


def _only(chosen: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Added to a patch, this leaves the chosen pixels."""
    return np.where(chosen, 0, np.nan).astype(np.float32)


def _outer(down: int, across: int) -> NDArray[np.bool_]:
    y, x = DOWN + down, ACROSS + across
    return (np.hypot(y, x) >= 3) & (y <= RADIUS) & (x <= RADIUS)  # type: ignore[no-any-return, unused-ignore]


IN_RING = (DISTANCE > CORE_RADIUS) & (DISTANCE < RADIUS - 0.5)
RING = _only(IN_RING)
PAIRS_ACROSS, PAIRS_DOWN = _only(_outer(0, 0) & _outer(0, 2)), _only(_outer(0, 0) & _outer(2, 0))


@inlined
def roughness(patch: Patch, gain: np.float32, steps: Patch) -> np.float32:
    """The mean step between pixels two apart, outside the core. Steps onto other spots are capped."""
    total, greatest, count = floats(0), floats(0), fill(np.int32(0))
    for at in range(0, SIZE, LANES):
        level = load(patch, at)
        across = absolute(load(patch, at + 2) - level) + load(PAIRS_ACROSS, at)
        down = absolute(load(patch, at + 2 * LANES) - level) + load(PAIRS_DOWN, at)
        count = count + convert(across >= 0, np.int32) + convert(down >= 0, np.int32)
        across, down = maximum(across, 0), maximum(down, 0)
        total, greatest = total + (across + down), maximum(greatest, maximum(across, down))
        store(steps, at, across)
        store(steps, SIZE + at, down)
    pairs = np.float32(lane_sum(count))
    mean: np.float32 = lane_sum(total) / pairs
    for _ in range(2):
        cap, total = np.float32(2.5 * mean + 2 * gain), floats(0)
        if not lane_bits(greatest > cap):
            break
        for at in range(0, SIZE, LANES):
            total = total + (minimum(load(steps, at), cap) + minimum(load(steps, SIZE + at), cap))
        before, mean = mean, lane_sum(total) / pairs
        if mean > 0.95 * before:
            break
    return mean


@inlined
def ring_level(patch: Patch, tolerance: np.float32) -> np.float32:
    """The mean of the ring, less its pixels beyond `tolerance` from that mean."""
    level, reach, pixels = np.float32(0), np.float32(np.inf), 0
    for _ in range(3):
        total, count = floats(0), fill(np.int32(0))
        for at in range(LANES, SIZE - LANES, LANES):
            excess = load(patch, at) + load(RING, at) - level
            near = absolute(excess) <= reach
            total, count = total + where(near, excess, 0), count + convert(near, np.int32)
        before, pixels, reach = pixels, lane_sum(count), tolerance
        if not pixels or pixels == before:
            break
        level += lane_sum(total) / np.float32(pixels)
    return level


@inlined
def take_level(patch: Patch, level: np.float32, excess: Patch) -> None:
    """`excess` becomes the patch above `level`, and 0 where that is invalid."""
    for at in range(0, SIZE, LANES):
        above = load(patch, at) - level
        store(excess, at, where(is_nan(above), 0, above))


@inlined
def smooth(excess: Patch, columns: Patch, smoothed: Patch) -> None:
    """The 1-2-1 filter, but for the border. `columns` is scratch."""
    for at in range(LANES, SIZE - LANES, LANES):
        store(columns, at, load(excess, at - LANES) + load(excess, at + LANES) + load(excess, at) * floats(2))
    for at in range(LANES, SIZE - LANES, LANES):
        store(smoothed, at, load(columns, at - 1) + load(columns, at + 1) + load(columns, at) * floats(2))


@inlined
def response(excess: Patch, weights: NDArray[np.float32], start: int) -> np.float32:
    total = floats(0)
    for at in range((RADIUS - 3) * LANES, (RADIUS + 4) * LANES, LANES):
        total = total + load(excess, at) * load(weights, start + at)
    return lane_sum(total)  # type: ignore[no-any-return, unused-ignore]


@inlined
def saddle_and_ridge(patch: Patch, smoothed: Patch) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """The highest way out along any ray; then, of opposite rays, the highest mean and least level, and the lowest ends.

    Where one side lies in a gap, the other speaks for both.
    """
    saddle = ridge = held = np.float32(-np.inf)
    ground = np.float32(0)
    for direction in range(DIRECTIONS // 2):
        mean = least = np.float32(np.inf)
        ends = smoothed[RAYS[direction, -1]] + smoothed[RAYS[direction + DIRECTIONS // 2, -1]]
        ground = min(ground, ends / np.float32(2))
        for ray in (direction, direction + DIRECTIONS // 2):
            lowest, total = smoothed[RAYS[ray, 0]], np.float32(0)
            for step in range(1, RAYS.shape[1]):
                lowest, total = min(lowest, smoothed[RAYS[ray, step]]), total + smoothed[RAYS[ray, step]]
            saddle = max(saddle, lowest)
            if not (np.isnan(patch[RAYS[ray, 2]]) and np.isnan(patch[RAYS[ray, 3]])):
                mean, least = min(mean, total), min(least, lowest)
        if mean < np.inf:
            ridge, held = max(ridge, mean), max(held, least)
    return saddle, ridge / np.float32(RAYS.shape[1] - 1), held, ground


@inlined
def seam_level(patch: Patch, excess: Patch, top: int, sigma: np.float32) -> float:
    """The level of the row or column through `top`, if it is evenly brighter than those beside it; else 0.

    The pixels at a chip's edge are wider than the rest, and collect more.
    """
    level = 0.0
    for along, beside in ((1, LANES), (LANES, 1)):
        total = squares = outer = count = 0.0
        for step in (-6, -5, -4, -3, 3, 4, 5, 6):
            at = top + step * along
            if 0 <= at < SIZE and not np.isnan(patch[at]):
                own = excess[at] - max(min(excess[at - beside], excess[at + beside]), 0)
                total, squares, count = total + own, squares + own * own, count + 1
                outer += own if abs(step) > 4 else -own
        mean, noise = total / max(count, 1), sigma / np.sqrt(max(count, 1))
        fades = -outer / max(count, 1) > mean / 4 + 2 * noise  # as a long spot does
        if count >= 4 and mean > 3 * noise and squares / count < 2 * mean * mean and not fades:
            level = max(level, mean)
    return level


@inlined
def least_variance(excess: Patch, top: int) -> tuple[float, float]:
    """Of the light in the 5 x 5 about `top`, across its narrowest direction; and that light."""
    light = y = x = yy = xx = xy = 0.0
    for down in range(-2, 3):
        for across in range(-2, 3):
            own = excess[top + down * LANES + across]
            light, y, x = light + own, y + own * down, x + own * across
            yy, xx, xy = yy + own * down * down, xx + own * across * across, xy + own * down * across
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
    """Whether the peak's top is missing or flat."""
    missing = level = 0
    for row in range(top - LANES - 1, top + LANES, LANES):
        pixels = load(patch, row)
        missing = missing | lane_bits(is_nan(pixels)) & 7
        level = level + count_bits(lane_bits(pixels == patch[top]) & 7)
    return missing != 0 or level >= 3


@inlined
def area_at_half_height(excess: Patch, top: int) -> int:
    area = 0
    for at in range(SIZE):
        area += 2 * excess[at] > excess[top] and DISTANCE[at] < RADIUS - 1
    return area


@inlined
def take_connected(excess: Patch, top: int, least: np.float32, members: NDArray[np.int64]) -> int:
    """Clears the top, and the pixels above `least` that are joined to it by sides or corners. Returns their number."""
    members[0], excess[top], count, done = top, 0, 1, 0
    while done < count:
        for step in (-LANES - 1, -LANES, 1 - LANES, -1, 1, LANES - 1, LANES, LANES + 1):
            at = members[done] + step
            if excess[at] > least and DISTANCE[at] < RADIUS - 0.5:
                members[count], excess[at], count = at, 0, count + 1
        done += 1
    return count


@inlined
def bridge_holes(patch: Patch, excess: Patch) -> None:
    """Gives each invalid pixel the lower of the valid ones on either side, which restores a flagged top."""
    for at in range(2 * LANES, SIZE - 2 * LANES):
        if np.isnan(patch[at]):
            for stride, place in ((1, at % LANES), (LANES, at // LANES)):
                back = on = 1
                while place - back >= 0 and np.isnan(patch[at - back * stride]):
                    back += 1
                while place + on < ROWS and np.isnan(patch[at + on * stride]):
                    on += 1
                if place - back >= 0 and place + on < ROWS:
                    excess[at] = max(excess[at], min(excess[at - back * stride], excess[at + on * stride]))


@inlined
def centroid(excess: Patch, around: int, reach: int, least: np.float32) -> tuple[np.float32, np.float32]:
    """Of the pixels above `least`, from the patch's centre."""
    total = down = across = np.float32(0)
    for y in range(-reach, reach + 1):
        for x in range(-reach, reach + 1):
            weight = excess[around + y * LANES + x]
            if weight > least:
                total, down, across = total + weight, down + weight * np.float32(y), across + weight * np.float32(x)
    total = max(total, np.float32(1e-30))
    return np.float32(DOWN[around]) + down / total, np.float32(ACROSS[around]) + across / total
