"""Copies what the inputs hold beside their frames into a file of saved frames."""

import os
from collections.abc import Callable, Mapping

import h5py

from mpfast.errors import UnreadableFrame
from mpfast.frame import Frame
from mpfast.readers.hdf5.copying import copy_attributes
from mpfast.readers.hdf5.tree import SAVED_METADATA


class SavedMetadata:
    """Gives a numbered group to each input file or series that has a saved frame."""

    def __init__(self, file: h5py.File) -> None:
        self._file, self._numbers = file, dict[str, int]()

    def number_of(self, name: str, read: Callable[[], Frame]) -> int:
        """Returns the number of an input's group. If it is new, it is filled in through the frame that `read` gives."""
        if name not in self._numbers:
            group = self._file.create_group(f"{SAVED_METADATA}/{len(self._numbers)}")
            self._numbers[name] = len(self._numbers)
            try:
                write = read().metadata
            except UnreadableFrame as error:
                raise OSError(f"{name} could not be read again to save its metadata: {error}") from error
            if write:
                write(group)
            group.attrs["mpfast_input"] = os.fsencode(name).decode(errors="backslashreplace")
        return self._numbers[name]

    def lend_attributes(self, places: Mapping[str, str]) -> None:
        """Gives each per-shot value its units and the like. `places` has its path in the input, by its path here."""
        first = self._file.get(f"{SAVED_METADATA}/0")
        for place, path in places.items() if first else ():
            if isinstance(original := first.get(path.lstrip("/")), h5py.Dataset):
                copy_attributes(original.id, self._file[place].id)
