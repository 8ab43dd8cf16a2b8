"""The network kernel's lint, its cocotb benches, and faults planted to see that the front end's bench catches them."""

import subprocess

import pytest
from cocotb_tools.check_results import get_results
from icarus import planted, simulate
from packet_cases import SMALL, front_end_sources

from mpfast.fpga import rtl
from mpfast.fpga.interface import NetworkKernel

TOP = "network_front_end"


def test_lint(tmp_path):
    kernel = NetworkKernel("adaptive")
    command = ["verilator", "--lint-only", "-Wall", "--top-module", kernel.name, *rtl.sources(kernel, tmp_path)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")


def test_bench(tmp_path):
    simulate(TOP, front_end_sources(tmp_path, SMALL), "network_bench", tmp_path)


def test_the_whole_kernel(tmp_path):
    kernel = NetworkKernel("paper")
    simulate(kernel.name, rtl.sources(kernel, tmp_path), "network_kernel_bench", tmp_path)


@pytest.mark.parametrize(
    ("stage", "old", "new", "test"),
    [
        ("parser", "ends_pixels && kept_q && !spoilt_q", "ends_pixels && !spoilt_q", "truncated"),
        ("parser", " || !kept_q || ends_pixels", " || !kept_q", "truncated"),
        ("parser", "two_interfaces ? socket_q[0]", "two_interfaces ? !socket_q[0]", "centre_out"),
        ("parser", "(BUFFERED_PACKETS - 1)", "(BUFFERED_PACKETS + 1)", "stopped_memory.*None"),
        ("parser", " && admitted_q ? ", " ? ", "stopped_memory.*None"),
        ("ring", "uses = state_q == MARK && !repeated_q", "uses = state_q == MARK", "repeated"),
        ("ring", " && behind_q && !previous_q", " && behind_q", "shuffled"),
        ("ring", "if (jumped_q) seen_q", "if (!jumped_q) seen_q", "chaotic"),
        ("ring", "jumps = forgotten || ", "jumps = ", "renumbered"),
        ("writer", "{1'b0, place} < places", "{1'b0, place} < places - 1'b1", "wrapping"),
        ("front_end", " && !lead[15]", "", "late_answers"),
        ("reader", "mask_q <= mask_q >> 1", "mask_q <= mask_q", "lost"),
    ],
)
def test_a_planted_fault_is_caught(tmp_path, stage, old, new, test):
    sources = planted(front_end_sources(tmp_path, SMALL), tmp_path, f"network_{stage}.sv", old, new)
    with pytest.raises(SystemExit):
        simulate(TOP, sources, "network_bench", tmp_path, env={"COCOTB_TEST_FILTER": test})
    assert get_results(next(tmp_path.glob("*.xml"))) == (1, 1)
