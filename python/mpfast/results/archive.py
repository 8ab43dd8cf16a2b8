"""Saves the kept frames in `hits.cxi`, with their geometry in `hits.geom` and their NXmx form in `hits.nxs`."""

import hashlib
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count
from typing import Any

import numpy as np

from mpfast.errors import InputError
from mpfast.frame import FrameSource
from mpfast.pipeline.result import FrameResult
from mpfast.readers.geometry.crystfel import PLACEHOLDER, placeholder, read_geometry
from mpfast.readers.geometry.slab import UNSTATED_GAIN
from mpfast.readers.source import full_path
from mpfast.results import FORMAT_VERSION
from mpfast.results.chunks import WriteChunk, write_chunk
from mpfast.results.cxi import append_rows, create_cxi
from mpfast.results.folder import ResultFolder, write_behind
from mpfast.results.frame_stack import DATA, MASK, FrameStack, PackedFrame
from mpfast.results.holes import PAGE, FileWithHoles, Hole
from mpfast.results.learned import LearnedMaps
from mpfast.results.nexus import write_nxmx
from mpfast.results.peaks import PEAK_GROUP, PeakList
from mpfast.results.raw_stack import RawStack
from mpfast.results.table import open_text

MOST_OPEN_FILES = 8
WRITE_BEHIND_BYTES = 16 << 20

SAMPLED_MISS = f"{PEAK_GROUP}/sampled_miss"
SAMPLE_WEIGHT = f"{PEAK_GROUP}/sample_weight"

# These come first: CrystFEL applies a top-level value only to the panels named after it.
GEOMETRY_HEAD = f"""\
; Written by mpfast, format version {FORMAT_VERSION}
data = {DATA}
dim0 = %
dim1 = ss
dim2 = fs
mask0_data = {MASK}
mask0_goodbits = 0x0
mask0_badbits = 0x1
"""
PEAK_LIST_LINES = f"peak_list = {PEAK_GROUP}\npeak_list_type = cxi\n"


@dataclass
class Archived:
    """What a run has saved so far. Geometries are known by the digests of their texts."""

    files: list[dict[str, Any]] = field(default_factory=list)  # as the summary has them
    lists: dict[str, str] = field(default_factory=dict)  # the name of the list for each geometry
    gains: dict[str, float | None] = field(default_factory=dict)  # that the first file of each geometry was given


class HitFile:
    """Writes one CXI file, with its peak list, its geometry and its NXmx form."""

    def __init__(
        self,
        folder: ResultFolder,
        stem: str,
        like: PackedFrame,
        regions: int,
        learned: LearnedMaps,
        resources: ExitStack,
        holes: list[Hole] | None,
        measured_gain: Callable[[], float | None],
    ) -> None:
        self._folder, self._resources, self._unflushed = folder, resources, 0
        self._geometry_path, self._text = folder.stage(f"{stem}.geom"), like.geometry
        self._measured_gain = measured_gain
        path = folder.stage(f"{stem}.cxi")
        write: WriteChunk = write_chunk
        if holes is None:
            file = self._file = resources.enter_context(create_cxi(path))
        else:
            sparse = resources.enter_context(FileWithHoles(path, holes))
            file = self._file = resources.enter_context(create_cxi(sparse, alignment_interval=PAGE))
            write = sparse.write_chunk
        self.frames = FrameStack(file, like, partial(learned.pixels_of, like.shape), write)
        self._peaks = PeakList(file, regions)
        self._raw = RawStack(file, like.shape, like.compression, write) if like.raw else None
        append_rows(file, {SAMPLED_MISS: np.empty(0, np.uint8), SAMPLE_WEIGHT: np.empty(0, np.float32)})
        self.counts: dict[str, Any] = {
            "file": f"{stem}.cxi",
            "kept": 0,
            "sampled_misses": 0,
        }
        self._write_geometry()
        with suppress(InputError):  # past the limits of a geometry, as with thousands of modules
            read_geometry(self._geometry_path, with_placeholders=True)
            self.counts["nexus"] = folder.free_name(stem, ".nxs")
            folder.stage(self.counts["nexus"])

    def _write_geometry(self) -> None:
        with open_text(self._geometry_path) as geometry:
            geometry.write(f"{GEOMETRY_HEAD}{PEAK_LIST_LINES}\n{self._text.rstrip()}\n")
        self.counts["geometry_complete"] = PLACEHOLDER not in self._text

    def add(self, source: FrameSource, index: int, result: FrameResult, frame: PackedFrame) -> None:
        """Appends the frame with this number in the `source`, and its result."""
        if self._raw:
            self._raw.add(frame.raw, frame.calibration, frame.checksums[1], lambda: source.read(index).conversion)
        self.frames.add(source, index, frame, {SAMPLED_MISS: not result.kept, SAMPLE_WEIGHT: frame.weight})
        self._peaks.add(result)
        self.counts["kept" if result.kept else "sampled_misses"] += 1
        self._unflushed += sum(len(chunk) for chunk in (frame.pixels, frame.raw) if isinstance(chunk, bytes))
        if self._unflushed > WRITE_BEHIND_BYTES:
            with self._folder.staged(self.counts["file"]).open("rb") as stored:
                write_behind(stored.fileno())
            self._unflushed = 0

    def finish(self) -> None:
        """Completes and closes the CXI file, and writes its geometry with the gain that the run measured."""
        self.frames.finish()
        self._peaks.flush()
        if self._raw:
            self._raw.finish()
        gain = self._measured_gain()
        line = f"adu_per_photon = {gain:.3g} ; measured on the frames" if gain else placeholder("adu_per_photon", 1)
        self._text = self._text.replace(UNSTATED_GAIN, line)
        self._write_geometry()
        if name := self.counts.get("nexus"):
            geometry = read_geometry(self._geometry_path, with_placeholders=True)
            write_nxmx(
                self._folder.staged(name),
                geometry,
                self._text,
                self._file,
                self.counts["file"],
                self.frames.masks.common(),
            )
        self._resources.close()


class Archive:
    """Sends each frame to the file of its kind: `hits.cxi`, `hits_2.cxi` and so on."""

    def __init__(
        self,
        folder: ResultFolder,
        regions: int,
        learned: LearnedMaps,
        resources: ExitStack,
        holes: list[Hole] | None = None,
        archived: Archived | None = None,
    ) -> None:
        """Goes on from the files that were `archived` before.

        Chunks that are `Waiting` need a list for their `holes`.
        """
        self._archived = archived or Archived()
        self.files = self._archived.files
        self._folder, self._holes = folder, holes
        self._regions, self._learned = regions, learned
        self._resources = resources
        self._open: dict[object, HitFile] = {}  # the least recently used first
        spare = (f"hits_{number}" for number in count(max(len(self.files) + 1, 2)))
        free = (stem for stem in spare if folder.is_free(f"{stem}.cxi") and folder.is_free(f"{stem}.geom"))
        self._stems = free if self.files else chain(["hits"], free)

    def file_for(self, frame: PackedFrame) -> HitFile:
        """Returns the open file for frames of this kind, and begins one if there is none."""
        file = self._open.pop(kind := frame.kind, None)
        if file is None:
            if len(self._open) >= MOST_OPEN_FILES:
                self._open.pop(next(iter(self._open))).finish()
            resources = self._resources.enter_context(ExitStack())
            stem, gain = next(self._stems), partial(self._gain_for, frame.shape, frame.geometry)
            file = HitFile(self._folder, stem, frame, self._regions, self._learned, resources, self._holes, gain)
            self.files.append(file.counts)
        self._open[kind] = file
        return file

    def finish(self) -> None:
        """Completes the open files, and lists all the files for CrystFEL."""
        for file in self._open.values():
            file.finish()
        self._write_lists()

    def _gain_for(self, shape: tuple[int, ...], geometry: str) -> float | None:
        """Returns the gain of the first file with this geometry, so that one geometry describes all such files."""
        return self._archived.gains.setdefault(_digest(os.fsencode(geometry)), self._learned.gain_of(shape))

    def _write_lists(self) -> None:
        """Lists the files for CrystFEL: `saved.lst` for `hits.geom`, `saved_2.lst` for `hits_2.geom` and so on."""
        lists, longer = self._archived.lists, dict[str, None]()
        for counts in (own for own in self.files if "list" not in own):
            stem = counts["file"].removesuffix(".cxi")
            if (geometry := _digest(self._folder.staged(f"{stem}.geom").read_bytes())) not in lists:
                lists[geometry] = self._folder.free_name(stem.replace("hits", "saved"), ".lst")
            counts["list"], longer[lists[geometry]] = lists[geometry], None
        for name in longer:
            with open_text(self._folder.stage(name)) as lines:
                for counts in self.files:
                    if counts["list"] == name and counts["kept"] + counts["sampled_misses"]:
                        lines.write(f"{full_path(self._folder.path / counts['file'])}\n")


def _digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()
