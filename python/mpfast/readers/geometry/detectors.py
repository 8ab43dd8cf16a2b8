"""Builds the `Detector` for a file from its geometry, masks, flags and limits, and shares it between files."""

import hashlib
import math
import statistics
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from mpfast.backends.interface import Conversion
from mpfast.detector import Detector, Panel, Scattering
from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import Chunk, Frame, Origin, Values
from mpfast.readers.geometry.crystfel import Dims, Flag, GeometryFile, MaskSpec, PanelSpec, read_geometry, value_key
from mpfast.readers.geometry.flags import flagged, split_flags
from mpfast.readers.geometry.masks import draw_mask, fit_mask, marked_by, read_mask, read_mask_values
from mpfast.readers.geometry.scattering import ShotScattering, at_depths, pixels_per_metre
from mpfast.readers.geometry.slab import (
    detector_shift,
    geometry_text,
    in_other_units,
    place,
    region_areas,
    shifted,
    with_gain,
)
from mpfast.readers.jungfrau.conversions import Conversions
from mpfast.readers.options import InputOptions
from mpfast.readers.raw import refuse_raw
from mpfast.readers.source import EV_METRES, FrameFormat, Mask, Pixels, Setup, positive, slab_shape, union

_JITTER = 0.01  # a distance or wavelength this close to the run's first counts as the same
_SHIFT_JITTER = 2e-4  # metres, likewise
_KEPT = 8  # layouts and detectors kept at hand


@dataclass(frozen=True)
class FrameReader:
    """Makes `Frame`s from the pixels of one file, by adding its detector, masks, beam and conversion."""

    source: FrameFormat
    geometry: GeometryFile
    detector: Detector
    flags: list[tuple[tuple[slice, slice], Flag]]  # those that `valid_range` cannot express
    masks: list[tuple[MaskSpec, Dims, list[PanelSpec]]]  # the geometry's per-frame masks
    scattering: ShotScattering | None  # of each event, if the beam's place is known
    conversion: Callable[[int], Conversion] | None = None  # of each event, if the frames are raw

    def frame(
        self,
        pixels: Pixels,
        invalid: Mask | None,
        event: int,
        origin: Origin,
        values: Callable[[], Values],
        geometry: Callable[[], str],
        chunk: Callable[[], Chunk | None],
        metadata: Callable[[Any], None] | None,
    ) -> Frame:
        """Returns the `Frame` of one event's pixels. `invalid` is the mask that the file itself gave for it."""
        invalid, scattering, shift = self.invalid(pixels, invalid, event), None, Frame.shift
        if self.scattering:
            scattering, shift = self.scattering(event), self.scattering.shift(event)
        frame = Frame(
            pixels, self.detector, invalid, origin, values, geometry, None, "", scattering, chunk, metadata, shift
        )
        return frame.as_raw(self.conversion(event)) if self.conversion else frame

    def invalid(self, pixels: Pixels, invalid: Mask | None, event: int) -> Mask | None:
        """Adds the geometry's flags and per-frame masks to the frame's own."""
        drawn = []
        for spec, dims, panels in self.masks:
            values = self.source.mask_values(spec.location, dims, event)
            is_like_frame = [values.shape] == list(self.source.shapes.values()) and dims[-2:] in ((), ("ss", "fs"))
            if is_like_frame and len(panels) == len(self.geometry.panels):  # which spares going panel by panel
                invalid = union(invalid, marked_by(spec, values).reshape(pixels.shape))
            else:
                drawn.append((spec, values, panels))
        if self.flags or drawn:
            marked = np.zeros(pixels.shape, bool)
            for area, flag in self.flags:
                marked[area] |= flagged(pixels[area], flag)
            for mask in drawn:
                draw_mask(marked, *mask)
            invalid = union(invalid, marked)
        return invalid


class Detectors:
    """The user's geometry and mask, read once, and the detectors made from them."""

    def __init__(self, options: InputOptions, frames_follow: bool = False, as_stored: bool = False) -> None:
        """Reads the geometry and the mask that the options name.

        With `frames_follow`, the mask waits for the first file, whose frames may show its polarity. With `as_stored`,
        raw frames are taken without a calibration.
        """
        self.options, self.takes_raw = options, as_stored or bool(options.pedestal)
        self.geometry = read_geometry(Path(options.geometry)) if options.geometry else None
        self.notes = dict.fromkeys(self.geometry.notes if self.geometry else ())
        self._conversions = Conversions(options, self.notes) if options.pedestal else None
        self.mask: Mask | None = None
        if not frames_follow:
            self._read_mask(None)
        elif options.mask:
            read_mask_values(Path(options.mask), options.mask_dataset)  # refused now if it cannot be read
        self.conversions_fit = False
        self._first: dict[str, float] = {}
        self._recent: dict[Any, Any] = {}
        self._in_use: WeakValueDictionary[Any, Detector] = WeakValueDictionary()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_recent": {}, "_in_use": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _in_use=WeakValueDictionary())

    def _read_mask(self, source: FrameFormat | None) -> None:
        if self.options.mask and self.mask is None:
            self.mask, note = read_mask(Path(self.options.mask), self.options, source)
            self.notes[note] = None

    def join(self, source: FrameFormat) -> FrameReader:
        """Works out a file's detector, and returns the reader that attaches it to the file's frames.

        Files with the same layout, masks, limits and gain get the same `Detector` object, and so are calibrated
        together.
        """
        refuse_raw(source.raw_detector, self.takes_raw)
        self._read_mask(source)
        shape = slab_shape(source.shapes)
        if self.takes_raw:
            source.setup = replace(source.setup, is_jungfrau=True)
        own, centre = source.setup, self.options.beam_centre
        beam = None if self.geometry else (own.panels, None if centre else own.beam, own.pixel_aspect, own.is_jungfrau)
        layout = tuple(source.shapes.values()), tuple(source.shapes) if len(source.shapes) > 1 else (), beam
        geometry = self._recent.get(layout) or place(self.geometry, source.shapes, own, centre)
        self._keep(layout, geometry)
        if self._conversions:
            geometry = self._conversions.adopt(source, geometry)
        elif source.is_corrected:
            geometry = in_other_units(geometry)

        static, varying = source.static_mask, []
        for (spec, dims), panels in _masks(geometry).items():
            varies = None if spec.file else source.mask_varies(spec.location, dims)
            if varies:
                varying.append((spec, dims, panels))
            elif varies is not None:
                static = np.zeros(shape, bool) if static is None else static.copy()
                draw_mask(static, spec, source.mask_values(spec.location, dims, 0), panels)
            elif not spec.file:
                why = source.without_masks or f"{source.format} holds no masks"
                self.notes[f"the geometry's mask {spec.location} is not used: {why}"] = None

        values = source.first_beam_values() if self.geometry and self.geometry.quantities else {}
        setup = self._settled(source.setup, values)
        valid_range, flags = split_flags(geometry.panels, setup.valid_range, source.dtype)
        gain = self.options.gain or _stated_gain(geometry, setup.wavelength)
        digest = hashlib.sha256(np.packbits(static).tobytes()).digest() if static is not None and static.any() else None
        scale = (setup.distance, setup.wavelength, setup.pixel_size) if self.options.resolution else None
        shift = self._settled_shift(geometry, values)
        key = layout, source.dtype, valid_range, gain, digest, scale, shift
        placed = not (geometry.beam_unknown or geometry.modules_unplaced or self._lacks_values(geometry, values))
        scattering = ShotScattering(geometry, source, shift) if placed else None
        if (detector := self._in_use.get(key)) is None:
            areas = at_depths(shifted(geometry, shift, setup.pixel_size), setup.pixel_size)
            bad, outside = self._bad(geometry, shape, static), self._outside_range(geometry, areas, shape, setup)
            unsearched = outside if outside is None or bad is None else outside & ~bad
            modules = next(iter(source.shapes.values()))[:-2] if len(source.shapes) == 1 else ()
            detector = self._in_use[key] = Detector(
                shape, areas, union(bad, outside), valid_range, gain, modules=modules, unsearched=unsearched
            )
        self._keep(key, detector)
        conversion = partial(self._conversions.of, source, setup.wavelength) if self._conversions else None
        if conversion and not self.conversions_fit:  # a wrong calibration is refused before work starts
            with suppress(UnreadableFrame, OSError):
                self.conversions_fit = bool(conversion(0))
        return FrameReader(source, geometry, detector, flags, varying, scattering, conversion)

    def slab_geometry(self, reader: FrameReader) -> str:
        """Returns the text of a CrystFEL geometry for this reader's frames, when they are stored as 2-D slabs."""
        geometry = with_gain(reader.geometry, self.options.gain) if self.options.gain else reader.geometry
        return geometry_text(geometry, reader.source.setup, reader.source.first_beam_values())

    def _keep(self, key: Any, value: Any) -> None:
        self._recent.pop(key, None)
        self._recent[key] = value
        if len(self._recent) > _KEPT:
            del self._recent[next(iter(self._recent))]

    def _settled(self, setup: Setup, beam_values: dict[str, float]) -> Setup:
        """Returns the set-up with the geometry's distance and wavelength, or else the file's.

        A value close to the run's first is replaced by that one, so that jitter does not make a new detector.
        """
        values: dict[str, Any] = {"distance": setup.distance, "wavelength": setup.wavelength}
        for name, key in (("distance", "clen"), ("wavelength", "beam")):
            if self.geometry and (quantity := self.geometry.quantities.get(key)):
                values[name] = quantity.resolve(beam_values)
            if (value := values[name]) and math.isclose(value, self._first.setdefault(name, value), rel_tol=_JITTER):
                values[name] = self._first[name]
        return replace(setup, **values)

    def _lacks_values(self, geometry: GeometryFile, values: dict[str, float]) -> bool:
        """Tells whether the geometry names datasets that the file lacks. No other value may stand in for them."""
        named = [own for own in geometry.quantities.values() if isinstance(own.value, str)]
        missing = [own for own in named if value_key(str(own.value)) not in values]
        for own in missing:
            self.notes[f"there is no number at {own.value}, so the geometry's {own.key} is unknown"] = None
        return bool(missing)

    def _settled_shift(self, geometry: GeometryFile, values: dict[str, float]) -> tuple[float, ...]:
        shift = detector_shift(geometry, values)
        first = tuple(self._first.setdefault(axis, length) for axis, length in zip("xy", shift, strict=True))
        return first if math.dist(shift, first) < _SHIFT_JITTER else shift

    def _bad(self, geometry: GeometryFile, shape: tuple[int, int], static: Mask | None) -> Mask | None:
        """Returns the pixels that the geometry, the user's mask or the file's `static` mask rules out, if any."""
        invalid = np.ones(shape, bool)
        for panel in geometry.panels:
            invalid[panel.area] = False
        if outside := invalid.mean():
            self.notes[f"{outside:.1%} of the frame lies outside the panels of {geometry.path} and is ignored"] = None
        boxes = [region.limits for region in geometry.bad_regions if "min_x" in region.limits]
        for panel in geometry.panels:
            own = invalid[panel.area]
            own |= bool(panel.numbers.get("no_index"))
            if edge := int(panel.numbers.get("mask_edge_pixels", 0)):
                own[:edge] = own[-edge:] = own[:, :edge] = own[:, -edge:] = True
            if boxes:  # CrystFEL tests a pixel's outer corner, before any shift
                x, y, _ = panel.as_panel().pixel_positions(0, np.float32)
                for box in boxes:
                    own |= (x > box["min_x"]) & (x < box["max_x"]) & (y > box["min_y"]) & (y < box["max_y"])
        for region in geometry.bad_regions:
            for _, rows, columns in region_areas(geometry, region) if "min_fs" in region.limits else ():
                invalid[rows, columns] = True
        for (spec, _), panels in _masks(geometry).items():
            if spec.file:
                draw_mask(invalid, spec, read_mask_values(spec.file, spec.location)[0], panels)
        if self.mask is not None:
            if (mask := fit_mask(self.mask, shape)) is None:
                raise InputError(f"--mask {self.options.mask} has shape {self.mask.shape}, but the frames have {shape}")
            invalid |= mask
        if static is not None:
            invalid |= static
        return invalid if invalid.any() else None

    def _outside_range(
        self, geometry: GeometryFile, areas: tuple[Panel, ...], shape: tuple[int, int], setup: Setup
    ) -> Mask | None:
        """Returns the pixels outside the range of `--radius` or `--resolution`, if there are any."""
        radius_limits, resolution = self.options.radius, self.options.resolution
        if not (radius_limits or resolution):
            return None
        if geometry.modules_unplaced and not self.options.beam_centre:
            raise InputError("--radius and --resolution need the positions of the modules: give --geom")
        outside = np.zeros(shape, bool)
        for panel, area in zip(geometry.panels, areas, strict=True):
            x, y, z = area.pixel_positions(dtype=np.float32)
            radius = np.hypot(x, y)
            if radius_limits:
                outside[panel.area] |= (radius < radius_limits[0]) | (radius > radius_limits[1])
            if resolution:
                per_angstrom = _scattering_at(geometry.panels[0], setup).per_angstrom(radius, z)
                outside[panel.area] |= (per_angstrom < 1 / max(resolution)) | (per_angstrom * min(resolution) > 1)
        return outside if outside.any() else None


def _scattering_at(panel: PanelSpec, setup: Setup) -> Scattering:
    res = pixels_per_metre(panel, setup.pixel_size)
    if setup.distance is None or setup.wavelength is None or res is None:
        needed = {"distance": setup.distance, "wavelength": setup.wavelength, "pixel size": res}
        unknown = " and ".join(name for name, value in needed.items() if value is None)
        raise InputError(f"--resolution needs the {unknown}: state them in --geom, or use --radius")
    return Scattering(setup.wavelength * 1e10, (setup.distance + panel.numbers.get("coffset", 0)) * res)


def _masks(geometry: GeometryFile) -> dict[tuple[MaskSpec, Dims], list[PanelSpec]]:
    """Groups the panels by the mask that they use, so that each mask is read once."""
    users: dict[tuple[MaskSpec, Dims], list[PanelSpec]] = {}
    for panel in geometry.panels:
        dims = tuple(0 if isinstance(dim, int) else dim for dim in panel.dims or ())
        for spec in panel.masks:
            users.setdefault((spec, dims), []).append(panel)
    return users


def _stated_gain(geometry: GeometryFile, wavelength: float | None) -> float | None:
    energy = EV_METRES / wavelength if wavelength else 0
    gains = (p.numbers.get("adu_per_photon") or p.numbers.get("adu_per_eV", 0) * energy for p in geometry.panels)
    return positive(statistics.median_low(gains))


def load_detector(shape: tuple[int, ...], options: InputOptions, dtype: DTypeLike = np.float64) -> Detector:
    """Returns the detector for arrays of shape (y, x) or (module, y, x).

    If `dtype` is an integer type, a `flag_equal` at either end of its range becomes a limit of the valid range.
    """
    return array_reader(shape, options, dtype).detector


def array_reader(shape: tuple[int, ...], options: InputOptions, dtype: DTypeLike) -> FrameReader:
    """Returns a reader for arrays in memory, which have only the geometry and mask that the options give."""
    if len(shape) not in (2, 3):
        raise InputError(f"a frame has the axes (y, x) or (module, y, x), not shape {shape}")
    reader = Detectors(options).join(FrameFormat("an array", tuple(shape), dtype))
    scattering = reader.scattering(0) if reader.scattering else None
    return replace(reader, detector=replace(reader.detector, scattering=scattering))
