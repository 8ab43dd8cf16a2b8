"""Puts JUNGFRAU packets, in any order, together into modules. This specifies rtl/network and hls/network."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError
from mpfast.jungfrau.packets import (
    CLOSING_TICKS,
    DESCRIPTOR,
    DETECTOR_TYPE,
    HEADER,
    HEADER_VERSION,
    JUNGFRAU_MODULE,
    LATE_FRAMES,
    Fate,
    ModuleFormat,
    Records,
    is_overwritten,
)
from mpfast.support.compiled import called, compiled

FEWEST_FRAMES: Final = 4  # an open frame is among the last three that its module opened
HEADER_BYTES: Final = HEADER.itemsize
UNSEEN: Final = -1
CLOSED: Final = 0

# `lacking` has an entry for the newest frame and one for the frame before it, indexed by the parity of their numbers.
# An entry is the number of packets still to come, or CLOSED or UNSEEN.
MODULE_STATE: Final = np.dtype([("newest", "u8"), ("lacking", "i8", 2), ("silence", "i8"), ("opened", "u4")], True)


class PacketRing:
    """A ring of slots in which packets are put together into each module's frames.

    Each module has `frames` slots, which its frames take in turn, whatever their numbers. A frame opens with its first
    packet. It closes when it is complete, when the module has moved on by two frames, or after a silence.

    Socket `n` is interface `n % interfaces` of module `n // interfaces`.
    """

    def __init__(
        self, modules: int, interfaces: int = 1, frames: int = 32, form: ModuleFormat = JUNGFRAU_MODULE
    ) -> None:
        if modules < 1 or interfaces not in (1, 2) or frames < FEWEST_FRAMES or frames & frames - 1:
            raise InputError(
                f"a ring needs a module, one or two interfaces, and a power of two of frames from {FEWEST_FRAMES} up"
            )
        self.interfaces, self.frames, self.form = interfaces, frames, form
        self.counts = np.zeros(len(Fate), np.int64)  # of packets, by fate
        self._slots = np.empty((modules * frames, form.packets, form.packet_rows * form.columns), np.uint16)
        self._open = np.zeros((modules, 2), DESCRIPTOR)
        self._states = np.zeros(modules, MODULE_STATE)
        self._states["silence"] = CLOSING_TICKS

    @property
    def opened(self) -> NDArray[np.uint32]:
        """How many frames each module has opened, modulo 2^32."""
        return self._states["opened"]

    def add(self, packets: Records, lengths: NDArray[np.int64], sockets: NDArray[np.int64]) -> Records:
        """Puts packets into the ring, and returns the descriptors of the frames that this closes, in order.

        `lengths` are the payloads' lengths as they were sent, and `sockets` say where each arrived.
        """
        if packets.dtype != self.form.packet or not len(packets) == len(lengths) == len(sockets):
            raise ValueError("each packet needs the ring's format, a length and a socket")
        closed = np.empty(len(packets) + self._open.size, DESCRIPTOR)
        arrived = packets["header"], packets["pixels"], lengths, sockets
        count = _add(*arrived, self.interfaces, self._states, self._open, self._slots, self.counts, closed)
        return closed[:count].copy()

    def tick(self) -> Records:
        """Advances the time-outs by one tick, and returns the descriptors of the frames that this closes.

        The time between ticks must exceed any gap between the packets of one frame.
        """
        closed = np.empty(self._open.size, DESCRIPTOR)
        return closed[: _tick(self._states, self._open, closed)]

    def pixels(self, descriptor: np.void) -> NDArray[np.uint16] | None:
        """Returns a view of the frame's slot with its missing rows blanked, or None if a later frame has taken it."""
        if is_overwritten(descriptor, self.opened[descriptor["module"]], self.frames):
            return None
        pixels: NDArray[np.uint16] = self._slots[descriptor["slot"]].reshape(self.form.shape)
        self.form.blank_missing(pixels, descriptor)
        return pixels


@called
def _close(state: np.void, entries: Records, parity: int, closed: Records, count: int) -> int:
    """Closes the frame of this parity, if it is open, and appends it to `closed`. Returns the new `count`."""
    if state["lacking"][parity] <= CLOSED:
        return count
    state["lacking"][parity] = CLOSED
    closed[count] = entries[parity]
    return count + 1


@called
def _close_both(state: np.void, entries: Records, closed: Records, count: int) -> int:
    newer = int(np.int64(state["newest"])) & 1
    return _close(state, entries, newer, closed, _close(state, entries, 1 - newer, closed, count))


@compiled
def _tick(states: Records, entries: Records, closed: Records) -> int:
    count = 0
    for module in range(len(states)):
        state = states[module]
        state["silence"] = min(state["silence"] + 1, CLOSING_TICKS)
        if state["silence"] == CLOSING_TICKS:
            count = _close_both(state, entries[module], closed, count)
    return count


@called
def _parse(header: np.void, right_length: bool, socket: int, sockets: int, packets: int) -> Fate:
    """Returns why a packet is dropped for its length or header, or `Fate.USED` if it is not."""
    if not right_length:
        return Fate.WRONG_LENGTH
    if header["detector_type"] != DETECTOR_TYPE or header["version"] != HEADER_VERSION:
        return Fate.FOREIGN
    return Fate.USED if 0 <= socket < sockets and header["packet"] < packets else Fate.MISADDRESSED


@called
def _advance(state: np.void, entries: Records, frame: np.uint64, closed: Records, count: int) -> int:
    """Makes `frame` the newest, unless it is that or a little behind, and closes the frames that this leaves behind."""
    ahead, parity = np.int64(frame - state["newest"]), int(np.int64(frame)) & 1
    if state["silence"] == CLOSING_TICKS or not -LATE_FRAMES <= ahead <= 1:
        count = _close_both(state, entries, closed, count)
        state["lacking"][0] = state["lacking"][1] = UNSEEN
        state["newest"] = frame
    elif ahead == 1:
        count = _close(state, entries, parity, closed, count)
        state["lacking"][parity] = UNSEEN
        state["newest"] = frame
    return count


@called
def _open(state: np.void, entry: np.void, header: np.void, module: int, frames: int) -> None:
    entry["frame"], entry["bunch_id"], entry["daq_info"] = header["frame"], header["bunch_id"], header["daq_info"]
    entry["module"], entry["serial"] = module, state["opened"]
    entry["slot"] = module * frames + state["opened"] % frames
    entry["mask"][:] = 0
    state["opened"] += 1


@compiled
def _add(
    headers: Records,
    pixels: NDArray[np.uint16],
    lengths: NDArray[np.int64],
    sockets: NDArray[np.int64],
    interfaces: int,
    states: Records,
    entries: Records,
    slots: NDArray[np.uint16],
    counts: NDArray[np.int64],
    closed: Records,
) -> int:
    count, packets, payload = 0, slots.shape[1], HEADER_BYTES + 2 * slots.shape[2]
    for n in range(len(headers)):
        header, socket = headers[n], sockets[n]
        fate = _parse(header, lengths[n] == payload, socket, len(states) * interfaces, packets // interfaces)
        if fate != Fate.USED:
            counts[fate.value] += 1
            continue
        module, packet = socket // interfaces, socket % interfaces * (packets // 2) + header["packet"]
        state, parity = states[module], int(np.int64(header["frame"])) & 1
        entry = entries[module, parity]
        count = _advance(state, entries[module], header["frame"], closed, count)
        if state["newest"] - header["frame"] > 1 or state["lacking"][parity] == CLOSED:
            counts[Fate.LATE.value] += 1
            # One such packet between frames is a stray, but a run of them is an acquisition that counts from 1 again.
            state["silence"] += state["lacking"][0] <= CLOSED and state["lacking"][1] <= CLOSED
            continue
        if state["lacking"][parity] == UNSEEN:
            _open(state, entry, header, module, len(slots) // len(states))
            state["lacking"][parity] = packets
        if entry["mask"][packet // 8] >> packet % 8 & 1:
            counts[Fate.REPEATED.value] += 1
            continue

        counts[Fate.USED.value] += 1
        entry["mask"][packet // 8] |= 1 << packet % 8
        source, target = pixels[n], slots[entry["slot"], packet]
        for pixel in range(len(target)):
            target[pixel] = source[pixel]
        state["silence"] = 0
        if state["lacking"][parity] == 1:
            count = _close(state, entries[module], parity, closed, count)
        else:
            state["lacking"][parity] -= 1
    return count
