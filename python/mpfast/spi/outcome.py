"""A frame's row of results, and the rule that makes it a single."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from mpfast.errors import InputError
from mpfast.spi.interface import TOO_FAINT

COLUMNS = ("decision", "score", "reason", "size_nm", "photons", "ellipticity")
LATER_COLUMNS = ("background",)  # after a European XFEL run's ids
MOSTLY_INVALID, NO_SCORE = "most pixels of the annulus are invalid", "the method gives it no score"
TOO_WEAK = "it is too weak to sort: it may be a single, but is likelier not to be"
OTHER_SIZE = "it looks like a single, but its size is not that of the run's singles"
UNDER_THRESHOLD = "its score is under the threshold"
DOUBTFUL_SCORES = 0.1, 0.5  # probabilities of a single, between which a hit is not called `other`

Limits = tuple[float, float]


class Outcome(NamedTuple):
    """What was decided and measured for one frame. It becomes a row of `frames.csv`."""

    row: int
    decision: str  # single, other, blank or unjudged
    score: float = math.nan
    reason: str = ""
    size_nm: float = math.nan
    photons: float = math.nan
    ellipticity: float = math.nan
    background: float = math.nan  # as fitted to this frame, relative to the run's mean blank
    x: float = math.nan  # in the embedding
    y: float = math.nan

    @property
    def is_in_doubt(self) -> bool:
        """Whether it is a hit that could not be sorted."""
        return self.decision == "unjudged" and self.reason in (TOO_FAINT, TOO_WEAK, OTHER_SIZE)

    @property
    def is_hit(self) -> bool:
        """Whether the frame shows a particle, be it a single or not."""
        return self.decision in ("single", "other") or self.is_in_doubt

    @property
    def readable(self) -> bool:
        """Whether the frame's pixels could be read."""
        return self.decision != "unjudged" or self.is_in_doubt or self.reason in (MOSTLY_INVALID, NO_SCORE)

    @property
    def is_saved(self) -> bool:
        """Whether the frame belongs among the saved ones: it is a single, or is unjudged but readable."""
        return self.decision in ("single", "unjudged") and self.readable


class JudgedPatterns(NamedTuple):
    """The outcome of each frame of one block."""

    block: range
    frames: list[Outcome]


@dataclass(frozen=True)
class Criteria:
    """What a hit needs to be a single: a score of at least `threshold`, and measurements within any limits.

    Each limit has the name of its column, and includes both of its ends.
    """

    threshold: float
    keeps_doubts: bool = False  # as the model's `Selector` says
    size_nm: Limits | None = None
    photons: Limits | None = None
    ellipticity: Limits | None = None

    def __post_init__(self) -> None:
        for name, (low, high) in self.limits().items():
            if not low <= high:
                raise InputError(f"--{name.removesuffix('_nm')} needs LOW <= HIGH")

    def limits(self) -> dict[str, Limits]:
        """Returns the limits that are set, by the names of their columns."""
        return {name: limits for name in ("size_nm", "photons", "ellipticity") if (limits := getattr(self, name))}

    def decide(self, outcome: Outcome) -> Outcome:
        """Decides a hit by its score and the limits. One that is in doubt for another reason stays unjudged."""
        if not outcome.is_hit or (outcome.is_in_doubt and outcome.reason != TOO_WEAK):
            return outcome
        if outcome.score < self.threshold:
            if self.keeps_doubts and DOUBTFUL_SCORES[0] <= outcome.score < DOUBTFUL_SCORES[1]:
                return outcome._replace(decision="unjudged", reason=TOO_WEAK)
            says_what = outcome.decision == "other" and outcome.reason.startswith("it ")
            return outcome._replace(decision="other", reason=outcome.reason if says_what else UNDER_THRESHOLD)
        for name, (low, high) in self.limits().items():
            if not low <= getattr(outcome, name) <= high:
                return outcome._replace(decision="other", reason=f"{name} is outside {low:g} to {high:g}")
        return outcome._replace(decision="single", reason="")
