"""A stream with buffers of its own. While one lane computes, the next uploads and the host fills a third."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mpfast.backends.gpu.resident import is_resident
from mpfast.errors import DeviceError

TIMEOUT_SECONDS = 30.0
NOT_READY = 600  # cudaErrorNotReady
ALIGNMENT = 256
STAGING_BYTES = 1 << 20  # what one thread copies at a time


class Lane:
    """A CUDA stream, with named buffers on the device and in pinned memory that are reused from call to call."""

    def __init__(self, cupy: Any, index: int, spread: Callable[..., Iterable[Any]]) -> None:
        self._cupy, self._runtime, self._index, self._spread = cupy, cupy.cuda.runtime, index, spread
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.name = f"GPU {index}"
        self.uploaded = 0  # bytes of pixels
        self._on_device: dict[str, Any] = {}
        self._pinned: dict[str, NDArray[np.uint8]] = {}
        self._in_use: list[Any] = []  # what queued work still reads

    def wait(self) -> None:
        """Waits until all queued work is done. Only after that may the buffers be filled or grown.

        It polls, since CUDA's own wait has no time limit.
        """
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while status := self._runtime.streamQuery(self.stream.ptr):  # `Stream.done` takes an error for work under way
            if status != NOT_READY:
                raise self._runtime.CUDARuntimeError(status)
            if time.monotonic() > deadline:
                raise DeviceError(f"{self.name} did not finish within {TIMEOUT_SECONDS:g} s")
            os.sched_yield()
        self._in_use.clear()

    def device(self, name: str, size: int) -> int:
        """Returns the address of the named buffer on the device, which is grown to `size` bytes if need be."""
        if name not in self._on_device or self._on_device[name].nbytes < size:
            self._on_device.pop(name, None)
            with self.stream:  # CuPy's pool hands memory on in the order of the current stream
                self._on_device[name] = self._cupy.empty(max(size, 1), np.uint8)
        return int(self._on_device[name].data.ptr)

    def zeros(self, name: str, size: int) -> int:
        """Does what `device` does, and queues the clearing of those bytes."""
        address = self.device(name, size)
        self._runtime.memsetAsync(address, 0, size, self.stream.ptr)
        return address

    def pinned(self, name: str, size: int) -> NDArray[np.uint8]:
        """Returns `size` bytes of the named buffer in pinned host memory, which is grown if need be."""
        if name not in self._pinned or len(self._pinned[name]) < size:
            memory = self._cupy.cuda.alloc_pinned_memory(size)
            self._pinned[name] = np.frombuffer(memory, np.uint8, size)
        return self._pinned[name][:size]

    def holds(self, array: Any) -> bool:
        """Tells whether the array is contiguous and on this GPU, so that a kernel can read it in place."""
        return is_resident(array) and array.device.id == self._index and array.flags.c_contiguous

    def place(self, arrays: Sequence[Any], name: str = "pixels") -> list[int]:
        """Returns each array's address on the device, or 0 for `None`. An array that is not there is uploaded once."""
        addresses, absent, size = {id(None): 0}, [], 0
        for key, array in {id(array): array for array in arrays if array is not None}.items():
            if self.holds(array):
                addresses[key] = array.data.ptr
                self._in_use.append(array)
            else:
                host = np.ascontiguousarray(array) if isinstance(array, np.ndarray) else array.get()
                absent.append((key, host.reshape(-1).view(np.uint8), size))
                size += -(-host.nbytes // ALIGNMENT) * ALIGNMENT
        if absent:
            base = self.device(name, size)
            addresses |= {key: base + offset for key, _, offset in absent}
            self._send([(data, offset) for _, data, offset in absent], base, name, size)
        return [addresses[id(array)] for array in arrays]

    def _send(self, parts: list[tuple[NDArray[np.uint8], int]], base: int, name: str, size: int) -> None:
        """Queues the upload of each part, after copying it into pinned memory unless it is pinned already."""
        pieces: list[tuple[NDArray[np.uint8], NDArray[np.uint8]]] = []
        for data, offset in parts:
            self.uploaded += len(data)
            if self._runtime.pointerGetAttributes(data.ctypes.data).type != self._runtime.memoryTypeHost:
                staged = self.pinned(name, size)[offset : offset + len(data)]
                cuts = range(STAGING_BYTES, len(data), STAGING_BYTES)
                pieces += zip(np.split(staged, cuts), np.split(data, cuts), strict=True)
                data = staged
            self._in_use.append(data)
        list(self._spread(lambda piece: np.copyto(*piece), pieces))
        for data, (_, offset) in zip(self._in_use[-len(parts) :], parts, strict=True):
            self._upload(base + offset, data)

    def table(self, numbers: ArrayLike, name: str) -> int:
        """Uploads addresses or other 64-bit numbers, and returns the address of that table on the device."""
        staged = self.pinned(name, 8 * np.size(numbers))
        staged.view(np.uint64)[:] = np.ravel(numbers)
        address = self.device(name, len(staged))
        self._upload(address, staged)
        return address

    def _upload(self, address: int, data: NDArray[np.uint8]) -> None:
        runtime = self._runtime
        runtime.memcpyAsync(address, data.ctypes.data, len(data), runtime.memcpyHostToDevice, self.stream.ptr)

    def fetch(self, name: str, size: int, rows: int = 1, pitch: int = 0) -> NDArray[np.uint8]:
        """Queues a copy to the host of the first `size` bytes of each row of a device buffer.

        The returned array holds them after `wait`, until the buffer of this name is used again.
        """
        out, runtime = self.pinned(name, rows * size), self._runtime
        target, address, kind = out.ctypes.data, self._on_device[name].data.ptr, runtime.memcpyDeviceToHost
        if rows == 1:
            runtime.memcpyAsync(target, address, size, kind, self.stream.ptr)
        else:
            runtime.memcpy2DAsync(target, size, address, pitch, size, rows, kind, self.stream.ptr)
        return out
