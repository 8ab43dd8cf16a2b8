"""Reaches a card through pynq 3.0.1, the last release for Alveo. It is a `selection.Library`."""

import time
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import pynq

from mpfast.errors import DeviceError
from mpfast.fpga.contents import Contents, Instance
from mpfast.fpga.runtimes.interface import Buffer, KernelRun, PortRegisters, Unit, patience
from mpfast.fpga.vnx import LAYER_UNIT, MAC

POLL_MILLISECONDS = 100


def platforms() -> list[str]:
    return [device.name for device in pynq.Device.devices]


def load(index: int, xclbin: Contents) -> list["PynqUnit"]:
    pynq.overlay._struct_dict.setdefault("uint32_t", "I")  # the HLS tops' scalars, should Vitis keep their name
    overlay = pynq.Overlay(str(xclbin.path.resolve()), device=pynq.Device.devices[index])
    if not overlay.device.has_capability("ERT"):  # pynq would then write a busy unit's registers, with no queue
        raise DeviceError("pynq cannot tell XRT's version from $XILINX_XRT/version.json")
    return [PynqUnit(overlay, instance) for instance in xclbin.instances]


class PynqBuffer:
    def __init__(self, array: Any) -> None:
        self.array, self.host = array, array.view(np.ndarray)

    def to_card(self, size: int, offset: int = 0) -> None:
        self.array[offset : offset + size].sync_to_device()

    def from_card(self, size: int, offset: int = 0) -> None:
        self.array[offset : offset + size].sync_from_device()


class PynqUnit(Unit):
    def __init__(self, overlay: Any, instance: Instance) -> None:
        super().__init__(*instance)
        self._overlay, self._ip = overlay, getattr(overlay, self.name)
        if LAYER_UNIT in overlay.ip_dict and MAC in overlay.ip_dict:
            self.port = PortRegisters(getattr(overlay, LAYER_UNIT), getattr(overlay, MAC))

    def allocate(self, argument: str, size: int) -> PynqBuffer:
        memory = self._overlay.device.get_memory_by_idx(self.banks[argument].number)
        return PynqBuffer(pynq.allocate((size,), np.uint8, target=memory))

    def start(self, buffers: Mapping[str, Buffer], scalars: Mapping[str, int]) -> "PynqRun":
        arrays = {name: cast(PynqBuffer, buffer).array for name, buffer in buffers.items()}
        return PynqRun(self.name, self._ip.start(**arrays, **scalars))


class PynqRun(KernelRun):
    def __init__(self, unit: str, handle: Any) -> None:
        self._unit, self._handle = unit, handle

    def wait(self, clocks: int) -> None:
        """Polls pynq's private handle, since its own `wait` has no time-out and hides an error state."""
        seconds = patience(clocks)
        deadline = time.monotonic() + seconds
        while not self._handle.done:
            if time.monotonic() > deadline:
                raise DeviceError(f"{self._unit} timed out after {seconds:.0f} s: `xbutil reset` frees the card")
            self._handle.device._handle_events(POLL_MILLISECONDS)
        if error := self._handle._future.exception():
            raise DeviceError(f"{self._unit} ended in an error state ({error})")
