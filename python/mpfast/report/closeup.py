"""Draws one frame in a large picture, with its peaks and the regions of its descriptor."""

from collections.abc import Sequence
from pathlib import Path

from PIL.Image import Image

from mpfast.backends.choice import choose_backend
from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import FrameSource
from mpfast.pipeline.block_judge import judge_block
from mpfast.pipeline.blocks import cut_blocks
from mpfast.pipeline.judge import HitCriteria
from mpfast.pipeline.result import FrameResult
from mpfast.readers import InputOptions, open_run
from mpfast.report.images import captioned, draw_frame
from mpfast.report.words import counted
from mpfast.results.stored import StoredRun
from mpfast.results.surviving import open_frames


def draw_stored(folder: Path, index: int, side: int, frames_from: Sequence[Path] = ()) -> tuple[Image, str]:
    """Draws a frame of a result folder as it was decided. Returns the picture and its caption."""
    stored = StoredRun(folder, frames_from)
    with open_frames(stored) as run:
        _check_number(run, index)
        return _draw(run, index, stored.results(range(index, index + 1))[0], side)


def draw_searched(file: Path, options: InputOptions, criteria: HitCriteria, index: int, side: int) -> tuple[Image, str]:
    """Searches a frame and draws it. Its whole block is judged, since its peaks depend on the other frames."""
    with open_run([file], options) as run:
        _check_number(run, index)
        block = next(block for block in cut_blocks(len(run)) if index in block)
        results = judge_block(run, block, criteria, choose_backend("cpu")[0]).frames
        return _draw(run, index, results[index - block.start], side)


def _check_number(run: FrameSource, index: int) -> None:
    if not 0 <= index < len(run):
        raise InputError(f"there is no frame {index}: the frames are numbered from 0 to {len(run) - 1}")


def _draw(run: FrameSource, index: int, result: FrameResult, side: int) -> tuple[Image, str]:
    try:
        frame = run.read(index)
    except UnreadableFrame as error:
        raise InputError(f"frame {index} cannot be read: {error}") from error
    room = max(side // 18, 44)
    picture = draw_frame(frame, side - 2 * room)
    rings = ", ".join(f"{spacing:g}" for spacing in picture.rings())
    picture.circle(result.peaks, radius=max(side / 120, 4 * picture.scale), line=2 if len(result.peaks) < 2000 else 1)
    origin = run.origin(index)
    name = Path(origin.file).name.encode(errors="backslashreplace").decode()
    verdict = ", ".join(filter(None, (f"score {result.score:g}" * (result.score >= 0), result.reason)))
    lines = [
        f"Frame {index}: {result.decision}, {counted(len(result.peaks), 'peak')}" + (f", {verdict}" if verdict else ""),
        f"{name}, event {origin.event}",
        "Around the picture: each sector's number, and how many peaks it has",
    ]
    if rings:
        resolution = f"; resolution {result.resolution:.2f}" if result.resolution > 0 else ""
        lines.append(f"Dotted rings, from the inside, at {rings} angstrom{resolution}" + "; ice" * bool(result.ice))
    regions = [f"{region}: {count}" for region, count in enumerate(result.descriptor)]
    return captioned(picture.sectors(regions, room), lines), lines[0]
