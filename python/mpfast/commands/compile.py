"""Compile mpfast for this processor now, so that no later run has to.

Use it on a cluster before the first job, or while a container image is built.

Example:
  mpfast compile
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from mpfast.errors import InputError
from mpfast.support.compile_notice import listening_for_compiling

NO_FOLDER = "no folder can keep the compiled code. Set NUMBA_CACHE_DIR to one that you can write to"
COMPILING = "Compiling for this processor and this kind of input. That can take half a minute, but only once."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, metavar="N", help="the number of cores to use (default: all)")


def run(args: Namespace) -> int:
    from tqdm import tqdm

    from mpfast.precompile import PARTS, compile_everything
    from mpfast.runs.pool import count_cores
    from mpfast.support.code_cache import writable_cache_folder

    if not (folder := writable_cache_folder()):
        raise InputError(NO_FOLDER)
    cores, layout = count_cores(args.workers), "Compiling, which takes about a minute: {n} of {total} parts are done"
    for _ in tqdm(compile_everything(cores), total=len(PARTS), bar_format=layout):
        pass
    print(f"The compiled code is in {folder}")
    return 0


@contextmanager
def first_run(quiet: bool = False, cores: int | None = None) -> Iterator[None]:
    """If the search inside has to compile, say so, and use a second core for it."""
    from tqdm import tqdm

    from mpfast.precompile import compiling_beside_a_search
    from mpfast.runs.pool import count_cores
    from mpfast.support.code_cache import writable_cache_folder

    can_keep = bool(writable_cache_folder())
    to_say = [] if quiet else [COMPILING if can_keep else f"Compiling, as every run must, since {NO_FOLDER}."]
    with ExitStack() as listeners:
        if can_keep and count_cores(cores) > 1:
            listeners.enter_context(compiling_beside_a_search())
        with listening_for_compiling(lambda: tqdm.write(to_say.pop(), sys.stderr) if to_say else None):
            yield
