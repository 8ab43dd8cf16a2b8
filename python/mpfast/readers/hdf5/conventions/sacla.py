"""SACLA's files, with a group for each shot: Cheetah's `tag-N`, and DataConvert's `run_N/detector_2d_.../tag_N`."""

from mpfast.errors import InputError
from mpfast.readers.geometry.crystfel import Dims
from mpfast.readers.hdf5.conventions.base import Convention, Places, Polarity
from mpfast.readers.hdf5.tree import children, numeric, parent

_MASK = "/metadata/pixelmask"


class Sacla(Convention):
    name = "SACLA"
    entry_name = "run"

    def applies(self) -> bool:
        return bool(self.top(r"tag-\d+") or any(self._runs()))

    def _runs(self) -> list[list[str]]:
        return [children(self.file, run, r"detector_2d_\w+") for run in self.top(r"run_\d+")]

    def frames(self) -> list[str]:
        found = []
        for detectors in filter(None, self._runs()):
            first, *others = [path for path in detectors if "assembled" in path] or detectors
            if others:
                choices = ", ".join(f"{path}/%/detector_data" for path in detectors)
                raise InputError(f"it holds several detectors; choose with --dataset from {choices}")
            found.append(f"{first}/%/detector_data")
        return found or ["/%/data"]

    def groups(self, location: str, found: list[str]) -> list[str]:
        # The run's per-shot values have a row for each listed tag, also where its image is missing.
        tags = numeric(self.file, f"/{location.split('/')[1]}/event_info/tag_number_list")
        listed = [] if tags is None else [f"tag_{tag}" for tag in tags[()].ravel()]
        return listed if set(found) <= set(listed) else [name for name in found if "tag" in name] or found

    def masks(self, path: str, axes: Dims) -> list[str]:
        return [_MASK]

    @staticmethod
    def polarity(location: str, bytes_per_pixel: int) -> Polarity | None:
        return Polarity("zero") if location == _MASK else None

    def places(self, path: str) -> Places:
        return {
            f"{parent(path)}/photon_energy_ev": ("energy", "ev"),
            f"{parent(path)}/photon_wavelength_A": ("wavelength", "angstrom"),
            f"/{path.split('/')[1]}/event_info/bl_3/oh_2/photon_energy_in_eV": ("energy", "ev"),
            "/metadata/distance_in_mm": ("distance", "mm"),
            "/metadata/pixelsize_in_um": ("pixel_size", "um"),
        }
