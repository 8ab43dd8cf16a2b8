"""Sizes, shares and counts as they are written for people."""


def byte_size(count: float) -> str:
    """Write a number of bytes with three digits and a decimal unit, such as "1.25 GB"."""
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} PB"


def percent(share: float) -> str:
    """Write a share as a percentage, without rounding a few to none or nearly all to all."""
    return "< 0.1%" if 0 < share < 0.001 else "> 99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def counted(count: int, noun: str, plural: str = "") -> str:
    """Write a number with its noun, such as "1 hit" or "1,200 hits"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
