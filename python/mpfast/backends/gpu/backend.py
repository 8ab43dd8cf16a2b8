"""The `gpu` backend: cuts work into groups, queues each on a lane and checks what comes back."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import cycle
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from mpfast.backends.arithmetic import INVALID
from mpfast.backends.gpu import driver, kernels
from mpfast.backends.gpu.group import RECORD_BYTES, Group
from mpfast.backends.gpu.kernels import COMPACT_THREADS, WARP, Variant, blocks
from mpfast.backends.gpu.lane import Lane
from mpfast.backends.gpu.resident import array_of
from mpfast.backends.interface import (
    Backend,
    Conditioning,
    Conversion,
    Exposure,
    KeyPoints,
    Patches,
    Plane,
    Scan,
    Search,
    Thumbnail,
    usual_capacity,
)
from mpfast.backends.options import DeviceOptions
from mpfast.errors import DeviceError, InputError
from mpfast.support.look_ahead import look_ahead

LANES = 3
UPLOAD_BYTES = 16 << 20  # of a group from the host: long beside a launch, yet a batch has several to overlap
RESIDENT_BYTES = 1 << 30  # of a group that is on the device
GROUP_FRAMES = 4096
# Set by Open MPI, MPICH and Intel MPI, and Slurm. Slurm's is last, since `mpirun` in a batch job inherits it as 0.
RANKS_IN_NODE = "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"

Result = TypeVar("Result")


def open_gpu(options: DeviceOptions, threads: int = 1) -> "GpuBackend":
    """Opens the backend on the GPU that the options name. If they name none, a node's ranks take its GPUs in turn."""
    cupy, index = driver.load_cupy(), options.device or 0
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        if options.device is None and count:
            index = (
                next((int(rank) for name in RANKS_IN_NODE if (rank := os.environ.get(name, "")).isdecimal()), 0) % count
            )
        if index < count:
            return GpuBackend(cupy, index, threads)
    except Exception as error:
        raise InputError(
            f"CuPy cannot use GPU {index}: {error}. It needs free memory, and a CuPy and NVRTC that suit the driver:"
            " pip install 'mpfast[gpu]' for CUDA 12, or 'cupy-cuda13x[ctk]' for CUDA 13"
        ) from error
    raise InputError(f"there is no GPU {index}: choose a device from 0 to {count - 1}")


def shared_gpu(index: int) -> "GpuBackend":
    """Returns this GPU's shared backend, so that single calls do not each set up streams and buffers."""
    return _opened(driver.load_cupy(), index)


@cache
def _opened(cupy: Any, index: int) -> "GpuBackend":
    return open_gpu(DeviceOptions(device=index))


class GpuBackend(Backend):
    """The backend that runs on one NVIDIA GPU.

    Pixels, masks and backgrounds may also be CuPy arrays, which are read in place.
    """

    name = "gpu"
    batch_size = 32

    def __init__(self, cupy: Any, index: int, threads: int) -> None:
        self._cupy, self._index = cupy, index
        device = cupy.cuda.runtime.getDeviceProperties(index)
        self.description = f"{device['name'].decode()} (GPU {index}, {device['totalGlobalMem'] / 2**30:.0f} GiB)"
        self._lock = threading.Lock()
        self._kernels: dict[tuple[Variant | None, str], Any] = {}
        self._background: tuple[Any, int] = None, 0  # the array last used, and its address on the device
        self._conversions: WeakKeyDictionary[Conversion, Any] = WeakKeyDictionary()
        spread = map if threads == 1 else ThreadPoolExecutor(threads).map
        with cupy.cuda.Device(index):
            self._lanes = [Lane(cupy, index, spread) for _ in range(LANES)]
            self._kernel(None, "scan")  # a missing compiler shows now

    def counters(self) -> dict[str, int]:
        return {"uploaded_bytes": sum(lane.uploaded for lane in self._lanes)}

    def search(self, frames: Sequence[Exposure], search: Search, capacity: int) -> list[KeyPoints]:
        return self._searched(frames, search, capacity, lambda group, _: group.key_points)

    def scan(self, frames: Sequence[Exposure], search: Search) -> list[Scan]:
        def finish(group: Group, lane: Lane) -> Callable[[], list[tuple[KeyPoints, Patches | None, Thumbnail]]]:
            thumbnails = group.queue_thumbnails(search.thumbnail_shift)

            def collect() -> list[tuple[KeyPoints, Patches | None, Thumbnail]]:
                patches, lists = group.queue_patches(), group.key_points()
                lane.wait()
                return list(zip(lists, patches(), thumbnails(), strict=True))

            return collect

        scans, first = [], self._searched(frames, search, usual_capacity(array_of(frames[0]).size), finish)
        for frame, (points, patches, thumbnail) in zip(frames, first, strict=True):
            if points.overflow and frame.conversion:
                ((points, patches, _),) = self._searched([frame], search, points.found, finish)
            elif points.overflow:  # so many patches would be larger than the frame
                (points,) = self.search([frame], search, points.found)
            scans.append(Scan(points.records, patches, thumbnail))
        return scans

    def make_thumbnail(self, frame: Exposure, search: Search) -> Thumbnail:
        return self._searched([frame], search, 0, lambda group, _: group.queue_thumbnails(search.thumbnail_shift))[0]

    def condition(self, frame: Exposure, conditioning: Conditioning) -> Plane:
        lane, (height, width) = self._lanes[0], frame.stored.shape
        with self._working():
            group = self._group([frame], lane)
            group.queue_levels(conditioning)
            out = lane.fetch("levels", 2 * height * group.pitch)
            lane.wait()
            return out.view(np.uint16).reshape(height, -1)[:, :width].copy()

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
            if all(map(self._lanes[0].holds, frames)):
                step = pixels
            self._overlap(partial(queue, slice(first, first + step)) for first in range(0, pixels, step))
        return out.reshape(frames[0].shape)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Holds the GPU for one caller once earlier work has ended, and turns any error into a `DeviceError`."""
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
        """Runs the jobs on the lanes in turn, and returns their results in order.

        A job queues work on a lane, and returns the function to call when that work is done.
        """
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

    def _searched(
        self,
        frames: Sequence[Exposure],
        search: Search,
        capacity: int,
        finish: Callable[[Group, Lane], Callable[[], list[Result]]],
    ) -> list[Result]:
        """Searches the frames group by group, and returns a result for each frame.

        `finish` may queue more work after a group's search, and returns the function that collects its results.
        """
        pixels = array_of(frames[0])
        capacity = min(capacity, pixels.size)

        def job(part: Sequence[Exposure], lane: Lane) -> Callable[[], list[Result]]:
            group = self._group(part, lane)
            group.queue_search(search, background, capacity)
            return finish(group, lane)

        with self._working():
            background = self._keep(search.background)
            room = RESIDENT_BYTES if self._lanes[0].holds(pixels) else UPLOAD_BYTES
            step = min(max(room // max(pixels.nbytes, RECORD_BYTES * capacity), 1), GROUP_FRAMES)
            jobs = (partial(job, frames[first : first + step]) for first in range(0, len(frames), step))
            return [result for results in self._overlap(jobs) for result in results]

    def _group(self, frames: Sequence[Exposure], lane: Lane) -> Group:
        conversions = [self._on_device(frame.conversion) for frame in frames if frame.conversion]
        return Group(lane, self._kernel, frames, conversions)

    def _on_device(self, conversion: Conversion) -> int:
        """Returns the device's address of a conversion's pedestals, which its factors follow.

        They are uploaded once, and stay for as long as the conversion lives.
        """
        if conversion not in self._conversions:
            self._conversions[conversion] = self._cupy.asarray(np.stack([conversion.pedestals, conversion.factors]))
            self._cupy.cuda.get_current_stream().synchronize()
        return int(self._conversions[conversion].data.ptr)

    def _keep(self, background: Plane | None) -> int:
        """Returns the device's address of a background, or 0 for none. It stays there until another is used."""
        if background is None:
            return 0
        # CuPy arrays are looked at afresh, as their owner may have changed one that had to be copied.
        if background is not self._background[0] or not isinstance(background, np.ndarray):
            self._background = None, 0
            group = Group(self._lanes[0], self._kernel, [Exposure(background)], name="background ")
            (address,), *_ = group.planes(Conditioning(ceiling=INVALID))
            self._lanes[0].wait()  # the other lanes read it too
            self._background = background, address
        return self._background[1]

    def _queue_median(self, lane: Lane, frames: Sequence[Any], plane: int) -> None:
        depth, size = len(frames), frames[0].size
        threads = min(kernels.SHARED_BYTES // (4 * depth) // WARP * WARP, COMPACT_THREADS)
        arguments = (
            np.uint64(lane.table(lane.place(frames), "planes")),
            np.int32(depth),
            np.uint32(size),
            np.uint64(plane),
        )
        kernel = self._kernel(None, "median")
        with lane.stream:
            kernel((blocks(size, 2 * threads),), (threads,), arguments, shared_mem=4 * depth * threads)
