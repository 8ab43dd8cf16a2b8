"""The options that `train` and `evaluate` share."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpfast.learning.examples import Examples


def add_learning_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="+", type=Path, metavar="RESULTS", help="folders written by `mpfast find`")
    text = "CSV files (event, label, and file if there are several), NAME.truth.h5 files or CrystFEL streams"
    add("--labels", nargs="+", action="extend", required=True, type=Path, metavar="FILE", help=text)
    text = "which frames of a stream are hits (default: %(default)s)"
    add("--stream-label", choices=("hit", "indexed"), default="hit", help=text)
    text = "perceptron, support vectors, random forest or naive Bayes (default: %(default)s)"
    add("--classifier", choices=("mlp", "svm", "rf", "nb"), default="mlp", help=text)
    add("--recall", type=float, default=0.995, metavar="SHARE", help="of hits to keep (default: %(default)s)")
    add("--grid-search", action="store_true", help="try 54 settings of the mlp (slow)")


def labelled_runs(args: Namespace) -> "list[Examples]":
    from mpfast.learning.examples import load_examples

    runs, notes = load_examples(args.results, args.labels, args.stream_label)
    print_notes(notes)
    return runs


def print_notes(notes: list[str]) -> None:
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)


def print_warnings(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
