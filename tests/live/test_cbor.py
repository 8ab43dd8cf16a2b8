import cbor2
import pytest
from cbor2 import CBORTag

from mpfast.live.sources import cbor

LONG = bytes(range(256)) * 40


@pytest.mark.parametrize("size", [0, 23, 24, 255, 256, cbor.LONG_STRING - 1, cbor.LONG_STRING, 70_000])
def test_strings_of_any_length_come_back_in_their_places(size):
    first, second = (LONG * 8)[:size], (LONG * 8)[7 : size + 7]
    content = {"a": [first, 1.5, -300, None], second: CBORTag(64, second), "text": "é" * size, "last": 2**40}
    assert cbor.load(cbor2.dumps(content)) == content


def test_a_string_in_long_pieces_is_joined():
    pieces = b"\x5f" + cbor2.dumps(LONG) + cbor2.dumps(LONG[::-1]) + b"\xff"
    assert cbor.load(b"\x9f" + pieces + cbor2.dumps(LONG) + b"\xff") == [LONG + LONG[::-1], LONG]


def test_a_string_is_a_copy_of_the_message():
    message = bytearray(cbor2.dumps([LONG]))
    (string,) = cbor.load(memoryview(message))
    message[:] = bytes(len(message))
    assert string == LONG


@pytest.mark.parametrize("cut", [1, 2, len(LONG) // 2, len(LONG) + 2, len(LONG) + 4])
def test_a_message_that_is_cut_short_is_refused(cut):
    with pytest.raises(ValueError, match="not CBOR"):
        cbor.load(cbor2.dumps([LONG, 1])[:-cut])


def test_a_sender_cannot_refer_to_a_string_again():
    with pytest.raises(ValueError, match="invalid tag"):
        cbor.load(cbor2.dumps([LONG, *[CBORTag(cbor.SET_ASIDE, 0)] * 100]))
