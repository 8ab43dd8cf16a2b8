"""Compares decisions with labels, and writes the tables that show how they agree."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

FIGURES = ("Precision", "Recall", "F1", "Accuracy", "Hits lost", "Misses kept")


@dataclass(frozen=True)
class Confusion:
    """Counts the true hits and misses, and the wrong decisions among them. Those of several runs can be added."""

    hits: int = 0
    hits_lost: int = 0
    misses: int = 0
    misses_kept: int = 0

    @classmethod
    def of(cls, kept: NDArray[np.bool_], hit: NDArray[np.bool_]) -> "Confusion":
        """Compares which frames were `kept` with which are truly a `hit`."""
        return cls(*(int(frames.sum()) for frames in (hit, hit & ~kept, ~hit, ~hit & kept)))

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def accuracy(self) -> float:
        """The share of the decisions that are right."""
        return 1 - ratio(self.hits_lost + self.misses_kept, self.hits + self.misses)

    def figures(self) -> list[str]:
        """Returns the value of each of the `FIGURES`, as text."""
        found, wrong = self.hits - self.hits_lost, self.hits_lost + self.misses_kept
        precision, f1 = ratio(found, found + self.misses_kept), ratio(2 * found, 2 * found + wrong)
        return [
            *map(percent, (precision, ratio(found, self.hits), f1, self.accuracy)),
            f"{self.hits_lost} of {self.hits}",
            f"{self.misses_kept} of {self.misses}",
        ]


def percent(share: float) -> str:
    """Writes a share as a percentage, or as "n/a" if it is NaN."""
    return "n/a" if math.isnan(share) else f"{share:.2%}"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a Markdown table, padded so that it also reads well in a terminal."""
    lines = [[cell.replace("|", r"\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    padded = (" | ".join(map(str.ljust, cells, widths)) for cells in lines)
    return f"### {title}\n\n" + "".join(f"| {line} |\n" for line in padded)


def ratio(part: int, whole: int) -> float:
    """Returns `part / whole`, or NaN if the whole is zero."""
    return part / whole if whole else math.nan
