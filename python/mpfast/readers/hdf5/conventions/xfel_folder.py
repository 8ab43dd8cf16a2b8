"""Reads the frames of a calibrated European XFEL run, and puts them together from its modules by train and pulse."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import UnreadableFrame, cause
from mpfast.frame import Values
from mpfast.readers.hdf5.conventions.xfel import xfel_setup
from mpfast.readers.hdf5.conventions.xfel_index import ModuleFile, RunIndex
from mpfast.readers.hdf5.dropped import find_dropped
from mpfast.readers.hdf5.files import ONLY_FILL, Array, Files, find_dataset, open_file
from mpfast.readers.hdf5.metadata import write_metadata
from mpfast.readers.hdf5.shot_values import ShotTable
from mpfast.readers.hdf5.tree import parent
from mpfast.readers.source import ID_PATHS, Events, FrameFile, Mask, Pixels, Wanted
from mpfast.readers.storage import StoredBox

Place = tuple[ModuleFile, tuple[int, ...]]  # a module's file, and the index of a frame in it


class XfelFolder(FrameFile):
    """A run folder, read as if it were one file. A module that lacks a frame is invalid in that frame."""

    format = "European XFEL run"
    has_metadata = True
    without_masks = "the run's own masks apply"

    def __init__(self, path: Path, index: RunIndex, files: Files) -> None:
        super().__init__(path)
        self._index, self._files = index, files
        self.events = Events.stack(len(index.pulses))
        self._shape = len(index.modules), *index.parts[0].shape[-2:]
        self.shapes, self.setup = {"": self._shape}, xfel_setup(self._shape)
        dtype = np.result_type(*{part.dtype for part in index.parts})
        self.dtype = np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype
        self._held: dict[int, tuple[ModuleFile, dict[str, Array]]] = {}  # one open file for each module
        self._train: tuple[int, dict[int, list[Place]]] | None = None
        self._values: tuple[ModuleFile, ShotTable] | None = None
        self._gain_paths: dict[ModuleFile, str | None] = {}
        present = {part.module for part in index.parts}
        absent = [module not in present for module in index.modules]
        if any(absent):
            self.static_mask = np.repeat(absent, self._shape[1])[:, None].repeat(self._shape[2], axis=1)
        self._describe(present)

    def read(self, event: int) -> tuple[Pixels, Mask | None]:
        train, pulse, _ = self._index.ids(event)
        places = self._places(train)[pulse]
        slots = [self._index.modules.index(part.module) for part, _ in places]
        if len(set(slots)) < len(slots):
            raise UnreadableFrame(f"a module has several frames for train {train}, pulse {pulse}")
        pixels, invalid = (self._files.buffers.empty(self._shape, dtype) for dtype in (self.dtype, bool))
        for slot in set(range(len(pixels))).difference(slots):
            pixels[slot], invalid[slot] = np.nan if self.dtype.kind == "f" else 0, True
        doubts = [
            self._read_module(*place, pixels[slot], invalid[slot]) for place, slot in zip(places, slots, strict=True)
        ]
        if all(doubts):
            raise UnreadableFrame(ONLY_FILL)
        return pixels.reshape(-1, self._shape[2]), invalid.reshape(-1, self._shape[2])

    def storage(self, event: int) -> Iterator[StoredBox]:
        train, pulse, _ = self._index.ids(event)
        for part, at in self._places(train)[pulse]:
            box = *(range(i, i + 1) for i in at), *map(range, self._shape[1:])
            yield from self._array(part, part.data).storage(box)
            for name in filter(None, (part.mask, self._gain_stages(part))):
                yield from (own._replace(is_pixels=False) for own in self._array(part, name).storage(box))

    def _gain_stages(self, part: ModuleFile) -> str | None:
        """Returns the path of the images that give each pixel's gain stage, if the module's file has them."""
        if part not in self._gain_paths:
            name = f"{parent(part.data)}/gain"
            is_there = getattr(find_dataset(open_file(part.path), name), "shape", None) == part.shape
            self._gain_paths[part] = name if is_there else None
        return self._gain_paths[part]

    def dropped_events(self) -> NDArray[np.bool_]:
        return find_dropped(len(self.events), self.storage)

    def write_metadata(self, event: int, group: Any) -> None:
        for path in self._index.files:
            if path not in self._index.damaged:
                file, own = open_file(path), [part for part in self._index.parts if part.path == path]
                frames = {file[part.data].id for part in own}
                write_metadata(file, group.create_group(path.name), frames, {part.shape[0] for part in own})

    def beam_values(self, event: int) -> dict[str, float]:
        return dict(zip(ID_PATHS, self._index.ids(event), strict=True))

    def shot_values(self, event: int, wanted: Wanted = None) -> Values:
        """Returns the frame's ids, and the values that are stored beside it by the first module that has it.

        Their paths do not name the module, so they are the same for all frames.
        """
        values, (train, pulse, _) = super().shot_values(event), self._index.ids(event)
        if wanted is not None and values.keys() >= set(wanted):
            return values
        with suppress(Exception):  # a damaged value must not cost the frame
            part, at = self._places(train)[pulse][0]
            if self._values is None or self._values[0] is not part:
                group, shots = parent(part.data), part.shape[:1]
                name = f"/INSTRUMENT/{self._index.detector}/{group.rpartition('/')[2]}"
                self._values = part, ShotTable(open_file(part.path), group, shots, part.shape, self._files, name)
            values |= self._values[1].row(at[:1], wanted)
        return values

    def _read_module(self, part: ModuleFile, at: tuple[int, ...], pixels: Pixels, invalid: Mask) -> bool:
        """Fills in one module, and says whether it may never have been written."""
        box = *(range(i, i + 1) for i in at), *map(range, pixels.shape)
        try:
            _, holes, doubtful = self._array(part, part.data).read(box, out=pixels)
            mask = self._array(part, part.mask).read_mask(box).reshape(pixels.shape) if part.mask else 0
        except Exception as error:  # a damaged file can make a decoder raise anything
            raise UnreadableFrame(f"{part.path.name}: {cause(error)}") from error
        np.not_equal(mask, 0, out=invalid)
        if holes is not None:
            invalid |= holes.reshape(pixels.shape)
        return doubtful

    def _places(self, train: int) -> dict[int, list[Place]]:
        """Returns where the modules store each pulse of the train."""
        if self._train is None or self._train[0] != train:
            places: dict[int, list[Place]] = defaultdict(list)
            for part, rows in self._index.stretches_of(train):
                if part.pulses:
                    array = self._array(part, part.pulses)
                    pulses = array.read((rows, *map(range, array.shape[1:])), sparse=True).values
                    for row, pulse in zip(rows, pulses.ravel().astype(np.int64).tolist(), strict=True):
                        places[pulse].append((part, (row,)))
                else:
                    for row, pulse in np.ndindex(len(rows), part.burst):
                        places[pulse].append((part, (rows[row], pulse)))
            self._train = train, places
        return self._train[1]

    def _array(self, part: ModuleFile, name: str) -> Array:
        held = self._held.get(part.module)
        if held is None or held[0] is not part:
            held = self._held[part.module] = part, {}
        if name not in held[1]:
            held[1][name] = self._files.array(part.path, name)
        return held[1][name]

    def _describe(self, present: set[int]) -> None:
        """Adds notes on the detector that is read, and on any missing modules, images and masks."""
        index, modules = self._index, self._index.modules
        self.notes.append(f"frames are read from {index.detector}, modules {modules[0]} to {modules[-1]}")
        self.notes.append("CrystFEL cannot read a run folder, so hits.lst leaves its frames out: use --save-hits")
        if absent := [str(module) for module in modules if module not in present]:
            self.notes.append(f"these modules of {self.path} have no frames and are ignored: {', '.join(absent)}")
        bursts = np.array([part.burst for part in index.parts])
        stored, whole = int(index.stretches[:, 3] @ bursts[index.stretches[:, 1]]), len(present) * len(self.events)
        if stored < whole:
            self.notes.append(f"{whole - stored:,} of {whole:,} module images in {self.path} are missing and ignored")
        if bare := next((part for part in index.parts if not part.mask), None):
            self.notes.append(f"{bare.path} holds no mask")
