"""Keeps one account of a stream that several ranks share: its series, and which of their images have arrived."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

PAGE_IMAGES = 4096
FULL_PAGE = (1 << PAGE_IMAGES) - 1
COUNTED = "series", "missing_images", "repeated_images", "aborted_series", "images_cut_off", "images_without_start"


@dataclass
class _Entry:
    """Records the images of one series. They come in any order, so each has a bit."""

    announced: int | None = None  # known once its start has been seen
    lacks_start: bool = False  # though its kind of stream has one
    is_open: bool = True
    has_ended: bool = False
    lowest: float = math.inf
    highest: int = -1
    images: int = 0
    distinct: int = 0
    pages: dict[int, int] = field(default_factory=dict)

    def add(self, number: int) -> None:
        page, bit = divmod(number, PAGE_IMAGES)
        before = self.pages.get(page, 0)
        after = before | 1 << bit
        self.pages[page] = FULL_PAGE if after == FULL_PAGE else after  # all the full pages share one object
        self.images, self.distinct = self.images + 1, self.distinct + (after != before)
        self.lowest, self.highest = min(self.lowest, number), max(self.highest, number)

    def counts(self) -> dict[str, int]:
        first = 0 if self.announced is not None or not self.images else int(self.lowest)
        is_closed = self.announced is not None and not self.is_open
        absent = max((self.announced or 0) - self.highest - 1, 0) if is_closed else 0
        return {
            "series": 1,
            "missing_images": self.highest + 1 - first - self.distinct,
            "repeated_images": self.images - self.distinct,
            "aborted_series": int(is_closed and (absent > 0 or not self.has_ended)),
            "images_cut_off": absent,
            "images_without_start": self.images * self.lacks_start,
        }


class Ledger:
    """Counts what a single process would count of the whole stream. Series are known by their names."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = defaultdict(_Entry)
        self._started: str | None = None  # the latest series that had a start
        self.ended: list[str] = []
        self.frames = 0

    def __len__(self) -> int:
        return len(self._entries)

    def begin(self, name: str, announced: int | None) -> None:
        """Opens a series. `announced` is its number of images, or None if no rank has seen its start."""
        if announced is not None:
            self.close()
            self._started = name
        self._entries[name] = _Entry(announced, lacks_start=announced is None)

    def end(self, name: str) -> None:
        """Marks a series as ended, if it was announced and has not ended already."""
        if (entry := self._entries[name]).announced is not None and not entry.has_ended:
            entry.is_open, entry.has_ended = False, True
            self.ended.append(name)

    def close(self) -> None:
        """Gives up waiting for the end of the latest series."""
        if self._started:
            self._entries[self._started].is_open = False

    def add(self, images: Iterable[tuple[str, int]]) -> None:
        """Counts images, each given by the name of its series and its number."""
        for name, number in images:
            self._entries[name].add(number)
            self.frames += 1

    def awaited(self, names: Iterable[str]) -> int:
        """Returns how many of the images that these series announced have not arrived."""
        return sum(max((own.announced or 0) - own.distinct, 0) for own in map(self._entries.__getitem__, names))

    def counts(self) -> dict[str, Any]:
        """Returns the counts, summed over all series."""
        total = Counter[str]()
        for entry in self._entries.values():
            total.update(entry.counts())
        return {name: total[name] for name in COUNTED}
