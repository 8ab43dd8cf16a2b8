"""Keeps every compute unit busy: while one run computes, the next is packed and sent."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import cycle
from typing import NamedTuple

from mpfast.fpga.interface import MAPS, STATUS
from mpfast.fpga.layout import Bytes
from mpfast.fpga.runtimes.interface import PAGE, Bank, Buffer, KernelRun, Unit
from mpfast.support.look_ahead import look_ahead

SLOTS = 2  # outstanding runs of a unit
LARGEST_BUFFER = 1 << 30  # XRT fails obscurely at 4 GB


class Buffers:
    """A set of buffers on one unit, by argument. They stay mapped from run to run, and only grow."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.held: dict[str, Buffer] = {}
        self.bytes_fetched = self.bytes_sent = 0

    def sized(self, argument: str, size: int) -> Buffer:
        """Returns the argument's buffer, after replacing it with a larger one if it has fewer than `size` bytes."""
        if argument not in self.held or self.held[argument].host.size < size:
            self.held.pop(argument, None)  # the bank may have no room for both
            self.held[argument] = self.unit.allocate(argument, max(size + -size % PAGE, PAGE))
        return self.held[argument]

    def fetch(self, argument: str, size: int, offset: int = 0) -> Bytes:
        """Copies `size` bytes at `offset` from the card, and returns the host's copy of the whole buffer."""
        if size:
            self.held[argument].from_card(size, offset)
        self.bytes_fetched += size
        return self.held[argument].host

    def send(self, argument: str, size: int, offset: int = 0) -> None:
        """Copies `size` bytes at `offset` to the card."""
        self.held[argument].to_card(size, offset)
        self.bytes_sent += size

    def clear_status(self, count: int, offset: int = 0) -> None:
        """Clears the statuses from byte `offset` on, so that an earlier run's are never taken for this one's."""
        size = count * STATUS.itemsize
        self.sized("status", offset + size).host[offset : offset + size] = 0
        self.send("status", size, offset)


class Residents:
    """Keeps backgrounds or conversions on the card, so that each is sent only once.

    Each stays for as long as its owner, the object on the host, lives. When room runs out, the one that was used
    longest ago is dropped.
    """

    def __init__(self, unit: Unit, rooms: Mapping[str, int]) -> None:
        self._unit, self._arguments = unit, list(rooms)
        self.room = min(rooms.values(), default=PAGE) - PAGE
        self._held: dict[int, tuple[weakref.ref[object], int, dict[str, Buffer]]] = {}  # the latest used comes last

    @cached_property
    def unused(self) -> dict[str, Buffer]:
        """Buffers of one page, to pass to a run that does not read these arguments."""
        return {argument: self._unit.allocate(argument, PAGE) for argument in self._arguments}

    def of(self, owner: object, size: int, send: Callable[[dict[str, Buffer]], None]) -> dict[str, Buffer]:
        """Returns the buffers that hold the planes of `owner`. New ones are filled by calling `send`.

        No outstanding run of the unit may be using another owner's buffers, since those may be dropped.
        """
        self._held = {key: entry for key, entry in self._held.items() if entry[0]() is not None}
        if not (entry := self._held.pop(id(owner), None)):
            size += -size % PAGE
            while size + sum(taken for _, taken, _ in self._held.values()) > self.room:
                del self._held[next(iter(self._held))]
            entry = weakref.ref(owner), size, {name: self._unit.allocate(name, size) for name in self._arguments}
            send(entry[2])
        self._held[id(owner)] = entry
        return entry[2]


class BufferedUnit:
    """A unit, with buffers for each outstanding run and for the backgrounds and conversions that they share."""

    def __init__(self, unit: Unit, claims: Mapping[Bank, int]) -> None:
        self.unit = unit
        self.slots = [Buffers(unit) for _ in range(SLOTS)]
        # The largest buffer of each argument: an equal share of its bank, so that all fit at once.
        self.room = {
            argument: min(bank.size // claims[bank], LARGEST_BUFFER) // PAGE * PAGE
            for argument, bank in unit.banks.items()
        }
        self.backgrounds, self.conversions = (
            Residents(unit, {argument: room for argument, room in self.room.items() if argument.startswith(kind)})
            for kind in ("background", MAPS)
        )


def with_buffers(units: Sequence[Unit]) -> list[BufferedUnit]:
    """Gives each unit its buffers, and shares each memory bank equally among all the buffers that use it."""
    claims = Counter[Bank]()
    for unit in units:
        for argument, bank in unit.banks.items():
            claims[bank] += 1 if argument.startswith(("background", *MAPS)) else SLOTS
    return [BufferedUnit(unit, claims) for unit in units]


class Started(NamedTuple):
    """A run that has been started, with the function that collects its results when it has ended."""

    run: KernelRun
    clocks: int  # more clocks than the run can need
    collect: Callable[[], None]


def overlap(
    units: Sequence[BufferedUnit], parts: Iterable[slice], start: Callable[[BufferedUnit, Buffers, slice], Started]
) -> None:
    """Starts a run for each part, on the units in turn, and collects them in the same order."""
    places = [(buffered, buffered.slots[slot]) for slot in range(SLOTS) for buffered in units]
    started = (start(*place, part) for part, place in zip(parts, cycle(places)))
    for run, clocks, collect in look_ahead(started, len(places) - 1):
        run.wait(clocks)
        collect()


def split(total: int, most: int) -> list[slice]:
    """Cuts `total` items into the fewest parts of at most `most` items, as equal in size as they can be."""
    count = -(-total // most)
    return [slice(total * part // count, total * (part + 1) // count) for part in range(count)]
