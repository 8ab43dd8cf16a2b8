"""Fast hit finding for serial crystallography."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mpfast.errors import InputError

if TYPE_CHECKING:
    from mpfast.api import HitFinder, keypoints, median

__version__ = "0.3.0"
__all__ = ["HitFinder", "InputError", "keypoints", "median"]


def __getattr__(name: str) -> Any:
    """Import the array functions on first use, since Numba takes a second that `mpfast --help` should not wait."""
    if name in __all__:
        return getattr(import_module("mpfast.api"), name)
    raise AttributeError(f"module 'mpfast' has no attribute {name!r}")
