"""Shares work on many files among processes or MPI ranks, and among each one's threads."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from mpfast.runs.pool import count_threads, map_blocks
from mpfast.runs.ranks import Ranks
from mpfast.support.threads import map_now

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Work = Callable[[Item, Callable[[float], None]], Outcome]  # takes an item, and what to tell of its progress

BLOCK_STEPS, BLOCK_ITEMS = 256, 256
STEPS_FOR_A_PROCESS = 512  # starting one takes about as long as this many megabytes do


@dataclass
class Workforce:
    """The cores, or the MPI ranks, among which work is shared. A step of work is about a megabyte to copy."""

    cores: int
    ranks: Ranks | None

    def processes(self, steps: Sequence[float]) -> int:
        """Returns how many processes are worth using for items of so many `steps`."""
        blocks = len(_blocks(steps))
        return min(self.cores, blocks, blocks if self.ranks else math.ceil(sum(steps) / STEPS_FOR_A_PROCESS)) or 1

    def threads(self, steps: Sequence[float]) -> int:
        """Returns how many threads each of those processes gets."""
        return 1 if self.ranks else count_threads(self.cores, self.processes(steps))

    def map(
        self,
        work: Work[Item, Outcome],
        items: Sequence[Item],
        steps: Sequence[float],
        advance: Callable[[int], Any] = lambda _: None,
        threads: int = 1,
    ) -> list[Outcome]:
        """Does `work` on each item, and returns the outcomes in the order of the items.

        `steps` says how much work each item is. `advance` is told of whole steps as they are done.
        """
        tasks = [_Share(work, items, steps, threads)] * self.processes(steps)
        with closing((self.ranks.map_blocks if self.ranks else map_blocks)(tasks, _blocks(steps), advance)) as blocks:
            return [outcome for _, own in sorted(blocks, key=lambda block: block[0]) for outcome in own]


def _blocks(steps: Sequence[float]) -> list[range]:
    """Groups neighbouring items into blocks of about `BLOCK_STEPS` steps, or of `BLOCK_ITEMS` items at most."""
    blocks, start, size = [], 0, 0.0
    for stop, own in enumerate(steps, 1):
        if (size := size + own) >= BLOCK_STEPS or stop - start == BLOCK_ITEMS or stop == len(steps):
            blocks.append(range(start, stop))
            start, size = stop, 0
    return blocks


@dataclass
class _Share(Generic[Item, Outcome]):
    work: Work[Item, Outcome]
    items: Sequence[Item]
    steps: Sequence[float]
    threads: int

    def __call__(self, block: range, on_step: Callable[[], None]) -> tuple[int, list[Outcome]]:
        """Works through one block on several threads. Only the thread that was given the block calls `on_step`."""
        done, told, owner = dict.fromkeys(block, 0.0), 0, threading.get_ident()

        def advance(number: int, steps: float) -> None:
            nonlocal told
            done[number] = min(done[number] + steps, self.steps[number])
            if threading.get_ident() == owner:
                while told + 1 <= sum(done.values()):
                    on_step()
                    told += 1

        def work(number: int) -> Outcome:
            outcome = self.work(self.items[number], lambda steps: advance(number, steps))
            advance(number, math.inf)
            return outcome

        outcomes = map_now(work, block, self.threads)
        advance(block.start, 0)
        return block.start, outcomes
