"""CXI, and Cheetah's additions to it."""

import re

from mpfast.readers.geometry.crystfel import Dims
from mpfast.readers.hdf5.conventions.base import Convention, Places, Polarity
from mpfast.readers.hdf5.files import find_dataset
from mpfast.readers.hdf5.tree import children, has_frames, link_target, parent
from mpfast.readers.source import LCLS_ENERGY

_ENTRY = r"entry_[1-9]\d*"
# These bits only remark on a pixel: it was corrected for artefacts, has signal (in CXI), is part of a peak, or had its
# background subtracted. To mask them would erase hits.
_CHEETAH_REMARKS = 0x800 | 0x1000 | 0x2000 | 0x4000
_CHEETAH_SEARCH_LIMITS = 0x20 | 0x100  # outside the mask or the resolution range of its own peak search
_LCLS_IDS = ("fiducial", "machineTime", "machineTimeNanoSeconds", "f_11_ENRC")


class Cxi(Convention):
    name = "CXI"
    entry_name = "entry_1"

    def applies(self) -> bool:
        entries = self.top(_ENTRY)
        return bool(self.top("LCLS")) or any(children(self.file, e, r"(data|image|instrument)_\d") for e in entries)

    def frames(self) -> list[str]:
        found = []
        for entry in self.top(_ENTRY):
            groups = [*children(self.file, entry, r"(data|image)_\d{1,3}"), f"{entry}/instrument_1/detector_1"]
            found += [f"{group}/data" for group in groups if has_frames(self.file, f"{group}/data")][:1]
        return found

    def _detector(self, path: str) -> str:
        """Returns the group of the detector whose data these are, or else of the one with the same number."""
        entry = match[0] if (match := re.match(f"/{_ENTRY}", path)) else "/entry_1"
        data, number = find_dataset(self.file, path), re.search(r"/(?:data|detector)_(\d+)/", path)
        detectors = children(self.file, f"{entry}/instrument_1", r"detector_\d+")
        own = (detector for detector in detectors if find_dataset(self.file, f"{detector}/data") == data)
        return next(own, f"{entry}/instrument_1/detector_{number[1] if number else 1}")

    def masks(self, path: str, axes: Dims) -> list[str]:
        # Cheetah keeps each version of the data in a group with its masks, and links to the main one.
        groups = parent(path), parent(link_target(self.file, path)), self._detector(path)
        return [f"{group}/{name}" for group in groups for name in ("mask", "mask_shared")]

    @staticmethod
    def polarity(location: str, bytes_per_pixel: int) -> Polarity | None:
        if not re.fullmatch(r"/entry_.*/mask(_shared(_min|_max)?)?", location):
            return None
        # European XFEL's masks have 32 bits, and the same bits are faults there.
        return Polarity(
            "zero",
            0xFFFF & ~(_CHEETAH_REMARKS | _CHEETAH_SEARCH_LIMITS)
            if bytes_per_pixel == 2 or "_shared" in location
            else -1,
        )

    def places(self, path: str) -> Places:
        detector = self._detector(path)
        source = f"{parent(detector)}/source_1"
        return {
            f"{source}/wavelength": ("wavelength", "m"),
            "/LCLS/photon_wavelength_A": ("wavelength", "angstrom"),
            LCLS_ENERGY: ("energy", "ev"),
            f"{source}/energy": ("energy", "j"),
            f"{detector}/distance": ("distance", "m"),
            f"{detector}/x_pixel_size": ("pixel_size", "m"),
            f"{detector}/y_pixel_size": ("pixel_height", "m"),
            detector: ("cxi_detector", "m"),
        } | dict.fromkeys((f"{source}/pulse_energy", *(f"/LCLS/{name}" for name in _LCLS_IDS)), ("", ""))
