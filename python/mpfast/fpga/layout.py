"""How frames lie in a card's memory."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.interface import Conversion, Patches, Plane, Thumbnail, thumbnail_shape
from mpfast.fpga.interface import MAPS, PATCH, SCAN_LANES, Kernel, KeypointKernel, MedianKernel

Bytes = NDArray[np.uint8]


def pixel_type(kernel: Kernel) -> np.dtype[Any]:
    return np.dtype(f"<u{kernel.bits // 8}")


def stripe_bytes(kernel: KeypointKernel, shape: tuple[int, ...]) -> int:
    """Returns the bytes that one frame takes in each stripe."""
    return shape[0] * -(-shape[1] // kernel.word_pixels) * kernel.ports[0].bits // 8


def pack_frame(kernel: KeypointKernel, frame: NDArray[Any], stripes: Sequence[Bytes], index: int = 0) -> None:
    """Writes frame number `index` of a batch, or the background. The kernel ignores the padding."""
    words = _words(frame.astype(pixel_type(kernel), copy=False), kernel.word_pixels, kernel.ports[0].bits)
    size = stripe_bytes(kernel, frame.shape)
    for number, stripe in enumerate(stripes):
        stripe[index * size : (index + 1) * size].view(words.dtype)[:] = words[number :: kernel.stripes]


def maps(conversion: Conversion) -> dict[str, Plane]:
    """Returns a conversion's pedestal and factor planes, by argument. Each is packed as a frame is."""
    return dict(zip(MAPS, [*conversion.pedestals, *conversion.factors], strict=True))


@lru_cache
def thumbnail_type(shape: tuple[int, ...]) -> np.dtype[np.void]:
    """Returns the record in which a kernel writes a thumbnail. Its rows are padded as the frame's are."""
    cells = thumbnail_shape((shape[0], shape[1] + -shape[1] % SCAN_LANES))
    return np.dtype([("cells", "<u2", cells), ("step_logarithms", "<u8"), ("steps", "<u8")])


def unpack_thumbnails(buffer: Bytes, shape: tuple[int, ...], frames: int) -> list[Thumbnail]:
    """Copies the thumbnails of so many `frames` out of a buffer, without their padding."""
    packed = np.frombuffer(buffer, thumbnail_type(shape), frames)
    cells = packed["cells"][..., : thumbnail_shape(shape)[1]].copy()
    return list(map(Thumbnail, cells, packed["step_logarithms"].tolist(), packed["steps"].tolist()))


def unpack_patches(buffer: Bytes, counts: Sequence[int]) -> list[Patches]:
    """Copies each frame's patches out of a buffer. `counts` holds the number of records of each frame."""
    patches = np.frombuffer(buffer, PATCH, sum(counts)).copy()
    return [patches[start:end] for start, end in pairwise(accumulate(counts, initial=0))]


def median_words(kernel: MedianKernel, pixels: int) -> int:
    """Returns how many words a frame of so many pixels takes in the median kernel."""
    return -(-pixels // kernel.lanes)


def pack_stack(kernel: MedianKernel, frames: Sequence[NDArray[Any]], out: Bytes) -> None:
    """Writes a median's frames into `out`, interleaved: a word from each frame in turn."""
    for number, frame in enumerate(frames):
        words = _words(frame.astype(pixel_type(kernel), copy=False).reshape(1, -1), kernel.lanes, kernel.ports[0].bits)
        out[: len(frames) * words.nbytes].view(words.dtype)[number :: len(frames)] = words


def _words(rows: NDArray[Any], multiple: int, bits: int) -> NDArray[np.void]:
    padding = -rows.shape[1] % multiple
    padded = np.pad(rows, ((0, 0), (0, padding))) if padding else np.ascontiguousarray(rows)
    return padded.reshape(-1).view(f"V{bits // 8}")
