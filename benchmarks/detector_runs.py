"""Writes short runs in the forms that real detectors store them. A tenth of the frames are hits."""

import bz2
import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import hdf5plugin
import numpy as np

from mpfast.jungfrau.packets import DETECTOR_TYPE
from mpfast.readers.jungfrau.sls_receiver import HEADER

HIT_STEP, SPOTS, HOT_SHARE = 10, 150, 1e-4
KEV = 12.4
FRAMES = 125
AGIPD, JUNGFRAU = (16, 512, 128), (2048, 1024)
JUNGFRAU_GAINS = 41, -1.439  # ADU a keV, in the first two gain stages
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
        file["data"] = [photons.astype(np.uint16) for photons in photon_frames((1024, 1024), 3, FRAMES, seed)]
    return DetectorRun([folder / "plain.h5"], FRAMES, 31)


def write_pattern(folder: Path, seed: int) -> DetectorRun:
    """Signed integers of 16 bits over a fixed pattern, as from a CSPAD, which need a background."""
    rng, shape = np.random.default_rng(seed), (1024, 1024)
    pattern = rng.normal(0, 60, shape)
    with h5py.File(folder / "pattern.h5", "w") as file:
        frames = (27 * photons + rng.normal(pattern, 4) for photons in photon_frames(shape, 1, FRAMES, seed))
        file["data"] = [frame.astype(np.int16) for frame in frames]
    return DetectorRun([folder / "pattern.h5"], FRAMES, 15, 27)


def agipd_frames(seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields sixteen modules of float32 in keV, and their mask of 32 bits. Each memory cell has its own mask."""
    rng = np.random.default_rng(seed)
    masks = (rng.random((MEMORY_CELLS, *AGIPD)) < 0.002) | (rng.random(AGIPD) < 0.01)
    for number, photons in enumerate(photon_frames((1024, 1024), 0.5, FRAMES, seed)):
        modules = photons.reshape(2, 512, 8, 128).swapaxes(1, 2).reshape(AGIPD)
        pixels = KEV * modules + rng.normal(0, 1.3, AGIPD)
        yield pixels.astype(np.float32), 16 * masks[number % MEMORY_CELLS].astype(np.uint32)


def write_agipd(folder: Path, seed: int, mask_type: type = np.uint16) -> DetectorRun:
    """One CXI file, uncompressed. Cheetah's masks have 16 bits, of which only some mark a fault."""
    with h5py.File(folder / "agipd.cxi", "w") as file:
        data, mask = (
            file.create_dataset(f"/entry_1/data_1/{name}", (FRAMES, *AGIPD), dtype, chunks=(1, *AGIPD))
            for name, dtype in (("data", np.float32), ("mask", mask_type))
        )
        for number, frame in enumerate(agipd_frames(seed)):
            data[number], mask[number] = frame
    return DetectorRun([folder / "agipd.cxi"], FRAMES, 15, KEV)


def write_agipd_with_geometry(folder: Path, seed: int) -> DetectorRun:
    """The same file, with a geometry that places its modules and names its mask."""
    text = "photon_energy = 12400\nclen = 0.12\nres = 5000\nadu_per_eV = 0.001\ndata = /entry_1/data_1/data\n"
    text += "mask = /entry_1/data_1/mask\nmask_good = 0x0\nmask_bad = 0xffff\n" + agipd_panels()
    (folder / "agipd.geom").write_text(text)
    return write_agipd(folder, seed, np.uint32)._replace(options=("--geom", folder / "agipd.geom"))


def agipd_panels() -> str:
    """Returns the lines of a CrystFEL geometry that put the modules side by side, in two rows."""
    text, (modules, rows, columns) = "dim0 = %\ndim2 = ss\ndim3 = fs\n", AGIPD
    for module in range(modules):
        fields = {"dim1": module, "min_fs": 0, "max_fs": columns - 1, "min_ss": 0, "max_ss": rows - 1, "fs": "x"}
        fields |= {"ss": "y", "corner_x": module % 8 * columns - rows, "corner_y": (module // 8 - 1) * rows}
        text += "".join(f"p{module}/{name} = {value}\n" for name, value in fields.items())
    return text


def write_xfel_folder(folder: Path, seed: int) -> DetectorRun:
    """European XFEL's calibrated run: a file for each module, with plain pixels and deflated masks."""
    from extra_data.tests.mockdata import write_file
    from extra_data.tests.mockdata.detectors import AGIPDModule

    (run := folder / "r0001").mkdir(exist_ok=True)
    pixels, masks = map(np.array, zip(*agipd_frames(seed), strict=True))
    for module in range(len(pixels[0])):
        device = AGIPDModule(f"SPB_DET_AGIPD1M-1/DET/{module}CH0", frames_per_train=MEMORY_CELLS, raw=False)
        path = run / f"CORR-R0001-AGIPD{module:02}-S00000.h5"
        write_file(path, [device], FRAMES // MEMORY_CELLS, chunksize=1, format_version="1.0")
        with h5py.File(path, "r+") as file:
            image, chunks = file[f"INSTRUMENT/{device.device_id}:{device.channel_name}/image"], (1, *AGIPD[1:])
            del image["data"], image["mask"]
            image.create_dataset("data", data=pixels[:, module], chunks=chunks)
            image.create_dataset("mask", data=masks[:, module], chunks=chunks, compression=1, shuffle=True)
            image["pulseId"][:] = image["cellId"][:] = np.arange(FRAMES) % MEMORY_CELLS
    return DetectorRun([run], FRAMES, 3, KEV)


def write_virtual_cxi(folder: Path, seed: int) -> DetectorRun:
    """The same run, through the virtual CXI file that EXtra-data makes of it."""
    from extra_data import RunDirectory
    from extra_data.components import AGIPD1M

    run = write_xfel_folder(folder, seed)
    AGIPD1M(RunDirectory(run.files[0])).write_virtual_cxi(folder / "virtual.cxi")
    return run._replace(files=[folder / "virtual.cxi"])


def jungfrau_frames(folder: Path, seed: int) -> Iterator[np.ndarray]:
    """Writes the pedestals of four modules into the folder, and yields their raw frames."""
    rng = np.random.default_rng(seed)
    pedestals = np.array([rng.normal(mean, 200, JUNGFRAU) for mean in (2400, 14300, 14800)], np.float32)
    with h5py.File(folder / "pedestal.h5", "w") as file:
        file["gains"] = pedestals
    for photons in photon_frames(JUNGFRAU, 0.5, FRAMES, seed):
        first_stage = rng.normal(pedestals[0], 12) + JUNGFRAU_GAINS[0] * KEV * photons
        second_stage = 0x4000 + (pedestals[1] + JUNGFRAU_GAINS[1] * KEV * photons).clip(1, 0x3FFE)
        yield np.where(photons < 25, first_stage, second_stage).astype(np.uint16)


def raw_run(file: Path) -> DetectorRun:
    options = "--pedestal", file.with_name("pedestal.h5"), "--photon-energy", 1000 * KEV
    return DetectorRun([file], FRAMES, 11, 1.0, options)


def write_jungfrau(folder: Path, seed: int) -> DetectorRun:
    """SwissFEL's layout, uncompressed."""
    with h5py.File(folder / "jungfrau.h5", "w") as file:
        data = file.create_dataset("/data/JF01T04V01/data", (FRAMES, *JUNGFRAU), np.uint16, chunks=(1, *JUNGFRAU))
        for number, frame in enumerate(jungfrau_frames(folder, seed)):
            data[number] = frame
    return raw_run(folder / "jungfrau.h5")


def write_sls_receiver(folder: Path, seed: int) -> DetectorRun:
    """slsReceiver's binary files, one for each module."""
    header = np.zeros((), HEADER)
    header["detector_type"], header["packets"][:16], header["daq_info"] = DETECTOR_TYPE, 0xFF, 0xF00
    for number, frame in enumerate(jungfrau_frames(folder, seed)):
        header["frame_number"] = number + 1
        for port, module in enumerate(np.split(frame, 4)):
            with (folder / f"run_d{port}_f0_0.raw").open("ab" if number else "wb") as file:
                file.write(header.tobytes() + module.tobytes())
    stated = {"Detector Type": "Jungfrau", "Geometry": {"x": 1, "y": 4}, "Pixels": {"x": 1024, "y": 512}}
    (folder / "run_master_0.json").write_text(json.dumps(stated))
    return raw_run(folder / "run_master_0.json")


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
    "agipd32": ("AGIPD, with masks of 32 bits in place of 16", partial(write_agipd, mask_type=np.uint32)),
    "geometry": ("The same, with `--geom`", write_agipd_with_geometry),
    "xfel": ("AGIPD in a European XFEL run folder", write_xfel_folder),
    "virtual": ("The same, as a virtual CXI file", write_virtual_cxi),
    "sls": ("Raw JUNGFRAU in slsReceiver's files", write_sls_receiver),
    "pattern": ("int16 of 1024 x 1024 that needs a background", write_pattern),
}
