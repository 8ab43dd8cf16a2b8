"""Has Numba compile the package's code ahead of a run, by doing each kind of work once on tiny inputs.

The work is in parts that share little code, so that several processes can each compile one.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.runs.pool import map_blocks, started_workers
from mpfast.support.compile_notice import listening_for_compiling

SIDE = 128  # pixels
PIXEL_TYPES = "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"
GEOMETRY = f"""clen = 0.05\nres = 1000\nwavelength = 1 A\np/fs = x\np/ss = y\np/min_fs = 0\np/min_ss = 0
p/max_fs = {SIDE - 1}\np/max_ss = {SIDE - 1}\np/corner_x = {-SIDE / 2}\np/corner_y = {-SIDE / 2}\n"""  # it reaches ice


def _frames(count: int = 8) -> NDArray[Any]:
    """Returns frames of counts over a fixed pattern. The first has spots."""
    rng = np.random.default_rng(0)
    frames = rng.poisson(3, (count, SIDE, SIDE)) + rng.integers(0, 20, (SIDE, SIDE))
    for row, column in rng.integers(4, SIDE - 4, (40, 2)):
        frames[0, row : row + 2, column : column + 2] += 25
    return np.asarray(frames)


def _find(frames: NDArray[Any], backend: str = "cpu", **settings: Any) -> None:
    from mpfast.job import find_hits
    from mpfast.pipeline.settings import Settings
    from mpfast.readers import InputOptions

    with TemporaryDirectory() as name:
        np.save(run := Path(name, "run.npy"), frames)
        (geometry := Path(name, "run.geom")).write_text(GEOMETRY)
        find_hits([run], Path(name, "out"), InputOptions(geometry=geometry), Settings(**settings), backend, workers=1)


def _decision() -> None:
    """Compiles all that follows the search. The reference backend searches, since it compiles nothing."""
    from mpfast.api import HitFinder
    from mpfast.backends.cpu.backend import CpuBackend
    from mpfast.backends.interface import Conditioning, Exposure

    HitFinder(backend="reference").process(frames := _frames().astype(np.uint16))
    CpuBackend().condition(Exposure(frames[0]), Conditioning())  # most other inputs need this, and there is time for it
    _find(frames, "reference")  # for the summed images, and for ice, which only a run with a geometry looks for


def _kernel() -> None:
    from mpfast.backends.cpu.backend import CpuBackend
    from mpfast.backends.interface import Exposure, Search

    CpuBackend().scan([Exposure(_frames(1)[0].astype(np.uint16))], Search("adaptive", 0))


def _decoders() -> None:
    from mpfast.readers.byte_offset import decode
    from mpfast.readers.hdf5.bitshuffle import decompress, join_bytes
    from mpfast.readers.mask_bits import differing
    from mpfast.results.chunks import compress
    from mpfast.support.frame_buffers import FrameBuffers

    for dtype in "i4", "i8":
        decode(memoryview(bytes(SIDE)), (SIDE,), np.dtype(dtype), FrameBuffers())
    for dtype in "u2", "u4", "u1", "u8":
        decompress(compress(np.zeros(SIDE, dtype), "bslz4"), (SIDE,), dtype)
        differing(np.zeros(SIDE, dtype), 1)
        join_bytes(np.frombuffer(bytes(8 * SIDE), np.uint8), np.empty(SIDE, dtype))


def _packets() -> None:
    from mpfast.jungfrau.ring import PacketRing

    ring, two = PacketRing(1), np.zeros(2, np.int64)
    ring.add(np.zeros(2, ring.form.packet), two, two)
    ring.tick()


def _single_particles() -> None:
    from mpfast.frame import Frame
    from mpfast.readers import InputOptions, load_detector
    from mpfast.readers.source import Setup
    from mpfast.spi.gml.neighbours import nearest
    from mpfast.spi.input.annulus import Annulus
    from mpfast.spi.input.binning import PhotonBinner
    from mpfast.spi.input.pixel_map import PixelMap
    from mpfast.spi.input.sources import Pattern
    from mpfast.spi.particles import icosahedron
    from mpfast.spi.simulation import PAPER, simulate

    rows, columns = (np.indices((SIDE, SIDE), np.float32).reshape(2, -1) - SIDE / 2) / 1000
    directions, ones = np.column_stack([columns, rows, np.sqrt(1 - rows**2 - columns**2)]), np.ones_like(rows)
    pixel_map = PixelMap(directions, ones, ones == 0, Setup(wavelength=1e-9))
    annulus, detector = Annulus.choose(pixel_map, (0.02, 0.04)), load_detector((SIDE, SIDE), InputOptions())
    for dtype in PIXEL_TYPES:
        frame = Frame(_frames(1)[0].astype(dtype), detector)
        pattern = Pattern(frame.pixels.ravel(), pixel_map.bad, detector.valid_range, pixel_map, frame)
        PhotonBinner(annulus, 1)(pattern, np.empty(len(annulus), np.float32))
    patterns = simulate(icosahedron(70), annulus.pixels, 8, PAPER)[0]
    nearest(patterns, patterns, 2)


def _whole_runs() -> None:
    for dtype in PIXEL_TYPES:
        _find(_frames().astype(dtype))
    for dtype in "u1", "u2":
        _find(_frames().astype(dtype), rule="paper", threshold=10)


# The two longest come first, and last comes the part that needs both of them.
PARTS = _decision, _kernel, _single_particles, _decoders, _packets, _whole_runs


def _compile_part(number: range, _on_frame: Callable[[], None]) -> None:
    """Compiles one of the `PARTS`. A worker is handed its number as if it were a block of one frame."""
    PARTS[number.start]()


def compile_everything(cores: int) -> Iterator[None]:
    """Compiles on so many cores, and yields as each of the `PARTS` is done."""
    numbers = [range(number, number + 1) for number in range(len(PARTS))]
    return map_blocks([_compile_part] * min(cores, len(PARTS)), numbers, lambda _: None)


@contextmanager
def compiling_beside_a_search() -> Iterator[None]:
    """Starts a worker on the decision's code if this process has to compile, since that is needed after the search.

    The worker goes on with the decoders for as long as the search lasts.
    """
    with ExitStack() as running:
        waiting = [range(number, number + 1) for number in map(PARTS.index, (_decision, _decoders))]

        def start() -> None:
            if waiting:
                [pipe] = running.enter_context(started_workers(1))
                for message in _compile_part, *waiting:
                    pipe.send(message)
                waiting.clear()

        with listening_for_compiling(start):
            yield
