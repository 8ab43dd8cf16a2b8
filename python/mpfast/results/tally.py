"""Gathers the counts and warnings of `summary.json`, in memory that does not grow with the run."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from mpfast.pipeline.result import FrameResult, Learned

MOST_KINDS = 50  # of reasons, notes and frame shapes
OTHER_REASONS = "other reasons"
SPANS = {"gain": float, "fixed_peaks": int, "beamline_spots": int, "floor": float, "resting": float}
NEARLY_ALL = 0.8
LEAST_FRAMES = 20  # fewer may have been picked by hand
RESTING_CHECK = (
    "the same spots recur in most frames of a block, and were taken for a resting crystal's. "
    "If they are the beamline's, mask them or give a --blank-run"
)


class Reasons:
    """Counts why frames are unjudged. Reasons that differ only in their numbers are of one kind."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples = {OTHER_REASONS: OTHER_REASONS}

    def add(self, reason: str) -> None:
        kind = re.sub(r"\d+", "", reason)  # the same fault, whatever the frame or file number
        if kind not in self._counts and len(self._counts) >= MOST_KINDS:
            kind = OTHER_REASONS
        self._counts[kind] += 1
        self._examples.setdefault(kind, reason)

    def summary(self) -> list[dict[str, Any]]:
        """Returns the number of frames and an example for each kind, the commonest first."""
        return [{"frames": count, "example": self._examples[kind]} for kind, count in self._counts.most_common()]


class Tally:
    """Counts a run's decisions, and keeps its notes and what its blocks learned."""

    def __init__(self) -> None:
        self._decisions: Counter[str] = Counter()
        self._unreadable = self._doubtful = self._dropped = 0
        self._ice: Counter[bool | None] = Counter()
        self._reasons = Reasons()
        self._counters: Counter[str] = Counter()
        self._failures: list[str] = []
        self._notes: dict[str, None] = {}
        self._learned: dict[tuple[int, int], dict[str, Any]] = {}

    def add(self, result: FrameResult) -> None:
        self._decisions[result.decision] += 1
        self._ice[result.ice] += 1
        self._unreadable += not result.readable
        self._dropped += not result.kept and result.evidence > result.evidence_limit
        if result.decision == "unjudged":
            self._doubtful += result.doubtful
            self._reasons.add(result.reason)

    def add_device(self, counters: dict[str, int], failure: str) -> None:
        """Adds a block's device counters, and its failure if there was one."""
        self._counters += Counter(counters)
        if failure and len(self._failures) < MOST_KINDS:
            self._failures.append(failure)

    def note(self, text: str) -> None:
        """Keeps a note for the user, once."""
        if len(self._notes) < MOST_KINDS:
            self._notes[text] = None

    def learn(self, learned: Learned) -> None:
        """Takes in what one block learned, and keeps the range of each value."""
        if learned.shape not in self._learned and len(self._learned) >= MOST_KINDS:
            return
        new = {"shape": list(map(int, learned.shape)), "blocks": 0, "blocks_with_background": 0}
        known = self._learned.setdefault(learned.shape, new)
        known["blocks"] += 1
        known["blocks_with_background"] += bool(learned.background)
        for name, kind in SPANS.items():
            value = kind(getattr(learned, name))
            if math.isfinite(value):
                span = known.get(name, {"min": value, "max": value})
                known[name] = {"min": min(span["min"], value), "max": max(span["max"], value)}

    def summary(self) -> dict[str, Any]:
        """Returns its part of `summary.json`."""
        hits, misses, unjudged = (self._decisions[decision] for decision in ("hit", "miss", "unjudged"))
        return {
            "frames": hits + misses + unjudged,
            "hits": hits,
            "misses": misses,
            "unjudged": unjudged,
            "unreadable": self._unreadable,
            "marginal": unjudged - self._doubtful,
            "misses_unlike_blanks": self._dropped,
            "hit_rate": hits / (hits + misses) if hits + misses else None,
            "ice_frames": self._ice[True] if self._ice[True] + self._ice[False] else None,
            "unjudged_reasons": self._reasons.summary(),
            "learned": list(self._learned.values()),
            "notes": list(self._notes),
            "warnings": list(warnings_on(kept=hits + unjudged - self._doubtful, misses=misses)),
            "checks": list(checks_on(list(self._learned.values()))),
            "device": {"counters": dict(self._counters), "failures": self._failures},
        }


def warnings_on(kept: int, misses: int) -> Iterator[str]:
    """Warns if nearly every frame was kept. `kept` counts only the frames that were kept for their peaks."""
    if kept + misses >= LEAST_FRAMES and (share := kept / (kept + misses)) >= NEARLY_ALL:
        yield (
            f"{share:.0%} of the frames were kept for their peaks. If the weakest hits in the report show no crystals, "
            "the peaks are false: their summed positions show what to mask, and a --blank-run explains a window's"
        )


def unmatched_by_blank_run(summary: dict[str, Any]) -> Iterator[str]:
    """Warns of each shape of frame that the blank run lacks, if there is one."""
    known = [own["shape"] for own in (summary.get("blank_run") or {}).get("learned", ())]
    for rows, columns in (own["shape"] for own in summary["learned"] if known and own["shape"] not in known):
        yield f"the blank run has no frames of {rows} x {columns} pixels, so it explained nothing in those"


def checks_on(learned: Sequence[dict[str, Any]]) -> Iterator[str]:
    """Yields what was taken to be fixed, though a crystal that never moves could look the same.

    `learned` is the summary's entry of that name.
    """

    def most(name: str) -> Any:
        return max((shape[name]["max"] for shape in learned), default=0)

    if fixed := most("fixed_peaks"):
        spots = f", {most('beamline_spots')} of them spots near the beam" if most("beamline_spots") else ""
        yield (
            f"peaks that stay in place were set aside as the detector's or the beamline's: up to {fixed:,}{spots}. "
            "The report circles them; if they form a lattice, a crystal rested in the beam"
        )
    if any(shape["blocks_with_background"] for shape in learned):
        yield (
            "a fixed pattern was learned and subtracted, and a faint crystal that never left the beam would be part "
            "of it. The report shows it; if it has spots, run again with --background-depth 0"
        )
    if most("resting") > 0.5:
        yield RESTING_CHECK
