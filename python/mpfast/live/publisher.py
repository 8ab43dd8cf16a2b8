"""Writes a live run's result folder part by part, from the parts' journals."""

import math
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from tqdm import tqdm

from mpfast.live.accounts import UNJUDGED, counts_of, notes_on
from mpfast.live.journal import STATE, JournalReader, JournalWriter
from mpfast.live.parts import journals_in, rank_of
from mpfast.live.recording import Recording
from mpfast.pipeline.blocks import cut_blocks
from mpfast.pipeline.judge import HitCriteria
from mpfast.pipeline.result import BlockResult
from mpfast.results.folder import ResultFolder
from mpfast.results.stored import options_to_store
from mpfast.runs.shot_columns import ShotColumns
from mpfast.runs.writer import ResultWriter

PROGRESS = "live.progress"  # a journal of one state: all that was counted in the parts that are written
SECOND_LOOK_SECONDS = 10.0  # for each part, so that it is still written within a minute
LATE_SECONDS = 15.0  # a part that has waited longer for its turn gets no second look
REPORT_SECONDS = 20.0  # between reports while parts are queued, as when many ranks end theirs at once


class Publisher:
    """Replaces each part's journal by its results, in one commit. It resumes where an earlier publisher stopped.

    Without `criteria`, every frame keeps the decision that is in its journal.
    """

    def __init__(self, folder: ResultFolder, about: dict[str, Any], criteria: HitCriteria | None, threads: int) -> None:
        self._folder, self._recording = folder, Recording(folder.path, about, criteria, threads)
        self.abandoned = False  # another thread sets it to interrupt the writing
        shots = ShotColumns(self._recording.options, 0, self._recording.shot_values)
        self._writer = ResultWriter(self._recording, folder, about, shots, lists_saved=True)
        self._writer.threads = threads
        self._counts = Counter[str]()
        self._last_known: dict[str, dict[str, Any]] = {}  # by rank: its last frame on record
        self._damaged: list[str] = []  # journals that were written as far as they could be read, and were left
        if (folder.path / PROGRESS).exists():
            self._resume()
        self.written = len(self._recording)  # rows

    def add(self, path: Path, seconds: float, report: bool) -> None:
        """Publishes a part of a run that goes on. Its held frames are judged again for so many `seconds`."""
        with closing(JournalReader(path)) as journal, closing(self._recording):
            self._write(path, journal, seconds, last=False, progress=False)
            if report:
                self._writer.report(self._about(journal.state, self._live(journal.state)))
            self._save_progress()
            self._folder.publish_part()
        self.written = len(self._recording)

    def finish(self, progress: bool) -> dict[str, Any]:
        """Publishes all the parts that are left, and returns the summary."""
        *earlier, path = (own for own in journals_in(self._folder.path) if own.name not in self._damaged)
        for own in earlier:
            self.add(own, SECOND_LOOK_SECONDS, report=False)
        with closing(JournalReader(path)) as journal, closing(self._recording):
            state = journal.state
            self._write(path, journal, SECOND_LOOK_SECONDS, last=True, progress=progress)
            live = self._live(state) | ({"killed": self._where_killed()} if state.get("running") else {})
            notes = [*notes_on(live), *state["notes"], *state["rejections"]]
            self._writer.learn_from(BlockResult(range(0), [], [], notes, state["counters"], state["failure"]))
            self._folder.remove(PROGRESS)
            return self._writer.publish(self._about(state, live))

    def _write(self, path: Path, journal: JournalReader, seconds: float, last: bool, progress: bool) -> None:
        recording, writer = self._recording, self._writer
        frames = recording.begin(journal)
        if arrival := recording.last_known():
            later = max(arrival.series.images - arrival.image_id - 1, 0)
            self._last_known[str(rank_of(path))] = {
                "last_series": arrival.series.name,
                "last_image": arrival.image_id,
                "announced_after": later,
            }
            writer.with_ids |= arrival.series.has_ids and not frames.start
        if not frames.start or writer.shots.problem:
            writer.shots.bind(recording, frames)
        writer.learn_from(BlockResult(range(0), [], recording.judge_again(seconds, self._go_on)))
        for learned in map(journal.read, journal.learned):
            writer.learn_from(BlockResult(range(0), [], [learned]))
        blocks = [frames[block.start : block.stop] for block in cut_blocks(len(frames))]
        with tqdm(blocks, "Writing", unit=" blocks", disable=None if progress else True) as shown:
            writer.write(self._results(shown), recording.saved_frames, last=last)
        recording.keep_examples(*writer.examples())
        notes = list(recording.notes)
        if journal.unread_bytes:
            self._damaged.append(path.name)
            notes += [f"the last {journal.unread_bytes:,} bytes of {path.name} are torn or damaged, so it was kept"]
        else:
            self._folder.remove(path.name)
        writer.learn_from(BlockResult(range(0), [], [], notes))

    def _results(self, blocks: Iterable[range]) -> Iterator[BlockResult]:
        for block in blocks:
            self._go_on()
            yield (judged := self._recording.results(block))
            self._counts.update(UNJUDGED[own.reason] for own in judged.frames if own.reason in UNJUDGED)

    def _where_killed(self) -> dict[str, Any]:
        """Returns the frame after which others may be missing: the last on record of the rank that was least far."""

        def place(last: dict[str, Any]) -> tuple[list[int], int]:
            return list(map(int, re.findall(r"\d+", last["last_series"]))), last["last_image"]

        none: dict[str, Any] = {"last_series": None, "last_image": None, "announced_after": 0}
        return min(self._last_known.values(), key=place, default=none)

    def _go_on(self) -> None:
        if self.abandoned:
            raise KeyboardInterrupt

    def _live(self, state: dict[str, Any]) -> dict[str, Any]:
        return counts_of(state) | {name: self._counts[name] for name in UNJUDGED.values()}

    def _about(self, state: dict[str, Any], live: dict[str, Any]) -> dict[str, Any]:
        return dict(state["about"]) | {
            "output_options": options_to_store(self._recording.options),
            "seconds": round(state["seconds"], 3),
            "frames_per_second": round(len(self._recording) / max(state["seconds"], 1e-3), 2),
            "input_state": {"files": 0, "bytes": state["received_bytes"]},
            "live": live,
        }

    def _save_progress(self) -> None:
        with closing(JournalWriter(self._folder.stage(PROGRESS))) as progress:
            state = {"received": 0, "counts": self._counts, "last_known": self._last_known, "damaged": self._damaged}
            progress.add(
                STATE, state | {"recording": self._recording.save(progress), "writer": self._writer.snapshot()}
            )

    def _resume(self) -> None:
        with closing(JournalReader(self._folder.path / PROGRESS)) as progress:
            state = progress.state
            self._counts, self._last_known = Counter(state["counts"]), state["last_known"]
            self._damaged = state["damaged"]
            self._recording.restore(progress, state["recording"])
            self._writer.restore(state["writer"])


class BackgroundPublisher:
    """Publishes parts on a thread of its own. If that fails, the run goes on and its journals pile up."""

    def __init__(self, folder: ResultFolder, new_publisher: Callable[[], Publisher]) -> None:
        self._folder, self._new_publisher = folder, new_publisher
        self.publisher, self.failure = new_publisher(), ""
        self.waiting = 0  # parts, with the one that is being written
        self._paths, self._changed = SimpleQueue[tuple[Path, float] | None](), threading.Condition()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def add(self, journal: str) -> None:
        """Queues the journal of a complete part, given by its name."""
        with self._changed:
            self.waiting += 1
        self._paths.put((self._folder.path / journal, time.monotonic()))

    def catch_up(self) -> None:
        """Waits until no complete part is queued behind the one that is being written."""
        with self._changed:
            self._changed.wait_for(lambda: self.waiting <= 1 or self.failure)

    def finish(self, progress: bool) -> dict[str, Any]:
        """Publishes all that is left, and returns the summary. After a failure it goes on from the last commit."""
        self._join()
        if self.failure:
            self._folder.start_again()
            self.publisher = self._new_publisher()
        return self.publisher.finish(progress)

    def abandon(self) -> None:
        """Leaves the parts that are not yet written to `mpfast live --finish`."""
        self.publisher.abandoned = True
        self._join()

    def _join(self) -> None:
        self._paths.put(None)
        self._thread.join()

    def _work(self) -> None:
        reported = -math.inf
        while part := self._paths.get():
            path, completed, now = *part, time.monotonic()
            if report := self.waiting == 1 or now - reported > REPORT_SECONDS:
                reported = now
            try:
                self.publisher.add(path, SECOND_LOOK_SECONDS if now - completed < LATE_SECONDS else 0, report)
            except BaseException as error:
                self.failure = str(error) or type(error).__name__
                return
            finally:
                with self._changed:
                    self.waiting -= 1
                    self._changed.notify_all()
