"""Builds a simulated kernel into a library, once, and drives it through its registers."""

import ctypes
import hashlib
import os
import platform
import subprocess
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from mpfast.backends import arithmetic
from mpfast.errors import InputError
from mpfast.fpga import interface
from mpfast.fpga.interface import CONTROL, Control, Flag, Kernel
from mpfast.fpga.layout import Bytes

CHECKOUT = Path(__file__).resolve().parents[3]  # has hls/, rtl/ and host/
HARNESS = CHECKOUT / "host" / "sim"
CACHE = CHECKOUT / "build" / "simulators"


def as_lines(*lines: str) -> str:
    return "\n".join(lines) + "\n"


def integer_constants(of_flag: Callable[[int], int], **more: int) -> dict[str, int]:
    """Returns the integer constants of the arithmetic and the interface, for the generated sources.

    `of_flag` turns each flag's mask into the number that the sources use for it.
    """
    named = vars(arithmetic) | vars(interface) | more
    integers = {name: value for name, value in named.items() if name.isupper() and isinstance(value, int)}
    for name in "STAGE_CODES", "FACTOR_FRACTION_BITS", "ERROR_CODES":
        integers |= {f"{name}_{number}": value for number, value in enumerate(getattr(arithmetic, name))}
    flags = (bit for kind in (Flag, Control) for bit in kind)
    return integers | {f"{type(bit).__name__.upper()}_{bit.name}": of_flag(bit.value) for bit in flags}


def cached_library(name: str, inputs: Iterable[Path | str], build: Callable[[Path], Path]) -> Path:
    """Returns the path of a built library. It is built again when any file or text among `inputs` changes.

    `build(folder)` makes the library in that folder, and returns its path.
    """
    contents = (
        part.read_bytes() if isinstance(part, Path) else part.encode()
        for part in (platform.machine(), *platform.libc_ver(), *inputs)
    )
    library = CACHE / f"{name}-{hashlib.sha256(b'/'.join(contents)).hexdigest()[:16]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=CACHE) as folder:
            build(Path(folder)).replace(library)
    return library


def run_tool(command: Sequence[str | Path], folder: Path) -> None:
    """Runs a command in `folder`. If it fails, the `InputError` holds the end of its output."""
    try:
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    except FileNotFoundError:
        raise InputError(f"{command[0]} is missing; `make simulators` installs it") from None
    if result.returncode:
        raise InputError(f"{command[0]} failed:\n{(result.stdout + result.stderr)[-4000:]}")


class Simulator:
    """One simulated kernel, driven through the functions of host/sim/simulator.h."""

    def __init__(self, kernel: Kernel, library: Path) -> None:
        self.kernel = kernel
        self._library = ctypes.CDLL(os.fspath(library))
        self._library.sim_open.restype = ctypes.c_void_p
        self._library.sim_read.restype = ctypes.c_uint32
        self._library.sim_advance.restype = self._library.sim_stray_accesses.restype = ctypes.c_uint64
        self._library.sim_unsent.restype = ctypes.c_uint64
        self._handle = ctypes.c_void_p(self._library.sim_open())
        self._mapped: dict[int, Bytes] = {}  # keeps them alive
        weakref.finalize(self, self._library.sim_close, self._handle)

    def map(self, address: int, memory: Bytes) -> None:
        """Makes an array the kernel's memory from `address` on."""
        self._mapped[address] = memory
        data, size = ctypes.c_void_p(memory.ctypes.data), ctypes.c_uint64(memory.nbytes)
        self._library.sim_map(self._handle, ctypes.c_uint64(address), data, size)

    def unmap(self, address: int) -> None:
        self._library.sim_unmap(self._handle, ctypes.c_uint64(address))
        del self._mapped[address]

    @property
    def stray_accesses(self) -> int:
        """How often the kernel has gone outside the mapped memory, or broken a rule of the bus."""
        return int(self._library.sim_stray_accesses(self._handle))

    def write(self, offset: int, value: int) -> None:
        """Writes a register of the kernel."""
        self._library.sim_write(self._handle, ctypes.c_uint32(offset), ctypes.c_uint32(value))

    def read(self, offset: int) -> int:
        """Reads a register of the kernel."""
        return int(self._library.sim_read(self._handle, ctypes.c_uint32(offset)))

    def start(self, arguments: Mapping[str, int]) -> None:
        """Writes the arguments into their registers, and sets the start bit."""
        for name, offset, port in self.kernel.arguments:
            self.write(offset, arguments[name] & 0xFFFFFFFF)
            if port:
                self.write(offset + 4, arguments[name] >> 32)
        self.write(CONTROL, Control.START)

    def send(self, packets: Iterable[tuple[int, bytes]]) -> None:
        """Queues packets for a network kernel. Each is a socket's number and a payload."""
        for socket, payload in packets:
            self._library.sim_send(self._handle, payload, len(payload), socket)

    @property
    def unsent(self) -> int:
        """The number of queued packets that the kernel has not yet taken."""
        return int(self._library.sim_unsent(self._handle))

    def advance(self, cycles: int) -> int:
        """Runs the kernel until it is done, or for about so many `cycles`, and returns the clocks that passed.

        The HLS simulation has no clock. It runs until it ends or waits for the host, and returns 0.
        """
        return int(self._library.sim_advance(self._handle, ctypes.c_uint64(cycles)))
