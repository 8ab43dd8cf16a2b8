"""Chooses the runtime, card and xclbin, or a simulated card. Where there is none, it fails before importing much."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from mpfast.backends.options import DeviceOptions
from mpfast.errors import InputError, NoDevice
from mpfast.fpga.contents import Contents, read_xclbin
from mpfast.fpga.interface import kernel_named
from mpfast.fpga.runtimes.interface import Runtime, Unit
from mpfast.fpga.simulator import CHECKOUT, HARNESS

if TYPE_CHECKING:
    from mpfast.fpga.driver import FpgaBackend

SIMULATOR_TOOLS = {"rtl-sim": ("verilator", "make", "g++"), "hls-sim": ("g++",)}
RUNTIMES = ("pyxrt", "pynq")
BUILT = CHECKOUT / "build" / "xclbin"
XRT = "/opt/xilinx/xrt"


class Library(Protocol):
    """What the modules `pyxrt_runtime` and `pynq_runtime` both offer."""

    def platforms(self) -> list[str]:
        """Returns the platform's name for each card, in the order of the cards' indices."""

    def load(self, index: int, xclbin: Contents) -> Sequence[Unit]:
        """Loads the xclbin onto the card with this index, and returns its compute units."""


def open_fpga(name: str, options: DeviceOptions, threads: int = 1) -> "FpgaBackend":
    """Opens the backend `fpga` on a real card, or `rtl-sim` or `hls-sim` on a simulated one."""
    runtime = open_card(options) if name == "fpga" else _simulated_card(name, options)
    from mpfast.fpga.driver import FpgaBackend

    return FpgaBackend(name, runtime, threads)


def find_runtime(xclbin: Path | None = None) -> tuple[str, Library]:
    """Returns the name and module of the runtime: the one in `MPFAST_RUNTIME`, or else pyxrt, or else pynq."""
    if _target() == "hw_emu":  # XRT reads this once, and would otherwise look beside the interpreter
        with suppress(InputError):
            os.environ.setdefault("EMCONFIG_PATH", str(find_xclbins(xclbin)[0].resolve().parent))
    chosen = os.environ.get("MPFAST_RUNTIME")
    if chosen and chosen not in RUNTIMES:
        raise InputError(f"MPFAST_RUNTIME is {' or '.join(RUNTIMES)}, not {chosen!r}")
    names = (chosen,) if chosen else RUNTIMES
    for name in filter(find_spec, names):
        try:
            return name, import_module(f"mpfast.fpga.runtimes.{name}_runtime")
        except Exception as error:
            raise InputError(f"{name} does not load ({error}): see docs/guides/card.md") from error
    if "pyxrt" in names:
        _refuse_pyxrt_of_another_python()
    raise NoDevice(f"there is no {' or '.join(names)}: install XRT and `source {XRT}/setup.sh`")


def _refuse_pyxrt_of_another_python() -> None:
    """Raises with advice if pyxrt is installed, but for another version of Python.

    XRT builds pyxrt for the system's Python, and any other version ignores the file without a word.
    """
    folders = *sys.path, f"{os.environ.get('XILINX_XRT', XRT)}/python"
    modules = (path for folder in folders for path in sorted(Path(folder).glob("pyxrt.cpython-3*.so")))
    built = {int(match[1]): path for path in modules if (match := re.search(r"-3(\d+)", path.name))}
    if built and sys.version_info.minor not in built:
        minor = max(built)
        remedy = f"install mpfast on that (`make demo PYTHON=python3.{minor}`), or use pynq"
        raise InputError(
            f"{built[minor]} is for Python 3.{minor}, and this is 3.{sys.version_info.minor}: "
            f"{remedy if minor >= 10 else 'mpfast needs 3.10 or later, so use pynq'}. See docs/guides/card.md"
        )


def _target() -> str:
    return "hw_emu" if os.environ.get("XCL_EMULATION_MODE") == "hw_emu" else "hw"


def missing_shell(platform: str) -> str | None:
    """Returns advice if the card is a U250 whose shell has not been loaded, and otherwise None.

    A U250 starts with only the first of its platform's two stages, and then goes by that stage's name.
    """
    if re.search(r"_u250_.*_base_", platform):
        return "its shell must be loaded after each boot, with `xbmgmt program --shell`: see docs/guides/card.md"
    return None


def find_cards(library: Library) -> list[str]:
    """Returns the platform's name for each card, or raises `InputError` if there is no card."""
    try:
        platforms = library.platforms()
    except Exception as error:
        raise InputError(f"XRT cannot list the cards ({error}): see `xbutil examine`") from error
    if not platforms:
        raise NoDevice("XRT finds no card: see `xbutil examine`, or for emulation export XCL_EMULATION_MODE=hw_emu")
    return platforms


def find_xclbins(chosen: Path | None = None) -> list[Path]:
    """Returns the xclbins to try: the one that the user named, or those built in the checkout, newest first."""
    if named := chosen or os.environ.get("MPFAST_XCLBIN"):
        return [Path(named)]
    if built := sorted(BUILT.glob(f"*-{_target()}-*/mpfast.xclbin"), key=lambda path: -path.stat().st_mtime):
        return built
    if _target() == "hw" and any(BUILT.glob("*-hw_emu-*/mpfast.xclbin")):
        raise InputError("the only xclbin is for emulation: export XCL_EMULATION_MODE=hw_emu, or run `make xclbin`")
    raise InputError("there is no xclbin: run `make xclbin`, or name one with --xclbin or MPFAST_XCLBIN")


def open_card(options: DeviceOptions) -> Runtime:
    """Loads the first xclbin that a card takes. If there is none, the `InputError` gives the reason for each."""
    name, library = find_runtime(options.xclbin)
    if options.kernels:
        raise InputError("--kernels is for a simulated card; a real one has the kernels of its xclbin")
    cards = dict(enumerate(find_cards(library)))
    if options.device is not None:
        if options.device not in cards:
            raise InputError(f"there is no card {options.device}: XRT finds {len(cards)}, numbered from 0")
        cards = {options.device: cards[options.device]}
    refusals = []
    for path in find_xclbins(options.xclbin):
        try:
            xclbin = read_xclbin(path)
        except InputError as error:
            refusals.append(str(error))
            continue
        if xclbin.target != _target():
            remedy = "unset XCL_EMULATION_MODE" if xclbin.target == "hw" else "export XCL_EMULATION_MODE=hw_emu"
            refusals.append(f"{path} was built with TARGET={xclbin.target}: {remedy}")
            continue
        clock = f" at {xclbin.clock_mhz} MHz" if xclbin.clock_mhz else ""
        for index, platform in cards.items():
            if not xclbin.fits(platform):
                refusals.append(f"{path} is for {xclbin.platform}, but card {index} is {platform}: build one for it")
                continue
            try:
                units = library.load(index, xclbin)
                return Runtime(f"card {index} ({platform}) with {path}{clock}, through {name}", units, options.rs_fec)
            except Exception as error:
                advice = missing_shell(platform) or "is it in use? See `xbutil examine`"
                refusals.append(f"card {index} does not take {path} ({error}): {advice}")
    raise InputError("; ".join(refusals))


def check_simulator(name: str) -> None:
    """Raises `InputError` unless the sources and the tools that this simulator needs are there."""
    if not HARNESS.is_dir():
        raise InputError(f"{name} needs the kernels' sources: install mpfast from a checkout, with `pip install -e .`")
    if missing := [tool for tool in SIMULATOR_TOOLS[name] if not shutil.which(tool)]:
        raise InputError(f"{name} needs {' and '.join(missing)}: run `make simulators`")


def _simulated_card(name: str, options: DeviceOptions) -> Runtime:
    from mpfast.fpga import hls, rtl
    from mpfast.fpga.runtimes.simulated_card import DEEP_MEDIAN, DEFAULT_KERNELS, NETWORK_KERNELS, Fault, SimulatedCard

    check_simulator(name)
    if options.xclbin:
        raise InputError(f"{name} builds its kernels from the sources and takes no xclbin: name them with --kernels")
    kernels = [kernel_named(kernel) for kernel in options.kernels] or [*DEFAULT_KERNELS, DEEP_MEDIAN, *NETWORK_KERNELS]
    library, source = (rtl.library, "Verilated RTL") if name == "rtl-sim" else (hls.library, "HLS C++")
    card = SimulatedCard(library, kernels, f"simulated card ({source})")
    if fault := os.environ.get("MPFAST_SIM_FAULT"):
        card.fault = Fault.parse(fault)
    return card
