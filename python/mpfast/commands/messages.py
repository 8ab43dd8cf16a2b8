"""What a command prints when a run ends.

The terminal gets only what the user may need to act on. The report and `summary.json` have everything.
"""

import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

REASONS_SHOWN = 3
GROUPS_SHOWN = 16

# These notes only confirm that the input was read as its format or the user says, so nothing was guessed.
ROUTINE_NOTE = re.compile(
    r"^frames are read from |^the frames are corrected by |^the frames of .* are read once"
    r"| is good, (as stated|by convention|by the format's convention)"
)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)


def conclude(summary: dict[str, Any], args: Namespace, speed: str) -> int:
    """Tell how a run of `find`, `live` or `decide` went, and return its exit status."""
    from mpfast.pipeline.decide.verdict import MARGIN_REASONS

    if not args.quiet:
        print_notes(_notes_to_act_on(summary))
        for check in _checks_to_act_on(summary):
            print(f"Check: {check}", file=sys.stderr)
        print(f"Report: {args.output / 'report.html'}", file=sys.stderr)
        print(f"{_counts(summary)}; {speed}", flush=True)
        for label, group in list(summary.get("groups", {}).items())[:GROUPS_SHOWN]:
            print(f"  {label!r}: {_counts(group)}", file=sys.stderr)
    print_warnings(summary.get("warnings", []))
    for failure in summary["device"]["failures"]:
        print(f"The CPU took over from {summary['backend']}: {failure}", file=sys.stderr)
    # Every run keeps some frames in the margin, and there is nothing to do about them.
    return print_unjudged(summary, leave_out=MARGIN_REASONS)


def print_unjudged(summary: dict[str, Any], leave_out: tuple[str, ...] = ()) -> int:
    """Print the commonest reasons for which frames are unjudged, and return the run's exit status."""
    reasons = [reason for reason in summary["unjudged_reasons"] if reason["example"] not in leave_out]
    for reason in reasons[:REASONS_SHOWN]:
        print(f"{reason['frames']:,} unjudged, such as: {reason['example']}", file=sys.stderr)
    return 1 if summary["unreadable"] else 0


def _notes_to_act_on(summary: dict[str, Any]) -> Iterator[str]:
    yield from (note for note in summary["notes"] if not ROUTINE_NOTE.search(note))
    if dropped := summary.get("misses_unlike_blanks"):
        cause, option = ("the model", "--model") if summary["model"] else ("--min-peaks", "--min-peaks")
        yield f"{cause} dropped {dropped:,} frames that stand out from the blanks; `find` keeps them without {option}"
    if len(files := summary.get("saved", ())) > 1:
        names = f"{files[0]['file']}, {files[1]['file']}{' and so on' * (len(files) > 2)}"
        yield f"the saved frames are of {len(files)} kinds: index each of {names}, with its own geometry"
    for saved in files:
        if not saved["geometry_complete"]:
            name = Path(saved["file"]).with_suffix(".geom")
            yield f"the input gave no full geometry; before indexing, fill in the marked values of {name}"


def _checks_to_act_on(summary: dict[str, Any]) -> list[str]:
    """Choose the checks for the terminal.

    Nearly every detector has hot pixels or a fixed pattern. They call for a look only in a run without hits, which is
    what a crystal that never left the beam would give if it were mistaken for them. Spots that were taken for a
    resting crystal's call for one only if most of the run was kept.
    """
    from mpfast.results.tally import RESTING_CHECK

    mostly_kept, has_no_hits = summary["misses"] < summary["frames"] / 2, not summary["hits"]
    return [check for check in summary.get("checks", ()) if (mostly_kept if check == RESTING_CHECK else has_no_hits)]


def _counts(summary: dict[str, Any]) -> str:
    rate = "" if summary["hit_rate"] is None else f" ({summary['hit_rate']:.1%})"
    unreadable = f" ({summary['unreadable']:,} unreadable)" if summary.get("unreadable") else ""
    return (
        f"{summary['frames']:,} frames: {summary['hits']:,} hits{rate}, {summary['misses']:,} misses, "
        f"{summary['unjudged']:,} unjudged{unreadable}"
    )
