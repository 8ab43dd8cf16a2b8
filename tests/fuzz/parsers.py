"""Each parser with a clean sample, and a use of what it returns."""

import io
from contextlib import ExitStack, suppress
from pathlib import Path

import h5py
import numpy as np
from mutations import mutate_arrays, mutate_bytes, mutate_text

from mpfast.errors import InputError, UnreadableFrame
from mpfast.learning.labels import read_labels
from mpfast.live.packed import Packed
from mpfast.live.replay import compressed
from mpfast.live.sources.messages import ImageMessage, Start, encode, parse
from mpfast.pipeline.decide import model as hit_model
from mpfast.pipeline.result import STATISTICS
from mpfast.pipeline.settings import Settings
from mpfast.readers import InputOptions, open_run
from mpfast.readers.source import Setup
from mpfast.spi import model as spi_model
from mpfast.spi.gml.selector import GmlSelector
from mpfast.spi.input.annulus import Annulus
from mpfast.spi.input.dragonfly import EmcFile, read_detector

FRAMES = np.arange(3 * 2 * 8 * 16, dtype=np.uint16).reshape(3, 2, 8, 16)
PANEL = (
    "min_ss = 0\nmax_ss = 7\nmin_fs = 0\nmax_fs = 15\nfs = +0.6x -0.8y\nss = 0.8x +0.6y\ncorner_x = -8.5\ncorner_y = 3"
)
GEOMETRY = (
    "; two modules\nclen = 95.3 mm\nphoton_energy = 9300 eV\nres = 5000\ncoffset = 0.01\nadu_per_eV = 0.001\n"
    "dim0 = %\ndim2 = ss\ndim3 = fs\nflag_morethan = 700\nflag_equal = 5\nmask_edge_pixels = 1\ngroup_all = p0,p1\n"
    "mask0_file = mask.npy\nmask0_data = /mask\nmask0_badbits = 0xff\n"
    + "".join(f"p{n}/{line}\n" for n in (0, 1) for line in f"{PANEL}\ndim1 = {n}".splitlines())
    + "bad_a/min_x = 1\nbad_a/max_x = 3\nbad_a/min_y = 1\nbad_a/max_y = 3\n"
    + "bad_b/max_fs = 2\nbad_b/max_ss = 2\nbad_b/panel = p1\n"
)
LIST = "# a run\nframes.npy //1\nframes.npy //0\nmask.npy\n"
TABLE = 'file,event,label,note\na.h5,0,1,"ice, much"\na.h5,//12,miss,\nb.h5,3.0,maybe,\n'
KINDS = "event;kind\n0;single\n1;multiple\n2;single\n"
STREAM = "CrystFEL stream format 2.3\n" + "".join(
    f"----- Begin chunk -----\nImage filename: a.h5\nEvent: //{n}\nhit = {n}\nindexed_by = none\n"
    "----- End chunk -----\n"
    for n in (0, 1)
)
DETECTOR = {"qx": [0.0, 6, 0], "qy": [0.0, 0, 6], "qz": [0.0, -2, -2], "corr": [1, 0.5, 0.5], "mask": [0, 1, 2]}
DETECTOR_TEXT = "3 10 10\n" + "".join(" ".join(map(str, row)) + "\n" for row in zip(*DETECTOR.values(), strict=True))
EMC = np.array([2, 9, *[0] * 254, 2, 1, 1, 0, 3, 4, 8, 5, 7], "<i4").tobytes()
LISTS = {"place_ones": [[3, 4], [8]], "place_multi": [[5], []], "count_multi": [[7], []]}


def use_run(path, **options):
    with open_run([path], InputOptions(**options)) as run:
        for index in range(min(len(run), 3)):
            run.origin(index)
            try:
                run.read(index).crystfel_geometry().encode()
            except UnreadableFrame:
                if options:  # the frames are sound, so the geometry should have been refused
                    raise


def use_geometry(path):
    try:
        use_run(Path("frames.npy"), geometry=path, resolution=(1000, 1))
    except InputError as error:
        # A misfit names the frames or the mask. An error from inside a library names only the frames.
        if not any(word in str(error) for word in (path.name, "mask", "--resolution")):
            raise
        raise InputError(f"{path}: {error}") from error


def use_list(path):
    try:
        use_run(path)
    except InputError as error:  # names the listed file
        raise InputError(f"{path}: {error}") from error


def use_photons(path):
    with ExitStack() as resources:
        reader = EmcFile(path, resources)
        for event in range(len(reader) if reader.pixels < 1 << 20 else 0):
            with suppress(UnreadableFrame):
                assert reader.read(event).pixels.shape == (1, reader.pixels)


def use_detector(path):
    layout = read_detector(path, None)
    assert np.isfinite(layout.directions).all() and np.isfinite(layout.correction).all()


def use_message(path):
    try:
        message = parse(path.read_bytes())
        mask = [message.mask] if isinstance(message, Start) and message.mask else []
        for plane in message.channels.values() if isinstance(message, ImageMessage) else mask:
            assert plane.unpack().shape == plane.shape
    except ValueError as error:  # the session keeps the message, with this cause
        raise InputError(f"{path}: {error}") from error


def use_hit_model(path):
    model, counts = hit_model.load_model(path), np.arange(30)[:, None] ** 2
    with np.errstate(all="ignore"):
        model.scores(counts.repeat(model.settings.regions, 1), counts.repeat(len(STATISTICS), 1))


def use_spi_model(path):
    with np.errstate(all="ignore"):
        model = spi_model.load_model(path)
        model.selector.classify(np.arange(2 * len(model.annulus), dtype=np.float32).reshape(2, -1))


def forest_model():
    """The last node is reached only by frames of 20 to 50 peaks in a sector."""
    tree = {"children": [[1, 2], [1, 1], [4, 3], [3, 3], [4, 4]], "feature": [0] * 5, "split": [3.0, 0, 4, 0, 0]}
    tree |= {"roots": [0], "hit_share": [0.5, 0, 0.5, 1, 1], "highest": [9.0] * 8, "centre": [0.0] * 8}
    arrays = {name: np.array(values) for name, values in (tree | {"spread": [1.0] * 8}).items()}
    return hit_model.Model("rf", Settings("paper"), arrays)


def gml_model():
    arrays = {"profile": np.ones(3), "centre": np.zeros(3), "axes": np.eye(2, 3), "points": np.eye(4, 2)}
    arrays |= {"neighbours": np.array(2), "width": np.array(1.0), "density": np.ones(4), "degree": np.ones(4)}
    index = np.arange(3, dtype=np.int32)
    annulus = Annulus(
        members=index,
        starts=index,
        directions=np.eye(3, dtype=np.float32),
        correction=np.ones(3),
        factor=1,
        q_range=(0.03, 0.08),
        detector_pixels=9,
        shape=(3, 3),
        setup=Setup(wavelength=1e-9),
    )
    return spi_model.SelectorModel(annulus, GmlSelector.from_arrays(arrays | {"functions": np.ones((4, 3))}), None)


def as_hdf5(arrays):
    with h5py.File(content := io.BytesIO(), "w") as file:
        for name, array in arrays.items():
            ragged = np.asarray(array).dtype == object
            dataset = file.create_dataset(name, np.shape(array), h5py.vlen_dtype("i4")) if ragged else None
            for index in np.ndindex(array.shape) if ragged else ():
                dataset[index] = np.array(array[index], "i4")
            if not ragged:
                file[name] = array
    return content.getvalue()


def as_npz(arrays):
    np.savez(content := io.BytesIO(), **arrays)
    return content.getvalue()


def targets():
    """Writes what the samples refer to in the working folder. Gives (sample, mutate, to bytes, use) by file name."""
    np.save("frames.npy", FRAMES)
    np.save("mask.npy", np.zeros(FRAMES.shape[1:], np.uint8))
    forest_model().save(Path("forest.npz"))
    gml_model().save(Path("gml.npz"))
    pixels = FRAMES[0, 0]
    about = {"beam_center_x": 1.5, "detector_translation": [0, 0, 1.0], "pixel_mask": {"one": Packed.of(pixels)}}
    texts = {
        "detector.geom": (GEOMETRY, use_geometry),
        "events.lst": (LIST, use_list),
        "labels.csv": (TABLE, read_labels),
        "truth.csv": (KINDS, lambda path: read_labels(path, wanted="single")),
        "run.stream": (STREAM, read_labels),
        "detector.dat": (DETECTOR_TEXT, use_detector),
    }
    binaries = {
        "photons.emc": (EMC, use_photons),
        "start.cbor": (encode("start", 1, number_of_images=5, **about), use_message),
        "image.cbor": (encode("image", 1, image_id=0, data={"one": compressed(pixels)}), use_message),
        "packed.npz": (Path("forest.npz").read_bytes(), use_hit_model),
    }
    lists = {name: np.array(rows, object) for name, rows in LISTS.items()}
    containers = {
        "run.truth.h5": ({"label": [1, 0, -1]}, as_hdf5, read_labels),
        "detector.h5": (DETECTOR | {"ewald_rad": 10.0}, as_hdf5, use_detector),
        "photons.h5": (lists | {"num_pix": [9]}, as_hdf5, use_photons),
        "forest.npz": (dict(np.load("forest.npz")), as_npz, use_hit_model),
        "gml.npz": (dict(np.load("gml.npz")), as_npz, use_spi_model),
    }
    return (
        {name: (text.encode(), mutate_text, bytes, use) for name, (text, use) in texts.items()}
        | {name: (data, mutate_bytes, bytes, use) for name, (data, use) in binaries.items()}
        | {name: (arrays, mutate_arrays, store, use) for name, (arrays, store, use) in containers.items()}
    )
