"""What `mpfast doctor` says of XRT, cards, xclbins and simulators. It programs no card and builds nothing."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from mpfast.backends.options import Finding
from mpfast.errors import InputError
from mpfast.fpga.contents import read_xclbin
from mpfast.fpga.selection import SIMULATOR_TOOLS, check_simulator, find_cards, find_runtime, find_xclbins
from mpfast.fpga.simulator import CACHE


def diagnose() -> list[Finding]:
    runtime = _finding("XRT", lambda: f"through {find_runtime()[0]}")
    cards = _finding("cards", _cards) if runtime.present else Finding("cards", False, "none can be found without XRT")
    try:
        xclbins = [_finding("xclbin", partial(_xclbin, path)) for path in find_xclbins()]
    except InputError as error:
        xclbins = [Finding("xclbin", False, str(error))]
    return [runtime, cards, *xclbins, *(_finding(name, partial(_simulator, name)) for name in SIMULATOR_TOOLS)]


def _finding(subject: str, look: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, True, look())
    except InputError as error:
        return Finding(subject, False, str(error))


def _cards() -> str:
    return ", ".join(f"{index}: {platform}" for index, platform in enumerate(find_cards(find_runtime()[1])))


def _xclbin(path: Path) -> str:
    xclbin = read_xclbin(path)
    return f"{path}, for {xclbin.platform}: {', '.join(instance.name for instance in xclbin.instances)}"


def _simulator(name: str) -> str:
    check_simulator(name)
    return f"kernels are built on first use, into {CACHE}"
