import multiprocessing
import os
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

from mpfast.errors import InputError
from mpfast.runs.pool import BLOCKS_AHEAD, map_blocks

BLOCKS = [range(start, start + 3) for start in range(0, 60, 3)]


def second_block_is_slow(folder, block, on_frame):
    """The worker's first block waits until this process has run as far ahead as it may, and says how far that is."""
    (folder / str(block.start)).touch()
    if block == BLOCKS[1]:
        while len(list(folder.iterdir())) < 2 * BLOCKS_AHEAD:
            time.sleep(0.01)
        time.sleep(0.2)
    for _ in block:
        on_frame()
    return block, len(list(folder.iterdir()))


def dies(block, on_frame):
    os.kill(os.getpid(), signal.SIGKILL)


def refuses(block, on_frame):
    raise InputError("run.h5: no such dataset")


def process_id(block, on_frame):
    return os.getpid()


def test_results_come_in_order_with_bounded_look_ahead(tmp_path):
    progress = []
    outcomes = list(map_blocks([partial(second_block_is_slow, tmp_path)] * 2, BLOCKS, progress.append))
    assert [block for block, _ in outcomes] == BLOCKS
    assert outcomes[1][1] == 2 * BLOCKS_AHEAD  # the first is done, and the worker has yet to start its spare one
    assert sum(progress) == 60


@pytest.mark.parametrize("workers", [1, 3])
def test_the_first_worker_is_this_process(workers):
    processes = list(map_blocks([process_id] * workers, BLOCKS, int))
    assert processes[0] == os.getpid() and len(set(processes)) == workers


@pytest.mark.parametrize(
    ("task", "error", "message"), [(dies, ChildProcessError, "worker process died"), (refuses, InputError, "run.h5")]
)
def test_a_failing_worker_stops_them_all(task, error, message):
    with pytest.raises(error, match=message):
        list(map_blocks([process_id, task], BLOCKS, int))
    assert not multiprocessing.active_children()


WORKER_WITH_A_PROGRESS_BAR = """
from tqdm import tqdm
from mpfast.runs.pool import map_blocks

def make_a_bar(block, on_frame):
    tqdm(block, disable=True)

if __name__ == "__main__":
    print(len(list(map_blocks([make_a_bar] * 2, [range(1)] * 4, int))))
"""


def test_a_worker_with_a_progress_bar_leaks_no_semaphore(tmp_path):
    """Python reports a leaked semaphore only as the program ends, so the test runs a whole program."""
    (script := tmp_path / "script.py").write_text(WORKER_WITH_A_PROGRESS_BAR)
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (ended.stdout, ended.stderr) == ("4\n", "")
