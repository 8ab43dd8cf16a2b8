"""Model files: a NumPy `.npz` of plain arrays and a JSON header, which cannot run code."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpfast
from mpfast.errors import InputError, cause

MAX_BYTES = 256 << 20  # unpacked


@dataclass(frozen=True)
class ModelFormat:
    """One kind of model file, which this class writes and reads."""

    header_name: str
    version: int  # the one that is written; each later one only added to the earlier ones
    command: str  # that writes such files

    def write(self, path: Path, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> None:
        """Writes a model. A file that is already there is replaced only once the new one is complete."""
        if sum(np.asarray(array).nbytes for array in arrays.values()) > MAX_BYTES - (1 << 20):
            raise InputError(f"{path} would be past the limit of {MAX_BYTES >> 20} MB for a model")
        text = json.dumps({"format_version": self.version, "version": mpfast.__version__, **header})
        members: dict[str, Any] = {self.header_name: text, **arrays}
        with TemporaryDirectory(prefix=".training-", dir=path.parent) as folder:
            np.savez_compressed(draft := Path(folder, "model.npz"), **members)
            draft.replace(path)

    @contextmanager
    def reading(self, path: Path | str) -> Iterator[tuple[dict[str, Any], dict[str, NDArray[Any]]]]:
        """Gives the header and the arrays of a model file.

        Any error inside the `with` block is reported as the file's fault too, so the caller should build its model
        there.
        """
        try:
            with zipfile.ZipFile(path) as packed:
                if sum(member.file_size for member in packed.infolist()) > MAX_BYTES:
                    raise InputError(f"it is past the limit of {MAX_BYTES >> 20} MB for a model")
                for member in packed.infolist():
                    _check_member(packed, member)
            with np.load(path, allow_pickle=False) as file:
                header = json.loads(str(file[self.header_name]))
                if header["format_version"] not in range(1, self.version + 1):
                    raise InputError(
                        f"it has model format {header['format_version']}, but this mpfast reads up to {self.version}; "
                        "train it again"
                    )
                arrays = {name: file[name] for name in file.files if name != self.header_name}
            yield header, arrays
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror or error}") from error
        except Exception as error:  # zipfile, json and NumPy raise a dozen kinds between them
            why = cause(error)[:300]
            raise InputError(f"{path} is damaged, or is not a model from `{self.command}` ({why})") from error


def _check_member(packed: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Refuses an array that could take more memory than its size in the archive says.

    NumPy allocates whatever an array's header states, and zipfile limits the output of no compression but deflate.
    """
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{member.filename} has an unknown compression")
    with packed.open(member) as file:
        if np.lib.format.read_magic(file) != (1, 0):
            raise ValueError(f"{member.filename} has an unknown format")
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    if math.prod(max(abs(length), 1) for length in shape) * max(dtype.itemsize, 1) > member.file_size:
        raise ValueError(f"{member.filename} is too short for its shape {shape}")
