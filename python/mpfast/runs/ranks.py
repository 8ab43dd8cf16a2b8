"""Shares a run's blocks among MPI ranks.

Rank 0 opens the run and sends the others their work, as it would to local workers. It takes its own share too. The
ranks commit their blocks to the shared folder, so the messages carry only progress and errors.
"""

import os
import time
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mpfast.errors import InputError
from mpfast.runs.pool import Done, Task, work_on

# Open MPI; MPICH and Intel MPI; srun. SLURM_NTASKS will not do: a batch script has it without srun.
SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
POLL_SECONDS = 0.02  # a blocking receive would keep a core busy
REPORT_SECONDS = 1.0
TERMINAL = Path("/dev/tty")
ALONE = "--no-mpi makes each process work alone"


def launched_ranks() -> int:
    """Returns how many ranks the launcher started, or 1 if there is no launcher."""
    names = SIZE_VARIABLES[:-1] if _in_interactive_step() else SIZE_VARIABLES
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()), 1)


def _in_interactive_step() -> bool:
    """Tells whether this is the shell of `srun --pty` or `salloc`, which is one process whatever its step's size.

    An `srun` from that shell inherits its variable, but its tasks have an MPI rank and no terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    with suppress(OSError), TERMINAL.open("rb"):
        return True
    return not {"PMIX_RANK", "PMI_RANK"} & set(os.environ)


def join_ranks(command: str) -> "Ranks | None":
    """Returns the ranks, or None unless a launcher started several. All of them must give the same `command`."""
    if (size := launched_ranks()) < 2:
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"running as {size} ranks needs mpi4py and an MPI library: pip install 'mpfast[mpi]'; {ALONE} ({error})"
        ) from error
    world = MPI.COMM_WORLD
    if world.size != size:
        raise InputError(
            f"{size} ranks were started, but MPI sees {world.size}: use the launcher of the MPI library that mpi4py "
            f"loads, or srun with --mpi=pmix or --mpi=pmi2; {ALONE}"
        )
    if len(set(world.allgather(command))) > 1:
        raise InputError(f"the ranks were given different commands; {ALONE}")
    return Ranks(world)


class Ranks:
    """The MPI ranks of a job.

    Either rank 0 runs the job inside `leading` while the others `serve`, or all ranks work alike inside `together`.
    """

    def __init__(self, world: Any) -> None:
        self._world = world
        self.rank: int = world.rank
        self.size: int = world.size
        self._working = 0
        self._posted: list[Any] = []  # requests that may not be complete

    @contextmanager
    def together(self, status_of: Callable[[BaseException], int]) -> Iterator[None]:
        """Makes sure that if this rank fails, the others are stopped as it exits."""
        from mpi4py.run import set_abort_status

        try:
            yield
        except BaseException as error:
            set_abort_status(status_of(error))
            raise

    def gather(self, value: object) -> list[Any]:
        """Returns every rank's value, once all have given theirs."""
        return list(self._world.allgather(value))

    def post(self, rank: int, message: object) -> None:
        """Sends without waiting. One rank's messages reach another in order."""
        self._posted.append(self._world.isend(message, rank))

    def receive(self) -> Iterator[Any]:
        """Yields the messages that have come."""
        self._posted = [request for request in self._posted if not request.Test()]
        while self._world.iprobe():
            yield self._world.recv()

    def finish_posting(self) -> None:
        """Waits until all that was posted has been sent."""
        while self._posted:
            self._posted.pop().Wait()

    @contextmanager
    def leading(self, status_of: Callable[[BaseException], int]) -> Iterator[None]:
        """Makes sure that no other rank is left waiting, however the job ends."""
        from mpi4py.run import set_abort_status

        try:
            yield
        except BaseException as error:
            if self._working:  # they are stopped as this process exits, once it has said why
                set_abort_status(status_of(error))
            raise
        finally:
            for rank in range(1, self.size) if not self._working else ():
                self._world.send(None, rank)

    def map_blocks(
        self, tasks: Sequence[Task[Done]], blocks: Sequence[range], advance: Callable[[int], None]
    ) -> Generator[Done, None, None]:
        """Yields each block's outcome, in no set order. Each task has a rank, and the outcomes must be small."""
        for rank, task in enumerate(tasks[1:], 1):
            self._working += 1
            self._world.send((task, blocks[rank :: len(tasks)]), rank)
        arrived: list[Done] = []

        def listen() -> None:
            while self._world.iprobe():
                frames, outcomes, last = self._world.recv()
                advance(frames)
                self._working -= last
                if isinstance(outcomes, Exception):
                    raise outcomes
                arrived.extend(outcomes)

        def on_frame() -> None:
            advance(1)
            listen()

        for block in blocks[:: len(tasks)]:
            yield tasks[0](block, on_frame)
            while arrived:
                yield arrived.pop()
        while self._working:
            time.sleep(POLL_SECONDS)
            listen()
        yield from arrived

    def serve(self, status_of: Callable[[BaseException], int]) -> None:
        """Works until the job ends. An error goes to rank 0, which reports it."""
        with self.together(status_of):
            while True:
                while not self._world.iprobe(0):
                    time.sleep(POLL_SECONDS)
                outcome: object = ()
                try:
                    if not (work := self._world.recv(source=0)):
                        return
                    work_on(work[0], work[1], lambda report: self._world.send((*report, False), 0), REPORT_SECONDS)
                except Exception as error:
                    vars(error).setdefault("__notes__", []).append(f"In rank {self.rank}:\n{traceback.format_exc()}")
                    outcome = error
                self._world.send((0, outcome, True), 0)
