"""Nearest neighbours by single-precision matrix products, a tile at a time.

scikit-learn's search works in double precision, and the search is most of GML's time.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from mpfast.support.compiled import compiled

Points = NDArray[np.float32]

TILE_ROWS, TILE_COLUMNS = 256, 1024  # a tile of products stays in the cache
SPARE = 4  # more candidates than needed, so that a product's rounding does not choose the last neighbour
STRIDE = 32  # products screened at once


class Neighbours(NamedTuple):
    """The nearest points and their distances, with a row for each query, nearest first."""

    members: NDArray[np.int32]
    squared_distance: NDArray[np.float32]


def nearest(queries: Points, points: Points, count: int) -> Neighbours:
    """Finds the `count` points nearest to each query, on as many threads as BLAS is allowed."""
    # |q - p|^2 - |q|^2 is the product of (q, 1) and (-2 p, |p|^2).
    targets = np.column_stack([-2 * points, np.einsum("ij,ij->i", points, points)])
    shape = len(queries), count
    found = Neighbours(np.empty(shape, np.int32), np.empty(shape, np.float32))

    def search(start: int) -> None:
        rows = slice(start, start + TILE_ROWS)
        block = queries[rows]
        extended = np.column_stack([block, np.ones(len(block), np.float32)])
        keys = np.full((len(block), min(count + SPARE, len(points))), np.inf, np.float32)
        candidates = np.zeros(keys.shape, np.int32)
        for first in range(0, len(points), TILE_COLUMNS):
            _keep_least(extended @ targets[first : first + TILE_COLUMNS].T, first, keys, candidates)
        squared = np.square(points[candidates] - block[:, None]).sum(axis=2)
        order = np.lexsort((candidates, squared))[:, :count]
        found.members[rows] = np.take_along_axis(candidates, order, axis=1)
        found.squared_distance[rows] = np.take_along_axis(squared, order, axis=1)

    blas = ThreadpoolController().select(user_api="blas")
    threads = min((library["num_threads"] for library in blas.info()), default=1)
    with blas.limit(limits=1), ThreadPoolExecutor(threads) as pool:
        list(pool.map(search, range(0, len(queries), TILE_ROWS)))
    return found


@compiled
def _keep_least(tile: Points, first: int, keys: Points, candidates: NDArray[np.int32]) -> None:
    """Merges each row of the tile into that row's max-heap of keys."""
    for row in range(len(tile)):
        heap, held = keys[row], candidates[row]
        for start in range(0, tile.shape[1], STRIDE):
            part = tile[row, start : start + STRIDE]
            limit, below = heap[0], False
            for column in range(len(part)):
                below |= part[column] < limit
            if not below:
                continue
            for column in range(len(part)):
                key = part[column]
                if key >= heap[0]:
                    continue
                place, child = 0, 1
                while child < len(heap):
                    if child + 1 < len(heap) and heap[child + 1] > heap[child]:
                        child += 1
                    if heap[child] <= key:
                        break
                    heap[place], held[place] = heap[child], held[child]
                    place, child = child, 2 * child + 1
                heap[place], held[place] = key, first + start + column
