"""Lays a geometry over the slab, and writes that geometry out for CrystFEL.

The slab is the 2-D array that a frame is read as, with its modules stacked one below the other.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from mpfast.backends.arithmetic import MODULE_COLUMNS, MODULE_ROWS
from mpfast.detector import Panel
from mpfast.errors import InputError
from mpfast.readers.geometry.crystfel import (
    SENSOR_COMMENT,
    UNITS,
    BadRegion,
    GeometryFile,
    PanelSpec,
    Quantity,
    placeholder,
    value_key,
)
from mpfast.readers.source import DISTANCE, WAVELENGTH, Setup, Shape, check_frame_size, slab_shape

_CSPAD_SENSOR = (185, 388)  # two readout chips side by side, each with its own level
_CHIP_SIDE, _CHIP_GAP = 256, 2  # a JUNGFRAU's; the pixels on both sides of a seam are twice as wide
_OF_VALUES = ("adu_per_photon", "adu_per_eV", "max_adu")
UNSTATED_GAIN = "adu_per_photon = 1 ; not stated"  # whoever saves the frames puts the measured one in its place
_SHIFTS = ("detector_shift_x", "detector_shift_y")
_REFERENCES = (
    ("clen", Quantity("clen", DISTANCE, "m")),
    ("beam", Quantity("wavelength", WAVELENGTH, "m")),
)


def place(
    geometry: GeometryFile | None, shapes: dict[str, Shape], setup: Setup, beam_centre: tuple[float, float] | None
) -> GeometryFile:
    """Returns a geometry in which each panel knows its place in the slab.

    It is the user's geometry if there is one, or else the panels that the file states. Failing both, there is a panel
    for each module or chip. A `beam_centre` moves all panels together.
    """
    height, width = slab_shape(shapes)
    check_frame_size(height, width)
    if geometry is None and setup.panels and setup.pixel_size:
        geometry = GeometryFile(None, tuple(_stated(setup.panels, setup.pixel_size)))
    elif geometry is None:
        shape, beam = next(iter(shapes.values())), setup.beam or (height / 2, width / 2)
        if setup.is_jungfrau and width == MODULE_COLUMNS and not shape[-2] % MODULE_ROWS:
            panels, modules = tuple(_chips(height, beam)), height // MODULE_ROWS
        else:
            modules = len(panels := tuple(_modules(shape, beam, setup.pixel_aspect)))
        geometry = GeometryFile(None, panels, modules_unplaced=modules > 1, beam_unknown=not setup.beam)
    else:
        geometry = replace(geometry, panels=tuple(_fitted(geometry, shapes)))
    return _centred(geometry, *beam_centre) if beam_centre else geometry


def _stated(panels: tuple[Panel, ...], pixel_size: float) -> Iterator[PanelSpec]:
    for number, own in enumerate(panels):
        numbers = {"coffset": own.depth * pixel_size} if own.depth else {}
        yield PanelSpec(f"p{number}", own.rows, own.columns, own.corner, own.row_step, own.column_step, numbers=numbers)


def _modules(shape: Shape, beam: tuple[float, float], aspect: float) -> Iterator[PanelSpec]:
    height, width = shape[-2:]
    step = width // 2 if (height, width) == _CSPAD_SENSOR else width
    starts = product(range(0, math.prod(shape[:-1]), height), range(0, width, step))
    for number, (top, left) in enumerate(starts):
        corner = left - beam[1], (top - beam[0]) * aspect
        yield PanelSpec(
            f"p{number}", range(height), range(left, left + step), corner, (0.0, aspect, 0.0), row_offset=top
        )


def _chips(height: int, beam: tuple[float, float]) -> Iterator[PanelSpec]:
    """Returns a panel for each chip of a JUNGFRAU. `beam` counts stored pixels, and so leaves the gaps out."""

    def spread(at: float, length: int) -> float:
        return at + _CHIP_GAP * (min(max(at, 0), length - 1) // _CHIP_SIDE)

    for number, (top, left) in enumerate(product(range(0, height, _CHIP_SIDE), range(0, MODULE_COLUMNS, _CHIP_SIDE))):
        x = spread(left, MODULE_COLUMNS) - spread(beam[1], MODULE_COLUMNS)
        corner = x, spread(top, height) - spread(beam[0], height)
        yield PanelSpec(f"p{number}", range(_CHIP_SIDE), range(left, left + _CHIP_SIDE), corner, row_offset=top)


def _fitted(geometry: GeometryFile, shapes: dict[str, Shape]) -> Iterator[PanelSpec]:
    """Gives each of the user's panels its place in the slab, and refuses one that does not fit or overlaps."""
    names = list(shapes)
    covered = np.zeros(slab_shape(shapes), bool)
    for panel in geometry.panels:
        dataset = names.index(panel.data or "/data/data") if len(names) > 1 else 0
        shape = shapes[names[dataset]]
        top = sum(math.prod(shapes[name][:-1]) for name in names[:dataset])
        height, fits = math.prod(shape[:-1]), True
        if panel.module and len(shape) > 2:
            height = shape[-2]
            fits = len(panel.module) == len(shape) - 2 and all(np.less(panel.module, shape[:-2]))
            top += height * int(np.ravel_multi_index(panel.module, shape[:-2])) if fits else 0
        if not fits or panel.rows.stop > height or panel.columns.stop > shape[-1]:
            module = f" of module {', '.join(map(str, panel.module))}" if panel.module else ""
            raise InputError(
                f"panel {panel.name} of {geometry.path} reaches ss {panel.rows[-1]}, fs {panel.columns[-1]}{module}, "
                f"but the frames have shape {shape}; is --geom the right file?"
            )
        placed = replace(panel, row_offset=top)
        if covered[placed.area].any():
            raise InputError(f"panel {panel.name} of {geometry.path} overlaps another in frames of shape {shape}")
        covered[placed.area] = True
        yield placed


def _centred(geometry: GeometryFile, row: float, column: float) -> GeometryFile:
    """Moves all panels together until the beam meets the centre of this pixel of the slab."""

    def gap(panel: PanelSpec) -> float:
        sides = zip(panel.area, (row, column), strict=True)
        return math.hypot(*(max(side.start - at, at + 1 - side.stop, 0) for side, at in sides))

    nearest = min(geometry.panels, key=gap)
    down, across = row + 0.5 - nearest.area[0].start, column + 0.5 - nearest.area[1].start
    x, y, _ = map(float, nearest.as_panel().position(down, across))
    moved = (replace(panel, corner=(panel.corner[0] - x, panel.corner[1] - y)) for panel in geometry.panels)
    return replace(geometry, panels=tuple(moved), quantities=_without_shifts(geometry), beam_unknown=False)


def _without_shifts(geometry: GeometryFile) -> dict[str, Quantity]:
    return {key: quantity for key, quantity in geometry.quantities.items() if key not in _SHIFTS}


def detector_shift(geometry: GeometryFile, beam_values: dict[str, float]) -> tuple[float, ...]:
    """Returns the geometry's shift of the detector along x and y, in metres. An unknown shift is 0."""
    return tuple(((shift := geometry.quantities.get(key)) and shift.resolve(beam_values)) or 0.0 for key in _SHIFTS)


def shifted(geometry: GeometryFile, shift: tuple[float, ...], pixel_size: float | None) -> GeometryFile:
    """Returns the geometry with `shift` added to the panels' corners, in place of its `detector_shift`.

    `pixel_size` serves the panels that state none.
    """

    def moved(panel: PanelSpec) -> PanelSpec:
        if not (res := panel.numbers.get("res") or (pixel_size and 1 / pixel_size)):
            raise InputError(f"{geometry.path} shifts the detector by a length, so panel {panel.name} needs a res")
        return replace(panel, corner=(panel.corner[0] + shift[0] * res, panel.corner[1] + shift[1] * res))

    panels = tuple(map(moved, geometry.panels)) if any(shift) else geometry.panels
    return replace(geometry, panels=panels, quantities=_without_shifts(geometry))


def region_areas(geometry: GeometryFile, region: BadRegion) -> Iterator[tuple[PanelSpec, slice, slice]]:
    """Yields each panel that a bad region in fs and ss touches, with the rows and columns of the slab.

    A region in an older file names no panel, and then applies to all of them.
    """
    for panel in geometry.panels:
        rows, columns = (
            range(
                max(side.start, int(region.limits[f"min_{axis}"])),
                min(side.stop, int(region.limits[f"max_{axis}"]) + 1),
            )
            for side, axis in ((panel.rows, "ss"), (panel.columns, "fs"))
        )
        if region.panel in (None, panel.name) and rows and columns:
            yield panel, *replace(panel, rows=rows, columns=columns).area


def with_gain(geometry: GeometryFile, gain: float) -> GeometryFile:
    """Returns the geometry with this `adu_per_photon` for every panel."""
    panels = (
        replace(panel, numbers={k: v for k, v in panel.numbers.items() if k != "adu_per_eV"} | {"adu_per_photon": gain})
        for panel in geometry.panels
    )
    return replace(geometry, panels=tuple(panels))


def in_other_units(geometry: GeometryFile) -> GeometryFile:
    """Returns the geometry without its flags, gains and `max_adu`, which hold only for the stored values."""
    panels = (
        replace(panel, flags=(), numbers={key: value for key, value in panel.numbers.items() if key not in _OF_VALUES})
        for panel in geometry.panels
    )
    return replace(geometry, panels=tuple(panels))


def geometry_text(geometry: GeometryFile, setup: Setup, beam_values: dict[str, float]) -> str:
    """Writes a placed geometry in CrystFEL's format, without the lines that locate data, masks and peaks.

    A value that CrystFEL needs, but that nothing stated, is written as a marked placeholder.
    """
    lines = list(_experiment_lines(geometry, setup, beam_values))
    if (sensor := setup.sensor or geometry.sensor) and (material := "".join(filter(str.isalnum, sensor[0]))):
        lines.append(f"{SENSOR_COMMENT}{material} {sensor[1]:.6g} m")
    if geometry.modules_unplaced:
        lines.append("; The positions of the modules are unknown: every corner, fs and ss must be replaced.")
    for panel in geometry.panels:
        fields: dict[str, object] = _limits(*panel.area) | {"corner_x": panel.corner[0], "corner_y": panel.corner[1]}
        for key, (x, y, z) in (("fs", panel.fs), ("ss", panel.ss)):
            fields[key] = f"{x:+.9f}x {y:+.9f}y" + (f" {z:+.9f}z" if z else "")  # CrystFEL takes no exponent here
        lines.append("")
        for key, value in *(fields | panel.numbers).items(), *panel.flags:
            is_guess = key.startswith("corner_") and (geometry.beam_unknown or geometry.modules_unplaced)
            lines.append(placeholder(f"{panel.name}/{key}", value) if is_guess else f"{panel.name}/{key} = {value}")
    lines.append("")
    for region in geometry.bad_regions:
        if "min_x" in region.limits:
            lines += (f"{region.name}/{key} = {value}" for key, value in region.limits.items())
            continue
        for panel, rows, columns in region_areas(geometry, region):
            name = region.name if region.panel else f"{region.name}_{panel.name}"
            lines += (
                f"{name}/{key} = {value}" for key, value in (_limits(rows, columns) | {"panel": panel.name}).items()
            )
    lines += (f"{key} = {value}" for key, value in geometry.verbatim.items())
    return "\n".join(lines).rstrip() + "\n"


def _limits(rows: slice, columns: slice) -> dict[str, object]:
    return {"min_fs": columns.start, "max_fs": columns.stop - 1, "min_ss": rows.start, "max_ss": rows.stop - 1}


def beam_quantities(geometry: GeometryFile, setup: Setup, beam_values: dict[str, float]) -> dict[str, Quantity]:
    """Returns where the distance, the beam and any shifts come from: a number or a dataset for each.

    The geometry's own `quantities` count if the file can resolve them. The file's serve where the geometry names none.
    """
    known = {}
    if setup.distance:
        known["clen"] = Quantity("clen", setup.distance, "m")
    if setup.wavelength:
        known["beam"] = Quantity("wavelength", setup.wavelength * 1e10, "A")
    # A reference gives every frame its own value, and lets files that differ in it share one geometry.
    energies = (("beam", Quantity("photon_energy", path, "eV")) for path in beam_values if path.lower().endswith("_ev"))
    listed = (
        ("clen" if key == "clen" else "beam", Quantity(key, path, unit))
        for key, path in setup.per_shot
        for unit in UNITS[key]
    )
    for key, reference in (*listed, *_REFERENCES, *energies):
        value, expected = reference.resolve(beam_values), setup.distance if key == "clen" else setup.wavelength
        if value and expected and math.isclose(value, expected, rel_tol=1e-3):
            known[key] = reference
    for key, stated in geometry.quantities.items():
        if not isinstance(stated.value, str) or value_key(stated.value) in beam_values:
            known[key] = stated
        else:
            known.pop(key, None)
    return known


def _experiment_lines(geometry: GeometryFile, setup: Setup, beam_values: dict[str, float]) -> Iterator[str]:
    known = beam_quantities(geometry, setup, beam_values)
    for quantity in known.values():
        text = value_key(quantity.value) if isinstance(quantity.value, str) else f"{quantity.value:.9g}"
        yield f"{quantity.key} = {text} {quantity.unit}"
    yield from (placeholder(key, "0 m") for key in _SHIFTS if key in geometry.quantities and key not in known)
    if "clen" not in known:
        yield placeholder("clen", "0.1 m")
    if "beam" not in known:
        yield placeholder("wavelength", "1.0 A")
    if not all("res" in panel.numbers for panel in geometry.panels):
        yield f"res = {1 / setup.pixel_size:.9g}" if setup.pixel_size else placeholder("res", 10000)
    if not all({"adu_per_photon", "adu_per_eV"} & set(panel.numbers) for panel in geometry.panels):
        yield UNSTATED_GAIN
    if setup.saturation and not any("max_adu" in panel.numbers for panel in geometry.panels):
        yield f"max_adu = {setup.saturation:.10g}"
    for key, limit in zip(("flag_lessthan", "flag_morethan"), setup.valid_range, strict=True):
        if math.isfinite(limit):
            yield f"{key} = {limit}"
