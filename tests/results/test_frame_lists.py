import csv
import io
import json
from dataclasses import replace

import pytest

from mpfast.errors import InputError
from mpfast.pipeline.result import FrameResult, Learned
from mpfast.results.lists import FrameLists, Source, check_listable, full_path
from mpfast.results.tally import MOST_KINDS, Tally

UNJUDGED = FrameResult.unjudged("too few valid pixels", 8, readable=True)
HIT = replace(UNJUDGED, decision="hit", score=12.5, reason="")
MISS = replace(HIT, decision="miss", score=0.0)


def unreadable(reason):
    return FrameResult.unjudged(reason, 8, readable=False)


def written(*rows):
    table, hits = io.StringIO(), io.StringIO()
    lists = FrameLists(table, hits)
    for row in rows:
        lists.add(*row)
    return list(csv.DictReader(io.StringIO(table.getvalue()))), hits.getvalue()


def test_the_list_has_the_kept_frames_that_can_be_read():
    results = [HIT, MISS, UNJUDGED, unreadable("bad chunk")]
    rows = [(Source('/d/a, "b".h5', event, f"//{event}"), result) for event, result in enumerate(results)]
    table, hits = written(*rows, (Source("/d/c.cbf", 0, None), HIT))
    assert hits == '/d/a, "b".h5 //0\n/d/a, "b".h5 //2\n/d/c.cbf\n'
    assert [list(row.values()) for row in table[::3]] == [
        ['/d/a, "b".h5', "0", "hit", "0", "12.5", ""],
        ['/d/a, "b".h5', "3", "unjudged", "0", "", "bad chunk"],
    ]


@pytest.mark.parametrize("name", ["=1+1.h5", "+a.h5", "-a.h5", "@a.h5", "\t=a.h5"])
def test_a_name_like_a_formula_stays_text_and_stays_a_path(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    source = Source(full_path(name), 0, "//0")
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
    counts = [summary[name] for name in ("frames", "hits", "misses", "unjudged", "unreadable", "listed", "hit_rate")]
    assert counts == [504, 1, 3, 500, 499, 2, 0.25]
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
