"""Cheetah's CXI masks mark peaks and corrected pixels beside the bad ones."""

import h5py
import numpy as np
import pytest

from mpfast.readers import InputOptions, open_run
from mpfast.readers.geometry.masks import read_mask
from mpfast.readers.mask_bits import differing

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


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", ">u2", "i2", "u4", "i4", "u8", "f4"])
@pytest.mark.parametrize(
    ("bits", "wanted"), [(0x86DF, 0), (0xFFFFFFFF, 1), (0x10003, 0x10001), (~0x20, 0), (2**64 - 2, 0)]
)
def test_a_masks_bits_mean_the_same_in_every_type(dtype, bits, wanted):
    values = np.random.default_rng(0).choice([0, 1, 0x20, 0x100, 0x8000, 0x10001, -1], (3, 50, 7)).astype(dtype)
    flags = differing(values.T, bits, wanted)
    np.testing.assert_array_equal(
        flags, (values.T.astype(np.int64).astype(object) & bits != wanted).astype(bool), strict=True
    )
