"""The job of `mpfast decide`, which decides a finished run again from its stored peaks."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpfast.errors import InputError
from mpfast.frame import Origin
from mpfast.pipeline.blocks import cut_blocks
from mpfast.pipeline.decide.model import Model, model_for
from mpfast.pipeline.decide.verdict import Grounds, verdict_on, with_reason
from mpfast.pipeline.result import BlockResult, Decision, FrameResult
from mpfast.pipeline.settings import Settings
from mpfast.readers import Run
from mpfast.readers.source import full_path
from mpfast.results.folder import INPUTS
from mpfast.results.inputs import InputState
from mpfast.results.stored import StoredRun
from mpfast.results.surviving import SurvivingFrames, open_frames
from mpfast.runs.file_run import FileRun, open_writer
from mpfast.runs.journal import Journal
from mpfast.runs.pool import count_cores, count_threads
from mpfast.runs.writer import ResultWriter, describe_decisions

# These keys of the summary tell of the search, and so stay as they were.
SEARCH_KEYS = (
    *("learned", "checks", "notes", "device", "backend", "workers", "threads", "seconds", "frames_per_second"),
    *("inputs", "input_options", "input_state", "blank_run", "live", "sample"),
)
GONE_SHOWN = 20


def decide_again(
    results: Path | str,
    output: Path | str,
    min_peaks: int | None = None,
    model: Model | Path | str | None = None,
    save_hits: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    progress: bool = False,
    frames_from: Sequence[Path | str] = (),
    **output_options: Any,
) -> dict[str, Any]:
    """Do what `mpfast decide` does: decide the run in the folder `results` again, and write the folder `output`.

    It returns the content of the new `summary.json`. It searches nothing, and reads frames only to save or draw them.

    - Give `min_peaks` or `model`. With neither, the decisions stay as they were.
    - `workers` is the number of cores that `save_hits` may use.
    - `frames_from` names a reduced copy or `hits.cxi` that has moved, for when the inputs are gone.
    - The other keywords are those of `OutputOptions`. Each stays as it was unless it is given.
    """
    started = time.perf_counter()
    if min_peaks is not None and model is not None:
        raise InputError("decide by min_peaks or by a model, not both")
    stored = StoredRun(Path(results), list(map(Path, frames_from)))
    old = stored.summary
    searched_with = old.get("decided_again", {}).get("search_min_peaks", stored.settings.min_peaks)
    if unchanged := min_peaks is None and model is None:
        settings = stored.settings
    elif min_peaks is None:
        settings = replace(stored.settings, min_peaks=searched_with)
    else:
        settings = replace(stored.settings, min_peaks=min_peaks, keep_margin=False)
    model = model_for(settings, model)
    options = stored.output_options.changed(**output_options)
    if options.min_pixels and not stored.has_sizes:
        raise InputError(
            f"{results} is from release 0.1.0, which stored no sizes for --min-pixels; run `mpfast find` again"
        )
    decided_by = describe_decisions(settings, model, save_hits, options)
    if unchanged:
        decided_by |= {key: old[key] for key in ("decision_threshold", "model")}

    with open_frames(stored) as run, open_writer(run, Path(output), decided_by, overwrite) as writer:
        blocks, state = cut_blocks(len(run)), InputState(run.files, run.parts())
        cores = count_cores(workers)
        workers = min(cores, len(blocks))
        journal, writer.maps = (
            Journal(writer.folder.staging, run if save_hits else None, decided_by, count_threads(cores, workers)),
            stored.maps,
        )
        journal.begin({})
        origin: dict[str, Any] = {"results": full_path(results), "search_min_peaks": searched_with}
        gone: list[int] = []
        if isinstance(run, SurvivingFrames):
            _use_what_is_left(run, stored, writer, journal)
            origin["frames_from"] = [str(store.path) for store in run.stores]
        judge = partial(_decide_block, stored, None if unchanged else settings, model)
        writer.threads = count_threads(cores, 1)
        FileRun(run, state, journal, progress).write(
            writer,
            [judge] * (workers if save_hits else 1),
            lambda judged: _with_reasons(judged, stored.table(run), unchanged, run, gone),
        )
        journal.discard()
        if INPUTS in old["files"]:
            stored.input_state().write(writer.folder.stage(INPUTS))
        origin |= {
            "seconds": round(time.perf_counter() - started, 3),
            "gone": len(gone),
            "first_gone": gone[:GONE_SHOWN],
        }
        return writer.publish({key: old[key] for key in SEARCH_KEYS if key in old} | {"decided_again": origin})


def _use_what_is_left(frames: SurvivingFrames, stored: StoredRun, writer: ResultWriter, journal: Journal) -> None:
    """Readies the writer for a run of which most frames are gone, and with them their per-shot values."""
    writer.place_of = frames.place_of
    journal.sample = frames.sample_weights()
    if writer.shots.group_needs_values:
        if writer.shots.options.group_by != stored.output_options.group_by:
            raise InputError(
                "the frames cannot be put into other groups, since the values of the misses went with them"
            )
        writer.shots.known_groups = [row["group"].removeprefix("'") for row in stored.rows()]


def _decide_block(
    stored: StoredRun, settings: Settings | None, model: Model | None, block: range, on_frame: Callable[[], None]
) -> BlockResult:
    """Read a block's stored results and decide them by `settings`, or leave them as they were if that is None."""
    results = stored.results(block)
    if settings:
        decisions, scores, _ = verdict_on(Grounds.of(results), settings, model)
        results = [
            _decided(result, decision, score)
            for result, decision, score in zip(results, decisions.tolist(), scores.tolist(), strict=True)
        ]
    for _ in block:
        on_frame()
    return BlockResult(block, results)


def _decided(result: FrameResult, decision: Decision, score: float) -> FrameResult:
    reach = float(np.fmin(result.peak_reach, result.resolution))  # release 0.2.0 stored only the latter
    resolution = np.nan if decision == "miss" else reach
    return with_reason(
        replace(result, decision=decision, score=score, reason="", resolution=resolution, peak_reach=reach)
    )


def _with_reasons(
    blocks: Iterable[BlockResult],
    table: Iterator[tuple[Origin, str, str]],
    unchanged: bool,
    run: Run | SurvivingFrames,
    gone: list[int],
) -> Iterator[BlockResult]:
    """Takes from the stored table the reasons of unreadable frames, or all of them if the decisions are `unchanged`.

    A frame that is now kept, but whose pixels are gone, gets that for its reason and is added to `gone`.
    """
    gone.clear()
    for judged in blocks:
        for (offset, result), (_, _, reason) in zip(enumerate(judged.frames), table, strict=False):
            if reason and (unchanged or not (result.readable or result.reason)):
                judged.frames[offset] = replace(result, reason=reason)
            index = judged.block[offset]
            if isinstance(run, SurvivingFrames) and result.kept and result.readable and not run.place_of(index):
                judged.frames[offset] = replace(result, reason=run.absence_of(index))
                gone.append(index)
        yield judged
