"""Fit a classifier to labelled results, for `mpfast find --model`.

Example:
  mpfast train out --labels labels.csv -o sample.model
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path

from mpfast.commands.learning_options import add_learning_options, labelled_runs
from mpfast.commands.messages import print_notes
from mpfast.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    add_learning_options(parser)
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="MODEL", help="the model file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace MODEL")


def run(args: Namespace) -> int:
    from mpfast.learning.training import TrainingOptions, train
    from mpfast.results.metrics import FIGURES

    options = TrainingOptions(args.classifier, args.recall, args.grid_search)
    check_output(args.output, args.labels, "holds the labels", args.overwrite)
    trained = train(labelled_runs(args), options)
    trained.model.save(args.output)
    print_notes(trained.notes)
    print(f"{args.output}: {options.classifier}, threshold {trained.model.threshold:g}")
    if best := trained.model.training["grid_search"]:
        print("Best settings:", ", ".join(f"{name} {value}" for name, value in best.items()))
    figures = zip(FIGURES, trained.held_out.figures(), strict=True)
    print("On held-out frames:", ", ".join(f"{name} {value}" for name, value in figures))
    return 0


def check_output(output: Path, inputs: Iterable[Path], role: str, overwrite: bool) -> None:
    """Refuse a model's file name before the training, and not after it. `role` says what the `inputs` are."""
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"{output} must be a file in a folder that exists")
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} {role}; choose another name for the model")
    if output.exists() and not overwrite:
        raise InputError(f"{output} already exists; choose another name or pass --overwrite")
