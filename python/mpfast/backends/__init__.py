"""Backends find key points and medians, and agree bit for bit."""

from typing import TYPE_CHECKING

from mpfast.backends.options import DeviceOptions
from mpfast.errors import InputError

if TYPE_CHECKING:
    from mpfast.backends.interface import Backend

DEVICES = ("fpga", "gpu", "rtl-sim", "hls-sim")
NAMES = ("auto", "cpu", "reference", *DEVICES)


def open_backend(name: str, threads: int = 1, options: DeviceOptions = DeviceOptions()) -> "Backend":  # noqa: B008
    """Opens a backend by name, with no checks and no fallback. `mpfast.backends.choice` adds those, and `auto`."""
    if threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    if name == "reference":
        from mpfast.backends.reference import ReferenceBackend

        return ReferenceBackend()
    if name == "cpu":
        from mpfast.backends.cpu.backend import CpuBackend

        return CpuBackend(threads)
    if name == "gpu":
        from mpfast.backends.gpu.backend import open_gpu

        return open_gpu(options, threads)
    if name in DEVICES:
        from mpfast.fpga.selection import open_fpga

        return open_fpga(name, options, threads)
    raise InputError(f"there is no backend {name!r}; choose from {', '.join(NAMES)}")
