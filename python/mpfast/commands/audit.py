"""Estimate how many indexable frames one or more runs dropped, from CrystFEL's streams.

First index the frames that `find --save-hits` saved, which include a sample of the misses.

Examples:
  mpfast audit out run.stream
  mpfast audit run*/out run*/run.stream.gz --accept 0.5 --json
"""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mpfast.commands.input_options import add_frames_from
from mpfast.commands.messages import print_notes
from mpfast.errors import InputError

PATHS_HELP = (
    "result folders or reduced copies; and streams, plain or .gz, from indexing their saved frames, "
    "their copies or the original files"
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help=PATHS_HELP)
    add("--accept", type=float, default=1, metavar="PERCENT", help="the loss that you accept (default: 1%%)")
    add("--json", action="store_true", help="print the figures as JSON")
    add_frames_from(parser)


def run(args: Namespace) -> int:
    from mpfast.learning.audit import audit

    folders, streams = ([path for path in args.paths if path.is_dir() == wanted] for wanted in (True, False))
    if not (folders and streams):
        raise InputError("give at least one result folder, and at least one of CrystFEL's streams")
    found = audit(folders, *streams, accepted_loss=args.accept / 100, frames_from=args.frames_from)
    print_notes(found["notes"])
    print(json.dumps(found, indent=2) if args.json else "\n".join(_in_words(found)))
    return 1 if found["lost_share"] is None else 0


def _in_words(found: dict[str, Any]) -> Iterator[str]:
    from mpfast.results.metrics import table

    if found["lost_share"] is None:
        yield "There is no estimate, since no frame was indexed. Do not delete frames on the word of this stream."
        return
    (low, high), (fewest, most) = found["lost_share_interval"], found["lost_frames_interval"]
    yield f"Indexable frames lost: {found['lost_share']:.1%} (95% interval: {low:.1%} to {high:.1%})"
    yield f"That is about {found['lost_frames']:,} ({fewest:,} to {most:,}) of the {found['misses']:,} misses."
    yield (
        f"Indexed: {found['kept_indexed']:,} of {found['kept']:,} kept frames, "
        f"and {found['sampled_indexed']:,} of {found['sampled_misses']:,} sampled misses."
    )
    yield _advice(found)
    if found["thresholds"] and not found["within_accepted_loss"]:
        rows = (
            [f"{own['threshold']:g}", f"{own['more_kept']:,}", f"{own['lost_share']:.1%}", f"{bound:.1%}"]
            for own, bound in zip(found["thresholds"], found["thresholds_lost_at_most"], strict=True)
        )
        yield "\n" + table("Lower thresholds", ("Threshold", "More frames kept", "Lost", "At most"), rows).rstrip()


def _advice(found: dict[str, Any]) -> str:
    accepted, at_most, threshold = f"{found['accepted_loss']:.2%}", found["lost_share_interval"][1], found["threshold"]
    if found["within_accepted_loss"]:
        return f"The loss is at most {at_most:.2%}, which is within the {accepted} that you accept."
    doubt = f"The loss may be as much as {at_most:.1%}, which is more than the {accepted} that you accept."
    if threshold is None:
        return f"{doubt} To narrow it, audit more runs together, or index all frames of the original files."
    if not threshold:
        return f"{doubt} No threshold would mend that: an indexed miss has no score. Look at it with `mpfast show`."
    means = f"A model with a threshold of {threshold:g}" if found["by_model"] else f"`--min-peaks {threshold}`"
    return f"{doubt} {means} would lower that the most. Decide again with it, and audit again before you delete."
