"""Runs a command's job on MPI ranks, if a launcher started several."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from mpfast.commands.help_layout import CLUSTER, section
from mpfast.commands.main import FAILED, INTERRUPTED, REFUSED
from mpfast.errors import InputError

if TYPE_CHECKING:
    from mpfast.runs.ranks import Ranks


def add_cluster_options(parser: ArgumentParser) -> None:
    text = "give each process a run of its own, even if mpirun or srun started it"
    section(parser, CLUSTER).add_argument("--no-mpi", action="store_true", help=text)


def on_ranks(
    args: Namespace, identity: object, job: Callable[[Namespace, "Ranks | None"], int], by_all: bool = False
) -> int:
    """Run the job, and return its exit status.

    Under MPI the first rank runs it and hands out work to the others; with `by_all`, every rank runs it.
    The ranks must give the same `identity`, which shows that they were started for the same run.
    """
    from mpfast.runs.ranks import join_ranks

    if not (ranks := None if args.no_mpi else join_ranks(repr(identity))):
        return job(args, None)
    if by_all:
        with ranks.together(_status_of):
            return job(args, ranks)
    if ranks.rank:
        ranks.serve(_status_of)
        return 0
    with ranks.leading(_status_of):
        return job(args, ranks)


def _status_of(error: BaseException) -> int:
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else REFUSED if isinstance(error, InputError) else FAILED
