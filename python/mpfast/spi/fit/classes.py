"""The classes of scene that the default method tells apart."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpfast.spi.fit.mixture import NO_LIMIT, Mixture
from mpfast.spi.interface import TOO_FAINT
from mpfast.spi.simulation import Conditions, Kind


class Style(NamedTuple):
    """How far the particles and the instrument are from ideal."""

    particles: Conditions
    flaws: float  # of the instrument, from 0 to 1


EXACT = Style(Conditions(size_spread=0.025, attached=(0.42, 0.9)), 0.3)
DEFORMED = Style(replace(EXACT.particles, size_spread=0.04, deformation=1), 0.7)
ROUGH = Style(Conditions(size_spread=0.06, rough=True, protruding=0.2, attached=(0.45, 1.3)), 1)
PROTRUDING = Style(replace(EXACT.particles, protruding=1), 0.4)
ANY = (EXACT, DEFORMED, ROUGH, ROUGH)
# On a rough particle, so small a droplet is no more than a protrusion.
SPECKED = tuple(Style(replace(own.particles, attached=(0.3, 0.42)), own.flaws) for own in (EXACT, DEFORMED))


class SceneClass(NamedTuple):
    """One class that the network tells apart: how it is simulated, and what share of a run it may have."""

    kind: Kind | None  # None for no particle
    styles: tuple[Style, ...]
    examples: float  # its share of the training examples
    usual: float  # its share of a measured run
    least: float = 0
    most: tuple[float, tuple[Style, ...]] | None = None  # its greatest share, relative to these styles' singles


# The classes with a limit are those that a measured single can pass for.
CLASSES = (
    SceneClass(Kind.SINGLE, (ROUGH,), 0.16, 0.3),
    SceneClass(Kind.AGGREGATE, ANY, 0.08, 0.16),
    SceneClass(Kind.SINGLE, (DEFORMED,), 0.09, 0.08),
    SceneClass(Kind.SINGLE, (EXACT,), 0.11, 0.08),
    SceneClass(Kind.SINGLE, (PROTRUDING,), 0.08, 0.04),
    SceneClass(Kind.MULTIPLE, (ROUGH,), 0.04, 0.02, most=(0.25, (ROUGH,))),
    SceneClass(Kind.MULTIPLE, (DEFORMED,), 0.06, 0.02),
    SceneClass(Kind.MULTIPLE, (EXACT,), 0.09, 0.03),
    SceneClass(Kind.MULTIPLE, (PROTRUDING,), 0.06, 0.01),
    SceneClass(Kind.SEPARATED, ANY, 0.06, 0.07),
    SceneClass(Kind.DROPLET, (EXACT, ROUGH, ROUGH), 0.06, 0.1),
    SceneClass(Kind.ATTACHED, ANY, 0.06, 0.065),
    SceneClass(Kind.ATTACHED, SPECKED, 0.03, 0.005, most=(0.06, (EXACT, DEFORMED))),
    SceneClass(None, (ROUGH,), 0.02, 0.02, least=0.01),
)
_SORT_OF_KIND = {
    Kind.MULTIPLE: "it looks like several particles that lie far apart",
    Kind.SEPARATED: "it has the fringes of particles that lie near each other",
    Kind.AGGREGATE: "it looks like particles that touch",
    Kind.DROPLET: "it looks like a droplet, or a particle of another size",
    Kind.ATTACHED: "it looks like a particle with a droplet on it",
    None: TOO_FAINT,
}
SORTS = [_SORT_OF_KIND.get(scene.kind, "") for scene in CLASSES]


def mixture_of_classes() -> Mixture:
    """Returns `CLASSES` as the arrays of a `Mixture`."""
    most = np.full((len(CLASSES), len(CLASSES)), NO_LIMIT, np.float32)
    for row, scene in zip(most, CLASSES, strict=True):
        if scene.most:
            factor, styles = scene.most
            row[:] = [factor * (other.kind == Kind.SINGLE and other.styles[0] in styles) for other in CLASSES]
    columns = [(own.kind == Kind.SINGLE, own.kind == Kind.MULTIPLE, own.usual, own.least) for own in CLASSES]
    single, multiple, usual, least = np.array(columns, np.float32).T
    return Mixture(single, multiple, usual, least, most)
