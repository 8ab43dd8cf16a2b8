"""The packets' format, and the reordering that specifies the cards'. What is right is stated here, not computed."""

import struct

import numpy as np
import pytest
from packet_cases import CASES, FRAME_BITS, SMALL, Traffic, chaotic

from mpfast.backends.arithmetic import ERROR_CODES
from mpfast.errors import InputError
from mpfast.jungfrau.packets import DESCRIPTOR, JUNGFRAU_MODULE, MISSING_PIXEL, Fate, is_overwritten
from mpfast.jungfrau.ring import PacketRing

RING = 1 << FRAME_BITS
# The frame, module and mask of each that closes, in order; and the packets dropped.
RIGHT = {
    "ascending": ([(1, 0, 0xFF), (2, 0, 0xFF)], {}),
    "centre_out": ([(7, 0, 0xFF), (8, 0, 0xFF)], {}),
    "shuffled": ({(2**32 - 1, 0, 0xFF), (2**32, 0, 0xFF)}, {}),
    "interleaved": ({(n + 1, n, 0xFF) for n in (0, 2, 5, 7)}, {}),
    "lost": ([(2, 0, 0xFF), (1, 0, 0xFE), (3, 0, 0x7F), (4, 0, 0x25)], {}),
    "repeated": ([(1, 0, 0xFF)], {Fate.REPEATED: 2, Fate.LATE: 1}),
    "late": ([(21, 0, 0xFF), (20, 0, 0xFE), (22, 0, 0x7F), (22, 0, 0x80)], {Fate.LATE: 2}),
    "short_acquisitions": ([(1, 0, 0xFF), (2, 0, 0xFF)] * 2 + [(2, 0, 0xFF), (1, 0, 0xFC)], {Fate.LATE: 2}),
    "truncated": ([(1, 0, 0xFE)], {Fate.WRONG_LENGTH: 11}),
    "foreign": ([(1, 2, 0xFF)], {Fate.WRONG_LENGTH: 4, Fate.FOREIGN: 4, Fate.MISADDRESSED: 6}),
    "renumbered": (
        [(f, 0, 0x11 << n % 4) for n, f in enumerate((100, 101, 103, 103 + RING, 2**40 + 135, 2**64 - 1, 0, 10, 1))]
        + [(1, 0, 0xFF)],
        {},
    ),
    "wrapping": ([(0, 0, 0xFF)] + [(n, 1, 1 << (n + n // RING) % 8) for n in range(RING + 3)], {}),
}


def closed_frames(traffic):
    """Checks each one's pixels, and that every packet is accounted for."""
    outcome, frames = traffic.outcome(), []
    for record, pixels in outcome.modules:
        (descriptor,) = np.frombuffer(record, DESCRIPTOR)
        frame, module, mask = int(descriptor["frame"]), int(descriptor["module"]), int(descriptor["mask"][0])
        right = traffic.pixels(frame, module)
        right[[not mask >> row // 2 & 1 for row in range(16)]] = 0xFFFF
        assert pixels == right.tobytes()
        assert (descriptor["bunch_id"], descriptor["daq_info"] >> 8 & 15) == (2**64 - 1 - frame, frame % 16)
        frames.append((frame, module, mask))
    assert sum(outcome.counts) == traffic.sent
    assert outcome.counts[Fate.USED] == sum(mask.bit_count() for *_, mask in frames)
    return frames, {fate: outcome.counts[fate] for fate in list(Fate)[1:] if outcome.counts[fate]}


@pytest.mark.parametrize("name", RIGHT)
def test_what_closes_and_what_is_dropped(name):
    frames, dropped = closed_frames(CASES[name](SMALL))
    assert (type(RIGHT[name][0])(frames), dropped) == RIGHT[name]


def test_any_traffic_is_accounted_for():
    causes = {cause for seed in range(30) for cause in closed_frames(chaotic(SMALL, seed))[1]}
    assert causes == {Fate.WRONG_LENGTH, Fate.LATE, Fate.REPEATED}


def test_a_packet_is_laid_out_as_the_detector_sends_it():
    pixels = Traffic(JUNGFRAU_MODULE).pixels(0)
    packets, sockets = JUNGFRAU_MODULE.cut(pixels, 2**40, module=3, interfaces=2, bunch_id=77, daq_info=0x501)
    header = struct.pack("<QIIQQHHHHIHBB", 2**40, 0, 1, 77, 0, 0, 0, 0, 0, 0x501, 0, 3, 2)
    assert packets[65].tobytes() == header + pixels[260:264].tobytes()
    assert sockets.tolist() == [6] * 64 + [7] * 64
    assert MISSING_PIXEL in ERROR_CODES


def test_a_frame_overwritten_within_a_batch_has_no_pixels():
    ring, traffic = PacketRing(1, frames=4), Traffic(JUNGFRAU_MODULE)
    packets = np.concatenate([JUNGFRAU_MODULE.cut(traffic.pixels(n), n)[0] for n in range(6)])[:-127]
    closed = ring.add(packets, np.full(len(packets), 8240), np.zeros(len(packets), int))
    assert [ring.pixels(descriptor) is None for descriptor in closed] == [True, True, False, False, False]
    np.testing.assert_array_equal(ring.pixels(closed[2]), traffic.pixels(2))


def test_overwriting_is_seen_when_the_count_wraps():
    descriptor = np.zeros(1, DESCRIPTOR)[0]
    descriptor["serial"] = 2**32 - 2
    assert [is_overwritten(descriptor, opened, 32) for opened in (2**32 - 1, 30, 31)] == [False, False, True]


@pytest.mark.parametrize("arguments", [(0,), (1, 3), (1, 1, 2), (1, 1, 24)])
def test_an_impossible_ring_is_refused(arguments):
    with pytest.raises(InputError, match="a ring needs"):
        PacketRing(*arguments)
