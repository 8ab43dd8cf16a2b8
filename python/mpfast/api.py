"""Hit finding, key points and medians for NumPy and CuPy arrays."""

import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mpfast.backends import open_backend
from mpfast.backends.arithmetic import INVALID, MAX_MEDIAN_DEPTH
from mpfast.backends.choice import choose_backend
from mpfast.backends.gpu.backend import shared_gpu
from mpfast.backends.gpu.resident import ResidentPixels, is_resident, to_host
from mpfast.backends.interface import Backend, Conditioning, Conversion, Exposure, Plane, Search
from mpfast.backends.options import DeviceOptions
from mpfast.detector import MAX_HEIGHT, MAX_WIDTH, Detector
from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import Frame, Origin
from mpfast.pipeline.blank_run import check_shape, learn_blank_run
from mpfast.pipeline.block_judge import judge_block
from mpfast.pipeline.blocks import BLOCK_FRAMES, cut_blocks
from mpfast.pipeline.decide.model import Model, model_for
from mpfast.pipeline.judge import HitCriteria
from mpfast.pipeline.result import FrameResult
from mpfast.pipeline.searcher import Searcher
from mpfast.pipeline.settings import Rule, Settings
from mpfast.pipeline.stream_judge import Incoming, StreamJudges


class HitFinder:
    """Decides which frames in memory are hits, as `mpfast find` does for files.

    Every argument is optional.

    - `backend` names what searches the frames, as `--backend` does, and `threads` is how many threads it may use.
    - `mask` is an array of booleans that is true for the pixels to ignore, or a mask file.
    - `geometry` is a CrystFEL geometry file. With it, peaks get a resolution and ice is recognised.
    - `gain` is the size of one photon in detector units. The smaller of this and the measured gain is used.
    - `beam_centre` is the row and column that the beam meets. The default is the geometry's, or the frame's centre.
    - `pedestal` and `gain_map` are the calibration files of raw JUNGFRAU frames, and `photon_energy` is in eV.
    - `device` chooses among cards or GPUs.
    - `model` is a file from `mpfast train`, which then decides in place of the count of peaks.
    - `blank_run` holds frames that were taken without sample, in any form that `process` takes. Up to 500 of them
      are searched when the finder is made.
    - The other keywords, such as `min_peaks`, are those of `Settings`.
    """

    def __init__(
        self,
        backend: str = "cpu",
        threads: int = 1,
        *,
        mask: ArrayLike | Path | str | None = None,
        geometry: Path | str | None = None,
        gain: float | None = None,
        beam_centre: tuple[float, float] | None = None,
        pedestal: Sequence[Path] | Path | None = None,
        gain_map: Sequence[Path] | Path | None = None,
        photon_energy: float | None = None,
        device: DeviceOptions | None = None,
        model: Model | Path | str | None = None,
        blank_run: Any = None,
        **settings: Any,
    ) -> None:
        self._mask_file = Path(mask) if isinstance(mask, Path | str) else None
        self._mask = None if mask is None or self._mask_file else np.array(mask)
        if self._mask is not None and self._mask.dtype != bool:
            raise InputError(
                f"a mask of {self._mask.dtype} could mean either: give booleans, true for pixels to ignore"
            )
        if beam_centre is not None and np.shape(beam_centre) != (2,):
            raise InputError(f"beam_centre must be a row and a column, not {beam_centre}")
        if isinstance(pedestal, np.ndarray) or isinstance(gain_map, np.ndarray):
            raise InputError("pedestal and gain_map name files: save the arrays with numpy.save")
        described: dict[str, Any] = {"geometry": geometry and Path(geometry), "mask": self._mask_file, "gain": gain}
        described |= {"pedestal": pedestal, "gain_map": gain_map, "photon_energy": photon_energy}
        described |= {"beam_centre": None if beam_centre is None else (float(beam_centre[0]), float(beam_centre[1]))}
        self._input_options: dict[str, Any] = {name: own for name, own in described.items() if own not in (None, "")}
        self.settings = Settings(**settings)
        self.model = model_for(self.settings, model)
        rule, depth = self.settings.rule, self.settings.background_depth
        self.backend, self.why = choose_backend(backend, threads, device or DeviceOptions(), rule, depth)
        self._criteria = HitCriteria(self.settings, self.model)
        if blank_run is not None:
            frames = _stack_of(blank_run)
            frames = frames if _is_stack(frames) else list(map(_own_copy, islice(frames, BLOCK_FRAMES)))
            with closing(_Arrays(frames, self)) as run:
                self._criteria = replace(self._criteria, blank_maps=learn_blank_run(run, self.settings, self.backend))

    def process(self, frames: Any) -> list[FrameResult]:
        """Decide the frames of one run, and return a result for each.

        `frames` may be a stack, with or without an axis of modules, a list, an HDF5 dataset, any other iterable of
        frames, or one frame. The noise, hot pixels and background are learned from these frames alone, so pass a
        whole run: one frame cannot show which of its pixels are hot.
        """
        if _is_stack(frames := _stack_of(frames)):
            run, blocks = _Arrays(frames, self), iter(cut_blocks(len(frames)))
        else:
            run = _Arrays([], self)
            blocks = _buffered_blocks(iter(frames), run.frames)
        failed_before = self.backend.failure
        judge = partial(judge_block, profiles=False, in_memory=_is_read_in_place(frames))
        judged = (judge(run, block, self._criteria, self.backend) for block in blocks)
        with closing(run):
            results = [result for block in judged for result in block.frames]
        self._warn_of_failure(failed_before)
        return results

    def stream(self, frames: Iterable[Any]) -> Iterator[FrameResult]:
        """Yield each frame's result before asking for the next frame.

        These are the provisional decisions of `mpfast live`, which rest on earlier frames alone. The first 32 frames
        that are not blank are used to learn the detector, and are `unjudged`.
        """
        if isinstance(frames, Path | str):
            raise InputError(f"{frames}: HitFinder takes arrays; mpfast.live.session.run_live follows files")
        judge = StreamJudges(self._criteria, self.backend)
        with closing(_Arrays([], self)) as run:
            for number, given in enumerate(frames):
                run.frames, failed_before = {number: _own_copy(given)}, self.backend.failure
                frame = run.read(number)
                ((result, _),) = judge.decide([Incoming(frame, partial(replace, frame))])
                self._warn_of_failure(failed_before)
                yield result

    def _warn_of_failure(self, before: str) -> None:
        if self.backend.failure != before:
            warnings.warn(f"the CPU took over from {self.backend.name}: {self.backend.failure}", stacklevel=3)

    def _detector(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Detector, Conversion | None]:
        slab = (int(np.prod(shape[:-1])), shape[-1])
        check_shape(self._criteria.blank_maps, slab)
        detector, conversion = Detector.plain(slab), None
        if len(shape) > 2 or self._input_options:
            from mpfast.readers import InputOptions, array_reader  # slow to import

            reader = array_reader(shape, InputOptions(**self._input_options), dtype)
            detector, conversion = reader.detector, reader.conversion(0) if reader.conversion else None
        if self._mask is None:
            return detector, conversion
        if self._mask.shape not in (shape, slab):
            raise InputError(f"the mask has shape {self._mask.shape}, the frames {shape}")
        invalid = self._mask.reshape(slab)
        return replace(
            detector, invalid=invalid if detector.invalid is None else invalid | detector.invalid
        ), conversion


def _stack_of(frames: Any) -> Any:
    """Return the frames as a sequence or iterable, even if there is only one."""
    if isinstance(frames, Path | str):
        raise InputError(f"{frames}: HitFinder takes arrays; mpfast.job.find_hits reads files")
    return [frames] if getattr(frames, "ndim", None) == 2 else frames


def _is_stack(frames: Any) -> bool:
    return hasattr(frames, "__getitem__") and hasattr(frames, "__len__")


def _is_read_in_place(frames: Any) -> bool:
    return type(frames) is np.ndarray and frames.dtype.isnative and frames[:1].flags.c_contiguous


def _own_copy(frame: Any) -> Any:
    """Copy a frame, since its source may fill the same array again."""
    return frame.copy() if is_resident(frame) else np.array(frame, subok=True)


def _buffered_blocks(frames: Iterator[ArrayLike], buffer: list[ArrayLike]) -> Iterator[range]:
    """Brings each block of a run of unknown length to the front of `buffer`, which holds two at most."""
    while True:
        buffer += map(_own_copy, islice(frames, 2 * BLOCK_FRAMES - len(buffer)))
        if not buffer:
            return
        block = cut_blocks(len(buffer))[0]
        yield block
        del buffer[: block.stop]


class _Arrays:
    """Presents the caller's arrays as the source of frames that the judges read."""

    def __init__(self, frames: Any, finder: HitFinder) -> None:
        self.frames, self.finder = frames, finder
        self._files: Any = None
        self._stack = self._checked(frames)
        self.detectors: dict[tuple[Any, ...], tuple[Detector, Conversion | None]] = {}

    def __len__(self) -> int:
        return len(self.frames)

    def _checked(self, frames: Any) -> Any:
        """Return a reader that notices missing data if `frames` is an HDF5 dataset, and otherwise None."""
        h5py = sys.modules.get("h5py")  # a caller with a dataset has imported it already
        if not (h5py and isinstance(frames, h5py.Dataset)) or frames.dtype.kind not in "uif":
            return None
        from mpfast.readers.hdf5.files import Array, Files

        self._files = self._files or Files()
        return Array(frames, self._files) if frames.ndim >= 2 and frames.size else None

    def close(self) -> None:
        """Lets go of a virtual dataset's sources, which the caller may want to write to."""
        if self._files:
            self._files.close()

    def origin(self, index: int) -> Origin:
        return Origin(event=index)

    def read(self, index: int) -> Frame:
        try:
            given = self._stack.frame(index) if self._stack else self.frames[index]
            if type(given) is not np.ndarray and (dataset := self._checked(given)):
                given = dataset.frame()
        except (OSError, UnreadableFrame) as error:
            raise UnreadableFrame(f"frame {index}: {error}") from error
        if type(given) is np.ndarray and given.ndim == 2 and (known := self.detectors.get((given.shape, given.dtype))):
            frame = Frame(np.ascontiguousarray(given), known[0])
        else:
            stays = is_resident(given) and given.flags.c_contiguous and given.dtype != np.float16
            pixels = given if stays else _pixels(given, (2, 3))
            _check(pixels, (2, 3))
            kind = pixels.shape, pixels.dtype
            known = self.detectors[kind] = self.detectors.get(kind) or self.finder._detector(*kind)
            slab = pixels.reshape(known[0].shape)
            frame = Frame(ResidentPixels(slab) if stays else slab, known[0], _masked(given, slab.shape))
        return frame.as_raw(known[1]) if known[1] else frame


def _masked(frame: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.bool_] | None:
    return np.ascontiguousarray(np.ma.getmaskarray(frame)).reshape(shape) if np.ma.isMaskedArray(frame) else None


def _pixels(frame: ArrayLike, dimensions: tuple[int, ...] = (2,)) -> NDArray[Any]:
    pixels = to_host(frame) if is_resident(frame) else np.asarray(frame)
    _check(pixels, dimensions)
    return np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))


def _check(pixels: NDArray[Any], dimensions: tuple[int, ...]) -> None:
    if pixels.ndim not in dimensions or not pixels.size:
        raise InputError(f"a frame needs rows and columns, but this one has shape {pixels.shape}")
    if pixels.dtype.kind not in "uif" or pixels.dtype.itemsize > 8:
        raise InputError(f"pixels must be integers or real numbers of up to 64 bits, not {pixels.dtype}")
    if pixels.shape[-1] > MAX_WIDTH or pixels.size // pixels.shape[-1] > MAX_HEIGHT:
        raise InputError(f"a frame of shape {pixels.shape} is past the limit of {MAX_HEIGHT} x {MAX_WIDTH} pixels")


def _operands(given: Sequence[Any], in_place: bool, dimensions: tuple[int, ...] = (2,)) -> list[NDArray[Any]]:
    """Check the arrays, and return them as pixels on the host.

    With `in_place`, CuPy arrays of up to 16 bits stay as they are, since no step on the host needs their pixels.
    """
    if not (in_place and all(is_resident(array) and _fits_16_bits(array) for array in given)):
        return [_pixels(array, dimensions) for array in given]
    for array in given:
        _check(array, dimensions)
    return list(given)


def keypoints(
    frame: ArrayLike,
    rule: Rule = "paper",
    threshold: int = 20,
    background: ArrayLike | None = None,
    backend: str = "cpu",
) -> NDArray[np.intp]:
    """Return all of a frame's key points, as an (n, 2) array of rows and columns in raster order.

    `background` is subtracted first, if it is given.

    The paper rule takes every finite value as it is, even a detector's flag. NaN, infinity and masked pixels count as
    0. It is exact for any pixel type, unless more than 65,535 different values reach `threshold`: then the closest tie.

    The adaptive rule calibrates itself on the frame, and ignores `threshold`. It returns the kernel's candidates, of
    which `HitFinder` would keep those that are spots.
    """
    settings, device = Settings(rule, threshold=threshold), _plain(backend, frame, rule)
    arrays = _operands([frame] if background is None else [frame, background], backend == "gpu" and rule == "paper")
    pixels, level = arrays[0], None if background is None else arrays[1]
    if level is not None and level.shape != pixels.shape:
        raise InputError(f"the background has shape {level.shape}, the frame {pixels.shape}")
    given = Frame(pixels, Detector.plain((pixels.shape[0], pixels.shape[1])), _masked(frame, pixels.shape))
    if rule == "paper":
        prepared, search = _paper_search(Exposure(pixels) if is_resident(pixels) else given.exposure, level, threshold)
    else:
        prepared, search = given.exposure, Searcher([given], settings, device).search
        if level is not None:
            plane = device.condition(Frame(level, given.detector).exposure, search.conditioning)
            search = replace(search, background=plane)
    return device.keypoints([prepared], search)[0].astype(np.intp)


def _paper_search(frame: Exposure, background: NDArray[Any] | None, threshold: float) -> tuple[Exposure, Search]:
    """Prepare a frame for the paper rule, so that every finite value counts and none is taken for a flag."""
    pixels = frame.pixels
    if _fits_16_bits(pixels) and frame.invalid is None and (background is None or _fits_16_bits(background)):
        plane = None if background is None else background.astype(np.uint16, copy=not is_resident(background))
        return frame, Search("paper", int(np.ceil(threshold)), 0, plane, Conditioning(ceiling=INVALID))
    # The rule only compares differences, with each other and with the threshold, so their ranks will do.
    with np.errstate(invalid="ignore"):
        differences = pixels.astype(np.float64) - (0 if background is None else background)
    usable = np.isfinite(differences) & (True if frame.invalid is None else ~frame.invalid)
    differences = np.where(usable, np.maximum(differences, 0), 0)
    bright = differences >= threshold
    levels = np.unique(differences[bright])
    ranks = np.zeros(pixels.shape, np.uint16)
    ranks[bright] = 1 + levels.searchsorted(differences[bright]) * INVALID // max(len(levels), INVALID)
    return Exposure(ranks), Search("paper", 1, conditioning=Conditioning(ceiling=INVALID))


def _plain(name: str, frame: Any, rule: Rule | None = None, depth: int = 0) -> Backend:
    """Open a backend. One that is named gives its own answer or an error, and the CPU never stands in for it."""
    if name == "gpu":
        return shared_gpu(frame.device.id if is_resident(frame) else 0)
    return choose_backend(name, rule=rule, depth=depth)[0] if name == "auto" else open_backend(name)


def _fits_16_bits(pixels: NDArray[Any]) -> bool:
    return np.can_cast(pixels.dtype, np.uint16)


def median(frames: Sequence[ArrayLike] | NDArray[Any], backend: str = "cpu") -> NDArray[Any]:
    """Return each pixel's median over 1 to 255 frames, in the frames' own type.

    Of an even number of values it takes the lower middle one. The backend handles `uint8` and `uint16`, and NumPy
    sorts any other type.
    """
    if not 1 <= len(frames) <= MAX_MEDIAN_DEPTH:
        raise InputError(f"a median takes 1 to {MAX_MEDIAN_DEPTH} frames, not {len(frames)}")
    given: list[Any] = list(frames)
    device, stack = _plain(backend, given[0], depth=len(given)), _operands(given, backend == "gpu", (1, 2, 3))
    if len({(frame.shape, frame.dtype) for frame in stack}) > 1:
        raise InputError("the frames of a median must have one shape and one type")
    if not _fits_16_bits(stack[0]):  # backends are 16 bits wide, and the answer must be exact
        return np.sort(stack, axis=0)[(len(stack) - 1) // 2].copy()  # type: ignore[no-any-return, unused-ignore]
    planes: list[Plane] = [frame.astype(np.uint16, copy=False) for frame in stack]
    return device.median(planes).astype(stack[0].dtype, copy=False)
