"""When Make keeps .venv, and when it makes it afresh. The interpreters are stand-ins that only tell their version."""

import os
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
INTERPRETER = """#!/bin/sh
case "$*" in
    "-m venv --clear "*) rm -rf "$4"; mkdir -p "$4/bin"; cp "$0" "$4/bin/python"; touch "$4/pyvenv.cfg" ;;
    "-m pip install "*) echo installed on {version} ;;
    *version_info*) [ {version} != 3.9 ] && echo {version} ;;
esac
"""


@pytest.fixture
def make(tmp_path):
    for name, version in ("python3", 3.12), ("python3.10", "3.10"), ("python3.9", 3.9):
        (tmp_path / name).write_text(INTERPRETER.format(version=version))
        (tmp_path / name).chmod(0o755)

    def make(*variables):
        command = ["make", "-s", "-C", CHECKOUT, f"VENV={tmp_path}/venv", f"{tmp_path}/venv/package.stamp", *variables]
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        return result.stdout + result.stderr

    return make


def test_a_chosen_python_replaces_another_and_then_stays(make):
    assert "installed on 3.12" in make()
    assert make() == ""
    assert "installed on 3.10" in make("PYTHON=python3.10")
    assert make("PYTHON=python3.10") == make() == ""


@pytest.mark.parametrize("target", ["python3.9", "removed"])
def test_an_old_or_broken_environment_is_replaced(make, tmp_path, target):
    make()
    (tmp_path / "venv/bin/python").unlink()
    (tmp_path / "venv/bin/python").symlink_to(tmp_path / target)
    assert "installed on 3.12" in make()


def test_an_old_python_is_refused_and_harms_nothing(make):
    make()
    assert "is not Python 3.10 or later" in make("PYTHON=python3.9")
    assert make() == ""
