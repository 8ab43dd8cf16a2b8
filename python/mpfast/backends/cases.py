"""Seeded, named edge cases, on which a backend must equal the reference. NumPy only.

A name reads `family/variant/rule`. Unless its family is `empty`, a search case has key points.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mpfast.backends.arithmetic import (
    ADU_BITS,
    ERROR_CODES,
    INVALID,
    MAX_MARGIN,
    MAX_MEDIAN_DEPTH,
    MAX_THUMBNAIL_SHIFT,
    SATURATED_CODE,
    STAGE_CODES,
    TILE_COLUMNS,
    TILE_ROWS,
)
from mpfast.backends.interface import PHOTON_CONDITIONING, Conditioning, Conversion, Exposure, Plane, Search

Shape = tuple[int, int]
Levels = NDArray[Any]

TOP = INVALID - 1
SHAPE = (53, 139)  # several tiles each way, and a part of one
LEVELS = (256, 512, 1024, 2048, 4096, 8192, 32768)  # at which narrow arithmetic may have to hand over to wide
MARGIN = 700  # about the pipeline's
ODD_SHAPES = [(7, 7), (9, 15), (150, 11), (8, 16), (17, 17), (16, 32), (15, 33), (40, 72), (33, 63), (32, 64), (31, 65)]
ODD_SHAPES += [(48, 128), (131, 47), (18, 257), (7, 1031), (70, 530)]
TINY_SHAPES = [(1, 1), (1, 40), (40, 1), (2, 17), (3, 3), (3, 70)]


class SearchCase(NamedTuple):
    """Frames to search, with the search and the room for their key points."""

    name: str
    frames: list[Exposure]  # of one shape and type
    search: Search
    capacity: int


class MedianCase(NamedTuple):
    name: str
    frames: list[Plane]


class _Scene(NamedTuple):
    """Frames to search under both rules."""

    name: str
    frames: list[Levels]
    threshold: int = 20
    margin: int = MARGIN
    background: Levels | None = None
    masks: list[NDArray[np.bool_] | None] | None = None
    conditioning: Conditioning = Conditioning()
    dtype: type[np.number[Any]] = np.uint16
    conversions: list[Conversion] | None = None


def search_cases(seed: int = 0) -> Iterator[SearchCase]:
    """Yields the edge cases for the search, each under both rules."""
    families = _shapes, _levels, _ties, _extremes, _invalid, _backgrounds, _positions, _limits, _types
    for number, family in enumerate(families):
        for place, scene in enumerate(family(np.random.default_rng((seed, number)))):
            yield from _under_both_rules(scene, place)
    yield from _overflows(np.random.default_rng((seed, len(families))))
    for place, scene in enumerate(_raw(np.random.default_rng((seed, len(families) + 1)))):
        yield from _under_both_rules(scene, place)


def median_cases(seed: int = 0) -> Iterator[MedianCase]:
    """Yields the edge cases for the median: every depth, odd shapes, ties and extreme values."""
    rng = np.random.default_rng(seed)
    for depth in range(1, MAX_MEDIAN_DEPTH + 1):
        yield MedianCase(f"depth/{depth}", list(rng.integers(0, INVALID + 1, (depth, 5, 61), np.uint16)))
    for depth, shape in product((1, 2, 5, 16), ((1, 1), (3, 5), (16, 16), (1, 257), (40, 72))):
        yield MedianCase(f"shape/{_size(shape)}x{depth}", list(rng.integers(0, 4096, (depth, *shape), np.uint16)))
    extremes = np.array([0, 1, 32767, 32768, TOP, INVALID], np.uint16)
    for depth in 2, 3, 16, 100, MAX_MEDIAN_DEPTH:
        yield MedianCase(f"ties/{depth}", list(rng.integers(0, 2, (depth, 9, 37), np.uint16)))
        yield MedianCase(f"extremes/{depth}", list(rng.choice(extremes, (depth, 9, 37))))
        rising = np.sort(rng.integers(0, INVALID + 1, (depth, 9, 37), np.uint16), axis=0)
        yield MedianCase(f"rising/{depth}", list(rising))
        yield MedianCase(f"falling/{depth}", list(rising[::-1]))


def _under_both_rules(scene: _Scene, place: int = 0) -> Iterator[SearchCase]:
    """Yields a scene's case for each rule. Its `place` in its family chooses the thumbnail's shift."""
    masks = scene.masks or [None] * len(scene.frames)
    frames = [Exposure(np.ascontiguousarray(f, scene.dtype), mask) for f, mask in zip(scene.frames, masks, strict=True)]
    if scene.conversions:
        frames = [frame._replace(conversion=own) for frame, own in zip(frames, scene.conversions, strict=True)]
    background = None if scene.background is None else np.ascontiguousarray(scene.background, np.uint16)
    for search in Search("paper", scene.threshold), Search("adaptive", scene.threshold, scene.margin):
        search = replace(search, background=background, conditioning=scene.conditioning)
        search = replace(search, thumbnail_shift=place % (MAX_THUMBNAIL_SHIFT + 1))
        yield SearchCase(f"{scene.name}/{search.rule}", frames, search, frames[0].pixels.size)


def _size(shape: Shape) -> str:
    return f"{shape[0]}x{shape[1]}"


def _spotted(rng: Generator, shape: Shape = SHAPE, level: float = 20, top: int = TOP) -> Levels:
    """Returns photon noise with spots of all heights up to `top`, and one of that height in the middle."""
    frame = rng.poisson(level, shape).astype(np.float64)
    rows, columns = np.indices(shape)
    for _ in range(frame.size // 600):
        distance = np.hypot(rows - rng.uniform(0, shape[0]), columns - rng.uniform(0, shape[1]))
        frame += top ** rng.uniform(0.3, 1) * np.exp(-0.5 * (distance / rng.uniform(0.4, 1.3)) ** 2)
    frame[shape[0] // 2, shape[1] // 2] = top
    return np.minimum(frame, top).astype(np.int64)


def _shapes(rng: Generator) -> Iterator[_Scene]:
    for shape in ODD_SHAPES:
        yield _Scene(f"shape/{_size(shape)}", [_spotted(rng, shape, 5, top) for top in (200, 1000, TOP)], margin=300)
    for shape in TINY_SHAPES:
        yield _Scene(f"empty/{_size(shape)}", [_spotted(rng, shape)])
    for level in 0, 255, TOP, INVALID:
        yield _Scene(f"empty/flat-{level}", [np.full(SHAPE, level)], threshold=0, margin=0)
    yield _Scene("empty/all-masked", [_spotted(rng)], masks=[np.ones(SHAPE, bool)])
    yield _Scene("empty/invalid-background", [_spotted(rng)], background=np.full(SHAPE, INVALID))


def _levels(rng: Generator) -> Iterator[_Scene]:
    """Yields noise and spots at many levels. A margin of 0 puts many summits near the limit, so that errors show."""
    for mean in 0.02, 0.3, 3, 30, 300, 3000, 60000:
        yield _Scene(f"noise/poisson-{mean}", list(rng.poisson(mean, (2, *SHAPE))), threshold=1, margin=0)
    for bound in LEVELS:
        uniform, binary = rng.integers(0, bound, SHAPE), rng.integers(0, 2, SHAPE) * (bound - 1)
        yield _Scene(f"level/noise-under-{bound}", [uniform, binary], threshold=1, margin=0)
        yield _Scene(f"level/spots-under-{bound}", [_spotted(rng, level=bound / 16, top=bound - 1)])
        blocks = [_blocks(rng, side) * top for side, top in product((3, 4), (bound - 1, bound))]
        yield _Scene(f"level/blocks-at-{bound}", blocks, margin=0)
        quiet, loud = rng.poisson(4, SHAPE), bound - 1 - rng.poisson(4, SHAPE)
        few = rng.random(SHAPE) < 0.002
        frames = [np.where(few, bound + rng.integers(-1, 2, SHAPE), rest) for rest in (quiet, loud, uniform)]
        yield _Scene(f"level/few-above-{bound}", frames, threshold=1, margin=100)
        yield _Scene(f"level/signed-{bound}", [blocks[0], binary], margin=0, background=_blocks(rng, 3) * (bound - 1))
    ramp = np.geomspace(1, 60000, SHAPE[0] * SHAPE[1])
    ramps = [rng.poisson(ramp.reshape(SHAPE)), rng.poisson(ramp[::-1].reshape(SHAPE[::-1]).T)]
    yield _Scene("level/ramps", ramps, threshold=1, margin=100)


def _blocks(rng: Generator, side: int) -> Levels:
    """Returns random squares of 0 and 1. Those of side 3 give the greatest contrast there is."""
    squares = rng.integers(0, 2, (SHAPE[0] // side + 1, SHAPE[1] // side + 1))
    return squares.repeat(side, axis=0).repeat(side, axis=1)[: SHAPE[0], : SHAPE[1]]


def _ties(rng: Generator) -> Iterator[_Scene]:
    for height in 1, 40, 9000:
        yield _Scene(f"ties/three-levels-{height}", [rng.integers(0, 3, SHAPE) * height], threshold=1, margin=0)
        frame = np.zeros(SHAPE, np.int64)
        for (row, tall), (column, wide) in product(enumerate(range(1, 5)), enumerate(range(1, 11))):
            frame[3 + 12 * row :, 3 + 13 * column :][:tall, :wide] = height
        yield _Scene(f"ties/plateaus-{height}", [frame, frame[::-1, ::-1] + 7], threshold=1, margin=0)
    rows, columns = np.indices(SHAPE)
    lattices = [(rows % down + columns % across == 0) * 200 for down, across in ((2, 2), (2, 4), (4, 2), (4, 4))]
    yield _Scene("ties/densest", lattices, threshold=0, margin=0)


def _extremes(rng: Generator) -> Iterator[_Scene]:
    rows, columns = np.indices(SHAPE)
    for top in TOP, INVALID:
        boards = [(rows // side + columns // side) % 2 * top for side in (1, 2, 3, 5)]
        frames = [*boards, _blocks(rng, 3) * top, rng.integers(0, top + 1, SHAPE)]
        whole = Conditioning(ceiling=top)
        yield _Scene(f"extreme/checkerboards-{top}", frames, margin=0, conditioning=whole)
        yield _Scene(f"extreme/opposed-{top}", frames, background=TOP - boards[2] // top * TOP, conditioning=whole)
    yield _Scene("extreme/pits", [TOP - _spotted(rng)], threshold=1, margin=0)
    yield _Scene("extreme/clipped-spots", [np.minimum(_spotted(rng) * 30, TOP)])


def _holes(rng: Generator) -> dict[str, NDArray[np.bool_]]:
    rows, columns = np.indices(SHAPE)
    return {
        "single": rng.random(SHAPE) < 0.003,
        "scattered": rng.random(SHAPE) < 0.1,
        "most": rng.random(SHAPE) < 0.6,
        "clusters": (_blocks(rng, 2) & _blocks(rng, 3) & _blocks(rng, 5)) > 0,
        "rows": np.isin(rows, (0, 7, 15, 16, 30, 31, 32, 33, 34, SHAPE[0] - 1)),
        "columns": np.isin(columns, (0, 15, 31, 32, 48, 63, 64, 65, 66, 67, SHAPE[1] - 1)),
        "tiles": (rows // TILE_ROWS + columns // TILE_COLUMNS) % 2 == 0,
        "few-samples": columns % TILE_COLUMNS >= 5 + rows // TILE_ROWS * 2,
    }


def _invalid(rng: Generator) -> Iterator[_Scene]:
    flagged = Conditioning(valid_range=(0, TOP))
    for name, holes in _holes(rng).items():
        frames = [_spotted(rng, level=5, top=top) for top in (250, TOP)]
        scene = _Scene("", frames, threshold=5, margin=100, conditioning=flagged)
        yield scene._replace(name=f"invalid/{name}-by-value", frames=[np.where(holes, INVALID, f) for f in frames])
        yield scene._replace(name=f"invalid/{name}-by-mask", frames=frames * 2, masks=[holes, holes, None, ~holes])
        yield scene._replace(name=f"invalid/{name}-in-background", background=np.where(holes, INVALID, 0))
    for low, high in (3, TOP), (0, 100), (2.5, 30.5):
        within = Conditioning(valid_range=(low, high))
        yield _Scene(f"invalid/outside-{low}-{high}", [_spotted(rng, level=6)], 5, 100, conditioning=within)
    yield _Scene("invalid/low-ceiling", [_spotted(rng)], conditioning=Conditioning(ceiling=254))


def _backgrounds(rng: Generator) -> Iterator[_Scene]:
    for top in 100, 900, 4000, 60000:
        pattern = rng.integers(0, top, SHAPE)
        frames = [pattern + _spotted(rng, level=3, top=height) for height in (100, 5000)]
        yield _Scene(f"background/pattern-{top}", frames, threshold=5, margin=100, background=pattern)
        yield _Scene(f"background/unrelated-{top}", [_spotted(rng)], margin=0, background=pattern)
    frame = _spotted(rng, top=250)
    spikes = np.where(rng.random(SHAPE) < 0.003, rng.choice([*LEVELS, TOP], SHAPE), 18)
    yield _Scene("background/spikes", [frame], threshold=5, margin=100, background=spikes)
    yield _Scene("background/above-the-frame", [frame], threshold=5, margin=100, background=np.full(SHAPE, 200))


def _positions(rng: Generator) -> Iterator[_Scene]:
    """Yields frames that between them have a lone peak, or a lone invalid pixel, at every position."""
    shape, step = (37, 75), 9
    rows, columns = np.indices(shape)
    grids = [(rows % step == row) & (columns % step == column) for row, column in np.ndindex(step, step)]
    for height in 200, 40000:
        yield _Scene(f"position/peak-{height}", [rng.poisson(1, shape) + grid * height for grid in grids], margin=200)
    # One pixel a frame leaves the rest to any path that needs its surroundings low and valid.
    for value in 5000, INVALID:
        frames = rng.poisson(6, (shape[1], *shape))
        frames[np.arange(shape[1]), np.arange(shape[1]) * 7 % shape[0], np.arange(shape[1])] = value
        yield _Scene(f"position/lone-{value}", list(frames), 1, 0, conditioning=Conditioning(valid_range=(0, TOP)))


def _limits(rng: Generator) -> Iterator[_Scene]:
    frames = [_spotted(rng, level=2, top=top) for top in (250, 1000, 4000, TOP)]
    for threshold, margin in product((0, 255, 4096, 32768, TOP), (0, 255, 256, 1500, MAX_MARGIN)):
        yield _Scene(f"limit/threshold-{threshold}-margin-{margin}", frames, threshold, margin)
    # The highest limit is 65,534. Each spot has a contrast of 65,536, less 1, 2 and 3 for the counts beside an arm.
    frame = np.zeros(SHAPE, np.int64)
    frame[20, 20:80:20], frame[24, 21:80:20] = 4096, (1, 2, 3)
    frame[40, 100] = TOP  # for the paper's rule
    yield _Scene("limit/highest", [frame], TOP, MAX_MARGIN)


def _types(rng: Generator) -> Iterator[_Scene]:
    spots, holes = _spotted(rng, top=30000), rng.random(SHAPE) < 0.01
    narrow = _spotted(rng, level=10, top=250)

    def scene(dtype: type[np.number[Any]], variant: str, frame: Levels, *conditioning: Any) -> _Scene:
        name, masks = f"type/{np.dtype(dtype).name}-{variant}", [None, rng.random(SHAPE) < 0.01]
        return _Scene(name, [frame] * 2, 5, 100, None, [*masks], Conditioning(*conditioning), dtype)

    def strewn(frame: Levels, dtype: type[np.number[Any]], *values: float) -> Levels:
        return np.where(holes, rng.choice(np.array(values, dtype), SHAPE), frame.astype(dtype))

    for dtype, frame in (np.uint8, narrow), (np.uint16, spots), (np.int32, spots), (np.uint32, spots):
        top = np.iinfo(dtype).max
        yield scene(dtype, "plain", frame)
        yield scene(dtype, "flagged", strewn(narrow, dtype, top, top - 1), 1.0, 0, (0, top - 1))
        yield scene(dtype, "halved", frame, 0.5, 4096)
        yield scene(dtype, "magnified", frame, 512.0, -3000)
        yield scene(dtype, "offset", frame, 1.0, -8)._replace(background=rng.integers(0, 9, SHAPE))
    past_16_bits = 65535, 65536, 65536 + 7, 70000, 2**24 + 1, 2**31 - 1
    yield scene(np.uint32, "past-16-bits", strewn(narrow, np.uint32, *past_16_bits, 2**31, 2**32 - 1))
    yield scene(np.uint32, "wide", spots * 2**17 + rng.integers(0, 2**17, SHAPE), 2.0**-17, 100)
    yield scene(np.int32, "past-16-bits", strewn(narrow, np.int32, *past_16_bits, -65536 + 7, -(2**31)))
    yield scene(np.int32, "gaps", strewn(narrow, np.int32, -1, -2, 10**6), 1.0, 0, (0, 2**20))
    yield scene(np.int32, "negative", spots - 5136, 1.0, 8192)

    real = spots + rng.normal(0, 1, SHAPE)
    yield scene(np.float32, "plain", real)
    yield scene(np.float32, "halves", narrow / 2 - 5, 1.0, 3)
    yield scene(np.float32, "small", real * 2.0**-40, 2.0**42, 4096)
    yield scene(np.float32, "large", real * 2.0**40, 2.0**-41, -4)
    yield scene(np.float32, "range", real, 4.0, 100, (12.3, 999.9))._replace(background=rng.integers(0, 9, SHAPE))
    yield scene(np.float32, "special", strewn(real, np.float32, np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-44), 8.0, 9)

    yield scene(np.float64, "special", strewn(real, np.float64, np.nan, np.inf, 1e300, -1e300, 2.5 + 1e-12), 1.0, 9)
    yield scene(np.int8, "negative", narrow - 128, 2.0, 250, (-127, 127))
    yield scene(np.int16, "negative", strewn(spots - 5136, np.int16, -32768, 32767), 1.0, 8192, (-32767, 32767))
    yield scene(np.int64, "wide", strewn(spots, np.int64, -(2**63), -1, 2**32 + 7, 2**63 - 1), 1.0, 0, (-1, 2**63 - 2))
    yield scene(np.uint64, "wide", strewn(spots, np.uint64, 2**32 + 7, 2**63, 2**64 - 1), 0.5, 7, (0, 2**64 - 3))


def _raw(rng: Generator) -> Iterator[_Scene]:
    def planes(shape: Shape, *means: float) -> Plane:
        return np.array([mean * rng.uniform(0.9, 1.1, shape) for mean in means]).astype(np.uint16)

    def usual(shape: Shape = SHAPE) -> tuple[Levels, Conversion]:
        """Returns a raw frame at about 12 keV, with spots in every stage, and its conversion."""
        conversion = Conversion(planes(shape, 12000, 58000, 58000), planes(shape, 8500, 7600, 6000))
        photons = _spotted(rng, shape, 1, 7000)
        stage = np.digitize(photons, (25, 700))
        adu = np.choose(stage, conversion.pedestals) / 4 + photons * np.take((490, -17, -1.4), stage)
        adu = np.clip(adu + rng.normal(0, 12, shape), 1, (1 << ADU_BITS) - 2).astype(np.int64)
        return np.take(STAGE_CODES, stage) << ADU_BITS | adu, conversion

    def scene(name: str, *shots: tuple[Levels, Conversion]) -> _Scene:
        frames, conversions = map(list, zip(*shots, strict=True))
        return _Scene(f"raw/{name}", frames, 40, 300, conditioning=PHOTON_CONDITIONING, conversions=conversions)

    for shape in (7, 9), (17, 33), (16, 1024), SHAPE:
        frame, conversion = usual(shape)
        yield scene(_size(shape), (frame, conversion), (frame[::-1], conversion))
    first, second = usual(), usual()
    yield scene("storage-cells", first, second, first)
    yield scene("background", first)._replace(
        background=np.where(_holes(rng)["single"], INVALID, 512 + _blocks(rng, 3))
    )
    yield scene("lost-rows", first, second, first)._replace(masks=[_holes(rng)["rows"], None, _holes(rng)["tiles"]])
    codes = [SATURATED_CODE, *ERROR_CODES, 0, 0x3FFF, 0x4001, 0x7FFF, 0x8000, 0xBFFF, 0xC001, 0xFFFE]
    coded = np.where(_holes(rng)["scattered"], rng.choice(codes, SHAPE), frame)
    dead = Conversion(conversion.pedestals, conversion.factors * (rng.random((3, *SHAPE)) > 0.1))
    yield scene("codes", (coded, conversion), (coded, dead))
    anything = rng.integers(0, INVALID + 1, (2, 3, *SHAPE), np.uint16)
    yield scene("any-bits", (rng.integers(0, INVALID + 1, SHAPE), Conversion(*anything)))
    ends = rng.choice(np.array([0, 1, 32767, 32768, INVALID], np.uint16), (2, 3, *SHAPE))
    yield scene("extremes", (rng.choice(codes, SHAPE), Conversion(*ends)))
    # Powers of two make many products end in exactly a half, on both sides of the pedestal.
    halves = Conversion(np.full((3, *SHAPE), 32000, np.uint16), (1 << rng.integers(8, 16, (3, *SHAPE))).astype("u2"))
    yield scene("halves", (rng.choice(STAGE_CODES, SHAPE) << ADU_BITS | rng.integers(7900, 8100, SHAPE), halves))


def _overflows(rng: Generator) -> Iterator[SearchCase]:
    """Yields cases with too little room. The second frame has exactly twelve key points, and the last none."""
    dozen = np.zeros(SHAPE, np.int64)
    dozen[10:40:10, 20:120:25] = 200
    scene = _Scene("", [rng.integers(0, 200, SHAPE), dozen, rng.integers(0, INVALID, SHAPE), 0 * dozen], margin=0)
    for capacity in 0, 1, 11, 12, 13, 100:
        for case in _under_both_rules(scene._replace(name=f"overflow/capacity-{capacity}")):
            yield case._replace(capacity=capacity)
