"""Watches a card's port during a run: says why no frame comes, and keeps switches aware of the card's address."""

from collections.abc import Mapping
from typing import Any

from mpfast.fpga.port import CardPort, PortCounts
from mpfast.jungfrau.packets import JUNGFRAU_MODULE, MODULE_PACKETS

HEADER_BYTES = 20 + 8  # of IP and UDP
LEAST_MTU = JUNGFRAU_MODULE.packet.itemsize + HEADER_BYTES
USUAL_MTU = 1500  # a network's other traffic is no larger
TELLING_PACKETS = MODULE_PACKETS // 2  # what one interface sends of one frame
LINK_SECONDS = 3.0  # for a link to come up after its reset
SILENT_SECONDS = 10.0  # with a link and no packet, after which the user is told what to check
ANNOUNCE_SECONDS = 60.0  # switches usually forget an address after 300 s
CORRUPT = "an Ethernet frame with a wrong checksum arrived at about its time"

MTU_ADVICE = f"every switch and sender on the way needs an MTU of at least {LEAST_MTU:,}"


class PortWatch:
    """Follows a port's link and counters, and collects warnings for the user.

    Only one thread may call `look` and `corruption_rose`. Any thread may read `warnings` and call `accounts`.
    """

    def __init__(self, port: CardPort, destination: str, now: float) -> None:
        """Begins to count. `destination` describes the open sockets, and `now` is in seconds."""
        self.warnings: dict[str, str] = {}  # by topic
        self._port, self._destination = port, destination
        self._baseline, self._counts = port.counts(as_baseline=True), PortCounts()
        self._has_link, self._link_changed, self._announced = False, now, now
        self._link_losses = self._corrupt_frames = 0

    def look(self, now: float, fates: Mapping[str, int]) -> None:
        """Reads the link and the counters, and updates `warnings`. `fates` are the kernel's counts of packets."""
        self._follow_link(now)
        self._counts = counts = self._port.counts().since(self._baseline)
        unmatched = counts.udp_packets - counts.matched_packets
        unmatched_bytes = counts.udp_bytes - counts.matched_bytes - HEADER_BYTES * counts.matched_packets
        is_misdirected = unmatched >= TELLING_PACKETS and unmatched_bytes > USUAL_MTU * unmatched
        if is_misdirected:
            self.warnings["senders"] = (
                "large UDP packets reach the card's port, but match no socket. Compare the detector's source and "
                f"destination addresses and ports with --senders and the address given: {self._destination}"
            )
        if fates["wrong_length"] >= TELLING_PACKETS and not fates["used"]:
            self.warnings["mtu"] = (
                f"the senders' packets arrive, but not with {JUNGFRAU_MODULE.packet.itemsize:,} bytes each. "
                f"If they were cut up, raise the MTU: {MTU_ADVICE}"
            )
        is_silent = not (counts.matched_packets or is_misdirected)
        if self._has_link and is_silent and now - self._link_changed >= SILENT_SECONDS:
            self.warnings["silence"] = (
                f"the card's port has a link, but none of the {counts.ethernet_frames:,} Ethernet frames so far was a "
                f"detector's packet. If the detector is sending, a switch may be dropping them for their size: "
                f"{MTU_ADVICE}"
            )

    def corruption_rose(self) -> bool:
        """Tells whether a corrupt Ethernet frame has arrived since the last call. The layer passes those on."""
        if count := self._port.take_corrupt_frames():
            self._corrupt_frames += count
            self.warnings["corrupt"] = (
                "corrupt Ethernet frames are arriving, so the frames around each one are kept. "
                "Check the cable, and use RS-FEC at both ends"
            )
        return bool(count)

    def accounts(self) -> dict[str, Any]:
        """Returns the state of the link, the counts of packets since the watch began, and the warnings."""
        counts = {name: count for name, count in self._counts._asdict().items() if not name.endswith("_bytes")}
        link = {"link": self._has_link, "link_losses": self._link_losses}
        return link | counts | {"corrupt_ethernet_frames": self._corrupt_frames, "warnings": dict(self.warnings)}

    def _follow_link(self, now: float) -> None:
        had_link, self._has_link = self._has_link, self._port.has_link()
        if had_link != self._has_link:
            self._link_changed = now
        if had_link and not self._has_link:
            self._link_losses += 1
            self.warnings["link lost"] = "the card's port lost its link, so frames may be missing"
        if not self._has_link and now - self._link_changed >= LINK_SECONDS:
            self.warnings["no link"] = self._port.no_link_advice()
        if self._has_link and (not had_link or now - self._announced >= ANNOUNCE_SECONDS):
            self._port.announce()
            self._announced = now
