"""The Bragg spots of one crystal at rest, in a random orientation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from scipy.special import ndtr

from mpfast.simulation.presets import NOMINAL_SIZE, Crystals
from mpfast.simulation.scatter import CUBIC_ICE, ICE_RINGS, Floats, Scatter, bell

# A reflection exists when each of these sums of h, k and l is even.
EVEN_SUMS = {"P": [(0, 0, 0)], "C": [(1, 1, 0)], "I": [(1, 1, 1)], "F": [(1, 1, 0), (0, 1, 1)]}
REACH = 3.5  # sigmas of a Gaussian that are worth computing


@dataclass(frozen=True, eq=False)
class Spots:
    """Elliptical Gaussians on the detector. Pairs are (row, column)."""

    centres: Floats  # (n, 2)
    covariances: Floats  # (n, 2, 2)
    photons: Floats  # (n,) expected

    def patches(self, half: int, size: int, blur: float = 0.0) -> tuple[NDArray[np.intp], Floats]:
        """Returns the flat index of each pixel within `half` of each spot, and the spot's mean photons in it.

        The frame has `size` pixels a side, and a pixel outside it gets no photons. `blur` is a sigma that widens each
        spot.
        """
        rows, columns = np.rint(self.centres.T).astype(np.intp)[:, :, None] + np.arange(-half, half + 1)
        down = rows - self.centres[:, :1]
        along = columns - self.centres[:, 1:]
        row_variance, shared, _, column_variance = (self.covariances + blur**2 * np.eye(2)).reshape(-1, 4).T
        # Within one row of pixels a tilted Gaussian is close to a shifted, narrower one.
        slope = shared / (row_variance + 1 / 12)
        shifted = along[:, None, :] - (slope[:, None] * down)[:, :, None]
        in_row = self.photons[:, None] * _pixel_shares(down, np.sqrt(row_variance)[:, None])
        photons = in_row[:, :, None] * _pixel_shares(shifted, np.sqrt(column_variance - slope * shared)[:, None, None])
        inside = ((rows >= 0) & (rows < size))[:, :, None] & ((columns >= 0) & (columns < size))[:, None, :]
        return (rows[:, :, None] * size + columns[:, None, :]) * inside, photons * inside

    def image(self, size: int, reach: float = REACH) -> Floats:
        """Returns a square frame with the mean photons of all spots, each drawn out to `reach` sigmas or more."""
        widest = np.sqrt(self.covariances.max(initial=0))
        index, photons = self.patches(int(np.ceil(reach * widest)) + 1, size)
        return np.bincount(index.ravel(), photons.ravel(), size * size).reshape(size, size).astype(np.float32)


def _pixel_shares(offsets: Floats, sigma: Floats) -> Floats:
    """Integrates a Gaussian over consecutive pixels, whose centres are `offsets` from its mean."""
    edges = np.concatenate([offsets - 0.5, offsets[..., -1:] + 0.5], axis=-1)
    return np.asarray(np.maximum(np.diff(ndtr(edges / sigma)), 0))


def radial_covariances(offsets: Floats, radial: Floats, tangential: Floats) -> Floats:
    """Returns the covariances of spots at `offsets` from the beam.

    `radial` is each spot's variance along the radius, and `tangential` is its variance across the radius.
    """
    outward = offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
    stretch = (radial - tangential)[:, None, None] * outward[:, :, None] * outward[:, None, :]
    return np.asarray(tangential[:, None, None] * np.eye(2) + stretch)


def reciprocal_basis(cell: tuple[float, ...]) -> Floats:
    """Returns a unit cell's reciprocal vectors a*, b* and c* as rows, in 1 / ångström."""
    alpha, beta, gamma = np.cos(np.radians(cell[3:]))
    metric = np.outer(cell[:3], cell[:3]) * np.array([[1, gamma, beta], [gamma, 1, alpha], [beta, alpha, 1]])
    return np.linalg.inv(np.linalg.cholesky(metric)).T


def near_ewald_sphere(basis: Floats, wavenumber: float, q_max: float, margin: float) -> NDArray[np.intp]:
    """Returns each (h, k, l) out to `q_max` that is within `margin` of the Ewald sphere, for a beam along z.

    Solving for l along each line of constant h and k avoids visiting the whole lattice.
    """
    h_max, k_max, _ = (q_max * np.linalg.norm(np.linalg.inv(basis), axis=0)).astype(int)
    lines = np.mgrid[-h_max : h_max + 1, -k_max : k_max + 1].reshape(2, -1).T
    origins = lines @ basis[:2] + (0, 0, wavenumber)
    step_squared = basis[2] @ basis[2]
    closest = -(origins @ basis[2]) / step_squared
    miss_squared = (origins**2).sum(axis=1) - closest**2 * step_squared
    inner, outer = (
        np.sqrt(np.maximum(radius**2 - miss_squared, 0) / step_squared)
        for radius in (wavenumber - margin, wavenumber + margin)
    )
    # A line crosses the shell on its way in and again on its way out.
    first = np.ceil(np.r_[closest - outer, closest + inner]).astype(np.intp)
    counts = np.ceil(np.r_[closest - inner, closest + outer]).astype(np.intp) - first
    third = np.repeat(first + counts - np.cumsum(counts), counts) + np.arange(counts.sum())
    indices: NDArray[np.intp] = np.column_stack([np.repeat(np.r_[lines, lines], counts, axis=0), third])
    within: NDArray[np.bool_] = np.linalg.norm(indices @ basis, axis=1) <= q_max
    return indices[within]


def diffract(crystals: Crystals, scatter: Scatter, pulse: float, rng: np.random.Generator) -> Spots:
    """Returns the spots of one crystal that is drawn from the sample. Its size, order and orientation are random."""
    beam, wavenumber = scatter.beam, 1 / scatter.beam.wavelength
    # Scaling reciprocal space with the pixels keeps the spots' size and spacing at any frame size.
    scale = NOMINAL_SIZE / scatter.size
    basis = scale * reciprocal_basis(crystals.cell) @ Rotation.from_quat(rng.normal(size=4)).as_matrix()
    block = scale * 0.4 / (crystals.domain * rng.lognormal(0, 0.25))  # sigma of a block's shape transform
    mosaicity = scale * np.radians(crystals.mosaicity) * rng.lognormal(0, 0.3)
    bandwidth = scale * beam.bandwidth

    def spreads(q: Floats) -> tuple[Floats, Floats]:
        """Returns the sigma of a lattice point, and that of the Ewald sphere's thickness."""
        return np.hypot(block, mosaicity * q), bandwidth * q**2 / (2 * wavenumber)

    q_max = scatter.q.max(keepdims=True).ravel()
    indices = near_ewald_sphere(basis, wavenumber, q_max.item(), REACH * np.hypot(*spreads(q_max)).item())
    allowed = (indices @ np.transpose(EVEN_SUMS[crystals.centring]) % 2 == 0).all(axis=1) & indices.any(axis=1)
    points = indices[allowed] @ basis
    rays = points + np.array([0, 0, wavenumber])
    offsets = scatter.distance * rays[:, 1::-1] / rays[:, 2:]
    pixels = np.rint(offsets + scatter.centre).astype(np.intp)
    on_detector = ((pixels >= 0) & (pixels < scatter.size)).all(axis=1)
    points, rays, offsets, pixels = (each[on_detector] for each in (points, rays, offsets, pixels))

    q, length = np.linalg.norm(points, axis=1), np.linalg.norm(rays, axis=1)
    point, shell = spreads(q)
    depth = np.hypot(point, shell)
    partiality = bell(length - wavenumber, depth) * block / depth
    wilson = rng.exponential(size=len(q)) * np.exp(-crystals.b_factor * rng.lognormal(0, 0.3) * q**2 / 2)
    cosine = rays[:, 2] / length
    # A spot, unlike a pixel, collects its photons whatever the solid angle.
    received = scatter.acceptance[pixels[:, 0], pixels[:, 1]] / cosine**3
    photons = crystals.brightness * rng.lognormal(0, 1.2) * pulse * wilson * partiality * received

    # Each mosaic block picks its own wavelength from the band, which draws the spot out along the radius.
    dispersion = bandwidth * q / np.sqrt(1 - (q / (2 * wavenumber)) ** 2) * point / depth
    pixels_per_q = scatter.distance / wavenumber / cosine
    tangential = beam.spot_sigma**2 + (pixels_per_q * point) ** 2
    radial = beam.spot_sigma**2 + (pixels_per_q / cosine) ** 2 * (point**2 + dispersion**2)
    covariances = radial_covariances(offsets, radial, tangential)
    seen = photons > 0.2
    return Spots((offsets + scatter.centre)[seen], covariances[seen], photons[seen])


def ice_spots(scatter: Scatter, pulse: float, rng: np.random.Generator) -> Spots:
    """Returns the spots of many strained grains of hexagonal or cubic ice."""
    rings, beam = CUBIC_ICE if rng.random() < 0.25 else ICE_RINGS, scatter.beam
    count, strengths = int(np.exp(rng.uniform(np.log(20), np.log(200)))), np.array(list(rings.values()))
    spacings = rng.choice(list(rings), count, p=strengths / strengths.sum()) * rng.normal(1, 0.002, count)
    radii, turns = (
        scatter.distance * np.tan(2 * np.arcsin(beam.wavelength / 2 / spacings)),
        rng.uniform(0, 2 * np.pi, count),
    )
    centres = radii[:, None] * np.column_stack([np.sin(turns), np.cos(turns)]) + scatter.centre
    variance = beam.spot_sigma**2 + rng.uniform(0.2, 1.2) ** 2
    photons = pulse * np.sqrt((beam.water + 1) * (variance + 1)) * np.exp(rng.uniform(np.log(40), np.log(2000), count))
    return Spots(centres, np.tile(variance * np.eye(2), (count, 1, 1)), photons)
