import numpy as np
import pytest
from PIL import Image

from mpfast.commands.main import main
from mpfast.report.images import COLOURS

GEOMETRY = "".join(
    f"{name}/min_ss = {top}\n{name}/max_ss = {top + 63}\n{name}/min_fs = 0\n{name}/max_fs = 63\n"
    f"{name}/corner_x = {x}\n{name}/corner_y = -32\n{name}/fs = x\n{name}/ss = y\n"
    for name, top, x in (("left", 0, -64), ("right", 64, 0))
)


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = np.random.default_rng(0).poisson(3, (4, 128, 64)).astype(np.uint16)
    frames[2, 99:102, 39:42] += np.outer([5, 12, 5], [5, 12, 5]).astype(np.uint16)
    np.save("run.npy", frames)
    (tmp_path / "run.geom").write_text(GEOMETRY)
    assert main(["find", "run.npy", "--geom", "run.geom", "-o", "out", "--quiet"]) == 0


def test_a_folder_and_its_data_file_give_the_same_assembled_picture(capsys):
    assert main(["show", "out", "2", "--size", "600"]) == 0
    assert "Frame 2: miss, 1 peak" in capsys.readouterr().out
    assert main(["show", "run.npy", "2", "--size", "600", "--geom", "run.geom", "-o", "direct.png"]) == 0
    picture = np.array(Image.open("frame-2.png"))
    np.testing.assert_array_equal(picture, Image.open("direct.png"))
    picture = picture[22:, 44:-44]  # within the margin
    circle = np.argwhere((picture == COLOURS[2]).all(axis=2))
    np.testing.assert_allclose(circle.mean(axis=0), (4 * 36.5, 4 * 104.5), atol=1.5)
    assert (picture[128, :] == COLOURS[3]).all(axis=1).mean() > 0.9  # a border between regions


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("out 4", "from 0 to 3"),
        ("run.npy -1", "from 0 to 3"),
        ("out --gain 2", "name the data file"),
        (". 0", "summary.json"),
        ("out -o run.npy --overwrite", ".png"),
        ("out -o mine.png", "--overwrite"),
        ("out --size 100000", "--size"),
    ],
)
def test_refusals(tmp_path, capsys, words, cause):
    (tmp_path / "mine.png").write_text("mine")
    assert main(["show", *words.split()]) == 2
    assert cause in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.glob("*.png")] == ["mine"]
