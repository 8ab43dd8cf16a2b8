"""Builds the `live` part of a summary, which says what arrived and what was lost on the way."""

from collections.abc import Iterator
from typing import Any

from mpfast.pipeline.stream_judge import LEARNING

BEHIND = "the judge was behind"
UNJUDGED = {LEARNING: "learning", BEHIND: "behind"}  # the count of the frames that were written with each reason
TROUBLES = {
    "missing_images": "images never arrived (gaps in their numbers)",
    "aborted_series": "series were aborted",
    "images_cut_off": "images were announced, and had not come when their series ended",
    "images_without_start": "images came without a start message, and so without its mask and geometry",
    "repeated_images": "images repeated a number",
    "rejected_messages": "messages were rejected",
    "lost_packets": "packets are missing from frames",
    "overwritten": "frames were overwritten in the ring of packets before they were decided and saved",
    "skipped_trains": "trains were skipped, or held no frames",
    "rewritten_files": "files were written again after some of their frames had been judged",
    "unread_files": "files had not been read to their end when the run was stopped",
}
COUNTS = ("series", "connections", "learning", "behind", *list(TROUBLES)[:6])  # of every source
# Any of these makes the exit status 1.
LOSSES = (
    "missing_images",
    "rejected_messages",
    "lost_packets",
    "overwritten",
    "rewritten_files",
    "killed",
)


def counts_of(state: dict[str, Any]) -> dict[str, Any]:
    """Returns the summary's `live` entry, from a state that was stored in a journal."""
    return {name: state["counts"].get(name, 0) for name in COUNTS} | dict(state.get("accounts", {}))


def notes_on(live: dict[str, Any]) -> Iterator[str]:
    """Yields a sentence for each kind of trouble that the summary's `live` entry counts."""
    yield from (f"{text}: {live[name]:,}" for name, text in TROUBLES.items() if live.get(name))
    if killed := live.get("killed"):
        after = "after image {last_image} of {last_series}".format_map(killed) if killed["last_series"] else "at all"
        yield f"the run was killed, so frames may be missing: any that were sent {after} are neither judged nor saved"
        if killed["announced_after"]:
            yield f"that series had announced {killed['announced_after']:,} more images"
    if packets := live.get("packets"):
        fates = ", ".join(f"{count:,} {name}" for name, count in packets.items() if count and name != "received")
        yield f"{packets['received']:,} packets were received: {fates or 'none'}"
        if packets.get("socket_full"):
            yield "the sockets' buffers overflowed: raise net.core.rmem_max, or lower the rate"
