"""NeXus and its NXmx definition, as DECTRIS, Diamond and Jungfraujoch write them."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from mpfast.errors import InputError
from mpfast.flag_values import unflagged
from mpfast.readers.detector_fields import FAULT_BITS, counts_photons, range_in_type, stated_range, with_description
from mpfast.readers.geometry.crystfel import Dims
from mpfast.readers.hdf5.conventions.base import Convention, Places, Polarity
from mpfast.readers.hdf5.files import find_dataset, find_item
from mpfast.readers.hdf5.modules import with_modules
from mpfast.readers.hdf5.setup import read_setup
from mpfast.readers.hdf5.tree import attribute, children, has_frames, is_image, parent, read_number, read_text
from mpfast.readers.source import Setup, Shape, positive

_DATA_FILE = r"data_\d+"
_MASK = r"pixel_mask(_\d+)?"
_MOST_CHANNELS = 4
IS_PLACEHOLDER = "mpfast_placeholder"  # an attribute of a detector whose place is made up, since NXmx needs one
_ENDS = "underload", "saturation"


class Nxmx(Convention):
    name = "NeXus"
    detector_groups: tuple[str, ...] = ("", "/detectorSpecific")  # where a detector keeps its fields

    def __init__(self, file: Any, top: list[str]) -> None:
        super().__init__(file, top)
        self._classes: dict[tuple[str, str], list[str]] = {}

    def members(self, group: str, kind: str) -> list[str]:
        """Returns the paths of a group's members of class NX`kind`. A member with several links is listed once.

        A member that states no class counts if it is named after the kind, since many files state none.
        """
        if (group, kind) not in self._classes:
            found: dict[Any, str] = {}
            paths = children(self.file, group) if group else self.top(".*")
            for path in sorted(paths, key=lambda path: path != f"{group}/{kind}"):
                stated = attribute(self.file, path, "NX_class")
                if stated == f"NX{kind}" or (not stated and re.search(rf"/{kind}(_?\d+)?$", path)):
                    found.setdefault(find_item(self.file, path), path)
            self._classes[group, kind] = list(found.values())
        return self._classes[group, kind]

    def detectors(self, entry: str) -> list[str]:
        """Returns the paths of the detectors in an entry's instruments."""
        return [path for group in self.members(entry, "instrument") for path in self.members(group, "detector")]

    def applies(self) -> bool:
        return bool(self.members("", "entry"))

    def frames(self) -> list[str]:
        found = list(filter(None, map(self.entry_frames, self.members("", "entry"))))
        # An entry of results may hold a table or a summed image.
        return [path for path in found if getattr(find_dataset(self.file, path), "ndim", 3) > 2] or found

    def entry_frames(self, entry: str) -> str | None:
        """Returns the path of one entry's frames, or None if it has none."""
        default = attribute(self.file, entry, "default")
        for group in (f"{entry}/data", *([f"{entry}/{default}"] if default else ())):
            if has_frames(self.file, f"{group}/data"):
                return f"{group}/data"
            if children(self.file, group, _DATA_FILE):
                return f"{group}/%"
        stacks: dict[Any, str] = {}
        for group in (*self.members(entry, "data"), *self.detectors(entry)):
            path = f"{group}/{attribute(self.file, group, 'signal') or 'data'}"
            if is_image(data := find_dataset(self.file, path)) or (data is None and has_frames(self.file, path)):
                stacks.setdefault(data, path)
        if len(stacks) > 1:
            raise InputError(f"it holds several detectors; choose with --dataset from {', '.join(stacks.values())}")
        return next(iter(stacks.values()), None)

    def groups(self, location: str, found: list[str]) -> list[str]:
        return [name for name in found if re.fullmatch(_DATA_FILE, name)] or found

    def _entry(self, path: str) -> str:
        entries = self.members("", "entry") or [""]
        return next((entry for entry in entries if path.startswith(f"{entry}/")), entries[0])

    def _detector(self, path: str) -> list[str]:
        """Returns the groups that describe the detector of these frames, or none if it could be any of several."""
        detectors, data = self.detectors(self._entry(path)), find_dataset(self.file, path)
        held = {detector: find_dataset(self.file, f"{detector}/data") for detector in detectors}
        own = [name for name in detectors if path.startswith(f"{name}/") or (data is not None and held[name] == data)]
        if len(own := own or detectors) > 1:
            own = [name for name in own if not is_image(held[name]) or held[name] == data]
        if len(own) > 1 and data is not None:
            masks = {name: find_dataset(self.file, f"{name}/pixel_mask") for name in own}
            own = [name for name in own if is_image(masks[name]) and masks[name].shape[-2:] == data.shape[-2:]] or own
        if len(own) > 1:
            own = [name for name in own if name.rpartition("/")[2] in ("detector", *path.split("/"))]
        return [detector + group for detector in own[:1] for group in self.detector_groups]

    def _number(self, groups: list[str], name: str) -> float | None:
        return next((n for group in groups if (n := read_number(self.file, f"{group}/{name}")) is not None), None)

    def _channels(self, groups: list[str]) -> list[str]:
        return [path for group in groups[:1] for path in children(self.file, group, ".*_channel")]

    def frame_count(self, path: str) -> int:
        groups = self._detector(path)
        return int((self._number(groups, "nimages") or 0) * (self._number(groups, "ntrigger") or 1))

    def has_channels(self, path: str, data: Any) -> bool:
        """Tells whether the second of four axes runs over energy thresholds, and not over modules."""
        return bool(
            self._channels(self._detector(path))
            or f"{parent(path)}/channel" in self.file
            or (data.shape[1] <= _MOST_CHANNELS and (_is_dectris_data(data) or _has_thresholds(data)))
        )

    def axes(self, path: str, data: Any) -> Dims:
        if data.ndim == 4 and self.has_channels(path, data):
            self.notes.append(f"reading the first of {data.shape[1]} threshold channels")
            return "%", 0, "ss", "fs"
        return super().axes(path, data)

    def masks(self, path: str, axes: Dims) -> list[str]:
        groups = self._detector(path)
        number = next((axis for axis in axes if isinstance(axis, int)), 0)
        channels = sorted(self._channels(groups), key=lambda channel: "threshold" not in channel)
        if groups and getattr(names := find_dataset(self.file, f"{parent(path)}/channel"), "ndim", 0) == 1:
            channels = [f"{groups[0]}/{read_text(name)}_channel" for name in names[()]]
        return [mask for group in groups + channels[number : number + 1] for mask in children(self.file, group, _MASK)]

    @staticmethod
    def polarity(location: str, bytes_per_pixel: int) -> Polarity | None:
        return Polarity("zero", FAULT_BITS) if re.fullmatch(f"(/entry.*|(/[^/]+){{3,}})/{_MASK}", location) else None

    def _description(self, path: str) -> str:
        texts = (find_dataset(self.file, f"{group}/description") for group in self._detector(path))
        return " ".join(read_text(text[()]) for text in texts if text is not None)

    def valid_range(self, path: str, dtype: np.dtype[Any]) -> tuple[float, float]:
        groups, description = self._detector(path), self._description(path)
        low, high = stated_range(
            description if dtype.kind != "f" else "", *(self._number(groups, f"{end}_value") for end in _ENDS)
        )
        bits = int(positive(self._number(groups, "bit_depth_image")) or 0)
        specific = any(group.endswith("/detectorSpecific") and group in self.file for group in groups)
        dectris = counts_photons(description) or specific or _is_dectris_data(find_dataset(self.file, path))
        if dtype.kind in "iu" and bits in (8, 16, 32):
            high = min(high, unflagged(np.dtype(f"u{bits // 8}"))[1])
        return range_in_type((low, high), dtype, bool(bits or dectris))

    def completed(self, setup: Setup, path: str, shape: Shape) -> Setup:
        if any(attribute(self.file, group, IS_PLACEHOLDER) for group in self._detector(path)[:1]):
            return Setup(valid_range=setup.valid_range)
        modules = [name for group in self._detector(path)[:1] for name in self.members(group, "detector_module")]
        return with_description(with_modules(setup, self.file, modules, shape), self._description(path))

    def corrections(self, path: str) -> tuple[str, str] | None:
        return f"{parent(path)}/data_offset", f"{parent(path)}/data_scaling_factor"

    def sensor(self, path: str) -> tuple[str, float] | None:
        for group in self._detector(path)[:1]:
            material = find_dataset(self.file, f"{group}/sensor_material")
            thickness = read_setup(self.file, {f"{group}/sensor_thickness": ("distance", "m")}).distance
            if material is not None and thickness:
                return read_text(material[()]), thickness
        return None

    def places(self, path: str) -> Places:
        entry = self._entry(path)
        holders = *self.members(entry, "instrument"), *self.members(entry, "sample")
        beams = (beam for group in holders for beam in self.members(group, "beam"))
        fields = {
            "photon_energy": ("energy", "ev"),
            "detector_distance": ("distance", "m"),
            "distance": ("distance", "m"),
            "x_pixel_size": ("pixel_size", "m"),
            "y_pixel_size": ("pixel_height", "m"),
            "beam_center_y": ("beam_row", ""),
            "beam_center_x": ("beam_column", ""),
        }
        return {f"{beam}/incident_wavelength": ("wavelength", "angstrom") for beam in beams} | {
            f"{group}/{name}": meaning for group in self._detector(path) for name, meaning in fields.items()
        }


def _is_dectris_data(data: Any) -> bool:
    return "image_nr_low" in data.attrs or bool(re.search(r"_data_\d{6}\.h5$", data.file.filename))


def _has_thresholds(data: Any) -> bool:
    """Tells from the first frame whether the second axis runs over energy thresholds.

    A higher threshold counts some of a lower one's photons and no others, which is never true of two modules.
    """
    if data.dtype.kind == "u" and data.shape[0] and data.shape[1] > 1:
        with suppress(OSError):
            lower, upper = data[0, :2]
            return bool(np.all(upper <= lower) and np.any((upper > 0) & (upper < unflagged(data.dtype)[1])))
    return False
