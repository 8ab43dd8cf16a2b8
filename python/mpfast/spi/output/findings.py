"""Tells the user what was learned of a run, and where its hits do not fit the model."""

import math
from dataclasses import dataclass, field

import numpy as np

from mpfast.spi.alignment import FARTHEST_BEAM, Alignment
from mpfast.spi.input.annulus import Annulus
from mpfast.spi.sizing import LEAST_SIZED

LEAST_SHIFT = 0.25  # pixels; less is not worth a note
SIZE_TOLERANCE = 0.06  # relative
LEAST_HITS = 30  # from which a lack of rings, or of singles, means something
LEAST_SINGLES = 0.03  # share of the hits
CHECK = "check --diameter, the wavelength, the distance and the beam centre"


@dataclass
class RunFindings:
    """The notes, warnings and learned values of a run. Each `on_` method reports one step of the learning."""

    notes: list[str]
    warnings: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)  # the notes on what differs from the stated values
    learned: dict[str, float] = field(default_factory=dict)

    def finite(self) -> dict[str, float]:
        """Returns what was learned, as far as JSON can hold it."""
        return {name: float(value) for name, value in self.learned.items() if math.isfinite(value)}

    def _changed(self, note: str) -> None:
        self.notes.append(note)
        self.changes.append(note)

    def on_hits(self, hits: int, has_blanks: bool) -> None:
        """Notes a run without blanks, and warns of one with too few hits to check."""
        if not has_blanks:
            self.notes.append("no frames are clearly blank, so all are taken for hits")
        if hits < LEAST_SIZED:
            self.warnings.append(f"hits found: {hits}, too few to check the particle's size and the beam centre")

    def on_alignment(self, alignment: Alignment, annulus: Annulus, diameter: float) -> None:
        """Notes how far the beam was moved and what was masked, and warns if the beam is too far off to refine."""
        distance, masked = math.hypot(*alignment.beam), int(annulus.sizes[alignment.masked].sum())
        shift = distance / annulus.pixels.spacing * annulus.factor
        self.learned |= {"beam_shift_pixels": shift, "masked_pixels": masked}
        if shift >= LEAST_SHIFT:
            place = annulus.beam_pixel(alignment.beam)
            to = ", to row {:.1f}, column {:.1f}".format(*place) if place else ""
            self._changed(f"the beam centre was moved by {shift:.1f} pixels{to}")
        if distance * diameter > 0.9 * FARTHEST_BEAM:
            self.warnings.append("the beam is farther from its stated place than can be refined: give --beam-centre")
        if masked:
            self._changed(f"{masked:,} pixels were masked as streaks or shadows")

    def on_size(self, size: float | None, diameter: float, hits: int, adopted: bool) -> None:
        """Notes a refined diameter if it was `adopted`, and otherwise warns if the hits' rings do not confirm it.

        `size` is that of the hits' rings, relative to `diameter`, or None if they show no rings.
        """
        if size is None:
            if hits >= LEAST_HITS:
                self.warnings.append(f"the hits show no rings that confirm a size of {diameter:.3g} nm: {CHECK}")
            return
        measured = self.learned["diameter_nm"] = size * diameter
        if adopted:
            self._changed(f"the diameter was refined from {diameter:.3g} to {measured:.3g} nm")
        elif abs(np.log(size)) > SIZE_TOLERANCE:
            self.warnings.append(
                f"the hits do not fit the model: their rings are those of {measured:.3g} nm, not {diameter:.3g}. "
                f"If the geometry is right, train again with --diameter {measured:.3g}"
            )

    def on_second_species(self, diameter: float, share: float) -> None:
        self.learned |= {"second_species_nm": diameter, "second_species_share": share}
        self.notes.append(f"{share:.0%} of the hits are a second species, of {diameter:.3g} nm")

    def on_singles(self, singles: int, hits: int) -> None:
        """Warns if hardly any of the hits are singles."""
        if hits >= LEAST_HITS and singles < LEAST_SINGLES * hits:
            self.warnings.append(f"only {singles:,} of {hits:,} hits fit the model of a single particle: {CHECK}")
