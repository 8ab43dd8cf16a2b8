"""Loads the compiled code while a run waits for its first frame, so that the stream need not wait for it."""

from collections.abc import Iterator
from contextlib import closing
from itertools import product

import numpy as np
from numba.core.event import Event, Listener

from mpfast.backends import open_backend
from mpfast.live.arrivals import Arrival, SeriesSetup
from mpfast.live.judge import LiveJudge
from mpfast.live.packed import Packed
from mpfast.live.unpacker import Unpacker
from mpfast.pipeline.judge import HitCriteria
from mpfast.pipeline.settings import Settings
from mpfast.pipeline.stream_judge import LEARNING_FRAMES
from mpfast.readers import InputOptions
from mpfast.readers.source import Setup
from mpfast.results.chunks import compress

SHAPE = (64, 64)
GEOMETRY = Setup(beam=(32, 32), pixel_size=1e-3, distance=0.05, wavelength=1e-10)  # in metres; it reaches the ice rings
TYPES = ("<u2", "<u4", "<i4", "|u1")  # that detectors send


class Compilations(Listener):  # type: ignore[misc]
    """Knows whether Numba is compiling on any thread. Loading code from its cache does not count."""

    EVENT = "numba:compile"

    def __init__(self) -> None:
        self.under_way = 0  # Numba's lock lets only one thread at a time change it

    def on_start(self, event: Event) -> None:
        self.under_way += 1

    def on_end(self, event: Event) -> None:
        self.under_way -= 1


def rehearse(settings: Settings) -> Iterator[None]:
    """Judges a few small frames of one pixel type at each step. The run's own judge and device see none of them."""
    rng = np.random.default_rng(0)
    photons = rng.poisson(3, (LEARNING_FRAMES + 2, *SHAPE))
    plain = SeriesSetup("rehearsal", flags_top_value=True)
    # A geometry, a mask, a fixed pattern and a dark frame, which needs a calibration of its own, each take more code.
    mask = Packed.of(np.eye(*SHAPE, dtype=np.uint32))
    placed = SeriesSetup("rehearsal", GEOMETRY, mask, flags_top_value=True)
    patterned = photons + rng.integers(0, 200, SHAPE)
    patterned[-2] = 0
    scenes = (plain, photons), (placed, patterned)
    with closing(
        LiveJudge(Unpacker(InputOptions()), HitCriteria(settings), open_backend("cpu"), lambda _: None)
    ) as judge:
        for dtype, (series, frames) in product(TYPES, scenes):
            chunks = (Packed(SHAPE, dtype, "bslz4", compress(frame, "bslz4")) for frame in frames.astype(dtype))
            judge.decide([Arrival(series, number, {"": chunk}) for number, chunk in enumerate(chunks)])
            yield
