"""Does the job of `mpfast spi select`: applies new criteria to the scores, sizes and photons of a result folder."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError
from mpfast.readers.source import Setup
from mpfast.results.folder import SUMMARY, TABLE
from mpfast.results.inputs import InputState
from mpfast.results.stored import StoredResults
from mpfast.spi.input.annulus import Annulus
from mpfast.spi.input.sources import PatternOptions, PatternReader, open_patterns
from mpfast.spi.input.stream import Stream
from mpfast.spi.outcome import Criteria, JudgedPatterns, Outcome
from mpfast.spi.output.findings import RunFindings
from mpfast.spi.run import Destination, write_selection

DECISIONS = ("single", "other", "blank", "unjudged")
NUMBERS = ("score", "size_nm", "photons", "ellipticity", "background")


def select_again(results: Path, changes: dict[str, Any], to: Destination) -> dict[str, Any]:
    """Decides a result folder's patterns again without classifying them, and returns the new summary.

    `changes` are fields of `Criteria`, and the other fields stay as they were. The input must not have changed.
    """
    stored = StoredResults(results)
    with stored.reading(SUMMARY):
        if not (earlier := stored.summary).get("command", "").startswith("spi "):
            raise ValueError("it is of another command")
        keeps_doubts = bool(earlier.get("settings", {}).get("keeps_doubts"))
        criteria = replace(Criteria(float(earlier["threshold"]), keeps_doubts, **earlier.get("limits", {})), **changes)
        given, model, data, gain = earlier["options"], earlier["model"], Path(earlier["input"]), float(earlier["gain"])
        setup = Setup(**{name: given["setup"][name] for name in ("wavelength", "distance", "pixel_size")})
        options = PatternOptions(stored.input_options, given["detector"] and Path(given["detector"]), setup)
        seen_with, (low, high) = Setup(wavelength=float(model["wavelength"])), map(float, model["q_range"])
        findings = RunFindings(list(earlier["notes"]), earlier.get("warnings", []), learned=dict(earlier["learned"]))
    if criteria.limits() and not model.get("sizes"):
        raise InputError(f"{results} has no sizes, since its model is of release 0.1.0; --threshold works on it")

    with ExitStack() as resources:
        source = open_patterns(data, options, resources)
        if earlier.get("input_state", state := InputState(source.files, source.parts).summary()) != state:
            raise InputError(f"{data} has changed since {results} was made; run `mpfast spi classify` again")
        stream = Stream(source, Annulus.choose(replace(source.pixel_map, setup=seen_with), (low, high)), gain)
        table, facts = (
            _read_table(stored, source, criteria),
            {"command": "spi select", "model": {"digest": None} | model},
        )
        return write_selection(stream, criteria, facts, findings, lambda _threads: table, to)


@dataclass
class _StoredOutcomes:
    """Decides blocks again, in whichever process it is sent to."""

    criteria: Criteria
    verdicts: list[tuple[str, str]]  # each decision with its reason, once
    kinds: NDArray[np.int32]  # of each row, among those
    numbers: NDArray[np.float64]  # (rows, `NUMBERS`)

    def __call__(self, block: range, on_frame: Callable[[], None]) -> JudgedPatterns:
        outcomes = []
        for row in block:
            (decision, reason), numbers = (
                self.verdicts[self.kinds[row]],
                dict(zip(NUMBERS, self.numbers[row].tolist(), strict=True)),
            )
            numbers["photons"] = numbers["photons"] if math.isnan(numbers["photons"]) else int(numbers["photons"])
            outcomes.append(self.criteria.decide(Outcome(row, decision, reason=reason, **numbers)))
            on_frame()
        return JudgedPatterns(block, outcomes)


def _read_table(stored: StoredResults, source: PatternReader, criteria: Criteria) -> _StoredOutcomes:
    verdicts, kinds, numbers = (
        dict[tuple[str, str], int](),
        np.zeros(len(source), np.int32),
        np.zeros((len(source), len(NUMBERS))),
    )
    with stored.reading(TABLE):
        for row, cells in zip(range(len(source)), stored.rows(), strict=True):
            if (cells["file"], int(cells["event"])) != source.frames.origin(row)[:2]:
                raise ValueError("its rows are not the run's frames in order")
            if cells["decision"] not in DECISIONS:
                raise ValueError(f"row {row + 1} has an unknown decision")
            kinds[row] = verdicts.setdefault((cells["decision"], cells["reason"]), len(verdicts))
            numbers[row] = [float(cells.get(name) or "nan") for name in NUMBERS]
    return _StoredOutcomes(criteria, list(verdicts), kinds, numbers)
