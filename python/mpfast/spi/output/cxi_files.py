"""The saved patterns as CXI files, in their original values."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from mpfast.frame import Chunk
from mpfast.readers.geometry.slab import geometry_text, with_gain
from mpfast.readers.source import DISTANCE, WAVELENGTH, Pixels
from mpfast.results.archive import GEOMETRY_HEAD
from mpfast.results.chunks import compress
from mpfast.results.cxi import create_cxi
from mpfast.results.folder import ResultFolder
from mpfast.results.frame_stack import FrameStack, PackedFrame, pack
from mpfast.results.peaks import PEAK_GROUP
from mpfast.results.table import open_text
from mpfast.spi.input.sources import Pattern
from mpfast.spi.input.stream import Stream
from mpfast.spi.outcome import Outcome
from mpfast.spi.output.saving import SaveOptions, Saver

DETECTOR = "/entry_1/instrument_1/detector_1"
PIXEL_SIZES = [f"{DETECTOR}/{axis}_pixel_size" for axis in "xy"]
MOST_DEFLATED = 1 << 20  # bytes of a frame; deflating a larger one would take longer than judging it
LEAST_SAVING = 0.2  # of a large frame's size, for which compressing it is worth the time


class CxiSaver(Saver):
    """Saves patterns in `singles.cxi` and `unjudged.cxi`, with their geometry in `singles.geom`."""

    names = ("singles.cxi", "singles.geom")

    def __init__(self, stream: Stream, options: SaveOptions) -> None:
        super().__init__(stream, options)
        first = self._pixels(self.source.first)
        self._deflates = options.deflate or first.nbytes <= MOST_DEFLATED
        self._is_plain = not self._deflates and self._is_best_copied(first)

    def _is_best_copied(self, pixels: Pixels) -> bool:
        """Says whether to save frames like this one uncompressed, by reading them again when their turn comes.

        That suits floats with read noise, which hardly shrink. But only one process writes, so it must not have to
        decode them. An input that is as large as its pixels needs no decoding.
        """
        input_bytes = sum(path.stat().st_size for path in self.source.files if path.is_file())
        is_uncompressed = input_bytes >= len(self.source) * pixels.nbytes
        return is_uncompressed and len(compress(pixels, "bslz4")) > (1 - LEAST_SAVING) * pixels.nbytes

    def _pixels(self, pattern: Pattern) -> Pixels:
        return pattern.frame.pixels.astype(self.source.dtype, copy=False)

    def chunk_of(self, pattern: Pattern) -> Chunk | None:
        return Chunk("plain", self._pixels(pattern).tobytes()) if self._is_plain else None

    def pack(self, pattern: Pattern) -> PackedFrame:
        pixels, chunk = self._pixels(pattern), partial(self.chunk_of, pattern)
        # Packing a frame finds its flagged pixels, but in a wider type they are no longer flags.
        invalid = (pattern.masked if pixels.dtype == pattern.values.dtype else pattern.invalid).reshape(pixels.shape)
        frame = replace(
            pattern.frame, stored=pixels, conversion=None, invalid=invalid, crystfel_geometry=str, chunk=chunk
        )
        return pack(frame, deflate=self._deflates)

    def begin(self, folder: ResultFolder, files: ExitStack) -> None:
        self._folder, self._files, self._stacks = folder, files, dict[str, FrameStack]()
        self._stack("singles.cxi", self.pack(self.source.first))

    def add(self, outcome: Outcome, frame: PackedFrame) -> None:
        stack = self._stack("singles.cxi" if outcome.decision == "single" else "unjudged.cxi", frame)
        marks = {
            "decision": outcome.decision.encode(),
            "reason": outcome.reason.encode(),
            "score": float(outcome.score),
        }
        stack.add(self.source.frames, outcome.row, frame, {f"{PEAK_GROUP}/{name}": own for name, own in marks.items()})

    def finish(self) -> None:
        for stack in self._stacks.values():
            stack.finish()
        if geometry := self.source.geometry:
            lines = geometry_text(with_gain(geometry, self.gain), self.source.pixel_map.setup, {})
            with open_text(self._folder.stage("singles.geom")) as text:
                text.writelines([GEOMETRY_HEAD, "\n", lines])

    def _stack(self, name: str, like: PackedFrame) -> FrameStack:
        if name not in self._stacks:
            file = self._files.enter_context(create_cxi(self._folder.stage(name)))
            geometry, setup = self.source.geometry, self.source.pixel_map.setup
            if geometry and geometry.path is None and setup.pixel_size:
                x, y = geometry.panels[0].corner  # CXI's axes run against the columns and rows
                file[f"{DETECTOR}/corner_position"] = -x * setup.pixel_size, -y * setup.pixel_size, setup.distance
            lengths = dict.fromkeys(PIXEL_SIZES, setup.pixel_size) | {
                WAVELENGTH: setup.wavelength,
                DISTANCE: setup.distance,
            }
            file.update({path: value for path, value in lengths.items() if value})
            self._stacks[name] = FrameStack(file, like)
        return self._stacks[name]
