"""Names the sample of each run, so that the runs of one sample can be added up."""

import re
from itertools import takewhile
from pathlib import Path

from mpfast.results.sample_name import LONGEST_NAME, stated_sample
from mpfast.view.folders import FoundFolder, RunRecord

SAMPLE_FILE = "sample.txt"
UNKNOWN = "unknown"
SEPARATOR = re.compile(r"([-_. ]+)")
NUMBERING = re.compile(r"(?i)(r|run|scan|series|p)?\d+|run|series|scan|master|data")  # ends a sample's name
RUN_NUMBER = re.compile(r"(?<=[A-Za-z]{2})(0\d+|\d{3,})$")  # as in lyso001, but not in PS2
COMMON_WORDS = re.compile(
    r"(?i)(out|output|results?|found|find|live|hits|files|frames|patterns|images?|raw|proc|processed|runs|mpfast|spi)\d*"
)


def sample_of(found: FoundFolder, record: RunRecord) -> str:
    """Returns the name in a `sample.txt`, or the one that the input states, or else one from the files' names."""
    folders = [own for own in (found.path, *found.path.parents) if own.is_relative_to(found.root)]
    files = [name for name in record.inputs[:1] if name.startswith("/")]
    stated = record.about["sample"] if "sample" in record.about else next(map(stated_sample, files), None)
    names = [*(Path(name).name.partition(".")[0] for name in files), *(own.name for own in folders[:-1] or folders)]
    return str(next(filter(None, (*map(_noted_in, folders), stated, *map(name_before_number, names))), UNKNOWN))


def name_before_number(name: str) -> str:
    """Returns `lyso_dark` for `lyso_dark_012_master`, and nothing for a name such as `run12` or `out`."""
    words = takewhile(lambda word: not NUMBERING.fullmatch(word), SEPARATOR.split(name))
    stem = RUN_NUMBER.sub("", "".join(words).strip("-_. "))
    return "" if COMMON_WORDS.fullmatch(stem) else stem


def _noted_in(folder: Path) -> str:
    path = folder / SAMPLE_FILE
    try:
        if path.is_symlink() or not path.is_file():  # a link could lead to any file of the user's
            return ""
        with path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
            return file.readline(LONGEST_NAME).strip()
    except OSError:
        return ""
