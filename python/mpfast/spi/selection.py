"""Does the job of `mpfast spi classify`."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from mpfast.errors import InputError
from mpfast.spi.input.sources import PatternOptions, open_patterns
from mpfast.spi.input.stream import Stream
from mpfast.spi.judge import HitJudge
from mpfast.spi.model import SelectorModel
from mpfast.spi.outcome import Criteria, JudgedPatterns
from mpfast.spi.output.findings import RunFindings
from mpfast.spi.run import Destination, write_selection
from mpfast.spi.survey import HitSurvey


def classify(path: Path, model: SelectorModel, options: PatternOptions, to: Destination) -> dict[str, Any]:
    """Classifies the patterns in `path` with a model, writes the result folder, and returns its summary."""
    with ExitStack() as resources, threadpool_limits(1):  # the work is shared out by block and by hit
        source = open_patterns(path, options, resources)
        if misfit := model.annulus.misfit(source.pixel_map):
            name = model.file or "the model"
            raise InputError(f"{name} does not fit {path}: {misfit}. Train a model --like this file")
        stream = Stream(source, model.annulus)
        findings = RunFindings(stream.notes, stream.warnings)
        criteria = Criteria(float(model.selector.threshold), model.selector.keeps_doubts)
        if not source.pixel_map.setup.wavelength:
            findings.notes.append("the input states no wavelength, so the model's is assumed; --wavelength checks it")

        def prepare(threads: int) -> _Classifier:
            survey = HitSurvey(stream, model.profile)
            return _Classifier(survey, HitJudge(model, survey, findings), criteria, threads)

        facts = {"command": "spi classify", "model": {"file": model.file, "digest": model.digest(), **model.describe()}}
        return write_selection(stream, criteria, facts, findings, prepare, to)


@dataclass
class _Classifier:
    """Judges blocks in whichever process it is sent to."""

    survey: HitSurvey
    judge: HitJudge
    criteria: Criteria
    threads: int

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        threadpool_limits(1)  # sums then come out the same in every process

    def __call__(self, block: range, on_frame: Callable[[], None]) -> JudgedPatterns:
        outcomes = self.judge.outcomes(self.survey.hits_in(block), self.threads)
        for _ in block:
            on_frame()
        return JudgedPatterns(block, list(map(self.criteria.decide, outcomes)))
