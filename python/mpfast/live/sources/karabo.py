"""Takes frames from European XFEL's Karabo bridge. Each message is a train, with a frame for each pulse."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count, product
from typing import Any

import numpy as np
import zmq
from karabo_bridge import deserialize
from numpy.typing import DTypeLike, NDArray

from mpfast.errors import cause
from mpfast.jungfrau.packets import JUNGFRAU_MODULE
from mpfast.live.arrivals import Arrival, Rejected, SeriesSetup, shot_values
from mpfast.live.packed import Packed
from mpfast.live.sources.receiver import Parts, ZeroMqSource
from mpfast.readers.hdf5.conventions.xfel import xfel_setup
from mpfast.readers.source import ID_PATHS, Shape
from mpfast.support.threads import map_now

Fields = dict[str, Any]  # of one source, by key

SOCKETS = {"karabo": zmq.REQ, "karabo+sub": zmq.SUB, "karabo+pull": zmq.PULL}
KEYS = {"image.data": ("image.pulseId", "image.cellId", "image.mask"), "data.adc": ("", "data.memoryCell", "data.mask")}
MODULE_SHAPES = (512, 128), (256, 256), (128, 512), (512, 1024)  # AGIPD, LPD, DSSC and JUNGFRAU
PULSES_AT_ONCE, COLUMNS_AT_ONCE = 16, 8  # a cache line's worth, and few enough lines to stay in the cache


class KaraboBridge(ZeroMqSource):
    """A client of a Karabo bridge, which yields the corrected frames of one detector, pulse by pulse.

    Each frame carries its train, pulse and cell ids, and the scalar values of the train's other sources.
    """

    can_wait = True  # a train may be larger than the queue, and the bridge skips those that are not taken
    most_part_bytes, waiting_messages, last_messages = 4 << 30, 1, 1

    def __init__(
        self, scheme: str, place: str, detector: str | None, threads: int = 1, pulse_axis: int | None = None
    ) -> None:
        super().__init__(f"{scheme}://{place}", f"tcp://{place}")
        self.socket_type, self._detector, self._last_train = SOCKETS[scheme], detector, -1
        self._series: SeriesSetup | None = None
        self._numbers, self._threads = count(), threads
        self._pulse_axis = pulse_axis  # the user's, or else that of the last train

    def ask(self, socket: zmq.Socket[bytes]) -> None:
        if self.socket_type == zmq.REQ:
            socket.send(b"next")
        elif self.socket_type == zmq.SUB:
            socket.subscribe(b"")

    def accounts(self) -> dict[str, Any]:
        return {name: self.counts[name] for name in ("trains", "skipped_trains")}

    def decode(self, messages: Iterable[Parts | Rejected]) -> Iterator[Arrival | Rejected]:
        for parts in messages:
            try:
                yield from [parts] if isinstance(parts, Rejected) else self._train(parts)
            except Exception as error:  # a damaged message can make the decoder raise anything
                yield Rejected(cause(error)[:300])

    def _train(self, parts: Parts) -> Iterator[Arrival]:
        sources, about = _deserialized(parts)
        if (name := self._detector_among(sources)) is None:
            return
        fields, train = sources.pop(name), int(about[name]["timestamp.tid"])
        key = next(key for key in KEYS if key in fields)
        pulses, cells, masks = (fields.get(own) for own in KEYS[key])
        if fields[key].dtype == np.uint16 and "CORR" not in name:
            raise ValueError(f"{name} is raw, gain-encoded data; ask for the corrected stream")
        if (pulses := cells if pulses is None else pulses) is None:
            raise ValueError(f"{name} does not number its pulses or cells")
        pulses, cells = (np.ravel(own).astype(np.int64) for own in (pulses, pulses if cells is None else cells))
        if masks is not None and masks.shape != fields[key].shape:
            raise ValueError(f"the mask of {name} has shape {masks.shape}, and its frames {fields[key].shape}")
        self._pulse_axis = axis = pulse_axis(fields[key].shape, len(pulses), self._pulse_axis)
        frames, masks = by_pulse(fields[key], axis), None if masks is None else by_pulse(masks, axis)
        absent = ~np.array(fields.get("modulesPresent", True), bool).reshape(-1, 1, 1)
        of_train = shot_values({f"/{source}": own for source, own in sources.items()})
        of_train = {path: own for path, own in of_train.items() if not np.ndim(own)}  # arrays may vary in length
        series = self._count(name, train, frames.shape)
        flags = None if masks is None else each_pulse(masks, bool, self._threads)
        for place, pixels in enumerate(each_pulse(frames, frames.dtype, self._threads)):
            mask = np.broadcast_to(absent, pixels.shape) if absent.any() else None
            if flags:
                mask = next(flags) if mask is None else next(flags) | mask
            ids = dict(zip(ID_PATHS, map(np.array, (train, pulses[place], cells[place])), strict=True))
            invalid = None if mask is None else Packed.of(mask.view(np.uint8))
            yield Arrival(series, next(self._numbers), {"": Packed.of(pixels)}, invalid, of_train | ids)

    def _detector_among(self, sources: dict[str, Fields]) -> str | None:
        """Returns the name of the detector's source, or None if it took no frame in this train."""
        found = [name for name, fields in sources.items() if fields.keys() & KEYS and self._detector in (None, name)]
        if len(found) > 1:
            raise ValueError(f"have the modules appended, or choose with --dataset from {', '.join(found)}")
        if not found and not self._series:
            raise ValueError(f"it has no frames of {self._detector or 'a detector'}, only {', '.join(sources)}")
        return next((name for name in found if any(np.size(sources[name].get(key, ())) for key in KEYS)), None)

    def _count(self, name: str, train: int, shape: Shape) -> SeriesSetup:
        """Counts a train, and any that were skipped before it. Returns the one series of the stream."""
        self.counts["skipped_trains"] += max(train - self._last_train - 1, 0) if self._series else 0
        self.counts["series"], self._last_train = 1, train
        self.counts["trains"] += 1
        name = "".join(filter(str.isprintable, name))[:200]
        self._series = self._series or SeriesSetup(name, xfel_setup(shape), has_ids=True)
        return self._series


def _deserialized(parts: Parts) -> tuple[dict[str, Fields], dict[str, Fields]]:
    with suppress(ValueError, KeyError, TypeError):
        if len(parts) > 1:  # or it would be unpickled, if it held an array of objects
            sources, about = deserialize(parts)
            return sources, about
    raise ValueError("it is not a train of the Karabo bridge's protocol 2.2")


def pulse_axis(shape: Shape, pulses: int, usual: int | None) -> int:
    """Returns which axis of a train has the pulses. The `usual` one is taken if several could."""
    if len(shape) not in (3, 4):
        raise ValueError(f"a train of shape {shape} is not corrected frames")
    axes = [axis for axis in (*range(len(shape) - 2), len(shape) - 1) if shape[axis] == pulses]
    if len(axes) > 1:
        train = np.broadcast_to(0, shape)
        axes = [axis for axis in axes if by_pulse(train, axis).shape[-2:] in MODULE_SHAPES] or axes
    if usual is not None and usual in axes:
        return usual
    if len(axes) != 1:
        advice = f"; give --pulse-axis {' or '.join(map(str, axes))}" if axes else ""
        raise ValueError(f"it is unclear which axis of {shape} has the train's {pulses} pulses{advice}")
    return axes[0]


def by_pulse(train: NDArray[Any], axis: int) -> NDArray[Any]:
    """Returns the train with its axes in the order of files: pulse, any module, row and column.

    The online order has pulses last. It has columns before rows, except in a JUNGFRAU.
    """
    frames = np.moveaxis(train, axis, 0)
    is_swapped = axis == train.ndim - 1 and frames.shape[-2:] != JUNGFRAU_MODULE.shape
    return frames.swapaxes(-1, -2) if is_swapped else frames


def each_pulse(train: NDArray[Any], dtype: DTypeLike, threads: int) -> Iterator[NDArray[Any]]:
    """Yields each frame of a train as a contiguous array of `dtype`.

    In the online order a frame has only one pixel in each cache line, so several frames are gathered at once.
    """
    for first in range(0, len(train), PULSES_AT_ONCE):
        frames = train[first : first + PULSES_AT_ONCE]
        yield from frames.astype(dtype, copy=False) if frames.flags.c_contiguous else _gathered(frames, dtype, threads)


def _gathered(frames: NDArray[Any], dtype: DTypeLike, threads: int) -> NDArray[Any]:
    gathered = np.empty(frames.shape, dtype)

    def copy(share: int) -> None:
        lefts = range(share * COLUMNS_AT_ONCE, frames.shape[-1], threads * COLUMNS_AT_ONCE)
        for module, left in product(np.ndindex(frames.shape[1:-2]), lefts):
            stripe = (slice(None), *module, slice(None), slice(left, left + COLUMNS_AT_ONCE))
            gathered[stripe] = frames[stripe]

    map_now(copy, range(threads), threads)
    return gathered
