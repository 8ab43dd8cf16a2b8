"""Shows the progress of a live run, as a line in the terminal and in `live.html`."""

import sys
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL.Image import Image

from mpfast.errors import UnreadableFrame
from mpfast.live.arrivals import Arrival
from mpfast.live.unpacker import Unpacker
from mpfast.pipeline.result import FrameResult
from mpfast.report.charts import Axis, Chart
from mpfast.report.images import RED, draw_frame
from mpfast.report.page import write_page
from mpfast.report.words import byte_size, percent

PAGE = "live.html"
PAGE_SECONDS = 2
PAGE_SHARE = 0.02  # of one core, at most
LOG_SECONDS = 10  # between lines, where they go to a file
RECENT_SECONDS = 10
HISTORY = 3600  # readings, of about a second each
BARS = 100
SIDE = 640


@dataclass(frozen=True)
class Reading:
    """Holds the counts and the state of a run at one moment."""

    seconds: float
    received: int
    counts: Counter[str]
    backlog: int
    backlog_bytes: int
    written: int = 0  # rows
    is_ready: bool = True
    is_compiling: bool = False
    is_queue_filling: bool = False


def searched(counts: Counter[str]) -> int:
    """Returns the number of frames that a hit rate is a share of.

    The frames in doubt count too. Early in a run, hot pixels may put every blank in doubt, and without those frames the
    hit rate would be 100%.
    """
    unsearched = counts["learning"] + counts["behind"] + counts["overwritten"]
    return counts["hit"] + counts["miss"] + counts["unjudged"] - unsearched


def state_of(now: Reading, recent: Counter[str]) -> str:
    """Returns what keeps a run from judging frames as they come, or nothing. The terminal shows it up to the colon."""
    behind = "frames are saved, and judged later if there is time"
    if now.is_compiling:
        return f"COMPILING: {behind}" if now.received else "COMPILING: this takes about a minute, and only once"
    if not now.received:
        return "ready: waiting for frames" if now.is_ready else "getting ready: the compiled code is being loaded"
    return f"BEHIND: {behind}" if recent["behind"] else "FALLING BEHIND: the queue is filling" * now.is_queue_filling


class Display:
    """Writes the progress line, the warnings and the page that a person watches."""

    def __init__(self, folder: Path, source: str, progress: bool, unpacker: Unpacker) -> None:
        self._page, self._source, self._progress, self._unpacker = folder / PAGE, source, progress, unpacker
        self._history = deque([Reading(0, 0, Counter(), 0, 0)], maxlen=HISTORY)
        self._next_page = self._next_line = 0.0
        self._drawn: FrameResult | None = None
        self._picture: tuple[Image, str] | None = None
        self._said: set[str] = set()
        self._state = ""

    def warn(self, topic: str, text: str) -> None:
        """Prints a warning, unless one on this topic has been printed already."""
        if topic not in self._said:
            self._said.add(topic)
            _print(f"mpfast: {text}", transient=False)

    def update(self, now: Reading, hit: tuple[Arrival, FrameResult] | None, last: bool = False) -> None:
        """Takes a new reading and the latest hit, and renews the line and the page if they are due."""
        before = self._history[max(len(self._history) - RECENT_SECONDS, 0)]
        self._history.append(now)
        recent = now.counts - before.counts
        figures = {
            "frames/s": f"{(now.received - before.received) / max(now.seconds - before.seconds, 1e-3):,.1f}",
            "hit rate": percent(recent["hit"] / searched(recent)) if searched(recent) else "-",
            "frames": f"{now.received:,}",
            "hits": f"{now.counts['hit']:,}",
            "backlog": f"{now.backlog:,} ({byte_size(now.backlog_bytes)})",
            "unjudged": f"{now.counts['unjudged']:,}",
            "written": f"{now.written:,}",
            "missing": f"{now.counts['missing_images']:,}",
        }
        if now.counts["lost_packets"]:
            figures["lost packets"] = f"{now.counts['lost_packets']:,}"
        state, before_state = state_of(now, recent), self._state
        self._state = state
        if self._progress and now.is_ready and not now.received:
            self.warn("ready", "ready for frames")
        if now.is_compiling and (self._progress or now.received):
            self.warn("compiling", "compiling for this machine and this kind of frame, which happens only once")
        if self._progress and (last or now.seconds >= self._next_line):
            self._next_line = now.seconds + (0 if sys.stderr.isatty() else LOG_SECONDS)
            parts = [state.partition(":")[0], *(f"{name} {value}" for name, value in figures.items())]
            _print(" | ".join(filter(None, parts)), transient=not last)
        if last or now.seconds >= self._next_page or state != before_state:
            started = time.thread_time()
            if hit and hit[1] is not self._drawn:
                with suppress(UnreadableFrame):  # its file has gone
                    self._draw(*hit)
            with suppress(OSError):
                self._write_page(figures, state, last)
            self._next_page = now.seconds + max(PAGE_SECONDS, (time.thread_time() - started) / PAGE_SHARE)

    def _draw(self, arrival: Arrival, result: FrameResult) -> None:
        picture = draw_frame(self._unpacker.frame(arrival), SIDE)
        picture.circle(result.peaks, 6, RED)
        caption = f"{arrival.series.name}, image {arrival.image_id}: {len(result.peaks):,} peaks"
        self._drawn, self._picture = result, (picture.image, caption)

    def _write_page(self, figures: dict[str, str], state: str, ended: bool) -> None:
        history = list(self._history)
        marks = [history[place] for place in np.unique(np.linspace(0, len(history) - 1, BARS + 1).astype(int))]
        edges = [mark.seconds for mark in marks]
        hits, frames = np.diff([(mark.counts["hit"], searched(mark.counts)) for mark in marks], axis=0).T
        rates = 100 * hits / np.maximum(frames, 1)
        highest = float(np.clip(1.15 * rates.max(), 1, 100))
        chart = Chart(Axis("Seconds", edges[-1], edges[0]), Axis("% of searched frames", highest))
        chart.bars(edges, rates, "main", "hits")
        fresh = self._page.with_name(f".{PAGE}")
        content = {
            "figures": figures,
            "state": state,
            "is_well": not state.partition(":")[0].isupper(),
            "chart": chart,
            "picture": self._picture,
            "ended": ended,
        }
        write_page(fresh, PAGE, title=self._source, refresh=PAGE_SECONDS, written=time.strftime("%X"), **content)
        fresh.replace(self._page)


def _print(text: str, transient: bool) -> None:
    with suppress(OSError):  # the terminal may have gone
        if sys.stderr.isatty():  # a line that wraps could not be written over
            text = f"\r\x1b[K\x1b[?7l{text}\x1b[?7h" if transient else f"\r\x1b[K{text}\n"
        print(text, end="" if sys.stderr.isatty() else "\n", file=sys.stderr, flush=True)
