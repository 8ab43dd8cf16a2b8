"""Whole jobs on a device: the same results as the CPU, whatever the device does."""

import json

import h5py
import numpy as np
import pytest
from emulated_gpu import install

import mpfast
from mpfast.backends import choice, open_backend
from mpfast.backends.options import DeviceOptions
from mpfast.commands.main import main
from mpfast.job import find_hits
from mpfast.pipeline.settings import Settings
from mpfast.simulation import simulate_frames

FRAMES = 60


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "run.npy"
    np.save(path, [pixels for pixels, *_ in simulate_frames("counter", frames=FRAMES, size=192, hit_rate=0.5, seed=3)])
    return path


def results(folder):
    with h5py.File(folder / "peaks.h5") as file:
        peaks = {name: dataset[:].tobytes() for name, dataset in file["entry_1/result_1"].items()}
    return (folder / "frames.csv").read_text(), (folder / "hits.lst").read_text(), peaks


@pytest.fixture(scope="module")
def on_cpu(run, tmp_path_factory):
    folders = {rule: tmp_path_factory.mktemp(rule) for rule in ("adaptive", "paper")}
    for rule, folder in folders.items():
        summary = find_hits([run], folder, settings=Settings(rule), backend="cpu")
        assert 5 < summary["hits"] < FRAMES - 5
    return {rule: results(folder) for rule, folder in folders.items()}


def find(run, folder, *options):
    assert main(["find", str(run), "-o", str(folder), *options]) == 0
    return json.loads((folder / "summary.json").read_text())


@pytest.mark.parametrize("rule", ["adaptive", "paper"])
@pytest.mark.parametrize("backend", ["hls-sim", "rtl-sim"])
def test_a_sound_device_does_all_the_work(run, on_cpu, tmp_path, backend, rule):
    summary = find(run, tmp_path, "--backend", backend, "--rule", rule)
    assert results(tmp_path) == on_cpu[rule]
    counters = summary["device"]["counters"]
    assert (summary["backend"], summary["device"]["failures"]) == (backend, [])
    assert counters["searches"] >= FRAMES and "searches_on_cpu" not in counters
    assert 1 <= counters["searches_cross_checked"] < FRAMES / 5
    assert ("medians" in counters, "cycles" in counters) == (rule == "paper", backend == "rtl-sim")


@pytest.mark.parametrize(("rule", "run_number"), [("adaptive", 0), ("adaptive", 5), ("paper", 33), ("paper", 37)])
@pytest.mark.parametrize("fault", ["hang", "error", "corrupt", "stale", "vanish", "silent"])
def test_a_fault_changes_no_result(run, on_cpu, tmp_path, monkeypatch, capsys, fault, rule, run_number):
    monkeypatch.setenv("MPFAST_SIM_FAULT", f"{fault}@{run_number}")
    share = "1" if fault == "silent" else "0"
    summary = find(run, tmp_path, "--backend", "hls-sim", "--rule", rule, "--cross-check", share)
    assert results(tmp_path) == on_cpu[rule]
    assert len(summary["device"]["failures"]) == 1 and summary["device"]["counters"]["searches_on_cpu"] > 0
    assert "The CPU took over from hls-sim" in capsys.readouterr().err


@pytest.mark.parametrize("rule", ["adaptive", "paper"])
@pytest.mark.parametrize("fault", [None, 719])
def test_the_gpu_backend_on_the_emulator(run, on_cpu, tmp_path, monkeypatch, rule, fault):
    install(monkeypatch).fault = fault
    device = find(run, tmp_path, "--backend", "gpu", "--rule", rule)["device"]
    assert results(tmp_path) == on_cpu[rule]
    assert bool(device["failures"]) == ("searches_on_cpu" in device["counters"]) == bool(fault)


def test_frames_spoilt_before_a_cross_check_fails_are_judged_again(run, on_cpu, tmp_path, monkeypatch):
    monkeypatch.setenv("MPFAST_SIM_FAULT", "silent@1+")
    find(run, tmp_path / "unchecked", "--backend", "hls-sim", "--cross-check", "0")
    assert results(tmp_path / "unchecked") != on_cpu["adaptive"]
    summary = find(run, tmp_path / "checked", "--backend", "hls-sim", "--cross-check", "0.02")
    assert results(tmp_path / "checked") == on_cpu["adaptive"]
    assert "cross-check failed" in summary["device"]["failures"][0]


def test_hit_finder_warns_when_the_cpu_takes_over(run, monkeypatch):
    monkeypatch.setenv("MPFAST_SIM_FAULT", "hang@1")
    frames = np.load(run)[:20]
    with pytest.warns(UserWarning, match="took over from hls-sim.*timed out"):
        scores = [result.score for result in mpfast.HitFinder("hls-sim").process(frames)]
    np.testing.assert_array_equal(scores, [result.score for result in mpfast.HitFinder("cpu").process(frames)])


@pytest.fixture
def simulated_card_is_present(monkeypatch):
    monkeypatch.setattr(choice, "PREFERRED", ("hls-sim",))


def test_auto_takes_a_device_that_passes_the_self_test(run, on_cpu, tmp_path, simulated_card_is_present, capsys):
    summary = find(run, tmp_path)
    assert summary["backend"] == "hls-sim" and results(tmp_path) == on_cpu["adaptive"]
    assert "Backend: hls-sim (it passed the self-test)" in capsys.readouterr().err


def test_auto_passes_over_a_device_that_fails_it(simulated_card_is_present, monkeypatch):
    monkeypatch.setenv("MPFAST_SIM_FAULT", "silent@4")
    backend, why = choice.choose_backend("auto")
    assert backend.name == "cpu" and "not hls-sim: it failed the self-test" in why


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--kernels", "mpfast1_paper_b16_l64"], "no kernel for the adaptive rule"),
        (["--kernels", "mpfast1_adaptive_b16_l64", "mpfast1_median_b16_l32_d8"], "--background-depth"),
        (["--kernels", "mpfast0_adaptive_b16_l64"], "no kernel of this version"),
        (["--cross-check", "2"], "from 0 to 1"),
    ],
)
def test_a_device_that_does_not_fit_is_refused(run, tmp_path, capsys, options, cause):
    assert main(["find", str(run), "-o", str(tmp_path / "out"), "--backend", "hls-sim", *options]) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_card_without_the_adaptive_kernel_runs_the_paper_rule(run, on_cpu, tmp_path):
    kernels = "mpfast1_paper_b16_l64", "mpfast1_median_b16_l32_d32"
    summary = find_hits(
        [run], tmp_path, settings=Settings("paper"), backend="hls-sim", device=DeviceOptions(kernels=kernels)
    )
    assert results(tmp_path) == on_cpu["paper"] and summary["device"]["failures"] == []


def test_verify_passes_a_sound_backend(run, tmp_path, capsys):
    assert main(["verify", "--backend", "cpu", str(run), "--frames", "3", "--save", str(tmp_path)]) == 0
    assert "and 9 cases from your frames" in capsys.readouterr().out and not list(tmp_path.iterdir())


def test_verify_gives_an_8_bit_kernel_the_cases_that_fit(capsys):
    assert main(["verify", "--backend", "hls-sim", "--kernels", "mpfast1_paper_b8_l1"]) == 0
    assert int(capsys.readouterr().out.split()[-3]) > 20


def test_verify_shows_and_saves_the_first_difference(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MPFAST_SIM_FAULT", "silent@0+")
    for _ in range(2):
        assert main(["verify", "--backend", "hls-sim", "--save", str(tmp_path)]) == 1
    assert "First difference: " in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["difference-1.npz", "difference-2.npz"]
    saved = np.load(tmp_path / "difference-1.npz")
    assert (
        saved["pixels"].ndim == 2 and saved["rule"] in ("adaptive", "paper") and "key point" in str(saved["difference"])
    )


def test_doctor_names_what_is_missing(capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert main(["doctor", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    missing = " ".join(finding["detail"] for finding in report["findings"] if not finding["present"])
    assert "make simulators" in missing
    assert open_backend(report["auto"]).name == report["auto"]


@pytest.mark.parametrize("backend", ["hls-sim", "rtl-sim"])
def test_real_frames(real_data, tmp_path, backend):
    """A hit and a blank; the slow test below takes all the thaumatin frames."""
    files = [real_data / "frames" / f"thau_3_2_{number:04}.cbf.bz2" for number in (5, 16)]
    assert same_as_cpu(files, tmp_path, backend, "adaptive")["hits"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["adaptive", "paper"])
@pytest.mark.parametrize("backend", ["hls-sim", "rtl-sim"])
def test_all_thaumatin_frames(real_data, tmp_path, backend, rule):
    assert same_as_cpu(sorted(real_data.glob("frames/thau_*")), tmp_path, backend, rule)["frames"] == 5


def same_as_cpu(files, folder, backend, rule):
    for name in "cpu", backend:
        summary = find_hits(files, folder / name, settings=Settings(rule), backend=name)
    assert results(folder / backend) == results(folder / "cpu")
    assert summary["device"]["failures"] == [] and "searches_on_cpu" not in summary["device"]["counters"]
    return summary
