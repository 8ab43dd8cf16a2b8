"""Works out which frames of a finished run may be dropped."""

from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError
from mpfast.pipeline.blocks import cut_blocks
from mpfast.readers.hdf5.entry import MARKED_BAD
from mpfast.results.folder import PEAKS, TABLE
from mpfast.results.sample import MISS_SAMPLE_RATE, draws
from mpfast.results.stored import StoredResults, StoredRun
from mpfast.spi.outcome import Outcome


class SearchedFile(NamedTuple):
    """An input as `frames.csv` names it: a file, a master or a run folder."""

    path: str
    events: NDArray[np.int64]  # of its rows
    droppable: NDArray[np.bool_]
    unreadable: NDArray[np.bool_]


def searched_files(stored: StoredResults) -> list[SearchedFile]:
    """Returns each input of a run, with its events and which of them may be dropped.

    A frame that has several rows in `frames.csv` may be dropped only if each of them says so.
    """
    events, flags = dict[str, "array[int]"](), dict[str, bytearray]()
    for row, droppable, unreadable in _spi_rows(stored) if stored.is_spi else _find_rows(StoredRun(stored.folder)):
        events.setdefault(row["file"], array("q")).append(int(row["event"]))
        flags.setdefault(row["file"], bytearray()).extend((droppable, unreadable and MARKED_BAD not in row["reason"]))
    files = []
    for path, own in events.items():
        numbers, (droppable, unreadable) = np.array(own), np.array(flags[path], bool).reshape(-1, 2).T
        files.append(SearchedFile(path, numbers, ~np.isin(numbers, numbers[~droppable]), unreadable))
    return files


def _find_rows(stored: StoredRun) -> Iterator[tuple[dict[str, str], bool, bool]]:
    """Yields each row, whether its frame is a miss outside the audit's sample, and whether it could not be read."""
    kept, readable, sampled = stored.verdicts()[0], stored.readable(), stored.sample_weights() > 0
    for index, row in enumerate(stored.rows()):
        if (row["decision"] != "miss") != kept[index]:
            raise InputError(f"{stored.folder / TABLE} was changed: its row {index + 1} does not agree with {PEAKS}")
        yield row, not (kept[index] or sampled[index]), not readable[index]


def _spi_rows(stored: StoredResults) -> Iterator[tuple[dict[str, str], bool, bool]]:
    """Does for `mpfast spi` what `_find_rows` does for `find`.

    Only blanks are dropped, since a hit that is no single for this model may be one for the next.
    """
    sampled = np.concatenate([draws(block) < MISS_SAMPLE_RATE for block in cut_blocks(len(stored))])
    blanks = 0
    for index, row in enumerate(stored.rows()):
        blanks += row["decision"] == "blank"
        unreadable = not Outcome(index, row["decision"], reason=row["reason"]).readable
        yield row, row["decision"] == "blank" and not sampled[index], unreadable
    if blanks != stored.summary.get("blanks", blanks):
        raise InputError(f"{stored.folder / TABLE} was changed: it has another number of blanks than the summary")
