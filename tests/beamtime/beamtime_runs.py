"""Small runs with a geometry, and their result folders."""

import csv
import json

import h5py
import numpy as np

from mpfast.commands.main import main

SIDE, DISTANCE, WAVELENGTH, PIXEL = 256, 300, 1.2, 1e-4
BEAM = np.array([120.5, 131.5])
DATA = "/entry_1/data_1/data"
RADII = np.hypot(*(np.indices((SIDE, SIDE)) - BEAM[:, None, None]))


def geometry(path, distance=DISTANCE, wavelength=f"wavelength = {WAVELENGTH} A"):
    path.write_text(
        f"{wavelength}\nclen = {distance * PIXEL}\nres = {1 / PIXEL}\nadu_per_photon = 1\ndata = {DATA}\n"
        f"dim0 = %\ndim1 = ss\ndim2 = fs\np/min_fs = 0\np/max_fs = {SIDE - 1}\np/min_ss = 0\np/max_ss = {SIDE - 1}\n"
        f"p/fs = x\np/ss = y\np/corner_x = {-BEAM[1] - 0.5}\np/corner_y = {-BEAM[0] - 0.5}\n"
    )
    return path


def radius_of(spacing, wavelength=WAVELENGTH):
    return DISTANCE * np.tan(2 * np.arcsin(wavelength / 2 / np.asarray(spacing)))


def on_rings(rng, spacings):
    turns = (np.arange(len(spacings)) + rng.random(len(spacings)) / 2) * 2 * np.pi / len(spacings)
    return BEAM + radius_of(spacings)[:, None] * np.column_stack([np.sin(turns), np.cos(turns)])


def protein(rng, count=30, reach=118):
    """Spots that lie evenly, and apart."""
    cells = np.argwhere((RADII[::8, ::8] < reach - 4) & (RADII[::8, ::8] > 20)) * 8
    return rng.permutation(cells)[:count] + rng.uniform(-1.5, 1.5, (count, 2))


def expose(rng, places=(), photons=400, level=3.0, sigma=0.8):
    mean, steps = np.zeros((SIDE, SIDE)) + level, np.arange(SIDE)
    for (row, column), light in zip(places, np.broadcast_to(photons, len(places)), strict=True):
        down, across = (np.exp(-0.5 * ((steps - at) / sigma) ** 2) for at in (row, column))
        mean += light / (down.sum() * across.sum() + 1e-9) * np.outer(down, across)
    return rng.poisson(mean).astype(np.uint16)


def write_run(path, frames, values=(), **storage):
    with h5py.File(path, "w") as file:
        file.create_dataset(DATA, data=frames, **storage)
        file.update(values)
    return path


def mixed_frames(count=40, hits=range(0, 40, 4), seed=0):
    rng = np.random.default_rng(seed)
    return np.array([expose(rng, protein(rng) if number in hits else ()) for number in range(count)])


def command(*words):
    return main([*map(str, words), "--quiet"])


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def rows_of(folder):
    with (folder / "frames.csv").open() as file:
        return list(csv.DictReader(file))
