"""The job of `mpfast spi classify`."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm
from typing_extensions import Self

import mpfast
from mpfast.errors import InputError, UnreadableFrame
from mpfast.look_ahead import look_ahead
from mpfast.results import FORMAT_VERSION
from mpfast.results.folder import REPORT, SUMMARY, TABLE, claim_folder
from mpfast.results.inputs import InputState
from mpfast.results.stored import options_to_store
from mpfast.results.table import FrameTable, open_text
from mpfast.spi.digest import Judged, SelectionDigest
from mpfast.spi.interface import Patterns, Selector
from mpfast.spi.model import SelectorModel
from mpfast.spi.report import write_report
from mpfast.spi.saving import NAMES, SAVERS, Save, format_for
from mpfast.spi.sources import Pattern, PatternOptions, open_patterns, read_truth
from mpfast.spi.stream import Stream, Unjudged

COLUMNS = ("decision", "score", "reason")
BATCH_PATTERNS, BATCH_PIXELS = 256, 1 << 24


class Problem(NamedTuple):
    reason: str
    readable: bool


NO_SCORE = Problem("the method gives it no score", readable=True)


def classify(
    path: Path,
    model: SelectorModel,
    output: Path,
    options: PatternOptions,
    *,
    save: str | None = None,
    truth: Path | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Writes the result folder, and returns its summary."""
    started = time.monotonic()
    with ExitStack() as resources:
        source = open_patterns(path, options, resources)
        state = InputState(source.files, {})
        if misfit := model.annulus.misfit(source.pixel_map):
            name = model.file or "the model"
            raise InputError(f"{name} does not fit {path}: {misfit}. Train a model --like this file")
        save = format_for(source, save)
        labels, label_notes = read_truth(truth, source) if truth else ({}, [])
        inputs = [*source.files, *(Path(file) for file in (model.file, truth) if file)]
        names = SUMMARY, TABLE, REPORT, *NAMES[save]
        folder = resources.enter_context(claim_folder(output, names, inputs, overwrite))
        stream, digest = Stream(source, model.annulus), SelectionDigest(labels)
        if not source.pixel_map.setup.wavelength:
            stream.notes.append("the input states no wavelength, so the model's is assumed; --wavelength checks it")
        learned = model.selector.adapt(stream.sample())

        with ExitStack() as files:
            saver = files.enter_context(SAVERS[save](folder, source, stream.gain)) if save in SAVERS else None
            table = FrameTable(files.enter_context(open_text(folder.stage(TABLE))), COLUMNS)
            bar = files.enter_context(tqdm(total=len(source), leave=False, disable=None if progress else True))
            files.enter_context(threadpool_limits(1))  # the other core is reading
            for batch in _judged_batches(stream, model.selector, files.enter_context(ThreadPoolExecutor(1))):
                if saver:
                    batch.save_singles(saver)
                for row in batch.rows:
                    table.add(source.frames.origin(row), *_record(batch.outcomes[row], digest))
                bar.update(len(batch.rows))

        if changed := list(state.changes()):
            raise OSError(f"{changed[0]} changed while it was being read; run again once it is complete")
        seconds = time.monotonic() - started
        summary = {
            "format_version": FORMAT_VERSION,
            "version": mpfast.__version__,
            "command": "spi classify",
            "input": str(path.absolute()),
            **digest.summary(),
            "threshold": float(model.selector.threshold),
            "gain": stream.gain,
            "learned": {name: float(value) for name, value in learned.items() if math.isfinite(value)},
            "model": {"file": model.file, **model.describe()},
            "options": options_to_store(options) | {"save": save, "truth": truth and str(truth)},
            "seconds": seconds,
            "frames_per_second": len(source) / seconds,
            "notes": stream.notes + label_notes,
            "files": list(folder.names),
        }
        write_report(folder.stage(REPORT), summary, digest, stream)
        return folder.publish_with(summary)


class _Batch:
    def __init__(self, stream: Stream, rows: range) -> None:
        self.rows = rows
        self.outcomes: dict[int, Judged | Problem] = {}
        self._patterns: dict[int, tuple[Pattern, Patterns]] = {}
        for row in rows:
            try:
                pattern = stream.read(row)
                self._patterns[row] = pattern, stream.binned(pattern)
            except (UnreadableFrame, Unjudged) as error:
                self.outcomes[row] = Problem(str(error), isinstance(error, Unjudged))

    def judge(self, selector: Selector) -> Self:
        if not self._patterns:
            return self
        verdict = selector.classify(np.stack([binned for _, binned in self._patterns.values()]))
        for row, single, score, place in zip(self._patterns, *(part.tolist() for part in verdict), strict=True):
            self.outcomes[row] = NO_SCORE if math.isnan(score) else Judged(row, single, score, *place)
        return self

    def save_singles(self, save: Save) -> None:
        for row, (pattern, _) in self._patterns.items():
            if isinstance(outcome := self.outcomes[row], Judged) and outcome.single:
                try:
                    save(row, pattern)
                except UnreadableFrame as error:  # its per-shot values are read only now
                    self.outcomes[row] = Problem(f"{error} (when read again to be saved)", readable=False)


def _judged_batches(stream: Stream, selector: Selector, judge: Executor) -> Iterator[_Batch]:
    """One batch is judged while the next is read."""
    count, size = len(stream.source), max(1, min(BATCH_PATTERNS, BATCH_PIXELS // len(stream.source.pixel_map)))
    batches = (_Batch(stream, range(start, min(start + size, count))) for start in range(0, count, size))
    return map(Future.result, look_ahead((judge.submit(batch.judge, selector) for batch in batches), 1))


def _record(outcome: Judged | Problem, digest: SelectionDigest) -> tuple[str, float, str]:
    """Counts the outcome, and returns its cells."""
    if isinstance(outcome, Problem):
        digest.add_unjudged(*outcome)
        return "unjudged", math.nan, outcome.reason
    digest.add(outcome)
    return "single" if outcome.single else "other", outcome.score, ""
