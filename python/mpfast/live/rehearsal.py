"""Loads the compiled code while a run waits for its first frame, so that the stream need not wait for it."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from mpfast.backends import open_backend
from mpfast.live.arrivals import Arrival, SeriesSetup
from mpfast.live.judge import LiveJudge
from mpfast.live.packed import Packed
from mpfast.live.unpacker import Unpacker
from mpfast.pipeline.judge import HitCriteria
from mpfast.pipeline.settings import Settings
from mpfast.pipeline.stream_judge import LEARNING_FRAMES
from mpfast.readers import InputOptions
from mpfast.results.chunks import compress

SHAPE = (64, 64)
TYPES = ("<u2", "<u4")  # that detectors send


def rehearse(settings: Settings) -> Iterator[None]:
    """Each step judges a few small frames of one pixel type. The run's own judge and device see nothing of them."""
    series = SeriesSetup("rehearsal", flags_top_value=True)
    photons = np.random.default_rng(0).poisson(3, (LEARNING_FRAMES + 2, *SHAPE))
    with closing(
        LiveJudge(Unpacker(InputOptions()), HitCriteria(settings), open_backend("cpu"), lambda _: None)
    ) as judge:
        for dtype in TYPES:
            chunks = (Packed(SHAPE, dtype, "bslz4", compress(frame, "bslz4")) for frame in photons.astype(dtype))
            judge.decide([Arrival(series, number, {"": chunk}) for number, chunk in enumerate(chunks)])
            yield
