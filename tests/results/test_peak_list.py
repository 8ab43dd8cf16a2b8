import h5py
import numpy as np
import pytest

from mpfast.pipeline.result import FrameResult
from mpfast.results.cxi import create_cxi
from mpfast.results.peaks import BUFFER_FRAMES, PEAK_FIELDS, PeakList


def result_with(count, seed=0):
    values = np.random.default_rng(seed).uniform(1, 500, (count, 4)).astype(np.float32)
    descriptor = np.array([count, seed], np.int32)
    return FrameResult("hit" if count >= 10 else "miss", values[:, :2], values[:, 2], values[:, 3], descriptor, count)


def write(path, results):
    with create_cxi(path) as file:
        peaks = PeakList(file, regions=2)
        for result in results:
            peaks.add(result)
        peaks.flush()


def assert_row(group, row, result):
    count = len(result.peaks)
    assert group["nPeaks"][row] == count
    assert group["decision"][row].decode() == result.decision
    np.testing.assert_array_equal(group["score"][row], result.score)
    np.testing.assert_array_equal(group["descriptor"][row], result.descriptor)
    fields = {
        "peakYPosRaw": result.peaks[:, 0],
        "peakXPosRaw": result.peaks[:, 1],
        "peakTotalIntensity": result.intensities,
        "peakSNR": result.snr,
    }
    for name, expected in fields.items():
        stored = group[name][row]
        np.testing.assert_array_equal(stored[:count], expected)
        assert not stored[count:].any()


def test_rows_survive_chunk_and_buffer_boundaries(tmp_path):
    counts = {0: 3, 127: 32, 128: 33, BUFFER_FRAMES - 1: 12, BUFFER_FRAMES: 700, BUFFER_FRAMES + 69: 1}
    results = [result_with(counts.get(row, 0), row) for row in range(BUFFER_FRAMES + 70)]
    results[5] = FrameResult.unjudged("no valid pixels", 2, readable=True)
    write(tmp_path / "peaks.h5", results)
    with h5py.File(tmp_path / "peaks.h5") as file:
        group = file["entry_1/result_1"]
        assert file.attrs["format_version"] == 1
        assert group["peakXPosRaw"].shape == (len(results), 700)
        for row in [*counts, 1, 5, 129]:
            assert_row(group, row, results[row])


def test_one_crowded_frame_is_whole_and_does_not_inflate_the_blanks(tmp_path):
    crowded, blank = result_with(100_000), result_with(0)
    write(tmp_path / "peaks.h5", [crowded, *[blank] * 100_000])
    with h5py.File(tmp_path / "peaks.h5") as file:
        assert_row(file["entry_1/result_1"], 0, crowded)
        assert_row(file["entry_1/result_1"], 100_000, blank)
    assert (tmp_path / "peaks.h5").stat().st_size < 1_000_000 * len(PEAK_FIELDS)


@pytest.mark.parametrize("frames", [0, 3])
def test_a_list_without_peaks_has_every_dataset(tmp_path, frames):
    write(tmp_path / "peaks.h5", [result_with(0)] * frames)
    with h5py.File(tmp_path / "peaks.h5") as file:
        assert file["entry_1/result_1/nPeaks"][:].tolist() == [0] * frames
        assert file["entry_1/result_1/peakXPosRaw"].shape[0] == frames
        assert file["entry_1/result_1/peakXPosRaw"].shape[1] >= 1
