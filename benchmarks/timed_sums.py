"""Runs an mpfast command, and prints the CPU seconds of the whole process and those spent on the summed images."""

import time

from mpfast.commands.main import main
from mpfast.results.powder import Powder
from mpfast.results.sums import RunSums
from mpfast.runs.writer import ResultWriter

spent = 0.0


def count(owner: type, name: str, sign: int = 1) -> None:
    usual = getattr(owner, name)

    def timed(*given: object) -> None:
        global spent
        started = time.thread_time()
        usual(*given)
        spent += sign * (time.thread_time() - started)

    setattr(owner, name, timed)


if __name__ == "__main__":
    count(RunSums, "add")
    # All of writing `powder.h5` is counted, except for the powder pattern's own part.
    count(ResultWriter, "_write_powder")
    count(Powder, "write", -1)
    status = main()
    print(time.process_time(), spent)
    raise SystemExit(status)
