import contextlib
import io
import struct
from collections import Counter

import cbor2
import h5py
import hdf5plugin
import numpy as np
import pytest
from cbor2 import CBORTag
from streams import end, image, make_frames, start

from mpfast.live.arrivals import Arrival
from mpfast.live.packed import Packed
from mpfast.live.replay import compressed
from mpfast.live.sources.dectris import DectrisStream
from mpfast.live.sources.messages import End, ImageMessage, parse

PIXELS = make_frames(1)[0, :21, :37].copy()


def filtered(pixels, plugin):
    with h5py.File(io.BytesIO(), "w") as file:
        dataset = file.create_dataset("frame", data=pixels, chunks=pixels.shape, **plugin)
        file.flush()
        return dataset.id.read_direct_chunk((0, 0))[1]


def by_hand(content, shape=PIXELS.shape, tag=69):
    array = CBORTag(40, [shape, CBORTag(tag, content)])
    fields = {"type": "image", "data": {"threshold_1": array}, "image_id": 3, "series_id": 7, "series_unique_id": "x"}
    return cbor2.dumps(CBORTag(55799, fields | {"series_date": CBORTag(0, "2024-01-01T00:00:00.123456789Z")}))


def lz4_message():
    return by_hand(CBORTag(56500, ["lz4", 0, filtered(PIXELS, hdf5plugin.LZ4(nbytes=512))]))


@pytest.mark.parametrize(("tag", "dtype"), [(64, "u1"), (69, "<u2"), (70, "<u4")])
@pytest.mark.parametrize("codec", ["", "bslz4", "lz4"])
def test_each_depth_and_compression(tag, dtype, codec):
    pixels = PIXELS.astype(dtype)
    content = {
        "": pixels.tobytes(),
        "bslz4": CBORTag(56500, ["bslz4", pixels.itemsize, filtered(pixels, hdf5plugin.Bitshuffle())]),
        "lz4": CBORTag(56500, ["lz4", 0, filtered(pixels, hdf5plugin.LZ4(nbytes=512))]),
    }[codec]
    message = parse(by_hand(content, tag=tag))
    assert (message.series, message.image_id) == ((7, "x"), 3)
    np.testing.assert_array_equal(message.channels["threshold_1"].unpack(), pixels, strict=True)


def test_a_start_message_gives_the_setup():
    about = {"beam_center_x": 3.0, "beam_center_y": 4.5, "incident_wavelength": 2.0, "pixel_size_x": 75e-6}
    setup = parse(start(1, 5, detector_translation=[0.0, 0.0, 0.25], **about)).setup
    assert (setup.beam, setup.distance, setup.wavelength, setup.pixel_size) == ((4.5, 3), 0.25, 2e-10, 75e-6)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not CBOR"),
        (b"\x81" * 5000, "not CBOR"),
        (b"\x9b" + b"\x7f" * 8, "not CBOR"),
        (b"\x5b" + b"\x7f" * 8, "not CBOR"),
        (cbor2.dumps([[]] * 200_000), "fields"),
        (by_hand(b"short"), "do not fit"),
        (by_hand(CBORTag(56500, ["bslz4", 2, struct.pack(">QI", 1 << 40, 8192)])), "do not fit"),
        (by_hand(CBORTag(56500, ["lz4", 0, struct.pack(">QI", 60000 * 16000, 8192)]), (60000, 8000)), "limit"),
        (by_hand(CBORTag(56500, ["zstd", 0, bytes(20)])), "unknown compression"),
    ],
    ids=range(9),
)
def test_a_bad_message_is_refused_with_its_cause(data, cause):
    with pytest.raises(ValueError, match=cause):
        parse(data)


def test_tags_in_user_data_are_not_acted_on():
    odd = [CBORTag(35, "("), CBORTag(29, 5), CBORTag(4, [10**9, 1]), CBORTag(0, "no date")]
    assert parse(cbor2.dumps({"type": "end", "series_id": 1, "user_data": odd})) == End((1, ""))


def test_fuzzed_messages_give_a_frame_or_a_value_error():
    rng, outcomes = np.random.default_rng(7), Counter()
    about = {"beam_center_x": 1.5, "detector_translation": [0, 0, 1.0], "pixel_mask": {"one": compressed(PIXELS)}}
    seeds = [start(1, 5, **about), image(1, 0, PIXELS), lz4_message(), end(1)]
    for turn in range(4000):
        data = bytearray(seeds[turn % len(seeds)])
        for _ in range(rng.integers(1, 4)):
            place = rng.integers(min(len(data), 160) if rng.random() < 0.7 else len(data))
            data[place : place + rng.choice([0, 1, 1, 1, 3])] = rng.bytes(1)
        outcome = "refused"
        with contextlib.suppress(ValueError):
            message, outcome = parse(bytes(data)), "parsed"
            for plane in message.channels.values() if isinstance(message, ImageMessage) else ():
                outcome = "damaged"
                assert plane.unpack().shape == plane.shape
                outcome = "unpacked"
        outcomes[outcome] += 1
    assert len(outcomes) == 4


def test_what_is_missing_from_series_is_counted():
    def images(series, *numbers):
        return [image(series, number, PIXELS) for number in numbers]

    messages = [*images(4, 90, 92), end(4)]  # stale, with a gap of 1
    messages += [start(5, 10), *images(5, 1, 5, 3), *images(4, 93), *images(5, 5), end(5)]  # lacks 0, 2, 4 and 6 to 9
    messages += [start(6, 3), *images(6, 0)]  # the sender dies
    messages += [start(5, 2), *images(5, 0, 1), end(5), *images(5, 2)]
    stream = DectrisStream("", series=2)
    arrivals = list(stream.decode([message] for message in messages))
    assert all(isinstance(arrival, Arrival) for arrival in arrivals)
    assert [arrival.image_id for arrival in arrivals] == [90, 92, 1, 5, 3, 93, 5, 0, 0, 1]
    assert arrivals[2].series.name != arrivals[-1].series.name
    assert stream.counts == {
        "series": 4,
        "missing_images": 4,
        "images_without_start": 3,
        "repeated_images": 1,
        "aborted_series": 2,
        "images_cut_off": 6,
    }


def test_a_frame_of_another_byte_order_keeps_its_values():
    np.testing.assert_array_equal(Packed.of(PIXELS.astype(">u2")).unpack(), PIXELS, strict=True)
