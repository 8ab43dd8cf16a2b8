"""The whole network kernels behind their driver, against `PacketRing` and the CPU."""

import shutil
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
from card_fixtures import write_burst_header
from packet_cases import CASES, FRAME_BITS, TICK, Traffic
from raw_frames import conversion_for, photon_run, raw_of

from mpfast.backends.cpu.backend import CpuBackend
from mpfast.backends.interface import PHOTON_CONDITIONING, Conversion, Exposure, Search
from mpfast.backends.verify import compare_scans
from mpfast.errors import DeviceError, InputError, UnreadableFrame
from mpfast.fpga import hls, mailbox, network_driver, rtl
from mpfast.fpga.driver import FpgaBackend
from mpfast.fpga.interface import CONTROL, Control, Flag, NetworkKernel
from mpfast.fpga.network import QUEUED_ORDERS, QUEUES_ORDERS, STATE, UNLOGGED_MODULES
from mpfast.fpga.runtimes.simulated_card import SimulatedCard
from mpfast.fpga.simulator import run_tool
from mpfast.jungfrau.packets import JUNGFRAU_MODULE, OVERWRITTEN, Fate

SHAPE, SOURCES = JUNGFRAU_MODULE.shape, {"rtl-sim": rtl, "hls-sim": hls}
CONVERSION = conversion_for(SHAPE)
SEARCH = Search("adaptive", 200, 800, None, PHOTON_CONDITIONING)
both = pytest.mark.parametrize("name", SOURCES)


def small_card(name, modules, rule="adaptive"):
    """With the least ring."""
    card = SimulatedCard(SOURCES[name].library, [NetworkKernel(rule)], copies=1)
    (unit,) = card.units
    unit.banks = {
        argument: bank._replace(size=modules << FRAME_BITS + 18) if argument.startswith(("ring", "slots")) else bank
        for argument, bank in unit.banks.items()
    }
    return FpgaBackend(name, card).for_packets(rule)


@contextmanager
def listening(name, modules=1, interfaces=1, rule="adaptive"):
    backend = small_card(name, modules, rule)
    backend.listen(modules, interfaces)
    yield backend
    backend.mailbox.end()


def deliver(backend, events):
    for is_tick, group in groupby(events, lambda event: event is TICK):
        if is_tick:
            for _ in group:
                backend.mailbox.tick()
                backend.mailbox.run.proceed()
        else:
            backend.mailbox.run.deliver(group)


def packets_of(pixels, frame, module=0, **header):
    packets, sockets = JUNGFRAU_MODULE.cut(pixels, frame, module, **header)
    return list(zip(sockets.tolist(), (packet.tobytes() for packet in packets), strict=True))


def check_scans(backend, slots, search, conversions):
    frames = [Exposure(slot, None, conversion) for slot, conversion in zip(slots, conversions, strict=True)]
    scans = backend.scan(frames, search)
    assert all(slot.fetched is None for slot in slots)
    frames = [frame._replace(stored=frame.stored.copy_to_host()) for frame in frames]
    rights = CpuBackend().scan(frames, search)
    assert all(len(right.records) for right in rights)
    assert not any(map(compare_scans, scans, rights, frames))


@pytest.fixture(scope="module")
def raw():
    return raw_of(photon_run(3, SHAPE, {0, 1, 2}), CONVERSION)


def check_traffic(name, case):
    traffic = CASES[case](JUNGFRAU_MODULE)
    with listening(name, traffic.modules, traffic.interfaces) as backend:
        deliver(backend, traffic.events)
        backend.mailbox.drain()
        modules = [(slot.descriptor.tobytes(), slot.fetch().tobytes()) for slot in backend.closed()]
    right = traffic.outcome()
    assert backend.mailbox.state["counts"].tolist() == right.counts
    assert len(modules) == len(right.modules)
    assert all(ours == theirs for ours, theirs in zip(modules, right.modules, strict=True))


@both
@pytest.mark.parametrize("case", ["centre_out", "lost", "repeated", "truncated", "foreign", "renumbered"])
def test_the_log_the_counts_and_the_ring(name, case):
    check_traffic(name, case)


def check_orders(name, raw, rule="adaptive"):
    other = Conversion(CONVERSION.pedestals + np.uint16(9), CONVERSION.factors // 2)
    backgrounds = np.random.default_rng(0).integers(500, 540, (2, *SHAPE), np.uint16)
    backgrounds[:, 100:110] = 0xFFFF
    sent = [packets_of(pixels, 5, module) for module, pixels in enumerate(raw)]
    del sent[1][40]
    with listening(name, 3, rule=rule) as backend:
        deliver(backend, [*sent[0], *sent[1], *sent[2], TICK, TICK])
        slots = backend.closed()
        check_scans(backend, slots, Search(rule, 200, 800, backgrounds[0], PHOTON_CONDITIONING), [CONVERSION] * 3)
        check_scans(backend, slots[2:], Search(rule, 300, 900, backgrounds[1], PHOTON_CONDITIONING, 2), [CONVERSION])
        check_scans(backend, slots[:1], Search(rule, 900, 800, None, PHOTON_CONDITIONING, 1), [other])
    assert (backend.counters()["runs"], backend.counters()["frames"]) == (3, 5)


@both
@pytest.mark.parametrize("rule", ["adaptive", pytest.param("paper", marks=pytest.mark.slow)])
def test_slots_are_scanned_as_on_the_cpu(name, rule, raw):
    check_orders(name, raw, rule)


def test_an_order_keeps_its_rate(raw):
    """Without the halves of the planes that stay on the chip, the results would be the same but late."""
    search = replace(SEARCH, background=np.full(SHAPE, 500, np.uint16))
    with listening("rtl-sim") as backend:
        deliver(backend, [packet for frame in range(3) for packet in packets_of(raw[frame], frame)])
        slots, before = backend.closed(), backend.counters()["cycles"]
        check_scans(backend, slots, search, [CONVERSION] * 3)
        assert backend.counters()["cycles"] - before <= 68_000  # it needs 66,000, and is looked at every 2,000


def check_dense_spots(name):
    """Their patches take longer to write than their rows to read, so the readers of all planes must wait."""
    photons = photon_run(1, SHAPE, ())
    photons[0, 100:132:8, 4::8] += 20
    background = np.random.default_rng(0).integers(500, 520, SHAPE, np.uint16)
    with listening(name) as backend:
        deliver(backend, packets_of(raw_of(photons, CONVERSION)[0], 5))
        check_scans(backend, backend.closed(), replace(SEARCH, background=background), [CONVERSION])


@both
def test_dense_spots_hold_up_the_scan_and_spoil_nothing(name):
    check_dense_spots(name)


@both
@pytest.mark.parametrize("field", ["conversion", "background"])
@pytest.mark.parametrize("place", [1 << 8, 1 << 15])
def test_an_order_for_planes_beyond_the_buffers_goes_astray(name, field, place, raw, monkeypatch):
    """A kernel that dropped the high bits of a plane's place would scan with the first plane instead."""
    backend = small_card(name, 1)
    backend.listen(1, 1)
    deliver(backend, packets_of(raw[0], 5))
    fields = backend._fields
    monkeypatch.setattr(backend, "_fields", lambda *settled: fields(*settled) | {field: place})
    search = Search("adaptive", 200, 800, np.full(SHAPE, 500, np.uint16), PHOTON_CONDITIONING)
    with pytest.raises(DeviceError, match="outside its buffers"):
        backend.scan([Exposure(slot, None, CONVERSION) for slot in backend.closed()], search)


@both
def test_an_order_without_a_background_reads_none(name, raw, monkeypatch):
    with listening(name) as backend:
        deliver(backend, packets_of(raw[0], 5))
        fields = backend._fields
        monkeypatch.setattr(backend, "_fields", lambda *settled: fields(*settled) | {"background": 1 << 15})
        check_scans(backend, backend.closed(), SEARCH, [CONVERSION])


@both
def test_orders_wait_in_a_queue_and_keep_their_results_apart(name, raw):
    """Each storage cell has settings of its own, and so an order of its own."""
    searches = [Search("adaptive", 150 + 10 * cell, 700, None, PHOTON_CONDITIONING, cell % 4) for cell in range(5)]

    def arrive(frame, cell):
        packets = packets_of(raw[frame % 3], 2 * frame, daq_info=cell << 8)
        deliver(backend, packets[8 * cell : 8 * cell + 32])

    with listening(name) as backend:
        for cell, search in enumerate(searches):
            backend._last_settled[0, cell << 8] = search, CONVERSION
            arrive(cell, cell)
        deliver(backend, [TICK, TICK])
        slots = backend.closed()
        assert [slot.orders_waiting for slot in slots] == [0] + [1] * QUEUED_ORDERS
        for slot, search in reversed(list(zip(slots, searches, strict=True))):
            check_scans(backend, [slot], search, [CONVERSION])
    assert backend.counters()["runs"] == len(searches)


def test_the_rtl_works_if_every_register_starts_at_one(raw, monkeypatch):
    monkeypatch.setenv("MPFAST_RTL_ONES", "1")
    with listening("rtl-sim") as backend:
        deliver(backend, packets_of(raw[0], 0))
        check_scans(backend, backend.closed(), SEARCH, [CONVERSION])
    assert backend.mailbox.state["counts"].sum() == JUNGFRAU_MODULE.packets


def test_planes_are_not_replaced_under_an_order_that_waits(raw, monkeypatch):
    monkeypatch.setattr(network_driver, "CONVERSIONS", 1)
    conversions = [CONVERSION, Conversion(CONVERSION.pedestals, CONVERSION.factors // 2)]
    with listening("hls-sim") as backend:
        deliver(backend, packets_of(raw[0], 0) + packets_of(raw[1], 1))
        check_scans(backend, backend.closed(), SEARCH, conversions)


def test_a_kernel_that_has_no_queue_is_ended_and_refused(monkeypatch):
    look = mailbox.Mailbox.look

    def look_at_an_earlier_kernel(self):
        look(self)
        self.state["flags"] &= 0x7F

    monkeypatch.setattr(mailbox.Mailbox, "look", look_at_an_earlier_kernel)
    backend = small_card("hls-sim", 1)
    with pytest.raises(InputError, match="built by an earlier mpfast"):
        backend.listen(1, 1)
    assert backend.runtime.units[0].simulator.read(CONTROL) & Control.IDLE


def test_planes_make_room_and_modules_are_scanned_ahead(raw, monkeypatch):
    monkeypatch.setattr(network_driver, "CONVERSIONS", 1)
    other = Conversion(CONVERSION.pedestals, CONVERSION.factors // 2)
    with listening("hls-sim") as backend:
        for frame, conversion in enumerate([CONVERSION, CONVERSION, other]):
            deliver(backend, packets_of(raw[frame], frame))
            check_scans(backend, backend.closed(), SEARCH, [conversion])
            assert backend.counters()["frames"] == [1, 2, 4][frame]


def test_what_the_card_cannot_scan_is_fetched(raw):
    with listening("hls-sim") as backend:
        deliver(backend, [packet for frame in range(3) for packet in packets_of(raw[0], frame)])
        masked, crowded, other_rule = (Exposure(slot, None, CONVERSION) for slot in backend.closed())
        for frame, search in (
            (masked._replace(invalid=np.eye(*SHAPE, dtype=bool)), SEARCH),
            (crowded, Search("adaptive", 0, 300, None, PHOTON_CONDITIONING)),
            (other_rule, Search("paper", 900, 0, None, PHOTON_CONDITIONING)),
        ):
            (scan,) = backend.scan([frame], search)
            assert frame.stored.fetched is not None
            assert not compare_scans(scan, CpuBackend().scan([frame], search)[0], frame)
    assert (backend.counters()["frames"], backend.counters()["frames_too_crowded"]) == (1, 1)


@both
def test_a_slot_that_may_have_been_overwritten_is_refused(name, raw):
    traffic, safe = Traffic(JUNGFRAU_MODULE), (1 << FRAME_BITS) - UNLOGGED_MODULES
    strays = [traffic.frame(0)[0].changed(frame=2 * frame) for frame in range(1, safe + 2)]
    with listening(name) as backend:
        deliver(backend, packets_of(raw[0], 0) + strays[:-1])
        first = backend.closed()[0]
        np.testing.assert_array_equal(first.copy_to_host(), raw[0])
        deliver(backend, strays[-1:])  # and nobody has looked at the log since
        with pytest.raises(UnreadableFrame, match=OVERWRITTEN):
            first.fetch()
        with pytest.raises(UnreadableFrame, match=OVERWRITTEN):
            backend.scan([Exposure(first, None, CONVERSION)], SEARCH)


def check_ending(name, raw):
    backend, packets = small_card(name, 1), packets_of(raw[0], 1)
    for sent in 5, 3:
        backend.listen(1, 1)
        deliver(backend, packets[:sent])
        backend.mailbox.drain()
        deliver(backend, packets[sent : 2 * sent])
        (slot,) = backend.closed()
        assert np.count_nonzero(~JUNGFRAU_MODULE.missing(slot.descriptor)) == sent
        assert backend.mailbox.state["counts"].sum() == backend.mailbox.state["counts"][Fate.USED] == sent
        backend.mailbox.end()
    backend.listen(1, 1)
    backend.mailbox.run.simulator.send(packets)
    backend.mailbox.run.proceed()
    backend.mailbox.end()  # amid the packets


@both
def test_a_run_ends_cleanly_and_the_next_starts_afresh(name, raw):
    check_ending(name, raw)


@both
@pytest.mark.parametrize("settings", [(0, 1, 6), (9, 1, 6), (1, 3, 6), (1, 1, 5), (1, 1, 13)])
def test_illegal_settings_are_refused(name, settings):
    with listening(name) as backend:
        pass
    with pytest.raises(DeviceError, match="ILLEGAL"):
        mailbox.Mailbox(backend._buffers, *settings)
    refused = np.zeros(1, STATE)
    refused["flags"], refused["drained"] = Flag.WRITTEN | Flag.ILLEGAL | QUEUES_ORDERS, 1
    assert backend._buffers.held["reports"].host[: STATE.itemsize].tobytes() == refused.tobytes()


def test_the_hls_compiles_as_vitis_sees_it(tmp_path):
    members = "ap_uint<D> data; ap_uint<D / 8> keep; ap_uint<1> last; ap_uint<T> dest;"
    (tmp_path / "ap_axi_sdata.h").write_text(f"template <int D, int U, int I, int T> struct ap_axiu {{ {members} }};")
    write_burst_header(tmp_path)
    top, *_ = hls.sources(NetworkKernel("paper"), tmp_path)
    include = "-I.", "-I", hls.HLS, "-isystem", hls.vendor_headers()
    run_tool([*hls.COMPILER, "-Werror", "-fsyntax-only", *include, top], tmp_path)


def test_more_modules_than_fit_are_refused():
    with pytest.raises(InputError, match="up to 2 modules, not 3"):
        small_card("hls-sim", 2).listen(3, 1)


def test_a_kernel_that_hangs_gets_no_further_order(raw, monkeypatch):
    with listening("hls-sim") as backend:
        deliver(backend, packets_of(raw[0], 0))
        frame = Exposure(backend.closed()[0], None, CONVERSION)
        with monkeypatch.context() as patch:
            patch.setattr(mailbox, "patience", lambda _: 0)
            with pytest.raises(DeviceError, match="timed out"):
                backend.scan([frame], SEARCH)
        with pytest.raises(DeviceError, match="timed out"):
            backend.scan([frame], SEARCH)
        np.testing.assert_array_equal(frame.pixels, raw[0])  # for the CPU to take over


@pytest.mark.slow
@both
def test_the_log_starts_over_and_a_host_that_it_has_lapped_knows(name, monkeypatch):
    for module in mailbox, rtl.network:
        monkeypatch.setattr(module, "LOGGED_MODULES", 16)
    packet = Traffic(JUNGFRAU_MODULE).frame(0)[0]
    with listening(name) as backend:
        logged = []
        for frames in range(7), range(7, 14), range(14, 21), range(21, 41):
            deliver(backend, [packet.changed(frame=2 * frame) for frame in frames])
            logged += [slot.serial for slot in backend.closed()]
    assert logged == [*range(20), *range(32, 40)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("rtl/kernels/network_kernel.sv", "n == 0 ? ORDER_BACKGROUND_AT", "n == 9 ? ORDER_BACKGROUND_AT"),
        ("rtl/kernels/network_kernel.sv", "packets_tvalid && listening", "packets_tvalid"),
        ("rtl/kernels/network_kernel.sv", "tick || !listening", "tick"),
        ("rtl/network/network_commands.sv", "if (scanned) begin", "begin"),
        ("rtl/network/network_reports.sv", "closed_q[LOG_BITS-1:0]} + 1'b1", "closed_q[LOG_BITS-1:0]} + 2'd2"),
        ("hls/network/kernel.hpp", "map5 + maps", "map0 + maps"),
        ("hls/network/kernel.hpp", "first_word + 1 + frame", "first_word + 1"),
        ("hls/network/intake.hpp", "if (listening) arrivals", "arrivals"),
    ],
)
def test_a_planted_fault_is_caught(tmp_path, monkeypatch, raw, path, old, new):
    source = path.partition("/")[0]
    shutil.copytree(rtl.CHECKOUT / source, tmp_path / source)
    text = (tmp_path / path).read_text()
    assert text.count(old) == 1
    (tmp_path / path).write_text(text.replace(old, new))
    monkeypatch.setattr(SOURCES[name := f"{source}-sim"], source.upper(), tmp_path / source)
    monkeypatch.setattr("mpfast.fpga.simulator.CACHE", tmp_path)
    monkeypatch.setattr(mailbox, "patience", lambda _: 2)
    SOURCES[name].library(NetworkKernel("adaptive"))
    with pytest.raises((AssertionError, RuntimeError, DeviceError, ValueError)):
        check_orders(name, raw)
        check_ending(name, raw)
