"""Reads platforms/, and gives each kernel of a build its place on the card."""

from collections.abc import Sequence
from typing import NamedTuple

import tomli

from mpfast.errors import InputError
from mpfast.fpga import vnx
from mpfast.fpga.interface import Kernel, NetworkKernel, kernel_named
from mpfast.fpga.simulator import CHECKOUT

PLATFORMS = CHECKOUT / "platforms"
CARD_VERSION = 1


class Slot(NamedTuple):
    """A place for one kernel on a card: a die (SLR), and a memory for each port."""

    kernel: Kernel  # the default; any kernel whose ports are among `memory` fits
    slr: str
    memory: dict[str, str]  # by port


class Card(NamedTuple):
    """A card, as its file in platforms/ describes it."""

    name: str
    platform: str
    clock_mhz: int
    slots: list[Slot]
    port_slr: str | None  # the die beside the first 100G port

    def place(self, kernels: Sequence[Kernel]) -> list[Slot]:
        """Returns a slot for each kernel, with that kernel in it.

        A slot's default kernel keeps that slot. Each other kernel takes the first free slot that has its ports.
        """
        kernels = list(dict.fromkeys(kernels))
        if (networks := sum(isinstance(kernel, NetworkKernel) for kernel in kernels)) > 1:
            raise InputError("an xclbin takes one network kernel, on the card's first port")
        if networks and not self.port_slr:
            raise InputError(f"platforms/{self.name}/card.toml lacks 'port_slr', which a network kernel needs")
        placed = [slot for slot in self.slots if slot.kernel in kernels]
        free = [slot for slot in self.slots if slot not in placed]
        for kernel in kernels:
            if all(kernel != slot.kernel for slot in placed):
                slot = next((slot for slot in free if all(port.name in slot.memory for port in kernel.ports)), None)
                if slot is None:
                    raise InputError(
                        f"platforms/{self.name}/card.toml has no free slot with the ports of {kernel.name}"
                    )
                free.remove(slot)
                placed.append(slot._replace(kernel=kernel))
        return placed


def card_names() -> list[str]:
    return sorted(path.parent.name for path in PLATFORMS.glob("*/card.toml"))


def read_card(name: str) -> Card:
    """Reads `platforms/<name>/card.toml`."""
    if name not in card_names():
        raise InputError(f"there is no card '{name}': PLATFORM is one of {', '.join(card_names())}")
    path = PLATFORMS / name / "card.toml"
    try:
        card = tomli.loads(path.read_text("utf-8-sig"))
        if card["version"] != CARD_VERSION:
            raise InputError(f"{path} has version {card['version']}, not {CARD_VERSION}")
        slots = [Slot(kernel_named(slot["kernel"]), slot["slr"], slot["memory"]) for slot in card["slot"]]
        return Card(name, card["platform"], card["clock_mhz"], slots, card.get("port_slr"))
    except KeyError as key:
        raise InputError(f"{path} lacks {key}") from None
    except tomli.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from None


def connectivity(slots: Sequence[Slot], port_slr: str | None = None) -> str:
    """Returns the text of the linker's configuration file, which places and connects each kernel."""
    lines = ["[connectivity]"]
    for kernel, slr, memory in slots:
        unit = f"{kernel.name}_1"
        lines += [f"nk={kernel.name}:1:{unit}", f"slr={unit}:{slr}"]
        lines += [f"sp={unit}.{name}:{memory[port]}" for name, _, port in kernel.arguments if port]
        if isinstance(kernel, NetworkKernel):
            lines += vnx.connections(unit, port_slr or slr)
    return "\n".join(lines) + "\n"
