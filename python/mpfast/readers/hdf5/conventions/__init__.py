"""How each facility lays out its HDF5 files. To add one, subclass `Convention` and list it here."""

from typing import Any

from mpfast.readers.hdf5.conventions import cxi, generic, lima2, nxmx, sacla, swissfel, xfel
from mpfast.readers.hdf5.conventions.base import Convention, Polarity
from mpfast.readers.hdf5.tree import children

# A special case comes before the general one.
CONVENTIONS: tuple[type[Convention], ...] = (
    xfel.VirtualCxi,
    cxi.Cxi,
    xfel.XfelModule,
    swissfel.SwissFel,
    sacla.Sacla,
    lima2.Sparse,
    lima2.Lima2,
    nxmx.Nxmx,
    generic.Guess,
)


def recognise(file: Any) -> list[Convention]:
    """Returns the conventions that the file follows. A converted or reduced file may mix several."""
    top = children(file, "")
    return [convention for kind in CONVENTIONS if (convention := kind(file, top)).applies()]


def mask_polarity(location: str, bytes_per_pixel: int) -> Polarity | None:
    """Returns what a mask's values mean, if its place in the file belongs to a convention that fixes that."""
    return next(filter(None, (kind.polarity(location, bytes_per_pixel) for kind in CONVENTIONS)), None)
