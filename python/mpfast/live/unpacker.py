"""Makes a `Frame` of an arrival, with the user's geometry, mask and calibration."""

from dataclasses import replace
from functools import lru_cache, partial
from operator import or_
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpfast.backends.interface import Conversion
from mpfast.errors import UnreadableFrame
from mpfast.frame import Chunk, Frame
from mpfast.live.arrivals import Arrival, InFile, InRing, SeriesSetup
from mpfast.live.files import FileReader
from mpfast.live.packed import Packed
from mpfast.readers import InputOptions
from mpfast.readers.detector_fields import range_in_type
from mpfast.readers.geometry.detectors import Detectors, FrameReader
from mpfast.readers.hdf5.conventions.base import Polarity
from mpfast.readers.source import FrameFormat, Shape, as_slab
from mpfast.support.frame_buffers import FrameBuffers

KEPT_SERIES = 4


class _StreamFormat(FrameFormat):
    def daq_info(self, event: int) -> int | None:
        """Returns the event itself.

        A stream's frames cannot be looked up, so their DAQ info, or -1, is passed as the event.
        """
        return None if event < 0 else event


class Unpacker:
    """Makes frames of arrivals, on any number of threads.

    Its methods raise `InputError` if the user's geometry, mask or calibration does not fit.
    """

    def __init__(self, options: InputOptions) -> None:
        self.detectors, self.files, self._lock = Detectors(options), FileReader(options), Lock()
        self.detectors.conversions_fit = True  # only a frame says which storage cell to try them with
        self._buffers = FrameBuffers()
        self._readers = lru_cache(KEPT_SERIES)(self._new_reader)
        self._geometry = lru_cache(KEPT_SERIES)(self._new_geometry)

    @property
    def notes(self) -> list[str]:
        return list(self.detectors.notes | dict.fromkeys(self.files.run.notes))

    def frame(self, arrival: Arrival, channel: Packed | None = None) -> Frame:
        """Returns the frame of an arrival's first channel, or of the `channel` that is given."""
        if isinstance(plane := channel or arrival.pixels, InFile):
            return self.files.read_unchanged(arrival.fetched().origin, plane.checksum)
        reader = self._reader(*(kind := (arrival.series, plane.shape, np.dtype(plane.dtype))))
        conversion, values = self.conversion(arrival), partial(or_, arrival.values, reader.source.shot_values(0))
        geometry, scattering = partial(self._geometry, *kind), reader.scattering(0) if reader.scattering else None
        if isinstance(plane, InRing):
            origin, doubt = arrival.origin, plane.doubt
            frame = Frame(plane.pixels, reader.detector, None, origin, values, geometry, conversion, doubt, scattering)
            return frame.as_raw(conversion, plane.lost_rows) if conversion and plane.lost_rows.size else frame
        try:
            pixels = as_slab(plane.unpack(self._buffers.empty))
            invalid = as_slab(arrival.mask.unpack()) != 0 if arrival.mask else None
        except ValueError as error:
            raise UnreadableFrame(f"cannot be decompressed: {error}") from error
        chunk, invalid = Chunk(plane.codec, plane.data) if plane.codec else None, reader.invalid(pixels, invalid, 0)
        metadata = arrival.series.write_metadata if arrival.series.start_message else None
        frame = Frame(
            pixels,
            reader.detector,
            invalid,
            arrival.origin,
            values,
            geometry,
            None,
            "",
            scattering,
            lambda: chunk,
            metadata,
        )
        return frame.as_raw(conversion) if conversion else frame

    def conversion(self, arrival: Arrival) -> Conversion | None:
        """Returns the conversion that takes a raw arrival to photons, or None if it is not raw."""
        if arrival.conversion or isinstance(arrival.pixels, InFile) or not self.detectors.takes_raw:
            return arrival.conversion
        return self.conversion_for(arrival.series, arrival.pixels.shape, arrival.daq_info, arrival.pixels.dtype)

    def conversion_for(
        self, series: SeriesSetup, shape: Shape, daq_info: int | None, dtype: DTypeLike = np.uint16
    ) -> Conversion | None:
        """Returns the conversion for such a frame of the series, or None if its frames are not converted."""
        convert = self._reader(series, shape, np.dtype(dtype)).conversion
        with self._lock:
            return convert(-1 if daq_info is None else daq_info) if convert else None

    def close(self) -> None:
        """Lets go of files and memory. The unpacker can still be used."""
        self.files.close()
        self._buffers = FrameBuffers()

    def _reader(self, series: SeriesSetup, shape: Shape, dtype: np.dtype[Any]) -> FrameReader:
        with self._lock:
            return self._readers(series, shape, dtype)

    def _new_geometry(self, series: SeriesSetup, shape: Shape, dtype: np.dtype[Any]) -> str:
        return self.detectors.slab_geometry(self._reader(series, shape, dtype))

    def _new_reader(self, series: SeriesSetup, shape: Shape, dtype: np.dtype[Any]) -> FrameReader:
        stream = _StreamFormat("a stream", shape, dtype, series.setup)
        valid_range = range_in_type(series.setup.valid_range, dtype, series.flags_top_value)
        stream.setup = replace(series.setup, valid_range=valid_range)
        if series.mask:
            try:
                if series.mask.shape != shape:
                    raise ValueError(f"it has shape {series.mask.shape}, the frames {shape}")
                stream.static_mask = Polarity("zero", series.setup.mask_bits).bad(as_slab(series.mask.unpack()))
            except ValueError as error:
                self.detectors.notes[f"the stream's pixel mask is not used: {error}"] = None
        return self.detectors.join(stream)
