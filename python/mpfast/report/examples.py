"""Reads a few frames again at the end of a run, to picture them and to learn the detector of each shape."""

import time
from collections import ChainMap
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from mpfast.errors import UnreadableFrame
from mpfast.frame import Frame, FrameSource
from mpfast.report.digest import Digest, Example
from mpfast.report.images import RED, draw_frame
from mpfast.report.page import data_url
from mpfast.support.threads import map_now

SIDE = 512  # of each picture; sixteen of pure noise stay under 5 MB
PICTURE_SECONDS = 1.0  # from then on, no further frame is read
FEW_PEAKS = 100  # more get finer circles


@dataclass
class Shown:
    """An example as the report shows it, with its picture or the reason why it has none."""

    example: Example
    name: str
    event: int | None
    image: str = ""  # a data URL
    problem: str = ""  # why there is no image; empty if the time ran out


class ExampleFrames:
    """Reads and draws the frames that a digest has chosen."""

    def __init__(self, run: FrameSource, digest: Digest, threads: int) -> None:
        self._run, self._digest, self.threads = run, digest, threads
        self._frames: dict[tuple[int, int], dict[int, Frame]] = {}

    def like(self, shape: tuple[int, int]) -> list[Frame]:
        """Returns up to two frames of this shape. It prefers those that are pictured anyway."""
        pictured = (*self._digest.weakest_hits[:1], *self._digest.strongest_misses[:1])
        found = self._frames.setdefault(shape, {})
        for index in (*(own.frame for own in pictured if own.result.shape == shape), *self._digest.first_frames[shape]):
            with suppress(UnreadableFrame):
                if len(found) < 2 and index not in found and (frame := self._run.read(index)).detector.shape == shape:
                    found[index] = frame
        return list(found.values())

    def pictures(self) -> list[list[Shown]]:
        """Draws the weakest hits and the strongest misses in turns, until the time is up.

        The first of each is always drawn.
        """
        groups = [list(map(self._describe, own)) for own in (self._digest.weakest_hits, self._digest.strongest_misses)]
        deadline, at_hand = time.perf_counter() + PICTURE_SECONDS, ChainMap(*self._frames.values())

        def draw(task: tuple[int, Shown | None]) -> None:
            turn, shown = task
            if shown is None or (turn >= len(groups) and time.perf_counter() > deadline):
                return
            try:
                frame = at_hand.get(shown.example.frame) or self._run.read(shown.example.frame)
            except UnreadableFrame as error:
                shown.problem = str(error)
                return
            picture, peaks = draw_frame(frame, SIDE), shown.example.result.peaks
            picture.label_rings(picture.rings(), peaks)
            picture.circle(peaks, *((9, RED, 2) if len(peaks) < FEW_PEAKS else (5, RED, 1)))
            shown.image = data_url(picture.image)

        map_now(draw, list(enumerate(chain.from_iterable(zip_longest(*groups)))), self.threads)
        return groups

    def _describe(self, example: Example) -> Shown:
        origin = self._run.origin(example.frame)
        return Shown(example, Path(origin.file).name, origin.event if origin.crystfel_event or origin.event else None)
