"""The Verilated network kernel behind its driver, with five modules' packets back to back at 100 Gb/s.

The host takes no simulated time. A dropped packet, a stalled input, a wrong scan or a missed target fails.
"""

import argparse
import sys

import numpy as np

from mpfast.backends.cpu.backend import CpuBackend
from mpfast.backends.interface import PHOTON_CONDITIONING, Conversion, Exposure, Search
from mpfast.backends.options import DeviceOptions
from mpfast.backends.verify import compare_scans
from mpfast.fpga.selection import open_fpga
from mpfast.jungfrau.packets import JUNGFRAU_MODULE, Fate

MODULES, PEAKS, CLOCK, TARGET_HZ = 5, 200, 300e6, 2000
SHAPE = JUNGFRAU_MODULE.shape


def packets_of(modules, frame):
    """Each module sends through two interfaces, from its middle outwards, and all take turns on the wire."""
    cuts = [JUNGFRAU_MODULE.cut(pixels, frame, module, 2) for module, pixels in enumerate(modules)]
    return [
        (int(sockets[n]), packets[n].tobytes())
        for step in range(64)
        for packets, sockets in cuts
        for n in (63 - step, 64 + step)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=12)
    count, rng = parser.parse_args().frames, np.random.default_rng(0)
    frames = (3000 + 490 * rng.poisson(1, (count, MODULES, *SHAPE))).astype(np.uint16)
    for module in frames.reshape(-1, *SHAPE):
        module[tuple(rng.integers(3, np.subtract(SHAPE, 3), (PEAKS, 2)).T)] = 16000
    pedestals, factors = (np.full((3, MODULES * SHAPE[0], SHAPE[1]), value, np.uint16) for value in (12000, 8500))
    conversions = Conversion(pedestals, factors).modules
    searches = Search("adaptive", 200, 800, np.full(pedestals.shape[1:], 512, np.uint16), PHOTON_CONDITIONING).modules

    backend = open_fpga("rtl-sim", DeviceOptions()).for_packets("adaptive")
    backend.listen(MODULES, 2)
    card, run, scanned, busy = backend.runtime, backend.mailbox.run, 0, 0
    run.simulator.send(packet for number, frame in enumerate(frames) for packet in packets_of(frame, number))
    while scanned < count * MODULES:
        run.proceed()
        started, slots = card.cycles, backend.closed()
        for slot in slots:
            exposure = Exposure(slot, None, conversions[slot.module])
            (scan,) = backend.scan([exposure], searches[slot.module])
            exposure = exposure._replace(stored=frames[slot.descriptor["frame"], slot.module])
            assert not compare_scans(scan, CpuBackend().scan([exposure], searches[slot.module])[0], exposure)
        scanned, busy = scanned + len(slots), busy + card.cycles - started
    backend.mailbox.drain()
    backend.mailbox.end()

    counts, sent, rate = backend.mailbox.state["counts"], frames.size // 4096, count * CLOCK / busy
    print(f"simulated: {counts[Fate.USED]:,} of {sent:,} packets used, and the input never stalled")
    print(f"a module's scan took {busy / scanned:,.0f} clocks: five at {rate:,.0f} Hz (target: {TARGET_HZ:,})")
    if counts[Fate.USED] != sent or rate < TARGET_HZ:
        sys.exit("missed a target")


if __name__ == "__main__":
    main()
