"""The methods by name. Each is imported only when it is used."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple, cast

if TYPE_CHECKING:
    from mpfast.spi.interface import Selector


class Method(NamedTuple):
    selector: str  # where it is
    training: str
    annulus: tuple[float, float]  # q times the diameter
    most_bins: int
    refines: bool  # the size, the beam centre and the mask


DEFAULT = "fit"
METHODS = {
    "fit": Method(
        "mpfast.spi.fit.selector:FitSelector", "mpfast.spi.fit.training:train_default", (0.6, 5.6), 5000, True
    ),
    "gml": Method("mpfast.spi.gml:GmlSelector", "mpfast.spi.gml:train_gml", (2.1, 5.6), 3000, False),  # the paper's
}
SHAPES = ("icosahedron", "sphere")


def selector_type(method: str) -> "type[Selector]":
    return cast("type[Selector]", resolve_name(METHODS[method].selector))


def trainer(method: str) -> "Callable[..., Selector]":
    return cast("Callable[..., Selector]", resolve_name(METHODS[method].training))
