"""Reaches a card through pyxrt, from XRT 2.13 on. It is a `selection.Library`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

import numpy as np
import pyxrt

from mpfast.errors import DeviceError
from mpfast.fpga.contents import Contents, Instance
from mpfast.fpga.runtimes.interface import Buffer, KernelRun, Unit, patience

MOST_CARDS = 16


def platforms() -> list[str]:
    if hasattr(pyxrt, "enumerate_devices"):
        devices = [pyxrt.device(index) for index in range(pyxrt.enumerate_devices())]
    else:
        devices = []
        with suppress(RuntimeError):  # the first index with no card
            for index in range(MOST_CARDS):
                devices.append(pyxrt.device(index))
    return [_platform(device) for device in devices]


def _platform(device: Any) -> str:
    try:
        return str(device.get_info(pyxrt.xrt_info_device.name))
    except (AttributeError, RuntimeError):  # XRT still refuses to load an xclbin for another shell
        return "unnamed"


def load(index: int, xclbin: Contents) -> list["XrtUnit"]:
    device, image = pyxrt.device(index), pyxrt.xclbin(str(xclbin.path))
    if hasattr(pyxrt, "hw_context"):
        device.register_xclbin(image)
        context: tuple[Any, ...] = (pyxrt.hw_context(device, image.get_uuid()),)
    else:
        context = device, device.load_xclbin(image)
    return [XrtUnit(device, context, instance) for instance in xclbin.instances]


class XrtBuffer:
    def __init__(self, bo: Any) -> None:
        self.bo, self.host = bo, np.frombuffer(bo.map(), np.uint8)  # the map does not keep `bo` alive

    def to_card(self, size: int, offset: int = 0) -> None:
        self.bo.sync(pyxrt.xclBOSyncDirection.XCL_BO_SYNC_BO_TO_DEVICE, size, offset)

    def from_card(self, size: int, offset: int = 0) -> None:
        self.bo.sync(pyxrt.xclBOSyncDirection.XCL_BO_SYNC_BO_FROM_DEVICE, size, offset)


class XrtUnit(Unit):
    def __init__(self, device: Any, context: tuple[Any, ...], instance: Instance) -> None:
        super().__init__(*instance)
        self._device, self._context = device, context
        self._handle = pyxrt.kernel(*context, f"{self.kernel.name}:{{{self.name}}}")
        self._numbers = {argument.name: number for number, argument in enumerate(self.kernel.arguments)}

    def allocate(self, argument: str, size: int) -> XrtBuffer:
        group = self._handle.group_id(self._numbers[argument])
        return XrtBuffer(pyxrt.bo(self._device, size, pyxrt.bo.normal, group))

    def start(self, buffers: Mapping[str, Buffer], scalars: Mapping[str, int]) -> "XrtRun":
        run = pyxrt.run(self._handle)  # calling the kernel would drop a wrong argument silently
        for name, number in self._numbers.items():
            run.set_arg(number, cast(XrtBuffer, buffers[name]).bo if name in buffers else int(scalars[name]))
        run.start()
        return XrtRun(self.name, run)


class XrtRun(KernelRun):
    def __init__(self, unit: str, run: Any) -> None:
        self._unit, self._run = unit, run

    def wait(self, clocks: int) -> None:
        seconds = patience(clocks)
        state = self._run.wait(min(round(seconds * 1000), 2**31 - 1))
        if state == pyxrt.ert_cmd_state.ERT_CMD_STATE_TIMEOUT:
            raise DeviceError(f"{self._unit} timed out after {seconds:.0f} s: `xbutil reset` frees the card")
        if state != pyxrt.ert_cmd_state.ERT_CMD_STATE_COMPLETED:
            raise DeviceError(f"{self._unit} ended in the state {state.name}")
