"""Counts the hits for each value of `--group-by`, such as a laser's state, and writes an event list for each."""

import math
import re
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from mpfast.pipeline.result import FrameResult
from mpfast.results.folder import ResultFolder
from mpfast.results.table import open_text

MOST_GROUPS = 512
UNKNOWN, OTHER = "unknown", "other"  # a frame without the value; and with one past the limit
LISTS = {"list": "hits", "saved_list": "saved"}  # the summary's keys, and how the files' names start
Z_95 = 1.96
MOST_LONE_GROUPS = 16  # more groups of a single frame suggest a value that jitters
NUMBER = re.compile(r"-?\d+(\.\d+)?(e[+-]\d+)?")


def label_of(value: Any) -> str:
    """Returns a value as a group's name. It drops a text's padding, and the last digits of a sum like 0.1 + 0.2."""
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.floating):
        return str(float(str(value) if float(value).is_integer() else f"{float(str(value)):.12g}") + 0.0)
    return UNKNOWN if value is None else str(value).strip() or UNKNOWN


def wilson_interval(hits: int, frames: int) -> list[float]:
    """Returns Wilson's 95% interval for the hit rate."""
    centre, spread = hits + Z_95**2 / 2, Z_95 * math.sqrt(hits * (frames - hits) / frames + Z_95**2 / 4)
    return [min(max((centre + sign * spread) / (frames + Z_95**2), 0), 1) for sign in (-1, 1)]


class Groups:
    """Sorts a run's frames into groups, and keeps each group's counts and event lists."""

    def __init__(self, folder: ResultFolder, lists: list[str]) -> None:
        """Each group gets one event list for each of the `lists`, which are keys of `LISTS`."""
        self._folder, self._lists = folder, lists
        self._counts: dict[str, Counter[str]] = {}
        self._labels: dict[str, str] = {}  # as each value was first written
        self._names: dict[str, dict[str, str]] = {}
        self._lines: dict[str, list[str]] = defaultdict(list)  # by the list's name

    def group_of(self, value: Any) -> str:
        """Returns the name of a value's group, and begins that group if it is new."""
        label = label_of(value)
        number = label.removesuffix(".0") if NUMBER.fullmatch(label) else label  # one file has 1, and the next 1.0
        label = self._labels.get(number) or (label if len(self._counts) < MOST_GROUPS else OTHER)
        if label != OTHER:
            self._labels[number] = label
        if label not in self._counts:
            self._counts[label], self._names[label] = Counter(), {}
            for key in self._lists:
                safe = re.sub(r"[^A-Za-z0-9.+-]+", "_", label.rpartition("/")[2])[:60]
                name = self._names[label][key] = self._folder.free_name(f"{LISTS[key]}_group_{safe}", ".lst")
                self._folder.stage(name).touch()
        return label

    def add_line(self, group: str, key: str, line: str) -> None:
        """Adds a line to one of a group's lists. It is written when the block ends."""
        self._lines[self._names[group][key]].append(line)

    def count(self, groups: list[str], results: list[FrameResult]) -> None:
        """Counts a block's decisions and writes its lines. The lists do not stay open, since there may be too many."""
        for group, result in zip(groups, results, strict=True):
            self._counts[group][result.decision] += 1
        for name, lines in self._lines.items():
            with open_text(self._folder.stage_more(name), "a") as file:
                file.writelines(lines)
        self._lines.clear()

    def warning(self) -> str:
        """Returns advice if the values seem to jitter or are too many, and otherwise nothing."""
        if len(self._counts) > MOST_GROUPS:
            return f"the values after the first {MOST_GROUPS} are grouped as `{OTHER}`; add @WIDTH or %N to --group-by"
        lone = sum(counts.total() == 1 for label, counts in self._counts.items() if NUMBER.fullmatch(label))
        advice = "if the value jitters, add @WIDTH to --group-by, which `mpfast decide` takes too"
        return f"{lone} groups have one frame each; {advice}" if lone > MOST_LONE_GROUPS else ""

    def summary(self) -> dict[str, dict[str, Any]]:
        """Returns each group's counts, hit rate and lists, as `summary.json` has them."""
        return {label: rates | self._names[label] for label, rates in rates_by_group(self._counts).items()}


def rates_by_group(counts: dict[str, Counter[str]]) -> dict[str, dict[str, Any]]:
    """Returns the counts and hit rate of each group, given its decisions. Numbers come first, in their order."""
    return {label: _rates(counts[label]) for label in sorted(counts, key=_order)}


def _rates(counts: Counter[str]) -> dict[str, Any]:
    hits, judged = counts["hit"], counts["hit"] + counts["miss"]
    return {
        "frames": counts.total(),
        "hits": hits,
        "misses": counts["miss"],
        "unjudged": counts["unjudged"],
        "hit_rate": hits / judged if judged else None,
        "hit_rate_interval": wilson_interval(hits, judged) if judged else None,
    }


def _order(label: str) -> tuple[float, str]:
    return float(label) if NUMBER.fullmatch(label) else math.inf, label
