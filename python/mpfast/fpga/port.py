"""Sets up a card's 100G port through the registers of AMD's network layer, and reads its link and its counters."""

from collections.abc import Sequence
from ipaddress import IPv4Address
from typing import NamedTuple

from mpfast.errors import InputError
from mpfast.fpga.runtimes.interface import PortRegisters, Registers

NEEDS_PYNQ = "only pynq can reach the card's network layer: export MPFAST_RUNTIME=pynq"

# The registers of the network layer, as its NetLayers/template.xml lists them.
MAC_ADDRESS, IP_ADDRESS, GATEWAY, SOCKET_COUNT, ARP_DISCOVERY = 0x10, 0x18, 0x1C, 0x810, 0x1010
ETHERNET_FRAMES, UDP_BYTES, UDP_PACKETS, MATCHED_BYTES, MATCHED_PACKETS = 0x410, 0x4C8, 0x4D0, 0x510, 0x518
# Four tables follow one another, with an entry for each socket.
SOCKET_TABLES, SOCKET_SPAN = 0x820, 8
SENDER_ADDRESS, SENDER_PORT, OWN_PORT, IS_OPEN = range(4)
LOCAL_MAC = 0x0200  # the two bytes that the IP address follows

# The registers of the Ethernet core (CMAC), as Ethernet/template.xml lists them.
RESET, RX_STATUS, SNAPSHOT, BAD_CHECKSUMS, STOMPED_CHECKSUMS = 0x4, 0x204, 0x2B0, 0x6C0, 0x6D0
FEC_MODE, FEC_ENABLE = 0x1000, 0x107C
RESET_BOTH_WAYS, FEC_BOTH_WAYS, FEC_CORRECTS = 0xC0000000, 3, 7
LINK_IS_UP = 1  # a bit of RX_STATUS

Endpoint = tuple[IPv4Address, int]


class PortCounts(NamedTuple):
    """What the network layer has received. A packet is *matched* if a socket took it and passed it to the kernel."""

    ethernet_frames: int = 0
    udp_bytes: int = 0  # with their IP and UDP headers
    udp_packets: int = 0
    matched_packets: int = 0
    matched_bytes: int = 0  # without those headers

    def since(self, earlier: "PortCounts") -> "PortCounts":
        """Returns how much each count has risen since the `earlier` reading."""
        return PortCounts(*(now - then for now, then in zip(self, earlier, strict=True)))


class CardPort:
    """The first 100G port of a card whose xclbin holds a network kernel."""

    def __init__(self, registers: PortRegisters | None) -> None:
        if not registers:
            raise InputError(NEEDS_PYNQ)
        self._layer, self._mac = registers

    def set_address(self, address: IPv4Address) -> None:
        """Sets the port's IP address. Its MAC address is made from that, and its gateway is host 1 of its /24."""
        self._layer.write(IP_ADDRESS, int(address))
        self._layer.write(GATEWAY, int(address) & ~0xFF | 1)
        self._layer.write(MAC_ADDRESS, int(address))
        self._layer.write(MAC_ADDRESS + 4, LOCAL_MAC)

    def announce(self) -> None:
        """Sends an ARP request for every address of the port's /24, from which switches learn where the card is."""
        for level in 0, 1, 0:
            self._layer.write(ARP_DISCOVERY, level)

    def has_rs_fec(self) -> bool:
        """Tells whether Reed-Solomon error correction is on in both directions."""
        return self._mac.read(FEC_ENABLE) & FEC_BOTH_WAYS == FEC_BOTH_WAYS

    def set_rs_fec(self, wanted: bool) -> None:
        """Switches error correction on or off. A change resets the link, so nothing is done if there is none."""
        if wanted != self.has_rs_fec():
            self._mac.write(FEC_ENABLE, FEC_BOTH_WAYS if wanted else 0)
            self._mac.write(FEC_MODE, FEC_CORRECTS if wanted else 0)
            self._mac.write(RESET, RESET_BOTH_WAYS)
            self._mac.write(RESET, 0)

    def set_sockets(self, sockets: Sequence[tuple[Endpoint, int]]) -> None:
        """Opens a socket for each pair of a sender and a port of the card's, and shuts all others.

        The layer's receiver ignores `IS_OPEN`, so only a sender's address of zero really shuts a socket.
        """
        count = self._layer.read(SOCKET_COUNT)
        if len(sockets) > count:
            raise InputError(f"the card's network layer has {count} sockets, not {len(sockets)}")

        def write(table: int, socket: int, value: int) -> None:
            self._layer.write(SOCKET_TABLES + SOCKET_SPAN * (table * count + socket), value)

        for socket in range(count):
            for table in SENDER_ADDRESS, SENDER_PORT, OWN_PORT, IS_OPEN:
                write(table, socket, 0)
        for socket, ((address, their_port), port) in enumerate(sockets):
            for table, value in (SENDER_PORT, their_port), (OWN_PORT, port), (IS_OPEN, 1):
                write(table, socket, value)
            write(SENDER_ADDRESS, socket, int(address))

    def has_link(self) -> bool:
        self._mac.read(RX_STATUS)  # the first reading tells of the time since the last one
        return bool(self._mac.read(RX_STATUS) & LINK_IS_UP)

    def counts(self, as_baseline: bool = False) -> PortCounts:
        """Returns the layer's counts since the xclbin was loaded.

        The counts rise while they are read one by one. They are read in such an order, reversed for a baseline, that
        this rise never looks like packets that matched no socket.
        """
        offsets = ETHERNET_FRAMES, UDP_BYTES, UDP_PACKETS, MATCHED_PACKETS, MATCHED_BYTES
        read = {offset: _read_count(self._layer, offset) for offset in (offsets[::-1] if as_baseline else offsets)}
        return PortCounts(*(read[offset] for offset in offsets))

    def take_corrupt_frames(self) -> int:
        """Returns how many Ethernet frames have had a wrong checksum since the last call, by any process."""
        self._mac.write(SNAPSHOT, 1)
        return self._mac.read(BAD_CHECKSUMS) + self._mac.read(STOMPED_CHECKSUMS)

    def no_link_advice(self) -> str:
        """Returns the message that tells the user what to check when the port has no link."""
        remedy = "without --rs-fec" if self.has_rs_fec() else "with --rs-fec"
        return (
            f"the card's port has no link, with RS-FEC {'on' if self.has_rs_fec() else 'off'}. Check the cable, and "
            f"that the other end is set to 100G without auto-negotiation. If its RS-FEC differs, try {remedy}"
        )


def _read_count(registers: Registers, offset: int) -> int:
    """Reads a count of 64 bits, whose lower half may carry into the upper between two readings."""
    upper, lower, upper_after = (registers.read(offset + half) for half in (4, 0, 4))
    return upper << 32 | lower if upper == upper_after else upper_after << 32
