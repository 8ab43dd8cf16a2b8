"""Renders HTML from the templates. Everything that is put into a template is escaped."""

import base64
import io
import zlib
from functools import cache
from pathlib import Path

import jinja2
from PIL.Image import Image

from mpfast.report.words import byte_size, counted, percent


def render(template: str, **content: object) -> str:
    """Returns a template's text, filled in with the `content`."""
    return _environment().get_template(template).render(content)


def compile_templates(*templates: str) -> None:
    """Compiles templates ahead of their use. It is called while another thread does work that needs no GIL."""
    for template in templates:
        _environment().get_template(template)


def write_page(path: Path, template: str, **content: object) -> None:
    """Writes a page. Bytes of a file name that are not UTF-8 are shown as escapes."""
    path.write_text(render(template, **content), encoding="utf-8", errors="backslashreplace")


def data_url(image: Image) -> str:
    """Returns an image as a PNG in a URL, so that a page needs no other file."""
    png = io.BytesIO()
    image.save(png, "PNG", compress_type=zlib.Z_RLE)  # for noise, the quickest way is also the smallest
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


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
