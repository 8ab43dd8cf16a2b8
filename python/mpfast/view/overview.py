"""The viewer's first page: the table of runs, the totals, and hit rate and resolution across the runs."""

from collections.abc import Iterator, Sequence

import numpy as np

from mpfast.report.charts import Axis, Chart
from mpfast.report.page import render
from mpfast.view.listing import ListedRun, totals_of
from mpfast.view.plots import SERIES, Section
from mpfast.view.tables import columns_for, printable

CLICK = "A click opens the run."


def overview_sections(runs: Sequence[ListedRun]) -> Iterator[Section]:
    if not runs:
        yield Section("runs", "Runs", "There are no result folders here yet. They will appear as runs begin.")
        return
    in_order = sorted((run for run in runs if run.row.in_totals), key=lambda run: run.row.time or "")
    yield from _across_runs(in_order, "hit_rate", "Hit rate, %", 100)
    yield from _across_runs(in_order, "resolution", "Median resolution, Å", 1)
    if totals := totals_of(runs):
        table = render("runs.html", rows=totals, columns=columns_for(totals), keys=None, printable=printable)
        hint = (
            "Frames that were decided again or copied count once. A run that is not reduced counts with its whole size."
        )
        yield Section("samples", "Samples", hint, html=table)
    rows, keys = [run.row for run in runs], [run.found.key for run in runs]
    table = render("runs.html", rows=rows, columns=columns_for(rows), keys=keys, printable=printable)
    yield Section("runs", "Runs", "Click a heading to sort. Grey rows are left out of the totals.", html=table)


def _across_runs(runs: Sequence[ListedRun], field: str, label: str, scale: float) -> Iterator[Section]:
    values = scale * np.array([getattr(run.row, field) for run in runs], np.float64)
    if not np.isfinite(values).any():
        return
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    y = Axis(label, 1.1 * high, 0.9 * low, reverse=True) if field == "resolution" else Axis(label, 1.1 * high + 0.5)
    names = tuple(enumerate(run.row.run for run in runs))
    chart, places = (
        Chart(Axis("Run, in the order of time", len(runs) - 0.5, -0.5, marks=names), y),
        np.arange(len(runs)),
    )
    samples = list(dict.fromkeys(run.row.sample for run in runs))
    styles = np.minimum([samples.index(run.row.sample) for run in runs], len(SERIES) - 1)
    for number, (style, sample) in enumerate(zip(SERIES, samples, strict=False)):
        name = "other samples" if style == SERIES[-1] and len(samples) > len(SERIES) else sample
        chart.dots(places[styles == number], values[styles == number], style, name)
    title, keys = label.partition(",")[0] + " across the runs", [run.found.key for run in runs]
    yield Section(field, title, CLICK, chart, is_wide=False, targets=keys, xs=places)
