"""The Verilated and the C-simulated front ends against `PacketRing`, with modules of the true size."""

import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from packet_cases import (
    CASES,
    FRAME_BITS,
    LONG_CASES,
    SMALL,
    TICK,
    TIME_OUT,
    Outcome,
    Packet,
    Traffic,
    chaotic,
    check_survivors,
    front_end_sources,
    spoilt_in_every_way,
)

from mpfast.fpga import hls, network
from mpfast.fpga.interface import NetworkKernel
from mpfast.fpga.simulator import HARNESS, run_tool
from mpfast.jungfrau.packets import DESCRIPTOR, JUNGFRAU_MODULE, Fate

FOLDER = Path(__file__).parent
CLOCK = 300e6


def run(command, traffic):
    """Returns the outcome, and the numbers that the bench reports."""
    module_bytes = 2 * traffic.form.shape[0] * traffic.form.shape[1]
    stripe_bytes = (traffic.modules << traffic.frame_bits) * module_bytes // network.RING_STRIPES
    settings = traffic.modules, traffic.interfaces - 1, traffic.frame_bits
    parts = [struct.pack("<5I", *settings, stripe_bytes, len(traffic.events))]
    for socket, payload in (Packet(0, b"") if event is TICK else event for event in traffic.events):
        parts += [struct.pack("<2I", socket, len(payload)), payload]
    result = subprocess.run(command, input=b"".join(parts), capture_output=True, check=False)
    assert result.returncode == 0, result.stderr

    counts = np.frombuffer(result.stdout[-8 * len(Fate) :], "<u8")
    assert counts.sum() == traffic.sent
    modules = np.frombuffer(result.stdout[: -counts.nbytes], f"V{DESCRIPTOR.itemsize}, V{module_bytes}").tolist()
    return Outcome(modules, counts.tolist()), list(map(int, result.stderr.split()))


def check(outcome, traffic):
    right = traffic.outcome()
    assert outcome[1:] == right[1:]
    assert not [n for n, pair in enumerate(zip(outcome.modules, right.modules, strict=True)) if len(set(pair)) > 1]


def five_modules(frames):
    """Each sends through two interfaces, from its middle outwards, and all take turns on the wire."""
    traffic = Traffic(JUNGFRAU_MODULE, modules=5, interfaces=2)
    for frame in range(frames):
        modules = [traffic.frame(frame, module) for module in range(5)]
        traffic.send(packets[n] for step in range(64) for packets in modules for n in (63 - step, 64 + step))
    return traffic


def verilate(folder, form):
    command = ["verilator", "--cc", "--exe", "--build", "--prefix", "Vfront", "--top-module", "network_front_end"]
    command += ["--Mdir", ".", "--x-initial", "unique", "-CFLAGS", f"-std=c++17 -I{HARNESS}"]
    command += ["-MAKEFLAGS", "OPT_FAST=-O1 OPT_GLOBAL=-O0 VM_PARALLEL_BUILDS=0"]
    run_tool([*command, *front_end_sources(folder, form), FOLDER / "rtl_bench.cpp"], folder)
    return folder / "Vfront"


@pytest.fixture(scope="module")
def verilated(tmp_path_factory):
    return verilate(tmp_path_factory.mktemp("verilated"), JUNGFRAU_MODULE)


def test_the_rtl_on_large_rings_and_far_jumps(tmp_path):
    bench = verilate(tmp_path, SMALL)
    for case in LONG_CASES.values():
        check(run([bench, "1", "400"], traffic := case())[0], traffic)  # slowly enough for each frame to be read


# At this rate, the chaotic case closes frames faster than they can be read.
@pytest.mark.parametrize("name", [name for name in CASES if name != "chaotic"])
def test_the_rtl(verilated, name):
    traffic = CASES[name](JUNGFRAU_MODULE)
    check(run([verilated, "1"], traffic)[0], traffic)


@pytest.mark.parametrize("word_clocks", [1, 2])
@pytest.mark.parametrize("frames", [3, pytest.param(40, marks=pytest.mark.slow)])
def test_the_rtl_keeps_up_with_a_full_port(verilated, frames, word_clocks):
    traffic = five_modules(frames)
    outcome, (input_clocks, last_output) = run([verilated, str(word_clocks)], traffic)
    check(outcome, traffic)
    assert outcome.counts[Fate.USED] == traffic.sent
    rate, delay = frames * CLOCK / input_clocks, (last_output - input_clocks) / CLOCK
    print(f"simulated: five modules at {rate:.0f} Hz, the last out {1e6 * delay:.0f} us after its last packet")
    assert rate > 2000
    assert delay < 1 / rate  # so no backlog grows


def test_the_rtl_counts_what_a_slow_output_costs(verilated):
    traffic = five_modules(7).send(TIME_OUT)
    check_survivors(traffic, run([verilated, "12"], traffic)[0])


def compile_hls(folder, form, options):
    """Headers in `folder` go before those of hls/."""
    hls.sources(NetworkKernel("adaptive", form), folder)
    include = ["-I", folder, "-I", hls.HLS, "-I", HARNESS, "-isystem", hls.vendor_headers()]
    options = [*options, "-Werror", "-DMPFAST_CHECKED_CHANNELS", *include]
    run_tool([*hls.COMPILER, *options, FOLDER / "hls_bench.cpp", "-o", "bench"], folder)
    return folder / "bench"


@pytest.fixture(scope="module")
def c_simulated(tmp_path_factory):
    options = ["-O1", "-Wno-uninitialized", "-Wno-maybe-uninitialized"]  # AMD's wide ap_uint draws these
    return compile_hls(tmp_path_factory.mktemp("hls"), JUNGFRAU_MODULE, options)


@pytest.mark.parametrize("name", CASES)
def test_the_hls(c_simulated, name):
    traffic = CASES[name](JUNGFRAU_MODULE)
    check(run([c_simulated, "1", "0"], traffic)[0], traffic)


def test_the_hls_keeps_several_writes_outstanding(c_simulated):
    assert run([c_simulated, "1", "0"], CASES["ascending"](JUNGFRAU_MODULE))[1] == [hls.UNANSWERED_WRITES]


def check_small_modules(bench):
    cases = [case(SMALL) for case in CASES.values()] + [chaotic(SMALL, seed) for seed in range(1, 20)]
    for seed, traffic in enumerate(cases):
        check(run([bench, str(seed), "0"], traffic)[0], traffic)
    flood = Traffic(SMALL)
    frames, spoilt = list(map(flood.frame, range(4 << FRAME_BITS))), spoilt_in_every_way(flood.frame(0)[0])
    flood.send(*frames[:100], spoilt, *frames[100:])
    for seed in range(20):
        check_survivors(flood, run([bench, str(seed), "1"], flood)[0], len(spoilt))


def test_the_hls_on_more_traffic_and_in_a_flood(tmp_path):
    bench = compile_hls(tmp_path, SMALL, ["-O0", "-fsanitize=undefined", "-fno-sanitize=shift-base"])
    check_small_modules(bench)
    for case in LONG_CASES.values():
        check(run([bench, "1", "0"], traffic := case())[0], traffic)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("parser.hpp", "admitted = room;", "admitted = true;"),
        ("parser.hpp", "spoilt || beat != LAST_BEAT", "beat != LAST_BEAT"),
        ("ring.hpp", "ahead < -LATE_FRAMES", "ahead <= -LATE_FRAMES"),
        ("reader.hpp", "mask[index / PACKET_WORDS]", "mask[0]"),
        ("front_end.hpp", "- WAITING_ORDERS - 3", "+ 4"),
    ],
)
def test_a_fault_planted_in_the_hls_is_caught(tmp_path, name, old, new):
    text = (hls.HLS / "network" / name).read_text()
    assert text.count(old) == 1
    (tmp_path / "network").mkdir()
    (tmp_path / "network" / name).write_text(text.replace(old, new))
    bench = compile_hls(tmp_path, SMALL, ["-O0"])
    with pytest.raises(AssertionError):
        check_small_modules(bench)
