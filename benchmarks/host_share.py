"""The host's time for a raw JUNGFRAU miss that a card has scanned, beside the `cpu` backend's whole time for it.

The card is a stand-in that hands back the CPU's earlier scans, so the driver's own work is not counted.
Frames on a card get no radial profile, so neither side makes one.
"""

import argparse
import time

import numpy as np
from markdown_table import print_markdown

from mpfast.backends.arithmetic import MODULE_COLUMNS, MODULE_ROWS
from mpfast.backends.cpu.backend import CpuBackend
from mpfast.backends.interface import Conversion, RemotePixels
from mpfast.detector import Detector
from mpfast.frame import Frame
from mpfast.pipeline.blocks import BLOCK_FRAMES
from mpfast.pipeline.judge import judge_block
from mpfast.pipeline.settings import Settings

ADU_PER_PHOTON = 12.4 * np.array([41, -1.439, -0.1145])[:, None, None]
DISTINCT = 50  # modules, which is more than the caches hold


class OnCard(RemotePixels):
    may_be_overwritten = False

    def __init__(self, pixels, key):
        self.pixels, self.shape, self.key = pixels, pixels.shape, key

    def __getitem__(self, rows):
        return OnCard(self.pixels[rows], self.key)

    def copy_to_host(self):
        return self.pixels


class Card(CpuBackend):
    def __init__(self):
        super().__init__()
        self.batch_size, self.scans = 16, {}

    def scan(self, frames, search):
        keys = [(frame.stored.key, frame.conversion, search.threshold) for frame in frames]
        for key, frame in zip(keys, frames, strict=True):
            if key not in self.scans:
                (self.scans[key],) = super().scan([frame], search)
        return [self.scans[key] for key in keys]


class Blanks:
    """A ring of solvent scatter, with `photons` a pixel at its brightest."""

    def __init__(self, modules, photons):
        rng, shape = np.random.default_rng(0), (modules * MODULE_ROWS, MODULE_COLUMNS)
        pedestals = np.array([rng.normal(mean, 200, shape) for mean in (2400, 14300, 14800)])
        radius = np.hypot(*(np.indices(shape).T - np.divide(shape, 2)).T) / np.hypot(*shape)
        scatter = photons * (0.2 + 0.8 * np.exp(-0.5 * ((radius - 0.3) / 0.07) ** 2))
        self.frames = []
        for _ in range(DISTINCT // modules):
            adu = rng.poisson(scatter * rng.uniform(0.8, 1.2)) * ADU_PER_PHOTON[0] + rng.normal(pedestals[0], 12)
            self.frames.append(adu.clip(1, 0x3FFE).astype(np.uint16))
        self.detector, self.conversion = Detector.plain(shape, gain=1.0), Conversion.of(pedestals, ADU_PER_PHOTON)

    def read(self, index):
        index %= len(self.frames)
        return Frame(OnCard(self.frames[index], index), self.detector, conversion=self.conversion)


def microseconds(run, backend):
    started = time.process_time()
    results = judge_block(run, range(BLOCK_FRAMES), Settings(), backend).frames
    assert all(result.decision == "miss" for result in results)
    return (time.process_time() - started) / BLOCK_FRAMES * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds, rows = parser.parse_args().rounds, []
    for modules, photons in (1, 0.3), (1, 5), (5, 0.3), (5, 5):
        run, backends = Blanks(modules, photons), (CpuBackend(), Card())
        cpu, host = np.min([[microseconds(run, backend) for backend in backends] for _ in range(rounds + 1)], axis=0)
        rows.append((str(modules), str(photons), f"{cpu:.0f}", f"{host:.0f}", f"{host / cpu:.0%}"))
    print_markdown("CPU microseconds a miss", ("Modules", "Photons a pixel", "cpu", "Host", "Share"), rows)


if __name__ == "__main__":
    main()
