"""Writes the result folder of `spi classify` and `spi select`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from copy import copy
from operator import attrgetter
from typing import Any

from mpfast.results.folder import REPORT, TABLE, ResultFolder
from mpfast.results.frame_stack import PackedFrame
from mpfast.results.holes import Hole
from mpfast.results.table import FrameTable, open_text
from mpfast.spi.input.stream import Stream
from mpfast.spi.outcome import COLUMNS, LATER_COLUMNS, JudgedPatterns
from mpfast.spi.output.digest import SelectionDigest
from mpfast.spi.output.report import write_report
from mpfast.spi.output.saving import Saver


class SelectionWriter:
    """Writes the table, the saved patterns and the report into a result folder."""

    def __init__(self, folder: ResultFolder, stream: Stream, saver: Saver | None, truth: dict[int, bool]) -> None:
        # The journal's saver goes to other processes, so the files are opened by a copy of it.
        self._folder, self._stream, self._saver, self._truth = folder, stream, copy(saver), truth
        self.start_again()

    def start_again(self) -> None:
        """Discards what has been written and counted so far."""
        self._folder.clear()
        self.digest = SelectionDigest(self._truth)

    def write(
        self,
        blocks: Iterable[JudgedPatterns],
        saved_frames: Callable[[JudgedPatterns], Iterator[tuple[int, PackedFrame]]] | None,
        holes: list[Hole] | None = None,
    ) -> None:
        """Writes the table, and saves the patterns, of blocks that come in order."""
        frames, saver, cells = self._stream.source.frames, self._saver, attrgetter(*COLUMNS, *LATER_COLUMNS)
        with ExitStack() as files:
            rows = files.enter_context(open_text(self._folder.stage(TABLE)))
            table = FrameTable(rows, COLUMNS, frames.origin(0).ids is not None, LATER_COLUMNS)
            if saver:
                saver.begin(self._folder, files)
            for judged in blocks:
                for outcome in judged.frames:
                    self.digest.add(outcome)
                    table.add(frames.origin(outcome.row), *cells(outcome))
                    if saver and outcome.decision == "blank":
                        saver.add_blank(outcome.row)
                if saver and saved_frames:
                    for offset, frame in saved_frames(judged):
                        saver.add(judged.frames[offset], frame)
            if saver:
                saver.finish()

    def publish(self, summary: dict[str, Any]) -> dict[str, Any]:
        """Adds the counts, the report and the summary, and moves all the files in."""
        notes = [*summary["notes"], *(self._saver.notes if self._saver else ())]
        summary = (
            summary | self.digest.summary() | {"notes": list(dict.fromkeys(notes)), "files": list(self._folder.names)}
        )
        write_report(self._folder.stage(REPORT), summary, self.digest, self._stream)
        return self._folder.publish_with(summary)
