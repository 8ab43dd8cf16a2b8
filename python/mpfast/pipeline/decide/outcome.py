"""Turns searched frames into results: sets the explained peaks aside, and decides on those that are left."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap

import numpy as np

from mpfast.pipeline.decide.blanks import LOWEST_LIMIT
from mpfast.pipeline.decide.descriptor import describe, locate
from mpfast.pipeline.decide.model import Model
from mpfast.pipeline.decide.verdict import Grounds, verdict_on, with_reason
from mpfast.pipeline.explain.explanations import Explanations, Unexplained, counted
from mpfast.pipeline.explain.resolution import Resolved, Rings, resolve, spacings_of
from mpfast.pipeline.measure.features import Peaks, columns_of
from mpfast.pipeline.result import FrameResult
from mpfast.pipeline.searcher import Searched
from mpfast.pipeline.settings import Settings

SUSPECT = "its recurring spots may be the beamline's or a resting crystal's"


def results_of(
    frames: Sequence[Searched],
    rings: Sequence[Rings],
    explanations: Explanations | None,
    settings: Settings,
    model: Model | None,
) -> Iterator[FrameResult]:
    """Returns a `FrameResult` for each of the searched frames.

    Peaks that the `explanations` cover, and peaks that are surely ice, are left out. The paper's rule has no
    `explanations`, and keeps its peaks even if they are ice.
    """
    detectors, peaks = [frame.detector for frame in frames], [frame.peaks for frame in frames]
    left = explanations.apply(peaks) if explanations else counted(peaks)
    places = locate(left.peaks, left.frame, detectors)
    limit = explanations.blanks.limit if explanations else np.inf
    resolved = resolve(
        places, left.frame, left.peaks["evidence"], limit if limit < np.inf else LOWEST_LIMIT, rings, detectors
    )
    spacings = resolved.spacings
    if explanations and resolved.explained.any():
        left = explanations.apply(_without_ice(peaks, left, resolved))
        places = locate(left.peaks, left.frame, detectors)
        spacings = spacings_of(places, left.frame, rings)
    doubts = [frame.doubt or SUSPECT * suspect for frame, suspect in zip(frames, left.suspect.tolist(), strict=True)]
    grounds = Grounds(
        describe(places, left.frame, len(frames), settings.regions),
        left.statistics,
        np.array(list(map(bool, doubts))),
        left.strong_spots,
        np.array([frame.coverage for frame in frames], np.float32),
        left.evidence,
        np.full(len(frames), limit, np.float32),
    )
    decisions, scores, _ = verdict_on(grounds, settings, model)
    positions, (intensities, snr, sizes) = columns_of(left.peaks)
    spans = list(starmap(slice, pairwise(np.searchsorted(left.frame, range(len(frames) + 1)).tolist())))
    per_peak = zip(FrameResult.PER_PEAK, (positions, intensities, snr, sizes, spacings), strict=True)
    results = FrameResult.of_rows(
        **{name: map(values.__getitem__, spans) for name, values in per_peak},
        decision=decisions.tolist(),
        descriptor=grounds.descriptor,
        score=scores.tolist(),
        statistics=left.statistics,
        doubtful=grounds.doubtful.tolist(),
        doubt=doubts,
        shape=[detector.shape for detector in detectors],
        strong_spots=left.strong_spots.tolist(),
        coverage=grounds.coverage.tolist(),
        resolution=np.where(decisions == "miss", np.nan, resolved.resolutions).tolist(),
        peak_reach=resolved.resolutions.tolist(),
        evidence=grounds.evidence.tolist(),
        evidence_limit=grounds.evidence_limit.tolist(),
        ice=resolved.icy,
        radial_profile=[own.profile for own in rings],
    )
    return map(with_reason, results)


def _without_ice(frames: list[Peaks], left: Unexplained, resolved: Resolved) -> list[Peaks]:
    """Returns each frame's peaks without those that are surely ice.

    The other peaks of such a frame count for more, since the rings took some of a crystal's spots with them.
    """
    frames = frames.copy()
    for number in np.unique(left.frame[resolved.explained]).tolist():
        own, peaks = left.frame == number, frames[number].copy()
        peaks["certainty"][left.place[own]] *= resolved.weights[own]
        frames[number] = np.delete(peaks, left.place[own & resolved.explained])
    return frames
