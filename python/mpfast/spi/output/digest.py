"""Gathers what the summary and the report need of a run. Its memory grows only with the labels that are given."""

import heapq
import math
import random
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from mpfast.results.tally import Reasons
from mpfast.spi.outcome import Outcome

if TYPE_CHECKING:
    from mpfast.spi.curves import Curves

SAMPLE = 20_000
EXAMPLES = 4
GALLERIES = {  # by decision: those with the greatest values of a column, and the least
    "single": ("score", "Clearest singles", "Weakest singles"),
    "other": ("score", "Nearest others", "Clearest others"),
    "unjudged": ("score", "Hits in doubt"),
    "blank": ("photons", "Brightest blanks"),
}


class SelectionDigest:
    """Counts the outcomes, and keeps a random sample of the hits and the extremes that the report pictures."""

    def __init__(self, truth: dict[int, bool]) -> None:
        self.sample: list[Outcome] = []  # an even chance for every hit
        self._truth, self._random = truth, random.Random(0)
        self._labelled: list[tuple[float, bool, bool]] = []  # score, decision and truth
        self._counts: Counter[str] = Counter()
        self._reasons, self._sorts = Reasons(), Reasons()
        self._extremes: dict[str, list[tuple[float, Outcome]]] = {
            name: [] for _, *names in GALLERIES.values() for name in names
        }

    def add(self, outcome: Outcome) -> None:
        """Takes in the next frame's outcome."""
        self._counts[outcome.decision] += 1
        if outcome.decision == "unjudged":
            self._counts["unreadable"] += not outcome.readable
            self._counts["in doubt"] += outcome.is_in_doubt
            self._reasons.add(outcome.reason)
            if math.isnan(outcome.score):
                return
        if outcome.decision == "other":
            self._sorts.add(outcome.reason)
        if outcome.is_hit and len(self.sample) < SAMPLE:
            self.sample.append(outcome)
        elif outcome.is_hit and (place := self._random.randrange(self._hits())) < SAMPLE:
            self.sample[place] = outcome
        column, *names = GALLERIES[outcome.decision]
        for name, sign in zip(names, (1, -1), strict=False):
            heap, entry = self._extremes[name], (sign * getattr(outcome, column), outcome)
            (heapq.heappush if len(heap) < EXAMPLES else heapq.heappushpop)(heap, entry)
        if outcome.row in self._truth:
            self._labelled.append((outcome.score, outcome.decision == "single", self._truth[outcome.row]))

    def _hits(self) -> int:
        return self._counts["single"] + self._counts["other"] + self._counts["in doubt"]

    def galleries(self) -> dict[str, list[Outcome]]:
        """Returns the outcomes to picture under each heading, the most extreme first."""
        return {name: [outcome for _, outcome in sorted(heap, reverse=True)] for name, heap in self._extremes.items()}

    def curves(self) -> "Curves | None":
        """Returns how well the scores rank the labelled patterns, or None unless both classes have labels."""
        if len({truth for _, _, truth in self._labelled}) < 2:
            return None
        from mpfast.spi.curves import curves  # scikit-learn is slow to import

        score, _, truth = np.array(self._labelled).T
        return curves(score, truth.astype(bool))

    def summary(self) -> dict[str, Any]:
        """Returns its part of `summary.json`."""
        hits, blanks, unjudged = self._hits(), self._counts["blank"], self._counts["unjudged"]
        sizes = [own.size_nm for own in self.sample if own.decision == "single" and math.isfinite(own.size_nm)]
        return {
            "frames": hits + blanks + unjudged - self._counts["in doubt"],
            "singles": self._counts["single"],
            "others": self._counts["other"],
            "blanks": blanks,
            "unjudged": unjudged,
            "in_doubt": self._counts["in doubt"],
            "other_reasons": self._sorts.summary(),
            "unreadable": self._counts["unreadable"],
            "unjudged_reasons": self._reasons.summary(),
            "hits": hits,
            "hit_rate": hits / (hits + blanks) if hits + blanks else None,
            "median_size_nm": float(np.median(sizes)) if sizes else None,
            "truth": self._against_truth() if self._truth else None,
        }

    def _against_truth(self) -> dict[str, Any]:
        """Compares the decisions with the labels. A true single that is unjudged counts as lost."""
        selected = [truth for _, single, truth in self._labelled if single]
        singles, ranking = sum(self._truth.values()), self.curves()
        return {
            "labelled": len(self._truth),
            "singles": singles,
            "precision": sum(selected) / len(selected) if selected else None,
            "recall": sum(selected) / singles if singles else None,
            "auc": float(ranking.auc) if ranking else None,
        }
