"""Turns a block's results into a table of named columns, which is how they are stored, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from itertools import pairwise
from typing import Any

import numpy as np

from mpfast.pipeline.result import FrameResult

PER_PEAK = FrameResult.PER_PEAK  # the rows of all frames follow one another
COUNTS = "counts"
Columns = dict[str, Any]


def to_columns(results: Sequence[FrameResult]) -> Columns:
    """Returns a column for each field of the results. Arrays are stacked, and other values are listed."""
    columns: Columns = {COUNTS: [len(result.peaks) for result in results]}
    for name in (each.name for each in fields(FrameResult)):
        values = [getattr(result, name) for result in results]
        join = np.concatenate if name in PER_PEAK else np.array if isinstance(values[0], np.ndarray) else list
        columns[name] = join(values)
    return columns


def from_columns(columns: Mapping[str, Any]) -> list[FrameResult]:
    """Returns a result for each row. A field that has no column gets its default."""
    spans = list(pairwise(np.cumsum([0, *columns[COUNTS]]).tolist()))
    rows = {name: values for name, values in columns.items() if name != COUNTS}
    rows |= {name: [columns[name][start:stop] for start, stop in spans] for name in PER_PEAK if name in columns}
    rows["shape"] = map(tuple, rows["shape"])
    return list(FrameResult.of_rows(**rows))
