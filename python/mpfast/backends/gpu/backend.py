"""The `gpu` backend: cuts work into groups, queues each on a lane and checks what comes back."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import cycle
from typing import Any, TypeVar

import numpy as np

from mpfast.backends.arithmetic import INVALID
from mpfast.backends.cpu.backend import CpuBackend
from mpfast.backends.gpu import driver, kernels
from mpfast.backends.gpu.kernels import COMPACT_THREADS, RUN, WARP, Variant
from mpfast.backends.gpu.lane import Lane
from mpfast.backends.interface import Backend, Conditioning, Exposure, KeyPoints, Plane, Search, Summary
from mpfast.backends.options import DeviceOptions
from mpfast.errors import DeviceError, InputError
from mpfast.look_ahead import look_ahead

LANES = 3
UPLOAD_BYTES = 16 << 20  # of a group from the host: long beside a launch, yet a batch has several to overlap
RESIDENT_BYTES = 1 << 30  # of a group that is on the device
GROUP_FRAMES = 4096
RECORD_BYTES = 4

Result = TypeVar("Result")


def open_gpu(options: DeviceOptions, threads: int = 1) -> "GpuBackend":
    cupy, index = driver.load_cupy(), options.device or 0
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        if index < count:
            return GpuBackend(cupy, index, threads)
    except Exception as error:
        raise InputError(
            f"CuPy cannot use GPU {index}: {error}. It needs free memory, and a CuPy and NVRTC that suit the driver:"
            " pip install 'mpfast[gpu]' for CUDA 12, or 'cupy-cuda13x[ctk]' for CUDA 13"
        ) from error
    raise InputError(f"there is no GPU {index}: choose a device from 0 to {count - 1}")


def shared_gpu(index: int) -> "GpuBackend":
    """One backend a GPU for single calls, which would otherwise each set up streams and buffers."""
    return _opened(driver.load_cupy(), index)


@cache
def _opened(cupy: Any, index: int) -> "GpuBackend":
    return open_gpu(DeviceOptions(device=index))


class GpuBackend(Backend):
    """Pixels, masks and backgrounds may also be CuPy arrays, which are read in place."""

    name = "gpu"
    batch_size = 32

    def __init__(self, cupy: Any, index: int, threads: int) -> None:
        self._cupy, self._index = cupy, index
        device = cupy.cuda.runtime.getDeviceProperties(index)
        self.description = f"{device['name'].decode()} (GPU {index}, {device['totalGlobalMem'] / 2**30:.0f} GiB)"
        self._lock = threading.Lock()
        self._kernels: dict[tuple[Variant | None, str], Any] = {}
        self._background: tuple[Any, int] = None, 0  # the array last used, and its address on the device
        spread = map if threads == 1 else ThreadPoolExecutor(threads).map
        with cupy.cuda.Device(index):
            self._lanes = [Lane(cupy, index, spread) for _ in range(LANES)]
            self._kernel(None, "scan")  # a missing compiler shows now

    def counters(self) -> dict[str, int]:
        return {"uploaded_bytes": sum(lane.uploaded for lane in self._lanes)}

    def search(self, frames: Sequence[Exposure], search: Search, capacity: int) -> list[KeyPoints]:
        if frames[0].conversion:
            frames = [Exposure(self.condition(frame, search.conditioning)) for frame in frames]
            search = replace(search, conditioning=Conditioning(valid_range=(0, INVALID - 1)))
        pixels = frames[0].pixels
        with self._working():
            background = self._keep(search.background)
            room = UPLOAD_BYTES if self._lanes[0].resident(pixels) is None else RESIDENT_BYTES
            capacity = min(capacity, pixels.size)
            step = min(max(room // max(pixels.nbytes, RECORD_BYTES * capacity), 1), GROUP_FRAMES)
            groups = (frames[first : first + step] for first in range(0, len(frames), step))
            jobs = (partial(self._queue_search, group, search, background, capacity) for group in groups)
            return [points for group in self._overlap(jobs) for points in group]

    def summarise(self, frame: Exposure, search: Search) -> Summary:
        return CpuBackend().summarise(frame, search)

    def condition(self, frame: Exposure, conditioning: Conditioning) -> Plane:
        if frame.conversion:
            return CpuBackend().condition(frame, conditioning)
        lane, pixels = self._lanes[0], frame.pixels
        with self._working():
            arguments = _arguments(
                pixels, Search("paper", 0, conditioning=conditioning), lane.table(lane.place((pixels, frame.invalid)))
            )
            plane = np.uint64(lane.device("plane", 2 * pixels.size))
            kernel = self._kernel(Variant(pixels.dtype.name), "condition")
            with lane.stream:
                kernel((_blocks(pixels.size, COMPACT_THREADS),), (COMPACT_THREADS,), (arguments, plane))
            out = lane.fetch("plane", 2 * pixels.size)
            lane.wait()
            return out.view(np.uint16).reshape(pixels.shape).copy()

    def median(self, frames: Sequence[Plane]) -> Plane:
        pixels = frames[0].size
        out = np.empty(pixels, np.uint16)

        def queue(part: slice, lane: Lane) -> Callable[[], None]:
            size = out[part].nbytes
            planes = frames if size == out.nbytes else [frame.reshape(-1)[part] for frame in frames]
            self._queue_median(lane, planes, lane.device("plane", size))
            return partial(np.copyto, out[part], lane.fetch("plane", size).view(np.uint16))

        step = max(UPLOAD_BYTES // 2 // min(len(frames), 32), 1)  # shorter copies would not fill the link
        with self._working():
            if all(self._lanes[0].resident(frame) is not None for frame in frames):
                step = pixels
            self._overlap(partial(queue, slice(first, first + step)) for first in range(0, pixels, step))
        return out.reshape(frames[0].shape)

    @contextmanager
    def _working(self) -> Iterator[None]:
        with self._lock:
            try:
                with self._cupy.cuda.Device(self._index):
                    self._cupy.cuda.get_current_stream().synchronize()  # the caller may still be making its arrays
                    for lane in self._lanes:
                        lane.wait()  # for what an interrupted call left
                    yield
            except DeviceError:
                raise
            except Exception as error:  # CuPy's errors have no common base
                raise DeviceError(f"{self.description}: {type(error).__name__}: {error}") from error

    def _overlap(self, jobs: Iterable[Callable[[Lane], Callable[[], Result]]]) -> list[Result]:
        """A job queues work on a lane, and returns what to call when that is done."""
        queued = ((lane, job(lane)) for job, lane in zip(jobs, cycle(self._lanes)))
        results = []
        for lane, collect in look_ahead(queued, LANES - 1):
            lane.wait()
            results.append(collect())
        return results

    def _kernel(self, variant: Variant | None, name: str) -> Any:
        if (variant, name) not in self._kernels:
            module = self._cupy.RawModule(code=kernels.source(variant), options=kernels.OPTIONS)
            self._kernels[variant, name] = module.get_function(name)
        return self._kernels[variant, name]

    def _keep(self, background: Plane | None) -> int:
        """The address of a background, which stays on the device until another is used."""
        if background is None:
            return 0
        # CuPy arrays are looked at afresh, as their owner may have changed one that had to be copied.
        if background is not self._background[0] or not isinstance(background, np.ndarray):
            self._background = None, 0
            (address,) = self._lanes[0].place([background], "background")
            self._lanes[0].wait()  # the other lanes read it too
            self._background = background, address
        return self._background[1]

    def _queue_search(
        self, frames: Sequence[Exposure], search: Search, background: int, capacity: int, lane: Lane
    ) -> Callable[[], list[KeyPoints]]:
        pixels, count = frames[0].pixels, len(frames)
        height, width = pixels.shape
        words, addresses = (
            _blocks(width, WARP),
            lane.place([array for frame in frames for array in (frame.pixels, frame.invalid)]),
        )
        direct = (
            search.conditioning.raw_limit(pixels.dtype) is not None
            and not any(addresses[1::2])
            and not (width % RUN or background % (2 * RUN))
            and not any(address % (pixels.dtype.itemsize * RUN) for address in addresses[::2])
        )
        rule = self._kernel(Variant(pixels.dtype.name, direct, direct and background != 0), search.rule)
        marks = np.uint64(lane.zeros("marks", 4 * count * height * words))
        row_counts = np.uint64(lane.zeros("row_counts", 4 * count * height))
        row_starts = np.uint64(lane.device("row_starts", 4 * count * height))
        found = np.uint64(lane.device("found", 4 * count))
        records = np.uint64(lane.device("records", RECORD_BYTES * count * capacity))
        arguments = _arguments(pixels, search, lane.table(addresses), background, int(marks), int(row_counts))
        with lane.stream:
            grid = _blocks(width, kernels.BLOCK_COLUMNS), _blocks(height, kernels.BLOCK_ROWS), count
            rule(grid, (kernels.SEARCH_THREADS,), (arguments,))
            self._kernel(None, "scan")((count,), (COMPACT_THREADS,), (row_counts, np.int32(height), row_starts, found))
            self._kernel(None, "scatter")(
                (_blocks(height, COMPACT_THREADS // WARP), count),
                (COMPACT_THREADS,),
                (marks, row_counts, row_starts, np.int32(height), np.int32(words), np.uint32(capacity), records),
            )
        return partial(self._collect, lane, lane.fetch("found", 4 * count).view(np.uint32), capacity, pixels.shape)

    def _collect(self, lane: Lane, found: Any, capacity: int, shape: tuple[int, ...]) -> list[KeyPoints]:
        """Fetches only as many records of each frame as the fullest has."""
        if found.max() > shape[0] * shape[1]:
            raise DeviceError(f"{self.description} counted more key points than pixels")
        most = min(int(found.max()), capacity)
        if not most:
            return [KeyPoints(count, np.empty((0, 2), np.uint16)) for count in found.tolist()]
        fetched = lane.fetch("records", RECORD_BYTES * most, len(found), RECORD_BYTES * capacity)
        lane.wait()
        records = fetched.view(np.uint16).reshape(len(found), most, 2)
        rows, columns, used = records[..., 0], records[..., 1], np.arange(most) < found[:, None]
        wrong = (rows >= shape[0]) | (columns >= shape[1])
        wrong[:, 1:] |= np.diff(rows.astype(np.int64) << 16 | columns) <= 0
        if (wrong & used).any():
            raise DeviceError(f"{self.description} gave records outside the frame or out of order")
        return [KeyPoints(count, own[:count].copy()) for count, own in zip(found.tolist(), records, strict=True)]

    def _queue_median(self, lane: Lane, frames: Sequence[Any], plane: int) -> None:
        depth, size = len(frames), frames[0].size
        threads = min(kernels.SHARED_BYTES // (4 * depth) // WARP * WARP, COMPACT_THREADS)
        arguments = np.uint64(lane.table(lane.place(frames))), np.int32(depth), np.uint32(size), np.uint64(plane)
        kernel = self._kernel(None, "median")
        with lane.stream:
            kernel((_blocks(size, 2 * threads),), (threads,), arguments, shared_mem=4 * depth * threads)


def _blocks(size: int, block: int) -> int:
    return -(-size // block)


def _arguments(pixels: Any, search: Search, frames: int, background: int = 0, marks: int = 0, counts: int = 0) -> Any:
    """A `struct Search`. CuPy passes a NumPy array of one element by value."""
    conditioning = search.conditioning
    fields = (
        *(frames, background, marks, counts, *pixels.shape, min(search.threshold, INVALID + 1), search.margin),
        *(conditioning.scale, conditioning.offset, conditioning.ceiling, *conditioning.bounds(pixels.dtype)),
    )
    return np.array([fields], kernels.search_layout(pixels.dtype))
