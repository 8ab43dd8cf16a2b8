"""Queues the frames that wait to be judged, within a limit on their bytes."""

import math
from collections import deque
from threading import Condition
from typing import NamedTuple

from mpfast.live.arrivals import Arrival

OVERHEAD_BYTES = 2048  # of a waiting frame, however well it is compressed
BATCH_BYTES = 64 << 20  # once unpacked


class Numbered(NamedTuple):
    """An arrival with its place in the run."""

    number: int  # its row in the results
    arrival: Arrival

    @property
    def size(self) -> int:
        return self.arrival.size + OVERHEAD_BYTES


class Backlog:
    """Hands frames from the thread that receives them to the one that judges them."""

    def __init__(self, limit: int) -> None:
        self.limit, self.bytes, self.closed = limit, 0, False
        self.most_frames = math.inf
        self._frames: deque[Numbered] = deque()
        self._changed = Condition()

    def __len__(self) -> int:
        return len(self._frames)

    def put(self, frame: Numbered, wait: bool) -> list[Numbered]:
        """Queues a frame, and returns those that must be saved unjudged instead.

        If there is no room and it may not `wait`, the oldest frames give way, so that the hit rate shown stays fresh. A
        closed backlog returns the frame itself.
        """
        size = frame.size
        with self._changed:
            self._changed.wait_for(lambda: not wait or self.closed or self._has_room(size))
            if self.closed:
                return [frame]
            pushed_out = []
            while not self._has_room(size):
                pushed_out.append(self._pop())
            self._frames.append(frame)
            self.bytes += size
            self._changed.notify_all()
            return pushed_out

    def take(self, most: int, seconds: float, least: int = 1) -> list[Numbered]:
        """Returns the next batch, of at `most` so many frames. It waits up to so many `seconds` for the first.

        A batch of large frames is smaller, but it has at `least` so many if they are waiting.
        """
        with self._changed:
            self._changed.wait_for(lambda: self.closed or len(self), seconds)
            batch, room = list[Numbered](), BATCH_BYTES
            while self and len(batch) < most and (room > 0 or len(batch) < least):
                batch.append(self._pop())
                room -= batch[-1].arrival.unpacked_size
            self._changed.notify_all()
            return batch

    def close(self) -> None:
        """Takes no more frames, and wakes all who wait. The frames already queued can still be taken."""
        with self._changed:
            self.closed = True
            self._changed.notify_all()

    def _has_room(self, size: int) -> bool:
        return not self or (self.bytes + size <= self.limit and len(self) < self.most_frames)

    def _pop(self) -> Numbered:
        frame = self._frames.popleft()
        self.bytes -= frame.size
        return frame
