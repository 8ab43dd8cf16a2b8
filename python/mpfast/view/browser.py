"""The frame browser: which frame comes next, and all that is shown with it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.detector import Detector
from mpfast.errors import InputError, UnreadableFrame, cause
from mpfast.pipeline.result import FrameResult
from mpfast.report.images import MOST_CIRCLES
from mpfast.report.words import counted
from mpfast.results.powder import CLASSES
from mpfast.view.maps import RunMaps, as_frame, blank_frame
from mpfast.view.opened import OpenedRun
from mpfast.view.parts import StoredPart
from mpfast.view.pixels import FrameFinder
from mpfast.view.reasons import measured_in, why_decided
from mpfast.view.shots import RunShots
from mpfast.view.tables import printable
from mpfast.view.zooming import ZoomedImage

# What the arrow keys can step through. Those that are `RANKED` go by score, and the others by frame number.
FIND_ORDERS = "hits", "misses", "closest decisions", "strongest hits", "unjudged", "frames with ice", "all frames"
SPI_ORDERS = "singles", "others", "hits", "blanks", "closest decisions", "unjudged", "all frames"
RANKED = "closest decisions", "strongest hits"
DECISIONS = {"misses": b"miss", "unjudged": b"unjudged", "singles": b"single", "others": b"other", "blanks": b"blank"}
KEPT_IMAGES = 2
FEW_FRAMES = 20  # a sum of fewer gets more when it is opened


class FrameBrowser:
    """Serves one state of a run. An image is named by its frame's number, or is `hits`, `blanks` or `powder`."""

    def __init__(self, run: OpenedRun, finder: FrameFinder, shots: RunShots, maps: RunMaps) -> None:
        self._run, self._finder, self._shots, self._maps = run, finder, shots, maps
        self.orders = SPI_ORDERS if run.record.is_spi else FIND_ORDERS
        self._orders: dict[str, NDArray[np.int64]] = {}
        self._images: dict[str, tuple[ZoomedImage, str]] = {}

    def order(self, name: str) -> NDArray[np.int64]:
        """Returns the numbers of the frames that one of the `orders` goes through."""
        if name not in self.orders:
            raise InputError(f"the frames cannot be stepped through by {name}")
        if name not in self._orders:
            self._orders[name] = self._run.columns["frame"][self._rows_of(name)]
        return self._orders[name]

    def _rows_of(self, name: str) -> Any:
        columns = self._run.columns

        def ranked(decision: bytes, sign: int) -> NDArray[np.intp]:
            own = np.flatnonzero(columns["decision"] == decision)
            return own[np.argsort(sign * columns["score"][own], kind="stable")]

        if name == "closest decisions":  # as in the report: the weakest hits and the strongest misses, here in turns
            kept, dropped = (b"single", b"other") if self._run.record.is_spi else (b"hit", b"miss")
            sides = ranked(kept, 1), ranked(dropped, -1)
            return np.concatenate(sides)[
                np.argsort(np.concatenate([np.arange(len(own)) for own in sides]), kind="stable")
            ]
        if name == "strongest hits":
            return ranked(b"hit", -1)
        if name in DECISIONS:
            return columns["decision"] == DECISIONS[name]
        return columns["verdict"] == b"hit" if name == "hits" else columns["ice"] > 0 if "ice" in name else slice(None)

    def step(self, among: str, index: int | None, steps: int) -> int:
        """Returns the frame so many steps from `index`. Without an index, 1 is the first and -1 the last."""
        if not len(order := self.order(among)):
            raise InputError(
                f"There are no {among.removeprefix('all ')}" + " yet" * (self._run.record.state == "running")
            )
        if len(places := np.flatnonzero(order == index)):
            place = int(places[0]) + steps
        elif index is None or among in RANKED:
            place = len(order) - 1 if index is None and steps < 0 else 0
        else:
            place = int(np.searchsorted(order, index)) + steps - (steps > 0)
        return int(order[min(max(place, 0), len(order) - 1)])

    def describe_frame(self, index: int, among: str) -> dict[str, Any]:
        """Returns the frame's decision and its grounds, and what is drawn over its pixels."""
        run, result = self._run, self._run.result(index)
        facts, reason, problem = measured_in(result) | self._shots.of_frame(index), result.reason, ""
        with suppress(OSError, ValueError):  # the run's page says that the table is damaged
            if isinstance(part := run.part_of(index), StoredPart):
                reason = part.table.row(index)["reason"] or reason
        try:
            origin = self._finder.origin(index)
            facts["File"] = f"{Path(origin.file).name}, event {origin.event}"
        except (OSError, ValueError) as error:
            problem = f"It is unknown where this frame is from: {cause(error)}"
        order = self.order(among)
        place = np.flatnonzero(order == index)
        image, note = self.image(str(index))
        return self._layers(image, result if isinstance(result, FrameResult) else None) | {
            "image": str(index),
            "frame": index,
            "title": f"Frame {index}",
            "decision": result.decision,
            "place": f"{place[0] + 1:,} of {len(order):,}" if len(place) else "",
            "why": printable(why_decided(result, reason, run.record)),
            "facts": [list(map(printable, fact)) for fact in facts.items()],
            "note": printable(note or problem),
        }

    def describe_map(self, name: str, add_frames: bool) -> dict[str, Any]:
        """Returns the same for a sum or the powder pattern. A sum is first made or extended, if need be."""
        if name in CLASSES and (add_frames or not (own := self._maps.summed(name)) or len(own.frames) < FEW_FRAMES):
            self._maps.add_frames(name)
            self._images.pop(name, None)
        image, caption = self.image(name)
        title = "Virtual powder pattern" if name == "powder" else f"Sum of {name}"
        return self._layers(image, None) | {"image": name, "title": title, "why": caption, "grows": name in CLASSES}

    def image(self, name: str) -> tuple[ZoomedImage, str]:
        """Returns an image, with a note on where it is from."""
        if name not in self._images:
            self._images[name] = self._frame_image(int(name)) if name.isdecimal() else self._map_image(name)
            if len(self._images) > KEPT_IMAGES:
                del self._images[next(iter(self._images))]
        return self._images[name]

    def _frame_image(self, index: int) -> tuple[ZoomedImage, str]:
        try:
            frame, note = self._finder.find(index)
            return ZoomedImage(frame), note and f"Note: {note}."
        except UnreadableFrame as error:  # its peaks can still be shown
            example, shape = self._maps.example(), getattr(self._run.result(index), "shape", (0, 0))
            if not example or (min(shape) and shape != example.detector.shape):
                example = blank_frame(Detector.plain(shape if min(shape) else (1, 1)))
            return ZoomedImage(example, has_pixels=False), f"Its pixels cannot be shown: {error}."

    def _map_image(self, name: str) -> tuple[ZoomedImage, str]:
        example = self._maps.example()
        if example and name == "powder" and self._maps.powder:
            peaks = self._maps.powder[0]
            darkest = float(np.quantile(peaks[peaks > 0], 0.9)) if peaks.any() else 1
            return ZoomedImage(as_frame(peaks, 1, example), (0, darkest)), "Each pixel counts the hits' peaks on it."
        if example and name in CLASSES and (own := self._maps.summed(name)):
            total = int((self._run.columns["verdict"] == CLASSES[name].encode()).sum())
            caption = f"It adds up {len(own.frames):,} of the run's {counted(total, name.removesuffix('s'))}."
            caption += f" Squares of {own.binning} x {own.binning} pixels show their mean." * (own.binning > 1)
            return ZoomedImage(as_frame(own.cells, own.binning, example)), caption
        raise InputError("There is no such image: it is not stored, and no frames for it can be read")

    def _layers(self, image: ZoomedImage, result: FrameResult | None) -> dict[str, Any]:
        shape = image.frame.detector.shape
        fixed = np.column_stack(np.divmod(self._maps.fixed_pixels.get(shape, np.empty(0, np.int64)), shape[1]))
        layers = image.outline() | {
            "fixed": image.places(fixed[:MOST_CIRCLES]),
            "peaks": {"x": [], "y": [], "text": []},
        }
        if result:
            some = slice(None, None, len(result.peaks) // MOST_CIRCLES + 1)
            measures = zip(
                *(own[some].tolist() for own in (result.intensities, result.snr, result.spacings)), strict=True
            )
            texts = [f"intensity {light:,.4g}, SNR {snr:.1f}" + f", {d:.2f} Å" * (d > 0) for light, snr, d in measures]
            layers["peaks"] = image.places(result.peaks[some]) | {"text": texts}
        return layers
