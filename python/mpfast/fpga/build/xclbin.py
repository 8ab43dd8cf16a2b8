"""Builds an xclbin with Vitis, from the HLS or the RTL sources. `make xclbin` runs this."""

import argparse
import hashlib
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mpfast.errors import InputError
from mpfast.fpga import hls, interface, rtl
from mpfast.fpga.build.cards import PLATFORMS, Card, Slot, connectivity, read_card
from mpfast.fpga.build.vitis_reports import check_interface, missed_intervals
from mpfast.fpga.contents import read_xclbin
from mpfast.fpga.interface import STREAMS, Kernel, NetworkKernel, bus, kernel_named
from mpfast.fpga.vnx import VnxCheckout

Command = Sequence[str | Path]

CONTROL_REGISTERS = {  # by the names that Vitis tells from arguments
    "CTRL": interface.CONTROL,
    "GIER": interface.INTERRUPT_ENABLE,
    "IP_IER": interface.INTERRUPT_SOURCES,
    "IP_ISR": interface.INTERRUPT_STATUS,
}
# The most that the readers and writers of rtl/ ask of a port.
BUS_PARAMETERS = {"NUM_READ_OUTSTANDING": 32, "NUM_WRITE_OUTSTANDING": 32, "MAX_BURST_LENGTH": 64}


@dataclass(frozen=True)
class Build:
    """The steps of one build. Each runs a tool of Vitis, unless it has passed before with the same inputs."""

    card: Card
    target: str
    folder: Path
    strict: bool
    shortfalls: list[str] = field(default_factory=list)

    def fall_short(self, shortfalls: Sequence[str]) -> None:
        """Notes faults that make the xclbin slower but no less correct. A `strict` build fails on them."""
        if shortfalls and self.strict:
            raise InputError("; ".join(shortfalls))
        self.shortfalls.extend(shortfalls)

    def vitis(self, step: str, *options: str | Path) -> Command:
        """Returns the `v++` command for a step."""
        return [_find("v++"), step, "--target", self.target, "--platform", self.card.platform, *options]

    def from_hls(self, kernel: Kernel) -> Path:
        """Compiles a kernel's HLS sources, checks the result, and returns its `.xo` file."""
        top, *headers = hls.sources(kernel, self.folder / "generated" / kernel.name)
        xo = self.folder / kernel.name / f"{kernel.name}.xo"
        options: Command = ["--kernel", kernel.name, "--hls.clock", f"{self.card.clock_mhz * 10**6}:{kernel.name}"]
        options = [*options, "--include", hls.HLS, "--include", top.parent, "--save-temps", "--log_dir", "logs"]
        command = self.vitis("--compile", *options, "--output", xo, top)
        _make(xo, command, [top, *headers], lambda: check_interface(kernel, xo))
        self.fall_short(missed_intervals(xo.parent / "logs"))
        return xo

    def from_rtl(self, kernel: Kernel) -> Path:
        """Packages a kernel's RTL with Vivado, checks the result, and returns its `.xo` file."""
        generated = self.folder / "generated" / kernel.name
        sources = rtl.sources(kernel, generated)
        script, description = PLATFORMS / "package_rtl.tcl", generated / "kernel.tcl"
        description.write_text(describe(kernel, sources))
        xo = self.folder / kernel.name / f"{kernel.name}.xo"
        command: Command = [_find("vivado"), "-mode", "batch", "-source", script, "-tclargs", description]
        return _make(xo, command, [script, description, *sources], lambda: check_interface(kernel, xo))

    def link(self, slots: Sequence[Slot], objects: Sequence[Path], layer: VnxCheckout | None) -> Path:
        """Links the kernels' objects, with the network `layer` if there is one, and returns the linked file."""
        config, linked = self.folder / "generated" / "link.cfg", self.folder / "link" / "linked.xclbin"
        config.write_text(connectivity(slots, self.card.port_slr))
        options: Command = ["--config", config, "--kernel_frequency", str(self.card.clock_mhz), "--save-temps"]
        if layer:
            objects = [*objects, *layer.objects()]
            options = [*options, *layer.link_options(slots[0].memory["results"].startswith("HBM"))]
        return _make(linked, self.vitis("--link", *options, "--output", linked, *objects), [config, *objects])

    def package(self, linked: Path) -> Path:
        """Turns the linked file into the xclbin that a runtime loads."""
        packaged = self.folder / "package" / "mpfast.xclbin"
        return _make(packaged, self.vitis("--package", "--output", packaged, linked), [linked])

    def check_clock(self, xclbin: Path) -> None:
        """Notes a clock that is slower than the card asks for. v++ lowers a clock that it cannot meet, and succeeds."""
        reached, asked = read_xclbin(xclbin).clock_mhz, self.card.clock_mhz
        if reached is None:
            self.fall_short([f"{xclbin} does not state its clock"])
            return
        print(f"The kernels' clock is {reached} MHz", flush=True)
        if reached < asked:
            self.fall_short([f"the clock reached {reached} of {asked} MHz. See the reports in {self.folder / 'link'}"])


def build(
    platform: str, target: str, source: str, names: Sequence[str], root: Path, strict: bool = False, vnx: str = ""
) -> Path:
    """Builds an xclbin with the named kernels, or with the card's default ones, and returns its path.

    Once the options and tools have been checked, any earlier xclbin is removed, so a build that fails leaves none.
    """
    card = read_card(platform)
    slots = card.place([kernel_named(name) for name in names] or [slot.kernel for slot in card.slots])
    layer = None
    if any(isinstance(slot.kernel, NetworkKernel) for slot in slots):
        if target != "hw":
            raise InputError("a network kernel needs TARGET=hw, since its port cannot be emulated")
        layer = VnxCheckout.at(vnx, card.platform)
    compiler = _find("v++")
    if layer:
        layer.check_vitis(compiler)
    if layer and source == "hls":
        print("warning: only the network kernel of SOURCE=rtl has been simulated at a port's rate", file=sys.stderr)
    if source == "rtl":
        _find("vivado")
    if target == "hw_emu":
        _find("emconfigutil")

    steps = Build(card, target, root.resolve() / f"{card.name}-{target}-{source}", strict)
    xclbin = steps.folder / "mpfast.xclbin"
    xclbin.unlink(missing_ok=True)
    objects = [(steps.from_hls if source == "hls" else steps.from_rtl)(slot.kernel) for slot in slots]
    packaged = steps.package(steps.link(slots, objects, layer))
    if target == "hw_emu":
        _run([_find("emconfigutil"), "--platform", card.platform, "--od", steps.folder], steps.folder)
        print(f"To run it: export XCL_EMULATION_MODE=hw_emu EMCONFIG_PATH={shlex.quote(str(steps.folder))}")
    else:
        steps.check_clock(packaged)
    for shortfall in steps.shortfalls:  # last, where hours of Vitis's output cannot bury them
        print(f"warning: the kernels may be slower than designed: {shortfall}", file=sys.stderr)
    shutil.copyfile(packaged, xclbin)
    return xclbin


def describe(kernel: Kernel, sources: Sequence[Path]) -> str:
    """Returns the Tcl that sets the variables of package_rtl.tcl for a kernel."""
    registers = [(name, hex(offset), 32, "") for name, offset in CONTROL_REGISTERS.items()]
    for name, offset, port in kernel.arguments:
        registers.append((name, hex(offset), 64, bus(port)) if port else (name, hex(offset), 32, ""))
    parameters = [
        (bus(port.name), *parameter)
        for port in kernel.ports
        for parameter in ({"DATA_WIDTH": port.bits} | BUS_PARAMETERS).items()
    ]
    lists: dict[str, Sequence[object]] = {
        "kernel": [kernel.name],
        "sources": sources,
        "masters": [bus(port.name) for port in kernel.ports],
        "streams": STREAMS if isinstance(kernel, NetworkKernel) else [],
        "parameters": [word for parameter in parameters for word in parameter],
        "registers": [word for register in registers for word in register],
    }
    return "".join(f"set {name} [list {' '.join(map(_tcl_word, words))}]\n" for name, words in lists.items())


def _tcl_word(value: object) -> str:
    return re.sub(r"[^\w/.-]", r"\\\g<0>", str(value)) or "{}"


def _find(tool: str) -> str:
    if path := shutil.which(tool):
        return path
    raise InputError(
        f"{tool} is not on PATH. An xclbin needs AMD Vitis (2022.2 for the U280), XRT and the card's development "
        "platform: source Vitis's settings64.sh and XRT's setup.sh. See docs/guides/card.md"
    )


def _make(product: Path, command: Command, inputs: Sequence[Path], check: Callable[[], None] = lambda: None) -> Path:
    """Runs a step in its own, emptied folder, unless it has passed before with this command and these inputs."""
    parts = [*(str(word).encode() for word in command), *(path.read_bytes() for path in inputs)]
    stamp = product.with_name(f"passed-{hashlib.sha256(b'/'.join(parts)).hexdigest()[:16]}")
    if not (stamp.exists() and product.exists()):
        shutil.rmtree(product.parent, ignore_errors=True)
        product.parent.mkdir(parents=True)
        _run(command, product.parent)
        if not product.exists():
            raise InputError(f"{command[0]} did not write {product}")
        check()
        stamp.touch()
    return product


def _run(command: Command, folder: Path) -> None:
    print(shlex.join(map(str, command)), flush=True)
    if status := subprocess.run(command, cwd=folder, check=False).returncode:
        raise InputError(f"{command[0]} failed with status {status}; its logs are in {folder}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make xclbin", usage=argparse.SUPPRESS, description=__doc__)
    parser.add_argument("platform", metavar="PLATFORM")
    parser.add_argument("target", metavar="TARGET", choices=("hw", "hw_emu"))
    parser.add_argument("source", metavar="SOURCE", choices=("hls", "rtl"))
    parser.add_argument("root", type=Path)
    parser.add_argument("names", metavar="KERNELS", nargs="*")
    parser.add_argument("--strict", action="store_true")
    parser.add_argument("--vnx", default="")
    try:
        print(build(**vars(parser.parse_args())))
    except InputError as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        sys.exit(2)
