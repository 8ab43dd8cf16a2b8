"""Cheetah's CXI masks mark peaks and corrected pixels beside the bad ones."""

import h5py
import numpy as np
import pytest

from mpfast.readers import InputOptions, open_run
from mpfast.readers.geometry.masks import read_mask

MASK = "/entry_1/data_1/mask"


@pytest.mark.parametrize(("dtype", "good_bits"), [("u2", {5, 8, 11, 12, 13, 14}), ("u4", set())])
def test_only_faults_are_masked(tmp_path, dtype, good_bits):
    path, mask = tmp_path / "run.cxi", np.zeros((2, 32, 32), dtype)
    mask[:, 0, :16] = 1 << np.arange(16)
    with h5py.File(path, "w") as file:
        file["/entry_1/data_1/data"] = np.random.default_rng(0).poisson(5, mask.shape).astype("i2")
        file[MASK] = mask
    bad = sorted(set(range(16)) - good_bits)
    with open_run([path], InputOptions()) as run:
        assert np.flatnonzero(run.read(1).invalid).tolist() == bad
    assert np.flatnonzero(read_mask(path, InputOptions(mask=path, mask_dataset=MASK))[0][0]).tolist() == bad
