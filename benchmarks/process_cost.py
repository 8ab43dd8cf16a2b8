"""Measures what a command costs, from the start of its process to the end."""

import os
import subprocess
import sys
import time
from tempfile import TemporaryFile
from typing import NamedTuple


class Cost(NamedTuple):
    wall: float  # seconds
    cpu: float  # seconds, with those of its workers
    megabytes: float  # the peak of its largest process

    def cells(self) -> list[str]:
        return [f"{self.wall:.1f}", f"{self.cpu:.1f}", f"{self.megabytes:.0f}"]


def cost_of(*arguments: object, **variables: object) -> Cost:
    """Runs a new Python with these arguments and environment variables. Its messages are shown only if it fails."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    with TemporaryFile("w+") as messages:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode, seconds = os.waitstatus_to_exitcode(status), time.perf_counter() - started
        if process.returncode:
            messages.seek(0)
            sys.exit(f"{messages.read()}This failed: {' '.join(map(str, arguments))[:500]}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
