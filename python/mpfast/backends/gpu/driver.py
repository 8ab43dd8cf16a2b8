"""Finds CuPy and a GPU."""

import ctypes
from importlib import import_module
from typing import Any

from mpfast.errors import NoDevice


def check_driver() -> None:
    """Raises `InputError` if there is no GPU. It asks the driver itself, since importing CuPy takes a second."""
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError as error:
        raise NoDevice("there is no NVIDIA driver (libcuda.so.1): install it, or use the cpu backend") from error
    if status:
        raise NoDevice(f"the NVIDIA driver found no GPU (CUDA error {status}): see nvidia-smi and CUDA_VISIBLE_DEVICES")


def load_cupy() -> Any:
    """Imports CuPy, or raises an `InputError` that says what is missing."""
    check_driver()
    try:
        return import_module("cupy")
    except ImportError as error:
        raise NoDevice(
            "CuPy cannot be imported: pip install 'mpfast[gpu]' for CUDA 12, or 'cupy-cuda13x[ctk]' for CUDA 13"
        ) from error
