"""The last resort, for a file of no known convention."""

import re

from mpfast.errors import InputError, UnreadableFrame
from mpfast.readers.geometry.crystfel import Dims
from mpfast.readers.hdf5.conventions.base import Convention, Places
from mpfast.readers.hdf5.files import broken_link
from mpfast.readers.hdf5.tree import SMALLEST_IMAGE, has_frames, image_datasets, offer, parent

_NOT_FRAMES = re.compile(r"mask|flat_?field|dark|pedestal|gain|peak|pixel_?map|powder|daq_rec|/meta/", re.IGNORECASE)


class Guess(Convention):
    """Takes the frames from CrystFEL's default path, or else from the only dataset that looks like frames."""

    name = "HDF5"

    def applies(self) -> bool:
        return True

    def frames(self) -> list[str]:
        path, why = "/data/data", "CrystFEL's default"
        if not has_frames(self.file, path):
            path, why = self._only_images(), "the only dataset that looks like them"
        self.notes.append(f"no known convention locates the frames: assuming {path}, {why}")
        return [path]

    def _only_images(self) -> str:
        images = image_datasets(self.file, SMALLEST_IMAGE)
        found = [name for name in images if not _NOT_FRAMES.search(name)]
        names = [name for name in found if len(images[name]) > 2] or found
        if len(names) > 1:
            raise InputError(f"several datasets could be the frames; {offer(self.file)}")
        if not names:
            dangling = next(filter(None, (broken_link(self.file, name) for name in self.file)), None)
            raise UnreadableFrame(dangling or f"found no frames; {offer(self.file)}")
        return names[0]

    def masks(self, path: str, axes: Dims) -> list[str]:
        return [f"{parent(path)}/{name}" for name in ("mask", "pixel_mask", "meta/pixel_mask")]

    def places(self, path: str) -> Places:
        return {f"{parent(path)}/{name}": ("", "") for name in ("pulse_id", "trainId", "pulseId", "cellId")}
