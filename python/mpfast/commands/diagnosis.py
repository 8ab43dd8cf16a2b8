"""What `mpfast doctor` says of XRT, cards, xclbins, a card's port, simulators and GPUs. It builds nothing."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import NamedTuple

from mpfast.backends import open_backend
from mpfast.backends.gpu import driver
from mpfast.backends.options import DeviceOptions
from mpfast.errors import InputError
from mpfast.fpga.contents import read_xclbin
from mpfast.fpga.interface import NetworkKernel
from mpfast.fpga.port import NEEDS_PYNQ, CardPort
from mpfast.fpga.selection import (
    SIMULATOR_TOOLS,
    check_simulator,
    find_cards,
    find_runtime,
    find_xclbins,
    missing_shell,
    open_card,
)
from mpfast.fpga.simulator import CACHE

LINK_LOOKS, LINK_LOOK_SECONDS = 30, 0.1  # a link needs a moment after an xclbin is loaded


class Finding(NamedTuple):
    """One line of what `mpfast doctor` prints."""

    subject: str
    present: bool
    detail: str  # what was found, or how to get it


def diagnose_fpga(rs_fec: bool | None = None) -> list[Finding]:
    """Look for XRT, cards, xclbins and simulators.

    If an xclbin has a network kernel, read the card's port too, after setting its RS-FEC unless `rs_fec` is None.
    """
    runtime = _finding("XRT", lambda: f"through {find_runtime()[0]}")
    cards = _finding("cards", _cards) if runtime.present else Finding("cards", False, "none can be found without XRT")
    try:
        xclbins = [_finding("xclbin", partial(_xclbin, path)) for path in find_xclbins()]
    except InputError as error:
        xclbins = [Finding("xclbin", False, str(error))]
    network = _network_xclbin() if cards.present else None
    ports = [_finding("100G port", partial(_port, network, rs_fec))] if network else []
    if rs_fec is not None and not network:
        ports = [Finding("100G port", False, "its RS-FEC cannot be set without a card and a network kernel's xclbin")]
    simulators = [_finding(name, partial(_simulator, name)) for name in SIMULATOR_TOOLS]
    return [runtime, cards, *xclbins, *ports, *simulators]


def diagnose_gpu() -> list[Finding]:
    installed = ", ".join(f"{name} {version(name)}" for name in sorted(set(packages_distributions().get("cupy", ()))))
    findings = [Finding("CuPy", bool(installed), installed or "pip install 'mpfast[gpu]'")]
    try:
        count = driver.load_cupy().cuda.runtime.getDeviceCount()
    except (InputError, RuntimeError) as error:
        return [*findings, Finding("GPU", False, str(error))]
    return findings + [_finding("GPU", partial(_gpu, index)) for index in range(count)]


def _finding(subject: str, look: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, True, look())
    except InputError as error:
        return Finding(subject, False, str(error))


def _cards() -> str:
    cards = []
    for index, platform in enumerate(find_cards(find_runtime()[1])):
        advice = missing_shell(platform)
        cards.append(f"{index}: {platform} ({advice})" if advice else f"{index}: {platform}")
    return ", ".join(cards)


def _xclbin(path: Path) -> str:
    xclbin = read_xclbin(path)
    clock = f" at {xclbin.clock_mhz} MHz" if xclbin.clock_mhz else ""
    return f"{path}, for {xclbin.platform}{clock}: {', '.join(instance.name for instance in xclbin.instances)}"


def _network_xclbin() -> Path | None:
    """Returns the xclbin that is tried first, if it holds a network kernel."""
    with suppress(InputError):
        xclbin = read_xclbin(find_xclbins()[0])
        if any(isinstance(instance.kernel, NetworkKernel) for instance in xclbin.instances):
            return xclbin.path
    return None


def _port(xclbin: Path, rs_fec: bool | None) -> str:
    """Loads the xclbin and reads the port, but not its count of corrupt frames, which reading would clear."""
    if find_runtime()[0] != "pynq":
        raise InputError(NEEDS_PYNQ)
    card = open_card(DeviceOptions(xclbin=xclbin))
    port = CardPort(next((unit.port for unit in card.units if unit.port), None))
    if rs_fec is not None:
        port.set_rs_fec(rs_fec)
    for _ in range(LINK_LOOKS):
        if port.has_link():
            counts = port.counts()
            return (
                f"the link is up, with RS-FEC {'on' if port.has_rs_fec() else 'off'}. Since the xclbin was loaded, "
                f"{counts.ethernet_frames:,} Ethernet frames have arrived; {counts.udp_packets:,} were UDP packets, "
                f"and {counts.matched_packets:,} of those matched a socket"
            )
        time.sleep(LINK_LOOK_SECONDS)
    raise InputError(port.no_link_advice())


def _simulator(name: str) -> str:
    check_simulator(name)
    return f"kernels are built on first use, into {CACHE}"


def _gpu(index: int) -> str:
    return open_backend("gpu", options=DeviceOptions(device=index)).description
