"""What the viewer knows between requests: the list of runs, and the few runs that are being looked at."""

import math
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mpfast.errors import InputError
from mpfast.view.browser import FrameBrowser
from mpfast.view.folders import FoundFolder, find_folders
from mpfast.view.listing import ListedRun, Listing
from mpfast.view.maps import RunMaps
from mpfast.view.opened import OpenedRun
from mpfast.view.overview import overview_sections
from mpfast.view.pixels import FrameFinder
from mpfast.view.plots import Section
from mpfast.view.run_page import RunPage
from mpfast.view.shots import RunShots

LEAST_PAUSE = 1.0  # seconds between two looks at the disk
UPDATE_SHARE = 0.1  # of one core, that keeping a page up to date may take
OPEN_RUNS = 3
IDLE_SECONDS = 30  # after which a run's input files are closed


class UpdatedPage:
    """A page that is made again when its folders change, but never so often that a running job would notice.

    Any number of browsers share one. Hold its `lock` while using it.
    """

    def __init__(self) -> None:
        self.lock, self.sections = threading.Lock(), dict[str, Section]()
        self._coming: Iterator[Section] | None = None  # the sections that have not been made yet
        self._made: list[dict[str, Any]] = []
        self._version, self._next_look = "", 0.0

    def new_sections(self) -> Iterator[Section] | None:
        """Looks at the disk, and returns the sections if they have changed."""
        raise NotImplementedError

    def content(self, since: str, seconds: float = math.inf) -> dict[str, Any]:
        """Returns the page's `version`, and its `sections` unless the browser has had that version.

        A new page stops after so many `seconds`, and says that it is `partial`. The next call goes on with it, while
        the browser draws what it has.
        """
        started, is_new = time.thread_time(), not self._version or self._coming is not None
        if not self._coming and (is_new or time.monotonic() >= self._next_look):
            if coming := self.new_sections():
                self._coming, self._made, self.sections = coming, [], {}
            self._next_look = time.monotonic() + LEAST_PAUSE
        for section in self._coming or ():
            self.sections[section.key], self._version = section, secrets.token_hex(8)
            self._made.append(section.as_json())
            if is_new and time.thread_time() - started > seconds:
                break
        else:
            self._coming = None
        if not is_new:
            self._next_look = max(self._next_look, time.monotonic() + (time.thread_time() - started) / UPDATE_SHARE)
        content = {"version": self._version, "partial": self._coming is not None}
        return content if since == self._version else content | {"sections": self._made.copy()}


class OverviewPage(UpdatedPage):
    """The table of runs."""

    def __init__(self, roots: Sequence[Path]) -> None:
        super().__init__()
        self._listing, self.runs = Listing(roots), list[ListedRun]()

    def new_sections(self) -> Iterator[Section] | None:
        before, self.runs = self.runs, self._listing.read()
        return None if self.sections and self.runs == before else overview_sections(self.runs)


class ViewedRun(UpdatedPage):
    """One run, with its charts and its frame browser."""

    def __init__(self, found: FoundFolder) -> None:
        super().__init__()
        self.found, self.last_used = found, time.monotonic()
        self._run: OpenedRun | None = None
        self._maps: RunMaps | None = None
        self._browser: tuple[int, FrameBrowser] | None = None
        self._shown = 0  # the version of the run that the sections are of

    def browser(self) -> FrameBrowser:
        """Opens the run if need be, and returns its frame browser."""
        if self._run is None:
            run = OpenedRun(self.found)
            self._run, self._finder = run, FrameFinder(run)
            self._shots = RunShots(run, self._finder)
        if not self._browser or self._browser[0] != self._run.version:
            is_same_run = self._run.record.state == "running"
            if not is_same_run:  # it may have been replaced
                self._finder.close()
            self._maps = RunMaps(self._run, self._finder, self._maps if is_same_run else None)
            self._browser = self._run.version, FrameBrowser(self._run, self._finder, self._shots, self._maps)
        return self._browser[1]

    def new_sections(self) -> Iterator[Section] | None:
        if self._run is not None:
            self._run.refresh()
        self.browser()
        assert self._run is not None and self._maps
        if self._shown == self._run.version and not self._shots.is_behind:
            return None
        self._shown = self._run.version
        return RunPage(self._run, self._shots, self._maps).sections()

    def content(self, since: str, seconds: float = math.inf) -> dict[str, Any]:
        content = super().content(since, seconds)
        assert self._run is not None
        browser, is_running = self.browser(), self._run.record.state == "running"
        first = next(
            (own for own in (browser.orders[0], "hits") if is_running or len(browser.order(own))), "all frames"
        )
        is_spi = self._run.record.is_spi
        return content | {"orders": browser.orders, "first": first, "running": is_running, "logarithmic": is_spi}

    def close_files(self) -> None:
        if self._run is not None:
            self._finder.close()


class Beamtime:
    """All the pages of the given folders. Any number of threads may use it."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._overview, self._roots = OverviewPage(roots), roots
        self._found: dict[str, FoundFolder] = {}
        self._runs: dict[str, ViewedRun] = {}  # the least recently used first
        self._lock = threading.Lock()

    def found(self, key: str) -> FoundFolder:
        """Returns the result folder with this key. No other folder can ever be asked for."""
        if key not in self._found:
            self._found = {own.key: own for own in find_folders(self._roots)}
        if key not in self._found:
            raise InputError("there is no such run among the folders that the viewer was given")
        return self._found[key]

    @contextmanager
    def page(self, key: str) -> Iterator[Any]:
        """Yields a run's page, or the overview if there is no key, for this thread alone."""
        page: UpdatedPage = self._viewed(self.found(key)) if key else self._overview
        with page.lock:
            yield page

    def _viewed(self, found: FoundFolder) -> ViewedRun:
        with self._lock:
            run = self._runs.pop(found.key) if found.key in self._runs else ViewedRun(found)
            self._runs[found.key] = run
            oldest = self._runs.pop(next(iter(self._runs))) if len(self._runs) > OPEN_RUNS else None
        if oldest:
            with oldest.lock:
                oldest.close_files()
        return run

    def close_idle_files(self) -> None:
        """Closes the inputs of the runs whose frames nobody has asked for lately."""
        with self._lock:
            runs = list(self._runs.values())
        for run in runs:
            if time.monotonic() - run.last_used > IDLE_SECONDS:
                with run.lock:
                    run.close_files()
