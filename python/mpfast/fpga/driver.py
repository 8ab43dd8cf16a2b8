"""The one driver of the kernels, on a real card or a simulated one. It refuses results that cannot be right."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Lock
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import INVALID
from mpfast.backends.cpu.backend import CpuBackend
from mpfast.backends.interface import Backend, Conditioning, Exposure, KeyPoints, Plane, Search, Summary
from mpfast.errors import DeviceError, InputError
from mpfast.fpga import layout
from mpfast.fpga.interface import MAX_FRAMES, MAX_MEDIAN_WORDS, RECORD, STATUS, Flag, KeypointKernel, MedianKernel
from mpfast.fpga.packing import NARROW_INVALID, is_conditioned, narrowed, pack_frame, widened
from mpfast.fpga.runtime import Buffer, Runtime
from mpfast.fpga.scheduler import BufferedUnit, Buffers, Started, overlap, split, with_buffers

RUN_PIXELS = 4 << 20  # enough for PCIe's full rate on each of four stripes, and few enough to leave runs to overlap
SPARE_CLOCKS = 100_000


class FpgaBackend(Backend):
    batch_size = 16

    def __init__(self, name: str, runtime: Runtime, threads: int = 1) -> None:
        self.name, self.runtime, self.description = name, runtime, runtime.description
        self._searchers: dict[str, list[BufferedUnit]] = {}
        self._medians: list[tuple[MedianKernel, BufferedUnit]] = []
        for buffered in with_buffers(runtime.units):
            if isinstance(kernel := buffered.unit.kernel, KeypointKernel):
                self._searchers.setdefault(kernel.rule, []).append(buffered)
            else:
                self._medians.append((kernel, buffered))
        self.rules = tuple(self._searchers)
        self.max_depth = max((kernel.max_depth for kernel, _ in self._medians), default=0)
        widths = [_widest(units)[0].unit.kernel.bits for units in self._searchers.values()]
        self.bits = min([*widths, max((kernel.bits for kernel, _ in self._medians), default=16)])
        self._cpu = CpuBackend()
        self._threads = threads
        self._map: Callable[..., Iterable[Any]] = map if threads == 1 else ThreadPoolExecutor(threads).map
        self._counts = Counter[str]()
        self._lock = Lock()
        self._failure = ""

    def counters(self) -> dict[str, int]:
        return dict(self._counts) | self.runtime.counters()

    def summarise(self, frame: Exposure, search: Search) -> Summary:
        return self._cpu.summarise(frame, search)

    def condition(self, frame: Exposure, conditioning: Conditioning) -> Plane:
        return self._cpu.condition(frame, conditioning)

    def search(self, frames: Sequence[Exposure], search: Search, capacity: int) -> list[KeyPoints]:
        if search.rule not in self.rules:
            raise DeviceError(f"{self.description} has no kernel for the {search.rule} rule")
        units = _widest(self._searchers[search.rule])
        height, width = shape = frames[0].pixels.shape
        room = min(capacity, height * width)
        room += room % 2
        most = min(_frames_that_fit(buffered, shape, room, search.background is not None) for buffered in units)
        if not most:
            raise DeviceError(f"a frame of {height} x {width} with {room} records does not fit the card's memory banks")
        most = min(most, max(RUN_PIXELS // (height * width), self._threads), -(-len(frames) // len(units)))

        levels, max_valid = self._levels(frames, search.conditioning, units[0].unit.kernel.bits)
        background: NDArray[Any] | None = search.background
        stale = any(buffered.background is not background for buffered in units)
        if background is not None and stale and units[0].unit.kernel.bits == 8:
            background = narrowed(background)
        scalars = {"width": width, "height": height, "capacity": room, "max_valid": max_valid}
        scalars |= {"threshold": search.threshold, "margin": search.margin}
        scalars |= {"use_background": int(background is not None)}
        lists: list[KeyPoints] = []

        def start(buffered: BufferedUnit, slot: Buffers, part: slice) -> Started:
            kernel, count = cast(KeypointKernel, buffered.unit.kernel), part.stop - part.start
            size = layout.stripe_bytes(kernel, shape)
            stripes = [slot.sized(f"pixels{number}", count * size) for number in range(kernel.stripes)]
            hosts = [stripe.host for stripe in stripes]
            list(self._map(lambda n: pack_frame(kernel, levels(part.start + n), hosts, n), range(count)))
            self._send(stripes, count * size)
            slot.sized("records", count * room * RECORD.itemsize)
            slot.clear_status(count)
            run = buffered.unit.start(slot.held | buffered.shared.held, scalars | {"frames": count})
            self._counts.update(runs=1, frames=count, pixels=count * height * width)
            # Rows to empty the delay line, the least time of a row, and a key point at every pixel.
            clocks = count * (4 * (height + 32) * (width // kernel.lanes + 64) + height * width) + SPARE_CLOCKS
            return Started(run, clocks, lambda: lists.extend(_read_key_points(slot, count, shape, room)))

        with self._card():
            for buffered in units:
                self._send_background(buffered, search.background, background)
            overlap(units, split(len(frames), most), start)
        return [KeyPoints(found, records[:capacity]) for found, records in lists]

    def median(self, frames: Sequence[Plane]) -> Plane:
        depth = len(frames)
        deep_enough = [kernel for kernel, _ in self._medians if kernel.max_depth >= depth]
        if not deep_enough:
            raise DeviceError(f"{self.description} has no kernel for a median of {depth} frames")
        kernel = max(deep_enough, key=lambda kernel: (kernel.bits, kernel.lanes, -kernel.max_depth))
        units = [buffered for other, buffered in self._medians if other == kernel]
        flat = [(frame if kernel.bits == 16 else narrowed(frame)).reshape(-1) for frame in frames]
        word, total = kernel.ports[0].bits // 8, layout.median_words(kernel, flat[0].size)
        most = min(min(buffered.room["pixels"] // depth, buffered.room["medians"]) for buffered in units) // word
        if not most:
            raise DeviceError(f"a median of {depth} frames does not fit the card's memory banks")
        most = min(most, MAX_MEDIAN_WORDS, RUN_PIXELS // (depth * kernel.lanes), -(-total // len(units)))
        medians = np.empty(total * word, np.uint8)

        def start(buffered: BufferedUnit, slot: Buffers, part: slice) -> Started:
            words = part.stop - part.start
            stack, out = slot.sized("pixels", words * word * depth), slot.sized("medians", words * word)
            pixels = slice(part.start * kernel.lanes, part.stop * kernel.lanes)
            layout.pack_stack(kernel, [frame[pixels] for frame in flat], stack.host)
            self._send([stack], words * word * depth)
            slot.clear_status(1)

            def collect() -> None:
                if (count := _read_counts(slot, 1)[0]) != words:
                    raise DeviceError(f"{buffered.unit.name} wrote {count} words of medians, not {words}")
                out.from_card(words * word)
                medians[part.start * word : part.stop * word] = out.host[: words * word]

            self._counts.update(runs=1)
            run = buffered.unit.start(slot.held, {"words": words, "depth": depth})
            return Started(run, 4 * words * (depth + 16) + SPARE_CLOCKS, collect)

        with self._card():
            overlap(units, split(total, most), start)
        plane = medians.view(layout.pixel_type(kernel))[: flat[0].size].reshape(frames[0].shape)
        return plane if kernel.bits == 16 else widened(plane)

    def _levels(
        self, frames: Sequence[Exposure], conditioning: Conditioning, bits: int
    ) -> tuple[Callable[[int], NDArray[Any]], int]:
        """What the kernel is to see of each frame, and its `max_valid`."""
        dtype = frames[0].pixels.dtype
        limit = conditioning.raw_limit(dtype)

        def wide(index: int) -> NDArray[Any]:
            frame = frames[index]
            if (limit is not None and frame.invalid is None) or is_conditioned(frame, conditioning):
                return frame.pixels
            return self.condition(frame, conditioning)

        if bits == 16:
            return wide, conditioning.ceiling if limit is None else limit
        if limit is not None and dtype == np.uint8 and all(frame.invalid is None for frame in frames):
            return wide, limit
        flagged = conditioning.ceiling < INVALID
        planes = [narrowed(self.condition(frame, conditioning), flagged) for frame in frames]  # before any run starts
        return planes.__getitem__, NARROW_INVALID - flagged

    def _send_background(self, buffered: BufferedUnit, key: Plane | None, levels: NDArray[Any] | None) -> None:
        """A search without one leaves the last on the card, for the next search with it."""
        kernel = cast(KeypointKernel, buffered.unit.kernel)
        size = 0 if levels is None else layout.stripe_bytes(kernel, levels.shape)
        stripes = [buffered.shared.sized(f"background{number}", size) for number in range(kernel.stripes)]
        if levels is not None and buffered.background is not key:
            pack_frame(kernel, levels, [stripe.host for stripe in stripes])
            self._send(stripes, size)
            buffered.background = key

    def _send(self, buffers: Sequence[Buffer], size: int) -> None:
        for buffer in buffers:
            buffer.to_card(size)
        self._counts.update(bytes_sent=size * len(buffers))

    @contextmanager
    def _card(self) -> Iterator[None]:
        """Nothing stops a kernel, so after a failure runs may still write to their buffers: the card is left alone."""
        with self._lock:
            if self._failure:
                raise DeviceError(f"not used after an earlier failure: {self._failure}")
            try:
                yield
            except BaseException as error:
                self._failure = str(error) or type(error).__name__
                # An InputError is a simulator that does not build, which the CPU must not cover up.
                if isinstance(error, Exception) and not isinstance(error, DeviceError | InputError):
                    raise DeviceError(f"{self.description}: {self._failure}") from error
                raise


def _widest(units: Sequence[BufferedUnit]) -> list[BufferedUnit]:
    bits = max(buffered.unit.kernel.bits for buffered in units)
    return [buffered for buffered in units if buffered.unit.kernel.bits == bits]


def _frames_that_fit(buffered: BufferedUnit, shape: tuple[int, ...], capacity: int, background: bool) -> int:
    kernel = cast(KeypointKernel, buffered.unit.kernel)
    stripe = layout.stripe_bytes(kernel, shape)
    if background and any(buffered.room[f"background{number}"] < stripe for number in range(kernel.stripes)):
        return 0
    sizes = {f"pixels{number}": stripe for number in range(kernel.stripes)}
    sizes |= {"records": max(capacity * RECORD.itemsize, 1), "status": STATUS.itemsize}
    return min(MAX_FRAMES, *(buffered.room[argument] // size for argument, size in sizes.items()))


def _read_counts(slot: Buffers, statuses: int, capacity: int | None = None) -> NDArray[np.int64]:
    buffer, size = slot.held["status"], statuses * STATUS.itemsize
    buffer.from_card(size)
    status = buffer.host[:size].view(STATUS)
    for count, flags in status.tolist():
        if not flags & Flag.WRITTEN:
            raise DeviceError(f"{slot.unit.name} finished without writing its status")
        if flags != Flag.WRITTEN | (Flag.OVERFLOW if capacity is not None and count > capacity else 0):
            raise DeviceError(f"{slot.unit.name} gave the count {count} with the flags {Flag(flags).name}")
    return status["count"].astype(np.int64)


def _read_key_points(slot: Buffers, frames: int, shape: tuple[int, ...], capacity: int) -> list[KeyPoints]:
    counts, buffer = _read_counts(slot, frames, capacity), slot.held["records"]
    if counts.max() > shape[0] * shape[1]:
        raise DeviceError(f"{slot.unit.name} counted more key points than a frame has pixels")
    kept = np.minimum(counts, capacity)
    if end := int((np.arange(frames) * capacity + kept).max(initial=0, where=kept > 0)):
        buffer.from_card(end * RECORD.itemsize)
    rooms = buffer.host[: frames * capacity * RECORD.itemsize].view(np.uint16).reshape(frames, capacity, 2)
    lists = [KeyPoints(count, room[:count].copy()) for count, room in zip(counts.tolist(), rooms, strict=True)]
    for _, records in lists:
        if (records >= shape).any():
            raise DeviceError(f"{slot.unit.name} gave a key point outside the frame")
        position = records[:, 0].astype(np.int64) * shape[1] + records[:, 1]
        if (position[1:] <= position[:-1]).any():
            raise DeviceError(f"{slot.unit.name} gave key points out of raster order")
    return lists
