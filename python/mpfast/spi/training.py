"""Does the job of `mpfast spi train`."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from mpfast.errors import InputError
from mpfast.spi import particles
from mpfast.spi.alignment import align
from mpfast.spi.frame_background import BackgroundFit
from mpfast.spi.input.annulus import Annulus
from mpfast.spi.input.sources import PatternOptions, PatternReader, open_patterns, read_truth
from mpfast.spi.input.stream import Stream
from mpfast.spi.interface import Patterns
from mpfast.spi.methods import DEFAULT, METHODS, SHAPES, trainer
from mpfast.spi.model import SelectorModel
from mpfast.spi.output.findings import SIZE_TOLERANCE, RunFindings
from mpfast.spi.polar import PolarGrid
from mpfast.spi.sizing import SEARCHED, Profile, common_size
from mpfast.spi.survey import HitSurvey

FEWEST_LABELLED, MOST_LABELLED = 10, 100_000  # of each class, and in all


@dataclass(frozen=True)
class SelectorOptions:
    """What to train: the method, the particle, and any labels."""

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


class _Seen(NamedTuple):
    """What a method learns from, in the bins of the annulus."""

    annulus: Annulus
    hits: Patterns
    blank: Patterns | None
    labelled: tuple[Patterns, NDArray[np.bool_]] | None


def train(like: Path, wanted: SelectorOptions, options: PatternOptions) -> tuple[SelectorModel, RunFindings]:
    """Trains a model for runs that are `like` this one. Returns it, with what was found out about the run.

    The run gives the geometry, the background and the brightness. If the method allows it, the run also corrects the
    particle's size, the beam centre and the mask.
    """
    fit = trainer(wanted.method)  # loads the libraries whose threads are limited
    shape = wanted.shape or (None if wanted.particle or wanted.labels else SHAPES[0])
    # On a busy machine, BLAS threads that wait for each other take four times as long.
    with ExitStack() as resources, threadpool_limits(1):
        source = open_patterns(like, options, resources)
        particle = _particle(wanted)
        profile = Profile.of(particle)
        seen, size, findings = _surveyed(source, wanted, profile, profile.diameter)
        if abs(np.log(size)) > SIZE_TOLERANCE and not wanted.q_range:  # the annulus follows the true size
            seen, size, findings = _surveyed(source, wanted, profile, size * profile.diameter)
        profile, simulated = profile.scaled(size), particle.scaled(size) if shape or wanted.particle else None
        try:
            selector = fit(seen.annulus.pixels, simulated, seen.hits, seen.labelled, wanted.seed, seen.blank)
        except ValueError as error:
            raise InputError(f"cannot train on {like}: {error}") from error
    facts: dict[str, Any] = {
        "like": str(like),
        "particle": str(wanted.particle) if wanted.particle else shape,
        "diameter": profile.diameter,
        "stated_diameter": wanted.diameter,
        "hits": len(seen.hits),
        "changes": "; ".join(findings.changes) or None,
        "labelled_patterns": len(seen.labelled[1]) if seen.labelled else 0,
        "seed": wanted.seed,
    }
    return SelectorModel(seen.annulus, selector, profile, facts), findings


def _surveyed(
    source: PatternReader, wanted: SelectorOptions, profile: Profile, diameter: float
) -> tuple[_Seen, float, RunFindings]:
    """Surveys the run in the annulus that suits `diameter`.

    It returns what the method learns from, the particle's size relative to `profile`, and the findings.
    """
    method = METHODS[wanted.method]
    low, high = wanted.q_range or (edge / diameter for edge in method.annulus)
    stream = Stream(source, Annulus.choose(source.pixel_map, (low, high), method.most_bins))
    labelled = _labelled(wanted.labels, stream) if wanted.labels else None
    survey, findings = HitSurvey(stream, profile), RunFindings(stream.notes, stream.warnings)
    findings.on_hits(len(survey.hits), survey.blank is not None)
    seen = _Seen(stream.annulus, survey.hits, survey.blank, labelled)
    if method.refines:
        seen = _aligned(seen, diameter, findings)
    return seen, _size(seen, profile, method.refines, findings), findings


def _aligned(seen: _Seen, diameter: float, findings: RunFindings) -> _Seen:
    annulus, hits, blank, labelled = seen
    alignment = align(annulus.pixels, hits, blank, diameter)
    findings.on_alignment(alignment, annulus, diameter)
    kept = ~alignment.masked
    labelled = labelled and (labelled[0][:, kept], labelled[1])
    return _Seen(annulus.aligned(*alignment), hits[:, kept], None if blank is None else blank[:, kept], labelled)


def _size(seen: _Seen, profile: Profile, refines: bool, findings: RunFindings) -> float:
    """Returns the size to train on, relative to the stated one."""
    grid, patterns = PolarGrid(seen.annulus.pixels), seen.labelled[0][seen.labelled[1]] if seen.labelled else seen.hits
    counts = signal = grid.counts(patterns)
    if seen.blank is not None:
        signal = counts - BackgroundFit(grid, profile)(counts, *grid.mean_and_changes(seen.blank))
    size = common_size(grid, profile, counts, signal)
    adopted = size if size and refines and SEARCHED[0] <= size <= SEARCHED[1] else None
    findings.on_size(size, profile.diameter, len(patterns), bool(adopted))
    return adopted or 1


def _particle(wanted: SelectorOptions) -> particles.Particle:
    """Returns the particle that the options describe.

    With labels alone, the particle is not simulated, and serves only to find hits and sizes.
    """
    try:
        if wanted.particle:
            return particles.from_file(wanted.particle)
        diameter = wanted.diameter or METHODS[wanted.method].annulus[1] / max(wanted.q_range or ())
        return (particles.sphere if wanted.shape == "sphere" else particles.icosahedron)(diameter)
    except (OSError, ValueError) as error:
        raise InputError(str(error)) from error


def _labelled(path: Path, stream: Stream) -> tuple[Patterns, NDArray[np.bool_]]:
    truth, notes = read_truth(path, stream.source)
    if len(truth) > MOST_LABELLED:
        raise InputError(f"{path} labels {len(truth):,} patterns; the limit for training is {MOST_LABELLED:,}")
    patterns, indices, *_ = stream.gather(truth)
    if lost := len(truth) - len(indices):
        notes.append(f"{lost:,} labelled patterns cannot be judged, and are left out")
    stream.notes += notes
    single = np.array([truth[index] for index in indices], bool)
    if min(single.sum(), (~single).sum()) < FEWEST_LABELLED:
        raise InputError(
            f"{path} labels {single.sum()} singles and {(~single).sum()} others; it takes {FEWEST_LABELLED} of each"
        )
    return patterns, single
