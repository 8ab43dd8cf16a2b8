"""From a live run's journal to the result files of `mpfast find`."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import Frame, Origin, Values
from mpfast.live.accounts import counts_of, notes_on
from mpfast.live.arrivals import Arrival, SeriesSetup
from mpfast.live.journal import JOURNAL, JournalReader
from mpfast.live.packed import Packed
from mpfast.live.unpacker import Unpacker
from mpfast.pipeline.blocks import cut_blocks
from mpfast.pipeline.result import BlockResult, FrameResult
from mpfast.readers import InputOptions
from mpfast.readers.source import Wanted
from mpfast.results.folder import SUMMARY, ResultFolder, claim_folder, read_record
from mpfast.results.frame_stack import PackedFrame, pack
from mpfast.results.options import OutputOptions
from mpfast.results.stored import options_to_store, stored_options
from mpfast.runs.pool import available_cores, count_threads
from mpfast.runs.shot_columns import ShotColumns
from mpfast.runs.writer import ResultWriter, result_names
from mpfast.support.threads import map_ahead

RESULTS = result_names(save_hits=True)
REJECTED = "rejected"
LOST = "it was waiting to be judged when the run was killed"
NEVER_JUDGED = Arrival(SeriesSetup("unknown"), -1, {})


def finish_live(output: Path | str, progress: bool = False) -> dict[str, Any]:
    """Writes the results of a live run that was killed or failed, and returns its summary."""
    output = Path(output)
    if not (output / JOURNAL).is_file():
        raise InputError(f"{output} holds no {JOURNAL}, so there is no live run to finish")
    own_results = "live" in read_record(output / SUMMARY)  # killed between publishing and removing the journal
    with claim_folder(output, RESULTS, (), own_results) as folder:
        return publish_journal(folder, progress, count_threads(available_cores(), 1))


class Recording:
    """The frames and results in a journal."""

    def __init__(self, journal: JournalReader, output: Path, threads: int) -> None:
        self._journal, self._output, self._threads = journal, output, threads
        self._regions = journal.state["about"]["settings"]["regions"]
        self._unpacker = self._plain = Unpacker(InputOptions())
        self._arrivals: dict[int, Arrival] = {}  # of the last block, which would take long to read again; no pixels
        self._saved: dict[int, float] = {}  # likewise, the weights of the frames that have pixels
        self.options = OutputOptions.from_stored(journal.state["about"].get("output_options", {}))
        self.notes: dict[str, None] = {}
        try:
            self._unpacker = Unpacker(stored_options(journal.state["about"]["input_options"]))
        except InputError as error:
            self._do_without_options(error)

    def __len__(self) -> int:
        return len(self._journal.places)

    def origin(self, index: int) -> Origin:
        return (self._arrivals.get(index) or self._row(index)[0]).origin

    def shot_values(self, index: int, wanted: Wanted) -> Values:
        arrival = self._arrivals.get(index) or self._row(index)[0]
        return self._unpacker.files.shot_values(arrival.origin, wanted) if arrival.series.is_file else arrival.values

    def last_known(self) -> Arrival | None:
        """The frame that arrived last, of those whose own rows are in the journal."""
        places = self._journal.places
        return next((self._row(index)[0] for index in reversed(range(len(self))) if places[index]), None)

    def close(self) -> None:
        self._unpacker.close()

    def read(self, index: int) -> Frame:
        if not (arrival := self._row(index)[0]).channels:
            raise UnreadableFrame("a miss outside the audit sample is not saved")
        return self._unpack(arrival, None)

    def results(self, block: range) -> BlockResult:
        self._arrivals, self._saved, results = {}, {}, []
        for index, (arrival, result, weight) in zip(block, map(self._row, block), strict=True):
            self._arrivals[index] = replace(arrival, channels={}, mask=None)
            if arrival.channels:
                self._saved[index] = weight
            results.append(result)
        return BlockResult(block, results)

    def saved_frames(self, judged: BlockResult) -> Iterator[tuple[int, PackedFrame]]:
        """Each channel of the last block's saved frames. They are decompressed only to see which pixels are invalid."""
        packed = partial(self._channels, judged)
        for index, frames in zip(self._saved, map_ahead(packed, self._saved, self._threads), strict=True):
            yield from ((index - judged.block.start, frame) for frame in frames)

    def _row(self, index: int) -> tuple[Arrival, FrameResult, float]:
        return self._journal.frame(index) or (
            NEVER_JUDGED,
            FrameResult.unjudged(LOST, self._regions, readable=False),
            0,
        )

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


def publish_journal(folder: ResultFolder, progress: bool, threads: int) -> dict[str, Any]:
    """The journal goes only once the results are safe, and only if all of it was read."""
    path = folder.path / JOURNAL
    with closing(JournalReader(path)) as journal, closing(Recording(journal, folder.path, threads)) as recording:
        state, last = journal.state, recording.last_known()
        live = counts_of(state) | ({"killed": _where_killed(last)} if state.get("running") else {})
        state["about"]["output_options"] = options_to_store(recording.options)
        shots = ShotColumns(recording.options, len(recording), recording.shot_values)
        shots.bind(recording)
        writer = ResultWriter(
            recording, folder, state["about"], shots, bool(last and last.series.has_ids), lists_saved=True
        )
        writer.threads = threads
        for place in journal.learned:
            writer.learn_from(BlockResult(range(0), [], [journal.read(place)]))
        with tqdm(cut_blocks(len(recording)), "Writing", unit=" blocks", disable=None if progress else True) as blocks:
            writer.write(map(recording.results, blocks), recording.saved_frames)
        notes = [*recording.notes, *_notes(journal, live)]
        writer.learn_from(BlockResult(range(0), [], [], notes, state["counters"], state["failure"]))
        about = {
            "seconds": round(state["seconds"], 3),
            "frames_per_second": round(len(recording) / max(state["seconds"], 1e-3), 2),
            "input_state": {"files": 0, "bytes": state["received_bytes"]},
            "live": live,
        }
        summary = writer.publish(state["about"] | about)
    if not journal.unread_bytes:
        path.unlink()
    return summary


def _where_killed(last: Arrival | None) -> dict[str, Any]:
    if last is None:
        return {"last_series": None, "last_image": None, "announced_after": 0}
    later = max(last.series.images - last.image_id - 1, 0)
    return {"last_series": last.series.name, "last_image": last.image_id, "announced_after": later}


def _notes(journal: JournalReader, live: dict[str, Any]) -> Iterator[str]:
    state = journal.state
    if journal.unread_bytes:
        yield f"the last {journal.unread_bytes:,} bytes of {JOURNAL} are torn or damaged, so it was not removed"
    yield from notes_on(live)
    yield from (*state["notes"], *state["rejections"])
