"""Times other programs on the same frames, where they are installed."""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpfast.fpga.simulator import CHECKOUT

PEAKFINDER8 = CHECKOUT / "benchmarks" / "peakfinder8.py"
MISSING = {
    "peakfinder8": "it needs a checkout, in which `make bench` installs it",
    "OpenCV FAST": "`pip install opencv-python-headless` adds it",
}


def time_peakfinder8(
    frames: Sequence[NDArray[Any]], good: NDArray[np.bool_], beam: Sequence[float]
) -> dict[str, float]:
    """Returns peakfinder8's seconds a frame in each of its modes, or nothing if it is not installed.

    It is under the GPL, so it runs as a program of its own.
    """
    if not (PEAKFINDER8.exists() and find_spec("om")):
        return {}
    with TemporaryDirectory() as folder:
        path = Path(folder, "frames.npz")
        np.savez(path, frames=np.stack(frames), good=good, beam=np.array(beam))
        result = subprocess.run([sys.executable, PEAKFINDER8, path], stdout=subprocess.PIPE, text=True, check=True)
    return dict(json.loads(result.stdout))


def opencv_fast(threshold: int) -> Callable[[NDArray[np.uint8]], object] | None:
    """Returns OpenCV's FAST corner detector, set to one thread, or None if OpenCV is not installed."""
    if not find_spec("cv2"):
        return None
    import cv2

    cv2.setNumThreads(1)
    detect: Callable[[NDArray[np.uint8]], object] = cv2.FastFeatureDetector.create(threshold).detect
    return detect
