"""What a user may say about the input. All of it is optional."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mpfast.errors import InputError

PHOTON_ENERGIES = 2000, 500_000  # eV, for which a conversion's factors fit their 16 bits


def files_of(given: Sequence[Path | str] | Path | str | None) -> tuple[Path, ...]:
    return (Path(given),) if isinstance(given, Path | str) else tuple(map(Path, given or ()))


@dataclass(frozen=True)
class InputOptions:
    geometry: Path | None = None
    mask: Path | None = None
    mask_dataset: str | None = None
    mask_good: Literal["zero", "nonzero"] | None = None
    dataset: str | None = None
    gain: float | None = None  # detector units per photon
    beam_centre: tuple[float, float] | None = None  # row, column; a pixel's centre is an integer
    resolution: tuple[float, float] | None = None  # low, high in angstrom, in either order
    radius: tuple[float, float] | None = None  # min, max in pixels
    pedestal: Sequence[Path] | Path | None = None  # of raw JUNGFRAU frames: one file, or one for each stage or module
    gain_map: Sequence[Path] | Path | None = None  # likewise
    photon_energy: float | None = None  # in eV

    def __post_init__(self) -> None:
        for name in "pedestal", "gain_map":
            object.__setattr__(self, name, files_of(getattr(self, name)) or None)
        if self.photon_energy is not None and not PHOTON_ENERGIES[0] <= self.photon_energy <= PHOTON_ENERGIES[1]:
            limits = " to ".join(f"{limit:,}" for limit in PHOTON_ENERGIES)
            raise InputError(f"--photon-energy is in eV, from {limits}, not {self.photon_energy:g}")
        if not self.pedestal and (self.gain_map or self.photon_energy):
            raise InputError("--gain-map and --photon-energy convert raw JUNGFRAU frames, which needs --pedestal too")
        if self.pedestal and self.gain:
            raise InputError("--pedestal converts frames to photons: give --photon-energy, and leave out --gain")
        if self.gain is not None and not 0 < self.gain < math.inf:
            raise InputError(f"--gain must be a positive number, not {self.gain}")
        if self.beam_centre and not all(map(math.isfinite, self.beam_centre)):
            raise InputError("--beam-centre must be two finite numbers")
        if self.radius and not 0 <= self.radius[0] < self.radius[1]:
            raise InputError("--radius needs 0 <= MIN < MAX")
        if self.resolution and not 0 <= min(self.resolution) < max(self.resolution):
            raise InputError("--resolution needs two different limits in angstrom, neither negative")
        if self.mask_good not in (None, "zero", "nonzero"):
            raise InputError(f"--mask-good is 'zero' or 'nonzero', not {self.mask_good!r}")
        if self.mask is None and (self.mask_good or self.mask_dataset):
            raise InputError("--mask-good and --mask-dataset describe a mask file: give it with --mask")
