"""Searches a run without sample, and keeps what it explains on each of its detectors."""

import zlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpfast.backends.interface import Backend
from mpfast.detector import Detector
from mpfast.errors import InputError
from mpfast.frame import Frame, FrameSource, Origin
from mpfast.pipeline.block_judge import judge_block
from mpfast.pipeline.blocks import BLOCK_FRAMES
from mpfast.pipeline.explain.blank_map import BlankMap, learn_blank_map
from mpfast.pipeline.judge import HitCriteria
from mpfast.pipeline.measure.features import Peaks
from mpfast.pipeline.settings import Settings

BlankMaps = dict[tuple[int, int], BlankMap]  # by the shape of the frames


@dataclass
class _Chosen:
    """Some of a run's frames, as a run of their own."""

    frames: FrameSource
    places: list[int]

    def __len__(self) -> int:
        return len(self.places)

    def origin(self, index: int) -> Origin:
        return self.frames.origin(self.places[index])

    def read(self, index: int) -> Frame:
        return self.frames.read(self.places[index])


def learn_blank_run(frames: FrameSource, settings: Settings, backend: Backend) -> BlankMaps:
    """Returns a map of the blank run's spots and rings for each shape of frame.

    It learns from up to a block's worth of frames, taken from all over the run.
    """
    if settings.rule != "adaptive":
        raise InputError("a blank run needs the adaptive rule: the paper rule explains no peaks")
    places = np.linspace(0, len(frames) - 1, min(len(frames), BLOCK_FRAMES)).round().astype(int).tolist()
    lists, detectors = defaultdict[tuple[int, int], list[Peaks]](list), dict[tuple[int, int], Detector]()

    def take(_number: int, frame: Frame, peaks: Peaks) -> None:
        lists[frame.detector.shape].append(peaks)
        detectors[frame.detector.shape] = frame.detector

    if not places:
        raise InputError("the blank run has no frames")
    # No background is subtracted, since it would hide the very spots that are sought.
    criteria = HitCriteria(Settings(background_depth=0))
    judged = judge_block(_Chosen(frames, places), range(len(places)), criteria, backend, on_searched=take)
    if not lists:
        raise InputError(f"no frame of the blank run can be read: {judged.frames[0].reason}")
    return {shape: learn_blank_map(own, detectors[shape]) for shape, own in lists.items()}


def check_shape(maps: BlankMaps, shape: tuple[int, int]) -> None:
    """Refuses frames of a shape that the blank run, if there is one, does not have."""
    if maps and shape not in maps:
        theirs = " and ".join(f"{rows} x {columns}" for rows, columns in maps)
        raise InputError(f"the blank run has frames of {theirs} pixels, but this run has {shape[0]} x {shape[1]}")


def describe_blank_run(maps: BlankMaps) -> list[dict[str, Any]]:
    """Returns what was learned, for `summary.json`."""
    return [
        {"shape": list(map(int, shape)), "frames": own.frames, "spots": own.spots, "rings": own.rings}
        | {"area": round(np.count_nonzero(own.plane) / own.plane.size, 5), "digest": zlib.crc32(own.plane.data)}
        for shape, own in maps.items()
    ]
