"""The kinds of experiment that a hard run crosses, and which of them go together."""

from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from mpfast.errors import InputError

OVERLOADED = ("overloaded", "flagged-overloads")
SPOTS = ("plain", "sharp", "wide", "mixed", "streaked", *OVERLOADED)
PATTERNS = ("strong", "faint", "few", "row")
DELIVERIES = ("passing", "rare", "crowded", "visiting", "resting")
DETECTORS = ("counting", "sparse-counting", "kev", "sparse-kev", "thresholded", "fixed-pattern", "ccd", "clipped-ccd")
NUISANCES = (
    "cosmic-rays",
    "hot-pixels",
    "hot-clusters",
    "flicker",
    "jet-streaks",
    "ice-rings",
    "dark-frames",
    "gain-step",
    "pedestal-step",
    "memory-cells",
    "noisy-module",
    "parasitic-spots",
    "seams",
    "common-mode",
    "off-centre",
)
MOST_NUISANCES = 3

# Each pair is in the order of the fields of `Traits`.
LIKE_A_FAULT = {("sharp", "few"), ("sharp", "resting"), ("few", "resting")}
NOT_PLAIN = {("streaked", "faint")}  # the photons are spread too thin for the eye
SENSELESS = {
    *product(OVERLOADED, ("faint",)),
    *product(("wide", "streaked", *OVERLOADED), ("row",)),  # the spots would merge
    *product(("counting", "sparse-counting"), ("gain-step", "pedestal-step", "common-mode")),  # all are analogue
    *product(("ccd", "clipped-ccd"), ("gain-step",)),  # raw ADC values are never recalibrated
    *product(("ccd", "clipped-ccd"), ("seams",)),  # it has no readout chips
    *product(("thresholded", "clipped-ccd"), ("common-mode",)),  # it is taken out before values are cut
}


@dataclass(frozen=True)
class Traits:
    """One kind of experiment: its spots, their pattern, how crystals arrive, its detector and its nuisances.

    A pair of traits that the eye could not judge may be asked for, but `draw_traits` never draws it.
    """

    spots: str = "plain"
    pattern: str = "strong"
    delivery: str = "passing"
    detector: str = "counting"
    nuisances: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if isinstance(self.nuisances, str):
            raise InputError(f"nuisances must be a tuple of names, such as ({self.nuisances!r},)")
        kinds = [("spots", SPOTS), ("pattern", PATTERNS), ("delivery", DELIVERIES), ("detector", DETECTORS)]
        kinds += [("a nuisance", NUISANCES)] * len(self.nuisances)
        for word, (kind, known) in zip(self.words, kinds, strict=True):
            if word not in known:
                raise InputError(f"{kind} must be one of {', '.join(known)}, not {word!r}")
        for first, second in combinations(self.words, 2):
            if (first, second) in SENSELESS:
                raise InputError(f"no experiment has both the traits {first} and {second}")

    @property
    def words(self) -> tuple[str, ...]:
        """The names of all the traits, in the order of the fields."""
        return (self.spots, self.pattern, self.delivery, self.detector, *self.nuisances)

    @property
    def overloaded(self) -> bool:
        return self.spots in OVERLOADED

    def __str__(self) -> str:
        return " ".join(self.words)


def draw_traits(seed: int, number: int) -> Traits:
    """Draws the traits of run `number` in the series that `seed` names. They always go together."""
    if min(seed, number) < 0:
        raise InputError(f"the seed and the run's number must be at least 0, not {seed} and {number}")
    # The spawn key keeps these draws apart from those of a run whose seed is (seed, number).
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(number,)))
    barred = LIKE_A_FAULT | NOT_PLAIN | SENSELESS
    words: list[str] = []
    for names in (SPOTS, PATTERNS, DELIVERIES, DETECTORS, *[NUISANCES] * rng.integers(MOST_NUISANCES + 1)):
        fitting = [name for name in names if name not in words and barred.isdisjoint(product(words, [name]))]
        words.append(fitting[rng.integers(len(fitting))])
    spots, pattern, delivery, detector, *nuisances = words
    return Traits(spots, pattern, delivery, detector, tuple(sorted(nuisances, key=NUISANCES.index)))
