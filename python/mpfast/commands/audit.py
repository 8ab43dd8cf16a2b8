"""Estimate how many indexable frames a run dropped, from a CrystFEL stream of its hits.cxi."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from mpfast.commands.learning_options import print_notes


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("results", type=Path, metavar="DIR", help="a result folder with saved frames")
    parser.add_argument("streams", nargs="+", type=Path, metavar="STREAM", help="from indexing all of DIR/hits.cxi")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(args: Namespace) -> int:
    from mpfast.learning.audit import audit

    found = audit(args.results, *args.streams)
    print_notes(found["notes"])
    print(json.dumps(found, indent=2) if args.json else _in_words(found))
    return 0


def _in_words(found: dict[str, Any]) -> str:
    from mpfast.results.metrics import table

    (low, high), (fewest, most) = found["lost_share_interval"], found["lost_frames_interval"]
    lines = [
        f"Indexable frames lost: {found['lost_share']:.1%} (95% interval: {low:.1%} to {high:.1%})",
        f"That is about {found['lost_frames']:,} ({fewest:,} to {most:,}) of the {found['misses']:,} misses.",
        f"Indexed: {found['kept_indexed']:,} of {found['kept']:,} kept frames, "
        f"and {found['sampled_indexed']:,} of {found['sampled_misses']:,} sampled misses.",
    ]
    if found["threshold"] is None:
        return "\n".join([*lines, "No sampled miss was indexed, so nothing calls for a lower threshold."])
    if not found["threshold"]:
        lines.append("No threshold would keep them all: an indexed miss has no score. Look at it with `mpfast show`.")
    elif found["by_model"]:
        lines.append(f"A model with a threshold of {found['threshold']:g} would keep every one that the sample shows.")
    else:
        option = f"`--min-peaks {found['threshold']}`, for `mpfast decide` or the next run,"
        lines.append(f"{option} would keep every one that the sample shows.")
    rows = (
        [f"{own['threshold']:g}", f"{own['more_kept']:,}", f"{own['lost_share']:.1%}"] for own in found["thresholds"]
    )
    return "\n".join([*lines, "", table("Lower thresholds", ("Threshold", "More frames kept", "Lost"), rows).rstrip()])
