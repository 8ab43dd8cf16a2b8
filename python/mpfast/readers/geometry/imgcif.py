"""The panels of a full imgCIF header, placed by its chains of axes."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.detector import Panel
from mpfast.readers.source import Setup, Shape, positive

Rows = list[dict[str, str]]

# imgCIF's z points at the source. Half a turn about x puts it along the beam, and a usual slow axis along +y.
TO_OURS = np.array([1, -1, -1])
LONGEST_CHAIN = 64


def read_imgcif(table: Callable[[str], Rows], shape: Shape) -> Setup:
    """`table` gives a category's rows. The arrays of `array_data` are stacked in `shape`."""
    wavelength = next((_number(row, "wavelength") * 1e-10 for row in table("diffrn_radiation_wavelength")), None)
    steps = {row["axis_set_id"]: row for row in table("array_structure_list_axis")}
    pixel = next((abs(_number(row, "displacement_increment")) for row in steps.values()), 0)
    try:
        placed = _panels(table, steps, shape) if pixel else []
    except (LookupError, ValueError):  # the frame is still good, as modules in unknown places
        placed = []
    if not placed:
        return Setup(pixel_size=positive(pixel * 1e-3), wavelength=positive(wavelength))
    distance, panels = placed[0][2][0, 2], []
    for rows, columns, (corner, fast, slow) in placed:
        x, y, z = ((corner - (0, 0, distance)) / pixel).round(6).tolist()
        down, across = (tuple((step / pixel).round(9).tolist()) for step in (slow, fast))
        panels.append(Panel(rows, columns, (x, y), down, across, z))
    return Setup(None, pixel * 1e-3, positive(float(distance) * 1e-3), positive(wavelength), panels=tuple(panels))


def _panels(
    table: Callable[[str], Rows], steps: dict[str, dict[str, str]], shape: Shape
) -> list[tuple[range, range, NDArray[Any]]]:
    """Rows and columns in the slab, with the outer corner and the fast and slow steps in millimetres."""
    settings = {row["axis_id"]: row for row in table("diffrn_scan_frame_axis")}
    axes = {row["id"]: settings.get(row["id"], {}) | row for row in table("axis")}
    limits: dict[str, dict[str, range]] = defaultdict(dict)
    for row in table("array_structure_list_section"):
        limits[row["id"]][row["index"]] = range(int(row["start"]) - 1, int(row["end"]))
    sections: dict[tuple[str, str], dict[str, dict[str, str]]] = defaultdict(dict)
    for row in table("array_structure_list"):
        if row["axis_set_id"] in steps:
            sections[row["array_id"], row.get("array_section_id", ".")][row["precedence"]] = row

    arrays = [row.get("array_id", "") for row in table("array_data")]
    *_, height, width = shape
    layers, panels = int(np.prod(shape[:-2])) // len(arrays), []
    for (array, section), own in sections.items():
        fast, slow = own["1"], own["2"]
        columns, rows = (
            limits[section].get(fast["index"], range(width)),
            limits[section].get(slow["index"], range(height)),
        )
        layer = layers * (arrays.index(array) if len(arrays) > 1 else 0) + limits[section].get("3", range(1)).start
        if columns.stop > width or rows.stop > height or {fast["direction"], slow["direction"]} != {"increasing"}:
            raise ValueError
        chains = [
            (_placement(axes, step["axis_id"]), step) for step in (steps[side["axis_set_id"]] for side in (fast, slow))
        ]
        corner = max((placement for placement, _ in chains), key=lambda placement: placement[2])[0]
        moves = [direction * _number(step, "displacement_increment") for (_, direction, _), step in chains]
        top = layer * height
        panels.append((range(top + rows.start, top + rows.stop), columns, np.array([corner, *moves]) * TO_OURS))
    whole = sum(len(rows) * len(columns) for rows, columns, _ in panels) == np.prod(shape)
    return panels if whole else []


def _placement(axes: dict[str, dict[str, str]], name: str) -> tuple[NDArray[Any], NDArray[Any], int]:
    """An axis's origin and direction in the laboratory, and how many axes carry it."""
    origin, direction = np.zeros(3), _vector(axes[name], "vector")
    for count in range(LONGEST_CHAIN):
        if name not in axes:
            return origin, direction, count
        axis = axes[name]
        along = _vector(axis, "vector")
        if axis["type"] == "rotation":
            angle, along = np.radians(_number(axis, "angle")), along / np.linalg.norm(along)
            cross = np.cross(np.eye(3), along)
            turn = np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross
            origin, direction = turn @ origin, turn @ direction
        else:
            origin = origin + along * _number(axis, "displacement")
        origin, name = origin + _vector(axis, "offset"), axis["depends_on"]
    raise ValueError


def _vector(row: dict[str, str], name: str) -> NDArray[np.float64]:
    return np.array([_number(row, f"{name}[{index}]") for index in (1, 2, 3)])


def _number(row: dict[str, str], name: str) -> float:
    text = row.get(name, ".")
    return 0.0 if text in ".?" else float(text)
