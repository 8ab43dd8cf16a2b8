"""Holds the journal of `find` and `decide`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.frame import Chunk
from mpfast.pipeline.result import BlockResult, FrameResult
from mpfast.readers import Run
from mpfast.results.columns import from_columns, to_columns
from mpfast.results.frame_stack import PackedFrame, pack
from mpfast.results.sample import weights
from mpfast.results.surviving import SurvivingFrames
from mpfast.runs.block_journal import BlockJournal
from mpfast.runs.likely_hits import LikelyHits


class Journal(BlockJournal[BlockResult]):
    """Keeps the blocks of `find` or `decide`.

    Given frames to `save_from`, it keeps the kept ones and the audit's sample.
    """

    def __init__(
        self,
        output: Path,
        save_from: Run | SurvivingFrames | None = None,
        decided_by: dict[str, Any] | None = None,
        threads: int = 1,
    ) -> None:
        """Saving needs `decided_by`, which is from `describe_decisions`."""
        super().__init__(output, save_from is not None, threads)
        self._source, self._decided_by = save_from, decided_by or {}
        self._deflate = self.saves and self._decided_by["output_options"]["deflate"]
        self.likely_hits = LikelyHits(self._deflate, threads)
        self.sample: NDArray[np.float64] | None = None  # each frame's weight, if the sample was drawn earlier

    def encode(self, judged: BlockResult) -> Any:
        return [to_columns(judged.frames), judged.learned, judged.notes, judged.counters, judged.failure]

    def decode(self, block: range, content: Any) -> BlockResult:
        return BlockResult(block, from_columns(content[0]), *content[1:])

    def frames_to_save(self, judged: BlockResult) -> tuple[list[int], Callable[[int], PackedFrame]]:
        if self.sample is None:
            chosen = weights(judged.block, judged.frames, self._decided_by).tolist()
        else:
            drawn = zip(self.sample[judged.block].tolist(), judged.frames, strict=True)
            chosen = [min(weight, 1) if result.kept else weight for weight, result in drawn]
        early, source = self.likely_hits.take(), self._source

        def packed(offset: int) -> PackedFrame:
            assert source is not None
            frame = early.get(index := judged.block[offset]) or pack(source.read(index), self._deflate)
            return replace(frame, weight=chosen[offset])

        return [offset for offset, result in enumerate(judged.frames) if result.readable and chosen[offset]], packed

    def mark_unreadable(self, judged: BlockResult, offset: int, reason: str) -> None:
        judged.frames[offset] = FrameResult.unjudged(reason, len(judged.frames[offset].descriptor), readable=False)

    def stored_chunk(self, index: int) -> Chunk | None:
        return None if self._source is None else self._source.stored_chunk(index)
