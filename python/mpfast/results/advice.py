"""What a run cannot decide by itself, and so must tell its user."""

from collections.abc import Iterator, Sequence
from typing import Any

NEARLY_ALL = 0.8
LEAST_FRAMES = 20  # fewer may have been picked by hand


def warnings_on(kept: int, misses: int) -> Iterator[str]:
    """`kept` counts the frames that were kept for their peaks."""
    if kept + misses >= LEAST_FRAMES and (share := kept / (kept + misses)) >= NEARLY_ALL:
        yield (
            f"{share:.0%} of the frames were kept for their peaks. If the weakest hits in the report show no crystals, "
            "the peaks are false: their summed positions show what to mask"
        )


def checks_on(learned: Sequence[dict[str, Any]]) -> Iterator[str]:
    """What was taken to be fixed, though a crystal that never moves could look the same. `learned` is a summary's."""

    def most(name: str) -> Any:
        return max((shape[name]["max"] for shape in learned), default=0)

    if fixed := most("fixed_peaks"):
        spots = f", {most('beamline_spots')} of them spots near the beam" if most("beamline_spots") else ""
        yield (
            f"peaks that stay in place were set aside as the detector's or the beamline's: up to {fixed:,}{spots}. "
            "The report circles them; if they form a lattice, a crystal rested in the beam"
        )
    if any(shape["blocks_with_background"] for shape in learned):
        yield (
            "a fixed pattern was learned and subtracted, and a faint crystal that never left the beam would be part "
            "of it. The report shows it; if it has spots, run again with --background-depth 0"
        )
    if most("resting") > 0.5:
        yield (
            "the same spots recur in most frames of a block, and were taken for a resting crystal's. "
            "If they are the beamline's, mask them"
        )
