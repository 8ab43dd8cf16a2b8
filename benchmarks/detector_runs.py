"""Writes short runs in the forms that real detectors store them. A tenth of the frames are hits."""

import bz2
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import h5py
import hdf5plugin
import numpy as np

HIT_STEP, SPOTS, HOT_SHARE = 10, 150, 1e-4
KEV = 12.4
JUNGFRAU_GAIN = 41  # ADU a keV, in the first gain stage
MEMORY_CELLS = 25
SPOT = np.outer(*2 * [np.exp(-0.5 * (np.arange(-2, 3) / 0.8) ** 2)])


class DetectorRun(NamedTuple):
    files: list[Path]
    frames: int  # in all of the files
    repeats: int  # of the files, for a few seconds of work
    gain: float = 1.0  # units a photon, for peakfinder8
    options: tuple[object, ...] = ()


def photon_frames(shape: tuple[int, int], photons: float, count: int, seed: int) -> Iterator[np.ndarray]:
    """Yields frames of a solvent ring with so many `photons` a pixel, with hot pixels and the hits' spots."""
    rng = np.random.default_rng(seed)
    radius = np.hypot(*(axis - axis.size / 2 for axis in np.ogrid[: shape[0], : shape[1]])) / np.hypot(*shape)
    scatter = photons * (0.2 + 0.8 * np.exp(-0.5 * ((radius - 0.25) / 0.06) ** 2))
    hot = rng.integers(0, scatter.size, round(HOT_SHARE * scatter.size))
    for number in range(count):
        mean = scatter * rng.uniform(0.8, 1.2)
        mean.flat[hot] = 200
        for row, column in rng.integers(0, np.subtract(shape, len(SPOT)), (0 if number % HIT_STEP else SPOTS, 2)):
            mean[row : row + len(SPOT), column : column + len(SPOT)] += rng.lognormal(3, 0.7) * SPOT
        yield rng.poisson(mean)


def write_plain(folder: Path, seed: int) -> DetectorRun:
    """Counts of 16 bits in one panel, uncompressed."""
    with h5py.File(folder / "plain.h5", "w") as file:
        file["data"] = [photons.astype(np.uint16) for photons in photon_frames((1024, 1024), 3, 125, seed)]
    return DetectorRun([folder / "plain.h5"], 125, 31)


def write_agipd(folder: Path, seed: int) -> DetectorRun:
    """Sixteen modules of float32 in keV, uncompressed. Each memory cell has its own mask, of 32 bits."""
    shape, count, rng = (16, 512, 128), 125, np.random.default_rng(seed)
    masks = (rng.random((MEMORY_CELLS, *shape)) < 0.002) | (rng.random(shape) < 0.01)
    with h5py.File(folder / "agipd.cxi", "w") as file:
        data, mask = (
            file.create_dataset(f"/entry_1/data_1/{name}", (count, *shape), dtype, chunks=(1, *shape))
            for name, dtype in (("data", np.float32), ("mask", np.uint32))
        )
        for number, photons in enumerate(photon_frames((1024, 1024), 0.5, count, seed)):
            modules = photons.reshape(2, 512, 8, 128).swapaxes(1, 2).reshape(shape)
            data[number] = KEV * modules + rng.normal(0, 1.3, shape)
            mask[number] = 16 * masks[number % MEMORY_CELLS]
    return DetectorRun([folder / "agipd.cxi"], count, 15, KEV)


def write_jungfrau(folder: Path, seed: int) -> DetectorRun:
    """Four raw modules in SwissFEL's layout, uncompressed, with their pedestals."""
    shape, count, rng = (2048, 1024), 125, np.random.default_rng(seed)
    pedestals = np.array([rng.normal(mean, 200, shape) for mean in (2400, 14300, 14800)], np.float32)
    with h5py.File(folder / "pedestal.h5", "w") as file:
        file["gains"] = pedestals
    with h5py.File(folder / "jungfrau.h5", "w") as file:
        data = file.create_dataset("/data/JF01T04V01/data", (count, *shape), np.uint16, chunks=(1, *shape))
        for number, photons in enumerate(photon_frames(shape, 0.5, count, seed)):
            first_stage = rng.normal(pedestals[0], 12) + JUNGFRAU_GAIN * KEV * photons
            second_stage = 0x4000 + (pedestals[1] - 1.439 * KEV * photons).clip(1, 0x3FFE)
            data[number] = np.where(photons < 25, first_stage, second_stage)
    options = "--pedestal", folder / "pedestal.h5", "--photon-energy", 1000 * KEV
    return DetectorRun([folder / "jungfrau.h5"], count, 11, 1.0, options)


def write_eiger(folder: Path, seed: int) -> DetectorRun:
    """Sparse counts of 16 bits in bitshuffle-LZ4, with flagged gaps between the modules."""
    shape, count = (4362, 4148), 25
    gaps = (np.arange(shape[0])[:, None] % 550 >= 512) | (np.arange(shape[1]) % 1040 >= 1028)
    with h5py.File(folder / "eiger.h5", "w") as file:
        layout = {"chunks": (1, *shape), **hdf5plugin.Bitshuffle()}
        data = file.create_dataset("/entry/data/data", (count, *shape), np.uint16, **layout)
        for number, photons in enumerate(photon_frames(shape, 0.1, count, seed)):
            data[number] = np.where(gaps, 0xFFFF, photons).astype(np.uint16)
    return DetectorRun([folder / "eiger.h5"], count, 8)


def write_pilatus(folder: Path, seed: int) -> DetectorRun:
    """The five real thaumatin stills of the test data, as plain CBF files. Three are hits and two are blanks."""
    *hits, first_blank, second_blank = sorted(Path(os.environ["MPFAST_TEST_DATA"]).glob("real/frames/thau_*"))
    stills = {path: bz2.decompress(path.read_bytes()) for path in (*hits, first_blank, second_blank)}
    files = [folder / f"pilatus_{number:03}.cbf" for number in range(50)]
    for number, file in enumerate(files):
        blank, hit = (first_blank, second_blank)[number % 2], hits[(seed + number // HIT_STEP) % len(hits)]
        file.write_bytes(stills[blank if number % HIT_STEP else hit])
    return DetectorRun(files, len(files), 4)


WRITERS: dict[str, tuple[str, Callable[[Path, int], DetectorRun]]] = {
    "plain": ("Plain uint16 of 1024 x 1024", write_plain),
    "agipd": ("AGIPD float32, with a mask for each frame", write_agipd),
    "jungfrau": ("Raw JUNGFRAU, four modules", write_jungfrau),
    "eiger": ("EIGER 16M in bitshuffle-LZ4", write_eiger),
    "pilatus": ("Pilatus 6M stills in CBF", write_pilatus),
}
