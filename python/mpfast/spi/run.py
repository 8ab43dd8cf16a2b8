"""What `spi classify` and `spi select` share: their blocks go through the journal, workers and ranks of `find`."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mpfast
from mpfast.errors import InputError
from mpfast.pipeline.blocks import cut_blocks
from mpfast.readers.source import full_path
from mpfast.results import FORMAT_VERSION
from mpfast.results.folder import INPUTS, REPORT, SUMMARY, TABLE, claim_folder
from mpfast.results.inputs import InputState
from mpfast.results.stored import options_to_store
from mpfast.runs.file_run import FileRun
from mpfast.runs.pool import Task, count_cores, count_threads
from mpfast.runs.ranks import Ranks
from mpfast.runs.resuming import start_or_resume
from mpfast.spi.input.sources import read_truth
from mpfast.spi.input.stream import Stream
from mpfast.spi.journal import PatternJournal
from mpfast.spi.outcome import Criteria, JudgedPatterns
from mpfast.spi.output.cxi_files import CxiSaver
from mpfast.spi.output.emc_files import EmcSaver
from mpfast.spi.output.findings import RunFindings
from mpfast.spi.output.publishing import SelectionWriter
from mpfast.spi.output.saving import SaveOptions, Saver
from mpfast.support.frame_buffers import keep_freed_memory

SAVERS: dict[str, type[Saver]] = {"cxi": CxiSaver, "emc": EmcSaver}
FRAMES_FOR_A_PROCESS = 5000  # fewer are judged sooner than one starts


@dataclass(frozen=True)
class Destination:
    """Where the results go, and who works on them."""

    folder: Path
    saving: SaveOptions = field(default_factory=SaveOptions)
    truth: Path | None = None
    overwrite: bool = False
    progress: bool = False
    resume: bool = False
    workers: int | None = None
    ranks: Ranks | None = None


def write_selection(
    stream: Stream,
    criteria: Criteria,
    facts: dict[str, Any],
    findings: RunFindings,
    prepare: Callable[[int], Task[JudgedPatterns]],
    to: Destination,
) -> dict[str, Any]:
    """Judges the run, writes the result folder, and returns the summary, which starts from `facts`.

    `prepare` takes a number of threads, and returns the task that judges a block.
    """
    started, source = time.monotonic(), stream.source
    keep_freed_memory()
    if to.resume and to.overwrite:
        raise InputError("--resume finishes a run and --overwrite starts again: give one of them")
    saved_as = to.saving.format_for(has_images=bool(source.pixel_map.shape))
    saver = SAVERS[saved_as](stream, to.saving) if saved_as in SAVERS else None
    state, truth = InputState(source.files, source.parts), to.truth and full_path(to.truth)
    labels, label_notes = read_truth(to.truth, source) if to.truth else ({}, [])
    options = options_to_store(source.options)
    identity = {
        "inputs": [full_path(source.path)],
        "input_state": state.summary(),
        "input_options": options,
        "model": facts["model"],
        "settings": options_to_store(criteria) | options_to_store(to.saving) | {"format": saved_as, "truth": truth},
    }
    cores = count_cores(to.ranks.size if to.ranks else to.workers)
    worthwhile = cores if to.ranks or to.workers else -(-len(source) // FRAMES_FOR_A_PROCESS)
    workers = min(cores, len(cut_blocks(len(source))), worthwhile)
    threads = 1 if to.ranks else count_threads(cores, workers)
    inputs = [*source.files, *(Path(file) for file in (facts["model"]["file"], to.truth) if file)]
    names = SUMMARY, INPUTS, TABLE, REPORT, *((*saver.names, f"unjudged.{saved_as}") if saver else ())
    with claim_folder(to.folder, names, inputs, overwrite=True) as folder:
        journal = PatternJournal(to.folder, saver, threads)
        if finished := start_or_resume(folder, journal, identity, to.overwrite, to.resume):
            return finished
        writer = SelectionWriter(folder, stream, saver, labels)
        file_run = FileRun(source.frames, state, journal, to.progress, to.ranks, leaves_holes=False)
        try:
            file_run.write(writer, [prepare(threads)] * workers)
            if changed := list(state.changes().values()):  # all that was learned from the run is then in doubt
                journal.discard()
                raise OSError(f"{changed[0]} changed while it was being read; run again once it is complete")
        except InputError:
            journal.discard()
            raise
        state.write(folder.stage(INPUTS))
        counts, seconds = writer.digest.summary(), time.monotonic() - started
        if facts["command"] == "spi classify":  # `spi select` may be told to keep few
            findings.on_singles(counts["singles"], counts["hits"])
        summary = {
            "format_version": FORMAT_VERSION,
            "version": mpfast.__version__,
            **facts,
            **identity,
            "input": str(source.path.absolute()),
            "gain": stream.gain,
            "learned": findings.finite(),
            "threshold": criteria.threshold,
            "limits": criteria.limits(),
            "options": options | {"save": saved_as, "truth": truth},
            "notes": [*findings.notes, *label_notes],
            "warnings": findings.warnings,
            "workers": workers,
            "seconds": seconds,
            "frames_per_second": file_run.judged / seconds,
        }
        resumed = {"resumed_frames": len(source) - file_run.judged} if file_run.judged < len(source) else {}
        summary = writer.publish(summary | resumed)
        journal.discard()
        return summary
