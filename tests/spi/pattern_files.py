"""Pattern files made without mpfast: singles are 70 nm spheres, and others are pairs or smaller drops."""

import csv
import json

import h5py
import numpy as np

from mpfast.commands.main import main

SIDE, PIXEL, DISTANCE, WAVELENGTH = 48, 1.6e-3, 0.586, 7.75e-10
GEOMETRY = ["--wavelength", "7.75", "--distance", "586", "--pixel-size", "1600"]


def directions(side=SIDE, pixel=PIXEL):
    """With x down the rows, as Dragonfly has it."""
    x, y = (np.indices((side, side)).reshape(2, -1) - (side - 1) / 2) * pixel
    places = np.column_stack([x, y, np.full(side**2, DISTANCE)])
    return places / np.linalg.norm(places, axis=1, keepdims=True)


def gap():
    mask = np.zeros((SIDE, SIDE), np.uint8)
    mask[30:32] = 1
    return mask


def scenes(count, seed):
    rng = np.random.default_rng(seed)
    q = (directions() - (0, 0, 1)) / (WAVELENGTH * 1e9)
    single, frames = rng.random(count) < 0.5, []
    for alone in single:
        pair = not alone and rng.random() < 0.5
        phase = np.pi * np.linalg.norm(q, axis=1) * (70 if alone or pair else rng.uniform(35, 55))
        intensity = ((np.sin(phase) - phase * np.cos(phase)) / phase**3) ** 2
        if pair:
            turn = rng.uniform(0, np.pi)
            intensity *= 1 + np.cos(2 * np.pi * 70 * q[:, :2] @ (np.cos(turn), np.sin(turn)))
        frames.append(rng.poisson(np.minimum(intensity * rng.uniform(3e5, 5e5), 2000)))
    return np.reshape(frames, (count, SIDE, SIDE)).astype(np.uint16), single


def write_cxi(path, frames, mask=None, distance=DISTANCE, wavelength=WAVELENGTH, pixel=PIXEL, packing=1):
    with h5py.File(path, "w") as file:
        file.create_dataset("entry_1/data_1/data", data=frames, chunks=(1, *frames.shape[1:]), compression=packing)
        if mask is not None or frames.shape[1:] == (SIDE, SIDE):
            file["entry_1/data_1/mask"] = gap() if mask is None else mask
        lengths = {"detector_1/distance": distance, "detector_1/x_pixel_size": pixel, "source_1/wavelength": wavelength}
        file.update({f"entry_1/instrument_1/{name}": value for name, value in lengths.items() if value})
    return path


def photon_lists(frames):
    flat = frames.reshape(len(frames), -1)
    ones, multi = ([np.flatnonzero(row) for row in chosen] for chosen in (flat == 1, flat > 1))
    return ones, multi, [row[places] for row, places in zip(flat, multi, strict=True)]


def write_emc(path, frames):
    ones, multi, counts = photon_lists(frames)
    header = [len(frames), frames[0].size, *[0] * 254]
    words = np.concatenate([header, list(map(len, ones)), list(map(len, multi)), *ones, *multi, *counts])
    words.astype("<i4").tofile(path)
    return path


def write_hdf5_emc(path, frames):
    with h5py.File(path, "w") as file:
        file["num_pix"] = [frames[0].size]
        for name, lists in zip(("place_ones", "place_multi", "count_multi"), photon_lists(frames), strict=True):
            dataset = file.create_dataset(name, (len(frames),), h5py.vlen_dtype(np.int32))
            for event, values in enumerate(lists):
                dataset[event] = values
    return path


def write_text_detector(path):
    radius, rays = 100, directions()
    table = np.column_stack([(rays - (0, 0, 1)) * radius, rays[:, 2] ** 3, 2 * gap().ravel()])
    np.savetxt(path, table, "%.8g", header=f"{SIDE**2} {DISTANCE / PIXEL} {radius}", comments="")
    return path


def write_labels(path, single):
    path.write_text("event,label\n" + "".join(f"{event},{int(label)}\n" for event, label in enumerate(single)))
    return path


def spi(*words):
    return main(["spi", *map(str, words)])


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def rows_of(folder):
    with (folder / "frames.csv").open() as table:
        return list(csv.DictReader(table))


def verdicts(folder):
    return [(row["decision"], row["score"]) for row in rows_of(folder)]
