"""The diffusion map of a neighbour graph, and its Nystrom extension to new points."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import aslinearoperator, eigsh

from mpfast.spi.gml.neighbours import Neighbours

WIDTH_LINKS = 50_000  # links that Ferguson's sum is estimated from
DENSE_POINTS = 1000  # up to here a dense eigensolver is the quicker
CUBED_POINTS = 10_000  # from here the wanted eigenvalues are large enough to survive cubing in single precision
LEAST_EIGENVALUE = 0.05  # the extension divides by the eigenvalue; only small training sets come this low


class DiffusionMap(NamedTuple):
    """The leading eigenpairs of the normalised kernel, and the sums that normalised it."""

    eigenvalues: NDArray[np.float64]  # falling from 1
    eigenvectors: NDArray[np.float32]  # Psi, in orthonormal columns
    density: NDArray[np.float64]  # q
    degree: NDArray[np.float64]  # D


def ferguson_width(squared_distance: NDArray[np.float32]) -> float:
    """Returns the width at which the logarithm of the kernel's sum climbs most steeply, by a fit of tanh."""
    links = squared_distance[:: max(1, squared_distance.size // WIDTH_LINKS)].astype(np.float64).ravel()
    if not links.any():
        return 1.0  # the kernel is 1 at any width
    centre = np.log(np.median(links[links > 0]) / 2)
    offsets = np.linspace(-8, 8, 33)  # ln(eps) - centre
    sums = np.log([np.exp(-links / (2 * np.exp(centre + offset))).sum() for offset in offsets])
    start = 0.5, 0.0, np.ptp(sums) / 2, sums.mean()
    a1, a2, _, _ = optimize.least_squares(lambda a: a[3] + a[2] * np.tanh(a[0] * offsets + a[1]) - sums, start).x
    return float(np.sqrt(2 * np.exp(centre - a2 / a1)))


def diffusion_map(graph: Neighbours, width: float, dimensions: int) -> DiffusionMap:
    """Computes up to so many `dimensions` of the diffusion map of `graph`, which links the training points."""
    kernel = _matrix(np.exp(-graph.squared_distance.astype(np.float64) / width**2), graph, len(graph.members))
    kernel = kernel.maximum(kernel.T)
    density = kernel.sum(axis=1)
    degree = kernel @ (1 / density) / density
    scale = sparse.diags_array(1 / (density * np.sqrt(degree)))
    values, vectors = _leading_eigenpairs((scale @ kernel @ scale).astype(np.float32).tocsr(), dimensions)
    kept = np.argsort(-values)[: np.count_nonzero(values >= LEAST_EIGENVALUE)]
    return DiffusionMap(values[kept].astype(np.float64), vectors[:, kept], density, degree)


def extension(
    links: Neighbours, width: float, density: NDArray[np.float64], degree: NDArray[np.float64]
) -> sparse.csr_array:
    """Returns the rows that new points would have in the normalised kernel.

    `links` joins each new point to its nearest training points.
    """
    # A row's scale cancels, so measuring from the nearest link keeps a distant point's kernel from underflowing.
    squared = links.squared_distance.astype(np.float64)
    kernel = np.exp((squared[:, :1] - squared) / width**2)
    weights = kernel / (kernel.sum(axis=1, keepdims=True) * density[links.members])
    return _matrix(weights / np.sqrt(weights.sum(axis=1, keepdims=True) * degree[links.members]), links, len(density))


def _matrix(values: NDArray[np.float64], links: Neighbours, columns: int) -> sparse.csr_array:
    rows, count = links.members.shape
    starts = np.arange(rows + 1, dtype=np.int32) * count
    return sparse.csr_array((values.ravel(), links.members.flatten(), starts), shape=(rows, columns))


def _leading_eigenpairs(matrix: sparse.csr_array, count: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    size = matrix.shape[0]
    if size <= max(DENSE_POINTS, 2 * count):
        values, vectors = linalg.eigh(matrix.toarray(), driver="evd")
        return values[-count:], vectors[:, -count:]
    start = np.random.default_rng(0).random(size, np.float32)
    # Cubing spreads the leading eigenvalues, which saves Lanczos steps; those cost more than the products.
    cubed = size >= CUBED_POINTS
    values, vectors = eigsh(aslinearoperator(matrix) ** (3 if cubed else 1), count, which="LA", v0=start, tol=1e-4)
    return np.cbrt(values) if cubed else values, vectors
