"""The job of `mpfast spi train`."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from mpfast.errors import InputError
from mpfast.spi import particles
from mpfast.spi.annulus import Annulus
from mpfast.spi.interface import Patterns
from mpfast.spi.methods import ANNULUS, DEFAULT, SHAPES, trainer
from mpfast.spi.model import SelectorModel
from mpfast.spi.sources import PatternOptions, open_patterns, read_truth
from mpfast.spi.stream import Stream

FEWEST_LABELLED, MOST_LABELLED = 10, 100_000  # of each class, and in all


@dataclass(frozen=True)
class SelectorOptions:
    method: str = DEFAULT
    diameter: float | None = None  # nm
    shape: str | None = None  # with neither a particle file nor labels, an icosahedron
    particle: Path | None = None  # a density map or an atomic model
    labels: Path | None = None
    q_range: tuple[float, float] | None = None  # 1/nm
    seed: int = 0

    def __post_init__(self) -> None:
        if self.particle and (self.shape or self.diameter):
            raise InputError("--particle has its own shape and size: leave out --shape and --diameter")
        if not (self.particle or self.diameter or (self.labels and self.q_range and not self.shape)):
            raise InputError("give the particle's size in nm with --diameter, or its structure with --particle")
        if self.q_range and not self.q_range[0] < self.q_range[1]:
            raise InputError("--q-range needs LOW < HIGH")
        if self.seed < 0:
            raise InputError("--seed cannot be negative")


def train(like: Path, wanted: SelectorOptions, options: PatternOptions) -> tuple[SelectorModel, list[str]]:
    """Returns the model, and choices that the user should see."""
    with ExitStack() as resources:
        source = open_patterns(like, options, resources)
        shape = wanted.shape or (None if wanted.particle or wanted.labels else SHAPES[0])
        particle = _particle(wanted, shape)
        diameter = wanted.diameter or (particle.diameter if particle else 0)
        annulus = Annulus.choose(source.pixel_map, wanted.q_range or (ANNULUS[0] / diameter, ANNULUS[1] / diameter))
        stream = Stream(source, annulus)
        labelled = _labelled(wanted.labels, stream) if wanted.labels else None
        sample = stream.sample()
    try:
        fit = trainer(wanted.method)  # loads the libraries whose threads are limited
        with threadpool_limits(1):  # on a busy machine, BLAS threads that wait for each other take four times as long
            selector = fit(annulus.pixels, particle, sample, labelled, wanted.seed)
    except ValueError as error:
        raise InputError(f"cannot train on {like}: {error}") from error
    facts: dict[str, Any] = {
        "like": str(like),
        "particle": str(wanted.particle) if wanted.particle else shape,
        "diameter": diameter or None,
        "labelled_patterns": len(labelled[1]) if labelled else 0,
        "seed": wanted.seed,
    }
    return SelectorModel(annulus, selector, facts), stream.notes


def _particle(wanted: SelectorOptions, shape: str | None) -> particles.Particle | None:
    try:
        if wanted.particle:
            return particles.from_file(wanted.particle)
        if shape and wanted.diameter:
            return {"icosahedron": particles.icosahedron, "sphere": particles.sphere}[shape](wanted.diameter)
    except (OSError, ValueError) as error:
        raise InputError(str(error)) from error
    return None


def _labelled(path: Path, stream: Stream) -> tuple[Patterns, NDArray[np.bool_]]:
    truth, notes = read_truth(path, stream.source)
    if len(truth) > MOST_LABELLED:
        raise InputError(f"{path} labels {len(truth):,} patterns; the limit for training is {MOST_LABELLED:,}")
    patterns, indices = stream.gather(truth)
    if lost := len(truth) - len(indices):
        notes.append(f"{lost:,} labelled patterns cannot be judged, and are left out")
    stream.notes += notes
    single = np.array([truth[index] for index in indices], bool)
    if min(single.sum(), (~single).sum()) < FEWEST_LABELLED:
        raise InputError(
            f"{path} labels {single.sum()} singles and {(~single).sum()} others; it takes {FEWEST_LABELLED} of each"
        )
    return patterns, single
