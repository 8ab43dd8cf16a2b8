"""A detector is described alike whether its frames come in a file or in a stream."""

import json
from collections import Counter

import h5py
import numpy as np
import pytest
from streams import SHAPE, image, make_frames, start, whole_series

from mpfast.live.replay import compressed
from mpfast.live.sources.dectris import DectrisStream
from mpfast.live.unpacker import Unpacker
from mpfast.pipeline.calibrate.conditioning import invalid_pixels
from mpfast.readers import InputOptions, open_run

STREAM2 = {"x_pixel_size": "pixel_size_x", "y_pixel_size": "pixel_size_y", "description": "detector_description"}


def stream2(fields, mask, frame):
    fields = {STREAM2.get(name, name): value for name, value in fields.items()}
    fields |= {"detector_translation": [0, 0, fields["detector_distance"]], "pixel_mask": {"one": compressed(mask)}}
    return [[message] for message in whole_series(1, [frame], **fields)]


def stream1(fields, mask, frame):
    def text(**fields):
        return json.dumps(fields).encode()

    def array(kind, pixels):
        return text(htype=kind, shape=pixels.shape[::-1], type=pixels.dtype.name, encoding="<"), pixels.tobytes()

    head = text(htype="dheader-1.0", series=1, header_detail="all")
    return [
        [head, text(wavelength=fields["incident_wavelength"], **fields), *array("dpixelmask-1.0", mask)],
        [text(htype="dimage-1.0", series=1, frame=0), *array("dimage_d-1.0", frame)],
    ]


def draw_detector(rng):
    pixel = float(rng.choice([75e-6, 172e-6]))
    fields = {
        "description": str(rng.choice(["Dectris EIGER2 Si 4M", "Dectris PILATUS4", "PSI JUNGFRAU"])),
        "incident_wavelength": round(rng.uniform(0.6, 2), 3),
        "detector_distance": round(rng.uniform(0.05, 0.4), 3),
        "x_pixel_size": pixel,
        "y_pixel_size": pixel * int(rng.choice([1, 1, 2])),
    }
    optional = (
        {"beam_center_x": round(rng.uniform(1, 120), 1), "beam_center_y": round(rng.uniform(1, 90), 1)},
        {"saturation_value": int(rng.integers(20, 200))},
        {"sensor_material": "CdTe", "sensor_thickness": 0.00075},
    )
    return fields | {name: value for own in optional if rng.random() < 0.7 for name, value in own.items()}


def without_references(geometry):
    """A file's geometry names the datasets of the distance and the wavelength, which a stream does not have."""
    return [line for line in geometry.splitlines() if not line.startswith(("clen", "wavelength"))]


@pytest.mark.parametrize("stream", [stream1, stream2])
@pytest.mark.parametrize("seed", range(12))
def test_any_detector_gives_the_same_frame_from_a_file_and_a_stream(tmp_path, seed, stream):
    rng = np.random.default_rng(seed)
    fields, dtype = draw_detector(rng), np.dtype(rng.choice(["u1", "u2", "u4", "i4"]))
    (pixels,) = make_frames(1, [0], seed, dtype)
    pixels[5, :3] = np.iinfo(dtype).max - np.arange(3)
    pixels[6, 0] = -1 if dtype.kind == "i" else 0
    mask = ((rng.random(SHAPE) < 0.02) << rng.choice([0, 4, 16, 30, 31], SHAPE)).astype("u4")
    with h5py.File(tmp_path / "run.nxs", "w") as file:
        file["entry/data/data"] = pixels[None]
        file["entry/instrument/beam/incident_wavelength"] = fields["incident_wavelength"]
        for name, value in (fields | {"pixel_mask": mask, "bit_depth_image": 8 * dtype.itemsize}).items():
            file[f"entry/instrument/detector/{name}"] = value
    (arrival,) = DectrisStream("").decode(stream(fields, mask, pixels))
    streamed = Unpacker(InputOptions()).frame(arrival)
    with open_run([tmp_path / "run.nxs"], InputOptions()) as run:
        stored = run.read(0)
        assert without_references(streamed.crystfel_geometry()) == without_references(stored.crystfel_geometry())
    np.testing.assert_array_equal(invalid_pixels(streamed), invalid_pixels(stored))
    assert streamed.detector.panels == stored.detector.panels
    assert streamed.scattering == (pytest.approx(stored.scattering) if "beam_center_x" in fields else None)


def test_a_last_series_that_is_cut_off_is_counted():
    source = DectrisStream("")
    list(source.decode([[start(1, 5)], *([image(1, *each)] for each in enumerate(make_frames(2)))]))
    assert +source.counts == Counter(series=1, aborted_series=1, images_cut_off=3)
