"""NXmx's corrections of stored pixels: corrected = (stored + data_offset) * data_scaling_factor."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError, UnreadableFrame
from mpfast.readers.hdf5.files import Files, broken_link
from mpfast.readers.hdf5.tree import numeric
from mpfast.readers.source import Pixels, Shape


class _Term:
    """An offset or a factor. It has one number for all, or one for each pixel, each frame, or each of both."""

    def __init__(self, file: Any, files: Files, name: str, frame: Shape, frames: int, neutral: float) -> None:
        self._array, self.constant = None, np.array(neutral, np.float64)
        if (dataset := numeric(file, name)) is None:
            if cause := broken_link(file, name):
                raise UnreadableFrame(f"the frames cannot be corrected: {cause}")
            return
        size, array = math.prod(frame), files.array(file, name)
        if dataset.size == 1:
            self.constant = np.array(dataset[()], np.float64).reshape(())
        elif dataset.size == size and dataset.shape[-1] == frame[-1]:
            self.constant = array.read(tuple(map(range, array.shape))).values.reshape(-1, frame[-1])
        elif len(dataset) == frames and dataset.size // frames in (1, size):
            self._array = array
        else:
            raise InputError(f"{name} has shape {dataset.shape}, which does not fit {frames} frames of shape {frame}")

    @property
    def is_one_number(self) -> bool:
        return self._array is None and not self.constant.ndim

    def of(self, event: int, slab: Shape) -> NDArray[Any]:
        if self._array is None:
            return self.constant
        values = self._array.read((range(event, event + 1), *map(range, self._array.shape[1:]))).values
        return values.reshape(slab if values.size > 1 else ())


class PixelCorrection:
    """Corrects a stack of `frames`, each of the shape `frame`. `names` are the paths of the offset and the factor."""

    def __init__(self, file: Any, files: Files, names: tuple[str, str], frame: Shape, frames: int) -> None:
        self._offset, self._factor = (
            _Term(file, files, name, frame, frames, neutral) for name, neutral in zip(names, (0, 1), strict=True)
        )

    @property
    def only_changes_units(self) -> bool:
        """Whether the stored pixels will do, since the search learns their offset and gain."""
        return self._offset.is_one_number and self._factor.is_one_number and bool(self._factor.constant > 0)

    def applied(self, stored: Pixels, event: int, valid_range: tuple[float, float]) -> NDArray[np.float32]:
        """Returns the corrected slab, with NaN where the stored value is a flag."""
        offset, factor = (term.of(event, stored.shape) for term in (self._offset, self._factor))
        with np.errstate(over="ignore", invalid="ignore"):
            corrected: NDArray[np.float32] = (np.add(stored, offset, dtype=np.float64) * factor).astype(np.float32)
        corrected[(stored < valid_range[0]) | (stored > valid_range[1]) | (factor == 0)] = np.nan
        return corrected
