"""Small frames, the messages that carry them, and what a result folder says of them."""

import csv
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress

import h5py
import numpy as np

from mpfast.live.messages import encode
from mpfast.live.replay import compressed, serving

SHAPE = (96, 128)


def make_frames(count, hits=(), seed=0, dtype=np.uint16):
    rng = np.random.default_rng(seed)
    photons = np.full((count, *SHAPE), 5.0)
    for index in hits:
        for row, column in rng.permutation(np.argwhere(np.ones((5, 7))))[:25] * 16 + rng.integers(12, 20, (25, 2)):
            photons[index, row - 1 : row + 2, column - 1 : column + 2] += 25 * np.outer([1, 2.5, 1], [1, 2.5, 1])
    return rng.poisson(photons).astype(dtype)


def start(series, images, **more):
    return encode("start", series, number_of_images=images, **more)


def image(series, number, pixels):
    return encode("image", series, image_id=number, data={"one": compressed(pixels)})


def end(series):
    return encode("end", series)


def whole_series(series, frames, **more):
    return [start(series, len(frames), **more), *(image(series, *each) for each in enumerate(frames)), end(series)]


@contextmanager
def sender(messages):
    """Serves the messages on a free loopback port."""
    multipart = (message if isinstance(message, list) else [message] for message in messages)
    with serving("tcp://127.0.0.1:*") as (push, address):
        push.sndtimeo = 120_000
        thread = threading.Thread(target=lambda: [push.send_multipart(parts) for parts in multipart])
        thread.start()
        try:
            yield address
        finally:
            thread.join()


def rows(folder):
    with (folder / "frames.csv").open() as file:
        return list(csv.DictReader(file))


def hit_numbers(folder):
    return [number for number, row in enumerate(rows(folder)) if row["decision"] == "hit"]


def saved(folder, name="hits.cxi", dataset="data"):
    """The pixels by row of frames.csv."""
    with h5py.File(folder / name) as file:
        return dict(zip(file["entry_1/origin_1/frame"][:].tolist(), file["entry_1/data_1"][dataset][:], strict=True))


def assert_kept_frames_saved(folder, frames):
    stack = saved(folder)
    assert {number for number, row in enumerate(rows(folder)) if row["decision"] != "miss"} <= set(stack)
    for number, pixels in stack.items():
        np.testing.assert_array_equal(pixels, frames[number])


def free_ports(count):
    """The first of so many UDP ports in a row."""
    while True:
        with ExitStack() as held, suppress(OSError, OverflowError):
            sockets = [held.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM)) for _ in range(count)]
            sockets[0].bind(("127.0.0.1", 0))
            for place, own in enumerate(sockets[1:], first := sockets[0].getsockname()[1] + 1):
                own.bind(("127.0.0.1", place))
            return first - 1
