"""The decorators through which this package uses Numba. Compiled code is cached on disk, and mostly frees the GIL."""

import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock

from mpfast.support.code_cache import CodeCache
from mpfast.support.compile_notice import announce_compiling
from mpfast.support.steps import CompiledFunction, GlueCompiler, compile_as_step

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parents[1]
_IN_ALL_CODE = (
    "__init__.py",
    "support/vector.py",
    "support/steps.py",
    "backends/arithmetic.py",
)  # the first has the version


@cache
def _edition(module: Path) -> str:
    """Returns a checksum of a module's source, and of the modules whose steps and constants it may use."""
    sources, waiting = dict[Path, bytes](), [module, *(_PACKAGE / name for name in _IN_ALL_CODE)]
    for path in waiting:
        if path not in sources and path.is_file():
            text = sources[path] = path.read_bytes()
            imports = re.findall(rb"^from mpfast\.([\w.]+) import", text, re.MULTILINE)
            if b"support.compiled" in imports:
                waiting += [_PACKAGE / f"{name.decode().replace('.', '/')}.py" for name in imports]
    return f"{zlib.crc32(b''.join(sources.values())):08x}"


class _CachedFunction(CompiledFunction):
    def compile(self, signature: Any) -> Any:
        """Loads the function from the cache. If it is not there, one process compiles it while the others wait."""
        with global_compiler_lock:
            if signature in self.overloads or self._cache.has(signature, self.targetctx):
                return super().compile(signature)
            announce_compiling()
            with self._cache.claiming(signature, self.targetctx):
                return super().compile(signature)


def compiled(function: Function, fastmath: bool = False, nogil: bool = True, compiler: Any = Compiler) -> Function:
    """Compiles a function that Python calls. That happens at its first call with each set of argument types."""
    function.__qualname__ += f"_{_edition(Path(function.__code__.co_filename))}"
    options = {"nopython": True, "nogil": nogil, "no_cfunc_wrapper": True, "error_model": "numpy", "fastmath": fastmath}
    dispatcher = _CachedFunction(function, targetoptions=options, pipeline_class=compiler)
    dispatcher._cache = CodeCache(f"{function.__module__}.{function.__qualname__}")
    return cast(Function, dispatcher)


def compiled_with(function: Function, **steps: Callable[..., Any]) -> Function:
    """Compiles a copy of `function` in which these names stand for these compiled steps.

    Numba could take a step as an argument or in a closure, but would then compile again in every process.
    The function should only call `compiled` ones, since it is not optimised together with its steps.
    """
    copy = FunctionType(function.__code__, function.__globals__ | steps)
    for own in steps.values():
        copy.__qualname__ += f"_{own.__name__}_{_edition(Path(own.__code__.co_filename))}"
    return cast(Function, compiled(copy, compiler=GlueCompiler))


def brief(function: Function) -> Function:
    """Compiles a function that takes microseconds. It keeps the GIL, since getting that back would take longer."""
    return compiled(function, nogil=False)


def step(function: Function, **options: bool) -> Function:
    """Compiles a function that only compiled code calls."""
    return cast(Function, compile_as_step(function, **options))


def inlined(function: Function) -> Function:
    """Compiles a step of a hot loop, which must not cost a call. Like `called`, it counts no references."""
    return step(function, forceinline=True, _nrt=False)


def called(function: Function) -> Function:
    """Compiles a long step that allocates nothing, and so need not count references.

    Each count is an atomic instruction, which keeps the work before and after it from overlapping.
    """
    return step(function, _nrt=False)
