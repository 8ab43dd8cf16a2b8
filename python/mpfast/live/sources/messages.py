"""Parses and encodes the messages of DECTRIS's stream 2, each of which is one CBOR map."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import cbor2
import numpy as np
from cbor2 import CBORTag

from mpfast.frame import Values
from mpfast.live.arrivals import shot_values
from mpfast.live.packed import Packed
from mpfast.live.sources import cbor
from mpfast.readers.detector_fields import stated_range, with_description, with_pixel_height
from mpfast.readers.source import Setup, positive

MOST_CHANNELS = 8
NOT_VALUES = ("type", "data", "series_id", "series_unique_id", "image_id")
SELF_DESCRIBED, ARRAY, COMPRESSED = 55799, 40, 56500
# The little-endian typed arrays of RFC 8746. Detectors send the first three.
TYPES = {64: "|u1", 69: "<u2", 70: "<u4", 71: "<u8", 72: "|i1", 77: "<i2", 78: "<i4", 79: "<i8"}
TYPES |= {84: "<f2", 85: "<f4", 86: "<f8"}

SeriesId = tuple[int, str]  # the number, and the unique id


class Start(NamedTuple):
    """The message that begins a series, with the detector's set-up and mask."""

    series: SeriesId
    images: int
    setup: Setup
    mask: Packed | None
    count_time: float | None
    fault: str  # why its mask is unusable
    values: Values
    parts: tuple[bytes, ...] = ()


class ImageMessage(NamedTuple):
    """One image of a series, with the pixels of each channel as they were sent."""

    series: SeriesId
    image_id: int
    channels: dict[str, Packed]
    values: Values


class End(NamedTuple):
    """The message that ends a series."""

    series: SeriesId


def parse(data: bytes | memoryview) -> Start | ImageMessage | End:
    """Parses one message without decompressing its pixels. A bad message raises `ValueError`, and nothing else."""
    fields = cbor.load(data)
    if isinstance(fields, CBORTag) and fields.tag == SELF_DESCRIBED:
        fields = fields.value
    if not isinstance(fields, dict) or fields.get("type") not in ("start", "image", "end"):
        raise ValueError("not a start, image or end message")
    unique = fields.get("series_unique_id")
    series = whole(fields.get("series_id"), "series_id"), unique[:200] if isinstance(unique, str) else ""
    if fields["type"] == "image":
        values = shot_values({key: value for key, value in fields.items() if key not in NOT_VALUES})
        return ImageMessage(series, whole(fields.get("image_id"), "image_id"), _channels(fields.get("data")), values)
    if fields["type"] == "end":
        return End(series)
    masks = fields.get("pixel_mask")
    return start_of(series, fields, lambda: next(iter(_channels(masks).values())) if masks else None)


def start_of(series: SeriesId, fields: dict[Any, Any], read_mask: Callable[[], Packed | None]) -> Start:
    """Builds a `Start` from the fields of a start message, which have the names of stream 2.

    If `read_mask` raises `ValueError`, the series starts without a mask, and `fault` says why.
    """

    def number(value: object) -> float | None:
        return float(value) if isinstance(value, int | float) and abs(value) < 1e9 else None

    row, column = number(fields.get("beam_center_y")), number(fields.get("beam_center_x"))
    angstrom, translation = positive(number(fields.get("incident_wavelength"))), fields.get("detector_translation")
    setup = Setup(
        beam=(row, column) if row is not None and column is not None and (row or column) else None,
        pixel_size=positive(number(fields.get("pixel_size_x"))),
        distance=positive(abs(number(translation[-1]) or 0)) if isinstance(translation, list) and translation else None,
        wavelength=angstrom * 1e-10 if angstrom else None,
    )
    description, material = (str(fields.get(name, ""))[:200] for name in ("detector_description", "sensor_material"))
    thickness, saturation = positive(number(fields.get("sensor_thickness"))), fields.get("saturation_value")
    setup = replace(
        with_pixel_height(with_description(setup, description), positive(number(fields.get("pixel_size_y")))),
        valid_range=stated_range(
            description, None, saturation if type(saturation) is int and saturation < 2**64 else number(saturation)
        ),
        sensor=(material, thickness) if material and thickness else None,
    )
    try:
        mask, fault = read_mask(), ""
    except ValueError as error:  # the series still needs its start
        mask, fault = None, f"its pixel_mask is not used: {error}"
    images = whole(fields.get("number_of_images", 0), "number_of_images")
    return Start(series, images, setup, mask, number(fields.get("count_time")), fault, shot_values(fields))


def whole(value: object, name: str) -> int:
    """Returns `value` if it is an integer from 0 to 2**63 - 1, and otherwise raises a `ValueError` that names it."""
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError(f"{name} is not a whole number of 63 bits")
    return value


def _channels(value: object) -> dict[str, Packed]:
    if not isinstance(value, dict) or not 0 < len(value) <= MOST_CHANNELS:
        raise ValueError(f"there must be 1 to {MOST_CHANNELS} channels")
    if not all(isinstance(name, str) and name.isprintable() and len(name) <= 100 for name in value):
        raise ValueError("a channel's name is not a short text")
    return {name: _array(array) for name, array in value.items()}


def _array(value: object) -> Packed:
    match value:
        case CBORTag(tag=tag, value=[[rows, columns], CBORTag(tag=kind, value=content)]) if tag == ARRAY:
            if kind not in TYPES:
                raise ValueError(f"unknown pixel type, tag {kind}")
            shape, dtype = (whole(rows, "the height"), whole(columns, "the width")), TYPES[kind]
            match content:
                case bytes():
                    return Packed(shape, dtype, "", content)
                case CBORTag(tag=tag, value=[str(codec), element, bytes(data)]) if tag == COMPRESSED and codec:
                    if codec == "bslz4" and element != np.dtype(dtype).itemsize:
                        raise ValueError("the bits were shuffled for another pixel type")
                    return Packed(shape, dtype, codec, data)
    raise ValueError("a channel is not a typed array of rows and columns")


def encode(kind: str, series_id: int, **fields: object) -> bytes:
    """Returns a message of stream 2 with these fields, in which each `Packed` becomes a typed array."""
    return cbor2.dumps(CBORTag(SELF_DESCRIBED, {"type": kind, "series_id": series_id, **fields}), default=_put_array)


def _put_array(encoder: cbor2.CBOREncoder, array: Packed) -> None:
    kind = next(tag for tag, dtype in TYPES.items() if dtype == array.dtype)
    element = np.dtype(array.dtype).itemsize if array.codec == "bslz4" else 0
    content = CBORTag(COMPRESSED, [array.codec, element, array.data]) if array.codec else array.data
    encoder.encode(CBORTag(ARRAY, [array.shape, CBORTag(kind, content)]))
