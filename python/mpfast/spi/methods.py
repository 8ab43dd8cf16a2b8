"""The methods by name. Each is imported only when it is used."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from mpfast.spi.interface import Selector

DEFAULT = "fit"
METHODS = {  # where the selector and its training are
    "fit": ("mpfast.spi.fit.selector:FitSelector", "mpfast.spi.fit.training:train_default"),
    "gml": ("mpfast.spi.gml:GmlSelector", "mpfast.spi.gml:train_gml"),
}
SHAPES = ("icosahedron", "sphere")
ANNULUS = (2.1, 5.6)  # q times the diameter: the paper's 0.03 to 0.08 per nm for 70 nm


def selector_type(method: str) -> "type[Selector]":
    return cast("type[Selector]", resolve_name(METHODS[method][0]))


def trainer(method: str) -> "Callable[..., Selector]":
    return cast("Callable[..., Selector]", resolve_name(METHODS[method][1]))
