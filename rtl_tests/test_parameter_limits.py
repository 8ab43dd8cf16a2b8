"""Each module that checks a parameter takes the values at its limits, and refuses those just beyond them."""

import subprocess

import pytest

from mpfast.backends.arithmetic import MAX_MEDIAN_DEPTH
from mpfast.fpga import rtl
from mpfast.fpga.interface import MedianKernel, ScanKernel


@pytest.mark.parametrize(
    ("module", "name", "legal", "illegal"),
    [
        ("keypoints_core", "ADAPTIVE", [0, 1], [2]),
        ("keypoints_core", "BITS", [8, 16], [12]),
        ("keypoints_core", "LANES", [1, 64], [3, 128]),
        ("keypoints_core", "MAX_WIDTH", [256, 8192], [128, 1000, 16384]),
        ("median_core", "MAX_DEPTH", [1, MAX_MEDIAN_DEPTH], [0, MAX_MEDIAN_DEPTH + 1]),
        ("scan_plane_reader", "WORDS", [256], [128, 384]),
    ],
)
def test_only_legal_values_elaborate(module, name, legal, illegal, tmp_path):
    sources = rtl.sources(MedianKernel(8) if module == "median_core" else ScanKernel("paper"), tmp_path)
    for value in *legal, *illegal:
        command = ["iverilog", "-g2012", "-tnull", "-s", module, f"-P{module}.{name}={value}", *sources]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        is_refused = value in illegal
        assert (result.returncode != 0, f"{name}_must_be" in result.stderr) == (is_refused, is_refused), value
