"""Follows a folder that a detector fills, or a file that grows, such as HDF5 in SWMR mode."""

import glob
import math
import re
import time
import traceback
from array import array
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any

from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import Frame, Origin
from mpfast.live.arrivals import Arrival, InFile, SeriesSetup
from mpfast.live.files import FileContents
from mpfast.live.sources.interface import Arrivals, LiveSource
from mpfast.live.unpacker import Unpacker
from mpfast.readers.hdf5.checksums import checksum_of
from mpfast.readers.options import files_of
from mpfast.readers.source import Stored, full_path
from mpfast.results.folder import RESULT_NAME
from mpfast.support.threads import map_ahead

POLL_SECONDS = 0.1
LOOKING_SHARE = 0.2  # while nothing comes, about this share of the time at most is spent on looking
RECENT_SECONDS = 2.0  # a file is still opened so long after it changed, since its time stamp is coarse
# How long to wait for a frame that cannot be read though later ones can, and for a missing master.
PATIENCE_SECONDS = 10.0
COMPARED, COMPARED_IF_GROWN = 32, 1  # about how many frames of a changed file are compared, beside the last one taken
UNREADABLE = 0

HDF5 = r"\.(h5|hdf5?|cxi|nxs|nx5)"
FRAME_FILE = re.compile(
    rf"({HDF5}|\.npy|_master_\d+\.(json|raw)|\.(cbf|tiff?|edf|img|mccd|mar\d+)(\.gz|\.bz2)?)$", re.I
)
LIVE_NAME = re.compile(r"live\w*\.(journal|progress|html)")
ONE_IMAGE = re.compile(r"\.cbf(\.gz|\.bz2)?$", re.I)
MASTER = re.compile(r"master|\.nxs$")
DATA_FILE = re.compile(r"(.*?)(?:_data)?_\d{6}\.h5")  # as DECTRIS's and Diamond's masters name theirs


@dataclass(eq=False)
class _Followed:
    """What is known of one file that is being followed, and how far it has been read."""

    series: SeriesSetup  # its name is the file's
    stamp: tuple[int, int] = (-1, -1)
    changed: float = 0.0
    looked: float = 0.0
    contents: FileContents = field(default_factory=FileContents)
    taken: int = 0  # how many frames have been handed over
    checksums: "array[int]" = field(default_factory=partial(array, "Q"))  # of each of those, or UNREADABLE
    checked: tuple[int, int] = (-1, -1)  # the stamp at which they were last known to be in the file
    problem: str = ""  # why the next frame cannot be read
    stuck_since: float = math.inf
    readable: int = -1  # a later frame that is known to be readable


class GrowingFiles(LiveSource):
    """Takes frames from a folder, a file or the files that match a pattern, while they are being written.

    It looks for changes again and again. Each time it takes masters first and then the other files in the order of
    their names. Each file's frames come in order.
    """

    can_wait = True

    def __init__(self, name: str, threads: int, output: Path | None = None) -> None:
        super().__init__(name)
        self._output = output and output.resolve()
        self._is_folder, self._threads = Path(name).is_dir() or name.endswith("/"), threads
        self._is_one = not self._is_folder and (Path(name).exists() or not glob.has_magic(name))
        self._pattern = glob.escape(name) + "/*" * self._is_folder if self._is_folder or self._is_one else name
        self._followed: dict[str, _Followed] = {}
        self._done: set[str] = set()
        self._finished: dict[str, _Followed] = {}  # read to their end, and looked at only when nothing else comes
        self._covered: dict[Stored, str] = {}  # the file through which each dataset is read
        self._changed = self._looked_in_vain = 0.0

    def prepare(self, unpacker: Unpacker) -> None:
        options = unpacker.detectors.options
        given = options.mask, *files_of(options.pedestal), *files_of(options.gain_map)
        self._reader, self._given = unpacker.files, {full_path(path) for path in given if path}

    def idle_seconds(self, last_arrival: float) -> float:
        """Counts only up to the last look that found nothing, and from the last change to a file.

        A slow disk, or a file that is still being filled, is therefore not taken for a pause.
        """
        return self._looked_in_vain - max(last_arrival, self._changed)

    def accounts(self) -> dict[str, Any]:
        return {name: self.counts[name] for name in ("unread_files", "rewritten_files")}

    def arrivals(self, stop: Event) -> Arrivals:
        while not stop.is_set():
            started, came = time.monotonic(), False
            with closing(self._reader):
                for arrival in self._sweep(stop):
                    came = True
                    yield arrival
            if (
                not came
                and not self._follow_rewritten()
                and not any(self._awaits_master(name, started) for name in self._followed)
            ):
                self._looked_in_vain = started
            stop.wait(0 if came else max(POLL_SECONDS, (time.monotonic() - started) / LOOKING_SHARE))
        self._follow_rewritten()
        self._look()
        with closing(self._reader):
            for file in self._followed.values():
                self._start_again_if_rewritten(file)
        for name, file in self._followed.items():
            if file.problem:
                self.counts["images_cut_off"] += max(file.contents.frames - file.taken - 1, 0)
                yield self._arrival(file, UnreadableFrame(file.problem))
            elif not self._has_master(name):
                self.counts["unread_files"] += file.taken < file.contents.frames

    def _follow_rewritten(self) -> bool:
        """Takes up again the finished files that have changed, and says whether there are any."""
        changed = [name for name, file in self._finished.items() if _stamp(name) not in (None, file.stamp)]
        self._followed |= {name: self._finished.pop(name) for name in changed}
        return bool(changed)

    def _start_again_if_rewritten(self, file: _Followed) -> None:
        """Goes back to a file's first frame if the frames that were taken from it have changed.

        A file that only grows still holds them. Only a few are compared.
        """
        if file.checked == file.stamp or not file.checksums:
            file.checked = file.stamp
            return
        grew = file.stamp[0] > file.checked[0]
        step = max(file.taken // (COMPARED_IF_GROWN if grew else COMPARED), 1)
        events = (
            event for event in {*range(0, file.taken, step), file.taken - 1} if file.checksums[event] != UNREADABLE
        )
        frames = {event: self._read(file, event, as_it_is=True) for event in events}
        read = {event: checksum_of(frame.raw_pixels) for event, frame in frames.items() if isinstance(frame, Frame)}
        if any(checksum != file.checksums[event] for event, checksum in read.items()):
            self.counts["rewritten_files"] += 1
            file.taken, file.checksums, file.readable, file.problem = 0, array("Q"), -1, ""
            file.checked = file.stamp
        elif len(read) == len(frames):
            file.checked = file.stamp

    def _look(self) -> None:
        """Starts to follow new files, and notes which of the followed files have changed or gone."""
        now = time.monotonic()
        for name in glob.iglob(self._pattern, recursive=True):  # noqa: PTH207 (the pattern may be absolute)
            if name in self._done or name in self._followed:
                continue
            if (
                (self._is_folder and not FRAME_FILE.search(name))
                or full_path(name) in self._given
                or Path(name).is_dir()
                or self._is_result(Path(name))
            ):
                self._done.add(name)
            else:
                self._followed[name] = _Followed(SeriesSetup(full_path(name), is_file=True))
        for name, file in list(self._followed.items()):
            if (stamp := _stamp(name)) is None:  # it may have been renamed into place
                del self._followed[name]
                if file.taken:
                    self._finish(name, file)
            elif stamp != file.stamp:
                file.stamp, file.changed, self._changed = stamp, now, now
        if self._changed == now:
            self._reader.close()  # another thread may have opened a file before it changed, and would show it as it was

    def _is_result(self, path: Path) -> bool:
        """Tells whether the run itself has written this file, whose frames it must not take again."""
        is_named_so = RESULT_NAME.fullmatch(path.name) or LIVE_NAME.fullmatch(path.name)
        return bool(is_named_so) and path.parent.resolve() == self._output

    def _sweep(self, stop: Event) -> Iterator[Arrival]:
        """Looks at the files once, and yields the new frames of those that are due."""
        looked = time.monotonic()
        self._look()
        due = sorted(filter(lambda name: self._is_due(name, looked), self._followed), key=_order)
        for name in due:
            self._start_again_if_rewritten(self._followed[name])
        firsts = map_ahead(self._open, map(self._followed.__getitem__, due), self._threads)
        for name, first in zip(due, firsts, strict=True):
            file = self._followed[name]
            if stop.is_set():
                return
            if not self._is_repeat(file):
                yield from self._new_frames(file, first, stop)
            if self._is_repeat(file) or (file.taken and not file.contents.may_grow):
                self._finish(name, self._followed.pop(name))

    def _finish(self, name: str, file: _Followed) -> None:
        self._done.add(name)
        if file.taken:
            self._finished[name] = file

    def _is_due(self, name: str, looked: float) -> bool:
        """Tells whether a file is to be opened in the sweep that began at the time `looked`."""
        file = self._followed[name]
        if file.changed >= looked and not re.search(f"{HDF5}$", name):  # it may be of full size, and not yet filled
            return False
        if self._awaits_master(name, looked) or (self._has_master(name) and looked - file.changed < PATIENCE_SECONDS):
            return False
        if file.problem and file.contents.may_grow:  # as a master that waits for its next data file
            return self._is_one or file.looked < max(self._changed + RECENT_SECONDS, looked - PATIENCE_SECONDS)
        return self._is_one or file.looked < file.changed + RECENT_SECONDS

    def _has_master(self, name: str) -> bool:
        data = DATA_FILE.fullmatch(name)
        return bool(data and any(data[1] + end in self._followed for end in ("_master.h5", ".nxs")))

    def _awaits_master(self, name: str, now: float) -> bool:
        """Tells whether this is a new data file whose master has not come yet, but still may."""
        is_new_data = now - self._followed[name].changed < PATIENCE_SECONDS and "_data_" in Path(name).name
        return self._is_folder and is_new_data and bool(DATA_FILE.fullmatch(name)) and not self._has_master(name)

    def _open(self, file: _Followed) -> Frame | UnreadableFrame | None:
        """Counts a file's frames, and reads the first new one, if there is one."""
        file.looked = time.monotonic()
        try:
            if not ONE_IMAGE.search(file.series.name):
                file.contents = self._reader.contents(file.series.name)
        except UnreadableFrame as error:
            return _detached(error)
        return self._read(file, file.taken) if file.taken < file.contents.frames else None

    def _read(self, file: _Followed, event: int, as_it_is: bool = False) -> Frame | UnreadableFrame:
        """Reads a frame, or returns why it cannot be read.

        A frame of nothing but zeros is taken not to have been written yet, unless `as_it_is` is set. HDF5 is exempt,
        since it records what has been written.
        """
        try:
            frame = self._reader.read_from_file(Origin(file.series.name, event))
        except UnreadableFrame as error:
            return _detached(error)
        if as_it_is or re.search(f"{HDF5}$", file.series.name) or frame.raw_pixels.any():
            return frame
        return UnreadableFrame(f"{file.series.name}: the frame holds only zeros, and may never have been written")

    def _is_repeat(self, file: _Followed) -> bool:
        """Tells whether all of a file's frames come through other files. If not, it claims its datasets."""
        name, datasets = file.series.name, file.contents.datasets
        if datasets and not file.taken and all(self._covered.get(dataset, name) != name for dataset in datasets):
            return True
        for dataset in file.contents.covered:
            self._covered.setdefault(dataset, name)
        return False

    def _new_frames(self, file: _Followed, first: Frame | UnreadableFrame | None, stop: Event) -> Iterator[Arrival]:
        file.problem = ""
        later = map_ahead(partial(self._read, file), range(file.taken + 1, file.contents.frames), self._threads)
        for frame in chain([first], later) if first else ():
            if isinstance(frame, Frame):
                file.stuck_since = math.inf
                if not self.counts["series"]:
                    self._reader.refuse_raw(file.series.name)
                self.counts["series"] = 1
            elif isinstance(frame.__cause__, InputError) and not self.counts["series"] and self._is_settled(file):
                raise InputError(str(frame))
            elif not self._is_passed_over(file):
                file.problem = str(frame)
                return
            yield self._arrival(file, frame)
            if stop.is_set():
                return

    def _is_settled(self, file: _Followed) -> bool:
        """Tells whether a failure to read this file can be blamed on an option.

        It cannot if the file may be half written, or may be one without frames among others.
        """
        return file.looked > file.changed + RECENT_SECONDS and (
            self._is_one or file.contents.may_grow or bool(ONE_IMAGE.search(file.series.name))
        )

    def _is_passed_over(self, file: _Followed) -> bool:
        """Tells whether the next frame has long been unreadable while a later one can be read."""
        file.stuck_since = min(file.stuck_since, time.monotonic())
        if file.readable < file.taken and time.monotonic() - file.stuck_since >= PATIENCE_SECONDS:
            left = max(file.contents.frames - file.taken - 1, 0)
            later = (file.taken + min(1 << bit, left) for bit in range(left.bit_length() + bool(left)))
            file.readable = next((event for event in later if isinstance(self._read(file, event), Frame)), -1)
        return file.readable > file.taken

    def _arrival(self, file: _Followed, frame: Frame | UnreadableFrame) -> Arrival:
        """Counts a file's next frame as taken, and returns its `Arrival`."""
        event, file.taken = file.taken, file.taken + 1
        file.checksums.append(checksum := checksum_of(frame.raw_pixels) if isinstance(frame, Frame) else UNREADABLE)
        if isinstance(frame, UnreadableFrame):
            return Arrival(file.series, event, {"": InFile(problem=str(frame))})
        self._reader.held[Origin(file.series.name, event)] = frame
        return Arrival(file.series, event, {"": InFile(frame.detector.shape, frame.raw_pixels.nbytes, "", checksum)})


def _stamp(name: str) -> tuple[int, int] | None:
    """Returns a file's size and the time of its last change, or None if it is gone."""
    try:
        status = Path(name).stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_ctime_ns  # unlike the time of writing, no copying program can set this back


def _detached(error: UnreadableFrame) -> UnreadableFrame:
    """Returns the error without its tracebacks.

    They would keep the file open, and HDF5 would then go on showing the file as it was.
    """
    link: BaseException | None = error
    while link:
        traceback.clear_frames(link.__traceback__)
        link = link.with_traceback(None).__context__
    return error


def _order(name: str) -> list[Any]:
    """Returns a key that sorts masters first, and `9.cbf` before `10.cbf`."""
    pieces = re.split(r"(\d+)", name, flags=re.ASCII)
    return [
        not MASTER.search(Path(name).name),
        *(int(piece) if place % 2 else piece for place, piece in enumerate(pieces)),
    ]
