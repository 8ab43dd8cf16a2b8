"""Parses the messages of DECTRIS's stream 1. Their parts are JSON headers, each followed by what it describes."""

import json
import re
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from mpfast.live.arrivals import shot_values
from mpfast.live.packed import Packed
from mpfast.live.sources.messages import End, ImageMessage, Start, start_of, whole

Part = bytes | memoryview

START, IMAGE, END = "dheader-1.0", "dimage-1.0", "dseries_end-1.0"
MASK = "dpixelmask-1.0"
MOST_JSON_BYTES = 1 << 20
TYPES = {f"{kind}{bits}" for kind in ("uint", "int") for bits in (8, 16, 32)} | {"float32"}
STREAM2_NAMES = {
    "wavelength": "incident_wavelength",
    "x_pixel_size": "pixel_size_x",
    "y_pixel_size": "pixel_size_y",
    "description": "detector_description",
}


def is_json(part: Part) -> bool:
    """Tells whether a part begins as a JSON object does, which is how stream 1 is told from stream 2."""
    return bytes(part[:64]).lstrip().startswith(b"{")


def take_message(parts: deque[Part]) -> Start | ImageMessage | End:
    """Parses the first message in `parts`, and removes its parts.

    A bad message raises `ValueError`, and nothing else.
    """
    header = _take_json(parts)
    if (kind := header.get("htype")) not in (START, IMAGE, END):
        raise ValueError(f"JSON of the type {str(kind)[:40]!r}, and no start, image or end of a DECTRIS stream")
    series = whole(header.get("series"), "series"), ""
    if kind == IMAGE:
        number, pixels = whole(header.get("frame"), "frame"), _array(_take_json(parts), _take(parts))
        times = _take_json(parts) if _next_type(parts) == "dconfig-1.0" else {}
        times.pop("htype", None)
        return ImageMessage(series, number, {"": pixels}, shot_values(times | {"user_data": _take_appendix(parts)}))
    if kind == END:
        return End(series)
    settings, mask = _take_json(parts) if header.get("header_detail") in ("basic", "all") else {}, None
    while len(parts) > 1 and _next_type(parts) not in (None, START, IMAGE, END):
        table = _take_json(parts), _take(parts)
        mask = table if table[0]["htype"] == MASK else mask
    settings["user_data"] = _take_appendix(parts)
    fields = settings | {name: settings[own] for own, name in STREAM2_NAMES.items() if own in settings}
    fields["detector_translation"] = [settings.get("detector_distance")]
    fields["number_of_images"] = whole(settings.get("nimages", 0), "nimages") * whole(
        settings.get("ntrigger", 1), "ntrigger"
    )
    return start_of(series, fields, lambda: _array(*mask) if mask else None)


def _take(parts: deque[Part]) -> Part:
    if not parts:
        raise ValueError("the message lacks a part")
    return parts.popleft()


def _take_json(parts: deque[Part]) -> dict[str, Any]:
    return _json(_take(parts))


def _json(part: Part) -> dict[str, Any]:
    if len(part) > MOST_JSON_BYTES or not is_json(part):
        raise ValueError(f"a header is no JSON object of up to {MOST_JSON_BYTES >> 20} MiB")
    try:
        return dict(json.loads(bytes(part)))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"a header is not JSON: {str(error)[:200]}") from error


def _next_type(parts: deque[Part]) -> object:
    """Returns the `htype` of the next part, or None if that is not a JSON header."""
    with suppress(ValueError):
        return _json(parts[0]).get("htype") if parts else None
    return None


def _take_appendix(parts: deque[Part]) -> object:
    """Takes the user's own text from the end of a message, if there is any.

    A simulator may go on with the next message instead.
    """
    if not parts or _next_type(parts) in (START, IMAGE, END):
        return None
    part = parts.popleft()
    with suppress(ValueError):
        return _json(part)
    return bytes(part[:MOST_JSON_BYTES]).decode(errors="replace")


def _array(header: dict[str, Any], data: Part) -> Packed:
    shape, name, encoding = header.get("shape"), str(header.get("type")), str(header.get("encoding", "<"))
    if not isinstance(shape, list) or len(shape) < 2 or shape[2:] not in ([], [1]):
        raise ValueError("an image's shape is not its width and height")
    if name not in TYPES:
        raise ValueError(f"unknown pixel type {name[:20]!r}")
    size, dtype = (whole(shape[1], "the height"), whole(shape[0], "the width")), np.dtype(name).newbyteorder("<")
    if not (steps := re.fullmatch(r"(?:(?:bs(\d\d?)-)?(lz4))?<", encoding)):
        raise ValueError(f"unknown encoding {encoding[:20]!r}")
    if steps[1] and int(steps[1]) != 8 * dtype.itemsize:
        raise ValueError("the bits were shuffled for another pixel type")
    if steps[2] and not steps[1]:
        return Packed.of_lz4_block(size, dtype.str, bytes(data))
    return Packed(size, dtype.str, "bslz4" if steps[1] else "", bytes(data))
