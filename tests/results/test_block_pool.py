import multiprocessing
import os
import signal
import time
from functools import partial

import pytest

from mpfast.errors import InputError
from mpfast.runs.pool import BLOCKS_AHEAD, map_blocks

BLOCKS = [range(start, start + 3) for start in range(0, 60, 3)]


def first_block_is_slow(folder, block, on_frame):
    """The first block waits until the others have run as far ahead as they may, and says how far that is."""
    (folder / str(block.start)).touch()
    if not block.start:
        while len(list(folder.iterdir())) < 2 * BLOCKS_AHEAD:
            time.sleep(0.01)
        time.sleep(0.2)
    for _ in block:
        on_frame()
    return block, len(list(folder.iterdir()))


def dies(block, on_frame):
    if block == BLOCKS[3]:
        os.kill(os.getpid(), signal.SIGKILL)


def refuses(block, on_frame):
    raise InputError("run.h5: no such dataset")


def process_id(block, on_frame):
    return os.getpid()


def test_results_come_in_order_with_bounded_look_ahead(tmp_path):
    progress = []
    outcomes = list(map_blocks([partial(first_block_is_slow, tmp_path)] * 2, BLOCKS, progress.append))
    assert [block for block, _ in outcomes] == BLOCKS
    assert outcomes[0][1] == 2 * BLOCKS_AHEAD
    assert sum(progress) == 60


def test_one_worker_is_this_process():
    assert set(map_blocks([process_id], BLOCKS, int)) == {os.getpid()}


@pytest.mark.parametrize(
    ("task", "error", "message"), [(dies, ChildProcessError, "worker process died"), (refuses, InputError, "run.h5")]
)
def test_a_failing_worker_stops_them_all(task, error, message):
    with pytest.raises(error, match=message):
        list(map_blocks([task] * 2, BLOCKS, int))
    assert not multiprocessing.active_children()
