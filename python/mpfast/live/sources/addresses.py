"""Opens the source that an address names."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mpfast.backends.interface import Backend
from mpfast.errors import InputError
from mpfast.live import require_extra
from mpfast.live.sources.growing import FRAME_FILE, GrowingFiles
from mpfast.live.sources.interface import LiveSource
from mpfast.live.team import Team

MOST_MODULES = 32
FORMS = (
    "tcp://HOST:PORT for a DECTRIS stream, udp://HOST:PORT for a JUNGFRAU's packets, "
    "karabo://HOST:PORT for a Karabo bridge, or a folder, file or quoted pattern to follow"
)


@dataclass(frozen=True)
class SourceOptions:
    """The options that describe a live source. Most of them apply to only one kind of source."""

    series: int | None = None  # a DECTRIS stream ends after so many series
    modules: int | None = None  # of a JUNGFRAU
    interfaces: int | None = None  # of each module
    detector: str | None = None  # among a Karabo bridge's sources
    pulse_axis: int | None = None  # of a Karabo bridge's trains, where their shape does not tell
    threads: int = 1  # for reading files, or for sorting a train's pixels
    senders: Sequence[str] = ()  # ADDRESS:PORT of each interface, for a card's port
    output: Path | None = None  # the run's result folder, which may lie among the files that it follows

    def ports(self, first: int) -> range:
        """Returns the UDP port of each interface of each module, counting up from `first`."""
        modules, interfaces = (1 if given is None else given for given in (self.modules, self.interfaces))
        if not 0 < modules <= MOST_MODULES or interfaces not in (1, 2):
            raise InputError(f"a JUNGFRAU has 1 to {MOST_MODULES} modules, each with 1 or 2 interfaces")
        if (ports := range(first, first + modules * interfaces))[-1] >= 2**16:
            raise InputError(f"{len(ports)} ports from {first} on go past the last there is")
        return ports


def split_address(address: str) -> tuple[str, str, int]:
    """Returns the scheme, host and port of an address such as `tcp://HOST:PORT`."""
    parts = re.fullmatch(r"([a-z+]+)://(\w[\w.-]*):(\d{1,5})", address, re.ASCII)
    if not parts or not 0 < int(parts[3]) < 2**16:
        raise InputError(f"{address!r} is not {FORMS}")
    return parts[1], parts[2], int(parts[3])


def open_source(
    address: str, options: SourceOptions, backend: Backend | None = None, team: Team | None = None
) -> LiveSource:
    """Returns the source for an address: a DECTRIS stream, a JUNGFRAU's packets, a Karabo bridge or files.

    A `backend` with a network kernel takes the packets itself. With a `team`, other ranks take frames too.
    """
    scheme, host, port = split_address(address) if "://" in address else ("", "", 0)
    if team and scheme not in ("tcp", "udp"):
        raise InputError("ranks can share only a DECTRIS stream or a JUNGFRAU's packets; start one process for this")
    if options.series and scheme != "tcp":
        raise InputError("only a DECTRIS stream marks the end of a series: give --idle in place of --series")
    if (options.modules or options.interfaces or options.senders) and scheme != "udp":
        raise InputError("--modules, --interfaces and --senders describe a JUNGFRAU, at udp://HOST:PORT")
    if scheme == "udp":
        from mpfast.live.sources.card import open_receiver
        from mpfast.live.sources.packets import PacketSource

        receiver = open_receiver(backend, host, options.ports(port), options.interfaces or 1, options.senders)
        return PacketSource(address, receiver)
    if scheme == "tcp":
        require_extra()
        from mpfast.live.sources.dectris import DectrisStream
        from mpfast.live.sources.shared_dectris import SharedDectrisStream

        return SharedDectrisStream(address, team) if team else DectrisStream(address, options.series)
    if scheme in ("karabo", "karabo+sub", "karabo+pull"):
        require_extra("karabo_bridge")
        from mpfast.live.sources.karabo import KaraboBridge

        return KaraboBridge(scheme, f"{host}:{port}", options.detector, options.threads, options.pulse_axis)
    is_awaited = glob.has_magic(address) or address.endswith("/") or FRAME_FILE.search(address)
    if not scheme and (os.path.exists(address) or is_awaited):  # noqa: PTH110 (a long name is no error)
        return GrowingFiles(address, options.threads, options.output)
    raise InputError(f"{address!r} is not {FORMS}")
