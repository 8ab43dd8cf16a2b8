"""Times the search of frames in host memory, from packing to key points, on the card and on the CPU."""

import argparse
import sys
import time

import numpy as np

from mpfast.backends import open_backend
from mpfast.backends.interface import Conditioning, Exposure, Search
from mpfast.backends.verify import compare_scans
from mpfast.commands.device_options import add_device_options, device_options
from mpfast.errors import DeviceError, InputError


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024, help="width and height (default: %(default)s)")
    parser.add_argument("--batches", type=int, default=20, help="after one to warm up (default: %(default)s)")
    parser.add_argument("--rule", default="adaptive", choices=("adaptive", "paper"))
    parser.add_argument("--threads", type=int, default=1, help="that pack, and that search on the CPU")
    add_device_options(parser, cross_check=False)
    parser.set_defaults(backend="fpga")
    args = parser.parse_args()
    if not 1 <= args.size <= 8192 or args.batches < 1:
        parser.error("--size is from 1 to 8192, and --batches at least 1")

    try:
        card = open_backend(args.backend, args.threads, device_options(args))
        rng, shape = np.random.default_rng(0), (args.size, args.size)
        pixels = (rng.poisson(20, shape) + 200 * (rng.random(shape) < 2e-4) for _ in range(card.batch_size))
        frames = [Exposure(frame.astype(np.uint16)) for frame in pixels]
        search = Search(args.rule, 50, 700, np.full(shape, 20, np.uint16), Conditioning(valid_range=(0, 65534)))
        results = []
        for backend in card, open_backend("cpu", args.threads):
            backend.scan(frames, search)
            started = time.perf_counter()
            for _ in range(args.batches):
                scans = backend.scan(frames, search)
            rate = args.batches * len(frames) / (time.perf_counter() - started)
            print(f"{backend.name}: {rate:,.1f} frames/s, {rate * args.size**2 / 1e9:.3g} Gpixel/s")
            results.append(scans)
    except (InputError, DeviceError) as error:
        parser.exit(2 if isinstance(error, InputError) else 1, f"{parser.prog}: error: {error}\n")

    if "cycles" in (counters := card.counters()):
        print(f"simulated: {counters['pixels'] / counters['cycles']:.1f} pixels a clock on each compute unit")
    difference = next(filter(None, map(compare_scans, *results, frames)), None)
    print(f"DIFFERENT from the CPU: {difference}" if difference else "The key points equal the CPU's.")
    return int(difference is not None)


if __name__ == "__main__":
    sys.exit(main())
