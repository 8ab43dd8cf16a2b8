import json

import h5py
import numpy as np
import pytest

from mpfast.commands.main import main


@pytest.fixture
def inspect(capfd):
    def facts(path, *options, status=0):
        assert main(["inspect", str(path), "--json", *map(str, options)]) == status
        out, err = capfd.readouterr()
        assert status == 2 or not err
        return err if status == 2 else json.loads(out)

    return facts


def test_data_geometry_and_mask(inspect, write_h5, write_geom, stack):
    facts = inspect(write_h5("a.h5", {"x": stack.reshape(2, 3, 40, 72)}), "--gain", 2)
    assert [facts[key] for key in ("kind", "frames", "shape", "panels", "gain")] == ["data", 2, [120, 72], 3, 2]
    assert inspect(write_geom())["panels"] == 1
    for location in ("data/data", "pixel_mask"):
        facts = inspect(write_h5("b.h5", {location: 1 - np.eye(40, 72)}))
        assert (facts["kind"], facts["masked_pixels"]) == ("mask", 40)


def test_text_output(write_h5, stack, capsys):
    assert main(["inspect", str(write_h5("a.h5", {"x": stack}))]) == 0
    assert "40 x 72" in capsys.readouterr().out


def test_unknown_file(inspect, tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n" * 20)
    assert "a.csv: it is damaged, or not HDF5" in inspect(tmp_path / "a.csv", status=2)


@pytest.mark.parametrize(
    "name, expected",
    [
        ("frames/thau_3_2_0001.cbf.bz2", {"shape": [2527, 2463]}),
        ("frames/somedata_0001.mccd.bz2", {"shape": [1024, 1024]}),
        ("frames/TIMEPIX_SU_516-stdgoni_0001.img", {"shape": [516, 516]}),
        ("frames/hit-20181213155134902.cbf", {"shape": [1920, 1920]}),
        ("frames/idx-20130301060858401.cbf", {"shape": [5920, 388], "panels": 64, "masked_pixels": 0}),
        ("hdf5/dectris/test_master.h5", {"frames": 5, "shape": [13, 11]}),
        ("cxi/minimal.cxi", {"frames": 1, "shape": [50, 100]}),
        ("masks/fit2d_click.msk", {"kind": "mask"}),
        ("masks/maskmaker_mask.h5", {"kind": "mask", "shape": [1480, 1552]}),
    ],
)
def test_real_files(inspect, real_data, name, expected):
    if name.endswith(".cbf"):
        pytest.importorskip("pycbf", reason="packed CBF needs the optional pycbf")
    assert expected.items() <= inspect(real_data / name).items()


@pytest.mark.parametrize("name, frames", [("Therm_6_2.nxs", 488), ("dectris_eiger_master.h5", 1)])
def test_real_masters_without_their_data(inspect, real_data, name, frames):
    facts = inspect(real_data / "hdf5" / name, status=1)
    assert facts["frames"] == frames
    assert "000001.h5, which is missing" in facts["problems"][0]


def test_real_geometries(inspect, real_data):
    panels = [inspect(path)["panels"] for path in sorted((real_data / "geom").glob("*.geom"))]
    assert panels == [64, 1, 64, 64, 32, 2, 1, 128, 64, 64, 1, 128]


def test_the_stated_lengths_are_given_in_named_units(tmp_path, capsys):
    with h5py.File(tmp_path / "run.cxi", "w") as file:
        file["entry_1/data_1/data"] = np.random.default_rng(0).poisson(3, (2, 32, 32)).astype("u2")
        file["entry_1/instrument_1/source_1/wavelength"] = 1.3e-10
        file["entry_1/instrument_1/detector_1/distance"] = 0.12
    assert main(["inspect", str(tmp_path / "run.cxi"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["stated"] == {"wavelength in angstrom": 1.3, "distance in mm": 120}
