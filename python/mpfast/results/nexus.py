"""Writes `hits.nxs`, which presents the frames of `hits.cxi` to DIALS as NXmx. It links to their pixels.

NeXus and CrystFEL have the same axes: z along the beam, y up, and right-handed.
"""

import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from mpfast.flag_values import without_flags
from mpfast.readers.geometry.crystfel import PLACEHOLDER, GeometryFile, Quantity, value_key
from mpfast.readers.geometry.slab import detector_shift, shifted
from mpfast.readers.hdf5.conventions.nxmx import IS_PLACEHOLDER
from mpfast.readers.source import EV_METRES
from mpfast.results.chunks import write_image
from mpfast.results.cxi import create_small
from mpfast.results.frame_stack import DATA

USUAL_SENSOR = ("Silicon", 0.00045)  # NXmx needs one
DETECTOR = "/entry/instrument/detector"


def write_nxmx(
    path: Path, geometry: GeometryFile, text: str, cxi: h5py.File, cxi_name: str, mask: NDArray[np.uint8]
) -> None:
    """Writes the NXmx file for a CXI file of saved frames. `text` is the text of the `geometry`."""
    material, thickness = geometry.sensor or USUAL_SENSOR
    wavelengths, distances = (_for_each_shot(geometry.quantities[key], cxi) for key in ("beam", "clen"))
    named = (value_key(own.value) for own in geometry.quantities.values() if isinstance(own.value, str))
    stated = {name: np.ma.masked_invalid(cxi[name][()]).compressed() for name in named if name in cxi}
    usual = {name: float(np.median(values)) for name, values in stated.items() if values.size}
    geometry = shifted(geometry, detector_shift(geometry, usual), None)
    with create_small(path) as file:
        entry = _group(file, "entry", "NXentry", definition="NXmx")
        _group(entry, "sample", "NXsample", name="sample", depends_on=".")
        data = _group(entry, "data", "NXdata", data=h5py.ExternalLink(cxi_name, DATA))
        data.attrs["signal"] = "data"
        instrument = _group(entry, "instrument", "NXinstrument", name="instrument")
        beam = _group(instrument, "beam", "NXbeam")
        _field(beam, "incident_wavelength", 1e10 * (wavelengths if np.ptp(wavelengths) else wavelengths[0]), "angstrom")
        detector = _group(
            instrument, "detector", "NXdetector", sensor_material=material, **_limits(geometry, cxi[DATA].dtype)
        )
        _field(detector, "sensor_thickness", thickness, "m")
        write_image(file, f"{DETECTOR}/pixel_mask", mask)
        _place(detector, geometry, float(np.median(distances)))
        if any(PLACEHOLDER in line and not line.startswith("adu_per") for line in text.splitlines()):
            detector.attrs[IS_PLACEHOLDER] = "The input did not state all of this geometry; see the .geom file."
        numbers = geometry.panels[0].numbers
        gain = numbers.get("adu_per_photon") or numbers.get("adu_per_eV", 0) * EV_METRES / np.median(wavelengths)
        if gain > 0 and gain != 1:
            data["data_scale_factor"] = 1 / gain


def _for_each_shot(quantity: Quantity, cxi: h5py.File) -> NDArray[np.float64]:
    """Returns each shot's wavelength or distance in metres. A shot that lacks its value gets the median."""
    key = value_key(quantity.value) if isinstance(quantity.value, str) else ""
    stored = cxi[key][()].ravel().tolist() if key and key in cxi else [math.nan]
    values = np.array([quantity.resolve({key: value}) for value in stored], np.float64)
    known = np.isfinite(values)
    return np.where(
        known, values, np.median(values[known]) if known.any() else 1e-10 if quantity.key != "clen" else 0.1
    )


def _limits(geometry: GeometryFile, dtype: np.dtype[Any]) -> dict[str, int]:
    flags = [flag for panel in geometry.panels for flag in panel.flags]
    whole = np.iinfo(np.int32 if dtype.kind == "f" else dtype)
    low = max([whole.min + (dtype.kind != "u"), 1 - 2**31, *(value for key, value in flags if key == "flag_lessthan")])
    top = min(without_flags((whole.min, whole.max), dtype)[1], 2**31 - 3)
    top = min([top, *(panel.numbers["max_adu"] for panel in geometry.panels if "max_adu" in panel.numbers)])
    high = min([top, *(value for key, value in flags if key == "flag_morethan")])
    # DIALS takes integers that do not fit 32 signed bits only if told so.
    depth = {"bit_depth_readout": 32} if dtype.kind != "f" and not np.can_cast(dtype, np.int32) else {}
    return {"underload_value": math.ceil(low), "saturation_value": math.floor(high), **depth}


def _place(detector: h5py.Group, geometry: GeometryFile, clen: float) -> None:
    """Writes a module for each panel, all on one arm along the beam."""
    first, arm = geometry.panels[0], f"{DETECTOR}/transformations/distance"
    pixel, distance = 1 / first.numbers["res"], clen + first.numbers.get("coffset", 0)
    _translation(_group(detector, "transformations", "NXtransformations"), "distance", distance, (0, 0, 1), ".")
    detector["depends_on"] = arm
    for name, length in (("distance", distance), ("x_pixel_size", pixel), ("y_pixel_size", pixel)):
        _field(detector, name, length, "m")
    if len(geometry.panels) == 1:
        for name, offset in zip(("beam_center_y", "beam_center_x"), first.as_panel().offsets(0, 0), strict=True):
            _field(detector, name, float(offset), "pixel")
    for number, panel in enumerate(geometry.panels):
        origin, size = (panel.rows.start, panel.columns.start), (len(panel.rows), len(panel.columns))
        module = _group(detector, f"module_{number:04}", "NXdetector_module", data_origin=origin, data_size=size)
        pixel = 1 / panel.numbers["res"]
        corner = (*np.multiply(panel.corner, pixel), clen + panel.numbers.get("coffset", 0) - distance)
        _translation(module, "module_offset", 0.0, (1, 0, 0), arm, corner)
        for name, step in (("fast_pixel_direction", panel.fs), ("slow_pixel_direction", panel.ss)):
            length = math.hypot(*step) or 1
            _translation(module, name, pixel * length, np.divide(step, length), f"{module.name}/module_offset")


def _group(parent: h5py.Group, group_name: str, kind: str, **fields: Any) -> h5py.Group:
    group = parent.create_group(group_name)
    group.attrs["NX_class"] = kind
    group.update(fields)
    return group


def _field(group: h5py.Group, name: str, value: Any, units: str, **attributes: Any) -> None:
    group.create_dataset(name, data=value).attrs.update(units=units, **attributes)


def _translation(group: h5py.Group, name: str, length: float, along: Any, base: str, offset: Any = (0, 0, 0)) -> None:
    vectors = {"vector": np.asarray(along, np.float64), "offset": np.asarray(offset, np.float64)}
    _field(group, name, length, "m", transformation_type="translation", depends_on=base, offset_units="m", **vectors)
