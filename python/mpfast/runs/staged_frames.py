"""Frames on their way to `hits.cxi`. They wait on disk, as a block of them outgrows memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mpfast.errors import UnreadableFrame
from mpfast.frame import FrameSource
from mpfast.pipeline.result import BlockResult, FrameResult
from mpfast.results.archive import PackedFrame, pack, sample
from mpfast.results.records import Codec, whole_records
from mpfast.runs.journal import committing

CODEC = Codec({"PackedFrame": PackedFrame})
END = -1  # the kind of a file's last record; that of the others is the frame's offset in its block


@dataclass(frozen=True)
class StagedFrames:
    source: FrameSource
    folder: Path

    def stage(self, judged: BlockResult) -> None:
        """The result of a frame that cannot be read is replaced."""
        with committing(self._path(judged.block)) as file:
            for offset, (result, sampled) in enumerate(zip(judged.frames, sample(judged.block), strict=True)):
                try:
                    if result.readable and (result.kept or sampled):
                        file.write(CODEC.encode(offset, pack(self.source.read(judged.block[offset]))))
                except UnreadableFrame as error:
                    reason = f"{error} (when read again to be saved)"
                    judged.frames[offset] = FrameResult.unjudged(reason, len(result.descriptor), readable=False)
            file.write(CODEC.encode(END, None))

    def holds(self, block: range) -> bool:
        if not self._path(block).exists():
            return False
        with self._path(block).open("rb") as file:
            return any(kind == END for kind, _, _ in whole_records(file))

    def take(self, block: range) -> Iterator[tuple[int, PackedFrame]]:
        """Removes the frames once they are taken, so that the disk never holds the saved hits twice."""
        with self._path(block).open("rb") as file:
            for offset, place, _ in whole_records(file):
                if offset == END:
                    return self._path(block).unlink()
                yield offset, CODEC.read(file, place)
        raise OSError(f"{self._path(block)} is damaged")

    def _path(self, block: range) -> Path:
        return self.folder / f"{block.start}-{block.stop}.frames"
