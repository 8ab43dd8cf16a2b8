"""What a user may say about the input. All of it is optional."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mpfast.errors import InputError

PHOTON_ENERGIES = 2000, 500_000  # eV, for which a conversion's factors fit their 16 bits


def files_of(given: Sequence[Path | str] | Path | str | None) -> tuple[Path, ...]:
    """Returns an option that may name no file, one or several as a tuple of paths."""
    return (Path(given),) if isinstance(given, Path | str) else tuple(map(Path, given or ()))


@dataclass(frozen=True)
class InputOptions:
    """Describes the input, where its files do not. The fields are the input options of `mpfast find`."""

    geometry: Path | None = None  # a CrystFEL geometry file
    mask: Path | None = None  # a file of the pixels to ignore
    mask_dataset: str | None = None  # the mask's dataset, if its file has several
    mask_good: Literal["zero", "nonzero"] | None = None  # whether the "zero" or "nonzero" values of the mask are good
    dataset: str | None = None  # the HDF5 dataset of the frames, or the detector of a European XFEL run
    gain: float | None = None  # the size of one photon in detector units
    beam_centre: tuple[float, float] | None = None  # the row and column that the beam meets
    resolution: tuple[float, float] | None = None  # the range to search in angstroms, in either order
    radius: tuple[float, float] | None = None  # the range to search, in pixels from the beam
    pedestal: Sequence[Path] | Path | None = None  # a raw JUNGFRAU's dark levels, in one file or several
    gain_map: Sequence[Path] | Path | None = None  # its pixels' gains, in one file or several
    photon_energy: float | None = None  # the photon energy of raw frames, in eV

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
