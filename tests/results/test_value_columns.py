"""Frames share one file, whatever per-shot values each of them has."""

import h5py
import numpy as np
import pytest

from mpfast.results.value_columns import ValueColumns


@pytest.fixture
def written(tmp_path):
    def written(values, at_once):
        with h5py.File(tmp_path / "a.h5", "w") as file:
            columns = ValueColumns(file, ["/own/data"])
            for start in range(0, len(values), at_once):
                columns.append(values[start : start + at_once])
            found = {}
            file.visititems(lambda path, item: found.update({path: item[()]} if hasattr(item, "dtype") else {}))
        return found

    return written


@pytest.mark.parametrize("at_once", [1, 2, 9])
def test_numbers_that_are_sometimes_whole_or_absent_make_one_column(written, at_once):
    x, late = [1, 2, 2.5, 3, 4], [np.nan, np.nan, 7, np.nan, 8]
    rows = [{"/x": np.array(own), "/n": np.array(5)} for own in x]
    rows[2]["/late"], rows[4]["/late"], rows[1]["/text"] = np.array(7), np.array(8), b"on"
    found = written(rows, at_once)
    np.testing.assert_equal((found["x"], found["late"]), (x, late))
    assert found["n"].dtype == np.int64
    assert found["text"].tolist() == [b"", b"on", b"", b"", b""]


@pytest.mark.parametrize("at_once", [1, 9])
def test_a_long_id_keeps_every_digit_though_a_frame_lacks_it(written, at_once):
    assert written([{"/id": np.array(2**60 + 1)}, {}], at_once)["id"].tolist() == [2**60 + 1, 0]


@pytest.mark.parametrize("at_once", [1, 9])
def test_values_that_cannot_share_a_place_are_all_kept(written, at_once):
    rows = [{"/a": np.array(1.0)}, {"/a": b"off"}, {"/a/b": np.array(2.0)}, {"/own": np.array(3.0)}]
    found = written(rows, at_once)
    assert sorted(found) == ["a", "entry_1/input_1/a", "entry_1/input_1/own", "entry_1/input_2/a/b"]
    assert (found["entry_1/input_1/a"][1], found["entry_1/input_2/a/b"][2]) == (b"off", 2)
