"""Draws the peakogram, which counts the peaks of each intensity at each resolution. It shows saturation and ice."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mpfast.frame import Frame
from mpfast.pipeline.result import FrameResult
from mpfast.report.charts import Axis, Chart
from mpfast.report.images import BLUES, OUTSIDE, SHADES, palette
from mpfast.report.run_charts import resolution_axis

CELLS = 48, 96  # along the intensity and the resolution


class Peakogram(NamedTuple):
    """The chart, with the frame that each peak is in and its place on both axes."""

    chart: Chart
    frames: NDArray[np.int64]
    xs: NDArray[Any]
    intensities: NDArray[Any]


def peakogram(hits: Mapping[int, FrameResult], example: Frame) -> Peakogram | None:
    """Returns None if the hits have no peaks. Without resolutions, it uses radii on the detector of `example`."""
    frames = np.repeat(list(hits), [len(own.peaks) for own in hits.values()])
    if not len(frames):
        return None
    places, intensities, spacings = (
        np.concatenate([getattr(own, name) for own in hits.values()]) for name in ("peaks", "intensities", "spacings")
    )
    has_resolution = bool((spacings > 0).any())
    if has_resolution:
        xs = 1 / np.where(spacings > 0, spacings, np.nan)
    else:  # in pieces, since `locate` compares every peak with every panel
        xs = np.concatenate([np.hypot(*example.detector.locate(own)[:2]) for own in np.array_split(places, 64)])
    if not (known := np.isfinite(xs) & np.isfinite(intensities) & (intensities > 0)).any():
        return None
    frames, xs, intensities = frames[known], xs[known], intensities[known]
    reach = 1.03 * float(xs.max())
    x = resolution_axis(reach) if has_resolution else Axis("Pixels from the beam", reach)
    y = Axis("Peak intensity", 1.5 * float(intensities.max()), 0.8 * float(intensities.min()), log=True)
    counts = np.histogram2d(1 - y.share(intensities), x.share(xs), CELLS, [(0, 1), (0, 1)])[0]
    shades = np.rint(np.log1p(counts) / np.log1p(counts.max()) * (SHADES - 1))
    image = Image.fromarray(np.where(counts > 0, shades, OUTSIDE).astype(np.uint8))
    image.putpalette(palette(BLUES))
    return Peakogram(Chart(x, y, image=image), frames, xs, intensities)
