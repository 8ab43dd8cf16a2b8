"""A run's own frames as cases for `mpfast verify`, searched as the pipeline would search them."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from mpfast.backends.cases import MedianCase, SearchCase
from mpfast.backends.interface import Backend, Plane, usual_capacity
from mpfast.backends.reference import ReferenceBackend
from mpfast.backends.verify import Case
from mpfast.errors import UnreadableFrame
from mpfast.frame import FrameSource
from mpfast.pipeline.searcher import Searcher
from mpfast.pipeline.settings import RULES, Settings

DEPTH = 3


def run_cases(
    frames: FrameSource, count: int, backend: Backend, on_unreadable: Callable[[str], None]
) -> Iterator[Case]:
    """Yields cases for up to `count` frames from all over the run, each under every rule that the backend has.

    The later frames are searched with a background, and its median is a case too.
    """
    reference, recent = ReferenceBackend(), deque[Plane](maxlen=min(DEPTH, backend.max_depth))
    for index in np.linspace(0, len(frames) - 1, min(count, len(frames))).round().astype(int).tolist():
        try:
            frame = frames.read(index)
        except UnreadableFrame as error:
            on_unreadable(str(error))
            continue
        if recent and recent[0].shape != frame.pixels.shape:
            recent.clear()
        median = reference.median(recent) if recent else None
        for rule in RULES:
            searcher = Searcher([frame], Settings(rule), reference)
            if rule in backend.rules:
                search = searcher.with_background(searcher.search, median)
                capacity = usual_capacity(frame.pixels.size)
                yield SearchCase(f"frame {index} of the run/{rule}", [frame.exposure], search, capacity)
        recent.append(reference.condition(frame.exposure, searcher.adaptive.conditioning))
        if recent:
            yield MedianCase(f"frames up to {index} of the run", list(recent))
