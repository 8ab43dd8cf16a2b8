"""Compare a backend with the reference, bit for bit, on edge cases and your own frames.

It prints the first difference, saves its input, and exits with 1.

Examples:
  mpfast verify --backend rtl-sim
  mpfast verify --backend gpu run.h5
"""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from mpfast.commands.device_options import add_device_options, device_options
from mpfast.commands.input_options import add_input_options, input_options
from mpfast.errors import InputError

if TYPE_CHECKING:
    from mpfast.backends.verify import Case


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="*", type=Path, metavar="FILE", help="your own data files or lists")
    parser.add_argument("--frames", type=int, default=20, metavar="N", help="how many of them to use (default: 20)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the edge cases' seed (default: 0)")
    text = "the folder in which a frame that differs is saved (default: the current one)"
    parser.add_argument("--save", type=Path, default=Path(), metavar="DIR", help=text)
    add_device_options(parser, cross_check=False)
    add_input_options(parser)


def run(args: Namespace) -> int:
    from mpfast.backends import open_backend
    from mpfast.backends.choice import best_present
    from mpfast.backends.verify import edge_cases, first_difference
    from mpfast.pipeline.run_cases import run_cases
    from mpfast.readers import open_run

    if args.frames < 1 or args.seed < 0:
        raise InputError("--frames must be at least 1, and --seed at least 0")
    options = device_options(args)
    backend = best_present(options) if args.backend == "auto" else open_backend(args.backend, 1, options)
    print(f"Comparing {backend.description or backend.name} with the reference", flush=True)
    tried: Counter[str] = Counter()
    unreadable: list[str] = []

    def counted(kind: str, cases: Iterable["Case"]) -> Iterator["Case"]:
        for case in cases:
            tried[kind] += 1
            yield case

    with open_run(args.inputs, input_options(args)) if args.inputs else nullcontext() as frames:
        difference = first_difference(backend, counted("edge cases", edge_cases(backend, args.seed)))
        if frames is not None and not difference:
            own = run_cases(frames, args.frames, backend, unreadable.append)
            difference = first_difference(backend, counted("cases from your frames", own))

    for reason in unreadable:
        print(f"Not compared: {reason}", file=sys.stderr)
    if not difference:
        print("Identical on", " and ".join(f"{number} {kind}" for kind, number in tried.items()))
        return 1 if unreadable else 0
    print(f"First difference: {difference}", flush=True)
    args.save.mkdir(parents=True, exist_ok=True)
    path = next(path for number in count(1) if not (path := args.save / f"difference-{number}.npz").exists())
    difference.save(path)
    print(f"Its input is in {path}")
    return 1
