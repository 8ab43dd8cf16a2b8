"""Frames that lie on a device: a miss is decided from its scan alone, and a frame that is gone is never a miss."""

import numpy as np
import pytest
from raw_frames import conversion_for, photon_run, raw_of

from mpfast.backends import open_backend
from mpfast.backends.cpu.backend import CpuBackend
from mpfast.backends.interface import RemotePixels, gather
from mpfast.detector import Detector
from mpfast.errors import UnreadableFrame
from mpfast.frame import Frame, Origin
from mpfast.pipeline.block_judge import judge_block
from mpfast.pipeline.judge import CALIBRATION_FRAMES, HitCriteria
from mpfast.pipeline.settings import Settings

FRAMES, HITS = 40, {3, 17, 18, 33}


class InRing(RemotePixels):
    def __init__(self, ring, number, pixels):
        self.ring, self.number, self.on_card, self.shape = ring, number, pixels, pixels.shape

    def __getitem__(self, rows):
        return InRing(self.ring, self.number, self.on_card[rows])

    def copy_to_host(self):
        if self.number in self.ring.unfetchable:
            raise UnreadableFrame("it was overwritten")
        self.ring.fetched.add(self.number)
        return self.on_card


class Ring(CpuBackend):
    """A card, and the source of the frames on it."""

    def __init__(self, frames, conversion=None, unfetchable=(), unscannable=(), batch_size=1):
        super().__init__()
        self.frames, self.conversion, self.detector = frames, conversion, Detector.plain(frames[0].shape)
        self.fetched, self.unfetchable, self.unscannable = set(), unfetchable, unscannable
        self.batch_size = batch_size

    def origin(self, index):
        return Origin(event=index)

    def read(self, index):
        return Frame(InRing(self, index, self.frames[index]), self.detector, conversion=self.conversion)

    def scan(self, frames, search):
        if any(getattr(frame.stored, "number", None) in self.unscannable for frame in frames):
            raise UnreadableFrame("it was overwritten")
        frames = [frame._replace(stored=getattr(frame.stored, "on_card", frame.stored)) for frame in frames]
        return [
            scan._replace(patches=gather(frame.pixels, scan.records)) if scan.patches is None else scan
            for frame, scan in zip(frames, super().scan(frames, search), strict=True)
        ]

    def judged(self, rule="adaptive"):
        return judge_block(self, range(len(self.frames)), HitCriteria(Settings(rule)), self).frames


class OnHost(Ring):
    def read(self, index):
        return Frame(self.frames[index], self.detector, conversion=self.conversion)

    def judged(self, rule="adaptive"):
        return judge_block(self, range(len(self.frames)), HitCriteria(Settings(rule)), open_backend("cpu")).frames


def run_of(shape, raw=True, frames=FRAMES):
    photons = photon_run(frames, shape, HITS)
    conversion = conversion_for(shape) if raw else None
    return list(raw_of(photons, conversion) if raw else photons.astype(np.uint16)), conversion


def plain(results):
    return [(each.decision, each.peaks.tobytes(), each.intensities.tobytes(), each.snr.tobytes()) for each in results]


@pytest.mark.parametrize(("shape", "raw"), [((200, 256), False), ((200, 256), True), ((1024, 1024), True)])
def test_only_the_frames_that_calibrate_are_fetched(shape, raw):
    run = run_of(shape, raw, 20)
    ring = Ring(*run)
    results = ring.judged()
    assert [each.decision for each in results] == ["hit" if index in HITS else "miss" for index in range(20)]
    assert plain(results) == plain(OnHost(*run).judged())
    assert len(ring.fetched) == CALIBRATION_FRAMES


def test_a_background_fetches_only_its_own_frames():
    run = run_of((200, 256))
    ring = Ring(*run)
    assert plain(ring.judged("paper")) == plain(OnHost(*run).judged("paper"))
    assert len(ring.fetched) <= CALIBRATION_FRAMES + Settings().background_depth


def test_frames_without_beam_cost_one_more_fetch_between_them():
    photons, conversion = photon_run(FRAMES, (200, 256), HITS, level=20), conversion_for((200, 256))
    photons[9:15] = 0
    ring = Ring(list(raw_of(photons, conversion)), conversion)
    assert {each.decision for each in ring.judged()[9:15]} == {"miss"}
    assert len(ring.fetched) <= CALIBRATION_FRAMES + 1


@pytest.mark.parametrize("rule", ["adaptive", "paper"])
@pytest.mark.parametrize("batch_size", [1, 16])
def test_an_overwritten_frame_is_unjudged_and_costs_no_other(rule, batch_size):
    gone = {0, 5, 17, 20}
    results = Ring(*run_of((200, 256)), unfetchable=gone, unscannable=gone, batch_size=batch_size).judged(rule)
    assert {(results[index].decision, results[index].reason) for index in gone} == {("unjudged", "it was overwritten")}
    others = {index: each.decision for index, each in enumerate(results) if index not in gone}
    assert others == {index: "hit" if index in HITS else "miss" for index in others}


def test_with_nothing_to_calibrate_on_every_frame_is_unjudged():
    results = Ring(*run_of((64, 64)), unfetchable=range(FRAMES), batch_size=16).judged()
    assert [(each.decision, each.reason) for each in results] == [("unjudged", "it was overwritten")] * FRAMES


def test_parts_of_a_raw_frame_are_those_of_its_photons():
    conversion = conversion_for(shape := (64, 128))
    raw = raw_of(photon_run(1, shape, {0}), conversion)[0]
    raw[3, 4] = 0xFFFF
    frame = Frame(raw, Detector.plain(shape), conversion=conversion)
    places, photons = np.arange(3 * 128, 9 * 128).reshape(6, -1), frame.pixels
    assert frame.dtype == photons.dtype and np.isnan(photons[3, 4])
    np.testing.assert_array_equal(frame.pixels_at(places), photons[3:9])
    for value in -100.0, 0.0, 1.0, 1.06, 1e6:
        np.testing.assert_array_equal(frame.above(value), photons > value)
