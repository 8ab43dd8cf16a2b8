"""Takes a detector's noisy pixels off a crystal's peak list.

All spots of one crystal have about the same shape, so weak peaks that are much narrower than the clear ones are not its
spots. A peak's shoulders are the four pixels beside its top.
"""

import numpy as np
from numpy.typing import NDArray

from mpfast.pipeline.measure.features import BROAD, CLEAR_SNR, CROSSTALK, Peaks, shoulders_of
from mpfast.pipeline.settings import HIT_SCORE

LEAST_WEAK_PEAKS = 30
NARROWER = 0.6  # the width of the weak peaks over that of the clear ones; for Bragg spots it is 0.8 or more
SURE_SHOULDERS = 8  # in sigma: four times their noise


def noisy_pixels(peaks: Peaks, frame: NDArray[np.intp], frames: int) -> NDArray[np.bool_]:
    """Flags the peaks that are probably noisy pixels.

    They are the peaks without sure shoulders, in a frame whose weak peaks are narrower than its clear ones. The frame's
    score does not change, and at least a hit's worth of peaks always stays on the list.
    """
    if np.bincount(frame).max(initial=0) < LEAST_WEAK_PEAKS:  # as in a batch of misses
        return np.zeros(len(peaks), np.bool_)
    shoulders, measured = shoulders_of(peaks), peaks["shape"] != BROAD
    width = np.clip(shoulders / np.maximum(peaks["top"], 1), -1, 1)
    weak, clear = measured & (peaks["snr"] < CLEAR_SNR), measured & (peaks["snr"] >= 2 * CLEAR_SNR)
    narrow = measured & (shoulders < SURE_SHOULDERS + CROSSTALK * peaks["top"])
    weaks, clears, weak_widths, clear_widths, staying = (
        np.bincount(frame, values, frames) for values in (weak, clear, width * weak, width * clear, ~narrow)
    )
    noisy = (weaks >= LEAST_WEAK_PEAKS) & (np.minimum(clears, staying) >= HIT_SCORE)
    noisy &= weak_widths * clears < NARROWER * clear_widths * weaks
    return narrow & noisy[frame]  # type: ignore[no-any-return, unused-ignore]
