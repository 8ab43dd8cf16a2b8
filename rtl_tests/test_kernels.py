"""Lint and cocotb benches of the whole kernels and of the median core."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from icarus import planted, simulate

from mpfast.fpga import rtl
from mpfast.fpga.interface import KeypointKernel, MedianKernel, ScanKernel, kernel_named

VITIS_RTL = os.environ.get("MPFAST_VITIS_RTL")

QUICK = [KeypointKernel("paper", 8, 1), KeypointKernel("adaptive", 16, 4), KeypointKernel("paper", 16, 64)]
QUICK += [ScanKernel("paper"), MedianKernel(32), MedianKernel(128, lanes=4)]
SWEEP = [
    KeypointKernel(rule, bits, lanes) for rule in ("paper", "adaptive") for bits in (8, 16) for lanes in (1, 4, 64)
]
SWEEP += [KeypointKernel("adaptive", 16, 32), ScanKernel("adaptive"), MedianKernel(128), MedianKernel(5, 8, 8)]
SLOW = [kernel for kernel in SWEEP if kernel not in QUICK]


def names(kernels, *marks):
    return [pytest.param(kernel.name, marks=marks) for kernel in kernels]


def vitis_tops():
    """Vitis keeps several copies. That in `syn/verilog` has nothing but the kernel beside it."""
    paths = sorted(Path(VITIS_RTL).resolve().rglob("mpfast*.v"), key=lambda path: path.match("syn/verilog/*"))
    tops = {path.stem: path for path in paths if re.fullmatch(r"mpfast\d+_(scan_[a-z]+|[a-z]+(_[bld]\d+)+)", path.stem)}
    assert tops, f"{VITIS_RTL} holds no kernel's Verilog"
    return tops


@pytest.mark.parametrize("name", names([*QUICK, *SLOW]))
def test_lint(name, tmp_path):
    command = ["verilator", "--lint-only", "-Wall", "--top-module", name, *rtl.sources(kernel_named(name), tmp_path)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("name", list(vitis_tops()) if VITIS_RTL else names(QUICK) + names(SLOW, pytest.mark.slow))
def test_whole_kernel(name, tmp_path):
    if VITIS_RTL:
        shutil.copytree(vitis_tops()[name].parent, tmp_path, dirs_exist_ok=True)  # with its ROMs' contents
        sources = sorted(tmp_path.glob("*.v"))
    else:
        sources = rtl.sources(kernel_named(name), tmp_path)
    simulate(name, sources, "kernel_bench", tmp_path, env={"KERNEL": name, "FROM_VITIS": str(int(bool(VITIS_RTL)))})


def test_a_reader_that_asks_without_room_is_caught(tmp_path, capfd):
    kernel = MedianKernel(5, 8, 8)
    sources = planted(rtl.sources(kernel, tmp_path), tmp_path, "axi_reader.sv", "DEPTH - (1 << BLOCK_BITS)", "DEPTH")
    env = {"KERNEL": kernel.name, "FROM_VITIS": "0", "COCOTB_TEST_FILTER": "a_reader_whose_queue_fills"}
    with pytest.raises(SystemExit):
        simulate(kernel.name, sources, "kernel_bench", tmp_path, env=env)
    assert "without room" in capfd.readouterr().out


@pytest.mark.parametrize(("max_depth", "bits", "lanes"), [(32, 16, 4), (128, 16, 1), (255, 8, 1), (5, 8, 8)])
def test_median_core(max_depth, bits, lanes, tmp_path):
    parameters = {"MAX_DEPTH": max_depth, "BITS": bits, "LANES": lanes}
    simulate("median_core", rtl.sources(MedianKernel(max_depth), tmp_path), "median_core_bench", tmp_path, parameters)
