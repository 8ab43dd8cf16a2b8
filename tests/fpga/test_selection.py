"""Choosing card and xclbin, on a stand-in for the pyxrt of XRT 2.16 and later."""

import os
import re
import sys
from enum import Enum
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from card_fixtures import ADAPTIVE, U280, search_for, spotted, write_xclbin

from mpfast.backends.options import DeviceOptions
from mpfast.commands.diagnosis import diagnose_fpga
from mpfast.errors import DeviceError, InputError
from mpfast.fpga import selection
from mpfast.fpga.selection import open_fpga

SHELLS = "xilinx_u55c_gen3x16_xdma_base_3", "xilinx_u280_gen3x16_xdma_base_1"
State = Enum("State", [f"ERT_CMD_STATE_{name}" for name in ("COMPLETED", "ERROR", "TIMEOUT")])


@pytest.fixture
def pyxrt(monkeypatch, tmp_path):
    module = MagicMock(__spec__=ModuleSpec("pyxrt", None), ert_cmd_state=State)
    module.devices = [MagicMock(spec=["get_info", "register_xclbin"]) for _ in SHELLS]
    for device, shell in zip(module.devices, SHELLS, strict=True):
        device.get_info.return_value = shell
    module.device, module.enumerate_devices = module.devices.__getitem__, module.devices.__len__
    module.bo.side_effect = lambda _, size, *rest: SimpleNamespace(map=lambda: bytearray(size), sync=lambda *_: None)
    monkeypatch.setitem(sys.modules, "pyxrt", module)
    monkeypatch.setattr(selection, "BUILT", tmp_path)
    for variable in "MPFAST_XCLBIN", "MPFAST_RUNTIME", "XCL_EMULATION_MODE":
        monkeypatch.delenv(variable, raising=False)
    yield module
    sys.modules.pop("mpfast.fpga.runtimes.pyxrt_runtime", None)


def test_the_xclbin_built_for_a_card_is_loaded_on_it(pyxrt, tmp_path):
    write_xclbin(tmp_path / "u280-hw-hls" / "mpfast.xclbin")
    write_xclbin(tmp_path / "u50-hw-hls" / "mpfast.xclbin", platform="xilinx_u50_gen3x16_xdma_5_202210_1")
    backend = open_fpga("fpga", DeviceOptions())
    assert backend.description.startswith(f"card 1 ({SHELLS[1]}) with {tmp_path / 'u280-hw-hls'}")
    assert [device.register_xclbin.call_count for device in pyxrt.devices] == [0, 1]
    opened = [call.args for call in pyxrt.kernel.call_args_list]
    assert opened[:2] == [(pyxrt.hw_context.return_value, f"{ADAPTIVE.name}:{{{ADAPTIVE.name}_{n}}}") for n in (1, 2)]
    assert [finding.present for finding in diagnose_fpga()[:4]] == [True] * 4


def test_a_mismatch_is_refused_before_the_card_is_touched(pyxrt, tmp_path):
    def refused(message, content, **options):
        (tmp_path / "other.xclbin").write_bytes(content)
        with pytest.raises(InputError, match=message):
            open_fpga("fpga", DeviceOptions(**{"xclbin": tmp_path / "other.xclbin"} | options))

    good = write_xclbin(tmp_path / "good.xclbin").read_bytes()
    refused(f"is for {U280}, but card 0 is {SHELLS[0]}", good, device=0)
    refused("there is no card 2", good, device=2)
    refused("mpfast7_adaptive_b16_l64 is no kernel of this version", good.replace(b"mpfast1", b"mpfast7"))
    refused("holds no kernel of mpfast", good.replace(b"mpfast1", b"vector1"))
    for broken in b"", good[:-9], b"text" * 500:
        refused("not a whole, linked xclbin", broken)
    refused("cannot read the xclbin", good, xclbin=tmp_path / "missing.xclbin")
    refused("make xclbin", good, xclbin=None)
    pyxrt.hw_context.assert_not_called()


@pytest.mark.parametrize(("state", "message"), [("TIMEOUT", "timed out"), ("ERROR", "ERT_CMD_STATE_ERROR")])
def test_a_run_that_does_not_complete_is_an_error(pyxrt, tmp_path, state, message):
    wait, frames = pyxrt.run.return_value.wait, spotted(1)
    wait.return_value = State[f"ERT_CMD_STATE_{state}"]
    backend = open_fpga("fpga", DeviceOptions(xclbin=write_xclbin(tmp_path / "good.xclbin")))
    with pytest.raises(DeviceError, match=message):
        backend.search(frames, search_for(frames), 10)
    assert wait.call_args.args[0] > 0  # 0 would wait for ever


def test_the_clock_reached_is_shown(pyxrt, tmp_path):
    write_xclbin(tmp_path / "u280-hw-hls" / "mpfast.xclbin", mhz=271)
    assert "at 271 MHz" in open_fpga("fpga", DeviceOptions()).description
    assert "at 271 MHz" in diagnose_fpga()[2].detail


def test_emulation_needs_its_mode_and_finds_its_configuration(pyxrt, tmp_path, monkeypatch):
    emulated = write_xclbin(tmp_path / "u280-hw_emu-hls" / "mpfast.xclbin", mode=4)
    for options in DeviceOptions(), DeviceOptions(xclbin=emulated):
        with pytest.raises(InputError, match="export XCL_EMULATION_MODE=hw_emu"):
            open_fpga("fpga", options)
    monkeypatch.setattr(os, "environ", {"XCL_EMULATION_MODE": "hw_emu"})
    open_fpga("fpga", DeviceOptions())
    assert os.environ["EMCONFIG_PATH"] == str(emulated.parent)
    with pytest.raises(InputError, match="unset XCL_EMULATION_MODE"):
        open_fpga("fpga", DeviceOptions(xclbin=write_xclbin(tmp_path / "real.xclbin")))


@pytest.mark.parametrize(("stage", "advised"), [("base_4", True), ("xdma_shell_4_1", False)])
def test_a_u250_without_its_shell_is_named(pyxrt, tmp_path, stage, advised):
    pyxrt.devices[0].get_info.return_value = f"xilinx_u250_gen3x16_{stage}"
    pyxrt.devices[0].register_xclbin.side_effect = RuntimeError("Operation not supported")
    write_xclbin(tmp_path / "u250-hw-hls" / "mpfast.xclbin", platform="xilinx_u250_gen3x16_xdma_4_1_202210_1")
    with pytest.raises(InputError) as refusal:
        open_fpga("fpga", DeviceOptions())
    assert ["xbmgmt program" in text for text in (str(refusal.value), diagnose_fpga()[1].detail)] == [advised] * 2


@pytest.mark.parametrize(
    ("minor", "message"),
    [
        (8, "is for Python 3.8, and this is .* use pynq"),
        (99, "is for Python 3.99, .*PYTHON=python3.99"),
        (sys.version_info.minor, "setup.sh"),
    ],
)
def test_a_pyxrt_for_another_python_is_named(tmp_path, monkeypatch, minor, message):
    (tmp_path / "python").mkdir()
    (tmp_path / "python" / f"pyxrt.cpython-3{minor}-x86_64-linux-gnu.so").touch()
    monkeypatch.setenv("XILINX_XRT", str(tmp_path))
    monkeypatch.setattr(selection, "find_spec", lambda name: None)
    assert re.search(message, diagnose_fpga()[0].detail)


def test_without_xrt_the_fix_is_named(monkeypatch):
    monkeypatch.setattr(selection, "find_spec", lambda name: None)
    monkeypatch.setattr(selection, "_refuse_pyxrt_of_another_python", lambda: None)
    with pytest.raises(InputError, match="install XRT"):
        open_fpga("fpga", DeviceOptions())
    assert [finding.present for finding in diagnose_fpga()[:2]] == [False, False]
