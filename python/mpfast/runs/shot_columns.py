"""Reads the per-shot values by which a run's results are sorted: each frame's group, and its place in a scan."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import FrameSource, Origin, Values
from mpfast.readers.source import Wanted
from mpfast.report.scan import ScanMap, motor_names
from mpfast.results.groups import MOST_GROUPS, label_of
from mpfast.results.options import OutputOptions
from mpfast.results.shot_value import ShotValue

TRIES = 20  # frames, among which a value must appear


class ShotColumns:
    """Reads the values that the output options name. Unless they name positions, it looks for the sample's motors."""

    def __init__(self, options: OutputOptions, frames: int, values: Callable[[int, Wanted], Values]) -> None:
        self.options, self._values = options, values
        self._group = ShotValue(options.group_by) if options.group_by else None
        self._axes = [ShotValue(name) for name in options.positions or ()]
        self.scan, self.problem = ScanMap(options, frames), ""
        self.known_groups: Sequence[str] = ()  # of every frame, in place of reading them

    def bind(self, source: FrameSource, frames: Sequence[int] | None = None) -> None:
        """Finds the values' paths in frames from all over the run, or `frames`. `problem` says why it could not."""
        frames = range(len(source)) if frames is None else frames
        looking, seen = not (self._axes or self.options.grid), Values()
        for index in frames[:: max(len(frames) // TRIES, 1)]:
            with suppress(UnreadableFrame):
                values, origin, self.problem = self._values(index, None), source.origin(index), ""
                if looking:
                    self._axes, looking = list(map(ShotValue, motor_names(values))), False
                unbound = [own for own in self._named() if not own.is_bound]
                seen |= self._values(index, {own.as_path for own in unbound}) | values
                for own in unbound:
                    try:
                        own.bind(seen, origin)
                    except InputError as error:
                        self.problem = str(error)
                if not self.problem:
                    break
        self.scan.names = [own.text for own in self._axes]

    def check(self, source: FrameSource) -> None:
        """Finds the values' paths, and refuses at once what would give useless results after the whole run."""
        self.bind(source)
        if self.problem:
            raise InputError(self.problem)
        if self._group:
            first = range(min(len(source), MOST_GROUPS + MOST_GROUPS // 4))
            if len(set(map(label_of, self.read(first, list(map(source.origin, first)))[0]))) > MOST_GROUPS:
                name = self._group.text
                raise InputError(
                    f"{name} has over {MOST_GROUPS} values; give {name}@WIDTH for bins, or {name}%N for a pattern"
                )

    def read(self, block: Sequence[int], origins: Sequence[Origin]) -> tuple[list[Any], list[list[Any]]]:
        """Returns each frame's value of `group_by`, if that is given, and a list for each axis of the scan."""
        named = self._named()
        paths, columns = {own.path for own in named if own.path}, [list[Any]() for _ in named]
        for index, origin in zip(block, origins, strict=True) if named else ():
            try:
                values = self._values(index, paths) if paths else {}
            except UnreadableFrame:
                values = {}
            for own, column in zip(named, columns, strict=True):
                column.append(own.read(index, origin, values))
        groups = columns.pop(0) if self._group else []
        return [self.known_groups[index] for index in block] if self.known_groups else groups, columns

    @property
    def group_needs_values(self) -> bool:
        """Whether the groups come from the input, and not from a frame's number or ids."""
        return bool(self._group and self._group.path)

    def _named(self) -> list[ShotValue]:
        return [self._group, *self._axes] if self._group else self._axes
