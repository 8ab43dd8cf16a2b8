import csv
import io
import json
import tracemalloc
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from mpfast.errors import InputError, UnreadableFrame
from mpfast.frame import Origin
from mpfast.pipeline.blocks import cut_blocks
from mpfast.pipeline.result import BlockResult, FrameResult, Learned
from mpfast.pipeline.settings import Settings
from mpfast.readers import InputOptions
from mpfast.readers.source import full_path
from mpfast.results.folder import claim_folder
from mpfast.results.options import OutputOptions
from mpfast.results.stored import StoredRun, options_to_store
from mpfast.results.table import check_listable
from mpfast.results.tally import MOST_KINDS, Tally
from mpfast.runs.shot_columns import ShotColumns
from mpfast.runs.writer import ResultWriter, describe_decisions

UNJUDGED = FrameResult.unjudged("too few valid pixels", 8, readable=True)
UNJUDGED = replace(UNJUDGED, shape=(8, 8))
HIT = replace(UNJUDGED, decision="hit", score=12.5, reason="")
MISS = replace(HIT, decision="miss", score=0.0)


def unreadable(reason):
    return FrameResult.unjudged(reason, 8, readable=False)


class Listed(list):
    def read(self, index):
        raise UnreadableFrame("it has only its origin")

    def origin(self, index):
        return self[index]


def no_shots():
    return ShotColumns(OutputOptions(), 0, dict)


def written(*rows):
    origins, results = zip(*rows, strict=True)
    with TemporaryDirectory() as name, claim_folder(Path(name), [], [], overwrite=False) as folder:
        writer = ResultWriter(
            Listed(origins), folder, describe_decisions(Settings(), None, save_hits=False), no_shots()
        )
        writer.write([BlockResult(range(len(rows)), list(results))], None)
        folder.publish()
        table, hits = (Path(name, file).read_text() for file in ("frames.csv", "hits.lst"))
    return list(csv.DictReader(io.StringIO(table))), hits


def test_the_list_has_the_kept_frames_that_can_be_read():
    results = [HIT, MISS, UNJUDGED, unreadable("bad chunk")]
    rows = [(Origin('/d/a, "b".h5', event, f"//{event}"), result) for event, result in enumerate(results)]
    table, hits = written(*rows, (Origin("/d/c.cbf", 0, None), HIT))
    assert hits == '/d/a, "b".h5 //0\n/d/a, "b".h5 //2\n/d/c.cbf\n'
    assert [list(row.values()) for row in table[::3]] == [
        ['/d/a, "b".h5', "0", "hit", "0", "12.5", "", "", ""],
        ['/d/a, "b".h5', "3", "unjudged", "0", "", "bad chunk", "", ""],
    ]


@pytest.mark.parametrize("name", ["=1+1.h5", "+a.h5", "-a.h5", "@a.h5", "\t=a.h5"])
def test_a_name_like_a_formula_stays_text_and_stays_a_path(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    source = Origin(full_path(name), 0, "//0")
    table, hits = written((source, unreadable(f"{name}: truncated")), (source, HIT))
    assert table[0]["reason"] == f"'{name.strip()}: truncated"
    assert table[0]["file"] == str(tmp_path / name)
    assert hits == f"{tmp_path / name} //0\n"


def test_a_path_with_a_line_break_is_refused():
    with pytest.raises(InputError, match="line break"):
        check_listable("/d/a\nb.h5")


def test_the_tally_adds_up_and_stays_small():
    tally = Tally()
    distinct = [unreadable("x" * length) for length in range(1, 200)]
    for result in [HIT, MISS, MISS, MISS, UNJUDGED, *(unreadable(f"chunk {n}") for n in range(300)), *distinct]:
        tally.add(result)
    for block in range(100):
        tally.learn(Learned((4, 6), gain=1 + block, fixed_peaks=block % 3, background=block < 40))
    tally.learn(Learned((4, 6), gain=float("nan"), fixed_peaks=0, background=False))
    summary = json.loads(json.dumps(tally.summary(), allow_nan=False))
    counts = [summary[name] for name in ("frames", "hits", "misses", "unjudged", "unreadable", "hit_rate")]
    assert counts == [504, 1, 3, 500, 499, 0.25]
    assert summary["unjudged_reasons"][0] == {"frames": 300, "example": "chunk 0"}
    assert sum(reason["frames"] for reason in summary["unjudged_reasons"]) == 500
    assert len(summary["unjudged_reasons"]) == MOST_KINDS + 1
    assert summary["learned"] == [
        {
            "shape": [4, 6],
            "blocks": 101,
            "blocks_with_background": 40,
            "gain": {"min": 1, "max": 100},
            "fixed_peaks": {"min": 0, "max": 2},
            **{name: {"min": 0, "max": 0} for name in ("beamline_spots", "floor", "resting")},
        }
    ]


@pytest.mark.parametrize(
    ("read", "bytes_a_frame"),
    [(StoredRun.grounds, 100), (lambda stored: all(stored.table()), 50)],
    ids=["grounds", "table"],
)
def test_reading_a_long_run_back_takes_little_memory(tmp_path, read, bytes_a_frame):
    origins = Listed(Origin("/d/a.h5", event, f"entry/data_000001//{event}") for event in range(10_000))
    decided_by = describe_decisions(Settings(), None, save_hits=False)
    about = {"format_version": 1, "frames": len(origins), "inputs": [], "input_state": {}}
    with claim_folder(tmp_path, [], [], overwrite=False) as folder:
        blocks = (BlockResult(block, [MISS] * len(block)) for block in cut_blocks(len(origins)))
        ResultWriter(origins, folder, decided_by, no_shots()).write(blocks, None)
        folder.publish_with(about | decided_by | {"input_options": options_to_store(InputOptions())})
    stored = StoredRun(tmp_path)
    tracemalloc.start()
    try:
        assert read(stored)
        assert tracemalloc.get_traced_memory()[1] < bytes_a_frame * len(origins)
    finally:
        tracemalloc.stop()
