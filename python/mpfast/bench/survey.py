"""What `mpfast bench` times."""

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
        """The shots in turn. Each is cut or repeated to fill the shape, so that all sizes have the same content."""
        dtype = np.dtype(dtype)
        top = 255 if dtype == np.uint8 else INVALID
        gap = np.array(GAP_VALUES[dtype.name], dtype)
        typed = [np.where(shot == INVALID, gap, shot.clip(max=top).astype(dtype)) for shot in self.shots]
        copies = -(-LEAST_BYTES // (SHOTS * shape[0] * shape[1] * dtype.itemsize))
        pool = [fitted(typed[index % SHOTS], shape) for index in range(min(copies * SHOTS, count))]
        return [pool[index % len(pool)] for index in range(count)]


def fitted(tile: NDArray[Any], shape: tuple[int, int]) -> NDArray[Any]:
    repeats = [-(-side // TILE) for side in shape]
    return np.tile(tile, repeats)[: shape[0], : shape[1]].copy()


class Timing(NamedTuple):
    work: str  # "decision", "8-bit key points" or "median of N"
    size: str
    dtype: str
    by: str
    seconds: float  # a frame, or a median


class Survey:
    def __init__(self, backends: Sequence[Backend], rounds: int) -> None:
        self.backends, self.rounds, self.simulated = backends, rounds, BenchFrames.simulate()

    def decisions(self, sizes: Sequence[str], types: Sequence[str]) -> Iterator[Timing]:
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
                if dtype == types[0]:  # it takes float32 whatever the detector gives
                    some = self.simulated.frames(shape, "float32", max(PEER_PIXELS // frames[0].size, 2))
                    seconds |= time_peakfinder8(some, fitted(self.simulated.good, shape), self.simulated.beam)
                yield from (Timing("decision", size, dtype, by, each) for by, each in seconds.items())

    def eight_bit_key_points(self) -> Iterator[Timing]:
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
        """Each job's best seconds a frame. Turns spread a busy moment over all of them; the first one compiles."""
        best = dict.fromkeys(jobs, np.inf)
        for _ in range(self.rounds):
            for name, (job, frames) in jobs.items():
                start = time.perf_counter()
                job(frames)
                best[name] = min(best[name], (time.perf_counter() - start) / len(frames))
        return best


def read(frames: Frames) -> None:
    for frame in frames:
        frame.max()


def search_all(backend: Backend, search: Search, frames: Frames) -> None:
    for start in range(0, len(frames), backend.batch_size):
        backend.keypoints([Exposure(frame) for frame in frames[start : start + backend.batch_size]], search)
