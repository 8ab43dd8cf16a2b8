"""mpfast on NumPy arrays."""

import io
import re
import weakref
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpfast
from mpfast import HitFinder, InputError, keypoints, median

SHAPE = (64, 96)
SPOTS = [list(spot) for spot in product((12, 31, 50), (11, 29, 47, 65, 83))]
BACKENDS = ["cpu", "reference"]


def frames_of(count):
    """Every third frame, from the second on, is a hit, each shifted against the last."""
    rng = np.random.default_rng(0)
    frames = rng.poisson(3, (count, *SHAPE)).astype(np.uint16)
    for index in range(1, count, 3):
        for row, column in SPOTS + (index > 1) * rng.integers(-4, 5, (15, 2)):
            frames[index, row - 1 : row + 2, column - 1 : column + 2] += np.uint16(
                [[5, 30, 5], [30, 150, 30], [5, 30, 5]]
            )
    return frames


@pytest.fixture
def stack():
    return frames_of(6)


@pytest.fixture
def hit(stack):
    return stack[1]


def fields(results):
    return [vars(result) for result in results]


def refilled(frames):
    buffer = np.empty_like(frames[0])
    for frame in frames:
        buffer[:] = frame
        yield buffer


def test_a_result_for_each_frame_and_the_input_unchanged(stack):
    results = HitFinder().process(stack)
    assert [result.decision for result in results] == ["miss", "hit", "miss"] * 2
    assert [result.kept for result in results] == [False, True, False] * 2
    result = results[1]
    assert result.peaks.round().tolist() == SPOTS
    assert result.intensities.shape == result.snr.shape == (15,)
    assert (result.score, result.descriptor.sum(), result.reason) == (15, 15, "")
    assert results[0].peaks.shape == (0, 2)
    assert_array_equal(stack, frames_of(6))
    assert HitFinder().process([]) == HitFinder().process(stack[:0]) == HitFinder().process(iter([])) == []


@pytest.mark.parametrize(
    "form",
    [
        list,
        iter,
        refilled,
        np.asfortranarray,
        np.ma.array,
        lambda stack: stack.astype(">u2"),
        lambda stack: stack.repeat(2, axis=2)[..., ::2],
        lambda stack: np.frombuffer(b"." + stack.tobytes(), np.uint16, offset=1).reshape(stack.shape),
        lambda stack: stack[:, None],
    ],
    ids=["list", "iterator", "refilled", "fortran", "masked", "big-endian", "strided", "unaligned", "one-module"],
)
def test_any_form_of_a_run_gives_the_same_results(stack, form):
    np.testing.assert_equal(fields(HitFinder().process(form(stack))), fields(HitFinder().process(stack)))


def test_a_long_iterator_is_cut_like_a_stack_and_not_held_whole():
    class Watched(np.ndarray):
        def __array_finalize__(self, _):
            alive[id(self)] = self

    def source():
        for frame in stack:
            most.append(len(alive))
            yield frame.view(Watched)

    stack, alive, most = frames_of(1600), weakref.WeakValueDictionary(), []
    np.testing.assert_equal(fields(HitFinder().process(source())), fields(HitFinder().process(stack)))
    assert 500 < max(most) < 1100


def test_an_hdf5_dataset_with_a_bad_chunk(stack, tmp_path):
    with h5py.File(tmp_path / "run.h5", "w") as file:
        data = file.create_dataset("data", data=stack, chunks=(1, *SHAPE), compression="gzip")
        data.id.write_direct_chunk((2, 0, 0), b"not deflate")
        results = HitFinder().process(data)
    assert [result.decision for result in results] == ["miss", "hit", "unjudged", "miss", "hit", "miss"]
    assert not results[2].readable and "frame 2" in results[2].reason


@pytest.mark.parametrize("where", ["disk", "core", "file object"])
def test_missing_data_of_an_open_hdf5_dataset_are_unjudged(tmp_path, stack, where):
    target = io.BytesIO() if where == "file object" else tmp_path / "run.h5"
    with h5py.File(target, "w", **({"driver": "core", "backing_store": False} if where == "core" else {})) as file:
        data = file.create_dataset("part", stack.shape, stack.dtype, chunks=(1, *SHAPE))
        data[:5] = stack[:5]
        expected = ["miss", "hit", "miss", "miss", "hit", "unjudged"]
        assert [result.decision for result in HitFinder().process(data)] == expected
        layout = h5py.VirtualLayout(stack.shape, stack.dtype)
        layout[:5] = h5py.VirtualSource(".", "part", stack.shape)[:5]
        layout[5] = h5py.VirtualSource("gone.h5", "part", SHAPE)
        results = HitFinder().process(file.create_virtual_dataset("all", layout))
        assert [result.decision for result in results] == expected
        assert "gone.h5 is missing" in results[5].reason
        assert HitFinder().process(file.create_dataset("one", SHAPE, "u2"))[0].decision == "unjudged"


def test_frames_of_several_shapes_and_types_in_one_run(stack):
    frames = [*stack, *stack.transpose(0, 2, 1), *stack.astype(np.float16), *stack.astype(np.uint8)]
    frames = [frames[index % 4 * 6 + index // 4] for index in range(24)]
    assert [result.kept for result in HitFinder().process(frames)] == np.repeat([0, 1, 0] * 2, 4).tolist()


@pytest.mark.parametrize("form", ["array", "list", "file", "masked array"])
def test_masked_peaks_are_ignored(hit, tmp_path, form):
    mask = np.zeros(SHAPE, bool)
    mask[9:16] = True
    np.save(tmp_path / "mask.npy", mask.astype(np.uint8))
    given = {"array": mask, "list": mask.tolist(), "file": str(tmp_path / "mask.npy"), "masked array": None}[form]
    (result,) = HitFinder(mask=given).process(np.ma.array(hit, mask=mask) if given is None else hit)
    assert result.peaks.round().tolist() == SPOTS[5:]


def test_a_beam_centre_may_be_an_array(hit):
    assert HitFinder(beam_centre=np.array([0, 0]), regions=4).process(hit)[0].descriptor.tolist() == [15, 0, 0, 0]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("rule", ["paper", "adaptive"])
def test_keypoints(hit, backend, rule):
    points = keypoints(hit, rule, 100, backend=backend)
    assert points.dtype == np.intp
    assert points.tolist() == SPOTS
    assert keypoints(0 * hit, rule, backend=backend).shape == (0, 2)
    assert keypoints(np.ma.array(hit, mask=np.indices(SHAPE)[0] < 21), rule, 100, backend=backend).tolist() == SPOTS[5:]


@pytest.mark.parametrize("rule", ["paper", "adaptive"])
@pytest.mark.parametrize("dtype", ["u2", "i4", "f4"])
def test_keypoints_subtracts_a_background(hit, rule, dtype):
    pattern = np.random.default_rng(1).integers(0, 3000, SHAPE).astype(dtype)
    points = keypoints(hit + pattern, rule, 100, pattern).tolist()
    assert [spot for spot in SPOTS if spot not in points] == []
    assert len(points) <= len(SPOTS) + 3 * (rule == "adaptive")  # its candidates include a little noise


@pytest.mark.parametrize("threshold", [0, 1, 20, 250])
@pytest.mark.parametrize(("dtype", "scale"), [("i4", 1), ("u4", 2**16), ("f4", 1 / 256), ("f8", 1 / 1024)])
def test_the_paper_rule_is_exact_in_any_type_and_unit(dtype, scale, threshold):
    frame, background = np.random.default_rng(0).integers(0, 300, (2, *SHAPE), np.uint16)
    threshold = min(threshold, 65535 / scale)
    wanted = keypoints(frame, threshold=threshold, background=background)
    scaled = keypoints(frame.astype(dtype) * scale, "paper", threshold * scale, background.astype(dtype) * scale)
    assert len(wanted)
    assert_array_equal(scaled, wanted)


def test_the_paper_rule_takes_65535_as_a_value_and_nan_as_zero():
    frame = np.zeros((20, 20), np.uint16)
    frame[8, 9] = 65535
    assert keypoints(frame).tolist() == keypoints(np.where(frame, 20, np.nan)).tolist() == [[8, 9]]
    assert keypoints(np.where(frame, 19.9, 0)).tolist() == []


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "u4", "f4"])
@pytest.mark.parametrize("depth", [1, 2, 7, 255])
def test_median_is_the_lower_one_in_the_frames_own_type(backend, dtype, depth):
    stack = np.random.default_rng(0).integers(-(2**20), 2**20, (depth, 7, 19)).astype(dtype)
    result = median(stack, backend)
    assert_array_equal(result, np.quantile(stack, 0.5, axis=0, method="lower"), strict=True)
    assert not np.shares_memory(result, stack)


FRAME = np.zeros(SHAPE, np.uint16)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: HitFinder("abacus"), "no backend"),
        (lambda: HitFinder(threads=0), "threads"),
        (lambda: HitFinder(rule="fast"), "rule"),
        (lambda: HitFinder(min_peaks=0), "min_peaks"),
        (lambda: HitFinder(background_depth=256), "background_depth"),
        (lambda: HitFinder(regions=3), "regions"),
        (lambda: HitFinder(beam_centre=(1, 2, 3)), "a row and a column"),
        (lambda: HitFinder(mask=FRAME), "booleans"),
        (lambda: HitFinder(mask=FRAME.T > 0).process(FRAME), r"mask has shape \(96, 64\)"),
        (lambda: HitFinder(mask="absent.npy").process(FRAME), "absent.npy"),
        (lambda: HitFinder(geometry="absent.geom").process(FRAME), "absent.geom"),
        (lambda: HitFinder(gain=0).process(FRAME), "gain"),
        (lambda: HitFinder().process("run.h5"), "find_hits"),
        (lambda: HitFinder().process(FRAME[0]), "rows and columns"),
        (lambda: HitFinder().process(FRAME[:0]), "rows and columns"),
        (lambda: HitFinder().process(FRAME + 1j), "complex"),
        (lambda: HitFinder().process(np.zeros((2, 8193), np.uint8)), "limit"),
        (lambda: keypoints(np.zeros((65536, 1), np.uint8)), "limit"),
        (lambda: keypoints(FRAME[None]), "rows and columns"),
        (lambda: keypoints(FRAME, "fast"), "rule"),
        (lambda: keypoints(FRAME, threshold=-1), "threshold"),
        (lambda: keypoints(FRAME, background=FRAME.T), "background has shape"),
        (lambda: median([]), "1 to 255"),
        (lambda: median([FRAME] * 256), "1 to 255"),
        (lambda: median([FRAME, FRAME.T]), "one shape"),
    ],
)
def test_refusals_name_the_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[1] / "docs" / "guides" / "python.md").read_text()
    names = {"__name__": "__main__"}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["summary"]["hits"] + names["summary"]["unjudged"] == len(names["kept"]) > 0
    assert names["points"].shape[1] == 2
    assert names["live_summary"]["frames"] == 20
    assert mpfast.__version__ == names["summary"]["version"]
