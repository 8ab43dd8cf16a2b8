"""The saved patterns as Dragonfly's photon files, with the detector file and the background that go with them."""

import math
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import UnreadableFrame
from mpfast.results.folder import ResultFolder
from mpfast.results.frame_stack import PackedFrame
from mpfast.spi.input.annulus import Annulus
from mpfast.spi.input.binning import PhotonBinner
from mpfast.spi.input.dragonfly import write_detector, writing_emc
from mpfast.spi.input.photons import in_photons
from mpfast.spi.input.pixel_map import PixelMap, scattering_vectors
from mpfast.spi.input.sources import Pattern
from mpfast.spi.input.stream import Stream
from mpfast.spi.outcome import Outcome
from mpfast.spi.output.saturation import Saturation
from mpfast.spi.output.saving import SaveOptions, Saver

# Dragonfly's volume is a cube that reaches the farthest pixel, masked or not, with a voxel for each pixel's width.
MOST_VOXELS = 150  # from the centre to that pixel, for a detector to be handed on whole: about 220 MB an array
USUAL_VOXELS = 126  # where a larger detector is cut: about 130 MB
FRINGES_IN_ANNULUS, VOXELS_IN_FRINGE = 5.6, 5
BACKGROUND_FRAMES = 1024


class EmcSaver(Saver):
    """Saves patterns as photon files. A detector too large for Dragonfly's volume is cut down or binned.

    The format has one mask for all patterns. It covers the pixels that saturate in any of them, and other invalid
    pixels hold 0.
    """

    names = ("singles.emc", "singles_detector.h5")

    def __init__(self, stream: Stream, options: SaveOptions) -> None:
        super().__init__(stream, options)
        whole = self.source.pixel_map
        wavelength, self._pitch = whole.setup.wavelength or stream.annulus.setup.wavelength, whole.pitch
        assert wavelength
        step, self._bins, self._map = self._pitch / (wavelength * 1e9), None, whole
        farthest = float(np.linalg.norm(scattering_vectors(whole.directions, wavelength), axis=1).max())
        if not (options.q_max or options.binning) and farthest <= MOST_VOXELS * step:
            return
        fringe = stream.annulus.q_range[1] / FRINGES_IN_ANNULUS
        is_large = min(options.q_max or farthest, farthest) > MOST_VOXELS * step
        factor = options.binning or (max(int(fringe / VOXELS_IN_FRINGE / step), 1) if is_large else 1)
        q_max = min(options.q_max or USUAL_VOXELS * factor * step, farthest)
        bins = self._bins = Annulus.choose(
            replace(whole, setup=replace(whole.setup, wavelength=wavelength)), (0, q_max), factor=factor
        )
        directions = np.add.reduceat(bins.directions.astype(np.float64), bins.starts)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        self._map = PixelMap(
            directions.astype(np.float32), bins.correction.astype(np.float32), np.zeros(len(bins), bool), whole.setup
        )
        self._pitch *= factor
        self._bin_photons = PhotonBinner(bins, self.gain)
        self.notes.append(
            f"the patterns for Dragonfly reach q = {q_max:.3g} per nm in bins of {factor} x {factor} pixels, for a "
            f"volume of about {2 * math.ceil(q_max / (factor * step)) + 3} voxels a side; --q-max and --bin change that"
        )

    def _photons(self, pattern: Pattern) -> NDArray[np.float32]:
        if self._bins is None:
            return in_photons(np.where(pattern.invalid, 0, pattern.values), self.gain)
        photons = np.empty(len(self._bins), np.float32)
        self._bin_photons(pattern, photons)
        return np.rint(np.nan_to_num(photons))

    def pack(self, pattern: Pattern) -> PackedFrame:
        photons, brightest = self._photons(pattern), Saturation.candidates(pattern, self.source.saturation)
        return PackedFrame(
            photons.shape, photons.dtype.str, "", "gzip", zlib.compress(photons.data, 1), False, b"", brightest
        )

    def begin(self, folder: ResultFolder, files: ExitStack) -> None:
        self._folder, self._files = folder, files
        self._writers: dict[str, Callable[[Any], None]] = {}
        self._saturation, self._levels = Saturation(self.source.saturation, self.gain), list[float]()
        self._blanks, self._blanks_seen, self._stride = list[int](), 0, 1
        self._writer("singles.emc")

    def _writer(self, name: str) -> Callable[[Any], None]:
        if name not in self._writers:
            self._writers[name] = self._files.enter_context(writing_emc(self._folder.stage(name), len(self._map)))
        return self._writers[name]

    def add(self, outcome: Outcome, frame: PackedFrame) -> None:
        assert isinstance(frame.pixels, bytes)
        photons = np.frombuffer(zlib.decompress(frame.pixels), frame.dtype)
        self._writer("singles.emc" if outcome.decision == "single" else "unjudged.emc")(photons)
        self._saturation.add(frame.values)
        if outcome.decision == "single":
            self._levels.append(outcome.background)

    def add_blank(self, row: int) -> None:
        """Keeps an even sample of the blanks, from which the background is made."""
        if not self._blanks_seen % self._stride:
            self._blanks.append(row)
        if len(self._blanks) > BACKGROUND_FRAMES:
            self._blanks, self._stride = self._blanks[::2], 2 * self._stride
        self._blanks_seen += 1

    def finish(self) -> None:
        saturated = np.zeros(len(self.source.pixel_map), bool)
        saturated[self._saturation.pixels()] = True
        if self._bins is not None:
            saturated = np.logical_or.reduceat(saturated[self._bins.members], self._bins.starts)
        if count := np.count_nonzero(saturated & ~self._map.bad):
            self.notes.append(f"{count:,} pixels saturate in some of the saved patterns, and are masked for Dragonfly")
        path, pixel_map = self._folder.stage("singles_detector.h5"), replace(self._map, bad=self._map.bad | saturated)
        write_detector(path, pixel_map, self._pitch, **self._background())

    def _background(self) -> dict[str, NDArray[np.float64]]:
        """Returns the mean blank, and its scale in each single, under the names that Dragonfly reads."""
        total, count = np.zeros(len(self._map)), 0
        for row in self._blanks:
            with suppress(UnreadableFrame):
                total, count = total + self._photons(self.source.read(row)), count + 1
        return (
            {"background": total / count, "scale": np.nan_to_num(np.array(self._levels, float), nan=1)} if count else {}
        )
