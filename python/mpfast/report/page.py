"""Self-contained HTML pages. A template extends `page.html`, and everything put into it is escaped."""

import base64
import io
from functools import cache
from pathlib import Path

import jinja2
from PIL.Image import Image


def render(template: str, **content: object) -> str:
    return _environment().get_template(template).render(content)


def compile_templates(*templates: str) -> None:
    """Ahead of their use, while another thread does something that needs no GIL."""
    for template in templates:
        _environment().get_template(template)


def write_page(path: Path, template: str, **content: object) -> None:
    """Bytes of a file name that are not UTF-8 are shown as escapes."""
    path.write_text(render(template, **content), encoding="utf-8", errors="backslashreplace")


def data_url(image: Image) -> str:
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=1)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def byte_size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} PB"


def percent(share: float) -> str:
    """Never rounds a few to none, or most to all."""
    return "< 0.1%" if 0 < share < 0.001 else "> 99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mpfast.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        optimized=False,  # it would take longer than it saves
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        data_url=data_url, byte_size=byte_size, percent=percent, counted=counted, number="{:,}".format
    )
    return environment
