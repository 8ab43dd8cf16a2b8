"""Makes the frames for `mpfast bench`, and times each backend and peer on them."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mpfast.api import HitFinder
from mpfast.backends.arithmetic import INVALID
from mpfast.backends.interface import Backend, Conditioning, Exposure, Search
from mpfast.bench.peers import opencv_fast, time_peakfinder8
from mpfast.pipeline.blocks import BLOCK_FRAMES, LONG_BLOCK
from mpfast.pipeline.settings import RULES, Settings
from mpfast.simulation import Experiment

SHAPES = {"512": (512, 512), "720": (720, 720), "1024": (1024, 1024), "2048": (2048, 2048), "16M": (4362, 4148)}
DEPTHS = (16, 100)
SLOW_BACKENDS = ("reference", "rtl-sim", "hls-sim")  # timed on a few frames, at the first size and type only
FEW_FRAMES = 3
PEER_PIXELS = 16 << 20
TILE = 1024
SHOTS = 17  # a prime, so that frames sampled at even steps differ
HIT_RATE = 0.1
LEAST_BYTES = 256 << 20
GAP_VALUES = {"uint8": 0, "uint16": INVALID, "int32": -1, "float32": np.nan}

Frames = Sequence[NDArray[Any]]


class BenchFrames(NamedTuple):
    """Frames to time, of any size and type, made quickly and too many for the processor's caches."""

    shots: list[NDArray[np.uint16]]
    good: NDArray[np.bool_]  # the mask that a peer needs
    beam: tuple[float, float]

    @classmethod
    def simulate(cls) -> "BenchFrames":
        experiment = Experiment("counter", SHOTS, TILE, HIT_RATE, seed=1)
        return cls([shot.pixels for shot in experiment], experiment.mask, experiment.scatter.centre)

    def frames(self, shape: tuple[int, int], dtype: DTypeLike, count: int) -> list[NDArray[Any]]:
        """Returns `count` frames of this shape and type, made from the shots in turn.

        Each shot is cut or repeated to fill the shape, so that all sizes have the same content.
        """
        dtype = np.dtype(dtype)
        top = 255 if dtype == np.uint8 else INVALID
        gap = np.array(GAP_VALUES[dtype.name], dtype)
        typed = [np.where(shot == INVALID, gap, shot.clip(max=top).astype(dtype)) for shot in self.shots]
        copies = -(-LEAST_BYTES // (SHOTS * shape[0] * shape[1] * dtype.itemsize))
        pool = [fitted(typed[index % SHOTS], shape) for index in range(min(copies * SHOTS, count))]
        return [pool[index % len(pool)] for index in range(count)]


def fitted(tile: NDArray[Any], shape: tuple[int, int]) -> NDArray[Any]:
    """Returns a copy of the tile, repeated or cut to fill `shape`."""
    repeats = [-(-side // TILE) for side in shape]
    return np.tile(tile, repeats)[: shape[0], : shape[1]].copy()


class Timing(NamedTuple):
    """How long one backend or peer took for one kind of work."""

    work: str  # "decision", "key points" or "median of N"
    size: str
    dtype: str
    by: str
    seconds: float  # a frame, or a median


class Survey:
    """Times backends and their peers on the same simulated frames, and takes the best of so many `rounds`."""

    def __init__(self, backends: Sequence[Backend], rounds: int) -> None:
        self.backends, self.rounds, self.simulated = backends, rounds, BenchFrames.simulate()

    def decisions(self, sizes: Sequence[str], types: Sequence[str]) -> Iterator[Timing]:
        """Times the whole decision on frames in memory, for each size, type, backend and rule.

        One read of the pixels and peakfinder8's search are timed beside it.
        """
        for size in sizes:
            shape = SHAPES[size]
            count = BLOCK_FRAMES if shape[0] <= TILE else LONG_BLOCK
            for dtype in types:
                frames = self.simulated.frames(shape, dtype, count)
                jobs: dict[str, tuple[Callable[[Frames], object], Frames]] = {"one read": (read, frames)}
                for backend in self.backends:
                    slow = backend.name in SLOW_BACKENDS
                    for rule in RULES if not slow or (size, dtype) == (sizes[0], types[0]) else ():
                        finder = HitFinder(rule=rule)
                        finder.backend = backend  # unguarded, so that the CPU cannot stand in for it
                        jobs[f"{backend.name}, {rule}"] = finder.process, frames[:FEW_FRAMES] if slow else frames
                seconds = self._take_turns(jobs)
                if dtype == types[0]:  # peakfinder8 takes float32, whatever the detector gives
                    some = self.simulated.frames(shape, "float32", max(PEER_PIXELS // frames[0].size, 2))
                    seconds |= time_peakfinder8(some, fitted(self.simulated.good, shape), self.simulated.beam)
                yield from (Timing("decision", size, dtype, by, each) for by, each in seconds.items())

    def eight_bit_key_points(self) -> Iterator[Timing]:
        """Times the paper's search alone on 8-bit frames, beside OpenCV's FAST."""
        frames = self.simulated.frames((TILE, TILE), np.uint8, BLOCK_FRAMES // 2)
        search = Search("paper", Settings.threshold, conditioning=Conditioning(ceiling=INVALID))
        jobs: dict[str, tuple[Callable[[Frames], object], Frames]] = {}
        for backend in self.backends:
            some = frames[:FEW_FRAMES] if backend.name in SLOW_BACKENDS else frames
            jobs[f"{backend.name}, paper"] = partial(search_all, backend, search), some
        if detect := opencv_fast(Settings.threshold):
            jobs["OpenCV FAST"] = (lambda some: [detect(frame) for frame in some]), frames
        yield from (Timing("key points", str(TILE), "uint8", *each) for each in self._take_turns(jobs).items())

    def medians(self) -> Iterator[Timing]:
        """Times the median of a stack of frames, beside NumPy's."""
        for depth in DEPTHS:
            stack = np.stack(self.simulated.frames((TILE, TILE), np.uint16, depth))
            jobs: dict[str, tuple[Callable[[Frames], object], Frames]] = {
                backend.name: (backend.median, list(stack))
                for backend in self.backends
                if depth <= backend.max_depth and (depth == DEPTHS[0] or backend.name not in SLOW_BACKENDS)
            }
            jobs["numpy.median"] = (lambda _, stack=stack: np.median(stack, axis=0)), list(stack)  # type: ignore[misc]
            for by, seconds in self._take_turns(jobs).items():
                yield Timing(f"median of {depth}", str(TILE), "uint16", by, seconds * depth)

    def _take_turns(self, jobs: dict[str, tuple[Callable[[Frames], object], Frames]]) -> dict[str, float]:
        """Returns each job's best seconds a frame.

        The jobs take turns, so that a busy moment of the machine slows them all. The first round also compiles.
        """
        best = dict.fromkeys(jobs, np.inf)
        for _ in range(self.rounds):
            for name, (job, frames) in jobs.items():
                start = time.perf_counter()
                job(frames)
                best[name] = min(best[name], (time.perf_counter() - start) / len(frames))
        return best


def read(frames: Frames) -> None:
    """Reads every pixel once, which is the least that any search must do."""
    for frame in frames:
        frame.max()


def search_all(backend: Backend, search: Search, frames: Frames) -> None:
    """Finds the key points of all frames, in batches of the backend's size."""
    for start in range(0, len(frames), backend.batch_size):
        backend.keypoints([Exposure(frame) for frame in frames[start : start + backend.batch_size]], search)
