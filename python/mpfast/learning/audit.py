"""Estimates how many indexable frames one or more runs dropped, from an indexer's verdict on their frames."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv

from mpfast.errors import InputError
from mpfast.learning.label_join import UNLABELLED, LabelledFrames, join_labels
from mpfast.pipeline.decide.verdict import MARGIN_SCORE
from mpfast.results.groups import wilson_interval
from mpfast.results.sample import MISS_SAMPLE_RATE
from mpfast.results.stored import StoredRun

CONFIDENCE = 0.95
ACCEPTED_LOSS = 0.01
THRESHOLDS_SHOWN = 8
LEAST_INDEXED_SHARE = 0.5  # of the frames that some stream indexes; a stream that finds fewer is blind
WHAT_TO_INDEX = "index all of hits.cxi or of the reduced copy's kept.lst, with no --min-peaks"
NOTHING_INDEXED = (
    "no frame was indexed{}, so the stream cannot show a loss. Check its geometry and cell, "
    "and the peak search's --threshold, which is 800 unless it is given"
)


@dataclass
class _Tried:
    """A run's frames, with the indexer's verdict on those that it tried."""

    kept: NDArray[np.bool_]
    scores: NDArray[np.float64]
    indexed: NDArray[np.bool_]
    stands_for: NDArray[np.float64]  # how many frames of its kind, kept or missed; 0 if it was not tried
    greatest: float  # the most that any one miss could stand for; 0 if all were tried
    threshold: float
    untried_kept: int

    def lost(self, threshold: float | None = None) -> NDArray[np.float64]:
        """Returns the weights of the indexed frames that are dropped, as decided or under another threshold."""
        dropped = ~self.kept if threshold is None else self.scores < threshold
        return self.stands_for[self.indexed & dropped]

    def found_interval(self) -> NDArray[np.float64]:
        """Returns the interval of the indexable among the kept frames, where the stream lacks some of them."""
        tried = self.indexed[self.kept & (self.stands_for > 0)]
        return np.asarray(
            tried.sum() + self.untried_kept * np.array(wilson_interval(int(tried.sum()), max(len(tried), 1)))
        )


def audit(
    results: Path | str | Sequence[Path | str],
    *streams: Path | str,
    accepted_loss: float = ACCEPTED_LOSS,
    frames_from: Sequence[Path | str] = (),
) -> dict[str, Any]:
    """Estimates the share of the indexable frames that one or more result folders call misses.

    `streams` are CrystFEL's, of the saved frames, of the reduced copies or of the original files.
    A frame counts as indexed if any stream says so. Frames that they lack are taken to be like those that they have.
    """
    if not 0 < accepted_loss < 1:
        raise InputError("the accepted loss must be more than 0% and less than 100%")
    folders = [results] if isinstance(results, Path | str) else results
    stored = [StoredRun(Path(folder), list(map(Path, frames_from))) for folder in folders]
    _refuse_repeats(stored)
    frames = list(map(_frames_by_name, stored))
    try:
        notes = join_labels(frames, list(map(Path, streams)), "indexed")
    except InputError as error:
        raise InputError(f"{error}; for an audit, {WHAT_TO_INDEX}") from error
    runs = [_tried(own, labelled, notes) for own, labelled in zip(stored, frames, strict=True)]
    empty = (own.folder for own, run in zip(stored, runs, strict=True) if not run.indexed.any())
    notes += (NOTHING_INDEXED.format(f" in {folder}" * (len(runs) > 1)) for folder in empty)
    notes += _stale_streams(stored, streams)
    models = {own.summary["model"] and own.summary["model"].get("digest", id(own)) for own in stored}
    return _estimate([run for run in runs if run.indexed.any()] or runs, accepted_loss, models) | {"notes": notes}


def _refuse_repeats(stored: list[StoredRun]) -> None:
    seen: dict[object, Path] = {}
    for own in stored:
        if (key := own.summary["input_state"].get("digest") or own.folder.resolve()) in seen:
            raise InputError(f"{seen[key]} and {own.folder} are results of the same frames; give only one of them")
        if own.summary.get("decided_again", {}).get("gone"):
            raise InputError(f"{own.folder} keeps frames whose pixels are gone; audit the results that dropped them")
        seen[key] = own.folder


def _frames_by_name(stored: StoredRun) -> LabelledFrames:
    """Returns the run's frames by their original files, and by the files of saved frames."""
    frames = LabelledFrames(stored.folder, (origin for origin, _, _ in stored.table()), classes="")
    saved = dict(stored.saved_frames())
    if not saved and len(files := stored.summary.get("saved", ())) == 1:  # it held the sample, in order
        rows = np.flatnonzero((stored.sample_weights() > 0) & stored.readable()).tolist()
        if len(rows) == files[0]["kept"] + files[0]["sampled_misses"]:
            saved[files[0]["file"]] = rows
    frames.rows.update((file, dict(enumerate(rows))) for file, rows in saved.items() if rows)
    return frames


def _tried(stored: StoredRun, frames: LabelledFrames, notes: list[str]) -> _Tried:
    """Works out how many of a run's frames each frame that the indexer tried stands for. It may add to `notes`."""
    (kept, scores), weights = stored.verdicts(), stored.sample_weights() * stored.readable()
    tried, sampled, readable_kept = frames.labels != UNLABELLED, ~kept & (weights > 0), kept & (weights > 0)
    if sampled.any() and not (~kept & tried).any():
        raise InputError(f"the stream has none of the sampled misses of {stored.folder}: {WHAT_TO_INDEX}")
    if readable_kept.any() and not (readable_kept & tried).any():
        raise InputError(f"the stream has none of the kept frames of {stored.folder}: {WHAT_TO_INDEX}")
    _refuse_blind_streams(frames, kept)
    if absent := int(np.sum((weights > 0) & ~tried)):
        notes.append(f"{absent:,} frames of {stored.folder} are not in the stream, and are taken to be like the others")

    stands_for = np.where(readable_kept & tried, _scale(readable_kept, tried), 0.0)
    unknown, beyond_sample = ~kept, ~kept & ~sampled & tried
    if beyond_sample.any():  # the stream is of the original files; a file that it has whole leaves nothing to estimate
        for file in frames.inputs:
            rows = np.fromiter(frames.rows[file].values(), np.int64)
            unknown[rows] &= not tried[rows[~kept[rows]]].all()
        unknown = unknown if (unknown & tried).any() or not unknown.any() else ~kept
        stands_for[~kept & ~unknown] = 1
    if (unknown & beyond_sample).any():
        stands_for[unknown & tried] = greatest = _scale(unknown, tried)
    else:
        scale = _scale(unknown & sampled, tried)
        stands_for[unknown & tried], greatest = weights[unknown & tried] * scale, max(scale, 1) / MISS_SAMPLE_RATE
    greatest *= bool((unknown & ~tried).any())
    untried, threshold = int(np.sum(readable_kept & ~tried)), stored.summary["decision_threshold"]
    return _Tried(kept, scores, frames.labels == 1, stands_for, greatest, threshold, untried)


def _refuse_blind_streams(frames: LabelledFrames, kept: NDArray[np.bool_]) -> None:
    """Refuses streams that fail on frames which others index, if they alone have tried some of the misses.

    A search with poor settings indexes no miss either, and that would pass for proof that nothing is lost.
    """

    def rows_in(listed: dict[Path, list[int]], streams: list[Path]) -> NDArray[np.bool_]:
        chosen = np.zeros(len(kept), bool)
        chosen[[row for stream in streams for row in listed[stream]]] = True
        return chosen

    def indexed_of_indexable(streams: list[Path]) -> tuple[int, int]:
        indexable = rows_in(frames.by_source, streams) & (frames.labels == 1)
        return int(rows_in(frames.positive_by_source, streams).sum()), int(indexable.sum())

    def are_blind(streams: list[Path]) -> bool:
        indexed, indexable = indexed_of_indexable(streams)
        return indexed < LEAST_INDEXED_SHARE * indexable

    # Streams for different unit cells each index only a part, so they are also judged together.
    blind = [stream for stream in frames.by_source if are_blind([stream])]
    others = [stream for stream in frames.by_source if stream not in blind]
    if are_blind(blind) and (~kept & rows_in(frames.by_source, blind) & ~rows_in(frames.by_source, others)).any():
        indexed, indexable = indexed_of_indexable(blind[:1])
        raise InputError(
            f"{blind[0]} indexes only {indexed:,} of its {indexable:,} frames that some stream indexes, so it cannot "
            "show that the misses are empty. Leave it out, or index again with a mask and better settings"
        )


def _scale(frames: NDArray[np.bool_], tried: NDArray[np.bool_]) -> float:
    """Returns how many of these `frames` there are for each one that was tried."""
    return float(frames.sum() / max(np.sum(frames & tried), 1))


def _stale_streams(stored: list[StoredRun], streams: Sequence[Path | str]) -> Iterator[str]:
    written = min((Path(file).stat().st_mtime for own in stored for file, _ in own.saved_frames()), default=0)
    for stream in streams:
        if Path(stream).stat().st_mtime < written:
            yield f"{stream} is older than the saved frames; if it is from an earlier hits.cxi, these figures are wrong"


def _estimate(runs: list[_Tried], accepted_loss: float, models: set[object]) -> dict[str, Any]:
    """Returns the figures of all runs together. Those that need an indexed frame are None if there is none."""
    found = sum(float(run.stands_for[run.indexed & run.kept].sum()) for run in runs)
    lost, greatest = np.concatenate([run.lost() for run in runs]), max(run.greatest for run in runs)
    misses = sum(int(np.sum(~run.kept)) for run in runs)
    tried_misses = sum(int(np.sum(~run.kept & (run.stands_for > 0))) for run in runs)
    low, high = total_interval(lost, greatest)
    most = misses - tried_misses + len(lost)
    low, estimate, high = (min(max(count, len(lost)), most) for count in (low, float(lost.sum()), high))
    fewest_found, most_found = np.sum([run.found_interval() for run in runs], axis=0).tolist()
    at_most, by_model = _share(high, fewest_found), models != {None}
    steps = _lower_thresholds(runs, by_model) if len(lost) and len(models) == 1 else []
    bounds = [_loss_at_most(runs, own["threshold"], fewest_found + float(lost.sum())) for own in steps]
    better = [(bound, own["threshold"]) for bound, own in zip(bounds, steps, strict=True) if bound < at_most]
    figures = {
        "lost_frames": round(estimate),
        "lost_frames_interval": [math.floor(low), math.ceil(high)],
        "lost_share": _share(estimate, found),
        "lost_share_interval": [_share(low, most_found), at_most],
    }
    is_known = any(run.indexed.any() for run in runs)
    return {
        "runs": len(runs),
        "kept": sum(int(run.kept.sum()) for run in runs),
        "kept_indexed": round(found),
        "misses": misses,
        "sampled_misses": tried_misses,
        "sampled_indexed": len(lost),
        **(figures if is_known else dict.fromkeys(figures)),
        "confidence": CONFIDENCE,
        "accepted_loss": accepted_loss,
        "within_accepted_loss": is_known and at_most <= accepted_loss,
        "threshold": min(better)[1] if better and at_most > accepted_loss else None,
        "thresholds": steps,
        "thresholds_lost_at_most": bounds,
        "by_model": by_model,
    }


def _loss_at_most(runs: list[_Tried], threshold: float, indexable: float) -> float:
    """Returns the upper end of the interval for the share that another threshold would lose."""
    lost = np.concatenate([run.lost(threshold) for run in runs])
    untried = sum(int(np.sum((run.scores < threshold) & (run.stands_for == 0))) for run in runs)
    high = min(total_interval(lost, max(run.greatest for run in runs))[1], untried + len(lost))
    return _share(high, max(indexable - float(lost.sum()), 0))


def _lower_thresholds(runs: list[_Tried], by_model: bool) -> list[dict[str, Any]]:
    """Returns some lower thresholds, with how many more frames each would keep and what it would lose.

    A threshold also drops the frames under it that are now kept in doubt.
    """
    at_stake = np.concatenate([run.scores[run.indexed & (~run.kept | (run.scores < run.threshold))] for run in runs])
    unindexed = np.concatenate([run.scores[~run.kept & ~run.indexed & (run.stands_for > 0)] for run in runs])
    indexable = sum(float(run.stands_for[run.indexed].sum()) for run in runs)
    return [
        {
            "threshold": level,
            "more_kept": sum(int(np.sum(~(run.scores < level)) - run.kept.sum()) for run in runs),
            "lost_share": sum(float(run.lost(level).sum()) for run in runs) / indexable,
        }
        for level in _levels(at_stake, unindexed, by_model)
    ]


def total_interval(weights: NDArray[np.float64], greatest: float) -> tuple[float, float]:
    """Returns the confidence interval of a total that is estimated by the sum of these weights.

    It is the gamma interval of Fay and Feuer (1997). Its upper end allows for one more frame of the `greatest` weight,
    so it holds even if the sample shows no loss.
    """

    def quantile(share: float, some: NDArray[np.float64]) -> float:
        total, variance = some.sum(), (some * (some - 1)).sum()
        return float(gammaincinv(total**2 / variance, share) * variance / total if variance > 0 else total)

    return quantile((1 - CONFIDENCE) / 2, weights), quantile((1 + CONFIDENCE) / 2, np.append(weights, greatest))


def _share(lost: float, found: float) -> float:
    return float(lost / (lost + found)) if lost else 0.0


def _levels(indexed: NDArray[np.float64], unindexed: NDArray[np.float64], by_model: bool) -> list[float]:
    """Returns lower thresholds from frames' scores. The last goes on to where the sample shows no loss."""
    levels = np.unique(np.floor(indexed * 1000) / 1000 if by_model else np.floor(indexed).astype(int))
    shown = levels[np.linspace(0, len(levels) - 1, THRESHOLDS_SHOWN).astype(int)].tolist()
    if not by_model:
        shown.append(min(shown[0], max(int(unindexed[unindexed < shown[0]].max(initial=0)) + 1, MARGIN_SCORE)))
    return sorted(set(shown), reverse=True)
