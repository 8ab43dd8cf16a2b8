"""Keeps compiled functions on disk, for any number of processes and machines at once.

Numba's own cache does not serve: it ignores a folder that it cannot write to, such as one in a container image, and
processes that start together each compile the same function and may swap their files.
"""

import fcntl
import hashlib
import os
import pickle
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

PATIENCE = 120  # seconds to wait for another process that is compiling, which may have been suspended
POLL_SECONDS = 0.05


def cache_folders() -> list[Path]:
    """Returns the folders that are searched for code. New code goes into the first that can be written to."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "mpfast")]
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (there may be no home)
    return [Path(__file__).parents[1] / "__pycache__" / "compiled", Path(users, "mpfast")]


def writable_cache_folder() -> Path | None:
    """Returns the folder that new code goes into, if there is one."""
    for folder in cache_folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return None


class CodeCache(NullCache):  # type: ignore[misc]
    """The files of one function: one for each set of argument types, processor, and release of Numba and Python."""

    def __init__(self, name: str) -> None:
        """The `name` must change whenever the function's source does."""
        self._name = name

    def _file_name(self, signature: Any, context: Any) -> str:
        key = repr((signature, context.codegen().magic_tuple(), numba.__version__, sys.version_info[:2]))
        return f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"

    def has(self, signature: Any, context: Any) -> bool:
        """Says whether any folder holds the function for these argument types."""
        name = self._file_name(signature, context)
        return any(os.access(folder / name, os.R_OK) for folder in cache_folders())

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Returns the compiled function, or None if no folder has a whole copy of it."""
        rtsys.initialize(context)
        for folder in cache_folders():
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                content = pickle.loads((folder / self._file_name(signature, context)).read_bytes())
                return CompileResult._rebuild(context, *content)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Stores the compiled function, if it can. A rename ensures that no reader sees half a file."""
        if (folder := writable_cache_folder()) and not result.library.has_dynamic_globals:
            draft = folder / f".{secrets.token_hex(8)}"
            with suppress(OSError):  # on a full disk, the next run compiles again
                draft.write_bytes(dumps(result._reduce()))
                draft.replace(folder / self._file_name(signature, result.target_context))
            draft.unlink(missing_ok=True)

    @contextmanager
    def claiming(self, signature: Any, context: Any) -> Iterator[None]:
        """Waits while another process compiles the same function, and then keeps the others waiting."""
        with ExitStack() as held:
            with suppress(OSError):  # where nothing can be locked, each process compiles for itself
                if folder := writable_cache_folder():
                    _lock(held.enter_context((folder / f".{self._file_name(signature, context)}.lock").open("a")))
            yield


def _lock(file: IO[str]) -> None:
    """Takes the file's lock, or gives up after `PATIENCE` seconds and returns without it."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(POLL_SECONDS)
    return None
