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
    """It changes the speed, and never the result. Only frames whose chunks can be copied wait here, without pixels."""

    def __init__(self, deflate: bool, threads: int) -> None:
        self._deflate, self._threads, self._copies = deflate, threads, True
        self._recent, self._packing = deque[int](maxlen=RECENT_FRAMES), dict[int, Callable[[], PackedFrame | None]]()

    def __reduce__(self) -> tuple[Any, ...]:
        return LikelyHits, (self._deflate, self._threads)

    def offer(self, index: int, frame: Frame, peaks: Sized) -> None:
        """`peaks` include the detector's own."""
        self._recent.append(len(peaks))
        usual = sorted(self._recent)[len(self._recent) // 4]
        if self._copies and len(peaks) >= usual + 2 * math.sqrt(usual) + HIT_SCORE:
            self._packing[index] = begin(partial(self._pack, index, frame), self._threads)

    def take(self) -> dict[int, PackedFrame | None]:
        """Those of the block that has just been judged."""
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
