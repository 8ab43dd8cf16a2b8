"""What the summary and the report need of a run, in memory that grows only with the truth given."""

import heapq
import random
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from mpfast.results.tally import Reasons
from mpfast.spi.curves import Curves, curves

SAMPLE = 20_000
EXAMPLES = 4
GALLERIES = ("Clearest singles", "Weakest singles", "Nearest others", "Clearest others")


class Judged(NamedTuple):
    row: int
    single: bool
    score: float
    x: float  # in the embedding
    y: float


class SelectionDigest:
    def __init__(self, truth: dict[int, bool]) -> None:
        self.sample: list[Judged] = []  # an even chance for every judged pattern
        self._truth, self._random = truth, random.Random(0)
        self._labelled: list[tuple[float, bool, bool]] = []  # score, decision and truth
        self._counts: Counter[str] = Counter()
        self._reasons = Reasons()
        self._extremes: dict[str, list[tuple[float, Judged]]] = {name: [] for name in GALLERIES}

    def add(self, judged: Judged) -> None:
        self._counts["singles" if judged.single else "others"] += 1
        if len(self.sample) < SAMPLE:
            self.sample.append(judged)
        elif (place := self._random.randrange(self._counts["singles"] + self._counts["others"])) < SAMPLE:
            self.sample[place] = judged
        for name, sign in zip(GALLERIES[:2] if judged.single else GALLERIES[2:], (1, -1), strict=True):
            heap = self._extremes[name]
            (heapq.heappush if len(heap) < EXAMPLES else heapq.heappushpop)(heap, (sign * judged.score, judged))
        if judged.row in self._truth:
            self._labelled.append((judged.score, judged.single, self._truth[judged.row]))

    def add_unjudged(self, reason: str, readable: bool) -> None:
        self._counts.update(unjudged=1, unreadable=not readable)
        self._reasons.add(reason)

    def galleries(self) -> dict[str, list[Judged]]:
        return {name: [judged for _, judged in sorted(heap, reverse=True)] for name, heap in self._extremes.items()}

    def curves(self) -> Curves | None:
        if len({truth for _, _, truth in self._labelled}) < 2:
            return None
        score, _, truth = np.array(self._labelled).T
        return curves(score, truth.astype(bool))

    def summary(self) -> dict[str, Any]:
        counts = {name: int(self._counts[name]) for name in ("singles", "others", "unjudged")}
        return {
            "frames": sum(counts.values()),
            **counts,
            "unreadable": int(self._counts["unreadable"]),
            "unjudged_reasons": self._reasons.summary(),
            "truth": self._against_truth() if self._truth else None,
        }

    def _against_truth(self) -> dict[str, Any]:
        """A single that is unjudged counts as lost."""
        selected = [truth for _, single, truth in self._labelled if single]
        singles, ranking = sum(self._truth.values()), self.curves()
        return {
            "labelled": len(self._truth),
            "singles": singles,
            "precision": sum(selected) / len(selected) if selected else None,
            "recall": sum(selected) / singles if singles else None,
            "auc": float(ranking.auc) if ranking else None,
        }
