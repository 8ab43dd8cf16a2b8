"""Which frames of a hard run have beam, and which crystal is in it."""

import numpy as np
from numpy.typing import NDArray

CROWDED_RATE = 0.98
STAY, PAUSE = (20, 80), (10, 70)  # frames for which a crystal visits, and between visits


def dark_frames(frames: int, rng: np.random.Generator) -> NDArray[np.bool_]:
    """True for the frames with no beam: every so many, two strays, or a stretch with the shutter closed."""
    numbers = np.arange(frames)
    periodic = numbers % rng.choice([2, 7, 30]) == 0
    strays = rng.permutation(frames) < 2
    closed = np.abs(numbers - rng.integers(frames)) < frames * rng.uniform(0.02, 0.1)
    dark: NDArray[np.bool_] = (periodic, strays, closed)[rng.integers(3)]
    return dark & ~dark.all()


def deliver(delivery: str, lit: NDArray[np.bool_], rng: np.random.Generator) -> NDArray[np.intp]:
    """The number of the crystal that each frame shows, or 0. At least one frame shows one."""
    frames = len(lit)
    if delivery == "resting":
        return lit.astype(np.intp)
    if delivery == "visiting":
        spells = np.column_stack([rng.integers(*STAY, frames), rng.integers(*PAUSE, frames)]).ravel()
        # The run starts part of the way through the first stay or pause.
        spell = np.searchsorted(np.cumsum(spells), np.arange(frames) + rng.integers(spells[:2].sum()), "right")
        crystals: NDArray[np.intp] = (spell + 1) * (spell % 2 == 0) * lit
        return crystals if crystals.any() else deliver(delivery, lit, rng)
    rate = {"passing": rng.uniform(0.05, 0.5), "rare": 0.01, "crowded": CROWDED_RATE}[delivery]
    met = rng.choice(np.flatnonzero(lit), max(1, round(rate * lit.sum())), replace=False)
    crystals = np.zeros(frames, np.intp)
    crystals[met] = met + 1
    return crystals
