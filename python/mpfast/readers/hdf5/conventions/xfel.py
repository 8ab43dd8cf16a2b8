"""European XFEL's single files: a virtual CXI file of a run, and one module's part. `xfel_folder` reads whole runs."""

import re

from mpfast.backends.arithmetic import MODULE_COLUMNS, MODULE_ROWS
from mpfast.errors import InputError
from mpfast.readers.hdf5.conventions.base import Convention, Places, Polarity
from mpfast.readers.hdf5.conventions.cxi import Cxi
from mpfast.readers.hdf5.tree import children
from mpfast.readers.source import ID_PATHS, Setup, Shape


def xfel_setup(shape: Shape) -> Setup:
    """Returns what the shape of a frame says of its detector: whether it is a JUNGFRAU.

    Each of the facility's detectors has modules of a shape of its own.
    """
    return Setup(is_jungfrau=shape[-2:] == (MODULE_ROWS, MODULE_COLUMNS))


class VirtualCxi(Cxi):
    """A CXI file of a whole run, which also has the train, pulse and cell of each frame."""

    name = "European XFEL CXI"

    def applies(self) -> bool:
        return bool(children(self.file, "/entry_1", "trainId|pulseId|cellId"))

    def places(self, path: str) -> Places:
        return super().places(path) | dict.fromkeys(ID_PATHS, ("", ""))


class XfelModule(Convention):
    """One file of a run folder. An AGIPD's, LPD's or JUNGFRAU's is refused, with the advice to name the folder."""

    name = "European XFEL"

    def applies(self) -> bool:
        return bool(self.top("INSTRUMENT"))

    def frames(self) -> list[str]:
        if "INDEX/trainId" in self.file and children(self.file, "/INSTRUMENT", ".*(AGIPD|LPD|JNGFR|_JF).*"):
            raise InputError("this is one part of a European XFEL run; name the folder of the calibrated run")
        return []

    def raw_detector(self, path: str, shape: Shape) -> str | None:
        return "Jungfrau" if re.search(r"(JNGFR|JUNGFRAU|[/_]JF).*/adc$", path) else None

    @staticmethod
    def polarity(location: str, bytes_per_pixel: int) -> Polarity | None:
        return Polarity("zero") if re.fullmatch("/INSTRUMENT/.*/mask", location) else None
