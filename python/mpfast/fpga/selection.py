"""Chooses the runtime, card and xclbin, or a simulated card. Where there is none, it fails before importing much."""

import os
import shutil
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from mpfast.backends.options import DeviceOptions
from mpfast.errors import InputError
from mpfast.fpga.contents import Contents, read_xclbin
from mpfast.fpga.interface import kernel_named
from mpfast.fpga.runtime import Runtime, Unit
from mpfast.fpga.simulator import CHECKOUT, HARNESS

if TYPE_CHECKING:
    from mpfast.fpga.driver import FpgaBackend

SIMULATOR_TOOLS = {"rtl-sim": ("verilator", "make", "g++"), "hls-sim": ("g++",)}
RUNTIMES = ("pyxrt", "pynq")
BUILT = CHECKOUT / "build" / "xclbin"


class Library(Protocol):
    """The modules `pyxrt_runtime` and `pynq_runtime`."""

    def platforms(self) -> list[str]:
        """Of each card, by its index."""

    def load(self, index: int, xclbin: Contents) -> Sequence[Unit]: ...


def open_fpga(name: str, options: DeviceOptions, threads: int = 1) -> "FpgaBackend":
    runtime = open_card(options) if name == "fpga" else _simulated_card(name, options)
    from mpfast.fpga.driver import FpgaBackend

    return FpgaBackend(name, runtime, threads)


def find_runtime() -> tuple[str, Library]:
    chosen = os.environ.get("MPFAST_RUNTIME")
    if chosen and chosen not in RUNTIMES:
        raise InputError(f"MPFAST_RUNTIME is {' or '.join(RUNTIMES)}, not {chosen!r}")
    names = (chosen,) if chosen else RUNTIMES
    for name in filter(find_spec, names):
        try:
            return name, import_module(f"mpfast.fpga.{name}_runtime")
        except Exception as error:
            raise InputError(f"{name} does not load ({error}): see docs/card.md") from error
    raise InputError(f"there is no {' or '.join(names)}: install XRT and `source /opt/xilinx/xrt/setup.sh`")


def find_cards(library: Library) -> list[str]:
    try:
        platforms = library.platforms()
    except Exception as error:
        raise InputError(f"XRT cannot list the cards ({error}): see `xbutil examine`") from error
    if not platforms:
        raise InputError("XRT finds no card: see `xbutil examine`")
    return platforms


def find_xclbins(chosen: Path | None = None) -> list[Path]:
    """Those built in the checkout come newest first."""
    if named := chosen or os.environ.get("MPFAST_XCLBIN"):
        return [Path(named)]
    target = "hw_emu" if os.environ.get("XCL_EMULATION_MODE") == "hw_emu" else "hw"
    if built := sorted(BUILT.glob(f"*-{target}-*/mpfast.xclbin"), key=lambda path: -path.stat().st_mtime):
        return built
    raise InputError("there is no xclbin: run `make xclbin`, or name one with --xclbin or MPFAST_XCLBIN")


def open_card(options: DeviceOptions) -> Runtime:
    name, library = find_runtime()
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
        for index, platform in cards.items():
            if not xclbin.fits(platform):
                refusals.append(f"{path} is for {xclbin.platform}, but card {index} is {platform}: build one for it")
                continue
            try:
                return Runtime(f"card {index} ({platform}) with {path}, through {name}", library.load(index, xclbin))
            except Exception as error:
                refusals.append(f"card {index} does not take {path} ({error}): is it in use? See `xbutil examine`")
    raise InputError("; ".join(refusals))


def check_simulator(name: str) -> None:
    if not HARNESS.is_dir():
        raise InputError(f"{name} needs the kernels' sources: install mpfast from a checkout, with `pip install -e .`")
    if missing := [tool for tool in SIMULATOR_TOOLS[name] if not shutil.which(tool)]:
        raise InputError(f"{name} needs {' and '.join(missing)}: run `make simulators`")


def _simulated_card(name: str, options: DeviceOptions) -> Runtime:
    from mpfast.fpga import hls, rtl
    from mpfast.fpga.simulated_card import DEEP_MEDIAN, DEFAULT_KERNELS, Fault, SimulatedCard

    check_simulator(name)
    if options.xclbin:
        raise InputError(f"{name} builds its kernels from the sources and takes no xclbin: name them with --kernels")
    kernels = [kernel_named(kernel) for kernel in options.kernels] or [*DEFAULT_KERNELS, DEEP_MEDIAN]
    library, source = (rtl.library, "Verilated RTL") if name == "rtl-sim" else (hls.library, "HLS C++")
    card = SimulatedCard(library, kernels, f"simulated card ({source})")
    if fault := os.environ.get("MPFAST_SIM_FAULT"):
        card.fault = Fault.parse(fault)
    return card
