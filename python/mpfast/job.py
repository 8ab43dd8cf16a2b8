"""The job of `mpfast find`, which takes a run from its input files to its result folder."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import mpfast
from mpfast.backends import DEVICES
from mpfast.backends.choice import choose_backend
from mpfast.backends.interface import Backend
from mpfast.backends.options import DeviceOptions
from mpfast.errors import InputError, UnreadableFrame
from mpfast.pipeline.blank_run import check_shape
from mpfast.pipeline.block_judge import judge_block
from mpfast.pipeline.blocks import cut_blocks
from mpfast.pipeline.decide.model import Model, model_for
from mpfast.pipeline.judge import HitCriteria, OnSearched
from mpfast.pipeline.result import BlockResult
from mpfast.pipeline.settings import Settings
from mpfast.readers import InputOptions, Run, open_run
from mpfast.readers.source import full_path
from mpfast.results.folder import INPUTS
from mpfast.results.inputs import InputState
from mpfast.results.options import OutputOptions
from mpfast.results.stored import options_to_store
from mpfast.runs.blank_run import BlankInputs, read_blank_run
from mpfast.runs.file_run import FileRun, open_writer
from mpfast.runs.journal import Journal
from mpfast.runs.pool import count_cores, count_threads
from mpfast.runs.ranks import Ranks
from mpfast.runs.resuming import start_or_resume
from mpfast.runs.writer import describe_backend, describe_decisions


def find_hits(
    inputs: Sequence[Path | str],
    output: Path | str,
    options: InputOptions = InputOptions(),  # noqa: B008 (frozen)
    settings: Settings = Settings(),  # noqa: B008 (frozen)
    backend: str = "cpu",
    workers: int | None = None,
    save_hits: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    device: DeviceOptions = DeviceOptions(),  # noqa: B008 (frozen)
    model: Model | Path | str | None = None,
    resume: bool = False,
    ranks: Ranks | None = None,
    output_options: OutputOptions = OutputOptions(),  # noqa: B008 (frozen)
    blank_run: BlankInputs = None,
) -> dict[str, Any]:
    """Do what `mpfast find` does: judge every frame of the files `inputs`, and write the result folder `output`.

    It returns the content of `summary.json`, and its memory does not grow with the run.

    - `options` describes the input, `settings` the decision, and `output_options` the results.
    - `workers` is the number of cores to use, and defaults to all. The workers import the calling script, which
      therefore needs an `if __name__ == "__main__":` guard. MPI `ranks` take the place of workers.
    - `resume` finishes a stopped run, or starts one if there is none. `overwrite` starts again.
    - `blank_run` is a file, or a list of files, that was taken without sample.
    - `progress` shows a progress bar.
    - `backend`, `device` and `model` are as for `HitFinder`, and `save_hits` is `--save-hits`.
    """
    if resume and overwrite:
        raise InputError("--resume finishes a run and --overwrite starts again: give one of them")
    if ranks and workers not in (None, 1):
        raise InputError("under MPI each rank is one worker: leave out --workers, and start a rank for each core")
    started = time.perf_counter()
    model = model_for(settings, model)
    paths = [Path(file) for file in inputs]
    with open_run(paths, options) as run:
        blank_maps, blank = read_blank_run(blank_run, options, settings)
        with suppress(UnreadableFrame):
            if blank_maps and len(run):
                check_shape(blank_maps, run.read(0).detector.shape)
        blocks = cut_blocks(len(run))
        cores = count_cores(ranks.size if ranks else workers)
        workers = 1 if not ranks and workers is None and backend in DEVICES else min(cores, len(blocks))
        threads = 1 if ranks else count_threads(cores, workers)
        chosen, why = choose_backend(backend, threads, device, settings.rule, settings.background_depth)
        ran_on = describe_backend(chosen, why, device) | {"workers": workers, "threads": threads}
        decided_by, state = (
            describe_decisions(settings, model, save_hits, output_options),
            InputState(run.files, run.parts()),
        )
        # What may be replaced is left to `start_or_resume`, under the folder's lock.
        with open_writer(run, Path(output), decided_by, overwrite=True) as writer:
            read_from = {
                "inputs": [full_path(path) for path in paths],
                "input_options": options_to_store(options),
                "input_state": state.summary(),
                "blank_run": blank,
            }
            identity = {"version": mpfast.__version__, **read_from, **decided_by}
            journal = Journal(Path(output), run if save_hits else None, decided_by, threads)
            if finished := start_or_resume(writer.folder, journal, identity, overwrite, resume):
                return finished

            on_searched = journal.likely_hits.offer if save_hits else None
            here = _BlockTask(
                run, HitCriteria(settings, model, blank_maps), chosen.name, device, threads, on_searched, chosen
            )
            # Reading costs as much as searching, so beside the device that `auto` chose, the other cores work alone.
            others = replace(here, backend_name="cpu" if backend == "auto" else chosen.name, backend=None)
            file_run = FileRun(run, state, journal, progress, ranks)
            writer.threads = 1 if ranks else count_threads(cores, 1)
            file_run.write(writer, [here, *[others] * (workers - 1)])
            judged = file_run.judged
            if (began_under := journal.record().get("version")) != mpfast.__version__ and judged < len(run):
                writer.tally.note(f"some frames were judged by mpfast {began_under}, before the run was resumed")
            seconds = time.perf_counter() - started
            speed = {"seconds": round(seconds, 3), "frames_per_second": round(judged / seconds, 2)}
            resumed = {"resumed_frames": len(run) - judged} if judged < len(run) else {}
            state.write(writer.folder.stage(INPUTS))
            summary = writer.publish(speed | ran_on | read_from | resumed)
            journal.discard()
            return summary


@dataclass
class _BlockTask:
    """Judges blocks in whichever process it is sent to."""

    run: Run
    criteria: HitCriteria
    backend_name: str
    device: DeviceOptions
    threads: int
    on_searched: OnSearched | None
    backend: Backend | None = None  # opened where the work is done

    def _open_backend(self) -> Backend:
        try:
            return choose_backend(self.backend_name, self.threads, self.device)[0]
        except InputError as error:  # it did open when the job began
            cpu = choose_backend("cpu", self.threads)[0]
            cpu.failure = str(error)
            return cpu

    def __call__(self, block: range, on_frame: Callable[[], None]) -> BlockResult:
        failed_before = bool(self.backend and self.backend.failure)
        backend = self.backend = self.backend or self._open_backend()
        counted_before = Counter(backend.counters())
        judged = judge_block(self.run, block, self.criteria, backend, on_frame, self.threads, True, self.on_searched)
        if backend.failure and not failed_before:
            judged = replace(judged, failure=f"in frames {block[0]} to {block[-1]}, {backend.failure}")
        return replace(judged, notes=self.run.notes, counters=Counter(backend.counters()) - counted_before)
