"""Runs a module of cocotb tests on Icarus Verilog."""

import random

from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner


def planted(sources, folder, name, old, new):
    """The sources, with a fault in the one that has this name."""
    (original,) = (path for path in sources if path.name == name)
    assert original.read_text().count(old) == 1
    (folder / name).write_text(original.read_text().replace(old, new))
    return [folder / name if path == original else path for path in sources]


def simulate(top, sources, bench_module, folder, parameters=None, env=None):
    runner = get_runner("icarus")
    runner.build(
        sources=sources, hdl_toplevel=top, parameters=parameters or {}, build_dir=folder, timescale=("1ns", "1ps")
    )
    env = {"COCOTB_REWRITE_ASSERTION_FILES": "*_bench.py"} | (env or {})
    tests, failures = get_results(runner.test(bench_module, top, seed=1, extra_env=env))
    assert tests > 0
    assert failures == 0


def pauses(share, longest=8):
    """For `set_pause_generator`: stretches of random length, `share` of which are pauses."""
    while True:
        yield from [random.random() < share] * random.randint(1, longest)
