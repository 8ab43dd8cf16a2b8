"""Describes a detector: where its pixels lie, and which pixels and values are valid."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_WIDTH = 8192
MAX_HEIGHT = 65535

Vector = tuple[float, float, float]
Positions = list[NDArray[Any]]  # x, y and z from where the beam meets the detector; z is along the beam


def position(corner: Any, row_step: Any, column_step: Any, down: Any, across: Any) -> Positions:
    """Returns x, y and z, in pixels, of the points that lie so far `down` and `across` from a panel's outer corner."""
    return [start + down * ss + across * fs for start, ss, fs in zip(corner, row_step, column_step, strict=True)]


class Scattering(NamedTuple):
    """The wavelength and distance, which turn a place on the detector into a resolution.

    The fields may be arrays, with a value for each place.
    """

    wavelength: Any  # in angstrom
    distance: Any  # in pixels, from the sample to where z is 0

    def per_angstrom(self, radius: Any, z: Any = 0) -> Any:
        """Returns one over the resolution of a point that lies `radius` pixels from the beam, at depth `z`."""
        return 2 * np.sin(np.arctan2(radius, self.distance + z) / 2) / self.wavelength

    def radius(self, per_angstrom: Any) -> Any:
        """Returns a ring's radius in pixels, where z is 0. It is huge for a ring that scatters backwards."""
        return self.distance * np.tan(2 * np.arcsin(np.minimum(per_angstrom * self.wavelength / 2, 0.7071)))


@dataclass(frozen=True)
class Panel:
    """A rectangle of the frame whose pixels are physical neighbours, and where it lies relative to the beam.

    `corner` is the outer corner of its first pixel. The two steps lead to the next row and to the next column.
    """

    rows: range
    columns: range
    corner: tuple[float, float]
    row_step: Vector = (0.0, 1.0, 0.0)
    column_step: Vector = (1.0, 0.0, 0.0)
    depth: float = 0.0  # the corner's z

    def position(self, down: Any, across: Any) -> Positions:
        """Returns x, y and z of the points that lie so far `down` and `across` from the panel's outer corner."""
        return position((*self.corner, self.depth), self.row_step, self.column_step, down, across)

    def pixel_positions(self, within: float = 0.5, dtype: Any = np.float64) -> Positions:
        """Returns x, y and z of every pixel's centre, or of its outer corner if `within` is 0."""
        down, across = np.indices((len(self.rows), len(self.columns)), dtype, sparse=True)
        return self.position(down + within, across + within)

    def offsets(self, x: Any, y: Any) -> list[Any]:
        """Returns how far down and across the panel the points at `x` and `y` lie. It is the inverse of `position`.

        For an upright panel, a row of x and a column of y are not broadcast to a whole plane.
        """
        inverse = np.linalg.pinv(np.array([self.row_step[:2], self.column_step[:2]]))
        x, y = x - self.corner[0], y - self.corner[1]
        return [(x * per_x if per_x else 0) + (y * per_y if per_y else 0) for per_x, per_y in inverse.T]


@dataclass(frozen=True, eq=False)
class Detector:
    """The panels, mask and other properties that many frames have in common.

    Frames that share one `Detector` object are calibrated together.
    """

    shape: tuple[int, int]
    panels: tuple[Panel, ...]
    invalid: NDArray[np.bool_] | None = None  # True: ignore this pixel
    valid_range: tuple[float, float] = (-np.inf, np.inf)  # inclusive; values outside are flags
    gain: float | None = None  # stated detector units per photon
    scattering: Scattering | None = None  # for frames that bring none of their own
    modules: tuple[int, ...] = ()  # the axes that the input has before a frame's rows
    # Good pixels that are `invalid` only because they lie outside the range that is searched.
    unsearched: NDArray[np.bool_] | None = None

    @classmethod
    def plain(cls, shape: tuple[int, int], **known: Any) -> "Detector":
        """Returns a detector of one panel, with the beam at its centre."""
        return cls(shape, (Panel(range(shape[0]), range(shape[1]), (-shape[1] / 2, -shape[0] / 2)),), **known)

    @property
    def side(self) -> float:
        """The side of a square that has as many pixels as the frame."""
        return float(np.sqrt(self.shape[0] * self.shape[1]))

    @cached_property
    def whole(self) -> "Detector":
        """The same detector with only its bad pixels invalid, since integration goes beyond the range of the search."""
        bad = self.invalid if self.invalid is None or self.unsearched is None else self.invalid & ~self.unsearched
        return replace(self, invalid=bad, unsearched=None)

    @cached_property
    def bounds(self) -> NDArray[np.int64]:
        """Each panel's top, bottom, left and right in the frame."""
        return np.array([(p.rows.start, p.rows.stop, p.columns.start, p.columns.stop) for p in self.panels], np.int64)

    @cached_property
    def beam(self) -> NDArray[np.float64]:
        """For each panel, the frame's row and column at which its plane meets the beam."""
        return np.asarray(np.array([panel.offsets(0, 0) for panel in self.panels]) - 0.5 + self.bounds[:, ::2])

    @cached_property
    def _placements(self) -> NDArray[np.float64]:
        return np.array([((*p.corner, p.depth), p.row_step, p.column_step) for p in self.panels]).transpose(1, 2, 0)

    def locate(self, points: ArrayLike) -> Positions:
        """Returns x, y and z of points that are given as (n, 2) rows and columns of the frame.

        A point between panels is placed by the nearest panel.
        """
        rows, columns = np.asarray(points, np.float64).reshape(-1, 2).T + 0.5
        top, bottom, left, right = self.bounds.T[:, :, None]
        outside = np.maximum(np.maximum(top - rows, rows - bottom), np.maximum(left - columns, columns - right))
        own = outside.argmin(axis=0)
        corner, row_step, column_step = self._placements[:, :, own]
        return position(corner, row_step, column_step, rows - top[own, 0], columns - left[own, 0])
