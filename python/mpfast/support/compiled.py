"""How this package uses Numba: cached, free of the GIL, and visible to the type checker."""

import fcntl
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

from llvmlite import binding
from numba.core.caching import FunctionCache
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys

from mpfast.support.steps import CompiledFunction, GlueCompiler, compile_as_step

Function = TypeVar("Function", bound=Callable[..., Any])


_PACKAGE = Path(__file__).parents[1]


@cache
def _edition(module: Path) -> str:
    """Numba renews its cache when a function's own file changes, but not for the steps and constants of others."""
    sources, waiting = (
        dict[Path, bytes](),
        [module, _PACKAGE / "support/vector.py", _PACKAGE / "backends/arithmetic.py"],
    )
    for path in waiting:
        if path not in sources and path.is_file():
            text = sources[path] = path.read_bytes()
            imports = re.findall(rb"^from mpfast\.([\w.]+) import", text, re.MULTILINE)
            if b"support.compiled" in imports:
                waiting += [_PACKAGE / f"{name.decode().replace('.', '/')}.py" for name in imports]
    processor = f"{binding.get_host_cpu_name()} {get_host_cpu_features()}".encode()
    return f"{zlib.crc32(b''.join([processor, *sources.values()])):08x}"


class _SharedCache(FunctionCache):  # type: ignore[misc]
    """Numba numbers a function's files by their index, so two processes that save at once may swap their code.

    On a cluster, one may be another processor's. So each kind of processor has its own files, too: see `_edition`.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports all that it could compile, SciPy's BLAS too, which takes a third of a second."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled_code: Any) -> None:
        # Where nothing can be locked or written, nothing is cached.
        with suppress(OSError), Path(self.cache_path, "numba.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            super().save_overload(signature, compiled_code)


def compiled(function: Function, fastmath: bool = False, nogil: bool = True, compiler: Any = Compiler) -> Function:
    function.__qualname__ += f"_{_edition(Path(function.__code__.co_filename))}"  # names the cache's files
    options = {"nogil": nogil, "no_cfunc_wrapper": True, "error_model": "numpy", "fastmath": fastmath}
    dispatcher = CompiledFunction(function, targetoptions={"nopython": True, **options}, pipeline_class=compiler)
    with suppress(RuntimeError):  # neither the package nor the home folder is writable, as in many containers
        dispatcher._cache = _SharedCache(function)
    return cast(Function, dispatcher)


def compiled_with(function: Function, **steps: Callable[..., Any]) -> Function:
    """Compiles a copy of `function` in which these names stand for these compiled steps.

    Numba could take a step as an argument or in a closure, but would then compile again in every process.
    """
    copy = FunctionType(function.__code__, function.__globals__ | steps)
    for own in steps.values():
        copy.__qualname__ += f"_{own.__name__}_{_edition(Path(own.__code__.co_filename))}"
    return cast(Function, compiled(copy, compiler=GlueCompiler))


def brief(function: Function) -> Function:
    """Done in microseconds, so it keeps the GIL: among busy threads, getting that back takes longer."""
    return compiled(function, nogil=False)


def step(function: Function, **options: bool) -> Function:
    """Only compiled code can call it, which spares compiling a way in from Python."""
    return cast(Function, compile_as_step(function, **options))


def inlined(function: Function) -> Function:
    """A step of a hot loop, which must not cost a call."""
    return step(function, forceinline=True, _nrt=False)


def called(function: Function) -> Function:
    """A long step of compiled code, which allocates nothing and so need not count references.

    Each count is an atomic instruction, which keeps the work before and after it from overlapping.
    """
    return step(function, _nrt=False)
