"""Compiles the steps that only compiled code calls, with less work than Numba would spend on them.

Numba optimises every function together with all that it calls, and makes machine code of it. A step deep in a kernel
is so built again for each function above it, although only the topmost one ever runs. Here a step stays in LLVM's
intermediate form until a function that Python calls takes it in.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


class _UnoptimisedCode(JITCodeLibrary):  # type: ignore[misc]
    """Code that is tidied function by function, but is not optimised together with all that it calls."""

    def _optimize_final_module(self) -> None:
        pass


class _UnbuiltCode(_UnoptimisedCode):
    """The code of one step, which never becomes machine code by itself."""

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> "_UnbuiltCode":
        """Numba asks for this only to call `set_env`."""
        return self

    def set_env(self, name: str, environment: Any) -> None:
        """There is no machine code in which to note the step's Python objects, and a step uses none."""


class _StepCompiler(Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, library: None, *others: Any) -> None:
        super().__init__(typing, target, _UnbuiltCode(target.codegen(), "step"), *others)


class GlueCompiler(Compiler):  # type: ignore[misc]
    """Compiles a function that only calls large, optimised ones. Optimising those again would take seconds."""

    def __init__(self, typing: Any, target: Any, library: None, *others: Any) -> None:
        code = _UnoptimisedCode(target.codegen(), "glue")
        code.enable_object_caching()
        super().__init__(typing, target, code, *others)


class CompiledFunction(CPUDispatcher):  # type: ignore[misc]
    """A function that Numba compiles once for each set of argument types."""

    def get_call_template(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Numba would compile the function again for each constant that it is given. LLVM folds them in any case."""
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)


def compile_as_step(function: Callable[..., Any], **options: bool) -> Any:
    """Returns the form of `function` that compiled code calls. The `options` are those of `numba.njit`."""
    no_way_in = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    settings = {"nopython": True, "error_model": "numpy", **no_way_in, **options}
    return CompiledFunction(function, targetoptions=settings, pipeline_class=_StepCompiler)
