"""CXI places a detector by its first pixel's corner. Rows run against y and columns against x, unless it says so."""

import numpy as np
import pytest

DETECTOR = "entry_1/instrument_1/detector_1"
UNTURNED = [[0, 1e-4, 0], [1e-4, 0, 0]]


@pytest.fixture
def opened(stack, write_h5, run_of):
    def opened(items, **options):
        items = {f"{DETECTOR}/{name}": value for name, value in ({"x_pixel_size": 1e-4} | items).items()}
        return run_of(write_h5("a.cxi", {"entry_1/data_1/data": stack, **items}), **options)

    return opened


@pytest.mark.parametrize(
    ("items", "beam"),
    [
        ({"corner_position": [3e-3, 1e-3, 0.2]}, (10, 30)),
        ({"corner_position": [3e-3, 1e-3, 0.2], "y_pixel_size": 2e-4}, (5, 30)),
        ({"corner_position": [3e-3, -1e-3, 0.2]}, (-10, 30)),
        ({"corner_position": [-3e-3, -1e-3, 0.2]}, (10, 30)),
        ({"corner_position": [-3e-3, -1e-3, 0.2], "basis_vectors": UNTURNED}, (10, 30)),
        ({"corner_position": [-3e-3, 1e-3, 0.2], "basis_vectors": [[1e-4, 0, 0], [0, -1e-4, 0]]}, (30, 10)),
    ],
)
def test_the_corner_gives_the_beam_and_the_distance(opened, items, beam):
    reader = opened(items).reader(0)
    assert reader.source.setup.beam == pytest.approx(beam)
    assert reader.geometry.panels[0].corner == pytest.approx(
        (-beam[1], -beam[0] * items.get("y_pixel_size", 1e-4) / 1e-4)
    )
    assert reader.source.setup.distance == 0.2


@pytest.mark.parametrize(
    "items",
    [
        {"corner_position": [0, 0, 0.2]},
        {"corner_position": [np.nan, 1e-3, 0.2]},
        {"corner_position": np.full((4, 3), 1e-3)},
        {"corner_position": [3e-3, 1e-3, 0.2], "basis_vectors": np.zeros((2, 3))},
    ],
)
def test_a_corner_that_places_no_one_panel_is_not_used(opened, items):
    assert opened(items).reader(0).source.setup.beam is None


def test_a_stated_distance_and_beam_come_first(opened):
    run = opened({"corner_position": [3e-3, 1e-3, 0.2], "distance": 0.3}, beam_centre=(4.5, 7.5))
    assert run.reader(0).source.setup.distance == 0.3
    assert run.reader(0).geometry.panels[0].corner == (-8, -5)
    assert not [path for path in run.read(0).values() if "corner" in path]
