"""The journal of `spi classify` and `spi select`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mpfast.frame import Chunk
from mpfast.results.frame_stack import PackedFrame
from mpfast.runs.block_journal import BlockJournal
from mpfast.spi.outcome import JudgedPatterns, Outcome
from mpfast.spi.output.saving import Saver


class PatternJournal(BlockJournal[JudgedPatterns]):
    """Stores each judged block's outcomes, and the patterns to be saved, so that a run can be resumed."""

    def __init__(self, output: Path, saver: Saver | None, threads: int) -> None:
        super().__init__(output, saver is not None, threads)
        self._saver = saver

    def encode(self, judged: JudgedPatterns) -> Any:
        return judged.frames

    def decode(self, block: range, content: Any) -> JudgedPatterns:
        return JudgedPatterns(block, [Outcome(*own) for own in content])

    def frames_to_save(self, judged: JudgedPatterns) -> tuple[list[int], Callable[[int], PackedFrame]]:
        saver = self._saver
        assert saver
        offsets = [offset for offset, outcome in enumerate(judged.frames) if outcome.is_saved]
        return offsets, lambda offset: saver.pack(saver.source.read(judged.block[offset]))

    def stored_chunk(self, index: int) -> Chunk | None:
        return self._saver.chunk_of(self._saver.source.read(index)) if self._saver else None

    def mark_unreadable(self, judged: JudgedPatterns, offset: int, reason: str) -> None:
        judged.frames[offset] = Outcome(judged.block[offset], "unjudged", reason=reason)
