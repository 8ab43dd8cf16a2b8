"""Frames from image files (CBF, TIFF, EDF, SMV, MarCCD and the rest of fabio's formats) and from .npy arrays."""

import bz2
import gzip
import io
import logging
import math
import re
import shutil
import tempfile
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import Values
from mpfast.readers.cbf import MAGIC, read_cbf, without_pixels
from mpfast.readers.detector_fields import with_pixel_height
from mpfast.readers.reading_lock import decoding
from mpfast.readers.source import HEADER_TEXT, Events, FrameFile, Mask, Pixels, Setup, Shape, Wanted, as_slab, positive
from mpfast.support.frame_buffers import FrameBuffers

_DECOMPRESS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
MAX_UNPACKED_BYTES = 1 << 30
_READS_PER_OPENING = 32  # fabio keeps every frame that it has read from an open file

# fabio logs what it then raises, and that is reported with the frame.
logging.getLogger("fabio").setLevel(logging.CRITICAL)


class ArrayFile(FrameFile):
    """A .npy file of shape (y, x), (frame, y, x) or (frame, module, y, x)."""

    format = "NumPy"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        array = self._map()
        if not 2 <= array.ndim <= 4 or array.dtype.kind not in "biuf":
            raise UnreadableFrame(f"an array of {array.dtype} with shape {array.shape} is not frames")
        self._stacked = array.ndim > 2
        self.events = Events.stack(len(array)) if self._stacked else Events()
        self.shapes, self.dtype = {"": array.shape[self._stacked :]}, array.dtype.newbyteorder("=")

    def _map(self) -> Pixels:
        return np.lib.format.open_memmap(self.path, mode="r")

    def read(self, event: int) -> tuple[Pixels, Mask | None]:
        array = self._map()  # a mapping that was kept would keep every page read through it
        with decoding():
            return as_slab(np.array(array[event] if self._stacked else array, order="C")), None


class ImageFile(FrameFile):
    """A file in one of the image formats. It usually holds one frame, which is decoded as the file is opened."""

    def __init__(self, path: Path, buffers: FrameBuffers | None = None) -> None:
        super().__init__(path)
        with decoding():
            content = _unpacked(path) if path.suffix.lower() in _DECOMPRESS else None
        with path.open("rb") as file:
            is_cbf = (content or file.read(len(MAGIC))).startswith(MAGIC)
        if is_cbf:
            self.format = "CBF"
            with decoding():
                self._first, header, tables = read_cbf(
                    content := content or path.read_bytes(), buffers or FrameBuffers()
                )
            self._header = without_pixels(content).replace(b"\0", b"")
        else:
            self._plain, self._reads, tables = path, 0, Setup()
            if content is not None:  # several of fabio's readers need a real file, and its ending
                self._plain = Path(tempfile.mkdtemp(prefix="mpfast-"), path.stem)
                remove = weakref.finalize(self, shutil.rmtree, self._plain.parent, ignore_errors=True)
                self._plain.write_bytes(content)
            self._image = self._open()
            self.format = type(self._image).__name__.removesuffix("Image")
            self._first = _pixels(self._image)
            header = _header_text(self._image)
            self._header = header.encode(errors="replace")
            if self._image.nframes > 1:
                self.events = Events.stack(self._image.nframes)
            elif content is not None:
                remove()
        if self._first.dtype.kind not in "biuf":
            raise InputError(f"the image holds {self._first.dtype} values, not pixel counts")
        self.shapes, self.dtype = {"": self._first.shape}, self._first.dtype.newbyteorder("=")
        # Photon counters mark gaps with -1 and bad pixels with -2, and converted files may have lost their header.
        counts = self.dtype.kind == "i" and (
            re.search("pilatus|eiger", header, re.IGNORECASE) or ("BYTE_OFFSET" in header and self._first.min() >= -2)
        )
        self.setup = _read_header(header, (0 if counts else -math.inf, math.inf))
        if tables.panels or not self.setup.pixel_size:
            stated = {name: value for name, value in vars(tables).items() if value != getattr(Setup(), name)}
            if tables.panels:  # their depths count from this, so the header's cannot stand in for it
                stated["distance"] = tables.distance
            self.setup = replace(self.setup, **stated)
        if beam := _smv_beam(header, self.setup.pixel_size, self._first.shape):
            self.setup = replace(self.setup, beam=beam)
            self.notes.append("beamlines differ in what SMV's beam centre means; --beam-centre or --geom replaces it")
        if not self.setup.panels and (_find(header, r"Detector_2theta +(#)") or _find(header, r"^TWOTHETA=(#)")):
            self.setup = replace(self.setup, beam=None)
            self.notes.append("the detector is swung out, and the header does not say about which axis; give --geom")
        self._dummy = _find(header, r"^Dummy=(#)")

    def _open(self) -> Any:
        import fabio

        try:
            return fabio.open(str(self._plain))
        except Exception as error:  # fabio's readers raise every kind, often with no hint of the format
            raise UnreadableFrame(
                f"it is damaged, or not HDF5, .npy, a .lst list or a known image ({error})"
            ) from error

    def read(self, event: int) -> tuple[Pixels, Mask | None]:
        pixels = self._first
        if event:
            self._reads += 1
            if self._reads % _READS_PER_OPENING == 0:
                self._image = self._open()
            pixels = _pixels(self._image.getframe(event))
        if pixels.shape != self._first.shape:
            raise UnreadableFrame(f"the frame has shape {pixels.shape}, unlike the file's first")
        slab = as_slab(pixels)
        return slab, slab == self._dummy if self._dummy else None

    def shot_values(self, event: int, wanted: Wanted = None) -> Values:
        values = super().shot_values(event)
        if wanted is None or HEADER_TEXT in wanted:
            own = _header_text(self._image.getframe(event)).encode(errors="replace") if event else self._header
            values[HEADER_TEXT] = own
        return values


def _header_text(image: Any) -> str:
    return "\n".join(f"{key}={value}" for key, value in image.header.items()).replace("\0", "")


def header_of(path: Path) -> bytes | None:
    """Returns a file of one frame without its pixels. It is None if the two cannot be told apart."""
    content = _unpacked(path) if path.suffix.lower() in _DECOMPRESS else path.read_bytes()
    if content.startswith(MAGIC):
        return without_pixels(content)
    source = ArrayFile(path) if path.suffix == ".npy" else ImageFile(path)
    pixels = source.read(0)[0]
    for stored in (pixels, pixels.byteswap()) if len(source.events) == 1 else ():
        before, found, after = content.rpartition(stored.tobytes())
        if found:
            return before + after
    return None


def read_image(path: Path) -> Pixels:
    """Returns the first frame of an image file."""
    return ImageFile(path).read(0)[0]


def _unpacked(path: Path) -> bytes:
    content = io.BytesIO()
    with _DECOMPRESS[path.suffix.lower()](path) as file:
        while content.write(file.read(1 << 22)):
            if content.tell() > MAX_UNPACKED_BYTES:
                raise InputError(f"unpacked, it is past the limit of {MAX_UNPACKED_BYTES >> 20:,} MiB; unpack it first")
    return content.getvalue()


def _pixels(image: Any) -> Pixels:
    pixels: Pixels | None = image.data
    if pixels is None or getattr(image, "incomplete_data", False):  # fabio pads a short EDF file with zeros
        raise UnreadableFrame("the image is truncated or damaged")
    if pixels.ndim != 2:
        raise UnreadableFrame(f"the image has shape {pixels.shape}; colour images are not frames")
    return pixels


def _find(header: str, pattern: str, scale: float = 1) -> float | None:
    """Returns the number that `(#)` stands for in the pattern, times `scale`, or None if nothing matches."""
    match = re.search(pattern.replace("(#)", r"([+-]?\d+\.?\d*(?:[eE][+-]?\d+)?)"), header, re.MULTILINE)
    return float(match[1]) * scale if match else None


def _smv_beam(header: str, pixel_size: float | None, shape: Shape) -> tuple[float, float] | None:
    """Returns the beam's row and column from an SMV header, by the conventions that DIALS assumes.

    A point off the image means that the header follows some other convention, and gives None.
    """
    x, y = _find(header, r"^BEAM_CENTER_X=(#)"), _find(header, r"^BEAM_CENTER_Y=(#)")
    if not (x and y and pixel_size):
        return None
    if re.search("^BEAMLINE=TIMEPIX_SU", header, re.MULTILINE | re.IGNORECASE):
        row, column = y, x
    else:  # ADSC's: millimetres, with X along the slow axis
        row, column = x * 1e-3 / pixel_size, y * 1e-3 / pixel_size
    return (row, column) if 0 < row < shape[-2] and 0 < column < shape[-1] else None


def _read_header(header: str, valid_range: tuple[float, float]) -> Setup:
    """Reads the set-up from a header in the PILATUS convention, or else from SMV's keys, which are in millimetres."""
    pixel = positive(_find(header, r"Pixel_size +(#) m") or _find(header, r"^PIXEL_SIZE=(#)", 1e-3))
    distance = _find(header, r"Detector_distance +(#) m\b") or _find(header, r"^DISTANCE=(#)", 1e-3)
    wavelength = _find(header, r"Wavelength +(#) A", 1e-10) or _find(header, r"^WAVELENGTH=(#)", 1e-10)
    column, row = _find(header, r"Beam_xy +\( *(#)"), _find(header, r"Beam_xy +\([^,]*, *(#)")
    beam = (row, column) if row and column else None
    stated = re.search(r"(\w+) sensor, thickness +(\d+\.\d+) m", header)
    sensor = (stated[1], float(stated[2])) if stated else None
    setup = Setup(beam, pixel, positive(distance), positive(wavelength), valid_range, sensor=sensor)
    saturation = _find(header, r"(?:Count_cutoff +|^CCD_IMAGE_SATURATION=|^SATURATED_VALUE=|^saturated_value=)(#)")
    setup = replace(setup, saturation=positive(saturation))
    return with_pixel_height(setup, positive(_find(header, r"Pixel_size +\S+ m x +(#) m")))
