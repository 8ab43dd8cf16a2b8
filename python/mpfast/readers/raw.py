"""Recognises the gain-encoded output of integrating detectors, where a bright pixel may read lower than a dark."""

import math

import numpy as np

from mpfast.errors import InputError
from mpfast.readers.source import FrameFile, Shape

_AGIPD = (2, 512, 128)  # each frame's values, then its gain stages
_JUNGFRAU = (512, 1024)
_LEAST_PEDESTAL = 500
_LEAST_SWITCHED = 10  # pixels
_SAMPLE = 16  # frames


def refuse_raw(detector: str | None, calibrated: bool = False) -> None:
    """Refuses the raw data of this `detector`, if one is named. JUNGFRAU data pass if they can be `calibrated`."""
    if detector and not (calibrated and detector == "Jungfrau"):
        remedy = (
            "give its --pedestal, which `mpfast pedestal` makes from darks, or use" if detector == "Jungfrau" else "use"
        )
        raise InputError(f"it is raw, gain-encoded {detector} data; {remedy} the facility's calibrated files")


def raw_by_shape(shape: Shape, gain_shape: Shape | None = None) -> str | None:
    """Names the detector whose raw data have this shape, or returns None.

    `shape` is that of a stack of 16-bit unsigned frames, and `gain_shape` that of any dataset of gain stages beside it.
    """
    if shape[-3:] == _AGIPD and len(shape) > 3:
        return "AGIPD"
    return "Jungfrau" if shape == gain_shape and shape[-2:] == _JUNGFRAU else None


def raw_by_content(source: FrameFile) -> str | None:
    """Names the detector if a sample of the file's frames looks raw, or returns None.

    Raw JUNGFRAU pixels lie on a pedestal, and their top two bits are the gain stage: 0, 1 or 3. Stages 1 and 3 count
    down, so most of their values have the next bit set too.
    """
    shape = next(iter(source.shapes.values()))
    if source.dtype != np.uint16:
        return None
    if shape[-1] != _JUNGFRAU[1] or math.prod(shape[:-1]) % _JUNGFRAU[0]:
        return raw_by_shape((len(source.events), *shape))
    counts = np.zeros(8, int)  # by the top three bits
    for pixels in source.sample(_SAMPLE):
        if np.median(pixels[::8, ::8]) < _LEAST_PEDESTAL:
            return None
        counts += np.bincount(pixels[pixels < 0xFFFF] >> 13, minlength=8)
    switched = counts[3] + counts[7]
    return "Jungfrau" if switched >= max(_LEAST_SWITCHED, 2 * counts[2]) and not counts[4:6].any() else None
