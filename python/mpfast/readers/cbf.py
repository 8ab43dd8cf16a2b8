"""Reads CBF files. One byte-offset image is decoded here; packed and multi-section files need the optional pycbf."""

import base64
import hashlib
import io
import os
import re
from functools import partial
from typing import Any

import numpy as np

from mpfast.errors import InputError, UnreadableFrame
from mpfast.readers.geometry.imgcif import Rows, read_imgcif
from mpfast.readers.source import Pixels, Setup, check_frame_size
from mpfast.support.frame_buffers import FrameBuffers

_BINARY_ITEM = "_array_data.data"
_BOUNDARY = b"--CIF-BINARY-FORMAT-SECTION--"
MAGIC = b"###CBF"
_BINARY_START = b"\x0c\x1a\x04\xd5"


def read_cbf(content: bytes, buffers: FrameBuffers) -> tuple[Pixels, str, Setup]:
    """Returns the pixels, as (y, x) or (module, y, x), the text of the header, and what its imgCIF tables say."""
    start = content.find(_BINARY_START) + len(_BINARY_START)
    header = content[:start].decode("latin-1")
    size = re.search(r"X-Binary-Size: *(\d+)", header)
    if size is None or (end := start + int(size[1])) > len(content):
        raise UnreadableFrame("the CBF file is truncated")
    if stated := re.search(r"Content-MD5: *(\S+)", header):  # fabio only logs a mismatch
        digest = hashlib.md5(memoryview(content)[start:end], usedforsecurity=False).digest()
        if base64.b64encode(digest).decode() != stated[1]:
            raise UnreadableFrame("the CBF data do not match their checksum")
    _check_stated_size(header, int(size[1]))
    layered = re.search(r"Third-Dimension: *(?![01]\s)\d", header) or content.find(_BINARY_START, end) >= 0
    if layered or "x-CBF_BYTE_OFFSET" not in header or "Fastest-Dimension" not in header:
        return _read_full(content, header)
    from fabio.cbfimage import DATA_TYPES, CbfImage

    from mpfast.readers.byte_offset import decode  # Numba is slow to import

    (image := CbfImage()).read(io.BytesIO(content[:start]), only_raw=True)  # only for its header
    shape = tuple(int(image.header[f"X-Binary-Size-{axis}-Dimension"]) for axis in ("Second", "Fastest"))
    dtype = np.dtype(DATA_TYPES.get(image.header.get("X-Binary-Element-Type"), np.int32))
    pixels = decode(memoryview(content)[start:end], shape, dtype, buffers)
    return pixels, header, read_imgcif(partial(_fabio_table, image.cif), pixels.shape)


def without_pixels(content: bytes) -> bytes:
    """Returns all of a CBF file but its binary data and their padding."""
    parts, place = [], 0
    while (start := content.find(_BINARY_START, place)) >= 0:
        parts.append(content[place:start])
        size = re.findall(rb"X-Binary-Size: *(\d+)", parts[-1])
        if not size or (end := start + len(_BINARY_START) + int(size[-1])) > len(content):
            raise UnreadableFrame("the CBF file is truncated")
        place = len(content) if (boundary := content.find(_BOUNDARY, end)) < 0 else boundary
    return b"".join([*parts, content[place:]])


def _fabio_table(cif: dict[str, Any], category: str) -> Rows:
    """Returns the rows of an imgCIF category, which is either a loop, or single items that make one row."""
    start = f"_{category}."
    for rows in [cif], *(rows for _, rows in cif.get("loop_", ())):
        keys = {key: name for key in (rows[0] if rows else ()) if (name := os.fsdecode(key).lower()).startswith(start)}
        if keys:
            return [
                {name.removeprefix(start): os.fsdecode(row[key]) for key, name in keys.items() if name != _BINARY_ITEM}
                for row in rows
            ]
    return []


def _check_stated_size(header: str, stored_bytes: int) -> None:
    """Refuses a header that states too many pixels, since the decoders allocate whatever it states."""
    width, height, layers, count = (
        max(int(found[1]), 1) if (found := re.search(rf"{key}\s*:\s*(\d+)", header, re.IGNORECASE)) else 1
        for key in ("Fastest-Dimension", "Second-Dimension", "Third-Dimension", "Number-of-Elements")
    )
    check_frame_size(layers * height, width)
    if "x-CBF_BYTE_OFFSET" in header and max(count, layers * height * width) > stored_bytes:
        raise UnreadableFrame("the CBF header states more pixels than its data can hold")


def _read_full(content: bytes, header: str) -> tuple[Pixels, str, Setup]:
    """Reads a packed or multi-section file with pycbf, and returns what `read_cbf` does."""
    try:
        import pycbf
    except ImportError as error:
        raise InputError("packed and multi-section CBF files need pycbf: pip install 'mpfast[cbf]'") from error
    handle = pycbf.cbf_handle_struct()
    handle.read_buffer(content, pycbf.MSG_DIGEST | pycbf.CBF_PARSE_WIDE)
    sections = []
    for row in range(len(_table(handle, "array_data"))):
        handle.find_category(b"array_data")
        handle.find_column(b"data")
        handle.select_row(row)
        if "Real" in header.rpartition("X-Binary-Element-Type")[2].title():
            _, _, size, _, _, fast, middle, _, _ = handle.get_realarrayparameters_wdims_fs()
            values = np.frombuffer(handle.get_realarray_as_string(), f"f{size}")
        else:
            _, _, size, signed, _, _, _, _, _, fast, middle, _, _ = handle.get_integerarrayparameters_wdims_fs()
            values = np.frombuffer(handle.get_integerarray_as_string(), f"{'i' if signed else 'u'}{size}")
        if not fast:  # the shape is only in the tables
            sizes = {own["precedence"]: int(own["dimension"]) for own in _table(handle, "array_structure_list")}
            fast, middle = sizes["1"], sizes["2"]
            check_frame_size(middle, fast)
        sections.append(values.reshape(-1, middle, fast))
    pixels = np.concatenate(sections)
    pixels = pixels[0] if len(pixels) == 1 else pixels
    return pixels, header, read_imgcif(partial(_table, handle), pixels.shape)


def _table(handle: Any, category: str) -> Rows:
    try:
        handle.find_category(category.encode())
    except Exception:  # pycbf raises nothing more specific
        return []
    rows: Rows = [{} for _ in range(handle.count_rows())]
    for column in range(handle.count_columns()):
        handle.select_column(column)
        if (name := handle.column_name().decode().lower()) != "data":
            for number, row in enumerate(rows):
                handle.select_row(number)
                row[name] = (handle.get_value() or b".").decode("latin-1")
    return rows
