"""The job of `mpfast spi select`: new criteria for the scores, sizes and photon counts of a result folder."""

import csv
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mpfast.errors import InputError
from mpfast.readers.source import Setup
from mpfast.results import FORMAT_VERSION
from mpfast.results.folder import SUMMARY, TABLE
from mpfast.results.stored import stored_options
from mpfast.spi.input.annulus import Annulus
from mpfast.spi.input.sources import PatternOptions, PatternReader, open_patterns
from mpfast.spi.input.stream import Stream
from mpfast.spi.outcome import Criteria, Outcome
from mpfast.spi.output.publishing import Destination, SelectionWriter

KEPT = ("input", "gain", "learned", "model", "options", "notes")
DECISIONS = ("single", "other", "blank", "unjudged")


def select_again(results: Path, changes: dict[str, Any], to: Destination) -> dict[str, Any]:
    """`changes` are fields of `Criteria`; the others stay as they were. Returns the new summary."""
    with _reading(results / SUMMARY) as path:
        earlier = json.loads(path.read_bytes())
        if earlier["format_version"] != FORMAT_VERSION or not earlier["command"].startswith("spi "):
            raise ValueError("it is of another command or format")
        facts = {"command": "spi select", **{name: earlier[name] for name in KEPT}}
        facts["warnings"] = earlier.get("warnings", [])
        criteria = replace(Criteria(float(earlier["threshold"]), **earlier.get("limits", {})), **changes)
        stored, model, data, gain = earlier["options"], earlier["model"], Path(earlier["input"]), float(earlier["gain"])
        detector = stored["detector"] and Path(stored["detector"])
        setup = Setup(**{name: stored["setup"][name] for name in ("wavelength", "distance", "pixel_size")})
        options = PatternOptions(stored_options(stored["images"]), detector, setup)
        seen_with, (low, high) = Setup(wavelength=float(model["wavelength"])), map(float, model["q_range"])
    if criteria.limits() and not model.get("sizes"):
        raise InputError(f"{results} has no sizes, since its model is of release 0.1.0; --threshold works on it")

    with ExitStack() as resources:
        source = open_patterns(data, options, resources)
        writer = SelectionWriter(to, source, model["file"], resources)
        if earlier.get("input_state", state := writer.input_state.summary()) != state:
            raise InputError(f"{data} has changed since {results} was made; run `mpfast spi classify` again")
        stream = Stream(source, Annulus.choose(replace(source.pixel_map, setup=seen_with), (low, high)), gain)
        writer.write(_outcomes(results / TABLE, source), criteria, stream)
        return writer.publish(facts, criteria, stream)


def _outcomes(path: Path, source: PatternReader) -> Iterator[Outcome]:
    with _reading(path), path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        for row, cells in zip(range(len(source)), csv.DictReader(file), strict=True):
            if (cells["file"], int(cells["event"])) != source.frames.origin(row)[:2]:
                raise ValueError("its rows are not the run's frames in order")
            if cells["decision"] not in DECISIONS:
                raise ValueError(f"row {row + 1} has an unknown decision")
            numbers = {name: float(cells.get(name) or "nan") for name in ("score", "size_nm", "ellipticity")}
            photons = int(cells["photons"]) if cells.get("photons") else float("nan")
            yield Outcome(row, cells["decision"], reason=cells["reason"], photons=photons, **numbers)


@contextmanager
def _reading(path: Path) -> Iterator[Path]:
    try:
        yield path
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
        raise InputError(f"{path} is not as `mpfast spi classify` wrote it: {error}") from error
