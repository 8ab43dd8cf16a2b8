"""Copies the groups, links and attributes of an HDF5 file, and leaves the choice of datasets to a subclass."""

import math
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5o, h5p, h5s, h5t
from numpy.typing import NDArray


def link_names(group: Any) -> list[bytes]:
    """Returns a low-level group's members, in the order of their creation if the file keeps that."""
    names: list[bytes] = []
    is_ordered = group.get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED
    group.links.iterate(names.append, idx_type=h5py.h5.INDEX_CRT_ORDER if is_ordered else h5py.h5.INDEX_NAME)
    return names


def attributes_of(item: Any) -> Iterator[Any]:
    return (h5a.open(item, index=index) for index in range(h5a.get_num_attrs(item)))


def has_references(stored: Any) -> bool:
    """Tells whether an attribute or a dataset points at objects of its own file, as dimension scales do."""
    return bool(stored.get_type().detect_class(h5t.REFERENCE))


def has_objects(stored: Any) -> bool:
    """Tells whether its values have no fixed length, so that its bytes are only pointers to them."""
    try:
        return bool(stored.dtype.hasobject)
    except (TypeError, ValueError):  # NumPy has no such type
        return False


def read_attribute(attribute: Any) -> tuple[NDArray[Any], Any]:
    """Returns its values without any conversion, and the HDF5 type in which they are held."""
    if has_objects(attribute):
        values, kind = np.empty(attribute.shape or (), attribute.dtype), h5t.py_create(attribute.dtype)
    else:
        kind = attribute.get_type()
        values = np.zeros(attribute.shape or (), f"V{kind.get_size()}")
    if attribute.shape is not None and values.size:
        attribute.read(values, mtype=kind)
    return values, kind


def write_attribute(item: Any, like: Any, values: NDArray[Any], kind: Any) -> None:
    """Gives `item` an attribute with the name, type and shape of `like`, and what `read_attribute` returned."""
    attribute = h5a.create(item, like.name, like.get_type().copy(), like.get_space())
    if like.shape is not None and values.size:
        attribute.write(values, mtype=kind)


def copy_attributes(source: Any, target: Any) -> None:
    """Copies the attributes that the target lacks. References are left out, since they mean nothing in another file."""
    for attribute in attributes_of(source):
        if not has_references(attribute) and not h5a.exists(target, attribute.name):
            write_attribute(target, attribute, *read_attribute(attribute))


def copy_stored(item: Any, group: Any, name: bytes) -> None:
    """Copies a dataset or a named type byte for byte, without its attributes."""
    options = h5p.create(h5p.OBJECT_COPY)
    options.set_copy_object(h5o.COPY_WITHOUT_ATTR_FLAG)
    h5o.copy(item, b".", group, name, options)


def is_filtered(dataset: Any) -> bool:
    """Tells whether a low-level dataset is compressed. A checksum or a shuffle alone does not count."""
    properties = dataset.get_create_plist()
    codes = {properties.get_filter(number)[0] for number in range(properties.get_nfilters())}
    return bool(codes - {h5py.h5z.FILTER_FLETCHER32, h5py.h5z.FILTER_SHUFFLE})


def holds_numbers(dataset: Any) -> bool:
    """Tells whether NumPy holds a low-level dataset's values just as the file does."""
    kind = dataset.get_type()
    is_number = kind.get_class() in (h5t.INTEGER, h5t.FLOAT, h5t.ENUM)
    return bool(dataset.shape) and is_number and kind.get_size() == dataset.dtype.itemsize


def byte_count(dataset: Any) -> int:
    return int(math.prod(dataset.shape or ()) * dataset.get_type().get_size())


class TreeCopier:
    """Base class for copying a tree of HDF5 objects. A subclass says what becomes of datasets and of links.

    It works on h5py's low-level objects, which are several times as quick. Paths are those in the target.
    """

    def __init__(self, target: Any) -> None:
        self.target = target
        self.paths: dict[tuple[Any, Any], bytes] = {}  # of each object that was copied, by `identity`

    @staticmethod
    def identity(item: Any) -> tuple[Any, Any]:
        """Returns a key that is the same whichever link leads to the object."""
        info = h5g.get_objinfo(item)
        return info.fileno, info.objno

    def copy_group(self, source: Any, target: Any, path: bytes) -> None:
        self.paths[self.identity(source)] = path or b"/"
        copy_attributes(source, target)
        for name in link_names(source):
            kind = source.links.get_info(name).type
            if kind == h5l.TYPE_HARD:
                self.copy_object(self.open_member(source, name), target, name, path + b"/" + name)
            else:
                self.copy_link(source, target, name, path + b"/" + name, kind == h5l.TYPE_EXTERNAL)

    def copy_object(self, item: Any, group: Any, name: bytes, path: bytes) -> None:
        """Copies a group, dataset or named type. One that was copied before gets a hard link to that copy."""
        if earlier := self.paths.get(identity := self.identity(item)):
            group.links.create_hard(name, self.target, earlier)
        elif isinstance(item, h5g.GroupID):
            properties = h5p.create(h5p.GROUP_CREATE)
            properties.set_link_creation_order(item.get_create_plist().get_link_creation_order())
            properties.set_obj_track_times(False)
            self.copy_group(item, h5g.create(group, name, gcpl=properties), path)
        else:
            (self.copy_dataset if isinstance(item, h5d.DatasetID) else copy_stored)(item, group, name)
            self.paths[identity] = path
            copy_attributes(item, h5o.open(group, name))

    def open_member(self, group: Any, name: bytes) -> Any:
        return h5o.open(group, name)

    def copy_link(self, source: Any, target: Any, name: bytes, path: bytes, is_external: bool) -> None:
        """Deals with a soft or an external link."""
        raise NotImplementedError

    def copy_dataset(self, dataset: Any, group: Any, name: bytes) -> None:
        raise NotImplementedError


def create_empty(dataset: Any, group: Any, name: bytes) -> None:
    """Makes a dataset of the same type with no values, which can still hold the attributes."""
    h5d.create(group, name, dataset.get_type().copy(), h5s.create(h5s.NULL))
