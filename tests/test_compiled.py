"""The cache of compiled code."""

import subprocess
import sys

from test_find_command import make_frames, write_run

from mpfast.support import compiled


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
