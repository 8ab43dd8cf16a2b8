"""Every per-shot value of the input comes with its frame, under a path that all shots share."""

import h5py
import numpy as np
from numpy.testing import assert_equal

CXI = "entry_1/data_1/data"


def test_values_of_each_kind_keep_their_types(write_h5, stack, run_of):
    values = {"/LCLS/evr41": np.arange(6) % 2 == 0, "/a/id": np.arange(6, dtype="u8") + 2**60}
    values |= {"/a/spectrum": np.arange(600, dtype="f4").reshape(6, 100), "/a/fixed": np.array([*"abcdef"], "S4")}
    others = {"a/text": np.array([*"uvwxyz"], h5py.string_dtype()), "a/static": np.ones(5), "a/camera": stack[:, :33]}
    write_h5("motors.h5", {"x": np.arange(6.0)})
    links = {
        "x": h5py.ExternalLink("motors.h5", "x"),
        "y": h5py.ExternalLink("gone.h5", "y"),
        "a/up": h5py.SoftLink("/"),
    }
    run = run_of(write_h5("a.cxi", {CXI: stack} | values | others | links))
    found = run.read(4).values()
    assert_equal(found, {path: column[4] for path, column in values.items()} | {"/a/text": b"y", "/x": 4})
    assert [type(found[path]) for path in values] == [np.bool_, np.uint64, np.ndarray, bytes]
    assert any("/a/camera" in note for note in run.notes)


def test_groups_of_shots(write_h5, stack, run_of):
    items = {
        f"tag-{n}/{name}": item for n in range(3) for name, item in (("data", stack[n]), ("photon_energy_ev", 9000 + n))
    }
    frame = run_of(write_h5("a.h5", items | {"tag-2/peaks": np.ones((7, 3))})).read(2)
    assert frame.values() == {"/event/photon_energy_ev": 9002}
    assert "photon_energy = /event/photon_energy_ev eV" in frame.crystfel_geometry()


def test_a_listed_tag_without_an_image_keeps_the_rows_in_step(write_h5, stack, run_of, check):
    items = {f"run_5/detector_2d_1/tag_{n}/detector_data": stack[n] for n in (0, 2)}
    run = run_of(write_h5("a.h5", items | {"run_5/event_info/tag_number_list": [0, 1, 2]}))
    check(run, [stack[0], "tag_1", stack[2]])
    assert run.read(2).values() == {"/run_5/event_info/tag_number_list": 2}


def test_entries(write_h5, stack, run_of):
    items = {CXI: stack[:2], "entry_2/data_1/data": stack[2:], "entry_1/x": [0, 1], "entry_2/x": [2, 3, 4, 5]}
    run = run_of(write_h5("a.cxi", items | {"LCLS/fiducial": np.arange(6)}))
    assert [run.read(n).values() for n in range(6)] == [{"/entry_1/x": n, "/LCLS/fiducial": n} for n in range(6)]


def test_a_master_and_its_data_files(write_h5, stack, run_of):
    data, omega = "entry/data/data", "/entry/sample/transformations/omega"
    links, layout = {}, h5py.VirtualLayout(stack.shape, stack.dtype)
    for n in range(2):
        write_h5(f"{n}.h5", {data: stack[3 * n :][:3], "entry/detector/timestamp": 3 * n + np.arange(3)})
        links[f"{data}_00000{n + 1}"] = h5py.ExternalLink(f"{n}.h5", data)
        layout[3 * n : 3 * n + 3] = h5py.VirtualSource(f"{n}.h5", data, (3, 40, 72))
    for name, frames in (("links.h5", links), ("virtual.h5", {data: layout})):
        run = run_of(write_h5(name, frames | {omega: np.arange(6.0)}))
        assert [run.read(n).values() for n in range(6)] == [
            {omega: n, "/entry/detector/timestamp": n} for n in range(6)
        ]


def test_an_unreadable_value_costs_only_itself(write_h5, stack, run_of):
    layout = h5py.VirtualLayout((6,), "i8")
    layout[:3], layout[3:] = h5py.VirtualSource(".", "some", (3,)), h5py.VirtualSource("gone.h5", "some", (3,))
    run = run_of(write_h5("a.cxi", {CXI: stack, "some": [7, 8, 9], "v": layout, "w": np.arange(6)}))
    assert [run.read(n).values() for n in (1, 4)] == [{"/v": 8, "/w": 1}, {"/w": 4}]


def test_values_are_read_in_slabs(write_h5, stack, run_of, monkeypatch):
    run = run_of(write_h5("a.cxi", {CXI: stack, "w": np.arange(6)}))
    frames, reads, read = [run.read(n) for n in range(6)], [], h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda data, where: reads.append(where) or read(data, where))
    assert [frame.values()["/w"] for frame in frames] == list(range(6))
    assert len(reads) == 1
