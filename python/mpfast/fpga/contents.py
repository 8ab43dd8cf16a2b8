"""Reads what an xclbin holds.

pyxrt does not tell which compute units a kernel has, so the file is parsed here, as XRT's `xclbin.h` lays it out.
"""

import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

from mpfast.errors import InputError
from mpfast.fpga.interface import Kernel, kernel_named
from mpfast.fpga.runtimes.interface import Bank

MAGIC = b"xclbin2\0"
HEADER = struct.Struct("<8s296xQ20xH18x64s32xI4x")  # magic, length, mode, platform, number of sections
SECTION = struct.Struct("<I20xQQ")  # kind, offset, size
MEM_TOPOLOGY, CONNECTIVITY, IP_LAYOUT, CLOCK_FREQ_TOPOLOGY = 6, 7, 8, 11
TABLES = {  # for each table, the byte at which its entries start, and the layout of one
    MEM_TOPOLOGY: (8, struct.Struct("<8xQ24x")),  # kilobytes
    CONNECTIVITY: (4, struct.Struct("<iii")),  # argument, IP, memory
    IP_LAYOUT: (8, struct.Struct("<16x64s")),  # kernel:instance
    CLOCK_FREQ_TOPOLOGY: (2, struct.Struct("<HB133x")),  # MHz, type
}
EMULATION_MODES = 4, 6  # XCLBIN_HW_EMU and XCLBIN_HW_EMU_PR
DATA_CLOCK = 1  # the type of a kernel's `ap_clk`; the "kernel clock" is the second, which none of ours has


class Instance(NamedTuple):
    """A compute unit in an xclbin, and the memory banks to which it is connected."""

    kernel: Kernel
    name: str
    banks: dict[str, Bank]  # by pointer argument; of several, the first


class Contents(NamedTuple):
    """An xclbin's platform, target and clock, and the compute units of mpfast that it holds."""

    path: Path
    platform: str
    instances: list[Instance]
    target: str  # hw or hw_emu
    clock_mhz: int | None  # the clock that the build reached

    def fits(self, shell: str) -> bool:
        """Tells whether the xclbin may be for a card with this shell.

        A card names its shell and not the platform, so only the boards are compared. XRT checks the rest on loading.
        """
        boards = {match[0] for name in (self.platform, shell) if (match := re.search(r"(?<=[_:])u\d+[a-z]*", name))}
        return len(boards) < 2


def read_xclbin(path: Path) -> Contents:
    """Reads an xclbin, and raises `InputError` unless it is whole and holds kernels of this version of mpfast."""
    try:
        mode, platform, tables = _read(path)
        memories = [Bank(n, size << 10) for n, (size,) in enumerate(tables[MEM_TOPOLOGY])]
        connected = {(ip, argument): memories[n] for argument, ip, n in sorted(tables[CONNECTIVITY], reverse=True)}
        names = [_text(name).partition(":") for (name,) in tables[IP_LAYOUT]]
    except OSError as error:
        raise InputError(f"cannot read the xclbin {path}: {error.strerror}") from None
    except (struct.error, LookupError, ValueError):
        raise InputError(f"{path} is not a whole, linked xclbin: `make xclbin` builds one") from None
    instances = []
    for ip, (name, _, instance) in enumerate(names):
        if name.startswith("mpfast"):
            try:
                kernel = kernel_named(name)
                banks = {argument: connected[ip, n] for n, (argument, _, port) in enumerate(kernel.arguments) if port}
            except InputError as error:
                raise InputError(f"{path}: {error}; `make xclbin` builds it afresh") from None
            except KeyError:
                raise InputError(f"{path}: an argument of {instance} is connected to no memory") from None
            instances.append(Instance(kernel, instance, banks))
    if not instances:
        raise InputError(f"{path} holds no kernel of mpfast: `make xclbin` builds one that does")
    clock = next((mhz for mhz, kind in tables.get(CLOCK_FREQ_TOPOLOGY, ()) if kind == DATA_CLOCK), None)
    return Contents(path, platform, instances, "hw_emu" if mode in EMULATION_MODES else "hw", clock)


def _read(path: Path) -> tuple[int, str, dict[int, list[tuple[Any, ...]]]]:
    """Returns the file's mode, its platform, and the entries of each of its `TABLES`."""
    tables = {}
    with path.open("rb") as file:
        magic, length, mode, platform, sections = HEADER.unpack(file.read(HEADER.size))
        if magic != MAGIC or not sections * SECTION.size <= length <= path.stat().st_size:
            raise ValueError
        for kind, offset, size in SECTION.iter_unpack(file.read(sections * SECTION.size)):
            if kind in TABLES and offset + size <= length:
                file.seek(offset)
                data, (first, entry) = file.read(size), TABLES[kind]
                count = int.from_bytes(data[: min(first, 4)], "little")
                tables[kind] = [entry.unpack_from(data, first + n * entry.size) for n in range(count)]
    return mode, _text(platform), tables


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")
