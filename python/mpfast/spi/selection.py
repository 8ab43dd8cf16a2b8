"""The job of `mpfast spi classify`."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from mpfast.errors import InputError
from mpfast.results.stored import options_to_store
from mpfast.spi.input.sources import PatternOptions, open_patterns
from mpfast.spi.input.stream import Stream
from mpfast.spi.judge import HitJudge
from mpfast.spi.model import SelectorModel
from mpfast.spi.outcome import Criteria
from mpfast.spi.output.findings import RunFindings
from mpfast.spi.output.publishing import Destination, SelectionWriter
from mpfast.spi.survey import HitSurvey
from mpfast.support.look_ahead import look_ahead

JUDGES = 2  # threads; a hit takes longer to judge than to read and save


def classify(path: Path, model: SelectorModel, options: PatternOptions, to: Destination) -> dict[str, Any]:
    """Writes the result folder, and returns its summary."""
    with ExitStack() as resources:
        source = open_patterns(path, options, resources)
        if misfit := model.annulus.misfit(source.pixel_map):
            name = model.file or "the model"
            raise InputError(f"{name} does not fit {path}: {misfit}. Train a model --like this file")
        writer = SelectionWriter(to, source, model.file, resources)
        resources.enter_context(threadpool_limits(1))  # the work is shared out by batch
        stream = Stream(source, model.annulus)
        findings, criteria = RunFindings(stream.notes), Criteria(float(model.selector.threshold))
        if not source.pixel_map.setup.wavelength:
            findings.notes.append("the input states no wavelength, so the model's is assumed; --wavelength checks it")
        survey = HitSurvey(stream, model.profile)
        judge = HitJudge(model, survey, findings)

        pool = resources.enter_context(ThreadPoolExecutor(JUDGES))  # batches are judged while the next is read
        judged = look_ahead((pool.submit(judge.outcomes, batch) for batch in survey.batches()), JUDGES)
        writer.write(chain.from_iterable(map(Future.result, judged)), criteria, stream)
        counts = writer.digest.summary()
        findings.on_singles(counts["singles"], counts["hits"])
        facts = {
            "command": "spi classify",
            "input": str(path.absolute()),
            "gain": stream.gain,
            "learned": {name: float(value) for name, value in findings.learned.items() if math.isfinite(value)},
            "model": {"file": model.file, **model.describe()},
            "options": options_to_store(options),
            "notes": findings.notes,
            "warnings": findings.warnings,
        }
        return writer.publish(facts, criteria, stream)
