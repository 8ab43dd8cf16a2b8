"""Decides whether a run starts afresh in its output folder, goes on from where it stopped, or is refused."""

from typing import Any

from mpfast.errors import InputError
from mpfast.results.folder import SUMMARY, ResultFolder, read_record
from mpfast.runs.block_journal import JOURNAL_VERSION, BlockJournal

# The keys of a summary that the results depend on. Backends and workers are not among them.
IDENTITY = {
    "inputs": "the list of inputs",
    "input_state": "an input file (its path, size or time of modification)",
    "input_options": "the input option",
    "blank_run": "the blank run",
    "settings": "the setting",
    "model": "the model",
    "output_options": "the option",
}


def start_or_resume(
    folder: ResultFolder, journal: BlockJournal[Any], identity: dict[str, Any], overwrite: bool, resume: bool
) -> dict[str, Any] | None:
    """Readies the journal. If instead there is nothing left to resume, returns the finished run's summary."""
    record, finished = journal.record(), read_record(folder.path / SUMMARY)
    same_as_finished = bool(finished) and "decided_again" not in finished and not _change(finished, identity)
    if record.get("format_version") == JOURNAL_VERSION:
        change = _change(record, identity)
    else:
        change = "the format of the unfinished work"
    afresh = "choose another folder, or pass --overwrite to start again"

    if resume and not change:
        if not (record.get("overwrite") or same_as_finished):
            folder.refuse_to_replace()
        journal.take_up()
        return None
    if journal.has_work() and not overwrite:
        if change:
            raise InputError(f"{folder.path} holds an unfinished run, but {change} has changed since; {afresh}")
        raise InputError(f"{folder.path} holds an unfinished run; pass --resume to finish it, {afresh}")
    if resume and same_as_finished:
        return finished
    if resume and finished:
        change = _change(finished, identity) or "the way of deciding"
        raise InputError(f"{folder.path} holds a finished run, but {change} has changed since; {afresh}")
    if not overwrite:
        folder.refuse_to_replace()
    journal.begin({"format_version": JOURNAL_VERSION, "overwrite": overwrite, **identity})
    return None


def _change(before: dict[str, Any], now: dict[str, Any]) -> str:
    """Names the first difference, if there is one."""
    for key, subject in IDENTITY.items():
        old: Any = before.get(key)
        new: Any = now.get(key)
        if key == "model" and isinstance(old, dict) and new:  # its file may have moved
            old, new = old.get("digest"), new["digest"]
        if key == "settings" and isinstance(old, dict):  # a setting may be newer than the run
            old = new | old
        if key == "input_options" and isinstance(old, dict):  # so may an option, which was then not given
            old = dict.fromkeys(new) | old
        if key == "output_options" and old is None:
            continue
        if old != new:
            if key in ("settings", "input_options", "output_options") and isinstance(old, dict):
                name = next((name for name in new if old.get(name) != new[name]), "")
                return f"{subject} {name} (it was {old.get(name)})"
            return subject
    return ""
