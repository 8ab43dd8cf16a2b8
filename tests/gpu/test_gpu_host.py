"""What only the emulation can show: faults, overlap, memory errors, and that the benchmark runs."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from emulated_gpu import Cupy, emulated_gpu, install

from mpfast.backends.gpu import backend, driver, lane
from mpfast.backends.interface import Conditioning, Exposure, Search
from mpfast.backends.options import DeviceOptions
from mpfast.commands.diagnosis import diagnose_gpu
from mpfast.errors import DeviceError, InputError

HERE = Path(__file__).parent
FRAMES = [Exposure(frame) for frame in np.random.default_rng(0).poisson(6, (8, 40, 72)).astype(np.uint16)]
SEARCH = Search("paper", 5, conditioning=Conditioning(valid_range=(0, 65534)))


def reverse_records(data):
    if len(data) > 4 * len(FRAMES):
        data.view(np.uint32)[:] = data.view(np.uint32)[::-1]


@pytest.mark.parametrize(
    ("fault", "value", "message"),
    [
        ("fault", 700, "cudaErrorIllegalAddress"),
        ("hung", True, "did not finish"),
        ("free_bytes", 0, "Out of memory"),
        ("corrupt", lambda data: data.fill(255), "more key points than pixels"),
        ("corrupt", reverse_records, "out of order"),
    ],
)
def test_a_fault_is_a_device_error_and_leaves_nothing_stale(fault, value, message, monkeypatch):
    cupy = Cupy()
    gpu, sound = emulated_gpu(cupy=cupy), getattr(cupy, fault)
    setattr(cupy, fault, value)
    with monkeypatch.context() as patch, pytest.raises(DeviceError, match=message):
        patch.setattr(lane, "TIMEOUT_SECONDS", 0.01 if fault == "hung" else 60)
        gpu.search(FRAMES, SEARCH, 50)
    setattr(cupy, fault, sound)
    for got, expected in zip(
        gpu.keypoints(FRAMES[3:], SEARCH), emulated_gpu().keypoints(FRAMES[3:], SEARCH), strict=True
    ):
        np.testing.assert_array_equal(got, expected)


def test_a_batch_is_one_launch_with_wide_loads_and_groups_overlap(monkeypatch):
    cupy = Cupy()
    gpu = emulated_gpu(cupy=cupy)
    gpu.search(FRAMES, SEARCH, 50)
    assert cupy.launches == ["paper", "scan", "scatter"]
    monkeypatch.setattr(backend, "UPLOAD_BYTES", 1)
    gpu.search(FRAMES, SEARCH, 50)
    assert cupy.most_busy == backend.LANES


@pytest.mark.parametrize(
    ("environment", "device", "index"),
    [
        ({}, None, 0),
        ({"SLURM_LOCALID": "6"}, None, 2),
        ({"SLURM_LOCALID": "0", "OMPI_COMM_WORLD_LOCAL_RANK": "3"}, None, 3),
        ({"MPI_LOCALRANKID": "1"}, None, 1),
        ({"MPI_LOCALRANKID": "1"}, 0, 0),
    ],
)
def test_the_ranks_of_a_node_spread_over_its_gpus(monkeypatch, environment, device, index):
    install(monkeypatch).devices = 4
    for name in backend.RANKS_IN_NODE:
        monkeypatch.setenv(name, environment.get(name, ""))
    assert f"GPU {index}," in backend.open_gpu(DeviceOptions(device=device)).description


@pytest.mark.parametrize(("dtype", "width"), [("u2", 70), ("i4", 72), ("f4", 70)])
def test_any_frame_takes_one_more_launch_and_gives_its_patches(dtype, width):
    cupy = Cupy()
    scans = emulated_gpu(cupy=cupy).scan([Exposure(frame.pixels[:, :width].astype(dtype)) for frame in FRAMES], SEARCH)
    assert cupy.launches == ["condition", "paper", "scan", "scatter", "thumbnail", "gather"]
    assert all(scan.patches.shape == (len(scan.records), 15, 16) and scan.patches.dtype == dtype for scan in scans)


def test_refusals_name_the_fix(monkeypatch):
    install(monkeypatch)
    assert diagnose_gpu()[-1] == ("GPU", True, "CPU emulation (GPU 0, 16 GiB)")
    with pytest.raises(InputError, match="from 0 to 0"):
        backend.open_gpu(DeviceOptions(device=1))
    monkeypatch.setattr(driver, "import_module", lambda name: __import__("no_such_module"))
    with pytest.raises(InputError, match=r"pip install 'mpfast\[gpu\]'"):
        backend.open_gpu(DeviceOptions())
    assert not diagnose_gpu()[-1].present


def test_the_benchmark_runs(monkeypatch, capsys):
    install(monkeypatch)
    runpy.run_path(HERE.parents[1] / "benchmarks" / "gpu.py")["main"](["--side=64", "--frames=3", "--repeats=1"])
    printed = capsys.readouterr().out
    assert (printed.count("target"), printed.count("the paper: 0.49 ms")) == (15, 2)


SANITIZED = """
import sys
sys.modules.update(fabio=None, hdf5plugin=None)  # which a machine with a GPU may lack
import numpy as np
from emulated_gpu import Cupy, emulated_gpu
import mpfast.api
from mpfast.backends.interface import PHOTON_CONDITIONING, Conditioning, Conversion, Exposure, Search

cupy = Cupy(sanitized=True)
for shape in (1, 1), (1, 8), (67, 131), (67, 136):
    gpu = emulated_gpu(cupy=cupy)  # with buffers of just this size
    frame, background = map(cupy.asarray, np.random.default_rng(0).poisson([[[9]], [[1]]], (2, *shape)).astype("u2"))
    for rule in "paper", "adaptive":
        gpu.search([Exposure(frame)], Search(rule, 1, 0, background, Conditioning(valid_range=(0, 99))), 5)
        gpu.scan([Exposure(frame)], Search(rule, 1, 0, background, Conditioning(valid_range=(0, 99))))
    codes = np.random.default_rng(0).integers(0, 1 << 16, (7, *shape), 'u2')
    raw = Exposure(cupy.asarray(codes[0]), None, Conversion(codes[1:4], codes[4:]))
    gpu.scan([raw], Search('adaptive', 1, conditioning=PHOTON_CONDITIONING))
    gpu.condition(Exposure(frame, cupy.asarray(np.ones(shape, bool))), Conditioning())
    gpu.median([frame, background] * 50)
print(*sorted(set(cupy.launches)))
"""


def test_no_access_is_out_of_bounds_or_misaligned():
    runtime = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    environment = os.environ | {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
    run = subprocess.run([sys.executable, "-c", SANITIZED], cwd=HERE, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.strip() == "adaptive condition convert gather median paper scan scatter thumbnail"
