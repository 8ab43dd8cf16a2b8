"""A trained selector with the pixels that it looks at, and its file."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mpfast.readers.source import Setup
from mpfast.spi.input.annulus import Annulus
from mpfast.spi.interface import Selector
from mpfast.spi.methods import selector_type
from mpfast.spi.sizing import Profile
from mpfast.support.model_file import ModelFormat

FORMAT = ModelFormat("mpfast_spi_model", version=2, command="mpfast spi train")  # 2: GML may keep brightness
ANNULUS_ARRAYS = {"members": np.int32, "starts": np.int32, "directions": np.float32, "correction": np.float64}
LENGTHS = ("wavelength", "distance", "pixel_size")
SELECTOR = "selector."


@dataclass(frozen=True, eq=False)
class SelectorModel:
    """A trained selector, the annulus that it looks at, and the profile of its particle."""

    annulus: Annulus
    selector: Selector
    profile: Profile | None  # a model of release 0.1.0 has none, and finds neither blanks nor sizes
    training: dict[str, Any] = field(default_factory=dict)  # for people to read
    file: str | None = None

    def describe(self) -> dict[str, Any]:
        """Returns the header of the model's file, which a run's summary records too."""
        annulus = self.annulus
        return {
            "method": self.selector.method,
            "q_range": annulus.q_range,
            "bins": len(annulus),
            "binning": annulus.factor,
            "detector_pixels": annulus.detector_pixels,
            "shape": annulus.shape,
            **{name: getattr(annulus.setup, name) for name in LENGTHS},
            "beam": annulus.beam,
            "sizes": self.profile is not None,
            "training": self.training,
        }

    def _arrays(self) -> dict[str, Any]:
        arrays = {name: getattr(self.annulus, name) for name in ANNULUS_ARRAYS}
        arrays |= {SELECTOR + name: array for name, array in self.selector.to_arrays().items()}
        return {**arrays, **(self.profile.to_arrays() if self.profile else {})}

    def digest(self) -> str:
        """Returns a hash of the model's arrays, which tells whether a run is resumed with the same model."""
        return hashlib.sha256(b"".join(array.tobytes() for _, array in sorted(self._arrays().items()))).hexdigest()

    def save(self, path: Path) -> None:
        FORMAT.write(path, self.describe(), self._arrays())


def load_model(path: Path) -> SelectorModel:
    """Reads a model file. It classifies one made-up pattern, so that a damaged model is refused at once."""
    with FORMAT.reading(path) as (header, arrays):
        low, high = map(float, header["q_range"])
        shape, (x, y) = header["shape"], map(float, header.get("beam", (0, 0)))
        lengths: dict[str, Any] = {name: header[name] and float(header[name]) for name in LENGTHS}
        annulus = Annulus(
            **{name: arrays[name].astype(dtype, casting="equiv") for name, dtype in ANNULUS_ARRAYS.items()},
            factor=int(header["binning"]),
            q_range=(low, high),
            detector_pixels=int(header["detector_pixels"]),
            shape=(int(shape[0]), int(shape[1])) if shape else None,
            setup=Setup(**lengths),
            beam=(x, y),
        )
        _check_annulus(annulus)
        own = {name.removeprefix(SELECTOR): array for name, array in arrays.items() if name.startswith(SELECTOR)}
        selector = selector_type(header["method"]).from_arrays(own)
        selector.classify(np.ones((1, len(annulus)), np.float32))
        return SelectorModel(
            annulus, selector, Profile.from_arrays(arrays), dict(header["training"]), str(path.absolute())
        )


def _check_annulus(annulus: Annulus) -> None:
    members = annulus.members
    if not (
        annulus.setup.wavelength
        and annulus.directions.shape == (members.size, 3)
        and np.isfinite(annulus.directions + sum(annulus.beam)).all()
        and annulus.correction.shape == annulus.starts.shape == (len(annulus),)
        and annulus.starts[0] == 0
        and annulus.sizes.min() > 0
        and 0 <= members.min() <= members.max() < annulus.detector_pixels
    ):
        raise ValueError("its annulus is inconsistent")
