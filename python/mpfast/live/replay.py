"""Serves a run as a DECTRIS detector would, for rehearsals, tests and benchmarks."""

import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import zmq
from numpy.typing import NDArray

from mpfast.detector import Detector
from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import Frame
from mpfast.live.packed import Packed
from mpfast.live.sources.messages import encode
from mpfast.pipeline.calibrate.conditioning import invalid_pixels
from mpfast.readers import Run
from mpfast.results.chunks import compress

SHORT_VALUE = 16  # numbers of one shot
CHANNEL = "threshold_1"
WAITING_MESSAGES = 16


class EncodedFrame(NamedTuple):
    """A frame that is ready to be sent."""

    number: int
    detector: Detector
    pixels: Packed
    values: dict[str, Any]  # the numbers and texts among its per-shot values


def compressed(pixels: NDArray[Any]) -> Packed:
    pixels = pixels.astype(pixels.dtype.newbyteorder("<"), copy=False)
    return Packed(pixels.shape, pixels.dtype.str, "bslz4", compress(pixels, "bslz4"))


def shots_of(run: Run) -> Iterator[EncodedFrame]:
    """Yields a run's frames, ready to be sent. One that cannot be read, or is too large to send, leaves a gap."""
    for index in range(len(run)):
        with suppress(UnreadableFrame, ValueError):
            frame = run.read(index)
            values = {path: _plain(value) for path, value in frame.values().items() if _is_sent(value)}
            yield EncodedFrame(index, frame.detector, compressed(_flagged(frame)), values)


def _is_sent(value: Any) -> bool:
    return isinstance(value, bytes) or (np.size(value) <= SHORT_VALUE and np.asarray(value).dtype.kind in "biuf")


def _plain(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else np.asarray(value).tolist()


def _flagged(frame: Frame) -> NDArray[Any]:
    """Returns the pixels with the invalid ones set to a flag value, since the stream has no mask for one frame."""
    pixels = frame.pixels
    if frame.invalid is None and frame.detector.valid_range == (-np.inf, np.inf):
        return pixels
    flag = np.nan if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
    return np.where(invalid_pixels(frame), pixels.dtype.type(flag), pixels)


def series_of(
    shots: Iterable[EncodedFrame], series_id: int, images: int, **described: object
) -> Iterator[tuple[bytes, bool]]:
    """Yields the messages of one series, each with whether it is an image. The mask is that of the first frame."""
    unique, started = uuid.uuid4().hex, False
    for number, detector, pixels, values in shots:
        if not started:
            mask = {} if detector.invalid is None else {CHANNEL: compressed(detector.invalid.astype(np.uint32))}
            size = {"image_size_y": pixels.shape[0], "image_size_x": pixels.shape[1], "number_of_images": images}
            about = size | described | ({"pixel_mask": mask} if mask else {})
            yield encode("start", series_id, series_unique_id=unique, channels=[CHANNEL], **about), False
            started = True
        image = {"image_id": number, "data": {CHANNEL: pixels}} | ({"user_data": values} if values else {})
        yield encode("image", series_id, series_unique_id=unique, **image), True
    if started:
        yield encode("end", series_id, series_unique_id=unique), False


def described(run: Run) -> dict[str, object]:
    """Returns those fields of a start message that the run's first file states."""
    try:
        setup = run.reader(0).source.setup
    except UnreadableFrame:
        return {}
    fields = {
        "beam_center_y": setup.beam and setup.beam[0],
        "beam_center_x": setup.beam and setup.beam[1],
        "pixel_size_y": setup.pixel_size,
        "pixel_size_x": setup.pixel_size,
        "detector_translation": setup.distance and [0.0, 0.0, setup.distance],
        "incident_wavelength": setup.wavelength and setup.wavelength * 1e10,
    }
    return {name: value for name, value in fields.items() if value is not None}


@contextmanager
def serving(address: str) -> Iterator[tuple[zmq.Socket[bytes], str]]:
    """Yields a PUSH socket and its address, in which a port of `*` has become a free one.

    On leaving, it waits until all messages have been sent.
    """
    with zmq.Context() as context, context.socket(zmq.PUSH) as socket:
        socket.linger, socket.sndhwm = 0, WAITING_MESSAGES
        try:
            socket.bind(address)
        except zmq.ZMQError as error:
            raise InputError(f"cannot serve on {address}: {error.strerror}") from error
        yield socket, socket.getsockopt_string(zmq.LAST_ENDPOINT)
        socket.linger = -1


def send(socket: zmq.Socket[bytes], messages: Iterable[tuple[bytes, bool]], rate: float) -> tuple[int, float]:
    """Sends the messages, and returns the number of images and the seconds from the first to the last.

    It waits for a receiver to connect, and for one that is slow.
    """
    images, started, last = 0, 0.0, 0.0
    for message, is_image in messages:
        if is_image and images and rate:
            time.sleep(max(started + images / rate - time.perf_counter(), 0))
        socket.send(message, copy=False)
        if is_image:
            last = time.perf_counter()
            images, started = images + 1, started if images else last
    return images, last - started
