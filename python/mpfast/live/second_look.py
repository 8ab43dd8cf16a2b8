"""Judges again, as `find` would, the frames that came before enough was known or while the judge was behind."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from mpfast.backends import open_backend
from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import Frame, Origin
from mpfast.live.arrivals import Arrival
from mpfast.live.journal import JournalReader
from mpfast.live.unpacker import Unpacker
from mpfast.pipeline.block_judge import judge_block
from mpfast.pipeline.blocks import cut_blocks
from mpfast.pipeline.judge import HitCriteria
from mpfast.pipeline.result import FrameResult, Learned
from mpfast.pipeline.stream_judge import LEARNING_FRAMES

LEAST_FRAMES = LEARNING_FRAMES  # fewer cannot teach the detector, so their first decisions stand


class _HeldFrames:
    """Presents some of a journal's frames as a run of their own."""

    def __init__(self, journal: JournalReader, numbers: Sequence[int], unpacker: Unpacker) -> None:
        self._journal, self.numbers, self._unpacker = journal, numbers, unpacker

    def __len__(self) -> int:
        return len(self.numbers)

    def origin(self, index: int) -> Origin:
        return self._arrival(index).origin

    def read(self, index: int) -> Frame:
        try:
            return self._unpacker.frame(self._arrival(index))
        except InputError as error:
            raise UnreadableFrame(str(error)) from error

    def _arrival(self, index: int) -> Arrival:
        row = self._journal.frame(self.numbers[index])
        assert row
        return row[0]


def judge_again(
    journal: JournalReader,
    unpacker: Unpacker,
    criteria: HitCriteria,
    threads: int,
    seconds: float,
    on_frame: Callable[[], None],
) -> Iterator[tuple[dict[int, FrameResult], list[Learned]]]:
    """Yields, for each block of held frames, the results that replace the journal's and what the block learned.

    A result is replaced if the block has more frames than the stream's judge had seen when it decided.
    No block is begun after so many `seconds`. The CPU does the work, since a device is the stream's alone.
    """
    kinds: dict[Hashable, list[int]] = defaultdict(list)
    for number, held in sorted(journal.held.items()):
        kinds[held.kind].append(number)
    deadline, backend = time.monotonic() + seconds, open_backend("cpu", threads)
    for frames in (_HeldFrames(journal, numbers, unpacker) for numbers in kinds.values()):
        for block in cut_blocks(len(frames)):
            wanted = [index for index in block if journal.held[frames.numbers[index]].experience < len(block)]
            if wanted and len(block) >= LEAST_FRAMES and time.monotonic() < deadline:
                judged = judge_block(frames, block, criteria, backend, on_frame, threads)
                results = {frames.numbers[index]: judged.frames[index - block.start] for index in wanted}
                yield {number: result for number, result in results.items() if result.readable}, judged.learned
