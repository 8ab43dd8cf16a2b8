"""The summed images in `powder.h5`."""

import h5py
import numpy as np
import pytest

from mpfast.detector import Detector
from mpfast.frame import Frame
from mpfast.job import find_hits
from mpfast.live.session import run_live
from mpfast.redecide import decide_again
from mpfast.results import sums
from mpfast.results.sums import SUMS, FrameSum, SummedImage
from mpfast.runs.journal import Journal


def make_frames(count):
    rng = np.random.default_rng(0)
    frames = rng.poisson(3, (count, 96, 96)).astype(np.uint16)
    for frame in frames[::5]:
        for row, column in 8 + 5 * rng.permutation(np.argwhere(np.ones((16, 16))))[:20]:
            frame[row : row + 2, column : column + 2] += 80
    return frames


def stored(folder):
    with h5py.File(folder / "powder.h5") as file:
        assert file[SUMS].attrs["format_version"] == 1
        return {name: dataset[()] for name, dataset in file[SUMS].items()}


def assert_sums_of_their_classes(folder, frames):
    with h5py.File(folder / "peaks.h5") as file:
        decisions = file["entry_1/result_1/decision"][:]
    own = stored(folder)
    for name, decision in ("hits", b"hit"), ("blanks", b"miss"):
        chosen = own[f"{name}_frames"]
        assert set(decisions[chosen]) == {decision} and len(set(chosen)) == len(chosen)
        np.testing.assert_array_equal(own[name], frames[chosen].sum(axis=0))
    return own


def test_the_sums_are_the_same_for_any_workers_after_resuming_and_when_decided_again(tmp_path, monkeypatch):
    np.save(run := tmp_path / "run.npy", frames := make_frames(1100))
    find_hits([run], tmp_path / "one", workers=1)
    expected = assert_sums_of_their_classes(tmp_path / "one", frames)
    for chosen in expected["hits_frames"], expected["blanks_frames"]:
        assert abs(len(chosen) - sums.sample_size(1100, 96 * 96)) <= 1
        assert np.diff([0, *chosen, 1100]).max() < 100  # from all over the run

    find_hits([run], tmp_path / "two", workers=2)
    decide_again(tmp_path / "one", tmp_path / "again")
    commit = Journal.commit

    def interrupted(self, judged):
        if judged.block.start:
            raise KeyboardInterrupt
        commit(self, judged)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "commit", interrupted)
        find_hits([run], tmp_path / "resumed", workers=1)
    assert find_hits([run], tmp_path / "resumed", workers=1, resume=True)["resumed_frames"] == 500
    for other in "two", "again", "resumed":
        np.testing.assert_equal(stored(tmp_path / other), expected)


def test_a_live_run_sums_the_frames_that_it_saved(tmp_path):
    frames = make_frames(300)
    run_live(iter(frames), tmp_path, threads=1, wait=True)
    assert len(assert_sums_of_their_classes(tmp_path, frames)["hits_frames"]) > 5


@pytest.mark.parametrize("dtype", ["u2", ">i4", "f4", "f2"])
@pytest.mark.parametrize("binning", [1, 4])
def test_flags_and_masked_pixels_are_left_out(dtype, binning):
    rng, shape = np.random.default_rng(1), (37, 42)
    pixels, own = rng.integers(0, 120, (5, *shape)).astype(dtype), rng.random((5, *shape)) < 0.2
    gaps = np.zeros(shape, bool)
    gaps[8:13] = True
    total, detector = FrameSum(shape, binning), Detector.plain(shape, invalid=gaps, valid_range=(0, 100))
    for index in range(5):
        total.add(index, Frame(pixels[index], detector, own[index] if index else None))
    valid = (pixels <= 100) & ~gaps & ~(own & (np.arange(5) > 0)[:, None, None])

    def binned(values):
        for axis in 0, 1:
            values = np.add.reduceat(values, np.arange(0, shape[axis], binning), axis)
        return values

    with np.errstate(invalid="ignore"):
        expected = 5 * binned((pixels.astype(float) * valid).sum(axis=0)) / binned(valid.sum(axis=0))
    assert np.isnan(expected[8 // binning]).all()
    np.testing.assert_allclose(total.image().cells, expected, rtol=1e-6)


def test_only_short_runs_of_large_frames_are_binned():
    eiger = 4362 * 4148
    assert [sums.binning_for(frames, eiger) for frames in (10, 5000, 20_000)] == [4, 2, 1]
    assert sums.binning_for(10, 1065 * 1030) == 1


def test_a_later_format_is_refused(tmp_path):
    with h5py.File(tmp_path / "powder.h5", "w") as file:
        assert SummedImage.read(file, "hits") is None
        file[f"{SUMS}/hits"] = np.zeros((2, 2))
        file[SUMS].attrs["format_version"] = 2
        with pytest.raises(ValueError, match="format 2"):
            SummedImage.read(file, "hits")
