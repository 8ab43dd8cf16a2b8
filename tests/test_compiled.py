"""The cache of compiled code."""

import os
import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
from fabio.cbfimage import CbfImage
from raw_frames import conversion_for, photon_run, raw_of
from test_find_command import make_frames, write_run

from mpfast.commands.compile import COMPILING
from mpfast.support import code_cache, compiled


def test_a_change_to_a_step_from_another_folder_renews_the_cache(tmp_path, monkeypatch):
    uses = "from mpfast.support.compiled import compiled\n"
    sources = {
        "pipeline/outer.py": uses + "from mpfast.cpu.kernel import kernel\n",
        "cpu/kernel.py": uses + "from mpfast.cpu.constants import LIMIT\n",
        "cpu/constants.py": "LIMIT = 1\n",
        "cpu/other.py": uses,
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(compiled, "_PACKAGE", tmp_path)

    def renews(name):
        before = compiled._edition.__wrapped__(tmp_path / "pipeline/outer.py")
        (tmp_path / name).write_text(sources[name] + "# changed\n")
        return compiled._edition.__wrapped__(tmp_path / "pipeline/outer.py") != before

    assert list(map(renews, sources)) == [True, True, True, False]


def test_a_second_find_compiles_nothing_and_spares_scipy(tmp_path):
    """One call of NumPy's median in compiled code would bring in SciPy's BLAS, a tenth of a short run."""
    run = write_run(tmp_path / "run.h5", make_frames(20, [2])[0])
    command = [sys.executable, "-X", "importtime", "-m", "mpfast", "find", run, "-o", tmp_path / "out", "--overwrite"]
    imports = [subprocess.run(command, capture_output=True, text=True, check=True).stderr for _ in range(2)][1]
    assert "mpfast.pipeline.examine" in imports and "scipy.linalg" not in imports


def run_python(*words, cache):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    return subprocess.Popen([sys.executable, *map(str, words)], env=environment, stderr=subprocess.PIPE, text=True)


def messages_of(process):
    messages = process.communicate()[1]
    assert process.returncode == 0, messages
    return messages


def test_a_first_find_says_that_it_compiles_and_after_the_command_no_input_does(tmp_path):
    cache, frames = tmp_path / "cache", make_frames(20, [2])[0]

    def find(*words):
        return messages_of(
            run_python("-m", "mpfast", "find", *words, "-o", tmp_path / "out", "--overwrite", cache=cache)
        )

    plain = write_run(tmp_path / "plain.h5", frames)
    assert find(plain).count(COMPILING) == 1
    messages_of(run_python("-m", "mpfast", "compile", cache=cache))
    compiled_ahead = sorted(cache.glob("*/mpfast*"))

    with h5py.File(masked := write_run(tmp_path / "masked.h5", frames.astype("f4")), "a") as file:
        file["entry_1/data_1/mask"] = (np.random.default_rng(0).random(frames.shape) < 0.01).astype("u4")
    CbfImage(data=frames[2].astype("i4")).write(str(tmp_path / "frame.cbf"))
    np.save(tmp_path / "raw.npy", raw_of(photon_run(3, (1024, 1024), [1]), conversion := conversion_for((1024, 1024))))
    np.save(tmp_path / "pedestal.npy", conversion.pedestals_in_adu())
    for words in (
        [masked, "--save-hits"],
        [tmp_path / "frame.cbf"],
        [write_run(tmp_path / "packed.h5", np.tile(frames.astype("u4"), (4, 4)), **hdf5plugin.Bitshuffle())],
        [tmp_path / "raw.npy", "--pedestal", tmp_path / "pedestal.npy", "--photon-energy", 12400],
        [plain, "--rule", "paper", "--threshold", 20],
    ):
        assert COMPILING not in find(*words), words
    assert sorted(cache.glob("*/mpfast*")) == compiled_ahead


COUNT_COMPILING = """
import sys, numpy as np
from numba.core.event import install_recorder
from mpfast.pipeline.measure.radial import take
with install_recorder("numba:compile") as events:
    assert take(np.arange(5), np.array([3])) == 3
print(bool(events.buffer), file=sys.stderr)
"""


def test_of_processes_that_start_together_only_one_compiles(tmp_path):
    processes = [run_python("-c", COUNT_COMPILING, cache=tmp_path) for _ in range(3)]
    assert sorted(messages_of(process).strip() for process in processes) == ["False", "False", "True"]


def test_a_file_of_the_cache_that_is_cut_short_is_made_again(tmp_path):
    messages_of(run_python("-c", COUNT_COMPILING, cache=tmp_path))
    [file] = tmp_path.glob("*/mpfast*")
    file.write_bytes(file.read_bytes()[:1000])
    assert [messages_of(run_python("-c", COUNT_COMPILING, cache=tmp_path)) for _ in range(2)] == ["True\n", "False\n"]


def test_code_is_loaded_from_a_folder_that_cannot_be_written_to(tmp_path, monkeypatch):
    def new_process():
        function = compiled.compiled(lambda value: value + 1)
        assert function(1) == 2
        return sum(function.stats.cache_hits.values())

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert new_process() == 0
    monkeypatch.setattr(code_cache, "writable_cache_folder", lambda: None)  # permissions do not bind root
    assert new_process() == 1
