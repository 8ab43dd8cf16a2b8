"""Drives a network kernel, which receives a detector's packets into a ring in the card's own memory.

The host reads from a log which modules have closed, and gives the card orders to scan them where they lie. Only the
key points, patches and thumbnails come back. A frame's pixels cross PCIe only when something asks for them.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat
from math import prod
from threading import Lock
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import MAX_MARGIN, MAX_THUMBNAIL_SHIFT
from mpfast.backends.cpu.backend import CpuBackend
from mpfast.backends.interface import Conversion, Exposure, Plane, RemotePixels, Scan, Search
from mpfast.errors import DeviceError, InputError, UnreadableFrame, cause
from mpfast.fpga import layout
from mpfast.fpga.interface import MAPS, RING_STRIPES, STRIPE_BITS, NetworkKernel
from mpfast.fpga.mailbox import Mailbox
from mpfast.fpga.network import (
    MAX_FRAME_BITS,
    MAX_MODULES,
    MIN_FRAME_BITS,
    ORDER_CAPACITY,
    ORDER_FRAMES,
    QUEUED_ORDERS,
    RESULT_SHIFTS,
)
from mpfast.fpga.readback import read_key_points, read_patches, read_thumbnails
from mpfast.fpga.runtimes.interface import Runtime, Unit
from mpfast.fpga.scheduler import LARGEST_BUFFER, Buffers
from mpfast.jungfrau.packets import DESCRIPTOR, OVERWRITTEN, Records
from mpfast.support.compiled import compiled
from mpfast.support.vector import loader, store

# So many of each module's conversions and backgrounds stay on the card. JUNGFRAU has 16 storage cells.
CONVERSIONS, BACKGROUNDS = 16, 4
BATCH_FRAMES = 16  # few, since a hit must still be in the ring when its batch has been decided
FRAME_CLOCKS = 1_000_000  # more than a module with a key point at every pixel takes
PIECE_BYTES = STRIPE_BITS // 8  # the ring deals a module's pixels out among its stripes in pieces of this size
RING = tuple(f"ring{number}" for number in range(RING_STRIPES))

Settled = tuple[Search, Conversion]  # all that decides a module's scan


load_piece = loader(PIECE_BYTES)


@compiled
def interleave(stripes: tuple[layout.Bytes, ...], out: layout.Bytes) -> None:
    """Fills `out` with a piece from each of the stripes in turn."""
    for start in range(0, len(stripes[0]), PIECE_BYTES):
        for number in range(RING_STRIPES):
            store(out, start * RING_STRIPES + number * PIECE_BYTES, load_piece(stripes[number], start))


class RingSlot(RemotePixels):
    """One module of one frame, which lies in the card's ring until a later frame overwrites it."""

    scanned: tuple[Settled, Scan | None] | None = None  # no scan, if it had more key points than there is room for
    ordered: Settled | None = None  # under which it was last put into an order
    orders_waiting = 0  # that hold it, and have not been read back

    def __init__(self, backend: "NetworkBackend", descriptor: np.void, module: int, serial: int, daq_info: int) -> None:
        """The three numbers repeat the descriptor's, since reading a field of a record is slow."""
        self.backend, self.descriptor, self.shape = backend, descriptor, backend.shape
        self.module, self.serial = module, serial
        self.source = module, daq_info  # slots of one source are usually scanned under the same settings

    def copy_to_host(self) -> NDArray[Any]:
        self.backend.fetch(self, pixels := np.empty(self.shape, np.uint16))
        return pixels

    def copy_into(self, out: NDArray[Any]) -> None:
        if self.fetched is None:
            self.backend.fetch(self, out)
        else:
            out[...] = self.fetched


class _QueuedOrder(NamedTuple):
    """An order that the card has been given, and its part of the buffers of results."""

    buffers: Buffers
    number: int
    slots: Sequence[RingSlot]
    settled: Settled

    @property
    def unit(self) -> Unit:
        return self.buffers.unit

    def start(self, argument: str) -> int:
        """Returns the byte at which this order's results begin in a buffer."""
        return self.number % QUEUED_ORDERS << RESULT_SHIFTS[argument]

    def fetch(self, argument: str, size: int) -> layout.Bytes:
        return self.buffers.fetch(argument, size, self.start(argument))[self.start(argument) :]


class _Places:
    """Remembers where each conversion or background lies on the card. The one longest unused makes room."""

    def __init__(self, count: int) -> None:
        self._count, self._held = count, dict[int, tuple[object, int]]()

    def of(self, owner: object, send: Callable[[int], None]) -> int:
        """Returns the place of the owner's planes. If they are not on the card yet, `send` is given that place."""
        if not (entry := self._held.pop(id(owner), None)):
            is_full = len(self._held) == self._count
            entry = owner, self._held.pop(next(iter(self._held)))[1] if is_full else len(self._held)
            send(entry[1])
        self._held[id(owner)] = entry
        return entry[1]


class NetworkBackend(CpuBackend):
    """Scans modules in the card's ring. The CPU scans frames that are on the host already, and takes the medians.

    One thread calls `closed` to take the modules as they arrive. Any other threads may scan and fetch them.
    """

    scans_on_host = False

    def __init__(self, name: str, runtime: Runtime, unit: Unit, threads: int = 1) -> None:
        super().__init__(threads)
        self.name, self.description, self.batch_size = name, runtime.description, BATCH_FRAMES
        self.runtime, self.kernel = runtime, cast(NetworkKernel, unit.kernel)
        self.port = unit.port
        self.form, self._buffers = self.kernel.form, Buffers(unit)
        self.shape = self.form.shape
        self._plane_bytes = 2 * prod(self.shape)
        self._last_settled: dict[Hashable, Settled] = {}  # by `RingSlot.source`
        self._ordering, self._counts, self._failure = Lock(), Counter[str](), ""
        self._queue = deque[_QueuedOrder]()

    def listen(self, modules: int, interfaces: int) -> None:
        """Starts the kernel, with as large a ring as fits. It runs until `mailbox.end`."""
        unit, stripe = self._buffers.unit, self._plane_bytes // RING_STRIPES
        sizes = dict.fromkeys(MAPS, modules * CONVERSIONS * self._plane_bytes)
        sizes["background0"] = modules * BACKGROUNDS * self._plane_bytes
        sizes |= {name: QUEUED_ORDERS << shift for name, shift in RESULT_SHIFTS.items()}
        room = min(LARGEST_BUFFER, *(unit.banks[name].size for name in RING))
        frame_bits = min((room // stripe // modules).bit_length() - 1, MAX_FRAME_BITS)
        if modules > MAX_MODULES or frame_bits < MIN_FRAME_BITS:
            most = min(room // stripe >> MIN_FRAME_BITS, MAX_MODULES)
            raise InputError(f"{self.description} takes the packets of up to {most} modules, not {modules}")
        self._conversions, self._backgrounds = _Places(modules * CONVERSIONS), _Places(modules * BACKGROUNDS)
        self._queue.clear()
        nothing = np.empty(0, np.uint8)
        interleave((nothing,) * RING_STRIPES, nothing)  # compiles it now, while no frame can be overwritten
        with self.card_errors():
            for argument, size in (sizes | dict.fromkeys(RING, modules * stripe << frame_bits)).items():
                self._buffers.sized(argument, size)
            self.mailbox = Mailbox(self._buffers, modules, interfaces, frame_bits)

    def counters(self) -> dict[str, int]:
        moved = Counter(bytes_sent=self._buffers.bytes_sent, bytes_fetched=self._buffers.bytes_fetched)
        return dict(self._counts + moved) | self.runtime.counters()

    def closed(self) -> list[RingSlot]:
        """Returns the slots that have closed, and orders a scan of each under its module's last settings.

        It does not wait for the last of those orders, so the card works on while the host judges.
        """
        with self.card_errors():
            logged = self.mailbox.closed()
        numbers = (logged[name].tolist() for name in ("module", "serial", "daq_info"))
        slots = list(map(RingSlot, repeat(self), logged, *numbers))
        with suppress(DeviceError):  # `scan` raises it again
            with self._ordering_safely():
                while self._queue and self.mailbox.has_finished(self._queue[0].number):
                    self._read_back()
            self._order_slots([(slot, settled) for slot in slots if (settled := self._last_settled.get(slot.source))])
        return slots

    def fetch(self, slot: RingSlot, pixels: Plane) -> None:
        """Copies a slot into the C-contiguous `pixels`. Raises `UnreadableFrame` if it may have been overwritten."""
        size = self._plane_bytes // RING_STRIPES
        start = int(slot.descriptor["slot"]) * size
        try:
            with self.card_errors():
                stripes = tuple(self._buffers.fetch(name, size, start)[start : start + size] for name in RING)
                interleave(stripes, pixels.view(np.uint8).reshape(self._plane_bytes))
                self.mailbox.look()
        except DeviceError as error:
            raise UnreadableFrame(f"it cannot be fetched: {error}") from error
        if self.mailbox.may_be_overwritten(slot.module, slot.serial):
            raise UnreadableFrame(OVERWRITTEN)
        self.form.blank_missing(pixels, slot.descriptor)

    def scan(self, frames: Sequence[Exposure], search: Search) -> list[Scan]:
        """Returns the scans that were ordered ahead, and orders the others. The CPU scans what the card cannot."""
        wanted: dict[int, Any] = {
            place: (frame.stored, (search, frame.conversion))
            for place, frame in enumerate(frames)
            if self._is_for_card(frame, search)
        }
        self._last_settled |= {slot.source: settled for slot, settled in wanted.values()}
        self._order_slots([(slot, settled) for slot, settled in wanted.values() if slot.ordered != settled])
        for slot, _ in wanted.values():
            while slot.orders_waiting:
                with self._ordering_safely():
                    if slot.orders_waiting:  # another thread may have read it back meanwhile
                        self._read_back()
        scans = {}
        for place, (slot, settled) in wanted.items():
            if not slot.scanned or slot.scanned[0] != settled:
                raise UnreadableFrame(OVERWRITTEN)
            scans[place] = slot.scanned[1]
        on_host = [frame for place, frame in enumerate(frames) if not scans.get(place)]
        others = iter(super().scan(on_host, search) if on_host else ())
        return [scans.get(place) or next(others) for place in range(len(frames))]

    def _is_for_card(self, frame: Exposure, search: Search) -> bool:
        """Tells whether the card can scan this frame. The only mask that it knows is that of the missing packets."""
        slot = frame.stored
        if not isinstance(slot, RingSlot) or slot.fetched is not None or not frame.conversion:
            return False
        if frame.invalid is not None and (frame.invalid.any(axis=1) > self.form.missing_rows(slot.descriptor)).any():
            return False
        return search.rule == self.kernel.rule

    def _order_slots(self, wanted: Sequence[tuple[RingSlot, Settled]]) -> None:
        """Orders scans of these slots. Those with the same settings share orders."""
        alike = defaultdict[Settled, list[RingSlot]](list)
        for slot, settled in wanted:
            alike[settled].append(slot)
        for settled, slots in alike.items():
            for first in range(0, len(slots), ORDER_FRAMES):
                with self._ordering_safely():
                    self._order(slots[first : first + ORDER_FRAMES], settled)

    @contextmanager
    def _ordering_safely(self) -> Iterator[None]:
        """Gives one thread the queue. After a failure nobody gets it, since the card may still be writing results."""
        with self._ordering:
            if self._failure:
                raise DeviceError(self._failure)
            try:
                with self.card_errors():
                    yield
            except DeviceError as error:
                self._failure = str(error)
                raise

    def _order(self, slots: Sequence[RingSlot], settled: Settled) -> None:
        if len(self._queue) == QUEUED_ORDERS:
            self._read_back()
        fields, order = self._fields(*settled), _QueuedOrder(self._buffers, self.mailbox.next_order, slots, settled)
        descriptors: Records = np.frombuffer(b"".join([slot.descriptor.tobytes() for slot in slots]), DESCRIPTOR)
        self._buffers.clear_status(len(slots), order.start("status"))
        self.mailbox.order(descriptors, fields)
        self._queue.append(order)
        for slot in slots:
            slot.ordered, slot.orders_waiting = settled, slot.orders_waiting + 1

    def _read_back(self) -> None:
        """Waits for the oldest order, and fetches its results. A slot that may have been overwritten gets no scan."""
        order, shape = self._queue.popleft(), self.shape
        slots, settled, count = order.slots, order.settled, len(order.slots)
        self.mailbox.await_order(order.number, count * FRAME_CLOCKS)
        lists = read_key_points(order, count, shape, ORDER_CAPACITY)
        results = zip(slots, lists, read_patches(order, lists), read_thumbnails(order, count, shape), strict=True)
        crowded = 0
        for slot, (found, records), patches, thumbnail in results:
            if not self.mailbox.may_be_overwritten(slot.module, slot.serial):
                slot.scanned = settled, None if found > ORDER_CAPACITY else Scan(records, patches, thumbnail)
            slot.orders_waiting -= 1
            crowded += found > ORDER_CAPACITY
        self._counts.update(runs=1, frames=count, pixels=count * prod(shape), frames_too_crowded=crowded)

    def _fields(self, search: Search, conversion: Conversion) -> dict[str, int]:
        """Returns the fields of an order, and sends the planes that it needs unless they are on the card already."""
        if not (0 <= search.margin <= MAX_MARGIN and search.thumbnail_shift <= MAX_THUMBNAIL_SHIFT):
            raise DeviceError(f"no kernel takes the margin {search.margin} with the shift {search.thumbnail_shift}")
        fields = {"threshold": search.threshold, "margin": search.margin, "thumbnail_shift": search.thumbnail_shift}
        fields |= {"max_valid": search.conditioning.ceiling, "use_background": int(search.background is not None)}
        fields["conversion"] = self._conversions.of(conversion, lambda at: self._send(layout.maps(conversion), at))
        if (plane := search.background) is not None:
            fields["background"] = self._backgrounds.of(plane, lambda at: self._send({"background0": plane}, at))
        return fields

    def _send(self, planes: dict[str, Plane], place: int) -> None:
        while self._queue:  # an order may still need the planes that lie there
            self._read_back()
        for argument, plane in planes.items():
            layout.pack_frame(self.kernel.scanner, plane, [self._buffers.held[argument].host], place)
            self._buffers.send(argument, self._plane_bytes, place * self._plane_bytes)

    @contextmanager
    def card_errors(self) -> Iterator[None]:
        """Turns whatever the runtime raises into a `DeviceError`."""
        try:
            yield
        except (DeviceError, InputError):  # the latter is a simulator that does not build
            raise
        except Exception as error:
            raise DeviceError(f"{self.description}: {cause(error)}") from error
