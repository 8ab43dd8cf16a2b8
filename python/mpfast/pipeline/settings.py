"""The settings of a run. The defaults need no tuning."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from mpfast.errors import InputError

Rule = Literal["adaptive", "paper"]
RULES: tuple[Rule, ...] = ("adaptive", "paper")

HIT_SCORE = 10  # unless the user sets another


@dataclass(frozen=True, init=False)
class Settings:
    """The choices that change the decision.

    By default a hit needs a score of 10, and frames under that are kept too if they stand out from the blanks. If you
    give `min_peaks`, every frame under it is a miss.
    """

    rule: Rule = "adaptive"  # how key points are found: "adaptive" or "paper"
    min_peaks: int = HIT_SCORE  # the least score of a hit
    threshold: int = 20  # the paper rule's threshold, in detector units
    background_depth: int = 16  # how many recent misses make the background, up to 255; 0 for none
    regions: int = 8  # how many sectors the descriptor has: 2, 4, 6 or 8
    keep_margin: bool = True  # whether the frames in the margin are kept; giving `min_peaks` turns it off

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Settings":
        """Makes settings from stored ones. If `keep_margin` is absent, the run was decided without a margin."""
        return cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})

    def __init__(
        self,
        rule: Rule = rule,
        min_peaks: int | None = None,
        threshold: int = threshold,
        background_depth: int = background_depth,
        regions: int = regions,
        keep_margin: bool | None = None,
    ) -> None:
        vars(self).update(
            rule=rule,
            min_peaks=HIT_SCORE if min_peaks is None else min_peaks,
            threshold=threshold,
            background_depth=background_depth,
            regions=regions,
            keep_margin=min_peaks is None if keep_margin is None else keep_margin,
        )
        if self.rule not in RULES:
            raise InputError(f"rule must be {' or '.join(RULES)}, not {self.rule!r}")
        if self.min_peaks < 1:
            raise InputError(f"min_peaks must be at least 1, not {self.min_peaks}")
        if not 0 <= self.threshold <= 65535:
            raise InputError(f"threshold must be from 0 to 65535, not {self.threshold}")
        if not 0 <= self.background_depth <= 255:
            raise InputError(f"background_depth must be from 0 to 255, not {self.background_depth}")
        if self.regions not in (2, 4, 6, 8):
            raise InputError(f"regions must be 2, 4, 6 or 8, not {self.regions}")
