"""Which frames a European XFEL run folder holds, and where each module stores its part of them.

`extra_data` reads each file's sources and train index. Its detector classes are not used, as they refuse a run whose
modules differ in frames per train.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError, UnreadableFrame, cause
from mpfast.readers.source import Shape

Integers = NDArray[np.int64]

_FILE = re.compile(r"[A-Z]+-R\d+-(?P<writer>[A-Z]+)\w*-S\d+\.h5")
_SOURCE = re.compile(
    r"(?P<detector>[^/]+)/(?:DET|CORR)/(?:(?P<channel>\d+)CH\d|(?:MODULE_|RECEIVER-|JNGFR)(?P<jungfrau>\d+)):\w+"
)
_MODULE_COUNTS = {"AGIPD1M": 16, "AGIPD500K": 8, "LPD1M": 16, "JF4M": 8, "JF1M": 2, "JF500K": 1}


class ModuleFile(NamedTuple):
    """One module's part of one file."""

    path: Path
    module: int  # as numbered in its source's name
    data: str
    mask: str | None
    pulses: str | None  # None for JUNGFRAU, whose every row is a burst of frames with no pulse ids
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def burst(self) -> int:
        """The number of frames in each row of the dataset."""
        return 1 if self.pulses else self.shape[1]


@dataclass(frozen=True)
class RunIndex:
    """Where each frame of a run's detector is stored. The frames are in order of train, and then of pulse.

    It is made once, and pickled to the workers.
    """

    detector: str
    modules: range
    parts: list[ModuleFile]
    stretches: Integers  # rows of train, part, first row and count of rows, sorted
    trains: Integers
    starts: Integers  # the first frame of each train, then the number of frames
    pulses: Integers  # for each frame
    cells: NDArray[np.uint16]
    files: list[Path]
    damaged: dict[Path, str]

    def ids(self, event: int) -> tuple[int, int, int]:
        """Returns the train, pulse and memory cell of a frame."""
        train = self.trains[np.searchsorted(self.starts, event, "right") - 1]
        return int(train), int(self.pulses[event]), int(self.cells[event])

    def stretches_of(self, train: int) -> list[tuple[ModuleFile, range]]:
        """Returns each module's file that holds some of this train, with the rows that do."""
        low, high = np.searchsorted(self.stretches[:, 0], (train, train + 1))
        rows = self.stretches[low:high].tolist()
        return [(self.parts[part], range(first, first + count)) for _, part, first, count in rows]


def is_xfel_run(path: Path) -> bool:
    """Tells whether this is a folder with a file that is named as European XFEL names a run's."""
    return path.is_dir() and any(_FILE.fullmatch(file.name) for file in path.glob("*.h5"))


def index_run(folder: Path, wanted: str | None) -> RunIndex:
    """Reads the index of each file in a run folder, for the `wanted` detector or else the only calibrated one."""
    try:
        from extra_data.file_access import FileAccess
    except ImportError as error:
        raise InputError("a European XFEL run needs extra-data: pip install 'mpfast[xfel]'") from error

    files = sorted(file for file in folder.glob("*.h5") if _FILE.fullmatch(file.name))
    found: dict[str, _Detector] = defaultdict(_Detector)
    raw: dict[str, str] = {}
    damaged: dict[Path, str] = {}
    for path in files:
        try:
            _scan(FileAccess, path, found, raw)
        except Exception as error:  # a damaged file can make a decoder raise anything
            damaged[path] = cause(error)
    found = {name: detector for name, detector in found.items() if detector.cells}
    if not (found or raw) and damaged:
        path, problem = next(iter(damaged.items()))
        raise UnreadableFrame(f"{path.name}: {problem}")
    name = _choose(sorted(found), raw, wanted)
    writers = {_writer(part.path) for part in found[name].parts}
    return found[name].index(name, files, {path: why for path, why in damaged.items() if _writer(path) in writers})


def _writer(path: Path) -> str:
    """Returns the part of a file's name that says what wrote it, such as AGIPD, JNGFR or DA.

    It tells whether a damaged file costs any frames. One of motor positions does not.
    """
    return _FILE.sub(r"\g<writer>", path.name)


def _choose(calibrated: list[str], raw: dict[str, str], wanted: str | None) -> str:
    if wanted in calibrated or (not wanted and len(calibrated) == 1):
        return wanted or calibrated[0]
    if raw and (wanted in raw or not calibrated):
        name = wanted if wanted and wanted in raw else min(raw)
        raise InputError(f"{name} is raw, gain-encoded {raw[name]} data; use the facility's calibrated run (proc)")
    if not calibrated:
        raise InputError("the run holds no frames of an AGIPD, LPD or JUNGFRAU detector")
    raise InputError(f"choose the run's detector with --dataset from {', '.join(calibrated)}")


def _scan(open_file: Callable[[str], Any], path: Path, found: dict[str, "_Detector"], raw: dict[str, str]) -> None:
    access = open_file(str(path))
    try:
        for source in sorted(access.instrument_sources - access.legacy_sources.keys()):
            if not (match := _SOURCE.fullmatch(source)):
                continue
            name = match["detector"]
            kind = "JUNGFRAU" if match["jungfrau"] else next((k for k in ("AGIPD", "LPD") if k in name), None)
            if kind is None:
                continue
            group, key, cell_key = ("data", "adc", "memoryCell") if match["jungfrau"] else ("image", "data", "cellId")
            firsts, counts = access.get_index(source, group)
            if not counts.any():
                continue
            stored = access.file[f"INSTRUMENT/{source}/{group}"]
            data = stored[key]
            if data.dtype == np.uint16 if match["jungfrau"] else data.ndim == 4:
                raw[name] = kind
                continue
            mask = f"{stored.name}/mask" if "mask" in stored else None
            pulses = None if match["jungfrau"] else f"{stored.name}/pulseId"
            module = int(match["jungfrau"] or match["channel"])
            part = ModuleFile(path, module, data.name, mask, pulses, data.shape, data.dtype)
            index = np.column_stack([access.train_ids, firsts, counts]).astype(np.int64)
            found[name].add(part, index[counts > 0], access.file[pulses][:] if pulses else None, stored[cell_key][:])
    finally:
        access.close()


class _Detector:
    """Collects the frames that any module of one detector has."""

    def __init__(self) -> None:
        self.parts: list[ModuleFile] = []
        self.stretches: list[Integers] = []
        self.pulses: dict[int, Integers] = {}  # by train
        self.cells: dict[int, NDArray[np.uint16]] = {}

    def add(self, part: ModuleFile, index: Integers, pulses: NDArray[Any] | None, cells: NDArray[Any]) -> None:
        rows = min(part.shape[0], len(cells), len(cells if pulses is None else pulses))
        if index[:, 1:].min() < 0 or index[:, 1:].sum(axis=1).max() > rows:
            raise UnreadableFrame(f"its index reaches past the end of {part.data}")
        for train, first, count in index.tolist():
            own = np.tile(np.arange(part.burst), count) if pulses is None else pulses[first : first + count]
            own, own_cells = own.ravel().astype(np.int64), cells[first : first + count].ravel().astype(np.uint16)
            if train in self.pulses:
                if np.array_equal(own, self.pulses[train]):
                    continue
                own, own_cells = np.append(self.pulses[train], own), np.append(self.cells[train], own_cells)
            self.pulses[train], places = np.unique(own, return_index=True)
            self.cells[train] = own_cells[places]
        self.stretches.append(np.insert(index, 1, len(self.parts), axis=1))
        self.parts.append(part)

    def index(self, name: str, files: list[Path], damaged: dict[Path, str]) -> RunIndex:
        if len(shapes := {part.shape[-2:] for part in self.parts}) > 1:
            raise InputError(f"the modules of {name} differ in shape: {sorted(shapes)}")
        trains = sorted(self.pulses)
        stretches = np.concatenate(self.stretches)
        return RunIndex(
            name,
            self._modules(name),
            self.parts,
            np.asfortranarray(stretches[np.argsort(stretches[:, 0], kind="stable")]),
            np.array(trains),
            np.cumsum([0, *(len(self.pulses[train]) for train in trains)]),
            np.concatenate([self.pulses[train] for train in trains]),
            np.concatenate([self.cells[train] for train in trains]),
            files,
            damaged,
        )

    def _modules(self, name: str) -> range:
        """Returns the numbers of the whole detector's modules, whether they are present or not."""
        numbers = [part.module for part in self.parts]
        first = min(0 if self.parts[0].pulses else 1, *numbers)
        count = next((count for kind, count in _MODULE_COUNTS.items() if kind in name), 0)
        if count and max(numbers) >= first + count:  # JUNGFRAUs are numbered through the whole instrument
            first = min(numbers)
        return range(first, max(first + count, max(numbers) + 1))
