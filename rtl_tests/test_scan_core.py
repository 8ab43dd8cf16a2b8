"""The scan core's cocotb bench, and the faults that it must notice."""

import pytest
from icarus import planted, simulate

from mpfast.fpga import rtl
from mpfast.fpga.interface import ScanKernel

STALLS, EDGES = "frames_of_mixed_settings_under_stalls", "patches_at_every_edge"
WIDEST, RESET = "output=patches", "reset_in_mid_frame"
FAULTS = {  # the file, its text, the faulty text and the test that fails
    "no rounding": ("scan_convert.sv", "2 * ZERO_LEVEL + 1", "2 * ZERO_LEVEL", STALLS),
    "a dead pixel is valid": ("scan_convert.sv", " || chosen_factor == '0", "", STALLS),
    "pairs are not diagonal": ("scan_thumbnail.sv", "(lane^1)", "lane", STALLS),
    "part of a cell counts": ("scan_thumbnail.sv", "< width[COLUMN_BITS:2]", "<= width[COLUMN_BITS:2]", STALLS),
    "steps outlive a reset": ("scan_thumbnail.sv", "if (rst) {samples, ends_cells}", "if (rst) ends_cells", RESET),
    "a patch passes the edge": ("scan_gather.sv", "(n) < to_edge", "(n) <= to_edge", EDGES),
    "the window is a row short": ("scan_gather.sv", "4'(PATCH_RADIUS)", "4'(PATCH_RADIUS - 1)", EDGES),
    "patches overrun their queue": ("scan_gather.sv", ".SLACK(6)", ".SLACK(0)", WIDEST),
    "levels overrun their queue": ("scan_queue.sv", "SLACK = 12", "SLACK = 4", WIDEST),
    "cells overrun their queue": ("scan_thumbnail.sv", "SLACK(STEPS + 4)", "SLACK(-2)", "output=thumbnail"),
    "the delay line is too short": ("scan_core.sv", "GATHER_DELAY_ROWS *", "8 *", WIDEST),
}


def bench(sources, folder, adaptive=1, env=None, max_width=256):
    simulate("scan_core", sources, "scan_core_bench", folder, {"ADAPTIVE": adaptive, "MAX_WIDTH": max_width}, env)


@pytest.mark.parametrize("adaptive", [1, pytest.param(0, marks=pytest.mark.slow)])
def test_bench(adaptive, tmp_path):
    bench(rtl.sources(ScanKernel("adaptive"), tmp_path), tmp_path, adaptive)


def test_the_queue_of_cells_grows_with_the_width(tmp_path):
    env = {"COCOTB_TEST_FILTER": "a_row_of_cells_waits"}
    bench(rtl.sources(ScanKernel("adaptive"), tmp_path), tmp_path, env=env, max_width=1024)


def test_the_plane_reader(tmp_path):
    sources, parameters = rtl.sources(ScanKernel("adaptive"), tmp_path), {"BITS": 64, "WORDS": 512}
    simulate("scan_plane_reader", sources, "scan_plane_reader_bench", tmp_path, parameters)


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, tmp_path, capfd):
    *edit, test = FAULTS[fault]
    sources = planted(rtl.sources(ScanKernel("adaptive"), tmp_path), tmp_path, *edit)
    with pytest.raises(SystemExit):
        bench(sources, tmp_path, env={"COCOTB_TEST_FILTER": test})
    assert f"{test} failed" in capfd.readouterr().out
