"""Defines what the readers, the simulation and the methods of single-particle selection give each other."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from typing_extensions import Self

Patterns = NDArray[np.float32]  # (patterns, pixels), in photons; NaN where a pixel is invalid in that pattern alone
Arrays = Mapping[str, NDArray[Any]]

OTHER_SORT = "it is unlike the singles that the model was trained on"
TOO_FAINT = "it is too weak to sort: it barely stands out from the background"


@dataclass(frozen=True, eq=False)
class Pixels:
    """Where pixels lie in reciprocal space, as flat arrays."""

    q: NDArray[np.float64]  # (n, 3) in 1/nm, without the 2 pi; z is along the beam
    correction: NDArray[np.float64]  # solid angle and polarisation, relative to the beam's axis

    def __len__(self) -> int:
        return len(self.q)

    @cached_property
    def spacing(self) -> float:
        """The median distance in q from a pixel to its nearest neighbour."""
        return float(np.median(KDTree(self.q).query(self.q, 2)[0][:, 1]))


class Selection(NamedTuple):
    """A method's verdict on some patterns, with an entry for each."""

    single: NDArray[np.bool_]
    score: NDArray[np.float64]  # greater for a likelier single
    embedding: NDArray[np.float32]  # (patterns, 2), for the report
    sorts: list[str]  # what each pattern is, if it is no single


class Selector(ABC):
    """A trained method. It sees only the pixels that it was trained on: the good ones of an annulus."""

    method: str
    threshold: float  # the least score of a single
    keeps_doubts = False  # whether its score is a probability, by which a pattern can be left unjudged
    background: NDArray[np.float32] | None = None  # in the cells of a `PolarGrid`, if the method estimates it

    def adapt(self, sample: Patterns, blank: Patterns | None = None) -> dict[str, float]:
        """Learns the background and the like from a run's hits and its `Blanks.frames`, and says what it learned."""
        return {}

    @abstractmethod
    def classify(self, patterns: Patterns, blank: Patterns | None = None) -> Selection:
        """Scores each pattern, and says whether it is a single. No verdict depends on the other patterns.

        `blank` is the `Blanks.frames` of the part of the run that the patterns come from.
        """

    @abstractmethod
    def to_arrays(self) -> Arrays:
        """Returns all that was learned in training as plain numeric arrays, for a model file."""

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Builds the selector again from what `to_arrays` returned."""
