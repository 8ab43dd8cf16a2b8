"""Adds AMD's network layer, VNx, to a build, from the user's own checkout of it. `port.py` has its registers."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from mpfast.errors import InputError
from mpfast.fpga.interface import PACKET_PORT, REPLY_PORT

LAYER, MAC = "networklayer", "cmac_0"  # its kernels
LAYER_UNIT = f"{LAYER}_0"
CORES = "NetLayers/100G-fpga-network-stack-core"  # its submodule

# The commits whose registers, streams and build steps mpfast relies on, by folder.
COMMIT = "d5147d827de9cf6a16d743c1c376feccbb4075db"
COMMITS = {".": COMMIT, CORES: "872d53d706c04dad50fc50faeb1bb96256060ffe"}
# The releases of Vitis that its README lists, and the one that it warns against for a platform.
OLDEST_VITIS, NEWEST_VITIS = "2021.1", "2022.2"
BROKEN_VITIS = {"xilinx_u250_gen3x16_xdma_4_1_202210_1": "2022.2"}


class VnxCheckout(NamedTuple):
    """The user's checkout of the network layer, and the platform to build it for."""

    folder: Path
    platform: str

    @classmethod
    def at(cls, folder: str, platform: str) -> "VnxCheckout":
        """Returns the checkout in `folder`. It must be at the commits that mpfast was written for."""
        if not folder or not (Path(folder).expanduser() / CORES / "Makefile").exists():
            raise InputError(
                "a network kernel needs VNX=FOLDER, a checkout of Xilinx/xup_vitis_network_example with its "
                "submodule. See docs/guides/card-packets.md"
            )
        root = Path(folder).expanduser().resolve()
        if any(_output("git", "-C", root / part, "rev-parse", "HEAD") != wanted for part, wanted in COMMITS.items()):
            raise InputError(
                f"the network layer in {root} is not at the commit that mpfast was written for. In that folder, run "
                f"`git checkout {COMMIT} && git submodule update --init && make distcleanall`"
            )
        return cls(root, platform)

    def check_vitis(self, compiler: str) -> None:
        """Refuses a release of Vitis that the layer warns against, and warns of one that it does not list."""
        match = re.search(r"\bv(20\d\d\.\d)", _output(compiler, "--version"))
        release = match[1] if match else ""
        if release and (release < OLDEST_VITIS or release == BROKEN_VITIS.get(self.platform)):
            raise InputError(
                f"AMD's network layer does not work with Vitis {release} on {self.platform}: "
                f"use {'2022.1' if self.platform in BROKEN_VITIS else NEWEST_VITIS}"
            )
        if not release or release > NEWEST_VITIS:
            print(
                f"warning: AMD's network layer lists Vitis {OLDEST_VITIS} to {NEWEST_VITIS}, "
                f"and this is {release or 'a release that does not name itself'}",
                file=sys.stderr,
            )

    def objects(self) -> list[Path]:
        """Returns the layer's two `.xo` files, after building any that is missing with the layer's own Makefile."""
        objects = f"NetLayers/_x.{self.platform}/{LAYER}.xo", f"Ethernet/_x.{self.platform}/{MAC}.xo"
        if missing := [path for path in objects if not (self.folder / path).exists()]:
            command = ["make", f"DEVICE={self.platform}", "INTERFACE=0", *missing]
            alone = os.environ | {"MAKEFLAGS": ""}  # or our variables would override its own
            if subprocess.run(command, cwd=self.folder, env=alone, check=False).returncode:
                raise InputError(f"the network layer in {self.folder} did not build")
        return [self.folder / path for path in objects]

    def link_options(self, has_hbm: bool) -> list[str | Path]:
        """Returns the options that `v++ --link` needs for the layer."""
        cores = self.folder / CORES / ("synthesis_results_HBM" if has_hbm else "synthesis_results_noHBM")
        hook = self.folder / "Ethernet" / "post_sys_link.tcl"  # connects the port's pins
        return ["--user_ip_repo_paths", cores, "--advanced.param", f"compiler.userPostSysLinkOverlayTcl={hook}"]


def connections(unit: str, slr: str) -> list[str]:
    """Returns the lines of the linker's `[connectivity]` that join the port, the layer and a network `unit`.

    Only the layer itself sends anything, for ARP and ping.
    """
    streams = {
        f"{MAC}.M_AXIS": f"{LAYER_UNIT}.S_AXIS_eth2nl",
        f"{LAYER_UNIT}.M_AXIS_nl2eth": f"{MAC}.S_AXIS",
        f"{LAYER_UNIT}.M_AXIS_nl2sk": f"{unit}.{PACKET_PORT}",
        f"{unit}.{REPLY_PORT}": f"{LAYER_UNIT}.S_AXIS_sk2nl",
    }
    lines = [f"nk={MAC}:1:{MAC}", f"nk={LAYER}:1:{LAYER_UNIT}", f"slr={MAC}:{slr}", f"slr={LAYER_UNIT}:{slr}"]
    return lines + [f"stream_connect={source}:{target}" for source, target in streams.items()]


def _output(*command: str | Path) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False).stdout.strip()
    except FileNotFoundError:
        raise InputError(f"{command[0]} is not on PATH, and a network kernel's build needs it") from None
