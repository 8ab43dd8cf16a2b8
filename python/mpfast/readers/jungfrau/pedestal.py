"""Makes a JUNGFRAU's pedestal from dark runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from mpfast.backends.arithmetic import ADU_BITS, INVALID, STAGE_CODES
from mpfast.errors import InputError, UnreadableFrame
from mpfast.readers import InputOptions, open_run
from mpfast.readers.jungfrau.modes import ReadoutMode
from mpfast.readers.jungfrau.planes import BAD_PIXELS, HIGH_GAIN, PEDESTAL_VERSION, STORAGE_CELL, VALUES

TOP_ADU = (1 << ADU_BITS) - 1
LEAST_SHARE = 0.9  # of its darks in which a pixel must be in their gain stage, and within the ADC's range
NOISY = 5  # times the usual noise
LEAST_FOR_NOISE = 5  # darks


class _StageSums:
    """The running sums, for each pixel, over the darks of one mode and gain stage."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.frames = 0
        self.arrived, self.counted = np.zeros((2, *shape), np.uint32)
        self.total, self.squares = np.zeros((2, *shape), np.int64)

    def add(self, raw: NDArray[np.uint16], arrived: NDArray[np.bool_], code: int) -> None:
        adu = raw & TOP_ADU
        counted = arrived & (raw >> ADU_BITS == code) & (adu > 0) & (adu < TOP_ADU)
        values = (adu * counted).astype(np.int32)
        self.frames += 1
        self.arrived += arrived
        self.counted += counted
        self.total += values
        self.squares += values * values

    def mean_and_noise(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Returns each pixel's mean and standard deviation, or NaN if it was too seldom in this stage."""
        count = np.where(self.counted >= np.maximum(LEAST_SHARE * self.arrived, 1), self.counted, np.nan)
        mean = self.total / count
        return mean, np.sqrt(np.maximum(self.squares / count - mean**2, 0))


@dataclass
class Darks:
    """What went into a pedestal."""

    frames: dict[ReadoutMode | None, list[int]]  # in G0, G1 and G2
    bad_pixels: int
    unreadable: list[str] = field(default_factory=list)


def make_pedestal(
    inputs: Sequence[Path | str],
    output: Path | str,
    options: InputOptions = InputOptions(),  # noqa: B008 (frozen)
    overwrite: bool = False,
    progress: bool = False,
) -> Darks:
    """Averages the darks into a pedestal file, and returns what went into it.

    Each dark counts for the gain stage of most of its pixels, so darks that were forced to G1 or G2 need no label.
    """
    output, sums, unreadable = Path(output), dict[ReadoutMode | None, dict[int, _StageSums]](), []
    if output.is_dir():
        raise InputError(f"{output} is a folder; give -o the name of a file, such as {output / 'pedestal.h5'}")
    if output.exists() and not overwrite:
        raise InputError(f"{output} exists; choose another name with -o, or pass --overwrite")
    if not output.parent.is_dir():
        raise InputError(f"there is no folder {output.parent} to write the pedestal in")
    with open_run(list(map(Path, inputs)), options, as_stored=True) as run:
        if output.exists() and any(
            map(output.samefile, filter(Path.exists, set(run.files).union(*run.parts().values())))
        ):
            raise InputError(f"{output} is one of the darks; choose another name with -o")
        shape = None
        for index in tqdm(range(len(run)), "darks", leave=False, unit="frame", disable=None if progress else True):
            try:
                frame, daq_info = run.read(index), run.daq_info(index)
            except UnreadableFrame as error:
                unreadable.append(str(error))
                continue
            raw, shape = frame.pixels, shape or frame.detector.shape
            if raw.dtype != np.uint16 or raw.shape != shape:
                raise InputError(f"{frame.origin.file}: darks are uint16 of one shape, not {raw.dtype} of {raw.shape}")
            arrived = (raw != INVALID) & raw.any(axis=1, keepdims=True)
            arrived &= True if frame.invalid is None else ~frame.invalid
            if arrived.any():
                stage = int(np.argmax([np.count_nonzero(arrived & (raw >> ADU_BITS == code)) for code in STAGE_CODES]))
                stages = sums.setdefault(None if daq_info is None else ReadoutMode.of(daq_info), {})
                if stage not in stages:
                    stages[stage] = _StageSums(shape)
                stages[stage].add(raw, arrived, STAGE_CODES[stage])
    if not sums:
        raise InputError(f"no dark has any pixels{''.join(f': {reason}' for reason in unreadable[:1])}")
    if None in sums and len(sums) > 1:
        raise InputError("some of the darks state their storage cell and others do not; give darks of one kind")
    for mode, stages in sums.items():
        if 0 not in stages:
            raise InputError(f"there are no darks in G0{f' for {mode}' if mode else ''}, only forced ones")
    counts = {mode: [own[stage].frames if stage in own else 0 for stage in range(3)] for mode, own in sums.items()}
    return Darks(counts, _write(output, sums), unreadable)


def _write(output: Path, sums: dict[ReadoutMode | None, dict[int, _StageSums]]) -> int:
    """Writes the pedestal file, and returns the number of bad pixels."""
    shape = next(iter(sums.values()))[0].total.shape
    pedestals, noises = np.full((2, len(sums), len(STAGE_CODES), *shape), np.nan, np.float32)
    bad = np.zeros(shape, bool)
    for place, stages in enumerate(sums.values()):
        for stage, own in stages.items():
            pedestals[place, stage], noises[place, stage] = own.mean_and_noise()
        noise = noises[place, 0]
        bad |= np.isnan(noise)
        if stages[0].frames >= LEAST_FOR_NOISE and not bad.all() and (usual := np.median(noise[~bad])):
            bad |= (noise > NOISY * usual) | ((noise == 0) & (usual > 2))
    partial = output.with_name(f".{output.name}.partial")
    try:
        with h5py.File(partial, "w") as file:
            file.attrs["pedestal_version"] = PEDESTAL_VERSION
            file[VALUES], file["gainsRMS"] = (own[0] if len(sums) == 1 else own for own in (pedestals, noises))
            file[BAD_PIXELS] = bad
            if None not in sums:
                file[STORAGE_CELL], file[HIGH_GAIN] = zip(*filter(None, sums), strict=True)
        partial.replace(output)
    finally:
        partial.unlink(missing_ok=True)
    return int(bad.sum())
