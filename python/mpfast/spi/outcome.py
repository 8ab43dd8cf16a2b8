"""A frame's row of results, and the rule that makes it a single."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from mpfast.errors import InputError

COLUMNS = ("decision", "score", "reason", "size_nm", "photons", "ellipticity")
MOSTLY_INVALID, NO_SCORE = "most pixels of the annulus are invalid", "the method gives it no score"

Limits = tuple[float, float]


class Outcome(NamedTuple):
    row: int
    decision: str  # single, other, blank or unjudged
    score: float = math.nan
    reason: str = ""
    size_nm: float = math.nan
    photons: float = math.nan
    ellipticity: float = math.nan
    x: float = math.nan  # in the embedding
    y: float = math.nan

    @property
    def is_hit(self) -> bool:
        return self.decision in ("single", "other")

    @property
    def is_unreadable(self) -> bool:
        return self.decision == "unjudged" and self.reason not in (MOSTLY_INVALID, NO_SCORE)


@dataclass(frozen=True)
class Criteria:
    """The limits are named as their columns, and include both ends."""

    threshold: float
    size_nm: Limits | None = None
    photons: Limits | None = None
    ellipticity: Limits | None = None

    def __post_init__(self) -> None:
        for name, (low, high) in self.limits().items():
            if not low <= high:
                raise InputError(f"--{name.removesuffix('_nm')} needs LOW <= HIGH")

    def limits(self) -> dict[str, Limits]:
        return {name: limits for name, limits in vars(self).items() if name != "threshold" and limits}

    def decide(self, outcome: Outcome) -> Outcome:
        if not outcome.is_hit:
            return outcome
        if outcome.score < self.threshold:
            return outcome._replace(decision="other", reason="")
        for name, (low, high) in self.limits().items():
            if not low <= getattr(outcome, name) <= high:
                return outcome._replace(decision="other", reason=f"{name} is outside {low:g} to {high:g}")
        return outcome._replace(decision="single", reason="")
