"""The cores as another design gets them through FuseSoC: their lint and simulation targets, and the example."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from mpfast.fpga import rtl

OUTPUTS = {"scan": "the record, the patch and the thumbnail are right", "median": "the medians are right"}


def fusesoc(folder, target, core, *parameters):
    command = [Path(sysconfig.get_path("scripts"), "fusesoc"), "--cores-root", rtl.RTL, "run"]
    command += ["--work-root", folder / "work", "--target", target, core, *parameters]
    private = {f"XDG_{kind}_HOME": str(folder) for kind in ("CACHE", "CONFIG", "DATA")}
    environment = os.environ | private | {"MAKEFLAGS": ""}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def test_the_cores_constants_are_current():
    assert (rtl.RTL / "ip/mpfast_pkg.sv").read_text() == rtl.package(), "run `make core-constants`"


@pytest.mark.parametrize("core", ["keypoints", "scan", "median"])
def test_lint(tmp_path, core):
    result = fusesoc(tmp_path, "lint", f"mpfast:ip:{core}")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("core", ["keypoints", "scan", "median"])
def test_the_manual_has_each_cores_default_parameters(core):
    """Another design may rely on them, although mpfast's own kernels set every one."""
    defaults = re.findall(r"parameter \w+ (\w+) *= (\d+)", (rtl.RTL / core / f"{core}_core.sv").read_text())
    row = re.search(rf"\| `mpfast:ip:{core}` .*", (rtl.CHECKOUT / "docs/guides/reusing-cores.md").read_text())[0]
    assert f"`{' '.join(map('='.join, defaults))}`" in row


def test_a_parameter_reaches_the_core(tmp_path):
    result = fusesoc(tmp_path, "lint", "mpfast:ip:keypoints", "--LANES=3")
    assert result.returncode and "LANES_must_be" in result.stdout + result.stderr


def test_the_example_prints_its_key_points_and_writes_a_waveform(tmp_path):
    result = fusesoc(tmp_path, "sim", "mpfast:ip:keypoints")
    assert result.returncode == 0, result.stdout + result.stderr
    printed = re.findall(r"^(?:key point at|\d+ key points).*", result.stdout, re.MULTILINE)
    assert len(printed) == 4
    assert "\n".join(printed) in (rtl.CHECKOUT / "docs/tutorials/first-kernel.md").read_text()
    assert (tmp_path / "work/keypoints.fst").stat().st_size > 2000  # an empty one has a few hundred bytes


@pytest.mark.parametrize("core", OUTPUTS)
def test_simulation(tmp_path, core):
    result = fusesoc(tmp_path, "sim", f"mpfast:ip:{core}")
    assert result.returncode == 0 and OUTPUTS[core] in result.stdout, result.stdout + result.stderr
