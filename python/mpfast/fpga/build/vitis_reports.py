"""Checks what Vitis made against what the host and the throughput figures assume. Vitis itself would only warn."""

import re
from itertools import zip_longest
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

from mpfast.errors import InputError
from mpfast.fpga.interface import Kernel, bus

_STREAM = "4"  # the qualifier of an argument that has no register
_PIPELINED = re.compile(r"Pipelining result : Target II = (\w+), Final II = (\d+), Depth = \d+, (.*)")


def missed_intervals(folder: Path) -> list[str]:
    """Returns a message for each log of Vitis HLS in `folder` in which a loop missed its initiation interval.

    A log that says nothing of the loops counts as a miss, and so does a folder without logs.
    """
    missed = []
    logs = sorted(folder.rglob("*vitis_hls.log"))
    for log in logs:
        text = log.read_text(errors="replace")
        loops = _PIPELINED.findall(text)
        slow = [f"{loop} has II {got}" for asked, got, loop in loops if asked.isdigit() and int(got) > int(asked)]
        if slow:
            missed.append(f"an initiation interval was missed: {'; '.join(slow)}. See {log}")
        elif not loops or "All loop constraints were satisfied" not in text:
            missed.append(f"{log} does not say that every loop met its initiation interval")
    return missed if logs else [f"v++ left no log of Vitis HLS in {folder}, so no loop can be checked"]


def check_interface(kernel: Kernel, xo: Path) -> None:
    """Raises `InputError` unless the object's own description, by which XRT drives it, matches interface.py."""
    with ZipFile(xo) as archive:
        member = f"{kernel.name}/kernel.xml"
        if member not in archive.namelist():
            raise InputError(f"{xo} lacks {member}")
        root = ElementTree.fromstring(archive.read(member))

    # HLS names its ports in capitals.
    made = [f"protocol {element.get('hwControlProtocol', 'ap_ctrl_hs')}" for element in root.iter("kernel")]
    arguments = (element.attrib for element in root.iter("arg") if element.get("addressQualifier") != _STREAM)
    for argument in sorted(arguments, key=lambda argument: int(argument["id"])):
        offset, size = int(argument["offset"], 0), int(argument["size"], 0)
        made.append(_argument(argument["name"], offset, size, argument["port"].lower()))
    masters = (element.attrib for element in root.iter("port") if element.get("mode") == "master")
    made += sorted(f"{port['name'].lower()} of {port['dataWidth']} bits" for port in masters)

    wanted = ["protocol ap_ctrl_hs"]
    for name, offset, port in kernel.arguments:
        wanted.append(_argument(name, offset, *((8, bus(port)) if port else (4, "s_axi_control"))))
    wanted += sorted(f"{bus(port.name)} of {port.bits} bits" for port in kernel.ports)

    for has, needs in zip_longest(made, wanted, fillvalue="nothing"):
        if has != needs:
            raise InputError(f"{xo} has {has} where interface.py has {needs}")


def _argument(name: str, offset: int, size: int, port: str) -> str:
    return f"{name} ({size} bytes at {offset:#x}, on {port})"
