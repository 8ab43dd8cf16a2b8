"""Reads the panels of a full imgCIF header, and places them by its chains of axes."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from mpfast.readers.geometry.axes import DetectorAxis, PlacedPanel, placement, with_panels
from mpfast.readers.source import Setup, Shape, positive

Rows = list[dict[str, str]]

# imgCIF's z points at the source. Half a turn about x puts it along the beam, and a usual slow axis along +y.
TO_OURS = np.array([1, -1, -1])
MILLIMETRE = 1e-3


def read_imgcif(table: Callable[[str], Rows], shape: Shape) -> Setup:
    """Returns the set-up that an imgCIF header states. It has no panels if they cannot be placed.

    `table` gives the rows of a category. `shape` is that of the arrays of `array_data` when they are stacked.
    """
    wavelength = next((_number(row, "wavelength") * 1e-10 for row in table("diffrn_radiation_wavelength")), None)
    steps = {row["axis_set_id"]: row for row in table("array_structure_list_axis")}
    pixel = next((abs(_number(row, "displacement_increment")) for row in steps.values()), 0)
    setup = Setup(pixel_size=positive(pixel * MILLIMETRE), wavelength=positive(wavelength))
    with suppress(ValueError):  # none is stated
        setup = replace(setup, saturation=positive(min(_number(row, "overload") for row in table("array_intensities"))))
    try:
        return with_panels(setup, _panels(table, steps, shape))
    except (LookupError, ValueError, ZeroDivisionError):  # the frame is still good, as modules in unknown places
        return setup


def _panels(table: Callable[[str], Rows], steps: dict[str, dict[str, str]], shape: Shape) -> list[PlacedPanel]:
    settings = {row["axis_id"]: row for row in table("diffrn_scan_frame_axis")}
    axes = {row["id"]: settings.get(row["id"], {}) | row for row in table("axis")}
    limits: dict[str, dict[str, range]] = defaultdict(dict)
    for row in table("array_structure_list_section"):
        limits[row["id"]][row["index"]] = range(int(row["start"]) - 1, int(row["end"]))
    sections: dict[tuple[str, str], dict[str, dict[str, str]]] = defaultdict(dict)
    for row in table("array_structure_list"):
        if row["axis_set_id"] in steps:
            sections[row["array_id"], row.get("array_section_id", ".")][row["precedence"]] = row

    arrays = [row.get("array_id", "") for row in table("array_data")] or [""]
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
        sides = [steps[side["axis_set_id"]] for side in (fast, slow)]
        chains = [placement(partial(_axis, axes), side["axis_id"]) for side in sides]
        corner = max(chains, key=lambda chain: chain.carriers).origin
        moves = (
            chain.direction * _number(side, "displacement_increment") * MILLIMETRE
            for chain, side in zip(chains, sides, strict=True)
        )
        in_slab = range(layer * height + rows.start, layer * height + rows.stop)
        panels.append(PlacedPanel(in_slab, columns, *(vector * TO_OURS for vector in (corner, *moves))))
    whole = sum(len(rows) * len(columns) for rows, columns, *_ in panels) == np.prod(shape)
    return panels if whole else []


def _axis(axes: dict[str, dict[str, str]], name: str) -> DetectorAxis:
    row = axes[name]
    is_rotation = row["type"] == "rotation"
    setting = np.radians(_number(row, "angle")) if is_rotation else _number(row, "displacement") * MILLIMETRE
    carrier = row["depends_on"] if row["depends_on"] in axes else None
    return DetectorAxis(_vector(row, "vector"), _vector(row, "offset") * MILLIMETRE, is_rotation, setting, carrier)


def _vector(row: dict[str, str], name: str) -> NDArray[np.float64]:
    return np.array([_number(row, f"{name}[{index}]") for index in (1, 2, 3)])


def _number(row: dict[str, str], name: str) -> float:
    text = row.get(name, ".")
    return 0.0 if text in ".?" else float(text)
