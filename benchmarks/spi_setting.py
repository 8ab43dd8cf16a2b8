"""The single-particle paper's experiment: a 70 nm virus at 1.6 keV, seen from 0.03 to 0.08 per nm."""

from pathlib import Path

import h5py
import numpy as np

from mpfast.spi.interface import Pixels
from mpfast.spi.particles import Particle, from_density

DIAMETER = 70.0  # nm
WAVELENGTH = 0.775  # nm
ANNULUS = (0.03, 0.08)  # 1/nm
TUBE_RADIUS = 7.0  # nm
SIDE, PIXEL_SIZE, DISTANCE = 128, 600e-6, 0.586  # a binned pnCCD, in metres
SPACING = PIXEL_SIZE / DISTANCE / WAVELENGTH
CHUNK = 8  # frames
DATA = "entry_1/data_1/data"


def detector(side: int, spacing: float, beam: tuple[float, float] = (0, 0)) -> Pixels:
    """A square, `spacing` per nm from pixel to pixel. The beam is so many rows and columns from its centre."""
    y, x = (np.indices((side, side)).reshape(2, -1).T - (side - 1) / 2 - beam).T * spacing
    rays = np.column_stack([x, y, np.full_like(x, 1 / WAVELENGTH)])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    return Pixels((rays - [0, 0, 1]) / WAVELENGTH, rays[:, 2] ** 3)


def annulus() -> Pixels:
    """About 1,100 pixels, as in the paper."""
    whole = detector(42, 0.004)
    radius = np.linalg.norm(whole.q, axis=1)
    inside = (radius >= ANNULUS[0]) & (radius <= ANNULUS[1])
    return Pixels(whole.q[inside], whole.correction[inside])


def with_tube(particle: Particle, length: float) -> Particle:
    """The icosahedron with a solid tube grown from a vertex."""
    voxel = particle.axes[0][1] - particle.axes[0][0]
    margin = int(length / voxel) + 1
    density = np.pad(particle.density, margin)
    points = (np.moveaxis(np.indices(density.shape, np.float32), 0, -1) - (len(density) - 1) / 2) * voxel
    inside = points[density >= 0.5]
    vertex = inside[np.argmax(np.linalg.norm(inside, axis=1))]
    reach = np.linalg.norm(vertex)
    along = points @ (vertex / reach)
    across = np.linalg.norm(np.cross(points, vertex / reach), axis=-1)
    tube = (along > 0) & (along < reach + length) & (across < TUBE_RADIUS) & (length > 0)
    return from_density(np.maximum(density, tube), voxel, particle.diameter)


def write_cxi(
    path: Path, frames: np.ndarray, mask: np.ndarray, distance: float = DISTANCE, pixel_size: float = PIXEL_SIZE
) -> Path:
    with h5py.File(path, "w") as file:
        instrument, chunks = file.create_group("entry_1/instrument_1"), (CHUNK, *mask.shape)
        instrument["source_1/wavelength"] = WAVELENGTH * 1e-9
        instrument["detector_1/distance"] = distance
        instrument["detector_1/x_pixel_size"] = instrument["detector_1/y_pixel_size"] = pixel_size
        file["entry_1/data_1/mask"] = mask.astype(np.uint8)
        file.create_dataset(DATA, data=frames, chunks=chunks, maxshape=(None, *mask.shape), compression=1)
    return path
