"""Packs a frame for saving while it is at hand, if it will probably be kept. The others must be decoded again."""

import math
from collections import deque
from collections.abc import Callable, Sized
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from mpfast.errors import UnreadableFrame
from mpfast.frame import Frame
from mpfast.pipeline.settings import HIT_SCORE
from mpfast.results.chunks import Waiting
from mpfast.results.frame_stack import PackedFrame, pack
from mpfast.support.threads import begin

RECENT_FRAMES = 32


class LikelyHits:
    """Packs frames that look like hits while they are being searched. It changes the speed, and never the result.

    Only frames whose chunks can be copied from the input wait here, and they wait without their pixels.
    """

    def __init__(self, deflate: bool, threads: int) -> None:
        self._deflate, self._threads, self._copies = deflate, threads, True
        self._recent, self._packing = deque[int](maxlen=RECENT_FRAMES), dict[int, Callable[[], PackedFrame | None]]()

    def __reduce__(self) -> tuple[Any, ...]:
        return LikelyHits, (self._deflate, self._threads)

    def offer(self, index: int, frame: Frame, peaks: Sized) -> None:
        """Begins to pack a frame if it has clearly more `peaks` than recent frames, the detector's own included."""
        self._recent.append(len(peaks))
        usual = sorted(self._recent)[len(self._recent) // 4]
        if self._copies and len(peaks) >= usual + 2 * math.sqrt(usual) + HIT_SCORE:
            self._packing[index] = begin(partial(self._pack, index, frame), self._threads)

    def take(self) -> dict[int, PackedFrame | None]:
        """Returns the packed frames of the block that has just been judged, by their numbers."""
        packed = {index: outcome() for index, outcome in self._packing.items()}
        self._packing, self._copies = {}, True
        return packed

    def _pack(self, index: int, frame: Frame) -> PackedFrame | None:
        with suppress(UnreadableFrame):
            packed = pack(frame, self._deflate)
            if packed.copied and isinstance(packed.pixels, bytes):
                return replace(packed, pixels=Waiting(index, len(packed.pixels)))
        self._copies = False
        return None
