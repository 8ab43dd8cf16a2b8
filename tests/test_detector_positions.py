"""Hit finding, pictures, search limits and single particles place a pixel alike."""

from contextlib import ExitStack

import h5py
import numpy as np
import pytest

from mpfast.readers import InputOptions, open_run
from mpfast.spi.input.sources import PatternOptions, open_patterns

PANEL = """res = 10000\nclen = 0.1\nphoton_energy = 9000\ndata = /data\ndim0 = %\ndim1 = ss\ndim2 = fs
p/min_fs = 0\np/max_fs = 79\np/min_ss = 0\np/max_ss = 63\np/fs = -y\np/ss = x\np/corner_x = -50\np/corner_y = 40
"""


@pytest.mark.parametrize(
    ("shift", "centre", "beam"),
    [
        ("", None, (49.5, 39.5)),
        ("detector_shift_x = 3 mm\n", None, (19.5, 39.5)),
        ("detector_shift_y = /shift mm\n", None, (49.5, 19.5)),
        ("detector_shift_x = 3 mm\n", (10.0, 12.0), (10, 12)),
    ],
)
def test_a_shift_of_the_detector_moves_the_beam_for_all(tmp_path, shift, centre, beam):
    with h5py.File(data := tmp_path / "run.h5", "w") as file:
        file.update(data=np.ones((2, 64, 80), "u2"), shift=[-2.0, -2.0])
    (geometry := tmp_path / "a.geom").write_text(shift + PANEL)
    options = InputOptions(geometry, beam_centre=centre, radius=(5, np.inf))
    with open_run([data], options) as run, ExitStack() as resources:
        detector = run.read(0).detector
        directions = open_patterns(data, PatternOptions(options), resources).pixel_map.directions
    np.testing.assert_allclose(detector.beam, [beam], atol=1e-9)
    np.testing.assert_allclose(np.argwhere(detector.invalid).mean(axis=0), beam)
    x, y, _ = detector.locate(np.argwhere(np.ones(detector.shape)))
    np.testing.assert_allclose(1000 * directions[:, :2] / directions[:, 2:], np.c_[x, y], atol=1e-3)
