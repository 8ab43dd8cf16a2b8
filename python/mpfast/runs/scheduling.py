"""Hands a run's blocks to local workers or to MPI ranks, and shows the progress."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from tqdm import tqdm

from mpfast.runs.pool import Done, Task, map_blocks
from mpfast.runs.ranks import Ranks


@contextmanager
def work_through(
    tasks: Sequence[Task[Done]], blocks: list[range], progress: bool, ranks: Ranks | None = None
) -> Iterator[Iterator[Done]]:
    """What each block gives: in order from a local worker for each task, or in any order from `ranks`."""
    interval = 0.1 if sys.stderr.isatty() else 10  # a log file keeps every update
    with (
        tqdm(total=blocks[-1].stop, unit=" frames", disable=not progress, mininterval=interval, smoothing=0.05) as bar,
        closing((ranks.map_blocks if ranks else map_blocks)(tasks, blocks, bar.update)) as outcomes,
    ):
        yield outcomes
