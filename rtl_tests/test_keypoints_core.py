"""The key-point core's cocotb bench and its lint."""

import subprocess
from itertools import product

import pytest
from icarus import simulate

from mpfast.fpga import rtl
from mpfast.fpga.interface import KeypointKernel

TOP = "keypoints_core"
RULES = {"paper": 0, "adaptive": 1}

# Rule, bits, lanes and greatest width. A row of 8,192 pixels is quick only at 64 lanes.
QUICK = [("paper", 8, 1, 256), ("paper", 16, 4, 256), ("paper", 8, 64, 8192)]
QUICK += [("adaptive", 16, 1, 256), ("adaptive", 8, 4, 256), ("adaptive", 16, 64, 8192)]
SWEEP = [(*build, 8192) for build in product(RULES, (8, 16), (1, 2, 4, 8, 16, 32, 64))]
SLOW = [pytest.param(*build, marks=pytest.mark.slow) for build in SWEEP if build not in QUICK]
builds = pytest.mark.parametrize(("rule", "bits", "lanes", "max_width"), QUICK + SLOW)


def sources(folder):
    package, *others = rtl.sources(KeypointKernel("paper", 8, 1), folder)
    return [package, *(path for path in others if path.parent.name == "keypoints")]


def lint(folder, parameters):
    settings = [f"-G{name}={value}" for name, value in parameters.items()]
    command = ["verilator", "--lint-only", "-Wall", "--top-module", TOP, *settings, *sources(folder)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def parameters_of(rule, bits, lanes, max_width):
    return {"ADAPTIVE": RULES[rule], "BITS": bits, "LANES": lanes, "MAX_WIDTH": max_width}


@builds
def test_bench(rule, bits, lanes, max_width, tmp_path):
    simulate(TOP, sources(tmp_path), "keypoints_core_bench", tmp_path, parameters_of(rule, bits, lanes, max_width))


@pytest.mark.parametrize("lanes", [2, 8, 16, 32])
@pytest.mark.parametrize("rule", RULES)
def test_the_other_numbers_of_lanes_briefly(rule, lanes, tmp_path):
    parameters, env = parameters_of(rule, 8, lanes, 256), {"COCOTB_TEST_FILTER": "sizes/idle=0.4"}
    simulate(TOP, sources(tmp_path), "keypoints_core_bench", tmp_path, parameters, env)


@builds
def test_lint(rule, bits, lanes, max_width, tmp_path):
    result = lint(tmp_path, parameters_of(rule, bits, lanes, max_width))
    assert (result.returncode, result.stderr) == (0, "")
