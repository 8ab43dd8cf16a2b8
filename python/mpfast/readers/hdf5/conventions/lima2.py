"""ESRF's Lima2, and the sparse form that it shares with pyFAI."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mpfast.errors import UnreadableFrame
from mpfast.frame import Values
from mpfast.readers.hdf5.conventions.nxmx import Nxmx
from mpfast.readers.hdf5.files import Files, find_item
from mpfast.readers.hdf5.setup import read_setup
from mpfast.readers.hdf5.shot_values import ShotTable
from mpfast.readers.hdf5.tree import attribute, children, has_frames, image_datasets, link_target, listing, numeric
from mpfast.readers.source import Events, FrameFile, Mask, Pixels, Setup, Wanted, check_frame_size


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
    name = "pyFAI sparse"

    @cached_property
    def _groups(self) -> list[str]:
        found: dict[Any, str] = {}
        for entry in self.top("entry.*"):
            stated = (attribute(self.file, entry, name) for name in ("pyFAI_sparse_frames", "default"))
            named = (name if name.startswith("/") else f"{entry}/{name}" for name in stated if name)
            for group in (*named, *children(self.file, entry)):
                if numeric(self.file, f"{group}/frame_ptr") is not None:
                    found.setdefault(find_item(self.file, group), group)
        return list(found.values())

    def applies(self) -> bool:
        return bool(self._groups)

    def own_reader(self, path: Path) -> FrameFile:
        group = self._groups[0]
        return SparseFile(path, self.file, group, read_setup(self.file, self.places(f"{group}/mask")))


class SparseFile(FrameFile):
    """Each frame is its background by radius, with the pixels that stand out of it."""

    format = Sparse.name

    def __init__(self, path: Path, file: Any, group: str, setup: Setup) -> None:
        super().__init__(path)
        self._file, self._group, self.setup = file, file[group], setup
        check_frame_size(*self._group["mask"].shape)
        self._radii = self._group["mask"][()]  # not finite where a pixel is masked
        self._starts = self._group["frame_ptr"][()]
        self._scale = self._group["normalization"][()] if "normalization" in self._group else 1
        self.events, self.static_mask = Events.stack(len(self._starts) - 1), ~np.isfinite(self._radii)
        self.shapes, self.dtype = {"": self._radii.shape}, self._group["intensity"].dtype.newbyteorder("=")
        self.notes.append(f"frames are rebuilt from the sparse {group}; their background is not the measured one")
        if others := [name for name in image_datasets(file, 8) if file[name].parent != self._group]:
            self.notes.append(f"not read: {listing(others)}")

    def read(self, event: int) -> tuple[Pixels, Mask | None]:
        group, (start, stop) = self._group, self._starts[event : event + 2]
        if not start <= stop <= min(len(group["index"]), len(group["intensity"])):
            raise UnreadableFrame("the sparse frame's pixels were never written")
        level = np.zeros(self._radii.shape)
        if "background_avg" in group:
            level = np.interp(self._radii, group["radius"][()], group["background_avg"][event]) * self._scale
        level = np.nan_to_num(level, posinf=0, neginf=0)
        pixels = (level if self.dtype.kind == "f" else np.trunc(level + np.copysign(0.5, level))).astype(self.dtype)
        pixels.flat[group["index"][start:stop]] = group["intensity"][start:stop]
        return pixels, None

    @cached_property
    def _values(self) -> ShotTable:
        lists = {f"{self._group.name}/{name}" for name in ("index", "intensity", "radius")}
        return ShotTable(self._file, "", (len(self.events),), self._radii.shape, Files(), skip=lists)

    def shot_values(self, event: int, wanted: Wanted = None) -> Values:
        return super().shot_values(event) | self._values.row((event,), wanted)
