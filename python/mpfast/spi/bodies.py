"""Fourier transforms of the bodies from which scenes are made. Lengths are in particle widths."""

from copy import copy
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mpfast.errors import InputError
from mpfast.spi.particles import Particle
from mpfast.spi.polar import Floats
from mpfast.support.compiled import compiled

Amplitudes = NDArray[np.complex64]
Transforms = NDArray[np.float64]  # (bodies, 3, 3): from q in the laboratory to q in the body's own frame

OVERSAMPLING = 8  # samples of the transform per 1/width
LARGEST_SCALE = 1.45  # of a particle, relative to its model
LARGEST_REACH = 16  # q times width; the transform's memory grows with its cube


def column(values: ArrayLike) -> Floats:
    """Makes a column of one number for each body, so that it multiplies that body's row."""
    return np.asarray(values, np.float32).reshape(-1, 1)


def directions(count: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Draws random unit vectors."""
    vectors = rng.standard_normal((count, 3))
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


class Bodies:
    """Gives the amplitudes of a particle and of balls at fixed points `q`, with a row for each body.

    The particle's amplitude is 1 at the origin.
    """

    def __init__(self, particle: Particle, q: NDArray[np.float64], least_reach: float) -> None:
        self._place(q * particle.width)
        reach = max(float(self._radius.max()), least_reach * particle.width)
        if reach > LARGEST_REACH:
            raise InputError(
                f"a particle of {particle.diameter:.3g} nm can be simulated to q = "
                f"{LARGEST_REACH / particle.width:.3g} per nm, but the pixels reach {reach / particle.width:.3g}"
            )
        half = int(reach * LARGEST_SCALE * OVERSAMPLING) + 2
        self._axis = np.arange(-half, half + 1) / OVERSAMPLING
        self._volume = particle.amplitudes(self._axis / particle.width)
        self.tip = particle.tip() / particle.width

    def _place(self, q: NDArray[np.floating]) -> None:
        self._q = q.astype(np.float32)
        self._radius = np.linalg.norm(self._q, axis=1)
        self._products = np.einsum("pi,pj->ijp", self._q, self._q).reshape(9, -1)

    def __len__(self) -> int:
        return len(self._q)

    def off_centre(self, offset: NDArray[np.float64]) -> "Bodies":
        """Returns the same bodies with the points moved by `offset`, which is x and y in 1/width."""
        moved = copy(self)
        moved._place(self._q + np.array([*offset, 0]))
        return moved

    def mean_intensity(self, inner: float, outer: float) -> float:
        """Returns the particle's mean intensity in the shell between these values of q times width."""
        squares = self._axis[:, None, None] ** 2 + self._axis[:, None] ** 2 + self._axis**2
        return float(np.mean(np.abs(self._volume[(squares > inner**2) & (squares < outer**2)]) ** 2))

    def model(self, transforms: Transforms) -> Amplitudes:
        """Returns the particle's amplitudes under each of the `transforms`."""
        amplitudes = np.empty((len(transforms), len(self)), np.complex64)
        _slice_volume(self._volume, (transforms * OVERSAMPLING).astype(np.float32), self._q, amplitudes)
        return amplitudes

    def radius(self, transforms: Transforms) -> Floats:
        """Returns the length of each point's q in each body's own frame."""
        metric = (transforms.transpose(0, 2, 1) @ transforms).reshape(-1, 9).astype(np.float32)
        return np.asarray(np.sqrt(np.abs(metric @ self._products)))

    def along(self, vectors: NDArray[np.float64]) -> Floats:
        """Returns the product of each vector with each point's q."""
        return vectors.astype(np.float32) @ self._q.T

    def ball(self, size: ArrayLike, radius: Floats | None = None) -> Floats:
        """Returns the amplitudes of a uniform ball of each diameter. A strained `radius` makes it an ellipsoid."""
        x = np.maximum(np.pi * column(size) * (self._radius if radius is None else radius), np.float32(0.02))
        return np.asarray(3 * column(size) ** 3 * (np.sin(x) - x * np.cos(x)) / (x * x * x), np.float32)

    def shift(self, place: NDArray[np.float64]) -> Amplitudes:
        """Returns the phase factors that move each body from the origin to its `place`."""
        phase = self.along(-2 * np.pi * place)
        factor = np.empty(phase.shape, np.complex64)
        factor.real, factor.imag = np.cos(phase), np.sin(phase)
        return factor


@partial(compiled, fastmath=True)
def _slice_volume(volume: Amplitudes, transforms: Floats, q: Floats, out: Amplitudes) -> None:
    """Samples the volume at each transformed point by trilinear interpolation.

    SciPy's interpolation would take most of the training time.
    """
    centre = np.float32(volume.shape[0] // 2)
    last = np.float32(volume.shape[0] - 1.001)
    zero = np.float32(0)
    for row in range(len(transforms)):
        m = transforms[row]
        for point in range(len(q)):
            a, b, c = q[point, 0], q[point, 1], q[point, 2]
            x = min(max(centre + m[0, 0] * a + m[0, 1] * b + m[0, 2] * c, zero), last)
            y = min(max(centre + m[1, 0] * a + m[1, 1] * b + m[1, 2] * c, zero), last)
            z = min(max(centre + m[2, 0] * a + m[2, 1] * b + m[2, 2] * c, zero), last)
            i, j, k = int(x), int(y), int(z)
            u, v, w = x - np.float32(i), y - np.float32(j), z - np.float32(k)
            v00 = volume[i, j, k] + w * (volume[i, j, k + 1] - volume[i, j, k])
            v01 = volume[i, j + 1, k] + w * (volume[i, j + 1, k + 1] - volume[i, j + 1, k])
            v10 = volume[i + 1, j, k] + w * (volume[i + 1, j, k + 1] - volume[i + 1, j, k])
            v11 = volume[i + 1, j + 1, k] + w * (volume[i + 1, j + 1, k + 1] - volume[i + 1, j + 1, k])
            near, far = v00 + v * (v01 - v00), v10 + v * (v11 - v10)
            out[row, point] = near + u * (far - near)
