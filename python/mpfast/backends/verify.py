"""Compares a backend with the reference, and says where they first differ."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from mpfast.backends.arithmetic import INVALID
from mpfast.backends.cases import MedianCase, SearchCase, median_cases, search_cases
from mpfast.backends.interface import Backend, Exposure, KeyPoints, Plane, Scan, gather
from mpfast.backends.reference import ReferenceBackend, condition
from mpfast.errors import DeviceError

Case = SearchCase | MedianCase
FORMAT_VERSION = 2  # of a saved difference
SELF_TEST_STEP = 7  # odd, so that the rules take turns
SELF_TEST_DEPTH = 32


@dataclass(frozen=True)
class Difference:
    """The place where a backend first differs from the reference."""

    case: Case
    text: str
    frame: int = 0  # of a search case

    def __str__(self) -> str:
        return f"{self.case.name}: {self.text}"

    def save(self, path: Path) -> None:
        """Writes all that is needed to repeat the case to a new `.npz` file."""
        arrays: dict[str, Any] = {"format_version": FORMAT_VERSION, "difference": str(self)}
        if isinstance(self.case, MedianCase):
            arrays["frames"] = np.stack(self.case.frames)
        else:
            search, frame = self.case.search, self.case.frames[self.frame]
            arrays |= {"pixels": frame.pixels, "invalid": frame.invalid, "capacity": self.case.capacity}
            arrays |= asdict(search) | asdict(search.conditioning) | {"conditioning": None}
            arrays |= asdict(frame.conversion) if frame.conversion else {}
        with path.open("xb") as file:
            np.savez_compressed(file, **{name: value for name, value in arrays.items() if value is not None})


def compare_lists(points: KeyPoints, right: KeyPoints) -> str | None:
    """Describes the first difference between two lists of key points, or returns None if they are equal."""
    common = min(len(points.records), len(right.records))
    for place in np.flatnonzero((points.records[:common] != right.records[:common]).any(axis=1))[:1]:
        found, wanted = (tuple(own.records[place].tolist()) for own in (points, right))
        return f"key point {place} is at row and column {found}, and should be at {wanted}"
    if (points.found, len(points.records)) != (right.found, len(right.records)):
        counts = (f"{own.found} key points with {len(own.records)} listed" for own in (points, right))
        return " instead of ".join(counts)
    return None


def compare_planes(plane: Plane, right: Plane) -> str | None:
    """Describes the first difference between two planes, or returns None if they are equal."""
    if plane.shape != right.shape:
        return f"the shape is {plane.shape}, and should be {right.shape}"
    if np.array_equal(plane, right):
        return None
    pixel = tuple(np.argwhere(plane != right)[0].tolist())
    return f"pixel {pixel} is {plane[pixel]}, and should be {right[pixel]}"


def compare_scans(scan: Scan, right: Scan, frame: Exposure) -> str | None:
    """Describes the first difference between two scans of a frame, or returns None if they agree."""
    if text := compare_lists(*(KeyPoints(len(own.records), own.records) for own in (scan, right))):
        return text
    if text := compare_planes(scan.thumbnail.cells, right.thumbnail.cells):
        return f"in the thumbnail, {text}"
    if scan.thumbnail[1:] != right.thumbnail[1:]:
        return f"the thumbnail's logarithms and steps are {scan.thumbnail[1:]}, and should be {right.thumbnail[1:]}"
    if scan.patches is None:
        return "a raw frame has no patches" if frame.conversion else None
    wanted = gather(frame.pixels, right.records) if right.patches is None else right.patches
    if (scan.patches.shape, scan.patches.dtype) != (wanted.shape, wanted.dtype):
        return f"the patches are {scan.patches.shape} of {scan.patches.dtype}, not {wanted.shape} of {wanted.dtype}"
    bits = f"u{wanted.itemsize}"  # the bits are compared, so that NaN equals itself
    for place, *pixel in np.argwhere(scan.patches.view(bits) != wanted.view(bits))[:1].tolist():
        found, value = (patches[place][tuple(pixel)] for patches in (scan.patches, wanted))
        return f"pixel {tuple(pixel)} of patch {place} is {found}, and should be {value}"
    return None


def edge_cases(backend: Backend, seed: int = 0) -> Iterator[Case]:
    """Yields the edge cases that the backend's rules, its bits and the depth of its median allow."""
    searches = (case for case in search_cases(seed) if case.search.rule in backend.rules)
    medians = (case for case in median_cases(seed) if len(case.frames) <= backend.max_depth)
    cases: Iterator[Case] = chain(searches, medians)
    return cases if backend.bits == 16 else filter(_fits_8_bits, cases)


def _fits_8_bits(case: Case) -> bool:
    if isinstance(case, MedianCase):
        planes = case.frames
    else:
        planes = [condition(frame, case.search.conditioning) for frame in case.frames]
        planes += [] if case.search.background is None else [case.search.background]
        if case.search.conditioning.ceiling == INVALID:  # then no level stands for an invalid pixel
            return all(plane.max() < 255 for plane in planes)
    return all(((plane < 255) | (plane == INVALID)).all() for plane in planes)


def first_difference(backend: Backend, cases: Iterable[Case] | None = None) -> Difference | None:
    """Runs the cases, by default the edge cases, until one differs from the reference or the device fails."""
    for case in edge_cases(backend) if cases is None else cases:
        try:
            if difference := next(_differences(backend, case), None):
                return difference
        except DeviceError as error:
            return Difference(case, f"the device failed: {error}")
    return None


def self_test(backend: Backend) -> Difference | None:
    """Runs a part of the edge cases that takes about a second, and returns the first difference."""
    cases = islice(edge_cases(backend), 0, None, SELF_TEST_STEP)
    return first_difference(backend, filter(_is_quick, cases))


def _is_quick(case: Case) -> bool:
    """Leaves out deep medians, and pixel types other than 16 bits, since each further type has to be compiled."""
    return len(case.frames) <= SELF_TEST_DEPTH if isinstance(case, MedianCase) else case.frames[0].pixels.dtype == "u2"


def _differences(backend: Backend, case: Case) -> Iterator[Difference]:
    reference = ReferenceBackend()
    if isinstance(case, MedianCase):
        if text := compare_planes(backend.median(case.frames), reference.median(case.frames)):
            yield Difference(case, f"in the median, {text}")
        return
    _, frames, search, capacity = case
    scans = (each.scan(frames, search) for each in (backend, reference))
    for index, (frame, scan, right) in enumerate(zip(frames, *scans, strict=True)):
        if text := compare_planes(*(each.condition(frame, search.conditioning) for each in (backend, reference))):
            yield Difference(case, f"in conditioning frame {index}, {text}", index)
        if text := compare_scans(scan, right, frame):
            yield Difference(case, f"in frame {index}, {text}", index)
        if len(right.records) >= capacity:
            points = backend.search([frame], search, capacity)[0]
            if text := compare_lists(points, KeyPoints(len(right.records), right.records[:capacity])):
                yield Difference(case, f"in frame {index}, with room for {capacity}, {text}", index)
