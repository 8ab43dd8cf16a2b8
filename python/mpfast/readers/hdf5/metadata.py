"""Copies all that an HDF5 file holds beside its frames into a file of saved frames."""

from collections.abc import Container
from contextlib import suppress
from typing import Any

import h5py
from h5py import h5o

from mpfast.errors import UnreadableFrame
from mpfast.readers.hdf5.copying import (
    TreeCopier,
    byte_count,
    copy_stored,
    create_empty,
    has_references,
    holds_numbers,
    is_filtered,
)
from mpfast.readers.hdf5.files import Array, Files, is_virtual
from mpfast.readers.hdf5.tree import is_image
from mpfast.readers.source import Shape

LONGEST_ROW = 256  # bytes of a per-shot value that is copied for every shot; longer ones are saved with their frames
LEAST_IMAGE = 32  # pixels along each side
LEAST_COMPRESSED = 1 << 16  # bytes
MOST_MODULES = 64  # a longer stack of images is no set of maps, but frames
MOST_BYTES = 1 << 30  # of one dataset


def write_metadata(
    file: Any, group: Any, frames: Container[Any], shots: Container[int], skipped: Container[str] = ()
) -> None:
    """Copies a file's tree into `group`, with its frames and other bulky datasets left empty.

    `frames` are the low-level datasets of frames, and `shots` the lengths that a per-shot dataset may have. The
    `skipped` paths are left out.
    """
    copier = _MetadataCopier(group, frames, shots, skipped)
    copier.copy_group(h5o.open(file.id, b"/"), group.id, copier.root)


class _MetadataCopier(TreeCopier):
    """Copies metadata. It replaces links by what they lead to, since other files may be deleted."""

    def __init__(self, group: Any, frames: Container[Any], shots: Container[int], skipped: Container[str]) -> None:
        super().__init__(group.id)
        self.root, self._frames, self._shots, self._skipped = group.name.encode(), frames, shots, skipped

    def copy_object(self, item: Any, group: Any, name: bytes, path: bytes) -> None:
        if path.removeprefix(self.root).decode(errors="surrogateescape") not in self._skipped:
            with suppress(KeyError, TypeError, ValueError):  # a damaged value must not cost the frames
                super().copy_object(item, group, name, path)

    def copy_link(self, source: Any, target: Any, name: bytes, path: bytes, is_external: bool) -> None:
        try:
            item = h5o.open(source, name)
        except (KeyError, OSError, RuntimeError):  # it leads nowhere
            return
        self.copy_object(item, target, name, path)

    def copy_dataset(self, dataset: Any, group: Any, name: bytes) -> None:
        if dataset in self._frames or has_references(dataset) or self._is_bulk(dataset, dataset.shape or ()):
            create_empty(dataset, group, name)
        elif holds_numbers(dataset) and (is_virtual(dataset) or not is_filtered(dataset)) and byte_count(dataset):
            self._copy_numbers(dataset, group, name)
        else:
            copy_stored(dataset, group, name)

    def _is_bulk(self, dataset: Any, shape: Shape) -> bool:
        """Tells whether it is a stack of images, or has a long row for each shot."""
        if byte_count(dataset) > MOST_BYTES:
            return True
        if len(shape) < 2 or shape[0] not in self._shots:
            return len(shape) > 2 and shape[0] > MOST_MODULES and is_image(dataset, LEAST_IMAGE)
        is_one_image = len(shape) == 2 and is_image(dataset, LEAST_IMAGE) and shape[1] < 2 * shape[0] < 4 * shape[1]
        return not is_one_image and byte_count(dataset) > LONGEST_ROW * shape[0]

    def _copy_numbers(self, dataset: Any, group: Any, name: bytes) -> None:
        if not is_virtual(dataset) and byte_count(dataset) < LEAST_COMPRESSED:
            copy_stored(dataset, group, name)
            return
        try:
            values = Array(h5py.Dataset(dataset), Files()).read_mask()
        except (OSError, UnreadableFrame):
            create_empty(dataset, group, name)
            return
        h5py.Group(group).create_dataset(name, data=values, compression=1, shuffle=True)
