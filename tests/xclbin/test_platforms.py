"""platforms/ names only kernels, ports and memories that exist, and connects every pointer."""

import re
from collections import Counter

import pytest

from mpfast import InputError
from mpfast.fpga.build import cards
from mpfast.fpga.build.cards import card_names, connectivity, read_card
from mpfast.fpga.interface import KeypointKernel, MedianKernel, NetworkKernel, ScanKernel

# The kind of memory, its banks, and the SLRs.
CARDS = {"u250": ("DDR", 4, 4), "u280": ("HBM", 32, 3), "u50": ("HBM", 32, 2), "u55c": ("HBM", 32, 3)}
HBM_MASTERS, MASTERS_A_DDR_BANK = 31, 15  # the host takes one more of each


def test_every_card_is_tested():
    assert card_names() == list(CARDS)


@pytest.mark.parametrize("name", CARDS)
@pytest.mark.parametrize(
    "others",
    [
        [],
        [KeypointKernel("adaptive", 16, 64), KeypointKernel("paper", 16, 64)],
        [NetworkKernel("adaptive"), ScanKernel("paper")],
        [NetworkKernel("paper"), ScanKernel("adaptive")],
    ],
)
def test_the_ports_have_memory_that_can_feed_them(name, others):
    card, (kind, banks, slrs), users = read_card(name), CARDS[name], Counter()
    assert card.platform.startswith(f"xilinx_{name}_")
    slots = card.place([*others, MedianKernel(32)]) if others else card.slots
    for kernel, slr, offered in slots:
        assert slr in [f"SLR{number}" for number in range(slrs)]
        memory = {port.name: offered[port.name] for port in kernel.ports}
        stripes = [bank for port, bank in memory.items() if port.startswith(("pixels", "ring"))]
        assert len(set(stripes)) == len(stripes)
        for bank in memory.values():
            first, last = re.fullmatch(rf"{kind}\[(\d+)(?::(\d+))?\]", bank).groups()
            users.update(range(int(first), int(last or first) + 1))
    assert max(users) < banks
    assert max(users.values()) <= (1 if kind == "HBM" else MASTERS_A_DDR_BANK)
    assert kind == "DDR" or sum(len(slot.kernel.ports) for slot in slots) <= HBM_MASTERS


@pytest.mark.parametrize("name", CARDS)
@pytest.mark.parametrize(
    "kernels",
    [
        [KeypointKernel("adaptive", 16, 64), KeypointKernel("paper", 16, 64), MedianKernel(32)],
        [MedianKernel(128, 8, 64), KeypointKernel("paper", 8, 1), KeypointKernel("adaptive", 16, 64)],
        [KeypointKernel("paper", 8, 64)] * 2,
    ],
)
def test_every_pointer_is_connected_once(name, kernels):
    slots = read_card(name).place(kernels)
    text = connectivity(slots)
    units = dict(re.findall(r"^nk=(\w+):1:(\w+)$", text, re.MULTILINE))
    assert units.keys() == {kernel.name for kernel in kernels}
    pointers = [(units[kernel.name], a.name) for kernel in set(kernels) for a in kernel.arguments if a.port]
    assert sorted(re.findall(r"^sp=(\w+)\.(\w+):", text, re.MULTILINE)) == sorted(pointers)
    assert len({slot.memory["results"] for slot in slots}) == len(units)
    assert max(len(f"{kernel}:{unit}") for kernel, unit in units.items()) < 64  # an xclbin's room for the two


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("version = 1", "version = 2", "has version 2"), ("slr =", "srl =", "lacks 'slr'"), ("= 300", "=", "line 4")],
)
def test_a_fault_in_a_card_file_is_named(tmp_path, monkeypatch, old, new, message):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "card.toml").write_text((cards.PLATFORMS / "u50" / "card.toml").read_text().replace(old, new))
    monkeypatch.setattr(cards, "PLATFORMS", tmp_path)
    with pytest.raises(InputError, match=message):
        read_card("mine")
