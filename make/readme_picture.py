"""Draw the README's picture: a real frame and a detail of it, with the peaks that a plain `mpfast find` gives."""

import csv
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import fabio
import h5py
import numpy as np
from matplotlib import colormaps, pyplot
from matplotlib.patches import Rectangle
from scipy.ndimage import maximum_filter

from mpfast.job import find_hits

DETAIL_ROW, DETAIL_COLUMN, DETAIL_SIDE = 1480, 1330, 400
PEAK_COLOUR, BOX_COLOUR, GAP_COLOUR = "#d9420f", "#1565c0", "#f3e9cd"


def first_frames_peaks(files):
    with TemporaryDirectory() as folder:
        find_hits(files, folder, workers=1)
        with h5py.File(Path(folder, "peaks.h5")) as file, Path(folder, "frames.csv").open() as table:
            peaks, row = file["entry_1/result_1"], next(csv.DictReader(table))
            return row, *(peaks[name][0, : peaks["nPeaks"][0]] for name in ("peakXPosRaw", "peakYPosRaw"))


def draw(files, output):
    row, x, y = first_frames_peaks(files)
    pixels = fabio.open(files[0]).data
    greys = colormaps["Greys"].with_extremes(bad=GAP_COLOUR)
    figure, (whole, detail) = pyplot.subplots(1, 2, figsize=(11, 6.1), layout="constrained")
    # The whole frame is shrunk, so each pixel takes the brightest around it. Otherwise the spots would vanish.
    for axes, shown, top, size in (whole, maximum_filter(pixels, 5), 60, 16), (detail, pixels, 20, 230):
        axes.imshow(np.ma.masked_array(shown, pixels < 0), cmap=greys, vmin=0, vmax=top)
        axes.scatter(x, y, size, facecolors="none", edgecolors=PEAK_COLOUR, linewidths=0.6 if axes is whole else 1.2)
        axes.set(xticks=[], yticks=[])
    whole.add_patch(Rectangle((DETAIL_COLUMN, DETAIL_ROW), DETAIL_SIDE, DETAIL_SIDE, fill=False, ec=BOX_COLOUR, lw=1.5))
    whole.set_title(f"A {row['decision']}: {len(x):,} peaks, to {float(row['resolution']):.1f} Å")
    detail.set(xlim=(DETAIL_COLUMN, DETAIL_COLUMN + DETAIL_SIDE), ylim=(DETAIL_ROW + DETAIL_SIDE, DETAIL_ROW))
    detail.set_title(f"The square, {DETAIL_SIDE} pixels wide", color=BOX_COLOUR)
    figure.savefig(output, dpi=110, pil_kwargs={"quality": 88})


if __name__ == "__main__":
    test_data, output = sys.argv[1:]
    draw(sorted(Path(test_data, "real/frames").glob("thau_3_2_*.cbf.bz2")), output)
