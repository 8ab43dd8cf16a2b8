"""CrystFEL file and event lists."""

import re
from collections.abc import Iterator
from pathlib import Path

from mpfast.errors import InputError
from mpfast.support.text_files import text_lines

MAX_BYTES = 4 << 30
_PADDING = ' \t\xa0,;"'


def is_list(path: Path) -> bool:
    """Says whether the name is that of a list. The pieces that `split` makes, such as events.lst03, count too."""
    return re.fullmatch(r"\.(lst[-_]?\w*|list|txt)", path.suffix.lower()) is not None


def read_list(path: Path) -> Iterator[tuple[str, str | None]]:
    """Yields each line's file name and event. An event of None means every frame of the file."""
    try:
        for line in text_lines(path, MAX_BYTES):
            if (line := _cell(line)) and not line.startswith("#"):
                last = re.split(r"[\s,;]", line)[-1]
                name, event = _cell(line.removesuffix(last)), last.strip('"')
                _, slashes, indices = event.rpartition("//")
                yield (name, event) if name and slashes and re.fullmatch(r"[\d/]*", indices) else (line, None)
    except OSError as error:
        raise InputError(f"{path}: cannot read the list: {error.strerror}") from error


def _cell(text: str) -> str:
    """Strips the quotes and the empty cells that a spreadsheet adds."""
    return text.strip().rstrip(_PADDING).lstrip('"')
