"""Places the modules of an NXmx detector by their `depends_on` chains."""

import math
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from mpfast.readers.geometry.axes import DetectorAxis, PlacedPanel, placement, with_panels
from mpfast.readers.hdf5.setup import METRES, unit_of
from mpfast.readers.hdf5.tree import numeric, parent, read_text
from mpfast.readers.source import Setup, Shape

# Half a turn about the beam puts a usual detector's columns along +x and its rows along +y, as in a file without axes.
TO_OURS = np.array([-1, -1, 1])
RADIANS = {"rad": 1, "radian": 1, "deg": math.pi / 180, "degree": math.pi / 180}
LEAST_COVERED = 0.75  # of the frame; the rest is gaps
STEADY = 1e-6  # metres or radians, within which an axis that is listed for each shot does not move


class _MovingAxis(Exception):
    pass


def with_modules(setup: Setup, file: Any, modules: Sequence[str], shape: Shape) -> Setup:
    """Returns the set-up with a panel for each module.

    If the chains cannot be followed, the stated beam centre is kept only for a detector of one module. If an axis moves
    from shot to shot, the file must also state each shot's distance for it to be kept.
    """
    axis_of = cache(partial(_axis, file))
    try:
        return with_panels(setup, _panels(file, axis_of, modules, shape)) if modules else setup
    except _MovingAxis:
        follows_distance = len(modules) == 1 and any(key == "clen" for key, _ in setup.per_shot)
        return setup if follows_distance else replace(setup, beam=None)
    except (LookupError, ValueError, TypeError, OSError):
        return setup if len(modules) == 1 else replace(setup, beam=None)


def _panels(file: Any, axis_of: Any, modules: Sequence[str], shape: Shape) -> list[PlacedPanel]:
    panels = []
    for module in modules:
        names = f"{module}/fast_pixel_direction", f"{module}/slow_pixel_direction"
        # These two axes are set to a pixel's size, and so would move the corner by one pixel.
        fast, slow = (
            placement(lambda name: axis_of(name)._replace(setting=0) if name in names else axis_of(name), own)  # noqa: B023
            for own in names
        )
        steps = (own.direction * axis_of(name).setting for own, name in zip((fast, slow), names, strict=True))
        area = _area(file, module, shape, len(modules) == 1)
        panels.append(PlacedPanel(*area, *(vector * TO_OURS for vector in (fast.origin, *steps))))
    top, bottom, left, right = np.array(
        [(p.rows.start, p.rows.stop, p.columns.start, p.columns.stop) for p in panels]
    ).T
    overlaps = (top[:, None] < bottom) & (top < bottom[:, None]) & (left[:, None] < right) & (left < right[:, None])
    if overlaps.sum() > len(panels) or (bottom - top) @ (right - left) < LEAST_COVERED * math.prod(shape):
        raise ValueError("the modules do not make up the frame")
    if all(panel.corner[2] <= 0 for panel in panels):
        raise ValueError("the chain lacks the distance")
    return panels


def _area(file: Any, module: str, shape: Shape, is_only: bool) -> tuple[range, range]:
    """Returns a module's rows and columns in the slab."""
    size = np.ravel(file[f"{module}/data_size"][()]).astype(int).tolist()
    if is_only and len(shape) == 2 and sorted(size) == sorted(shape):  # older EIGER masters have the two swapped
        return range(shape[0]), range(shape[1])
    origin = np.ravel(file[f"{module}/data_origin"][()]).astype(int).tolist()
    top, left = divmod(int(np.ravel_multi_index(origin, shape)), shape[-1])
    if min(size) < 1 or math.prod(size[:-2]) > 1 or np.greater(np.add(origin[-2:], size[-2:]), shape[-2:]).any():
        raise ValueError("a module lies outside the frame")
    return range(top, top + size[-2]), range(left, left + size[-1])


def _axis(file: Any, name: str) -> DetectorAxis:
    if (dataset := numeric(file, name)) is None:
        raise LookupError(name)
    stated = dict(dataset.attrs)
    unit = unit_of(read_text(stated.get("units")))
    is_rotation = read_text(stated.get("transformation_type")) == "rotation" or unit in RADIANS
    settings = np.ravel(dataset[()]).astype(np.float64) * (RADIANS if is_rotation else METRES)[unit]
    if np.ptp(settings) > STEADY:
        raise _MovingAxis
    vector, offset = (np.array(stated.get(key, (0, 0, 0)), np.float64).reshape(3) for key in ("vector", "offset"))
    if not vector.any():
        raise ValueError(f"{name} has no direction")
    if offset.any():
        offset *= METRES[unit_of(read_text(stated.get("offset_units"))) or unit]
    carrier = read_text(stated.get("depends_on", "."))
    if (
        carrier != "."
        and numeric(file, within := posixpath.normpath(posixpath.join(parent(name), carrier))) is not None
    ):
        carrier = within
    return DetectorAxis(
        vector / np.linalg.norm(vector), offset, is_rotation, settings[0], None if carrier == "." else carrier
    )
