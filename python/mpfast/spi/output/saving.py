"""What a way of saving patterns provides. The singles go into one file, and the unjudged patterns into another."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass

from mpfast.errors import InputError
from mpfast.frame import Chunk
from mpfast.results.folder import ResultFolder
from mpfast.results.frame_stack import PackedFrame
from mpfast.spi.input.sources import Pattern
from mpfast.spi.input.stream import Stream
from mpfast.spi.outcome import Outcome


@dataclass(frozen=True)
class SaveOptions:
    """The user's choice of how the selected patterns are saved."""

    format: str | None = None  # "cxi", "emc" or "none"; by default the input's
    q_max: float | None = None  # in 1/nm; this and the next are for Dragonfly
    binning: int | None = None
    deflate: bool = False  # so that even large frames need no HDF5 plugin

    def format_for(self, has_images: bool) -> str:
        """Returns the format in which to save such an input, and refuses options that do not go together."""
        if self.format == "cxi" and not has_images:
            raise InputError("Dragonfly patterns have no rows and columns for --save cxi; use --save emc")
        is_for_dragonfly = self.q_max is not None or self.binning is not None
        if is_for_dragonfly and self.format not in (None, "emc"):
            raise InputError("--q-max and --bin shape the files for Dragonfly: give --save emc")
        if self.binning is not None and self.binning < 1:
            raise InputError("--bin must be 1 or more")
        return self.format or ("cxi" if has_images and not is_for_dragonfly else "emc")


class Saver(ABC):
    """Base class for a format of saved patterns.

    Whichever process judges a block calls `pack`. The process that writes calls `begin`, `add` and `finish`.
    """

    names: tuple[str, ...]  # of the files that it always writes

    def __init__(self, stream: Stream, options: SaveOptions) -> None:
        self.source, self.gain, self.options = stream.source, stream.gain, options
        self.notes: list[str] = []

    @abstractmethod
    def pack(self, pattern: Pattern) -> PackedFrame:
        """Returns a pattern in the form in which it waits in the journal. It may raise `UnreadableFrame`."""

    def chunk_of(self, pattern: Pattern) -> Chunk | None:
        """Returns a pattern's chunk, if that is so cheap to make again that it need not wait in the journal."""
        return None

    @abstractmethod
    def begin(self, folder: ResultFolder, files: ExitStack) -> None:
        """Opens the files in the result folder. They are closed with `files`."""

    @abstractmethod
    def add(self, outcome: Outcome, frame: PackedFrame) -> None:
        """Writes one packed pattern, to the file that its decision calls for."""

    def add_blank(self, row: int) -> None:  # noqa: B027 (optional)
        """Takes note of a blank frame. By default it does nothing."""

    @abstractmethod
    def finish(self) -> None:
        """Writes what can only be written after the last pattern."""
