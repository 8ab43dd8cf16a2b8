"""Reads the name that an input file gives to its sample."""

from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np

# Where NeXus and CXI put it.
NAME_PATHS = "/entry/sample/name", "/entry_1/sample_1/name", "/entry_1/sample_1/description"
PLACEHOLDERS = "", "sample", "unknown", "none", "n/a"
LONGEST_NAME = 200


def stated_sample(path: Path | str) -> str | None:
    """Returns the sample's name if this is an HDF5 file that states one."""
    # Given an open file, HDF5 takes no lock, which could get in the way of a program that is still writing.
    with suppress(OSError, KeyError, ValueError, TypeError, RuntimeError):
        if Path(path).is_file():
            with Path(path).open("rb") as stream, h5py.File(stream) as file:
                for stored in map(file.get, NAME_PATHS):
                    is_text = isinstance(stored, h5py.Dataset) and h5py.check_string_dtype(stored.dtype)
                    if is_text and stored.size:
                        name = np.bytes_(stored[(0,) * stored.ndim]).decode(errors="backslashreplace").strip()
                        if name.lower() not in PLACEHOLDERS:
                            return name[:LONGEST_NAME]
    return None
