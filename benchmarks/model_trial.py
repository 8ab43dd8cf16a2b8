"""Would a model shipped in the package lose fewer hits than the count rule, on detectors that it was not trained on?"""

import argparse
from pathlib import Path

from labelled import examples_of, runs_in

from mpfast.learning.examples import confusion_of
from mpfast.learning.training import TrainingOptions, train
from mpfast.pipeline.decide.predictors import PREDICTORS
from mpfast.pipeline.settings import Settings
from mpfast.results.metrics import FIGURES, Confusion, table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("training", type=Path, help="folder of runs from the project's simulator")
    parser.add_argument("test", type=Path, help="folder of other runs; if it is the same, each run is left out in turn")
    args = parser.parse_args()
    own = [examples_of(run, Settings()) for run in runs_in(args.training)]
    if args.test.samefile(args.training):
        trials = [([other for other in own if other is not run], [run]) for run in own]
    else:
        trials = [(own, [examples_of(run, Settings()) for run in runs_in(args.test)])]

    totals = {"count rule": sum((confusion_of(None, run) for _, tests in trials for run in tests), Confusion())}
    for classifier in PREDICTORS:
        models = [(train(known, TrainingOptions(classifier)).model, tests) for known, tests in trials]
        totals[classifier] = sum((confusion_of(model, run) for model, tests in models for run in tests), Confusion())
    rows = ([name, *total.figures()] for name, total in totals.items())
    print(table("On detectors not seen in training", ["Decided by", *FIGURES], rows))


if __name__ == "__main__":
    main()
