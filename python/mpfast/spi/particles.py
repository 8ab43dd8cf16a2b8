"""Particle models, as electron density on a grid. Lengths are in nm."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import gemmi
import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError

GRID = 72  # voxels across a model that is built here
NM_PER_ANGSTROM = 0.1
GOLDEN_RATIO = (1 + 5**0.5) / 2
ICOSAHEDRON_INRADIUS = 0.397327  # for opposite vertices 1 apart
MAP_SUFFIXES = {".mrc", ".map", ".ccp4"}
SOLVENT_LEVEL = 0.15  # of the greatest density; what is below it does not count towards the size


@dataclass(frozen=True, eq=False)
class Particle:
    """A particle's electron density on a grid, and its size."""

    density: NDArray[np.float32]
    axes: tuple[NDArray[np.float64], ...]  # the voxels' coordinates, from the centre of mass
    diameter: float  # as the user knows it; it sets the annulus and the Shannon pixel
    width: float  # the diameter of the uniform sphere with the same radius of gyration

    def scaled(self, size: float) -> "Particle":
        """Returns the same particle, `size` times as large."""
        return Particle(self.density, tuple(axis * size for axis in self.axes), self.diameter * size, self.width * size)

    def tip(self) -> NDArray[np.float64]:
        """Returns the point of the body that is farthest from its centre, such as a vertex."""
        body = np.nonzero(self.density > SOLVENT_LEVEL * self.density.max())
        points = np.stack([axis[index] for axis, index in zip(self.axes, body, strict=True)], 1)
        return np.asarray(points[np.linalg.norm(points, axis=1).argmax()])

    def amplitudes(self, q: NDArray[np.float64]) -> NDArray[np.complex64]:
        """Returns the Fourier transform on a cube that has the values `q` along each axis. It is 1 at the origin."""
        volume = (self.density / self.density.sum()).astype(np.complex64)
        for axis in self.axes:
            volume = np.tensordot(volume, np.exp(-2j * np.pi * np.outer(axis, q)).astype(np.complex64), (0, 0))
        return np.ascontiguousarray(volume)


def from_density(density: NDArray[Any], voxel: float | tuple[float, ...], diameter: float | None = None) -> Particle:
    """Makes a particle from a density that is zero in the solvent. The diameter defaults to the width."""
    density = np.asarray(density, np.float32)
    if density.ndim != 3 or not np.isfinite(density).all() or density.sum() <= 0:
        raise InputError("a particle's density must be three-dimensional, finite and positive in total")
    body = np.where(density > SOLVENT_LEVEL * density.max(), density, 0)
    axes, gyration = [], 0.0
    for axis, step in enumerate(np.broadcast_to(voxel, 3)):
        mass = body.sum(tuple({0, 1, 2} - {axis}), dtype=np.float64)
        position = np.arange(len(mass)) * float(step)
        axes.append(position - np.average(position, weights=mass))
        gyration += np.average(axes[-1] ** 2, weights=mass)
    width = float(2 * np.sqrt(5 / 3 * gyration))
    if not width > 0:
        raise InputError("the particle has no size: check the map's voxel size")
    return Particle(density, tuple(axes), diameter or width, width)


def sphere(diameter: float) -> Particle:
    """Returns a uniform sphere."""
    points, voxel = _grid(diameter)
    return _solid(diameter / 2 - np.linalg.norm(points, axis=-1), voxel, diameter)


def icosahedron(diameter: float) -> Particle:
    """Returns a uniform icosahedron, whose diameter is measured from vertex to vertex."""
    points, voxel = _grid(diameter)
    normals = [np.array([1.0, a, b]) for a, b in product((1, -1), repeat=2)]
    normals += [np.roll([0, GOLDEN_RATIO, sign / GOLDEN_RATIO], turn) for sign in (1, -1) for turn in range(3)]
    height = np.abs(points @ np.transpose(normals)).max(-1) / np.sqrt(3)
    return _solid(ICOSAHEDRON_INRADIUS * diameter - height, voxel, diameter)


def from_file(path: str | Path) -> Particle:
    """Reads an MRC or CCP4 map, or a PDB or mmCIF model, which is expanded to its first biological assembly."""
    path = Path(path)
    is_map = Path(path.name.lower().removesuffix(".gz")).suffix in MAP_SUFFIXES
    try:
        return _from_map(path) if is_map else _from_atoms(path)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{path} is no usable {'density map' if is_map else 'atomic model'}: {error}") from error


def _grid(diameter: float) -> tuple[NDArray[np.float64], float]:
    if not 0 < diameter < np.inf:
        raise InputError(f"the diameter must be positive, not {diameter}")
    axis = np.linspace(-0.52, 0.52, GRID) * diameter
    return np.stack(np.meshgrid(axis, axis, axis, indexing="ij"), -1), float(axis[1] - axis[0])


def _solid(depth: NDArray[np.float64], voxel: float, diameter: float) -> Particle:
    """Makes a uniform body from each voxel's depth below its surface."""
    return from_density(np.clip(depth / voxel + 0.5, 0, 1), voxel, diameter)


def _from_map(path: Path) -> Particle:
    ccp4 = gemmi.read_ccp4_map(str(path))
    ccp4.setup(0.0, gemmi.MapSetup.ReorderOnly)
    cell = ccp4.grid.unit_cell
    if not np.allclose([cell.alpha, cell.beta, cell.gamma], 90, atol=0.1):
        raise InputError("its axes are not at right angles")
    intervals = [ccp4.header_i32(word) for word in (8, 9, 10)]
    if min(intervals) <= 0 or not cell.is_crystal():
        raise InputError("its header gives no voxel size")
    voxel = np.array([cell.a, cell.b, cell.c]) / intervals * NM_PER_ANGSTROM
    density = np.asarray(ccp4.grid.array)
    solvent = np.median(np.concatenate([density.take([0, -1], axis).ravel() for axis in range(3)]))
    return from_density(density - solvent, tuple(voxel))


def _from_atoms(path: Path) -> Particle:
    structure = gemmi.read_structure(str(path))
    if len(structure) == 0 or structure[0].count_atom_sites() == 0:
        raise InputError("it has no atoms")
    structure.remove_waters()
    naming = gemmi.HowToNameCopiedChain.Dup
    structure.expand_ncs(naming)
    model = structure[0]
    if len(structure.assemblies) and all(operator.given for operator in structure.ncs):
        model = gemmi.make_assembly(structure.assemblies[0], model, naming)
    atoms = np.fromiter(
        ((*site.atom.pos.tolist(), site.atom.occ * site.atom.element.atomic_number) for site in model.all()), (float, 4)
    )
    positions, electrons = atoms[:, :3] * NM_PER_ANGSTROM, atoms[:, 3]
    positions -= np.average(positions, axis=0, weights=electrons)
    gyration = np.average((positions**2).sum(1), weights=electrons)
    if gyration == 0:
        raise InputError("it has only one atom")
    reach = float(np.abs(positions).max())
    density, _ = np.histogramdd(positions, 2 * GRID, [(-reach, reach)] * 3, weights=electrons)
    width = float(2 * np.sqrt(5 / 3 * gyration))
    return replace(from_density(density, reach / GRID, width), width=width)
