"""AMD's network layer, VNx: its part in the link, and its registers. It is the user's own checkout."""

import os
import subprocess
from collections.abc import Sequence
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple

from mpfast.errors import InputError
from mpfast.fpga.interface import PACKET_PORT, REPLY_PORT
from mpfast.fpga.runtimes.interface import Registers

LAYER, MAC = "networklayer", "cmac_0"  # its kernels
LAYER_UNIT = f"{LAYER}_0"
CORES = "NetLayers/100G-fpga-network-stack-core"  # its submodule

MAC_ADDRESS, IP_ADDRESS, GATEWAY, SOCKET_COUNT = 0x10, 0x18, 0x1C, 0x810
# Four tables follow one another: of each socket's sender's address and port, its own port, and whether it is open.
SOCKET_TABLES, SOCKET_SPAN = 0x820, 8
LOCAL_MAC = 0x0200  # the two bytes that the IP address follows

Endpoint = tuple[IPv4Address, int]


class VnxCheckout(NamedTuple):
    folder: Path
    platform: str

    @classmethod
    def at(cls, folder: str, platform: str) -> "VnxCheckout":
        if not folder or not (Path(folder).expanduser() / CORES / "Makefile").exists():
            raise InputError(
                "a network kernel needs VNX=FOLDER, a checkout of Xilinx/xup_vitis_network_example with its "
                "submodule. See docs/card.md"
            )
        return cls(Path(folder).expanduser().resolve(), platform)

    def objects(self) -> list[Path]:
        """Its own Makefile builds those that are missing."""
        objects = f"NetLayers/_x.{self.platform}/{LAYER}.xo", f"Ethernet/_x.{self.platform}/{MAC}.xo"
        if missing := [path for path in objects if not (self.folder / path).exists()]:
            command = ["make", f"DEVICE={self.platform}", "INTERFACE=0", *missing]
            alone = os.environ | {"MAKEFLAGS": ""}  # or our variables would override its own
            if subprocess.run(command, cwd=self.folder, env=alone, check=False).returncode:
                raise InputError(f"the network layer in {self.folder} did not build")
        return [self.folder / path for path in objects]

    def link_options(self, has_hbm: bool) -> list[str | Path]:
        cores = self.folder / CORES / ("synthesis_results_HBM" if has_hbm else "synthesis_results_noHBM")
        hook = self.folder / "Ethernet" / "post_sys_link.tcl"  # connects the port's pins
        return ["--user_ip_repo_paths", cores, "--advanced.param", f"compiler.userPostSysLinkOverlayTcl={hook}"]


def connections(unit: str, slr: str) -> list[str]:
    """Lines of the linker's `[connectivity]`. Nothing is sent but the layer's own answers to ARP and ping."""
    streams = {
        f"{MAC}.M_AXIS": f"{LAYER_UNIT}.S_AXIS_eth2nl",
        f"{LAYER_UNIT}.M_AXIS_nl2eth": f"{MAC}.S_AXIS",
        f"{LAYER_UNIT}.M_AXIS_nl2sk": f"{unit}.{PACKET_PORT}",
        f"{unit}.{REPLY_PORT}": f"{LAYER_UNIT}.S_AXIS_sk2nl",
    }
    lines = [f"nk={MAC}:1:{MAC}", f"nk={LAYER}:1:{LAYER_UNIT}", f"slr={MAC}:{slr}", f"slr={LAYER_UNIT}:{slr}"]
    return lines + [f"stream_connect={source}:{target}" for source, target in streams.items()]


def set_address(layer: Registers, address: IPv4Address) -> None:
    layer.write(IP_ADDRESS, int(address))
    layer.write(GATEWAY, int(address) & ~0xFF | 1)
    layer.write(MAC_ADDRESS, int(address))
    layer.write(MAC_ADDRESS + 4, LOCAL_MAC)


def set_sockets(layer: Registers, sockets: Sequence[tuple[Endpoint, int]]) -> None:
    """Each has its sender and its own port. All others are shut."""
    count = layer.read(SOCKET_COUNT)
    if len(sockets) > count:
        raise InputError(f"the card's network layer has {count} sockets, not {len(sockets)}")

    def write(table: int, socket: int, value: int) -> None:
        layer.write(SOCKET_TABLES + SOCKET_SPAN * (table * count + socket), value)

    for socket in range(count):
        write(3, socket, 0)
    for socket, ((address, their_port), port) in enumerate(sockets):
        for table, value in enumerate((int(address), their_port, port, 1)):
            write(table, socket, value)
