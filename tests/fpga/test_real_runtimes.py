"""Real pyxrt and pynq on XRT's no-op device. `make xrt-test` sets them up, and runs this on each."""

import os
from types import SimpleNamespace

import pytest
from card_fixtures import ADAPTIVE, PAPER, check_median, check_search, search_for, spotted, write_xclbin

from mpfast.backends.options import DeviceOptions
from mpfast.commands.diagnosis import diagnose_fpga
from mpfast.errors import DeviceError, InputError
from mpfast.fpga import hls
from mpfast.fpga.launch import Launch
from mpfast.fpga.selection import open_fpga
from mpfast.fpga.simulator import Simulator

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def xclbin(tmp_path_factory):
    if "MPFAST_RUNTIME" not in os.environ:
        pytest.skip("`make xrt-test` sets up XRT's no-op device")
    if os.environ["MPFAST_RUNTIME"] == "pynq":
        import pynq

        # The no-op device lacks one function, and its buffers come from malloc, so they must not be unmapped.
        pynq.pl_server.xrt_device.xrt.xclIPName2Index = lambda handle, name: 0
        pynq.buffer.libc = pynq.pl_server.xrt_device.libc = SimpleNamespace(munmap=lambda *_: 0)
    return write_xclbin(tmp_path_factory.mktemp("xrt") / "fixture.xclbin")


@pytest.fixture
def backend(xclbin):
    return open_fpga("fpga", DeviceOptions(xclbin=xclbin))


def compute_in_mapped_buffers(unit, used):
    """The device computes nothing, so the HLS kernel does, in the memory that the runtime has mapped."""
    start = unit.start

    def computing(buffers, scalars):
        run = start(buffers, scalars)
        launch = Launch({name: buffer.host for name, buffer in buffers.items()}, dict(scalars))
        launch.run(Simulator(unit.kernel, hls.library(unit.kernel)))
        used.add(unit.name)
        return run

    unit.start = computing


def test_the_card_and_its_kernels_are_found(backend, xclbin):
    assert backend.description.endswith(f"{xclbin}, through {os.environ['MPFAST_RUNTIME']}")
    assert (backend.rules, backend.max_depth) == (("adaptive", "paper"), 32)
    assert [finding.present for finding in diagnose_fpga()[:2]] == [True, True]


def test_a_card_that_computes_nothing_is_not_believed(backend):
    frames = spotted(3)
    with pytest.raises(DeviceError, match="without writing its status"):
        backend.search(frames, search_for(frames), 100)


def test_every_call_on_every_unit(backend):
    used = set()
    for unit in backend.runtime.units:
        compute_in_mapped_buffers(unit, used)
    for frames in spotted(2), spotted(7, (60, 300)):  # the buffers grow
        for kernel in ADAPTIVE, PAPER:
            check_search(backend, frames, search_for(frames, kernel.rule))
    check_median(backend, 9)
    assert len(used) == 4


def test_a_missing_card_is_refused(xclbin):
    with pytest.raises(InputError, match="there is no card 40"):
        open_fpga("fpga", DeviceOptions(device=40, xclbin=xclbin))
