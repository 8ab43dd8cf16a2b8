"""Looks around an HDF5 file, past broken and circular links."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import Any

import h5py

from mpfast.readers.hdf5.files import broken_link, find_dataset, find_item
from mpfast.readers.source import Shape, positive

SMALLEST_IMAGE = 8  # pixels along each side
SAVED_METADATA = "/entry_1/origin_1/metadata"  # in a file of saved frames; it describes their inputs, and not that file
_MOST_ALIASES = 4  # paths followed to one group
_SHOTS_TRIED = 1024


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def children(file: Any, group: str, pattern: str = ".*") -> list[str]:
    """Returns the paths of a group's members whose names match, with entry_10 after entry_9."""
    links: list[bytes] = []
    if isinstance(item := find_item(file, group) if group else file, h5py.Group):
        item.id.links.iterate(links.append)
    names = (link.decode(errors="surrogateescape") for link in links)
    paths = (f"{group}/{name}" for name in names if re.fullmatch(pattern, name))
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path))


def link_target(file: Any, path: str) -> str:
    """Returns the path to which any soft links at the end of `path` lead."""
    for _ in range(_MOST_ALIASES):
        group = find_item(file, parent(path) or "/")
        link = group.get(path.rpartition("/")[2], getlink=True) if isinstance(group, h5py.Group) else None
        if not isinstance(link, h5py.SoftLink):
            break
        path = link.path if link.path.startswith("/") else f"{parent(path)}/{link.path}"
    return path


def read_text(value: Any) -> str:
    """Returns a stored string, or the first of an array of them, as text. Anything else gives ""."""
    value = value.ravel()[0] if getattr(value, "size", 0) else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value if isinstance(value, str) else ""


def attribute(file: Any, path: str, name: str) -> str:
    """Returns an attribute's text, or "" if there is none."""
    item = find_item(file, path or "/")
    return read_text(item.attrs[name]) if item is not None and h5py.h5a.exists(item.id, name.encode()) else ""


def numeric(file: Any, name: str) -> Any:
    """Returns the dataset if it exists and holds numbers, or else None."""
    dataset = find_dataset(file, name)
    return dataset if dataset is not None and dataset.dtype.kind in "biuf" and dataset.size else None


def read_number(file: Any, name: str) -> float | None:
    """Returns a dataset's only or first value, or None if it has no numbers."""
    dataset = numeric(file, name)
    return None if dataset is None else float(dataset[(0,) * dataset.ndim])


def read_positive(file: Any, name: str) -> float | None:
    """Returns the first positive length or energy in a dataset. A shot that lacks its value has zero or NaN."""
    if (dataset := numeric(file, name)) is None:
        return None
    values = dataset[(slice(_SHOTS_TRIED), *[0] * (dataset.ndim - 1))].tolist() if dataset.ndim else [dataset[()]]
    return next(filter(None, map(positive, map(float, values))), None)


def has_frames(file: Any, path: str) -> bool:
    """Says whether a dataset has two axes or more. A broken link counts, so that its frames are reported as lost."""
    return getattr(find_dataset(file, path), "ndim", 0) >= 2 or bool(broken_link(file, path))


def walk(file: Any, root: str = "", skip: Container[str] = ()) -> Iterator[tuple[str, Any]]:
    """Yields each path to a dataset with its low-level object, which is several times quicker to get."""
    visits = Counter[int]()

    def below(group: Any, prefix: str, above: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
        for name in sorted(group):
            if (path := f"{prefix}/{name.decode(errors='replace')}") in skip or path == SAVED_METADATA:
                continue
            try:
                item = h5py.h5o.open(group, name)
                if isinstance(item, h5py.h5d.DatasetID) and item.shape is not None and item.dtype.itemsize:
                    yield path, item
                elif isinstance(item, h5py.h5g.GroupID) and item not in above and visits[hash(item)] < _MOST_ALIASES:
                    visits[hash(item)] += 1
                    yield from below(item, path, (*above, item))
            except (
                KeyError,
                OSError,
                RuntimeError,
                TypeError,
                ValueError,
            ):  # a broken link, or a strange type
                continue

    if isinstance(top := find_item(file, root or "/"), h5py.Group):
        yield from below(top.id, root, (top.id,))


def is_image(item: Any, smallest: int = SMALLEST_IMAGE) -> bool:
    """Says whether a dataset is an image of numbers, or a stack of such images."""
    return item is not None and len(item.shape) >= 2 and min(item.shape[-2:]) >= smallest and item.dtype.kind in "biuf"


def image_datasets(file: Any, smallest: int) -> dict[str, Shape]:
    """Returns the shape of each dataset of images by its path. Each is there once, whatever links lead to it."""
    found: dict[int, tuple[str, Shape]] = {}
    for path, item in walk(file):
        if is_image(item, smallest):
            found.setdefault(hash(item), (path, item.shape))
    return dict(found.values())


def listing(paths: Iterable[str]) -> str:
    """Lists paths for a note. Of many that differ only in their numbers, it names the first and the last."""
    kinds = defaultdict(list)
    for path in paths:
        kinds[re.sub(r"\d+", "", path)].append(path)
    return ", ".join(f"{own[0]} to {own[-1]}" if len(own) > 4 else ", ".join(own) for own in kinds.values())


def offer(file: Any) -> str:
    """Returns the end of an error message, which lists the datasets that the user could choose."""
    found = [f"{name} {shape}" for name, shape in image_datasets(file, smallest=1).items()]
    listed = ", ".join(found[:6]) + (f" and {len(found) - 6} more" if len(found) > 6 else "")
    return f"choose with --dataset from {listed}" if found else "the file has no array of two or more axes"
