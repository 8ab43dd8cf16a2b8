import os
import signal
from pathlib import Path

import pytest

TESTS = Path(__file__).parent

# A shell starts a background job with Ctrl-C ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# What needs a compiler, a simulator, a browser, Tcl or CUDA: these folders and files, and every backend but the CPU's.
NEED_TOOLS = "gpu hls rtl fpga/test_driver.py fpga/test_host_scripts.py xclbin/test_make_xclbin.py test_devices.py"
NEED_TOOLS += " network/test_front_ends.py network/test_network_kernels.py live/test_card.py live/test_card_port.py"
NEED_TOOLS += " fpga/test_scan_kernels.py view/test_view_in_a_browser.py"

# Test data that was made for this project, and so may be absent where the public files are present.
DERIVED_DATA = {
    "test_the_peaks_of_the_cspad_frame_are_on_its_lattice": "real/lattice",
    "test_default_options_on_patterns_from_condor": "spi/dim.cxi",
    "test_files_written_by_dragonfly": "spi/dim.cxi",
}


@pytest.fixture(autouse=True)
def live_parts_do_not_age(monkeypatch):
    """However slow the machine, a live run is cut into parts only where a test asks for it."""
    for name in "PART_SECONDS", "SERIES_SECONDS":
        monkeypatch.setattr(f"mpfast.live.parts.{name}", 1e6)


def needs_tools(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return (
        any(item.path.is_relative_to(TESTS / part) for part in NEED_TOOLS.split())
        or item.path.is_relative_to(TESTS.parent / "rtl_tests")
        or parameters.get("name_of_backend", "cpu") != "cpu"
        or any(
            isinstance(value, str) and value in ("rtl-sim", "hls-sim", "emulated-gpu") for value in parameters.values()
        )
        or any("MPICH" in mark.kwargs.get("reason", "") for mark in item.iter_markers("skipif"))
    )


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    folder = os.environ.get("MPFAST_TEST_DATA")
    for item in items:
        if needs_tools(item):
            item.add_marker("tools")
        part = DERIVED_DATA.get(item.name.partition("[")[0])
        if folder and part and not Path(folder, part).exists():
            item.add_marker(pytest.mark.skip(reason=f"MPFAST_TEST_DATA has no {part}"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of public detector files."""
    folder = os.environ.get("MPFAST_TEST_DATA")
    if not folder:
        pytest.skip("MPFAST_TEST_DATA does not name the folder of real detector files")
    return Path(folder).resolve() / "real"
