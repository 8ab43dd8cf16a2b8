"""Reads mask files of any format, and works out whether zero marks their good pixels or their bad ones."""

import math
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mpfast.detector import MAX_HEIGHT, MAX_WIDTH
from mpfast.errors import InputError
from mpfast.readers.geometry.crystfel import MaskSpec, PanelSpec
from mpfast.readers.hdf5 import files as hdf5_files
from mpfast.readers.hdf5.conventions import mask_polarity
from mpfast.readers.hdf5.conventions.base import Polarity
from mpfast.readers.hdf5.tree import image_datasets
from mpfast.readers.images import read_image
from mpfast.readers.mask_bits import differing
from mpfast.readers.options import InputOptions
from mpfast.readers.source import FrameFormat, Mask, Pixels, Shape

_CLEAR_MAJORITY = 0.85  # gaps and bad pixels take up less of a detector than the rest
_LEAST_AREA = 0.01  # a smaller share is not all that a detector has left
_SAMPLE = 4  # frames


def read_mask_values(path: Path, dataset: str | None) -> tuple[Pixels, str | None]:
    """Returns the array in a mask file, and the name of its dataset if the file is HDF5."""
    if not os.path.isfile(path):  # noqa: PTH113 (Path raises on a name that is too long)
        raise InputError(f"{path}: no such mask file")
    try:
        if hdf5_files.is_hdf5(path):
            files = hdf5_files.Files()
            dataset = dataset or _only_mask(path)
            array = files.array(path, dataset)
            check_mask_size(array.shape)
            values = array.read_mask()
            files.close()
        elif path.suffix == ".npy":
            mapped = np.load(path, mmap_mode="r")
            check_mask_size(mapped.shape)
            values, dataset = np.array(mapped), None
        else:
            values, dataset = read_image(path), None
    except InputError:
        raise
    except Exception as error:  # each format's library has its own
        raise InputError(f"{path}: cannot read the mask: {error}") from error
    if values.ndim < 2 or values.dtype.kind not in "biuf":
        raise InputError(f"{path}: a mask is an array of numbers with two or more axes, not {values.shape}")
    return values, dataset


def check_mask_size(shape: Shape) -> None:
    """Raises `ValueError` if a mask of this shape has more pixels than the largest frame."""
    if math.prod(shape) > MAX_HEIGHT * MAX_WIDTH:
        raise ValueError(f"its shape {shape} is past the limit of {MAX_HEIGHT} x {MAX_WIDTH} pixels")


def _only_mask(path: Path) -> str:
    with hdf5_files.open_file(path) as file:
        found = image_datasets(file, smallest=1)
    names = [name for name in found if "mask" in name.lower()] or list(found)
    if len(names) != 1:
        raise InputError(f"{path}: choose the mask with --mask-dataset; it holds {', '.join(names) or 'no 2-D array'}")
    return names[0]


def _live_side(nonzero: Mask, source: FrameFormat | None) -> str | None:
    """Tells whether the signal is where the mask is "zero" or "nonzero", from a few of the frames.

    It returns None unless the pixels on the other side are blank in each of those frames.
    """
    live: set[str] = set()
    for pixels in source.sample(_SAMPLE) if source and _LEAST_AREA <= nonzero.mean() <= 1 - _LEAST_AREA else ():
        for side, where in (("zero", ~nonzero), ("nonzero", nonzero)):
            values = pixels.ravel()[where.ravel()] if pixels.size == where.size else np.empty(0)
            values = values[np.isfinite(values)]
            if values.size and values.max() > max(values.min(), 0):  # negative codes for gaps differ too
                live.add(side)
        if len(live) > 1:
            return None
    return next(iter(live), None)


def infer_polarity(values: Pixels, source: FrameFormat | None) -> tuple[Polarity | None, str]:
    """Works out which value is good in a mask of no known convention, and gives the reason.

    It returns None if that is unclear, since the wrong choice would hide exactly the pixels that count.
    """
    nonzero = values != 0
    if good := _live_side(nonzero, source):
        return Polarity(good), "as the other pixels are blank"
    if max(share := nonzero.mean(), 1 - share) >= _CLEAR_MAJORITY:
        return Polarity("nonzero" if share > 0.5 else "zero"), "as nearly all pixels are"
    return None, ""


def read_mask(path: Path, options: InputOptions, source: FrameFormat | None = None) -> tuple[Mask, str]:
    """Returns the pixels to ignore, and a sentence on how the mask file was understood.

    The frames of `source` may show which value is good, if neither the options nor the format says so.
    """
    values, dataset = read_mask_values(path, options.mask_dataset)
    undefined = ~np.isfinite(values)
    values = np.where(undefined, values.dtype.type(0), values)
    location = "/" + (dataset or "").lstrip("/")
    polarity = Polarity("zero") if ".msk" in path.suffixes else mask_polarity(location, values.itemsize)
    reason = "by the format's convention"
    if options.mask_good:
        polarity, reason = Polarity(options.mask_good), "as stated"
    elif polarity is None:
        polarity, reason = infer_polarity(values, source)
    elif polarity.good == "zero" and (bad := polarity.bad(values)).mean() >= _CLEAR_MAJORITY:
        polarity = polarity if _live_side(bad, source) == "zero" else None  # it looks like one with 1 for good
    if polarity is None:
        raise InputError(
            f"{path}: {np.mean(values != 0):.0%} of the mask is non-zero, so it is unclear which pixels are good; "
            "give --mask-good zero or --mask-good nonzero"
        )
    bad = undefined | polarity.bad(values)
    where = f"{path} ({dataset})" if dataset else path
    return bad, f"{where}: {polarity.good} is good, {reason}; {bad.mean():.2%} of the pixels are masked"


def fit_mask(mask: Mask, shape: tuple[int, int]) -> Mask | None:
    """Returns the mask as a slab, or None unless it has the frames' shape with or without a module axis."""
    return mask.reshape(shape) if mask.shape[-1:] == shape[1:] and mask.size == shape[0] * shape[1] else None


def marked_by(spec: MaskSpec, values: Pixels) -> Mask:
    """Flags the pixels that lack a good bit of one of a geometry's masks, or have a bad one."""
    good_bits, bad_bits = spec.good_bits & 0xFFFFFFFF, spec.bad_bits & 0xFFFFFFFF
    return differing(values, good_bits | bad_bits, good_bits)


def draw_mask(invalid: Mask, spec: MaskSpec, values: Pixels, panels: Iterable[PanelSpec]) -> None:
    """Adds one of a geometry's masks to the slab `invalid`. Each panel indexes the mask as it does its data."""
    bad = marked_by(spec, values)
    slab = fit_mask(bad, invalid.shape)
    for panel in panels:
        sides = {"ss": slice(panel.rows.start, panel.rows.stop), "fs": panel.area[1]}
        index = tuple(dim if isinstance(dim, int) else sides[dim] for dim in panel.dims or sides if dim != "%")
        try:
            if slab is not None and bad.ndim != len(index):
                invalid[panel.area] |= slab[panel.area]
            else:
                invalid[panel.area] |= bad[index].reshape(len(panel.rows), len(panel.columns))
        except (IndexError, ValueError) as error:
            where = f"{spec.location} in {spec.file}" if spec.file else spec.location
            raise InputError(f"the geometry's mask {where}, of shape {bad.shape}, misses panel {panel.name}") from error
