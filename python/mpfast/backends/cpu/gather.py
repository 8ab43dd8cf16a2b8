"""The patches of a converted frame, which is not kept."""

from mpfast.backends.arithmetic import INVALID, PATCH_COLUMNS, PATCH_RADIUS, PATCH_ROWS
from mpfast.backends.interface import Patches, Plane, Records
from mpfast.support.compiled import compiled
from mpfast.support.vector import loader, store

load = loader(PATCH_COLUMNS)


@compiled
def gather(levels: Plane, records: Records, patches: Patches) -> None:
    height, width = levels.shape
    for index in range(len(records)):
        top, left = records[index, 0] - PATCH_RADIUS, records[index, 1] - PATCH_RADIUS
        for down, row in enumerate(range(top, top + PATCH_ROWS)):
            if 0 <= row < height and 0 <= left <= width - PATCH_COLUMNS:
                store(patches, (index * PATCH_ROWS + down) * PATCH_COLUMNS, load(levels, row * width + left))
                continue
            for across, column in enumerate(range(left, left + PATCH_COLUMNS)):
                inside = 0 <= row < height and 0 <= column < width
                patches[index, down, across] = levels[row, column] if inside else INVALID
