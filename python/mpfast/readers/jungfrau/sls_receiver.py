"""slsReceiver's binary files: a master, and for each UDP port some .raw files, with a header to each frame."""

import glob
import json
import math
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.backends.arithmetic import INVALID, MODULE_COLUMNS, MODULE_ROWS
from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import Values
from mpfast.jungfrau.packets import DETECTOR_TYPE, JUNGFRAU_MODULE
from mpfast.readers.dropped import read_dropped
from mpfast.readers.source import Events, FrameFile, Mask, Pixels, Stored, Wanted, check_frame_size
from mpfast.readers.storage import StoredBox
from mpfast.support.frame_buffers import FrameBuffers

HEADER = np.dtype(
    {
        "names": ["frame_number", "bunch_id", "timestamp", "daq_info", "detector_type", "packets"],
        "formats": ["<u8", "<u8", "<u8", "<u4", "u1", "64u1"],
        "offsets": [0, 16, 24, 40, 46, 48],
    }
)
NO_ROI = -1, 0xFFFFFFFF
MASTER_BYTES = 1 << 20
MOST_LOST = 1 << 24  # frames that a master may count beyond those in its files

_MASTER = re.compile(r"(.*)_master_(\d+)\.(json|raw)")  # releases before 7 write it as text
_DATA = re.compile(r"(.*)_d(\d+)_f(\d+)_(\d+)\.raw")


def is_sls_file(path: Path) -> bool:
    return bool(_MASTER.fullmatch(path.name) or _DATA.fullmatch(path.name))


def is_sls_master(path: Path) -> bool:
    return bool(_MASTER.fullmatch(path.name))


def master_of(path: Path) -> Path | None:
    """Returns where a data file's master would be, or None if the name is not that of a data file."""
    if not (match := _DATA.fullmatch(path.name)):
        return None
    text = path.with_name(f"{match[1]}_master_{match[4]}.raw")
    return text if text.is_file() else text.with_suffix(".json")


class _Master(NamedTuple):
    ports: int = 1
    port_rows: int = MODULE_ROWS
    rows_read: int = MODULE_ROWS  # about the middle of each module
    frames: int = 0


def _read_master(path: Path) -> _Master:
    with path.open("rb") as file:
        text = file.read(MASTER_BYTES)
    try:
        fields = json.loads(text) if path.suffix == ".json" else _text_fields(path, text.decode("utf-8-sig"))
        stated = {key.lower(): value for key, value in fields.items()}
        detector, ports = str(stated["detector type"]), int(stated["geometry"]["x"]) * int(stated["geometry"]["y"])
        shape = int(stated["pixels"]["y"]), int(stated["pixels"]["x"])
        regions = stated.get("receiver rois") or [stated.get("receiver roi", {})]  # a list since release 10
        cropped = _is_cropped(regions, ports * shape[0] * shape[1])
        rows_read, frames = int(stated.get("number of rows", MODULE_ROWS)), int(stated.get("frames in file", 0))
    except (ValueError, KeyError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise UnreadableFrame(f"it is not a whole slsReceiver master ({type(error).__name__}: {error})") from error
    if detector.lower() != "jungfrau":
        raise InputError(f"it is from a {detector[:40]}; of slsReceiver's files, only JUNGFRAU's are read")
    if cropped or shape not in ((MODULE_ROWS, MODULE_COLUMNS), (MODULE_ROWS // 2, MODULE_COLUMNS)):
        raise InputError("its frames are cropped to a region of interest; only whole modules are read")
    check_frame_size(ports * shape[0], shape[1])
    if ports * shape[0] % MODULE_ROWS or not 0 < rows_read <= MODULE_ROWS:
        raise InputError(f"{ports} ports of {shape[0]} rows, with {rows_read} read out, are not whole modules")
    return _Master(ports, shape[0], rows_read, frames)


def _text_fields(master: Path, text: str) -> dict[str, Any]:
    """Returns a text master's `name : value` lines in the form of a JSON master.

    A text master does not state its ports, so they are counted from the data files beside it.
    """
    lines = (line.partition(":") for line in text.partition("#Frame Header")[0].splitlines())
    fields = {name.strip().lower(): value.strip() for name, _, value in lines}
    x, y = re.findall(r"\d+", fields.get("pixels") or f"{fields['x']} {fields['y']}")
    beside = (match for file in master.parent.iterdir() if (match := _DATA.fullmatch(file.name)))
    ports = 1 + max((int(own[2]) for own in beside if master.name == f"{own[1]}_master_{own[4]}.raw"), default=0)
    interfaces = int(fields.get("number of udp interfaces", 1))
    ports += -ports % interfaces  # a module's second port may have sent nothing
    detector = fields.get("detector type", str(DETECTOR_TYPE))  # release 4 has a number there, or no such line
    return fields | {
        "detector type": "jungfrau" if detector == str(DETECTOR_TYPE) else detector,
        "pixels": {"x": x, "y": y},
        "geometry": {"x": 1, "y": ports},
    }


def _is_cropped(regions: list[dict[str, int]], pixels: int) -> bool:
    """Says whether the regions of interest leave anything out. Release 10 states the whole detector as one."""
    boxes = [own for own in regions if own.get("xmin", -1) not in NO_ROI]
    area = sum(math.prod(own.get(f"{axis}max", 0) - own.get(f"{axis}min", 0) + 1 for axis in "xy") for own in boxes)
    return bool(boxes) and area != pixels


def _read_header(file: Any, offset: int) -> Any:
    file.seek(offset)
    return np.frombuffer(file.read(HEADER.itemsize), HEADER)[0]


class _Port:
    """The whole frames in one port's files, by the detector's frame number."""

    def __init__(self, files: list[Path], rows: int) -> None:
        self.files, self.frame_bytes = files, HEADER.itemsize + 2 * rows * MODULE_COLUMNS
        each = [self._frame_numbers(file) for file in files]
        self._starts = np.cumsum([0, *map(len, each)])
        numbers = np.concatenate([np.empty(0, np.uint64), *each])
        self.numbers, self._places = np.unique(numbers, return_index=True)
        self.stored = len(numbers)
        headers = b"".join(read_dropped(file)[1] for file in files)
        self.dropped = np.frombuffer(headers, HEADER, len(headers) // HEADER.itemsize)["frame_number"]

    def _frame_numbers(self, path: Path) -> NDArray[np.uint64]:
        """Returns the frame numbers in a data file. Only a file with gaps has all its headers read."""
        offsets = range(0, path.stat().st_size - self.frame_bytes + 1, self.frame_bytes)
        with path.open("rb", buffering=0) as file:
            ends = [int(_read_header(file, offset)["frame_number"]) for offset in (*offsets[:1], *offsets[-1:])]
            if ends and ends[1] - ends[0] + 1 == len(offsets):
                return np.arange(len(offsets), dtype=np.uint64) + np.uint64(ends[0])
            return np.array([_read_header(file, offset)["frame_number"] for offset in offsets], np.uint64)

    def locate(self, number: np.uint64) -> tuple[int, int] | None:
        """Returns which file holds the frame, and its place there."""
        at = self.numbers.searchsorted(number)
        if at == len(self.numbers) or self.numbers[at] != number:
            return None
        index = int(self._starts.searchsorted(self._places[at], "right")) - 1
        return index, int(self._places[at] - self._starts[index])

    def storage(self, number: np.uint64) -> Iterator[StoredBox]:
        if place := self.locate(number):
            index, row = place
            shape = int(self._starts[index + 1] - self._starts[index]), self.frame_bytes
            yield StoredBox(self._real_paths[index], "", shape, (range(row, row + 1), range(self.frame_bytes)))

    @cached_property
    def _real_paths(self) -> list[Path]:
        return [file.resolve() for file in self.files]

    def read(self, number: np.uint64, pixels: Pixels | None = None) -> Any | None:
        """Fills `pixels` and returns the header, or returns None if nothing of the frame arrived at this port."""
        if (place := self.locate(number)) is None:
            return None
        index, row = place
        with self.files[index].open("rb") as file:
            header = _read_header(file, row * self.frame_bytes)
            if header["detector_type"] != DETECTOR_TYPE or header["frame_number"] != number:
                raise UnreadableFrame(f"its header in {self.files[index].name} is damaged, or not a JUNGFRAU's")
            if pixels is not None and file.readinto(pixels.data) != pixels.nbytes:
                raise UnreadableFrame(f"{self.files[index].name} is truncated")
        return header if header["packets"].any() else None


class SlsFile(FrameFile):
    """A master with all its data files, or one data file of a single module."""

    format = "slsReceiver"
    dtype = np.dtype(np.uint16)
    raw_detector = "Jungfrau"
    has_metadata = True

    def __init__(self, path: Path, buffers: FrameBuffers | None = None) -> None:
        super().__init__(path)
        self._buffers = buffers or FrameBuffers()
        if match := _MASTER.fullmatch(path.name):
            master, self.is_master = _read_master(path), True
            self._ports = [_Port(_data_files(path, match, port), master.port_rows) for port in range(master.ports)]
            if not any(port.files for port in self._ports):
                raise UnreadableFrame(f"there is no {match[1]}_d0_f0_{match[2]}.raw beside it")
            count = master.frames
        else:
            beside = master_of(path)
            master = _read_master(beside) if beside and beside.is_file() else _Master()
            if master.ports > 1:
                raise InputError(f"it holds a part of each frame; name its master, {beside}")
            self._ports = [_Port([path], master.port_rows)]
            count = math.ceil(path.stat().st_size / self._ports[0].frame_bytes)
        self._dropped = np.concatenate([port.dropped for port in self._ports])
        self._numbers = np.unique(np.concatenate([self._dropped, *(port.numbers for port in self._ports)]))
        count = max(count, *(port.stored for port in self._ports))
        self.events = Events.stack(max(len(self._numbers), min(count, len(self._numbers) + MOST_LOST)))
        modules = master.ports * master.port_rows // MODULE_ROWS
        self.shapes = {"": (modules, MODULE_ROWS, MODULE_COLUMNS)}
        if master.rows_read < MODULE_ROWS:
            unread = abs(np.arange(MODULE_ROWS) - (MODULE_ROWS - 1) / 2) > master.rows_read / 2
            self.static_mask = np.tile(unread[:, None], (modules, MODULE_COLUMNS))
        if self._numbers.size and (gaps := int(self._numbers[-1] - self._numbers[0]) + 1 - len(self._numbers)):
            self.notes.append(f"{gaps:,} frame numbers are missing from {path}")

    def read(self, event: int) -> tuple[Pixels, Mask | None]:
        """Returns the raw frame. Lost packets are filled with ones, as in the receiver's own padding."""
        pixels = self._buffers.empty(self.shapes[""], "<u2").reshape(
            len(self._ports), -1, *JUNGFRAU_MODULE.packet["pixels"].shape
        )
        for port, packets in zip(self._ports, pixels, strict=True):
            if (header := port.read(self._number(event), packets)) is None:
                packets[:] = INVALID
            else:
                packets[np.unpackbits(header["packets"], count=len(packets), bitorder="little") == 0] = INVALID
        return pixels.reshape(-1, MODULE_COLUMNS), None

    def daq_info(self, event: int) -> int:
        return int(self._header(event)["daq_info"])

    def shot_values(self, event: int, wanted: Wanted = None) -> Values:
        header = self._header(event)
        return super().shot_values(event) | {f"/sls/{name}": header[name] for name in (HEADER.names or ())[:4]}

    def storage(self, event: int) -> Iterator[StoredBox]:
        for port in self._ports:
            yield from port.storage(self._number(event))

    def dropped_events(self) -> NDArray[np.bool_]:
        return np.pad(np.isin(self._numbers, self._dropped), (0, len(self.events) - len(self._numbers)))

    def write_metadata(self, event: int, group: Any) -> None:
        master = self.path if self.is_master else master_of(self.path)
        if master and master.is_file():
            group["master"] = master.read_bytes().replace(b"\0", b"")

    def linked_files(self) -> set[Path]:
        return {file.resolve() for port in self._ports for file in port.files}

    def datasets(self) -> set[Stored]:
        return {(file, "") for file in self.linked_files()}

    covered = datasets

    def _number(self, event: int) -> Any:
        if event >= len(self._numbers):
            raise UnreadableFrame(
                "the frame is in no data file: one is missing or truncated, or repeats a frame number"
            )
        return self._numbers[event]

    def _header(self, event: int) -> Any:
        for port in self._ports:
            if (header := port.read(self._number(event))) is not None:
                return header
        raise UnreadableFrame("none of the frame's packets arrived")


def _data_files(master: Path, name: re.Match[str], port: int) -> list[Path]:
    found = master.parent.glob(f"{glob.escape(name[1])}_d{port}_f[0-9]*_{name[2]}.raw")
    numbered = {int(match[3]): file for file in found if (match := _DATA.fullmatch(file.name)) and match[1] == name[1]}
    return [numbered[number] for number in sorted(numbered)]
