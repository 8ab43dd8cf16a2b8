"""`make xclbin`, with stand-ins for AMD's tools. This shows what they are asked, not that they would accept it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from card_fixtures import write_xclbin

from mpfast import InputError
from mpfast.fpga import vnx
from mpfast.fpga.build import xclbin
from mpfast.fpga.build.cards import card_names, connectivity, read_card
from mpfast.fpga.interface import KeypointKernel, MedianKernel, NetworkKernel, bus
from mpfast.fpga.simulator import CHECKOUT

SMALL, MEDIAN = KeypointKernel("paper", 8, 1).name, MedianKernel(128).name
NETWORK = NetworkKernel("adaptive").name


class Bench:
    def __init__(self, folder):
        self.tools, self.record, self.build = folder / "tools", folder / "calls", folder / "a [build]"

    def make(self, *variables):
        command = ["make", "-C", CHECKOUT, "xclbin", "PACKAGE=", f"BIN={Path(sys.executable).parent}"]
        return subprocess.run(
            [*command, f"BUILD={self.build}", *variables], capture_output=True, text=True, check=False
        )

    def run(self, *names, source="hls", strict=False):
        return xclbin.build("u280", "hw", source, names, self.build, strict)

    def network_layer(self, platform):
        """Makes a checkout at the right commits, and a stand-in for git that reads them from files named HEAD."""
        layer = self.tools.parent / "vnx"
        for part in f"NetLayers/_x.{platform}", f"Ethernet/_x.{platform}", vnx.CORES:
            (layer / part).mkdir(parents=True)
        (layer / vnx.CORES / "Makefile").touch()
        (layer / "Makefile").write_text("%.xo:\n\t$(file >$@,$(DEVICE) $(INTERFACE))\n")
        for part, commit in vnx.COMMITS.items():
            (layer / part / "HEAD").write_text(f"{commit}\n")
        (self.tools / "git").write_text('#!/bin/sh\nread commit < "$2/$4" && echo $commit\n')
        (self.tools / "git").chmod(0o755)
        return layer

    def calls(self):
        """Since it was last asked."""
        calls = [json.loads(line) for line in self.record.read_text().splitlines()]
        self.record.write_text("")
        return calls

    def steps(self):
        return [call[1] for call in self.calls()]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    bench = Bench(tmp_path)
    bench.tools.mkdir()
    bench.record.touch()
    for tool in "v++", "vivado", "emconfigutil":
        command = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("stand_in.py")), tool])
        (bench.tools / tool).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (bench.tools / tool).chmod(0o755)
    for tool in "make", "tclsh":
        assert shutil.which(tool), f"{tool} is missing; `make test` installs it"
        (bench.tools / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", os.fspath(bench.tools))  # hides a real Vitis
    monkeypatch.setenv("STAND_IN_CALLS", os.fspath(bench.record))
    monkeypatch.setenv("STAND_IN_XCLBIN", os.fspath(write_xclbin(tmp_path / "made.xclbin", mhz=300)))
    for variable in "STRICT", "PLATFORM", "TARGET", "SOURCE", "KERNELS", "VNX", "MAKEFLAGS":
        monkeypatch.delenv(variable, raising=False)
    return bench


def value(call, option):
    return call[call.index(option) + 1]


@pytest.mark.parametrize(("name", "target"), list(zip(card_names(), ("hw", "hw_emu", "hw_emu", "hw"), strict=True)))
def test_the_build_from_hls(bench, name, target):
    result = bench.make(f"PLATFORM={name}", f"TARGET={target}")
    assert result.returncode == 0, result.stderr
    card, folder, calls = read_card(name), bench.build / "xclbin" / f"{name}-{target}-hls", bench.calls()
    *compiles, link, package = (call for call in calls if call[0] == "v++")
    for call in *compiles, link, package:
        assert (value(call, "--platform"), value(call, "--target")) == (card.platform, target)
    assert [value(call, "--hls.clock") for call in compiles] == [f"300000000:{s.kernel.name}" for s in card.slots]
    assert link[-3:] == [value(call, "--output") for call in compiles]
    assert value(link, "--kernel_frequency") == "300"
    assert Path(value(link, "--config")).read_text() == connectivity(card.slots)
    assert package[-1] == value(link, "--output")
    assert (folder / "mpfast.xclbin").read_bytes() == Path(value(package, "--output")).read_bytes()
    assert ("clock is 300 MHz" if target == "hw" else f"EMCONFIG_PATH='{folder}'") in result.stdout
    assert "slower" not in result.stderr
    assert (folder / "emconfig.json").exists() == (target == "hw_emu")


def test_the_build_from_rtl(bench):
    result = bench.make("SOURCE=rtl")
    assert result.returncode == 0, result.stderr
    assert [call[:2] for call in bench.calls()] == [["vivado", "-mode"]] * 3 + [["v++", "--link"], ["v++", "--package"]]
    for kernel, _, _ in read_card("u280").slots:
        text = (bench.build / "xclbin" / "u280-hw-rtl" / kernel.name / "calls.txt").read_text()
        calls = [line.split("\t") for line in text.splitlines()]
        clocked = [value(call, "-busif") for call in calls if call[0] == "ipx::associate_bus_interfaces"]
        assert clocked == ["s_axi_control", *(bus(port.name) for port in kernel.ports)]
        for name, bits in kernel.ports:
            wanted = {"DATA_WIDTH": bits, "NUM_READ_OUTSTANDING": 32, "NUM_WRITE_OUTSTANDING": 32}
            for parameter, number in (wanted | {"MAX_BURST_LENGTH": 64}).items():
                assert ["set_property", "value", str(number), f"{parameter}:{bus(name)}"] in calls
        assert ["set_property", "top", kernel.name, "current_fileset"] in calls
        assert ["set_property", "address_offset", "0xc", "IP_ISR"] in calls
        assert [call[0] for call in calls[-3:]] == ["ipx::save_core", "close_project", "package_xo"]


@pytest.mark.parametrize(("source", "name", "cores"), [("hls", "u280", "HBM"), ("rtl", "u250", "noHBM")])
def test_a_network_kernel_is_linked_to_the_users_network_layer(bench, tmp_path, source, name, cores):
    platform = read_card(name).platform
    layer = bench.network_layer(platform)
    result = bench.make(f"KERNELS={NETWORK}", f"SOURCE={source}", f"PLATFORM={name}", f"VNX={layer}")
    assert result.returncode == 0, result.stderr
    assert ("only the network kernel of SOURCE=rtl" in result.stderr) == (source == "hls")
    link = bench.calls()[-2]
    assert [Path(path).name for path in link[-3:]] == [f"{NETWORK}.xo", "networklayer.xo", "cmac_0.xo"]
    assert Path(link[-1]).read_text() == f"{platform} 0\n"
    assert value(link, "--user_ip_repo_paths") == f"{layer}/{vnx.CORES}/synthesis_results_{cores}"
    assert value(link, "--advanced.param").endswith(f"OverlayTcl={layer}/Ethernet/post_sys_link.tcl")
    lines = Path(value(link, "--config")).read_text().splitlines()
    assert {f"stream_connect=networklayer_0.M_AXIS_nl2sk:{NETWORK}_1.packets", "slr=cmac_0:SLR2"} < set(lines)
    if source == "rtl":
        assert "-busif\tpackets" in next(bench.build.rglob("calls.txt")).read_text()
    assert "needs TARGET=hw" in bench.make(f"KERNELS={NETWORK}", "TARGET=hw_emu", f"VNX={layer}").stderr


@pytest.mark.parametrize("part", vnx.COMMITS)
def test_another_commit_of_the_network_layer_is_refused(bench, part):
    layer = bench.network_layer(read_card("u280").platform)
    (layer / part / "HEAD").write_text("0" * 40 + "\n")
    with pytest.raises(InputError, match=f"git checkout {vnx.COMMIT}"):
        xclbin.build("u280", "hw", "rtl", [NETWORK], bench.build, vnx=str(layer))
    assert not bench.calls()
    assert vnx.COMMIT in (CHECKOUT / "docs/guides/card-packets.md").read_text()


@pytest.mark.parametrize(("name", "release", "remedy"), [("u250", "2022.2", "2022.1"), ("u280", "2020.2", "2022.2")])
def test_a_vitis_that_the_network_layer_warns_against_is_refused(bench, monkeypatch, name, release, remedy):
    monkeypatch.setenv("STAND_IN_RELEASE", release)
    layer = bench.network_layer(read_card(name).platform)
    with pytest.raises(InputError, match=f"does not work with Vitis {release} .* use {remedy}"):
        xclbin.build(name, "hw", "rtl", [NETWORK], bench.build, vnx=str(layer))
    assert not bench.calls()


@pytest.mark.parametrize(("release", "warns"), [("2022.2", False), ("2024.1", True), ("", True)])
def test_a_vitis_that_the_network_layer_does_not_list_draws_a_warning(bench, monkeypatch, capsys, release, warns):
    monkeypatch.setenv("STAND_IN_RELEASE", release)
    vnx.VnxCheckout(bench.build, read_card("u280").platform).check_vitis("v++")
    assert ("lists Vitis 2021.1 to 2022.2" in capsys.readouterr().err) == warns


def test_chosen_kernels(bench):
    assert bench.make(f"KERNELS={MEDIAN} {SMALL}").returncode == 0
    assert [value(call, "--kernel") for call in bench.calls()[:-2]] == [MEDIAN, SMALL]


def test_only_what_changed_is_built_again(bench, monkeypatch):
    bench.run(SMALL)
    assert bench.steps() == ["--compile", "--link", "--package"]
    assert bench.run(SMALL).exists()
    assert bench.steps() == []
    bench.run(SMALL, MEDIAN)
    assert bench.steps() == ["--compile", "--link", "--package"]
    monkeypatch.setattr("mpfast.fpga.interface.MAX_FRAMES", 7)
    bench.run(SMALL, MEDIAN)
    assert bench.steps()[:2] == ["--compile", "--compile"]


@pytest.mark.parametrize(
    ("tool", "variable"), [("v++", "SOURCE=hls"), ("vivado", "SOURCE=rtl"), ("emconfigutil", "TARGET=hw_emu")]
)
def test_a_missing_tool_is_named_before_anything_is_built(bench, tool, variable):
    (bench.tools / tool).unlink()
    result = bench.make(variable)
    assert result.returncode
    assert f"{tool} is not on PATH" in result.stderr
    assert not bench.build.exists()


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("PLATFORM=u200", "one of u250, u280, u50, u55c"),
        ("TARGET=sw_emu", "TARGET: invalid choice"),
        ("SOURCE=", "SOURCE: invalid choice"),
        ("KERNELS=vadd", "vadd is no kernel"),
        (f"KERNELS={MEDIAN} {MedianKernel(9).name}", "no free slot"),
        (f"KERNELS={NETWORK}", "needs VNX=FOLDER"),
        (f"KERNELS={NETWORK} {NetworkKernel('paper').name}", "one network kernel"),
    ],
)
def test_a_wrong_variable_is_refused(bench, variable, message):
    result = bench.make(variable)
    assert result.returncode
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert bench.calls() == []


@pytest.mark.parametrize(
    ("old", "new", "mhz", "message"),
    [
        ("Final II = 1, Depth = 9", "Final II = 2, Depth = 9", 300, "missed: loop 'second' has II 2"),
        ("were satisfied", "were NOT satisfied", 300, "does not say that every loop met"),
        ("Pipelining result", "Something else", 300, "does not say that every loop met"),
        ("vitis_hls.log", "other.log", 300, "no log of Vitis HLS"),
        ("", "", 271, "reached 271 of 300 MHz"),
        ("", "", None, "does not state its clock"),
    ],
)
def test_a_slow_build_warns_each_time_and_fails_on_request(bench, monkeypatch, capsys, old, new, mhz, message):
    monkeypatch.setenv("STAND_IN_EDIT", json.dumps([old, new]))
    write_xclbin(Path(os.environ["STAND_IN_XCLBIN"]), mhz=mhz)
    for _ in range(2):
        built = bench.run(SMALL)
        assert built.exists()
        assert message in capsys.readouterr().err
    with pytest.raises(InputError, match=message):
        bench.run(SMALL, strict=True)
    assert not built.exists()
    assert bench.steps() == ["--compile", "--link", "--package"]


def test_strict_stops_before_linking(bench, monkeypatch):
    monkeypatch.setenv("STAND_IN_EDIT", json.dumps(["Final II = 1", "Final II = 2"]))
    assert "error: an initiation interval was missed" in bench.make("STRICT=1").stderr
    assert bench.steps() == ["--compile"]


@pytest.mark.parametrize(
    ("source", "old", "new", "message"),
    [
        ("hls", 'offset="0x1C"', 'offset="0x18"', "background0 .8 bytes at 0x18.* has background0 .8 bytes at 0x1c"),
        ("hls", 'name="width"', 'name="width_r"', "has width_r"),
        ("hls", 'dataWidth="64"', 'dataWidth="512"', "of 512 bits where"),
        ("hls", "ap_ctrl_hs", "ap_ctrl_chain", "has protocol ap_ctrl_chain"),
        ("hls", "kernel.xml", "other.xml", "lacks"),
        ("rtl", "port='m_axi_gmem_results'", "port='m_axi_gmem_pixels0'", "records .*m_axi_gmem_pixels0. where"),
    ],
)
def test_a_fault_in_what_vitis_made_fails_the_build_each_time(bench, monkeypatch, source, old, new, message):
    monkeypatch.setenv("STAND_IN_EDIT", json.dumps([old, new]))
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            bench.run(SMALL, source=source)
    assert "--link" not in bench.steps()


def test_a_failed_build_leaves_no_earlier_xclbin(bench, monkeypatch):
    earlier = bench.run(SMALL)
    monkeypatch.setenv("STAND_IN_FAIL", "--link")
    with pytest.raises(InputError, match="failed with status 1"):
        bench.run(MEDIAN)
    assert not earlier.exists()
