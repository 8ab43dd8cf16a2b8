"""A strict stand-in for the CuPy calls of the GPU backend, whose kernels g++ compiles from the same source.

NumPy cannot read its arrays, new memory holds rubbish, and queued work is done only when its own stream is waited for.
`emulated_gpu()` gives a backend on it; `install(monkeypatch)` makes it the GPU of the whole package.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import sys
import threading
import weakref
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from mpfast.backends.gpu import driver
from mpfast.backends.gpu.backend import GpuBackend

SHIM = Path(__file__).with_name("cuda_on_cpu.hpp")
BUILD = Path(__file__).resolve().parents[2] / "build" / "gpu"
FLAGS = ["-std=c++17", "-O1", "-shared", "-fPIC", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-Wl,-Bsymbolic"]
SANITIZERS = ["-fsanitize=address,alignment,bounds,shift", "-fno-sanitize-recover=all", "--param=asan-stack=0"]
UNREGISTERED, HOST, DEVICE = 0, 1, 2
TO_DEVICE, TO_HOST, WITHIN_DEVICE = 1, 2, 3
NOT_READY = 600
_one_launch = threading.Lock()


@cache
def build(code, sanitized=False):
    text = "\n".join([SHIM.read_text(), code, *(f"EXPORT({name})" for name in kernel_names(code))])
    flags = FLAGS + SANITIZERS * sanitized
    library = BUILD / f"{hashlib.sha256(repr((text, flags)).encode()).hexdigest()[:20]}.so"
    if not library.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")
        subprocess.run(["g++", *flags, "-x", "c++", "-", "-o", partial], input=text, text=True, check=True)
        partial.replace(library)
    return library


def kernel_names(code):
    return re.findall(r"__global__ void (?:__launch_bounds__\(.*?\) )?(\w+)\(", code)


class CudaError(RuntimeError):
    pass


class CudaStatusError(RuntimeError):
    def __init__(self, status):
        super().__init__({700: "cudaErrorIllegalAddress", 719: "cudaErrorLaunchFailure"}[status])


class Array:
    def __init__(self, hidden):
        self._hidden, self.device = hidden, SimpleNamespace(id=0)
        self.data = SimpleNamespace(ptr=hidden.ctypes.data)
        for name in "shape", "dtype", "size", "nbytes", "ndim", "flags":
            setattr(self, name, getattr(hidden, name))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self._hidden)

    def __getitem__(self, key):
        return Array(self._hidden[key])

    def get(self):
        return self._hidden.copy()

    def copy(self):
        return Array(self._hidden.copy())

    def take(self, indices):
        return Array(self._hidden.take(indices._hidden))

    def reshape(self, *shape):
        return Array(self._hidden.reshape(*shape))

    def astype(self, dtype, copy=True):
        return Array(self._hidden.astype(dtype, copy=copy))


class Cupy:
    """`fault` is the status of the next wait; `hung` streams never finish; `corrupt` may change each download."""

    ndarray = Array

    def __init__(self, sanitized=False):
        self.sanitized, self.fault, self.hung, self.corrupt, self.free_bytes = sanitized, None, False, None, 1 << 34
        self.launches, self.most_busy, self.devices = [], 0, 1
        self._regions, self._streams = {}, {}
        self._current = [Stream(self)]
        runtime = SimpleNamespace(
            memcpyHostToDevice=TO_DEVICE,
            memcpyDeviceToHost=TO_HOST,
            memcpyDeviceToDevice=WITHIN_DEVICE,
            memoryTypeHost=HOST,
            getDeviceCount=lambda: self.devices,
            getDeviceProperties=lambda device: {"name": b"CPU emulation", "totalGlobalMem": 1 << 34},
            pointerGetAttributes=lambda ptr: SimpleNamespace(type=self._kind(ptr, 1)),
            streamQuery=lambda stream: self._streams[stream].step(),
            CUDARuntimeError=CudaStatusError,
            memsetAsync=self._memset,
            memcpyAsync=lambda dst, src, size, kind, stream: self._copy(dst, size, src, size, size, 1, kind, stream),
            memcpy2DAsync=self._copy,
        )
        self.cuda = SimpleNamespace(
            runtime=runtime,
            Device=lambda device: memoryview(b""),  # any context manager
            Stream=lambda non_blocking: Stream(self),
            get_current_stream=lambda: self._current[-1],
            alloc_pinned_memory=lambda size: self._allocate(size, HOST),
        )

    def empty(self, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if size > self.free_bytes:
            raise MemoryError(f"Out of memory allocating {size} bytes")
        return Array(self._allocate(size, DEVICE).view(dtype).reshape(shape))

    def asarray(self, a):
        array = self.empty(a.shape, a.dtype)
        array._hidden[...] = a
        return array

    def RawModule(self, code, options):
        library = ctypes.CDLL(str(build(code, self.sanitized)))
        return SimpleNamespace(get_function=lambda name: Kernel(self, name, library[f"launch_{name}"]))

    def _allocate(self, size, kind):
        memory = np.full(size, 0xA5, np.uint8)
        self._regions[memory.ctypes.data] = size, kind
        weakref.finalize(memory, self._regions.pop, memory.ctypes.data)
        return memory

    def _kind(self, address, size):
        regions = self._regions.copy().items()
        return next((kind for start, (room, kind) in regions if start <= address <= start + room - size), UNREGISTERED)

    def _memset(self, ptr, value, size, stream):
        def fill():
            assert self._kind(ptr, size) == DEVICE
            ctypes.memset(ptr, value, size)

        self._streams[stream].queue.append(fill)

    def _copy(self, dst, dpitch, src, spitch, width, height, kind, stream):
        def copy():
            kinds = self._kind(src, spitch * (height - 1) + width), self._kind(dst, dpitch * (height - 1) + width)
            assert kinds == {TO_DEVICE: (HOST, DEVICE), TO_HOST: (DEVICE, HOST), WITHIN_DEVICE: (DEVICE, DEVICE)}[kind]
            for row in range(height):
                ctypes.memmove(dst + row * dpitch, src + row * spitch, width)
            if kind == TO_HOST and self.corrupt:
                self.corrupt(np.ctypeslib.as_array((ctypes.c_uint8 * width).from_address(dst)))

        assert 0 < width <= min(dpitch, spitch)
        self._streams[stream].queue.append(copy)


class Stream:
    def __init__(self, cupy):
        self._cupy, self.queue, self.ptr = cupy, [], len(cupy._streams)
        cupy._streams[self.ptr] = self

    def __enter__(self):
        self._cupy._current.append(self)

    def __exit__(self, *error):
        self._cupy._current.pop()

    def step(self):
        """Each look does one, and gives CUDA's status."""
        cupy = self._cupy
        cupy.most_busy = max(cupy.most_busy, sum(bool(stream.queue) for stream in cupy._streams.values()))
        if self.queue and cupy.fault:
            return cupy.fault
        if self.queue and not cupy.hung:
            self.queue.pop(0)()
        return NOT_READY if self.queue else 0

    def synchronize(self):
        while status := self.step():
            if status != NOT_READY:
                raise CudaStatusError(status)


class Kernel:
    def __init__(self, cupy, name, function):
        self._cupy, self._function = cupy, function
        self._name = name

    def __call__(self, grid, block, args, *, shared_mem=0):
        assert type(grid) is type(block) is type(args) is tuple
        grid, (threads,) = (*grid, 1, 1)[:3], block
        assert min(grid) > 0 and max(grid[1:]) < 1 << 16 and shared_mem <= 48 << 10
        assert all(isinstance(value, np.generic | np.ndarray) and value.size == 1 for value in args)
        values = [np.array(value) for value in args]
        shape = (ctypes.c_uint * 5)(*grid, threads, shared_mem)
        sizes = (ctypes.c_uint * (len(values) + 1))(*(value.nbytes for value in values))

        def launch():
            addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
            with _one_launch:
                if status := self._function(shape, addresses, sizes):
                    raise CudaError(f"{self._name}: {'wrong arguments' if status == 1 else 'threads diverged'}")

        self._cupy.launches.append(self._name)
        self._cupy._current[-1].queue.append(launch)


def emulated_gpu(threads=1, cupy=None):
    return GpuBackend(cupy or Cupy(), 0, threads)


def install(monkeypatch):
    cupy = Cupy()
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(driver, "check_driver", lambda: None)
    monkeypatch.setattr(driver, "import_module", lambda name: cupy)
    return cupy
