"""Small frames, the messages that carry them, and what a result folder says of them."""

import csv
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import h5py
import numpy as np

from mpfast.commands.main import main
from mpfast.jungfrau.packets import JUNGFRAU_MODULE
from mpfast.live.replay import compressed, serving
from mpfast.live.sources.messages import encode
from mpfast.pipeline.stream_judge import LEARNING_FRAMES
from mpfast.readers import InputOptions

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


def listed_frames(folder):
    """The pixels in all the files that `saved.lst` names, by row of frames.csv."""
    names = (folder / "saved.lst").read_text().splitlines() if (folder / "saved.lst").exists() else ()
    return {number: pixels for name in names for number, pixels in saved(folder, name).items()}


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


def real_raw_frames(real_data, folder):
    """Writes the results of six JUNGFRAU frames on the CPU. Returns a stream that ends with them, and its options."""
    source = real_data / "jungfrau"
    real = np.array([np.fromfile(source / f"mod5_raw{n}.bin", "<u2").reshape(512, 1024) for n in "556677"])
    np.save(path := folder.with_suffix(".npy"), real)
    pedestals = [source / f"mod5_pedeG{stage}.bin" for stage in range(3)]
    words = [*(f"--pedestal={path}" for path in pedestals), "--photon-energy=12400", "--backend=cpu"]
    assert main(["find", str(path), "-o", str(folder), *words]) == 0
    learning = real[np.arange(LEARNING_FRAMES) * 6 // LEARNING_FRAMES]  # so that both calibrate on these six
    return [*learning, *real], InputOptions(pedestal=pedestals, photon_energy=12400)


def assert_last_peaks_equal(live, found):
    with h5py.File(live / "peaks.h5") as ours, h5py.File(found / "peaks.h5") as theirs:
        right = theirs["entry_1/result_1"]
        assert right["nPeaks"][:].min() > 30
        for name in "nPeaks", "peakXPosRaw", "peakYPosRaw", "peakTotalIntensity":
            np.testing.assert_array_equal(ours["entry_1/result_1"][name][-len(right[name]) :], right[name])


def cut(frame, number, interfaces=1, **header):
    """Each packet, with its socket."""
    modules = enumerate(frame.reshape(-1, *JUNGFRAU_MODULE.shape))
    cuts = (JUNGFRAU_MODULE.cut(pixels, number, module, interfaces, **header) for module, pixels in modules)
    return [(packet.tobytes(), own) for each in cuts for packet, own in zip(*each, strict=True)]


def send_patiently(sent, receiver, stop):
    """Sends no faster than the packets are taken, so that the smallest buffer loses none."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for count, (payload, own) in enumerate(sent):
            while not count % 8 and sum(receiver.fates().values()) < count and not stop.is_set():
                time.sleep(1e-4)
            sender.sendto(payload, ("127.0.0.1", receiver.ports[own]))
    stop.set()


# A short run that many tests share. Its first hit comes while the detector is still being learned.
HITS = [35, 40, 47, 58]
FRAMES = make_frames(60, [3, *HITS])
