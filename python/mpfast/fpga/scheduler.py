"""Keeps every compute unit busy: while one run computes, the next is packed and sent."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

from mpfast.fpga.interface import STATUS
from mpfast.fpga.runtime import PAGE, Bank, Buffer, KernelRun, Unit
from mpfast.look_ahead import look_ahead

SLOTS = 2  # outstanding runs of a unit
LARGEST_BUFFER = 1 << 30  # XRT fails obscurely at 4 GB


class Buffers:
    """Buffers of one unit, by argument, which stay mapped and only grow."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.held: dict[str, Buffer] = {}

    def sized(self, argument: str, size: int) -> Buffer:
        if argument not in self.held or self.held[argument].host.size < size:
            self.held.pop(argument, None)  # the bank may have no room for both
            self.held[argument] = self.unit.allocate(argument, max(size + -size % PAGE, PAGE))
        return self.held[argument]

    def clear_status(self, count: int) -> None:
        """So that an earlier run's is never taken for this one's."""
        size = count * STATUS.itemsize
        status = self.sized("status", size)
        status.host[:size] = 0
        status.to_card(size)


class BufferedUnit:
    """A unit, with buffers for each outstanding run and for the background that they share."""

    def __init__(self, unit: Unit, claims: Mapping[Bank, int]) -> None:
        self.unit = unit
        self.slots = [Buffers(unit) for _ in range(SLOTS)]
        self.shared = Buffers(unit)
        self.background: object = None  # the array that is on the card
        # The largest buffer of each argument: an equal share of its bank, so that all fit at once.
        self.room = {
            argument: min(bank.size // claims[bank], LARGEST_BUFFER) // PAGE * PAGE
            for argument, bank in unit.banks.items()
        }


def with_buffers(units: Sequence[Unit]) -> list[BufferedUnit]:
    claims = Counter[Bank]()
    for unit in units:
        for argument, bank in unit.banks.items():
            claims[bank] += 1 if argument.startswith("background") else SLOTS
    return [BufferedUnit(unit, claims) for unit in units]


class Started(NamedTuple):
    run: KernelRun
    clocks: int  # more than it can need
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
    """As few parts as may be, as equal as may be."""
    count = -(-total // most)
    return [slice(total * part // count, total * (part + 1) // count) for part in range(count)]
