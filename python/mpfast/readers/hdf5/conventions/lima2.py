"""ESRF's Lima2, and the sparse form that it shares with pyFAI."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import Values
from mpfast.readers.detector_fields import FAULT_BITS
from mpfast.readers.hdf5.conventions.base import Polarity
from mpfast.readers.hdf5.conventions.nxmx import Nxmx
from mpfast.readers.hdf5.files import Files, find_item
from mpfast.readers.hdf5.metadata import write_metadata
from mpfast.readers.hdf5.setup import read_setup
from mpfast.readers.hdf5.shot_values import ShotTable
from mpfast.readers.hdf5.tree import attribute, children, has_frames, image_datasets, link_target, listing, numeric
from mpfast.readers.source import Events, FrameFile, Mask, Pixels, Setup, Shape, Stored, Wanted, check_frame_size, union


class Lima2(Nxmx):
    name = "Lima2"
    detector_groups = ("", "/detectorSpecific", "/detector_information")

    def applies(self) -> bool:
        return bool(self.top(r"entry_0\d{3}"))

    def detectors(self, entry: str) -> list[str]:
        groups = (path for group in self.members(entry, "instrument") for path in children(self.file, group))
        named = [group for group in groups if children(self.file, group, "data|detector_information")]
        return list(dict.fromkeys(super().detectors(entry) + named))

    def has_channels(self, path: str, data: Any) -> bool:
        return True

    def entry_frames(self, entry: str) -> str | None:
        path = f"{entry}/measurement/data"
        return link_target(self.file, path) if has_frames(self.file, path) else super().entry_frames(entry)


class Sparse(Lima2):
    """The convention for files that list only some of each frame's pixels. `SparseFile` reads them."""

    name = "pyFAI sparse"

    @cached_property
    def _groups(self) -> list[str]:
        found: dict[Any, str] = {}
        for entry in self.top("entry.*"):
            stated = (attribute(self.file, entry, name) for name in ("pyFAI_sparse_frames", "default"))
            named = (name if name.startswith("/") else f"{entry}/{name}" for name in stated if name)
            for group in (*named, *children(self.file, entry), *(f"{own}/data" for own in self.detectors(entry))):
                if numeric(self.file, f"{group}/frame_ptr") is not None:
                    found.setdefault(find_item(self.file, group), group)
        return list(found.values())

    def applies(self) -> bool:
        return bool(self._groups)

    def own_reader(self, path: Path, files: Files) -> FrameFile:
        group = self._groups[0]
        stored, valid_range = numeric(self.file, f"{group}/intensity"), Setup.valid_range
        if stored is None:
            raise UnreadableFrame(f"there is no dataset {group}/intensity")
        shape, bad = None, None
        for name in self.masks(f"{group}/mask", ()):
            bad = union(bad, Polarity("zero", FAULT_BITS).bad(self.file[name][()]))
        if f"{group}/mask" not in self.file:  # Lima2's own form, which has no background
            x, y = (self._number(self._detector(f"{group}/mask"), f"dimensions/{axis}") for axis in "xy")
            if (shape := (int(y), int(x)) if x and y else getattr(bad, "shape", None)) is None:
                raise InputError(f"it does not state the size of the frames whose pixels are listed in {group}")
            valid_range = self.valid_range(f"{group}/intensity", stored.dtype)
        setup = replace(read_setup(self.file, self.places(f"{group}/mask")), valid_range=valid_range)
        return SparseFile(path, self.file, group, files, setup, shape, bad)


class SparseFile(FrameFile):
    """Rebuilds frames from lists of pixels, on zeros or on a background that depends on the radius."""

    format = Sparse.name
    has_metadata = True

    def __init__(
        self, path: Path, file: Any, group: str, files: Files, setup: Setup, shape: Shape | None, bad: Mask | None
    ) -> None:
        super().__init__(path)
        self._file, self._group, self._files, self.setup = file, file[group], files, setup
        check_frame_size(*(shape or self._group["mask"].shape))
        self._radii = np.broadcast_to(0.0, shape) if shape else self._group["mask"][()]  # not finite where masked
        self._starts = self._group["frame_ptr"][()]
        self._lists = [files.array(file, f"{group}/{name}") for name in ("index", "intensity")]
        self.is_master = self._lists[0].is_virtual
        self._scale = self._group["normalization"][()] if "normalization" in self._group else 1
        self.events, self.static_mask = Events.stack(len(self._starts) - 1), ~np.isfinite(self._radii)
        if bad is not None and bad.shape == self._radii.shape:
            self.static_mask |= bad
        self.shapes, self.dtype = {"": self._radii.shape}, self._lists[1].dtype
        if "background_avg" in self._group:
            self.notes.append(f"frames are rebuilt from the sparse {group}; their background is not the measured one")
        images = (name for name in image_datasets(file, 8) if "pixel_mask" not in name)
        if others := [name for name in images if file[name].parent != self._group]:
            self.notes.append(f"not read: {listing(others)}")

    def write_metadata(self, event: int, group: Any) -> None:
        write_metadata(self._file, group, {self._group[name].id for name in ("index", "intensity")}, {len(self.events)})

    def datasets(self) -> set[Stored]:
        return {own.stored for own in self._lists}

    def covered(self) -> set[Stored]:
        return {dataset for own in self._lists for dataset in own.covered()}

    def linked_files(self) -> set[Path]:
        return {path for own in self._lists for path in own.files()} - {self.path.resolve()}

    def read(self, event: int) -> tuple[Pixels, Mask | None]:
        group, (start, stop) = self._group, map(int, self._starts[event : event + 2])
        if not start <= stop <= min(own.shape[0] for own in self._lists):
            raise UnreadableFrame("the sparse frame's pixels were never written")
        level = np.zeros(self._radii.shape)
        if "background_avg" in group:
            level = np.interp(self._radii, group["radius"][()], group["background_avg"][event]) * self._scale
        level = np.nan_to_num(level, posinf=0, neginf=0)
        pixels = (level if self.dtype.kind == "f" else np.trunc(level + np.copysign(0.5, level))).astype(self.dtype)
        if stop > start:
            index, intensity = (own.read((range(start, stop),)).values for own in self._lists)
            pixels.flat[index] = intensity
        return pixels, None

    @cached_property
    def _values(self) -> ShotTable:
        lists = {f"{self._group.name}/{name}" for name in ("index", "intensity", "radius")}
        return ShotTable(self._file, "", (len(self.events),), self._radii.shape, self._files, skip=lists)

    def shot_values(self, event: int, wanted: Wanted = None) -> Values:
        return super().shot_values(event) | self._values.row((event,), wanted)
