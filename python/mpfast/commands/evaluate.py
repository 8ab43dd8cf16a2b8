"""Score labelled results: as they were decided, and by classifiers within and across runs.

Example:
  mpfast evaluate out1 out2 --labels labels.csv
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mpfast.commands.learning_options import add_learning_options, labelled_runs
from mpfast.commands.messages import print_notes
from mpfast.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    add_learning_options(parser)
    parser.add_argument("--model", type=Path, metavar="FILE", help="score this model, and train none")


def run(args: Namespace) -> int:
    from mpfast.learning.examples import confusion_of
    from mpfast.learning.training import TrainingOptions, train
    from mpfast.pipeline.decide.model import model_for
    from mpfast.results.metrics import FIGURES, Confusion, percent, table

    def show(title: str, outcomes: list[tuple[str, Confusion]]) -> None:
        total = [("All", sum((outcome for _, outcome in outcomes), Confusion()))] if len(outcomes) > 1 else []
        print(table(title, ["Run", *FIGURES], ([name, *each.figures()] for name, each in outcomes + total)), flush=True)

    options, runs = TrainingOptions(args.classifier, args.recall, args.grid_search), labelled_runs(args)
    model = model_for(runs[0].settings, args.model)
    show("As decided", [(each.name, Confusion.of(each.kept, each.hit)) for each in runs])
    if model:
        show(f"By {args.model}", [(each.name, confusion_of(model, each)) for each in runs])
        return 0

    trained = {}
    for each in runs:
        try:
            trained[each] = train([each], options)
            print_notes([f"{each.name}: {note}" for note in trained[each].notes])
        except InputError as error:  # such a run can still be tested on
            print_notes([str(error)])
    if trained:
        show(f"Within each run ({options.classifier})", [(each.name, own.held_out) for each, own in trained.items()])
    pairs = [(a.name, b.name, confusion_of(trained[a].model, b)) for a in trained for b in runs if a is not b]
    if pairs:
        rows = ([first, second, *outcome.figures()] for first, second, outcome in pairs)
        print(table(f"Across runs ({options.classifier})", ["Trained on", "Tested on", *FIGURES], rows))
        accuracies = [outcome.accuracy for *_, outcome in pairs]
        print(f"Accuracy across runs: mean {percent(sum(accuracies) / len(pairs))}, worst {percent(min(accuracies))}")
    return 0
