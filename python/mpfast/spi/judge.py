"""A model adapted to one run, and what it makes of each frame."""

import math
from functools import partial
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from mpfast.spi.alignment import Correction, align
from mpfast.spi.frame_background import BackgroundFit
from mpfast.spi.input.stream import Batch
from mpfast.spi.interface import TOO_FAINT, Patterns
from mpfast.spi.methods import METHODS
from mpfast.spi.model import SelectorModel
from mpfast.spi.outcome import NO_SCORE, OTHER_SIZE, Outcome
from mpfast.spi.output.findings import RunFindings
from mpfast.spi.polar import TINY, Floats, PolarGrid
from mpfast.spi.sizing import Sizer, common_size
from mpfast.spi.species import SizeRange, second_species, sizes_of_singles
from mpfast.spi.survey import HitSurvey
from mpfast.support.threads import map_now

HITS_AT_ONCE = 128


class HitJudge:
    """Adapts a model to a run's hits and blanks, and then scores and sizes each hit. It can be pickled."""

    def __init__(self, model: SelectorModel, survey: HitSurvey, findings: RunFindings) -> None:
        self._selector, profile, pixels = model.selector, model.profile, model.annulus.pixels
        self._correction: Correction | None = None
        self._sizer: Sizer | None = None
        self._single_sizes: SizeRange | None = None
        self._species: SizeRange | None = None
        if profile and METHODS[model.selector.method].refines:
            alignment = align(pixels, survey.hits, survey.blank, profile.diameter)
            findings.on_alignment(alignment, model.annulus, profile.diameter)
            self._correction = alignment.correction(pixels)
        hits, self._blank = (
            self._corrected(survey.hits),
            None if survey.blank is None else self._corrected(survey.blank),
        )
        findings.learned |= self._selector.adapt(hits, self._blank)
        if not profile:
            return
        grid = PolarGrid(pixels)
        self._sizer, self._fit_background = Sizer(grid, profile), BackgroundFit(grid, profile)
        seen = np.zeros(grid.cells, np.float32) if self._blank is None else grid.counts(self._blank)[0]
        self._background = seen if self._selector.background is None else self._selector.background
        findings.on_hits(len(hits), self._blank is not None)
        counts = grid.counts(hits)
        signal = counts if self._blank is None else counts - self._backgrounds(counts, self._blank)
        findings.on_size(common_size(grid, profile, counts, signal), profile.diameter, len(hits), adopted=False)
        self._learn_sizes(hits, profile.diameter, findings)

    def _learn_sizes(self, hits: Patterns, diameter: float, findings: RunFindings) -> None:
        sizes = self._measures(hits, self._blank)[:, 0]
        if self._selector.keeps_doubts:
            self._single_sizes = sizes_of_singles(sizes[self._selector.classify(hits, self._blank).single], diameter)
        if species := second_species(sizes, diameter):
            self._species = species[0]
            findings.on_second_species(species[0].centre, species[1])

    def _corrected(self, patterns: Patterns) -> Patterns:
        return self._correction(patterns) if self._correction else patterns

    def _backgrounds(self, counts: Floats, blank: Patterns | None) -> Floats:
        if blank is None or not self._sizer:
            return np.broadcast_to(self._background, counts.shape)
        return self._fit_background(counts, *self._sizer.grid.mean_and_changes(blank))

    def _measures(self, patterns: Patterns, blank: Patterns | None) -> NDArray[np.float64]:
        """Returns a row for each pattern: its size in nm, its ellipticity, and the level of its background."""
        if not self._sizer or not len(patterns):
            return np.full((len(patterns), 3), np.nan)
        counts = self._sizer.grid.counts(patterns)
        backgrounds = self._backgrounds(counts, blank)
        size, ellipticity = self._sizer(counts, backgrounds)
        levels = backgrounds.sum(1) / (self._background.sum() + TINY) if blank is not None else size * np.nan
        return np.column_stack([size * self._sizer.profile.diameter, ellipticity, levels]).astype(np.float64).round(3)

    def outcomes(self, batch: Batch, threads: int = 1) -> list[Outcome]:
        """Returns the outcome of each frame of a batch, in order.

        Every hit that can be sorted is `other` here, until the `Criteria` decide which are singles.
        """
        found = {row: Outcome(row, "blank", 0, photons=photons) for row, photons in batch.photons.items()}
        found |= {row: Outcome(row, "unjudged", reason=TOO_FAINT, photons=batch.photons[row]) for row in batch.faint}
        found |= {row: Outcome(row, "unjudged", reason=reason) for row, reason in batch.problems.items()}
        is_local = np.array([row in batch.local_rows for row in batch.rows], bool)
        local_blank = None if batch.local_blank is None else self._corrected(batch.local_blank)
        for places, blank in (np.flatnonzero(~is_local), self._blank), (np.flatnonzero(is_local), local_blank):
            groups = [places[start : start + HITS_AT_ONCE] for start in range(0, len(places), HITS_AT_ONCE)]
            judged = map_now(partial(self._of_hits, batch, blank), groups, threads) if groups else []
            found |= {outcome.row: outcome for outcome in chain.from_iterable(judged)}
        return [found[row] for row in sorted(found)]

    def _of_hits(self, batch: Batch, blank: Patterns | None, places: NDArray[np.intp]) -> list[Outcome]:
        patterns, outcomes = self._corrected(batch.patterns[places]), []
        verdicts, measures = self._selector.classify(patterns, blank), self._measures(patterns, blank).tolist()
        columns = places.tolist(), verdicts.score.tolist(), verdicts.sorts, measures, verdicts.embedding.tolist()
        for place, score, sort, (size, ellipticity, level), point in zip(*columns, strict=True):
            row = batch.rows[place]
            outcome = Outcome(row, "other", score, sort, size, batch.photons[row], ellipticity, level, *point)
            outcomes.append(Outcome(row, "unjudged", reason=NO_SCORE) if math.isnan(score) else self._checked(outcome))
        return outcomes

    def _checked(self, outcome: Outcome) -> Outcome:
        """Compares a pattern's score with its size and its strength."""
        is_likely = outcome.score >= self._selector.threshold
        if self._species and outcome.size_nm in self._species and not is_likely:
            return outcome._replace(reason=f"it has the size of a second species, of {self._species.centre:.3g} nm")
        if self._single_sizes and is_likely and outcome.size_nm not in self._single_sizes:
            return outcome._replace(decision="unjudged", reason=OTHER_SIZE)
        if self._selector.keeps_doubts and outcome.reason == TOO_FAINT and not is_likely:
            return outcome._replace(decision="unjudged")
        return outcome._replace(reason="") if is_likely else outcome
