"""Stores where a detector's panels lie, so that its maps and peaks can be drawn when the raw data have gone."""

from typing import Any

import h5py
import numpy as np

from mpfast.detector import Detector, Panel, Scattering
from mpfast.frame import Frame

LAYOUT = "/entry_1/layout_1"


def write_layout(file: h5py.File, example: Frame) -> None:
    """Writes the panels of a frame's detector, and its wavelength and distance if they are known."""
    detector, group = example.detector, file.create_group(LAYOUT)
    group["bounds"] = detector.bounds
    group["placements"] = [((*own.corner, own.depth), own.row_step, own.column_step) for own in detector.panels]
    if example.scattering:
        group.attrs.update(example.scattering._asdict())


def read_layout(file: h5py.File, shape: tuple[int, int]) -> Detector | None:
    """Returns a detector with the stored panels and no mask, or None if the file is from before release 0.3.0."""
    if (group := file.get(LAYOUT)) is None:
        return None
    panels = []
    placements: Any = np.asarray(group["placements"], np.float64).tolist()
    for (top, bottom, left, right), (corner, *steps) in zip(group["bounds"][()].tolist(), placements, strict=True):
        down, across = map(tuple, steps)
        panels.append(Panel(range(top, bottom), range(left, right), (corner[0], corner[1]), down, across, corner[2]))
    stated = [float(group.attrs[name]) for name in Scattering._fields if name in group.attrs]
    return Detector(shape, tuple(panels), scattering=Scattering(*stated) if stated else None)
