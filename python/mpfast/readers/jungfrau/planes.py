"""Reads pedestals and gain maps as planes of the frames' shape, one for each gain stage."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import ADU_BITS, MODULE_ROWS
from mpfast.backends.interface import module_rows
from mpfast.errors import InputError, cause
from mpfast.readers.hdf5.files import is_hdf5, open_file
from mpfast.readers.hdf5.tree import image_datasets, numeric
from mpfast.readers.jungfrau.modes import ReadoutMode

Planes = NDArray[np.float32]  # (plane, row, column): G0, G1, G2, and then any for high gain; NaN where unknown

PEDESTAL_VERSION = 1  # of the files that `mpfast pedestal` writes
VALUES, BAD_PIXELS = "gains", "pixel_mask"  # jungfrau_utils's names, in pedestal files too
STORAGE_CELL, HIGH_GAIN = ReadoutMode._fields
MOST_BYTES = 4 << 30  # of one file's values for one mode; six planes of a JUNGFRAU 16M are 0.8 GB
SWITCHED_LEVEL = 10_000  # ADU: real pedestals are about 3,000 in G0, and 14,500 in G1 and G2
HEADERLESS_TYPES = "<f8", "<f4", "<u2"


class MapKind(NamedTuple):
    """A kind of calibration file, pedestal or gain map, with the test that its values must pass."""

    option: str
    counts: tuple[int, ...]  # of planes
    is_sound: Callable[..., bool]  # given one module's usual value in each plane
    expected: str


def _are_pedestals(*levels: float) -> bool:
    """Says whether these can be pedestals. G0 counts up from a low level, and G1 and G2 down from a high one.

    A stage that is missing is NaN, and passes.
    """
    rising, falling = (levels[0], *levels[3:]), levels[1:3]
    return not (
        any(level < 200 or level >= SWITCHED_LEVEL for level in rising)
        or any(level < SWITCHED_LEVEL or level >= 1 << ADU_BITS for level in falling)
    )


PEDESTAL = MapKind(
    "--pedestal",
    (1, 2, 3, 4),
    _are_pedestals,
    f"a pedestal is in ADU: from 200 to {SWITCHED_LEVEL:,} in G0, and from there to 16,383 in G1 and G2, in that order",
)
GAIN_MAP = MapKind(
    "--gain-map",
    (3, 4, 6),
    lambda g0, g1, g2, *_: 15 < g0 < 250 and 6 > abs(g1) > 0.4 and abs(g1) / 3 > abs(g2) > 0.03,
    "gains are in ADU a keV, about 41, -1.4 and -0.11",
)


def read_planes(files: Sequence[Path], kind: MapKind, shape: tuple[int, int], mode: ReadoutMode | None) -> Planes:
    """Reads a pedestal or a gain map for frames of this shape. Several files hold a stage each, or a module each."""
    arrays = [_read(file, kind, mode, files[0] if file.suffix == files[0].suffix else file) for file in files]
    named = " ".join(f"{kind.option} {file}" for file in files)
    readings = [(_usual(planes), planes) for planes in _readings(arrays, shape) if len(planes) in kind.counts]
    if not readings:
        counts = f"{', '.join(map(str, kind.counts[:-1]))} or {kind.counts[-1]}"
        held = ", ".join(" x ".join(map(str, array.shape)) for array in arrays)
        raise InputError(f"{named}: {held} values are not {counts} planes of the frames' {shape[0]} x {shape[1]}")
    sound = [(usual, planes) for usual, planes in readings if usual and all(kind.is_sound(*each) for each in usual)]
    if not sound:
        found = "; ".join(", ".join(f"{value:.4g}" for value in each) for each in readings[0][0][:4]) or "none"
        raise InputError(f"{named}: the usual values of its planes are {found}, but {kind.expected}")
    # Three files of three modules can be read either way, but only one way has G0 alike in all modules.
    return min(sound, key=lambda reading: np.ptp([each[0] for each in reading[0]]))[1]


def _readings(arrays: list[NDArray[Any]], shape: tuple[int, int]) -> Iterator[Planes]:
    """Yields each way in which the arrays could make up the planes: stage by stage, and module by module."""
    stages = [_as_planes(array, shape) for array in arrays]
    if all(map(len, stages)):
        yield np.concatenate(stages)
    parts = list(arrays[0]) if len(arrays) == 1 and arrays[0].ndim == 4 else arrays
    if (parts is not arrays or len(parts) > 1) and len(parts) * MODULE_ROWS == shape[0]:
        modules = [_as_planes(part, (MODULE_ROWS, shape[1])) for part in parts]
        yield np.concatenate([planes[: min(map(len, modules))] for planes in modules], axis=1)


def _as_planes(array: NDArray[Any], shape: tuple[int, int]) -> Planes:
    """Returns the array as planes of this shape, or no planes if it does not fit.

    A headerless gain map may go on with other things after its three planes.
    """
    count, rest = divmod(array.size, math.prod(shape))
    if array.ndim == 1:
        fits = not rest or count >= 3
    else:
        fits = array.shape[-1] == shape[1] and shape[0] in (array.shape[-2], math.prod(array.shape[-3:-1]))
        fits &= array.ndim < 4 or math.prod(array.shape[1:-1]) == shape[0]
    return array.reshape(-1)[: fits * count * math.prod(shape)].reshape(-1, *shape).astype(np.float32)


def _usual(planes: Planes) -> list[list[float]]:
    """Returns each module's median in each plane. An absent module, which has only zeros or NaN, is left out."""

    def median(values: NDArray[np.float32]) -> float:
        known = values[np.isfinite(values) & (values != 0)]
        return float(np.median(known)) if known.size else math.nan

    modules = ([median(plane[rows][::3, ::7]) for plane in planes] for rows in module_rows(planes.shape[1]))
    return [usual for usual in modules if not math.isnan(usual[0])]


def _read(path: Path, kind: MapKind, mode: ReadoutMode | None, first: Path) -> NDArray[Any]:
    """Returns the values of one calibration file.

    Headerless files are all taken to have the type of the `first`, because G1's gains in float32 would pass for
    float64.
    """
    try:
        if is_hdf5(path):
            with open_file(path) as file:
                return _read_hdf5(file, mode)
        array = np.load(path, mmap_mode="r") if path.suffix == ".npy" else _mapped(path, _type_of(first))
        _check(array, array.shape)
        return np.asarray(array)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{kind.option} {path}: {cause(error)}") from error


def _check(array: Any, shape: tuple[int, ...]) -> None:
    if array.dtype.kind not in "uif" or not shape:
        raise ValueError(f"it holds {array.dtype} with shape {shape}, and no planes of numbers")
    if math.prod(shape) * array.dtype.itemsize > MOST_BYTES:
        raise ValueError(f"it is past the limit of {MOST_BYTES >> 30} GiB")


def _mapped(path: Path, dtype: np.dtype[Any]) -> NDArray[Any]:
    data = np.memmap(path, np.uint8, "r")
    return data[: len(data) - len(data) % dtype.itemsize].view(dtype)


def _type_of(path: Path) -> np.dtype[Any]:
    """Returns the first type that makes sense of a headerless file. A wrong one gives numbers of absurd sizes."""
    for dtype in map(np.dtype, HEADERLESS_TYPES):
        values = _mapped(path, dtype)
        sizes = abs(values[:: len(values) // 4096 | 1])
        if sizes.any() and np.mean((sizes[sizes != 0] > 1e-3) & (sizes[sizes != 0] <= 1 << ADU_BITS)) > 0.6:
            return dtype
    raise ValueError("it is not HDF5, .npy, or headerless planes of little-endian float64, float32 or uint16")


def _read_hdf5(file: Any, mode: ReadoutMode | None) -> NDArray[Any]:
    if np.any(file.attrs.get("pedestal_version", 1) > PEDESTAL_VERSION):
        raise ValueError("a later release of mpfast wrote it")
    names = [VALUES] if VALUES in file else [name for name in image_datasets(file, 8) if "mask" not in name]
    if len(names) != 1 or (dataset := numeric(file, names[0])) is None:
        raise ValueError(f"it has no /{VALUES}, nor just one other dataset of planes")
    place = _place_of(mode, file) if STORAGE_CELL in file and HIGH_GAIN in file else 0
    by_mode = STORAGE_CELL in file and dataset.ndim == 4
    _check(dataset, dataset.shape[by_mode:])
    values: NDArray[Any] = dataset[place if by_mode else ()].astype(np.float32)
    if (mask := numeric(file, BAD_PIXELS)) is not None:
        if mask.shape != values.shape[-mask.ndim :]:
            raise ValueError(f"its /{BAD_PIXELS} has shape {mask.shape}, and its planes {values.shape}")
        values[..., mask[()] != 0] = np.nan
    return values


def _place_of(mode: ReadoutMode | None, file: Any) -> int:
    cells, gains = (np.ravel(file[name][()]).tolist() for name in (STORAGE_CELL, HIGH_GAIN))
    modes = list(map(ReadoutMode, cells, map(bool, gains)))
    if mode is None and len(modes) > 1:
        raise ValueError("it has several storage cells or gains, and the frames do not say which is theirs")
    if mode is not None and mode not in modes:
        raise ValueError(f"the frames are from {mode}, and its darks from {', '.join(map(str, modes))}")
    return 0 if mode is None else modes.index(mode)
