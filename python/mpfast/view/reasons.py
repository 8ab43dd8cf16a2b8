"""Says in words why a frame was decided as it was, and lists what was measured in it."""

import math

from mpfast.pipeline.result import STATISTICS, FrameResult
from mpfast.report.words import percent
from mpfast.spi.outcome import Outcome
from mpfast.view.folders import RunRecord


def why_decided(result: FrameResult | Outcome, reason: str, record: RunRecord) -> str:
    """Returns a sentence or two. `reason` is the one that the table has for the frame."""
    score, threshold = f"{result.score:.4g}", f"{record.threshold:g}"
    if result.decision == "unjudged":
        return f"It is kept without a decision: {reason or 'it could not be read'}."
    if isinstance(result, Outcome):
        if result.decision == "blank":
            return "It is a blank: it does not stand out from the run's background."
        if result.decision == "single":
            return f"It is a single: its score of {score} reaches the threshold of {threshold}."
        return f"It is a hit, but no single: {reason or f'its score of {score} is under the threshold of {threshold}'}."
    scorer = "The model gives it" if record.about["model"] else "Its unexplained peaks give"
    subject = f"{scorer} a score of {score}, which"
    if result.decision == "hit":
        return f"{subject} reaches the threshold of {threshold}."
    why = f"{subject} is under the threshold of {threshold}."
    if result.evidence > result.evidence_limit:
        return f"{why} It stands out from the run's blanks, but under --min-peaks or a model that keeps no frame."
    return why + " The run's blanks show as much." * math.isfinite(result.evidence_limit)


def measured_in(result: FrameResult | Outcome) -> dict[str, str]:
    """Returns the frame's numbers as text, by their names. Those that are unknown are left out."""
    if isinstance(result, Outcome):
        numbers = {"Score": result.score, "Size, nm": result.size_nm, "Ellipticity": result.ellipticity}
        facts = {name: f"{value:.4g}" for name, value in numbers.items() if math.isfinite(value)}
        return facts | ({"Photons": f"{result.photons:,.0f}"} if math.isfinite(result.photons) else {})
    if not result.readable:
        return {}
    statistics = dict(zip(STATISTICS, result.statistics.tolist(), strict=True))
    facts = {"Peaks": f"{len(result.peaks):,}", "On a streak or ring": f"{statistics['on_ridge']:,.0f}"}
    if math.isfinite(result.evidence_limit):
        facts["Strong spots"] = f"{result.strong_spots:,}"
        facts["Evidence"] = f"{result.evidence:,.1f} (blanks: up to {result.evidence_limit:,.1f})"
    if result.coverage < 1:
        facts["Valid area"] = percent(result.coverage)
    if result.resolution > 0:
        facts["Resolution"] = f"{result.resolution:.2f} Å"
    return facts | ({} if result.ice is None else {"Ice": "yes" if result.ice else "no"})
