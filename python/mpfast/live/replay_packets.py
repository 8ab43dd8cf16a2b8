"""Sends a run of raw frames as a JUNGFRAU would."""

import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError, UnreadableFrame, cause
from mpfast.jungfrau.packets import JUNGFRAU_MODULE, MISSING_PIXEL, Records
from mpfast.live.sources.packets import USUAL_DAQ_INFO
from mpfast.readers import Run
from mpfast.readers.source import slab_shape

BURST = 8  # packets between looks at the clock
SENDING_SHARE = 0.5  # of a frame's period; the rest is for reading the next
LONGEST_READOUT = 0.05  # seconds
BUNCH_IDS = ("bunch_id", "pulse_id", "bunch id", "detector specific 1")  # the ends of the paths that files give them


class FramePackets(NamedTuple):
    """Holds one frame's packets in the order of sending, and the socket that each goes to."""

    number: int
    packets: Records
    sockets: NDArray[np.int64]


def module_places(run: Run) -> list[int]:
    """Returns each module's place in the run's frames, or -1. It refuses frames that are not of raw modules."""
    for index in range(len(run)):
        with suppress(UnreadableFrame):
            source = run.reader(index).source
            (height, width), (rows, columns) = slab_shape(source.shapes), JUNGFRAU_MODULE.shape
            if source.dtype != np.uint16 or width != columns or height % rows:
                raise InputError(
                    f"packets carry raw modules of {rows} x {columns} uint16, not {height} x {width} {source.dtype}"
                )
            return list(source.module_map or range(height // rows))
    raise InputError("no frame can be read")


def packets_of(run: Run, interfaces: int) -> Iterator[FramePackets]:
    """Yields each frame's packets, but not those that the file lacks.

    Frames are numbered from 1, unless their file numbers them.
    """
    places = module_places(run)
    for index in range(len(run)):
        with suppress(UnreadableFrame):
            frame, daq_info = run.read(index), run.daq_info(index)
            if frame.raw_pixels.shape != (JUNGFRAU_MODULE.shape[0] * (max(places) + 1), JUNGFRAU_MODULE.shape[1]):
                continue
            modules, values = frame.raw_pixels.reshape(-1, *JUNGFRAU_MODULE.shape), frame.values()
            number = _whole(values.get("/sls/frame_number"), index + 1)
            bunch_id = next((value for path, value in values.items() if path.endswith(BUNCH_IDS)), None)
            header = {"daq_info": USUAL_DAQ_INFO if daq_info is None else daq_info, "bunch_id": _whole(bunch_id, 0)}
            cut = [
                JUNGFRAU_MODULE.cut(modules[place], number, module, interfaces, module_id=module, **header)
                for module, place in enumerate(places)
                if place >= 0
            ]
            packets, sockets = map(np.concatenate, zip(*cut, strict=True))
            order = np.argsort(packets["header"]["packet"], kind="stable")  # all interfaces send at once
            order = order[packets["pixels"].min(axis=1)[order] != MISSING_PIXEL]
            yield FramePackets(number, packets[order], sockets[order])


def repeated(passes: Iterable[Iterable[FramePackets]]) -> Iterator[FramePackets]:
    """Joins several passes over a run, and numbers the frames on from one pass to the next as a detector would."""
    following = None
    for frames in passes:
        shift = None
        for number, packets, sockets in frames:
            if shift is None:
                shift = 0 if following is None else following - number
            packets["header"]["frame"], following = (number + shift) % 2**64, number + shift + 1
            yield FramePackets(number + shift, packets, sockets)


def _whole(value: Any, otherwise: int) -> int:
    array = np.ravel(value)
    return int(array[0]) if array.size == 1 and array.dtype.kind in "iuf" and 0 <= array[0] < 2**63 else otherwise


def send_packets(
    frames: Iterable[FramePackets], host: str, ports: Sequence[int], rate: float
) -> tuple[int, int, float]:
    """Sends the frames, and returns the numbers of frames and packets and the seconds from first to last.

    Each frame's packets are spread over part of its period.
    """
    sent, count, started, last = 0, 0, 0.0, 0.0
    try:
        addresses = [(address, port) for address in [socket.gethostbyname(host)] for port in ports]
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            for _, packets, sockets in frames:
                begins = max(last + 1 / rate if rate and sent else 0, time.perf_counter())  # it never catches up
                payloads = packets.view(np.uint8).reshape(len(packets), packets.itemsize)
                for place, (payload, own) in enumerate(zip(payloads, sockets.tolist(), strict=True)):
                    if rate and not place % BURST:
                        _wait_until(begins + min(SENDING_SHARE / rate, LONGEST_READOUT) * place / len(packets))
                    sender.sendto(payload.data, addresses[own])
                sent, count, started, last = sent + 1, count + len(packets), started if sent else begins, begins
    except OSError as error:
        raise OSError(f"cannot send to udp://{host}:{ports[0]}: {cause(error)}") from error
    return sent, count, last - started


def _wait_until(moment: float) -> None:
    if (early := moment - time.perf_counter()) > 0:
        time.sleep(early)
