"""A model adapted to one run, and what it makes of each frame."""

import math
from collections.abc import Iterator

import numpy as np

from mpfast.spi.alignment import Correction, align
from mpfast.spi.input.stream import Batch
from mpfast.spi.interface import Patterns
from mpfast.spi.methods import METHODS
from mpfast.spi.model import SelectorModel
from mpfast.spi.outcome import NO_SCORE, Outcome
from mpfast.spi.output.findings import RunFindings
from mpfast.spi.polar import PolarGrid
from mpfast.spi.sizing import Sizer, common_size
from mpfast.spi.survey import HitSurvey


class HitJudge:
    def __init__(self, model: SelectorModel, survey: HitSurvey, findings: RunFindings) -> None:
        self._selector, profile, pixels = model.selector, model.profile, model.annulus.pixels
        self._correction: Correction | None = None
        self._sizer: Sizer | None = None
        if profile and METHODS[model.selector.method].refines:
            alignment = align(pixels, survey.hits, survey.blank, profile.diameter)
            findings.on_alignment(alignment, model.annulus, profile.diameter)
            self._correction = alignment.correction(pixels)
        hits, blank = self._corrected(survey.hits), None if survey.blank is None else self._corrected(survey.blank)
        findings.learned |= self._selector.adapt(hits, blank)
        if not profile:
            return
        grid = PolarGrid(pixels)
        findings.on_hits(len(hits), blank is not None)
        findings.on_size(common_size(grid, profile, grid.counts(hits)), profile.diameter, len(hits), adopted=False)
        seen = np.zeros(grid.cells, np.float32) if blank is None else grid.counts(blank)[0]
        self._background = seen if self._selector.background is None else self._selector.background
        self._sizer = Sizer(grid, profile)

    def _corrected(self, patterns: Patterns) -> Patterns:
        return self._correction(patterns) if self._correction else patterns

    def outcomes(self, batch: Batch) -> list[Outcome]:
        """In order. Every hit is `other` until `Criteria` decide."""
        found = {row: Outcome(row, "blank", 0, photons=photons) for row, photons in batch.photons.items()}
        found |= {row: found[row]._replace(decision="other") for row in batch.faint}
        found |= {row: Outcome(row, "unjudged", reason=reason) for row, reason in batch.problems.items()}
        if batch.rows:
            found |= {outcome.row: outcome for outcome in self._of_hits(batch)}
        return [found[row] for row in sorted(found)]

    def _of_hits(self, batch: Batch) -> Iterator[Outcome]:
        patterns = self._corrected(batch.patterns)
        _, scores, places = self._selector.classify(patterns)
        shapes = np.full((len(patterns), 2), np.nan)
        if sizer := self._sizer:
            shapes = np.column_stack(sizer(sizer.grid.counts(patterns), self._background)) * (sizer.profile.diameter, 1)
        columns = scores.tolist(), shapes.round(3).tolist(), places.tolist()
        for row, score, (size, ellipticity), place in zip(batch.rows, *columns, strict=True):
            if math.isnan(score):
                yield Outcome(row, "unjudged", reason=NO_SCORE)
            else:
                yield Outcome(row, "other", score, "", size, batch.photons[row], ellipticity, *place)
