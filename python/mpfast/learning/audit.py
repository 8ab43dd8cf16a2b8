"""How many of a run's indexable frames were dropped, from an indexer's verdict on the saved frames."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv

from mpfast.errors import InputError
from mpfast.learning.label_join import UNLABELLED, LabelledFrames, join_labels
from mpfast.pipeline.decide.verdict import MARGIN_SCORE
from mpfast.results.groups import wilson_interval
from mpfast.results.stored import StoredRun

CONFIDENCE = 0.95
THRESHOLDS_SHOWN = 8


def audit(results: Path | str, *streams: Path | str) -> dict[str, Any]:
    """`streams` are CrystFEL's of the folder's `hits.cxi`. If they lack some frames, the others stand for those."""
    stored = StoredRun(Path(results))
    summary, saved = stored.summary, dict(stored.saved_frames())
    if "saved" not in summary:
        raise InputError(f"{results} has no saved frames; make them with `mpfast decide {results} -o NEW --save-hits`")
    if missing := [own["file"] for own in summary["saved"] if not (stored.folder / own["file"]).exists()]:
        raise InputError(f"{stored.folder / missing[0]} is gone, and with it the record of the sample")
    run = LabelledFrames(stored.folder, (), "indexed and not indexed")
    run.labels = np.full(len(stored), UNLABELLED)
    run.rows.update((file, dict(enumerate(rows))) for file, rows in saved.items() if rows)
    run.inputs = list(run.rows)
    try:
        notes = join_labels([run], list(map(Path, streams)), "indexed")
    except InputError as error:
        raise InputError(f"{error}; an audit needs a stream of every frame of {stored.folder / 'hits.cxi'}") from error

    (kept, scores), weights = stored.verdicts(), stored.sample_weights()
    tried, indexed, sampled = run.labels != UNLABELLED, run.labels == 1, ~kept & (weights > 0)
    if sampled.any() and not (sampled & tried).any():
        raise InputError("the stream has none of the sampled misses: index all of hits.cxi, with no --min-peaks")
    saved_kept = kept & (weights > 0)
    if saved_kept.any() and not (saved_kept & tried).any():
        raise InputError("the stream has none of the kept frames, so their share is unknown: index all of hits.cxi")
    if not indexed.any():
        notes.append("no frame was indexed, so the stream cannot show a loss; check its geometry and cell")
    written = min(Path(file).stat().st_mtime for file in saved)
    notes += (
        f"{stream} is older than the saved frames; if it is from an earlier hits.cxi, these figures are wrong"
        for stream in streams
        if Path(stream).stat().st_mtime < written
    )
    if absent := int(np.sum((weights > 0) & ~tried)):
        notes.append(f"{absent:,} saved frames are not in the stream, and are taken to be like those that are")
    scale_kept, scale = (np.sum(own) / max(np.sum(own & tried), 1) for own in (saved_kept, sampled))
    found, weights = float(np.sum(kept & indexed) * scale_kept), weights * scale
    lost, misses = weights[sampled & indexed], int(np.sum(~kept))
    low, high = total_interval(lost, scale / summary["miss_sample"]["rate"])
    most = misses - int(np.sum(sampled & tried & ~indexed))
    low, estimate, high = (min(max(count, len(lost)), most) for count in (low, float(lost.sum()), high))
    fewest_found, most_found = _indexable(indexed[saved_kept & tried], int(np.sum(saved_kept & ~tried)))
    # A threshold also drops the frames under it that are now kept in doubt.
    at_stake = indexed & ~np.isnan(scores) & (sampled | (scores < summary["decision_threshold"]))
    levels = _levels(scores[at_stake], scores[sampled & tried & ~indexed], bool(summary["model"])) if len(lost) else []
    stands_for = np.where(kept, scale_kept, weights)[at_stake]
    steps = [
        {
            "threshold": level,
            "more_kept": int(np.sum(scores[~kept] >= level)) - int(np.sum(scores[kept] < level)),
            "lost_share": _share(
                still := float(stands_for[scores[at_stake] < level].sum()), found + lost.sum() - still
            ),
        }
        for level in levels
    ]
    return {
        "kept": int(kept.sum()),
        "kept_indexed": round(found),
        "misses": misses,
        "sampled_misses": int(np.sum(sampled & tried)),
        "sampled_indexed": len(lost),
        "lost_frames": round(estimate),
        "lost_frames_interval": [math.floor(low), math.ceil(high)],
        "lost_share": _share(estimate, found),
        "lost_share_interval": [_share(low, most_found), _share(high, fewest_found)],
        "confidence": CONFIDENCE,
        "threshold": steps[-1]["threshold"] if steps else None,
        "thresholds": steps,
        "by_model": bool(summary["model"]),
        "notes": notes,
    }


def total_interval(weights: NDArray[np.float64], greatest: float) -> tuple[float, float]:
    """Of a total that is estimated by these weights' sum: the gamma interval of Fay and Feuer (1997).

    Its upper end allows for one more frame of the `greatest` weight, so it holds even if the sample shows no loss.
    """

    def quantile(share: float, some: NDArray[np.float64]) -> float:
        total, variance = some.sum(), (some * (some - 1)).sum()
        return float(gammaincinv(total**2 / variance, share) * variance / total if variance > 0 else total)

    return quantile((1 - CONFIDENCE) / 2, weights), quantile((1 + CONFIDENCE) / 2, np.append(weights, greatest))


def _indexable(indexed: NDArray[np.bool_], untried: int) -> list[float]:
    """The interval of the indexable among the kept frames, where the stream lacks some of them."""
    count = int(indexed.sum())
    return [count + untried * share for share in wilson_interval(count, max(len(indexed), 1))]


def _share(lost: float, found: float) -> float:
    return float(lost / (lost + found)) if lost else 0.0


def _levels(indexed: NDArray[np.float64], unindexed: NDArray[np.float64], by_model: bool) -> list[float]:
    """Returns lower thresholds from frames' scores. The last goes on to where the sample shows no loss."""
    levels = np.unique(np.floor(indexed * 1000) / 1000 if by_model else np.floor(indexed).astype(int))
    shown = levels[np.linspace(0, len(levels) - 1, THRESHOLDS_SHOWN).astype(int)].tolist()
    if not by_model:
        shown.append(min(shown[0], max(int(unindexed[unindexed < shown[0]].max(initial=0)) + 1, MARGIN_SCORE)))
    return sorted(set(shown), reverse=True)
