"""Joins result folders with their labels. No frame is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mpfast.errors import InputError
from mpfast.learning.label_join import UNLABELLED, LabelledFrames, join_labels
from mpfast.pipeline.decide.model import Model, as_options, differences
from mpfast.pipeline.decide.verdict import Grounds, verdict_on
from mpfast.pipeline.settings import Settings
from mpfast.results.metrics import Confusion
from mpfast.results.stored import StoredRun


@dataclass(frozen=True, eq=False)
class Examples:
    """The labelled frames of one result folder."""

    name: str
    settings: Settings
    grounds: Grounds
    hit: NDArray[np.bool_]
    kept: NDArray[np.bool_]  # whether the folder's own decision kept the frame


def load_examples(
    results: Sequence[Path], label_files: Sequence[Path], stream_label: str = "hit"
) -> tuple[list[Examples], list[str]]:
    """Returns the examples of each folder, and notes on labels that were not used."""
    folders, runs, examples = list(map(StoredRun, results)), [], []
    for stored in folders:
        if names := differences(folders[0].settings, stored.settings):
            raise InputError(
                f"{results[0]} was searched under {as_options(folders[0].settings, names)}, but {stored.folder} under "
                f"{as_options(stored.settings, names)}; a model takes one set of settings"
            )
        runs.append(LabelledFrames(stored.folder, (origin for origin, _, _ in stored.table())))
        # A stream may come from indexing the saved hits.
        runs[-1].rows.update((file, dict(enumerate(rows))) for file, rows in stored.saved_frames() if rows)
    notes = join_labels(runs, label_files, stream_label)
    for stored, run in zip(folders, runs, strict=True):
        chosen, kept = run.labels != UNLABELLED, np.array([decision != "miss" for _, decision, _ in stored.table()])
        grounds = Grounds(*(column[chosen] for column in stored.grounds()))
        examples.append(Examples(str(stored.folder), stored.settings, grounds, run.labels[chosen] == 1, kept[chosen]))
    return examples, notes


def confusion_of(model: Model | None, run: Examples, threshold: float | None = None) -> Confusion:
    """Decides a run's examples with a model, or by the count if there is none, and compares that with the labels.

    An unjudged frame counts as kept.
    """
    return Confusion.of(verdict_on(run.grounds, run.settings, model, threshold).decisions != "miss", run.hit)
