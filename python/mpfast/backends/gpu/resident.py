"""Arrays that are on a GPU already."""

import sys
from typing import Any

from numpy.typing import NDArray

from mpfast.backends.interface import Exposure, RemotePixels


def is_resident(array: Any) -> bool:
    """Tells whether this is a CuPy array, without importing CuPy."""
    cupy = sys.modules.get("cupy")  # whoever has such an array has imported it
    return cupy is not None and isinstance(array, cupy.ndarray)


def to_host(array: Any) -> NDArray[Any]:
    return array.get()  # type: ignore[no-any-return]


class ResidentPixels(RemotePixels):
    """A frame's pixels in a CuPy array. They are copied to the host only when they are asked for."""

    may_be_overwritten = False

    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, rows: slice) -> "ResidentPixels":
        return ResidentPixels(self.array[rows])

    def take(self, places: NDArray[Any]) -> NDArray[Any]:
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(self.array.device.id):
            return to_host(self.array.take(cupy.asarray(places)))

    def copy_to_host(self) -> NDArray[Any]:
        return to_host(self.array)


def array_of(frame: Exposure) -> Any:
    """Returns a frame's pixels as a CuPy array if they are on a GPU, and otherwise as a NumPy array."""
    return frame.stored.array if isinstance(frame.stored, ResidentPixels) else frame.pixels
