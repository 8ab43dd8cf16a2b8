"""Reads a run without sample from its files, for `find`, `live` and `show`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mpfast.backends import open_backend
from mpfast.errors import InputError
from mpfast.pipeline.blank_run import BlankMaps, describe_blank_run, learn_blank_run
from mpfast.pipeline.settings import Settings
from mpfast.readers import InputOptions, open_run
from mpfast.readers.source import full_path

BlankInputs = Sequence[Path | str] | Path | str | None


def read_blank_run(
    inputs: BlankInputs, options: InputOptions, settings: Settings
) -> tuple[BlankMaps, dict[str, Any] | None]:
    """Returns what the blank run explains, and its entry in `summary.json`. It is read with the run's own `options`."""
    if not inputs:
        return {}, None
    paths = [Path(inputs)] if isinstance(inputs, Path | str) else list(map(Path, inputs))
    try:
        with open_run(paths, options) as run:
            maps = learn_blank_run(run, settings, open_backend("cpu"))
    except InputError as error:
        raise InputError(f"--blank-run: {error}") from error
    return maps, {"inputs": list(map(full_path, paths)), "learned": describe_blank_run(maps)}
