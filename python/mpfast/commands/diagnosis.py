"""What `mpfast doctor` says of XRT, cards, xclbins, simulators and GPUs. It programs no card and builds nothing."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import NamedTuple

from mpfast.backends import open_backend
from mpfast.backends.gpu import driver
from mpfast.backends.options import DeviceOptions
from mpfast.errors import InputError
from mpfast.fpga.contents import read_xclbin
from mpfast.fpga.selection import (
    SIMULATOR_TOOLS,
    check_simulator,
    find_cards,
    find_runtime,
    find_xclbins,
    missing_shell,
)
from mpfast.fpga.simulator import CACHE


class Finding(NamedTuple):
    subject: str
    present: bool
    detail: str  # what was found, or how to get it


def diagnose_fpga() -> list[Finding]:
    runtime = _finding("XRT", lambda: f"through {find_runtime()[0]}")
    cards = _finding("cards", _cards) if runtime.present else Finding("cards", False, "none can be found without XRT")
    try:
        xclbins = [_finding("xclbin", partial(_xclbin, path)) for path in find_xclbins()]
    except InputError as error:
        xclbins = [Finding("xclbin", False, str(error))]
    return [runtime, cards, *xclbins, *(_finding(name, partial(_simulator, name)) for name in SIMULATOR_TOOLS)]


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


def _simulator(name: str) -> str:
    check_simulator(name)
    return f"kernels are built on first use, into {CACHE}"


def _gpu(index: int) -> str:
    return open_backend("gpu", options=DeviceOptions(device=index)).description
