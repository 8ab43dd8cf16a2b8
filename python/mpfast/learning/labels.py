"""Reads labels: a CSV file, the truth about a simulated run, or a CrystFEL stream."""

import csv
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import h5py

from mpfast.errors import InputError, cause
from mpfast.support.text_files import text_lines

MAX_LABELS = 1 << 25
STREAM_START = "CrystFEL stream format"
STREAM_FIELD = re.compile(r"(Image filename|Event|hit|indexed_by)(?::| =)(.*)")
COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's error, such as #REF!
HEADER_WITHIN = 20  # lines: a title may stand above it
COLUMN_NAMES = {"filename": "file", "file name": "file"}
WORDS = {
    **dict.fromkeys(("1", "hit", "true", "yes", "y"), True),
    **dict.fromkeys(("0", "miss", "false", "no", "n"), False),
    **dict.fromkeys(("", "maybe", "weak", "unjudged", "?", "na", "n/a", "#n/a", "nan"), None),
}


class Label(NamedTuple):
    """Says whether one frame is a hit. The file or the event is None if the label does not give it."""

    file: str | None
    event: int | str | None  # its number, or a name of CrystFEL's such as data_000001//3
    hit: bool


def read_labels(path: Path, stream_label: str = "hit", wanted: str | None = None) -> list[Label]:
    """Reads the labels in a CSV file, a simulated run's `NAME.truth.h5`, or a CrystFEL stream.

    `stream_label` says which frames of a stream are hits: those marked `hit`, or those `indexed`. With `wanted`, a
    table may have a column `kind` in place of `label`. That word then marks a hit, and other kinds are misses.
    """
    try:
        if h5py.is_hdf5(path):
            return _truth(path)
        lines = text_lines(path)
        head = list(islice(lines, HEADER_WITHIN))
        if not head:
            raise InputError(f"{path} is empty")
        is_stream = any(line.lstrip().startswith(STREAM_START) for line in head)
        found = _stream(path, chain(head, lines), stream_label) if is_stream else _table(path, head, lines, wanted)
        labels = list(islice(found, MAX_LABELS + 1))
        _check_count(path, len(labels))
        return labels
    except (OSError, KeyError, RuntimeError, EOFError, zlib.error) as error:  # from h5py, and from gzip
        raise InputError(f"{path} cannot be read: {cause(error)}") from error
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}") from error


def _check_count(path: Path, count: int) -> None:
    if count > MAX_LABELS:
        raise InputError(f"{path} is past the limit of {MAX_LABELS:,} labels")


def _truth(path: Path) -> list[Label]:
    """Reads `NAME.truth.h5`, which describes `NAME.h5`. A weak crystal has no right answer, and so gets no label."""
    with h5py.File(path) as file:
        label = file.get("label")
        is_list = isinstance(label, h5py.Dataset) and label.ndim == 1 and label.dtype.kind in "biuf"
        if not path.name.endswith(".truth.h5") or not is_list:
            raise InputError(f"{path} is HDF5, but not the NAME.truth.h5 of a simulated run")
        _check_count(path, label.size)
        values = label[:].tolist()
    runs = [path.absolute().with_name(path.name.removesuffix(".truth.h5") + end) for end in (".h5", ".hdf5", ".cxi")]
    run = str(next(filter(Path.exists, runs), runs[0]))
    return [Label(run, event, value == 1) for event, value in enumerate(values) if value >= 0]


def _stream(path: Path, lines: Iterable[str], meaning: str) -> Iterator[Label]:
    chunk: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if line == "----- Begin chunk -----":
            chunk = {}
        elif field := STREAM_FIELD.fullmatch(line):
            chunk[field[1]] = field[2].strip()
        elif line == "----- End chunk -----":
            where, key = f"{path}, line {number}", "hit" if meaning == "hit" else "indexed_by"
            for needed in ("Image filename", key):
                if needed not in chunk:
                    advice = "; older streams have none, so pass --stream-label indexed" if needed == "hit" else ""
                    raise InputError(f"{where}: the chunk that ends here has no `{needed}` line{advice}")
            if not chunk[key] or (key == "hit" and chunk[key] not in ("0", "1")):
                raise InputError(f"{where}: the chunk that ends here has `{key} = {chunk[key][:20]}`")
            hit = chunk[key].lower() not in ("0", "none")
            yield Label(chunk["Image filename"], _event(chunk.get("Event", ""), where), hit)
            chunk = {}


def _table(path: Path, head: list[str], rest: Iterable[str], wanted: str | None) -> Iterator[Label]:
    start, delimiter, header = _header(path, head, {"label", "kind"} if wanted else {"label"})
    rows = csv.reader(chain(head[start:], rest), delimiter=delimiter, skipinitialspace=True, strict=True)
    for row in rows:
        if _names(row) == header or COMMENT.match("".join(row)):
            continue
        where, cells = f"{path}, line {start + rows.line_num}", dict(zip(header, map(str.strip, row), strict=False))
        if any(cell.strip() for cell in row[len(header) :]):
            raise InputError(f"{where} has more cells than the header; put quotes around any that holds {delimiter!r}")
        word = _whole(cells.get("label", "")).lower()
        if wanted and "label" not in header:
            word = _kind_as_label(cells.get("kind", ""), wanted, where)
        if word not in WORDS:
            raise InputError(f"{where}: the label is {cells['label']!r}; write 1 for a hit, 0 for a miss, or nothing")
        if (hit := WORDS[word]) is not None:
            if "file" in header and not cells.get("file"):
                raise InputError(f"{where}: the file is empty; name it in every row")
            yield Label(cells.get("file"), _event(cells.get("event", ""), where), hit)


def _kind_as_label(text: str, wanted: str, where: str) -> str:
    kind = unicodedata.normalize("NFKC", text).lower().rstrip(". ")
    if kind == wanted:
        return "1"
    if wanted in kind and not re.fullmatch(rf"no[nt][-_ ]?{wanted}", kind):
        raise InputError(f"{where}: the kind is {text!r}; write `{wanted}` alone, or a word without it")
    return kind if kind in WORDS else "0"


def _header(path: Path, head: list[str], answers: set[str]) -> tuple[int, str, list[str]]:
    """Finds the header among the first lines, and returns its index, its delimiter and its columns' names."""
    for start, line in enumerate(head):
        for delimiter in ",;\t":
            names = _names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            if answers & set(names) and {"event", "file"} & set(names):
                if twice := [name for name in ("file", "event", *sorted(answers)) if names.count(name) > 1]:
                    raise InputError(f"{path}, line {start + 1}: two columns are named `{twice[0]}`")
                return start, delimiter, names
    raise InputError(f"{path} has no header row with the columns `event` (or `file`, or both) and `label`")


def _names(row: list[str]) -> list[str]:
    return [COLUMN_NAMES.get(name, name) for name in (cell.strip("\ufeff#").strip().lower() for cell in row)]


def _whole(text: str) -> str:
    """Rewrites a whole number such as `12.0` or `1.2e+01` as `12`. It leaves `1.000`, which may be a thousand."""
    if re.fullmatch(r"\d([.,]\d+)?[eE]\+?\d\d?", text):  # as NumPy writes it
        text = str(float(text.replace(",", ".")))
    return re.sub(r"(?<=\d)[.,]00?$", "", text)


def _event(text: str, where: str) -> int | str | None:
    if text in ("", "//", "(none)"):
        return None
    if re.fullmatch(r"[^\s]+//[0-9/]*|//[0-9]+(/[0-9]+)+", text):
        return text
    if not (number := re.fullmatch(r"(?://)?([0-9]{1,18})", _whole(text))):
        raise InputError(
            f"{where}: the event is {text!r}; write the frame's number in its file, such as 1200 or //1200"
        )
    return int(number[1])
