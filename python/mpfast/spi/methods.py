"""Lists the methods of selection by name. Each is imported only when it is used."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple, cast

if TYPE_CHECKING:
    from mpfast.spi.interface import Selector


class Method(NamedTuple):
    """Where a method's code is, and what it asks of the patterns."""

    selector: str  # the class, as `module:name`; likewise the function that trains it
    training: str
    annulus: tuple[float, float]  # the default annulus, in q times the diameter
    most_bins: int
    refines: bool  # whether training refines the size, the beam centre and the mask


DEFAULT = "fit"
METHODS = {
    "fit": Method(
        "mpfast.spi.fit.selector:FitSelector", "mpfast.spi.fit.training:train_default", (0.6, 5.6), 5000, True
    ),
    "gml": Method("mpfast.spi.gml:GmlSelector", "mpfast.spi.gml:train_gml", (2.1, 5.6), 3000, False),  # the paper's
}
SHAPES = ("icosahedron", "sphere")


def selector_type(method: str) -> "type[Selector]":
    """Imports and returns a method's `Selector` class."""
    return cast("type[Selector]", resolve_name(METHODS[method].selector))


def trainer(method: str) -> "Callable[..., Selector]":
    """Imports and returns the function that trains a method."""
    return cast("Callable[..., Selector]", resolve_name(METHODS[method].training))
