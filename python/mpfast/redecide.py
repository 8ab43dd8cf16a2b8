"""A finished run, decided again from what it stored."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mpfast.errors import InputError
from mpfast.pipeline.blocks import cut_blocks
from mpfast.pipeline.model import Model, model_for
from mpfast.pipeline.result import BlockResult, FrameResult
from mpfast.pipeline.settings import Settings
from mpfast.pipeline.verdict import Evidence, verdict_on, with_reason
from mpfast.publishing import Outcome, describe_decisions, open_publisher, work_through
from mpfast.results.lists import full_path
from mpfast.results.pool import count_workers
from mpfast.results.spool import Spool
from mpfast.results.stored import StoredRun

# These keys of the summary tell of the search, and so stay as they were.
SEARCH_KEYS = (
    *("learned", "checks", "notes", "device", "backend", "workers", "seconds", "frames_per_second"),
    *("inputs", "input_options", "input_state"),
)


def decide_again(
    results: Path | str,
    output: Path | str,
    min_peaks: int | None = None,
    model: Model | Path | str | None = None,
    save_hits: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Writes a result folder as `find_hits` does, and returns its summary. It reads frames only to save or draw them.

    With neither `min_peaks` nor `model` the decisions stay. Only `save_hits` uses `workers`.
    """
    started = time.perf_counter()
    if min_peaks is not None and model is not None:
        raise InputError("decide by min_peaks or by a model, not both")
    stored = StoredRun(Path(results))
    old = stored.summary
    searched_with = old.get("decided_again", {}).get("search_min_peaks", stored.settings.min_peaks)
    if unchanged := min_peaks is None and model is None:
        settings = stored.settings
    elif min_peaks is None:
        settings = replace(stored.settings, min_peaks=searched_with)
    else:
        settings = replace(stored.settings, min_peaks=min_peaks, keep_margin=False)
    model = model_for(settings, model)
    decided_by = describe_decisions(settings, model, save_hits)
    if unchanged:
        decided_by |= {key: old[key] for key in ("decision_threshold", "model")}

    with stored.open_run() as run, open_publisher(run, Path(output), save_hits, overwrite) as publisher:
        blocks = cut_blocks(len(run))
        workers = count_workers(workers, len(blocks))
        task = _BlockTask(stored, None if unchanged else settings, model, publisher.spool)
        publisher.maps = stored.maps
        with work_through([task] * (workers if save_hits else 1), blocks, progress) as outcomes:
            summary = publisher.write(_with_reasons(outcomes, stored.reasons(run)), decided_by)
        seconds = round(time.perf_counter() - started, 3)
        origin = {"results": full_path(results), "search_min_peaks": searched_with, "seconds": seconds}
        search = {key: old[key] for key in SEARCH_KEYS if key in old}
        return publisher.publish(summary | search | {"decided_again": origin})


@dataclass(frozen=True)
class _BlockTask:
    stored: StoredRun
    settings: Settings | None  # None: as decided before
    model: Model | None
    spool: Spool | None

    def __call__(self, block: range, on_frame: Callable[[], None]) -> Outcome:
        results = self.stored.results(block)
        if self.settings:
            results = _decided(results, self.settings, self.model)
        if self.spool:
            self.spool.fill(block, results)
        for _ in block:
            on_frame()
        return Outcome(block, BlockResult(results))


def _decided(results: list[FrameResult], settings: Settings, model: Model | None) -> list[FrameResult]:
    evidence = Evidence(*(np.array([getattr(result, name) for result in results]) for name in Evidence._fields))
    decisions, scores, _ = verdict_on(evidence, settings, model)
    return [
        with_reason(replace(result, decision=decision, score=score, reason=""))
        for result, decision, score in zip(results, decisions.tolist(), scores.tolist(), strict=True)
    ]


def _with_reasons(outcomes: Iterable[Outcome], reasons: Iterator[str]) -> Iterator[Outcome]:
    for outcome in outcomes:
        results = outcome.judged.frames
        for (offset, result), reason in zip(enumerate(results), reasons, strict=False):
            if not result.readable and not result.reason:
                results[offset] = replace(result, reason=reason)
        yield outcome
