"""The one driver of the kernels, on a real card or a simulated one. It refuses results that cannot be right."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from math import prod
from threading import Lock
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import ERROR_CODES, INVALID
from mpfast.backends.cpu.backend import CpuBackend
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
)
from mpfast.errors import DeviceError, InputError
from mpfast.fpga import layout
from mpfast.fpga.interface import (
    MAX_FRAMES,
    MAX_MEDIAN_WORDS,
    PATCH,
    RECORD,
    STATUS,
    KeypointKernel,
    MedianKernel,
    NetworkKernel,
    ScanKernel,
)
from mpfast.fpga.launch import search_scalars
from mpfast.fpga.network_driver import NetworkBackend
from mpfast.fpga.packing import NARROW_INVALID, is_conditioned, narrowed, pack_frame, widened
from mpfast.fpga.readback import read_counts, read_key_points, read_patches, read_thumbnails
from mpfast.fpga.runtimes.interface import Buffer, Runtime
from mpfast.fpga.scheduler import BufferedUnit, Buffers, Started, overlap, split, with_buffers

RUN_PIXELS = 4 << 20  # enough for PCIe's full rate on each of four stripes, and few enough to leave runs to overlap
SPARE_CLOCKS = 100_000
PATCH_CLOCKS = 64
RAW_ERROR = np.uint16(ERROR_CODES[0])
# The room for key points that a scan starts with. It is less than a search's, since each one takes a patch.
LEAST_SCAN_ROOM, PIXELS_A_PATCH = 2048, 256


class FpgaBackend(Backend):
    """The backend that runs on the compute units of a card, whether real or simulated.

    It cuts each batch into runs that fit the card's memory, and keeps all suitable units busy. What the kernels cannot
    do, such as conditioning, is done on the CPU. After one failure it does not use the card again.
    """

    batch_size = 16

    def __init__(self, name: str, runtime: Runtime, threads: int = 1) -> None:
        self.name, self.runtime, self.description = name, runtime, runtime.description
        self._searchers: dict[str, list[BufferedUnit]] = {}
        self._scanners: dict[str, list[BufferedUnit]] = {}
        self._medians: list[tuple[MedianKernel, BufferedUnit]] = []
        self._networks = {unit.kernel.rule: unit for unit in runtime.units if isinstance(unit.kernel, NetworkKernel)}
        self._units = with_buffers([unit for unit in runtime.units if not isinstance(unit.kernel, NetworkKernel)])
        for buffered in self._units:
            if isinstance(kernel := buffered.unit.kernel, KeypointKernel):
                kind = self._scanners if isinstance(kernel, ScanKernel) else self._searchers
                kind.setdefault(kernel.rule, []).append(buffered)
            elif isinstance(kernel, MedianKernel):
                self._medians.append((kernel, buffered))
        self.rules = tuple(self._scanners | self._searchers)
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
        fetched = sum(slot.bytes_fetched for buffered in self._units for slot in buffered.slots)
        return dict(self._counts + Counter(bytes_fetched=fetched)) | self.runtime.counters()

    def for_packets(self, rule: str) -> Backend:
        unit = self._networks.get(rule)
        return NetworkBackend(self.name, self.runtime, unit, self._threads) if unit else self

    def make_thumbnail(self, frame: Exposure, search: Search) -> Thumbnail:
        return self._cpu.make_thumbnail(frame, search)

    def condition(self, frame: Exposure, conditioning: Conditioning) -> Plane:
        return self._cpu.condition(frame, conditioning)

    def search(self, frames: Sequence[Exposure], search: Search, capacity: int) -> list[KeyPoints]:
        if search.rule not in self.rules:
            raise DeviceError(f"{self.description} has no kernel for the {search.rule} rule")
        if search.rule not in self._searchers:
            return [KeyPoints(len(records), records[:capacity]) for records, _, _ in self.scan(frames, search)]
        lists: list[KeyPoints] = []
        self._search(_widest(self._searchers[search.rule]), frames, search, capacity, lambda _, run: lists.extend(run))
        return [KeyPoints(found, records[:capacity]) for found, records in lists]

    def scan(self, frames: Sequence[Exposure], search: Search) -> list[Scan]:
        if search.rule not in self._scanners:
            return super().scan(frames, search)
        places: dict[Conversion | None, list[int]] = {}
        for place, frame in enumerate(frames):
            places.setdefault(frame.conversion, []).append(place)
        capacity = max(LEAST_SCAN_ROOM, prod(frames[0].stored.shape) // PIXELS_A_PATCH)
        scans: dict[int, Scan] = {}
        for alike in places.values():
            scans.update(zip(alike, self._scan([frames[place] for place in alike], search, capacity), strict=True))
        return [scans[place] for place in range(len(frames))]

    def _scan(self, frames: Sequence[Exposure], search: Search, capacity: int) -> list[Scan]:
        """Scans frames that all have the same conversion, or none.

        A frame with more key points than `capacity` is scanned again with enough room, or on the CPU if the card's
        memory cannot hold its patches.
        """
        units, shape = self._scanners[search.rule], frames[0].stored.shape
        most_patches = min(buffered.room["patches"] for buffered in units) // PATCH.itemsize // 2 * 2
        results: list[tuple[KeyPoints, Patches, Thumbnail]] = []

        def collect(slot: Buffers, lists: list[KeyPoints]) -> None:
            results.extend(zip(lists, read_patches(slot, lists), read_thumbnails(slot, len(lists), shape), strict=True))

        as_they_are = self._search(units, frames, search, min(capacity, most_patches), collect)
        scans = []
        for frame, own_values, (points, patches, thumbnail) in zip(frames, as_they_are, results, strict=True):
            if points.found > most_patches:
                self._counts.update(frames_too_crowded=1)
                scans += self._cpu.scan([frame], search)
            elif points.overflow:
                scans += self._scan([frame], search, points.found)
            else:
                wanted = patches.astype(frame.stored.dtype, copy=False) if own_values else None
                scans.append(Scan(points.records, patches if frame.conversion else wanted, thumbnail))
        return scans

    def _search(
        self,
        units: Sequence[BufferedUnit],
        frames: Sequence[Exposure],
        search: Search,
        capacity: int,
        collect: Callable[[Buffers, list[KeyPoints]], None],
    ) -> list[bool]:
        """Runs the frames through the `units`, and hands `collect` the key points of each run, in order.

        It returns, for each frame, whether its pixels were sent unchanged.
        """
        height, width = shape = frames[0].stored.shape
        room = min(capacity, height * width)
        room += room % 2
        most = min(_frames_that_fit(buffered, frames[0], search, room) for buffered in units)
        if not most:
            raise DeviceError(f"a frame of {height} x {width} with {room} records does not fit the card's memory banks")
        most = min(most, max(RUN_PIXELS // (height * width), self._threads), -(-len(frames) // len(units)))

        first = cast(KeypointKernel, units[0].unit.kernel)
        conversion = frames[0].conversion if isinstance(first, ScanKernel) else None
        levels, max_valid = self._levels(frames, search.conditioning, first)
        background = search.background
        if background is not None and first.bits == 8:
            narrowed(background)  # refused before any run starts
        scalars = search_scalars(first, shape, search, max_valid, room, conversion is not None)
        as_they_are = [False] * len(frames)

        def start(buffered: BufferedUnit, slot: Buffers, part: slice) -> Started:
            kernel, count = cast(KeypointKernel, buffered.unit.kernel), part.stop - part.start
            for argument, size in _frame_bytes(kernel, shape, room).items():
                slot.sized(argument, count * size)
            stripes = [slot.held[f"pixels{number}"] for number in range(kernel.stripes)]

            def pack(index: int) -> None:
                plane = levels(index)
                as_they_are[index] = plane is frames[index].pixels
                pack_frame(kernel, plane, [stripe.host for stripe in stripes], index - part.start)

            list(self._map(pack, range(part.start, part.stop)))
            self._send(stripes, count * layout.stripe_bytes(kernel, shape))
            slot.clear_status(count)
            shared = self._shared(buffered, shape, background, conversion)
            run = buffered.unit.start(slot.held | shared, scalars | {"frames": count})
            self._counts.update(runs=1, frames=count, pixels=count * height * width)
            # The bound on a frame's clocks allows for the rows that empty the delay line, the least time of a row, a
            # key point at every pixel, and the patches.
            clocks = 4 * (height + 32) * (width // kernel.lanes + 64) + height * width + PATCH_CLOCKS * room
            return Started(
                run, count * clocks + SPARE_CLOCKS, lambda: collect(slot, read_key_points(slot, count, shape, room))
            )

        with self._card():
            overlap(units, split(len(frames), most), start)
        return as_they_are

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
            stack = slot.sized("pixels", words * word * depth)
            slot.sized("medians", words * word)
            pixels = slice(part.start * kernel.lanes, part.stop * kernel.lanes)
            layout.pack_stack(kernel, [frame[pixels] for frame in flat], stack.host)
            self._send([stack], words * word * depth)
            slot.clear_status(1)

            def collect() -> None:
                if (count := read_counts(slot, 1)[0]) != words:
                    raise DeviceError(f"{buffered.unit.name} wrote {count} words of medians, not {words}")
                medians[part.start * word : part.stop * word] = slot.fetch("medians", words * word)[: words * word]

            self._counts.update(runs=1)
            run = buffered.unit.start(slot.held, {"words": words, "depth": depth})
            return Started(run, 4 * words * (depth + 16) + SPARE_CLOCKS, collect)

        with self._card():
            overlap(units, split(total, most), start)
        plane = medians.view(layout.pixel_type(kernel))[: flat[0].size].reshape(frames[0].shape)
        return plane if kernel.bits == 16 else widened(plane)

    def _levels(
        self, frames: Sequence[Exposure], conditioning: Conditioning, kernel: KeypointKernel
    ) -> tuple[Callable[[int], NDArray[Any]], int]:
        """Returns a function that gives the plane to send for each frame, and the kernel's `max_valid`.

        A frame is conditioned on the CPU only if the kernel cannot take it as it is.
        """
        dtype = frames[0].pixels.dtype
        limit = conditioning.raw_limit(dtype)

        def wide(index: int) -> NDArray[Any]:
            frame = frames[index]
            if frame.conversion:
                if not isinstance(kernel, ScanKernel):
                    return self.condition(frame, conditioning)
                return frame.pixels if frame.invalid is None else np.where(frame.invalid, RAW_ERROR, frame.pixels)
            if (limit is not None and frame.invalid is None) or is_conditioned(frame, conditioning):
                return frame.pixels
            return self.condition(frame, conditioning)

        if kernel.bits == 16:
            return wide, conditioning.ceiling if limit is None else limit
        if limit is not None and dtype == np.uint8 and all(frame.invalid is None for frame in frames):
            return wide, limit
        flagged = conditioning.ceiling < INVALID
        planes = [narrowed(self.condition(frame, conditioning), flagged) for frame in frames]  # before any run starts
        return planes.__getitem__, NARROW_INVALID - flagged

    def _shared(
        self, buffered: BufferedUnit, shape: tuple[int, ...], background: Plane | None, conversion: Conversion | None
    ) -> dict[str, Buffer]:
        """Returns the buffers of the background and the conversion, and sends those that the card lacks."""
        kernel = cast(KeypointKernel, buffered.unit.kernel)
        size = layout.stripe_bytes(kernel, shape)

        def send(plane: Plane, *stripes: Buffer) -> None:
            pack_frame(kernel, plane, [stripe.host for stripe in stripes])
            self._send(stripes, size)

        def send_maps(buffers: dict[str, Buffer]) -> None:
            for name, plane in layout.maps(cast(Conversion, conversion)).items():
                send(plane, buffers[name])

        maps = buffered.conversions.of(conversion, size, send_maps) if conversion else buffered.conversions.unused
        if background is None:
            return maps | buffered.backgrounds.unused
        return maps | buffered.backgrounds.of(background, size, lambda stripes: send(background, *stripes.values()))

    def _send(self, buffers: Sequence[Buffer], size: int) -> None:
        for buffer in buffers:
            buffer.to_card(size)
        self._counts.update(bytes_sent=size * len(buffers))

    @contextmanager
    def _card(self) -> Iterator[None]:
        """Holds the card for one caller, and refuses all later callers after a failure.

        Nothing can stop a kernel, so after a failure its runs may still write to their buffers.
        """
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
    """Returns those of the units that take the most bits for a pixel."""
    bits = max(buffered.unit.kernel.bits for buffered in units)
    return [buffered for buffered in units if buffered.unit.kernel.bits == bits]


def _frame_bytes(kernel: KeypointKernel, shape: tuple[int, ...], capacity: int) -> dict[str, int]:
    """Returns the bytes that one frame takes in each buffer of a run, by argument."""
    sizes = {f"pixels{number}": layout.stripe_bytes(kernel, shape) for number in range(kernel.stripes)}
    sizes |= {"records": capacity * RECORD.itemsize, "status": STATUS.itemsize}
    if isinstance(kernel, ScanKernel):
        sizes |= {"patches": capacity * PATCH.itemsize, "thumbnails": layout.thumbnail_type(shape).itemsize}
    return sizes


def _frames_that_fit(buffered: BufferedUnit, frame: Exposure, search: Search, capacity: int) -> int:
    """Returns how many such frames one run can hold, or 0 if the background or the conversion does not fit."""
    kernel = cast(KeypointKernel, buffered.unit.kernel)
    sizes = _frame_bytes(kernel, frame.stored.shape, capacity)
    shared = [buffered.backgrounds] * (search.background is not None)
    shared += [buffered.conversions] * (isinstance(kernel, ScanKernel) and frame.conversion is not None)
    if any(residents.room < sizes["pixels0"] for residents in shared):
        return 0
    return min(MAX_FRAMES, *(buffered.room[argument] // max(size, 1) for argument, size in sizes.items()))
