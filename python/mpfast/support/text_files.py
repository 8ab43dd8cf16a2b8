"""Reads a text file that a user gave, within limits that keep a wrong file from filling the memory."""

import gzip
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from mpfast.errors import InputError

MAX_LINE = 1 << 16  # characters


def text_lines(path: Path, max_bytes: int | None = None, errors: str = "surrogateescape") -> Iterator[str]:
    """Yields the lines of a UTF-8 file, which may be gzipped.

    By default, bytes that are not UTF-8 survive, so that a file's name in the text still finds that file.
    """
    if max_bytes and path.stat().st_size > max_bytes:
        raise InputError(f"{path} is past the limit of {max_bytes >> 20:,} MiB for this kind of file")
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig", errors=errors) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 2), ""), 1):
            if "\0" in line:
                raise InputError(f"{path}, line {number}: this is not UTF-8 text; save it as UTF-8")
            if len(line.rstrip("\n")) > MAX_LINE:
                raise InputError(f"{path}, line {number} is past the limit of {MAX_LINE:,} characters")
            yield line.removeprefix("\ufeff")  # files that were joined have several
