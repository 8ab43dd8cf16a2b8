"""How this package uses Numba: cached, free of the GIL, and visible to the type checker."""

import fcntl
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding
from numba.core.caching import FunctionCache
from numba.core.codegen import get_host_cpu_features

Function = TypeVar("Function", bound=Callable[..., Any])


_PACKAGE = Path(__file__).parent


@cache
def _edition(folder: Path) -> str:
    """Numba renews its cache when a function's own file changes, but not for the steps and constants of others."""
    beside = [source.read_bytes() for source in sorted(folder.glob("*.py"))]
    shared = [(_PACKAGE / name).read_bytes() for name in ("vector.py", "backends/arithmetic.py")]
    shared.append(f"{binding.get_host_cpu_name()} {get_host_cpu_features()}".encode())
    return f"{zlib.crc32(b''.join([*shared, *(text for text in beside if b'mpfast.compiled' in text)])):08x}"


class _SharedCache(FunctionCache):  # type: ignore[misc]
    """Numba numbers a function's files by their index, so two processes that save at once may swap their code.

    On a cluster, one may be another processor's. So each kind of processor has its own files, too: see `_edition`.
    """

    def save_overload(self, signature: Any, compiled_code: Any) -> None:
        # Where nothing can be locked or written, nothing is cached.
        with suppress(OSError), Path(self.cache_path, "numba.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            super().save_overload(signature, compiled_code)


def compiled(function: Function, fastmath: bool = False) -> Function:
    function.__qualname__ += f"_{_edition(Path(function.__code__.co_filename).parent)}"  # names the cache's files
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", fastmath=fastmath)
    with suppress(RuntimeError):  # neither the package nor the home folder is writable, as in many containers
        dispatcher._cache = _SharedCache(function)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """A step of a hot loop, which must not cost a call."""
    return cast(Function, numba.njit(function, forceinline=True, error_model="numpy", _nrt=False))


def called(function: Function) -> Function:
    """A long step of compiled code, which allocates nothing and so need not count references."""
    return cast(Function, numba.njit(function, error_model="numpy", _nrt=False))
