"""The options that `train` and `evaluate` share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from mpfast.commands.messages import print_notes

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
    text = "the share of the hits that the model must keep (default: %(default)s)"
    add("--recall", type=float, default=0.995, metavar="SHARE", help=text)
    add("--grid-search", action="store_true", help="try 54 settings of the mlp (slow)")


def labelled_runs(args: Namespace) -> "list[Examples]":
    """Join each result folder with its labels."""
    from mpfast.learning.examples import load_examples

    runs, notes = load_examples(args.results, args.labels, args.stream_label)
    print_notes(notes)
    return runs
