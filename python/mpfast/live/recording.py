"""Presents the frames and results in a live run's journals in the form that the result writer takes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import Frame, Origin, Values
from mpfast.live.arrivals import Arrival, SeriesSetup
from mpfast.live.journal import JournalReader, JournalWriter
from mpfast.live.packed import Packed
from mpfast.live.second_look import judge_again
from mpfast.live.unpacker import Unpacker
from mpfast.pipeline.judge import HitCriteria
from mpfast.pipeline.result import BlockResult, FrameResult, Learned
from mpfast.readers import InputOptions
from mpfast.readers.source import Wanted
from mpfast.results.frame_stack import PackedFrame, pack
from mpfast.results.options import OutputOptions
from mpfast.results.sample import StreamSample
from mpfast.results.stored import stored_options
from mpfast.support.threads import map_ahead

REJECTED = "rejected"
LOST = "it was waiting to be judged when the run was killed"
WRITTEN_EARLIER = "its pixels are no longer in the journal; `mpfast show` draws a frame that was saved"
NEVER_JUDGED = Arrival(SeriesSetup("unknown"), -1, {})

Row = tuple[Arrival, FrameResult, float]  # with how many frames it stands for


class Recording:
    """A `FrameSource` of one part at a time, whose frames are known by their rows in the whole run.

    Of earlier parts it keeps only the frames that the report and the masks need.
    """

    def __init__(self, output: Path, about: dict[str, Any], criteria: HitCriteria | None, threads: int) -> None:
        self._output, self._criteria, self._threads = output, criteria, threads
        self._regions, self._sample = about["settings"]["regions"], StreamSample(about)
        self._unpacker = self._plain = Unpacker(InputOptions())
        self._journal: JournalReader
        self._frames = range(0)  # of the part
        self._final: dict[int, tuple[FrameResult, float]] = {}  # of its frames that were judged again
        self._examples: dict[int, Row] = {}
        self._first_frames: Sequence[int] = ()  # the examples that stand for their shapes
        self._arrivals: dict[int, Arrival] = {}  # of the last block, which would take long to read again; no pixels
        self._saved: dict[int, float] = {}  # likewise, the weights of the frames that are to be saved
        self.options = OutputOptions.from_stored(about.get("output_options", {}))
        self.notes: dict[str, None] = {}
        try:
            self._unpacker = Unpacker(stored_options(about["input_options"]))
        except InputError as error:
            self._do_without_options(error)

    def __len__(self) -> int:
        return self._frames.stop

    def begin(self, journal: JournalReader) -> range:
        """Goes on to the next part, and returns its rows."""
        self._journal, self._final = journal, {}
        self._frames = range(len(self), len(self) + len(journal.places))
        return self._frames

    def judge_again(self, seconds: float, on_frame: Callable[[], None]) -> list[Learned]:
        """Gives the part's held frames their final decisions, as far as the time allows. Returns what they taught."""
        if not self._criteria or not self._journal.held or self._unpacker is self._plain:
            return []
        blocks = judge_again(self._journal, self._unpacker, self._criteria, self._threads, seconds, on_frame)
        taught: list[Learned] = []
        try:
            for results, learned in blocks:
                taught += learned
                for number, result in results.items():
                    self._final[self._frames[number]] = result, self._sample.weight(self._frames[number], result)
        except Exception as error:  # these frames exist nowhere else, and must still be written
            self.notes[f"some frames keep their first decisions, since judging them again failed: {error!r}"] = None
        return taught

    def keep_examples(self, first_frames: Sequence[int], pictured: Sequence[int]) -> None:
        """Keeps these frames in memory, so that they can still be read when their part's journal has gone."""
        self._examples = {index: self._row(index) for index in (*first_frames, *pictured)}
        self._first_frames = first_frames

    def save(self, progress: JournalWriter) -> dict[str, Any]:
        """Returns what `restore` needs. Only the frames that the masks are made from go to `progress` with pixels."""
        for number, (index, (arrival, result, _)) in enumerate(self._examples.items()):
            progress.frame(number, arrival, result, float(index in self._first_frames))
        return {"frames": len(self), "examples": list(self._examples)}

    def restore(self, progress: JournalReader, saved: dict[str, Any]) -> None:
        """Takes up the state that `save` left in `progress`."""
        self._frames = range(saved["frames"], saved["frames"])
        rows = map(progress.frame, range(len(saved["examples"])))
        self._examples = {index: row for index, row in zip(saved["examples"], rows, strict=True) if row}

    def origin(self, index: int) -> Origin:
        return (self._arrivals.get(index) or self._row(index)[0]).origin

    def shot_values(self, index: int, wanted: Wanted) -> Values:
        arrival = self._arrivals.get(index) or self._row(index)[0]
        return self._unpacker.files.shot_values(arrival.origin, wanted) if arrival.series.is_file else arrival.values

    def last_known(self) -> Arrival | None:
        """Returns the part's frame that arrived last, of those whose own rows are in the journal."""
        known = (index for index in reversed(self._frames) if self._journal.places[index - self._frames.start])
        return next((self._row(index)[0] for index in known), None)

    def close(self) -> None:
        """Closes the input files, which may have grown by the next part. The recording can still be used."""
        self._unpacker.close()

    def read(self, index: int) -> Frame:
        arrival, result, _ = self._row(index)
        if not arrival.channels:
            raise UnreadableFrame(WRITTEN_EARLIER if result.kept else "a miss outside the audit sample is not saved")
        return self._unpack(arrival, None)

    def results(self, block: range) -> BlockResult:
        """Returns the results of a block, and notes which of its frames `saved_frames` is to yield."""
        self._arrivals, self._saved, results = {}, {}, []
        for index, (arrival, result, weight) in zip(block, map(self._row, block), strict=True):
            self._arrivals[index] = replace(arrival, channels={}, mask=None)
            if arrival.channels and weight:
                self._saved[index] = weight
            results.append(result)
        return BlockResult(block, results)

    def saved_frames(self, judged: BlockResult) -> Iterator[tuple[int, PackedFrame]]:
        """Yields each channel of the last block's saved frames, with the frame's place in the block.

        They are decompressed only to see which pixels are invalid.
        """
        packed = partial(self._channels, judged)
        for index, frames in zip(self._saved, map_ahead(packed, self._saved, self._threads), strict=True):
            yield from ((index - judged.block.start, frame) for frame in frames)

    def _row(self, index: int) -> Row:
        if index not in self._frames:
            row = self._examples.get(index)
        elif (row := self._journal.frame(index - self._frames.start)) and index in self._final:
            return row[0], *self._final[index]
        return row or (NEVER_JUDGED, FrameResult.unjudged(LOST, self._regions, readable=False), 0)

    def _channels(self, judged: BlockResult, index: int) -> list[PackedFrame]:
        arrival, frames = self._row(index)[0], list[PackedFrame]()
        channels = {name: plane for name, plane in arrival.channels.items() if isinstance(plane, Packed)}
        try:
            for name, plane in channels.items() or [("", None)]:
                frame = self._unpack(arrival, plane)
                geometry = frame.crystfel_geometry() + (f"; channel {name}\n" if frames else "")  # a file of its own
                frames.append(replace(pack(frame, self.options.deflate, self._saved[index]), geometry=geometry))
        except UnreadableFrame as error:
            for place, plane in enumerate(channels.values()):
                (self._output / REJECTED).mkdir(exist_ok=True)
                (self._output / REJECTED / f"frame_{index}_{place}.{plane.codec or 'raw'}").write_bytes(plane.data)
            if not frames:
                unreadable = FrameResult.unjudged(str(error), self._regions, readable=False)
                judged.frames[index - judged.block.start] = unreadable
        return frames

    def _unpack(self, arrival: Arrival, plane: Packed | None) -> Frame:
        try:
            return self._unpacker.frame(arrival, plane)
        except InputError as error:
            self._do_without_options(error)
            return self._plain.frame(arrival, plane)

    def _do_without_options(self, error: InputError) -> None:
        self.notes[f"frames were saved without the geometry, mask or calibration that were given: {error}"] = None
