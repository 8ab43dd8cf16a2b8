"""Sets up one run of a kernel, takes it through a simulator, and unpacks its results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.interface import Conversion, KeyPoints, Scan, Search
from mpfast.fpga import layout
from mpfast.fpga.interface import (
    ALIGNMENT,
    CONTROL,
    MAPS,
    PATCH,
    RECORD,
    STATUS,
    Control,
    KeypointKernel,
    MedianKernel,
    NetworkKernel,
    ScanKernel,
)
from mpfast.fpga.layout import Bytes
from mpfast.fpga.runtimes.interface import PAGE
from mpfast.fpga.simulator import Simulator

UNWRITTEN = 0xA4  # fills the output buffers; as a status, it lacks `Flag.WRITTEN`


@dataclass
class Launch:
    """The buffers and scalars of one run of a simulated kernel. The results appear in the same buffers."""

    buffers: dict[str, Bytes]  # by pointer argument
    scalars: dict[str, int]

    @property
    def status(self) -> NDArray[np.void]:
        """The status records that the run has written, with a count and flags in each."""
        return self.buffers["status"].view(STATUS)

    def key_points(self) -> list[KeyPoints]:
        """Returns the key points that the run wrote for each frame."""
        records = self.buffers["records"].view("<u2").reshape(len(self.status), self.scalars["capacity"], 2)
        return [KeyPoints(int(count), room[:count]) for count, room in zip(self.status["count"], records, strict=True)]

    def scans(self) -> list[Scan]:
        """Returns the records, patches and thumbnail that a scan kernel wrote for each frame."""
        records = [points.records for points in self.key_points()]
        patches = layout.unpack_patches(self.buffers["patches"], list(map(len, records)))
        shape = self.scalars["height"], self.scalars["width"]
        return list(
            map(Scan, records, patches, layout.unpack_thumbnails(self.buffers["thumbnails"], shape, len(records)))
        )

    def medians(self, like: NDArray[Any]) -> NDArray[Any]:
        """Returns the plane of medians, with the shape and type of `like`, which must have the kernel's pixel type."""
        return self.buffers["medians"].view(like.dtype)[: like.size].reshape(like.shape)

    def run(self, simulator: Simulator, max_cycles: int = 10**8) -> int:
        """Fills the output buffers and returns the clocks taken."""
        self.start(simulator)
        return self.finish(simulator, max_cycles)

    def start(self, simulator: Simulator) -> None:
        """Maps the buffers into the simulator's memory, and starts the kernel.

        The addresses are awkward on purpose. No two buffers are in the same 4 GB, and a buffer is aligned to a page
        only if it must be.
        """
        on_pages = ("ring", "slots", "background", *MAPS) if isinstance(simulator.kernel, NetworkKernel) else ()
        self._addresses = {
            name: (n << 36) - n * (PAGE if name.startswith(on_pages) else ALIGNMENT)
            for n, name in enumerate(self.buffers, 1)
        }
        for name, address in self._addresses.items():
            simulator.map(address, self.buffers[name])
        self._strays = simulator.stray_accesses
        simulator.start(self._addresses | self.scalars)

    def finish(self, simulator: Simulator, max_cycles: int) -> int:
        """Runs the kernel to its end and returns the clocks taken. It raises if `max_cycles` were too few."""
        cycles = simulator.advance(max_cycles)
        done = simulator.read(CONTROL) & Control.DONE
        for address in self._addresses.values():
            simulator.unmap(address)
        if not done:
            raise RuntimeError(f"{simulator.kernel.name} was not done after {cycles} clocks")
        self.check(simulator)
        return cycles

    def check(self, simulator: Simulator) -> None:
        """Raises if the kernel has gone outside its buffers, or broken a rule of the bus, since it was started."""
        if simulator.stray_accesses != self._strays:
            raise RuntimeError(f"{simulator.kernel.name} went outside its buffers or broke a rule of the bus")


def search_launch(
    kernel: KeypointKernel,
    frames: Sequence[NDArray[Any]],
    search: Search,
    max_valid: int,
    capacity: int,
    conversion: Conversion | None = None,
) -> Launch:
    """Prepares a run that searches or scans `frames`, which are conditioned, or raw with a `conversion`.

    The buffers of unused planes are empty, so that reading one counts as a stray access.
    """
    height, width = frames[0].shape
    size = layout.stripe_bytes(kernel, (height, width))
    pixels = [_buffer(size * len(frames)) for _ in range(kernel.stripes)]
    background = [_buffer(0 if search.background is None else size) for _ in range(kernel.stripes)]
    for index, frame in enumerate(frames):
        layout.pack_frame(kernel, frame, pixels, index)
    if search.background is not None:
        layout.pack_frame(kernel, search.background, background)
    buffers = {port.name: stripe for port, stripe in zip(kernel.ports, pixels + background, strict=False)}
    if isinstance(kernel, ScanKernel):
        buffers |= {name: _buffer(size if conversion else 0) for name in MAPS}
        for name, plane in layout.maps(conversion).items() if conversion else ():
            layout.pack_frame(kernel, plane, [buffers[name]])
        buffers["patches"] = _buffer(len(frames) * capacity * PATCH.itemsize)
        buffers["thumbnails"] = _buffer(len(frames) * layout.thumbnail_type((height, width)).itemsize)
    buffers["records"] = _buffer(len(frames) * capacity * RECORD.itemsize)
    buffers["status"] = _buffer(len(frames) * STATUS.itemsize)
    scalars = search_scalars(kernel, (height, width), search, max_valid, capacity, conversion is not None)
    return Launch(buffers, scalars | {"frames": len(frames)})


def search_scalars(
    kernel: KeypointKernel, shape: tuple[int, ...], search: Search, max_valid: int, capacity: int, raw: bool
) -> dict[str, int]:
    """Returns all the scalar arguments of a search or scan except `frames`."""
    scalars = {"height": shape[0], "width": shape[1], "capacity": capacity, "max_valid": max_valid}
    scalars |= {"threshold": search.threshold, "margin": search.margin, "thumbnail_shift": search.thumbnail_shift}
    scalars |= {"use_background": int(search.background is not None), "raw": int(raw)}
    return {name: value for name, value in scalars.items() if name in kernel.scalars}


def median_launch(kernel: MedianKernel, frames: Sequence[NDArray[Any]]) -> Launch:
    """Prepares a run that takes each pixel's median over `frames`."""
    words = layout.median_words(kernel, frames[0].size)
    size = words * kernel.ports[0].bits // 8
    buffers = {"pixels": _buffer(size * len(frames)), "medians": _buffer(size), "status": _buffer(STATUS.itemsize)}
    layout.pack_stack(kernel, frames, buffers["pixels"])
    return Launch(buffers, {"words": words, "depth": len(frames)})


def _buffer(size: int) -> Bytes:
    return np.full(size, UNWRITTEN, np.uint8)
