"""The CUDA source of each module, and what its kernels and the host must agree on."""

from functools import cache
from importlib.resources import files
from typing import Any, Final, NamedTuple

import numpy as np

from mpfast.backends import arithmetic

OPTIONS: Final = ("--std=c++17",)

WARP: Final = 32
RUN: Final = 8  # the pixels that a thread loads at once
BLOCK_ROWS: Final = 64
BLOCK_COLUMNS: Final = 128
SEARCH_THREADS: Final = 128
RESIDENT_BLOCKS: Final = 5  # as many windows as an H100's multiprocessor holds; it bounds the registers
COMPACT_THREADS: Final = 256
SHARED_BYTES: Final = 48 << 10  # what a block may have without asking

PIXEL_TYPES: Final = {
    "uint8": "unsigned char",
    "int8": "signed char",
    "uint16": "unsigned short",
    "int16": "short",
    "uint32": "unsigned",
    "int32": "int",
    "uint64": "unsigned long long",
    "int64": "long long",
    "float32": "float",
    "float64": "double",
}


class Variant(NamedTuple):
    """Says which CUDA module to build, and for which pixel type.

    With `rules`, it holds the two rules and the thumbnail, which take uint8 or uint16. Otherwise it holds the steps
    that take any type.
    """

    dtype: str
    rules: bool = False
    has_background: bool = False
    valid_padding: bool = False  # where no level is invalid, the rows' padding costs a test of each pixel's column


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


SEARCH_LAYOUT: Final = np.dtype(  # `struct Search` of subtract.cu
    _fields("u8", "frames background marks row_counts") + _fields("i4", "height width pitch threshold margin max_valid")
)


@cache
def levels_layout(dtype: np.dtype[Any]) -> np.dtype[np.void]:
    """Returns the layout of `struct Levels` in condition.cu, for pixels of this type."""
    sizes = _fields("u8", "frames planes") + _fields("i4", "height width pitch")
    return np.dtype(sizes + _fields("f4", "scale offset ceiling") + _fields(dtype, "low high"), align=True)


def blocks(size: int, block: int) -> int:
    """Returns how many blocks it takes to cover `size` items."""
    return -(-size // block)


def source(variant: Variant | None) -> str:
    """Returns the whole text of a module, since CuPy's cache does not see included files.

    The variant `None` is the module whose kernels do not depend on the pixel type.
    """
    constants = {**vars(arithmetic), **globals()}
    for name in "STAGE_CODES", "ERROR_CODES", "FACTOR_FRACTION_BITS":
        constants |= {f"{name}_{place}": value for place, value in enumerate(constants[name])}
    lines = [
        f"[[maybe_unused]] constexpr int {name} = {value};" for name, value in constants.items() if type(value) is int
    ]
    lines += ["[[maybe_unused]] constexpr unsigned ALL_LANES = ~0u;"]
    if variant is None:
        stages = ["compact", "median"]
    elif variant.rules:
        stages = ["subtract", "paper", "adaptive", "thumbnail"]
        lines += [
            f"constexpr bool HAS_BACKGROUND = {variant.has_background:d};",
            f"constexpr bool VALID_PADDING = {variant.valid_padding:d};",
            f"#define RECIPROCALS {', '.join(map(str, arithmetic.RECIPROCALS))}",
        ]
    else:
        stages = ["condition", "gather", *["convert"] * (variant.dtype == "uint16")]
        lines += [f"using Bits = {PIXEL_TYPES[f'uint{8 * np.dtype(variant.dtype).itemsize}']};"]
    lines += [f"using Pixel = {PIXEL_TYPES[variant.dtype]};"] if variant else []
    for stage in stages:
        lines += [f'#line 1 "{stage}.cu"', (files(__package__) / f"{stage}.cu").read_text()]
    return "\n".join(lines)
