"""Cuts a run into the blocks that are judged independently."""

from itertools import pairwise

BLOCK_FRAMES = 500
LONG_BLOCK = 100  # frames: enough to see crystals leave, and to gain by knowing the hot pixels beforehand


def cut_blocks(frame_count: int) -> list[range]:
    """Returns blocks of `BLOCK_FRAMES` frames. A shorter tail joins the block before it."""
    if not frame_count:
        return []
    starts = range(0, max(frame_count // BLOCK_FRAMES, 1) * BLOCK_FRAMES, BLOCK_FRAMES)
    return [range(start, stop) for start, stop in pairwise([*starts, frame_count])]
