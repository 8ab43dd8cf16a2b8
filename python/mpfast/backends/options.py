"""How to choose and check a device."""

from dataclasses import dataclass
from pathlib import Path

from mpfast.errors import InputError


@dataclass(frozen=True)
class DeviceOptions:
    """Chooses a card or GPU, and says how closely the CPU checks it."""

    device: int | None = None  # which card or GPU; by default the first that fits
    xclbin: Path | None = None  # the card's bitstream; by default $MPFAST_XCLBIN, or one built in the checkout
    kernels: tuple[str, ...] = ()  # the kernels of a simulated card; by default both rules and the median
    cross_check: float = 0.01  # the share of a device's work that the CPU does again
    rs_fec: bool = False  # whether a card's own 100G port uses Reed-Solomon error correction

    def __post_init__(self) -> None:
        if not 0 <= self.cross_check <= 1:
            raise InputError(f"cross_check must be from 0 to 1, not {self.cross_check}")
        if self.device is not None and self.device < 0:
            raise InputError(f"device must be 0 or more, not {self.device}")
