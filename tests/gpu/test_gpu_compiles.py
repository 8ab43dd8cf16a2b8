"""NVRTC's view of the kernels, and CuPy's of the stand-in. Neither needs a GPU."""

import inspect
import re

import emulated_gpu
import pytest

from mpfast.backends.gpu import kernels
from mpfast.backends.gpu.kernels import Variant

cupy = pytest.importorskip("cupy", reason="CuPy is not installed; `make test` installs it")

H100_SHARED_BYTES, RESERVED_BYTES, REGISTERS = 228 << 10, 1 << 10, 1 << 16
RULES = [Variant(dtype, True, background) for dtype in ("uint8", "uint16") for background in (False, True)]
BUILDS = [(variant, 90) for variant in (None, *RULES, *map(Variant, kernels.PIXEL_TYPES))]
BUILDS += [(Variant("uint16", True, True, True), 90), (None, 75), (RULES[-1], 75)]


@pytest.mark.parametrize(("variant", "architecture"), BUILDS, ids=str)
def test_nvrtc_compiles_without_spills_or_inexact_conditioning(variant, architecture):
    nvrtc, code = cupy.cuda.nvrtc, kernels.source(variant)
    program = nvrtc.createProgram(code, "kernels.cu", (), ())
    try:  # CuPy adds -ftz=true to every build
        nvrtc.compileProgram(program, (*kernels.OPTIONS, "-ftz=true", f"-arch=sm_{architecture}", "--ptxas-options=-v"))
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    log, ptx = nvrtc.getProgramLog(program), nvrtc.getPTX(program).decode()
    nvrtc.destroyProgram(program)

    assert re.findall(r"(\d+) bytes stack frame", log) == ["0"] * len(emulated_gpu.kernel_names(code))
    if variant is None:
        return
    if not variant.rules:
        conditioning = re.search(r"\.entry condition\(.*?\n}", ptx, re.DOTALL)[0]
        assert "mul.rn.f32" in conditioning
        assert not re.findall(r"fma\.\S+|(?:mul|setp?|cvt\.rn\.)\S*ftz\S*", conditioning)
        return
    windows = re.findall(r"Used (\d+) registers.* (\d+) bytes smem", log)
    assert len(windows) == 2
    for registers, shared in windows:
        assert int(registers) * kernels.SEARCH_THREADS * kernels.RESIDENT_BLOCKS <= REGISTERS
        assert (int(shared) + RESERVED_BYTES) * kernels.RESIDENT_BLOCKS <= H100_SHARED_BYTES
    assert "ld.global.nc.v" in ptx


def parameters(function):
    """Compiled functions have their signature only in the first line of their docstring."""
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:
        listed = re.search(r"\((.*?)\)(?: ->|\n|$)", function.__doc__)[1]
        names = re.findall(r"(\w+)(?:=[^,]*)?(?:,|$)", listed)
    return [name for name in names if name != "self"]


def test_the_stand_in_has_cupys_signatures_and_constants():
    stand_in = emulated_gpu.Cupy()
    for name, own in vars(stand_in.cuda.runtime).items():
        real = getattr(cupy.cuda.runtime, name)
        assert parameters(own) == parameters(real) if callable(own) else own == real, name
    pairs = [(own, getattr(cupy.cuda, name)) for name, own in vars(stand_in.cuda).items() if callable(own)]
    pairs += [(getattr(stand_in, name), getattr(cupy, name)) for name in ("empty", "asarray", "RawModule")]
    array = stand_in.empty(1, "u1")
    pairs += [
        (getattr(array, name), getattr(cupy.ndarray, name)) for name in ("get", "copy", "astype", "reshape", "take")
    ]
    for own, real in pairs:
        assert set(parameters(own)) <= set(parameters(real)), real
    assert all(hasattr(cupy.ndarray, name) for name in vars(array) if not name.startswith("_"))
    assert all(hasattr(cupy.cuda.Stream, name) for name in ("synchronize", "__enter__"))
    assert hasattr(cupy.cuda.runtime.PointerAttributes, "type")
    assert "(self, grid, block, args, \\*, shared_mem=0)" in cupy.RawKernel.__call__.__doc__
