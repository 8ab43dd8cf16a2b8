"""Places panels by chains of axes, each of which carries the one before. NeXus and imgCIF both describe them so."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.detector import Panel
from mpfast.readers.source import Setup, positive

Vector = NDArray[np.float64]

LONGEST_CHAIN = 64


class DetectorAxis(NamedTuple):
    """One translation or rotation in a chain. Lengths are in metres, and angles in radians."""

    vector: Vector
    offset: Vector
    is_rotation: bool
    setting: float
    depends_on: str | None


class Placement(NamedTuple):
    """Where an axis lies in the laboratory, and which way it points."""

    origin: Vector
    direction: Vector
    carriers: int  # how many axes are in the chain


class PlacedPanel(NamedTuple):
    """A panel in the laboratory: its outer corner and its steps are in metres, with z along the beam."""

    rows: range
    columns: range
    corner: Vector
    fast: Vector
    slow: Vector


def placement(axis_of: Callable[[str], DetectorAxis], name: str) -> Placement:
    """Returns where an axis lies in the laboratory. Raises `ValueError` if its chain has no end."""
    axis = axis_of(name)
    origin, direction = np.zeros(3), axis.vector
    for count in range(1, LONGEST_CHAIN):
        if axis.is_rotation and axis.setting:
            cross = np.cross(np.eye(3), axis.vector / np.linalg.norm(axis.vector))
            turn = np.eye(3) + np.sin(axis.setting) * cross + (1 - np.cos(axis.setting)) * cross @ cross
            origin, direction = turn @ origin, turn @ direction
        else:
            origin = origin + axis.vector * axis.setting
        origin = origin + axis.offset
        if axis.depends_on is None:
            return Placement(origin, direction, count)
        axis = axis_of(axis.depends_on)
    raise ValueError(f"the axes that carry {name} depend on each other")


def with_panels(setup: Setup, placed: Sequence[PlacedPanel]) -> Setup:
    """Returns the set-up with these panels, and with the pixel size and distance of the first one.

    Lengths are converted to the first panel's pixels, and depths count from its corner.
    """
    pixel, distance, panels = float(f"{np.linalg.norm(placed[0].fast):.6g}"), float(placed[0].corner[2]), []
    if not pixel or not np.isfinite([own[2:] for own in placed]).all():
        raise ValueError("the panels have no size or no place")
    for own in placed:
        x, y, z = (((own.corner - (0, 0, distance)) / pixel).round(6) + 0.0).tolist()
        down, across = (tuple(((step / pixel).round(9) + 0.0).tolist()) for step in (own.slow, own.fast))
        panels.append(Panel(own.rows, own.columns, (x, y), down, across, z))
    return replace(setup, beam=None, pixel_size=pixel, distance=positive(distance), panels=tuple(panels))
