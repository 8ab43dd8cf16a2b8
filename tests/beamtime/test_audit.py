import gzip
import json
import os
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
from beamtime_runs import command, expose, protein, rows_of, write_run

from mpfast.commands.main import main
from mpfast.errors import InputError
from mpfast.learning.audit import audit, total_interval
from mpfast.pipeline.blocks import cut_blocks
from mpfast.pipeline.result import FrameResult
from mpfast.results import sample

COUNT_RULE = {"model": None, "decision_threshold": 30}
MISS = replace(FrameResult.unjudged("", 2, readable=True), decision="miss")


def weights_of(scores, start=0):
    misses = [replace(MISS, score=score) for score in scores]
    blocks = cut_blocks(len(scores))
    moved = [range(block.start + start, block.stop + start) for block in blocks]
    return np.concatenate(
        [sample.weights(at, misses[own.start : own.stop], COUNT_RULE) for own, at in zip(blocks, moved, strict=True)]
    )


def test_the_sample_favours_high_scores_stays_small_and_its_weights_add_up():
    scores = np.tile([0.0] * 47 + [3, 6, 20], 400)
    weights = weights_of(scores)
    shares = [np.mean(weights[scores == score] > 0) for score in (0, 3, 6, 20)]
    assert shares == sorted(shares)
    assert shares[0] == pytest.approx(0.01, rel=0.2)
    assert shares[2] > 0.1
    assert np.mean(weights_of(np.full(5000, 20.0)) > 0) == pytest.approx(0.05, rel=0.2)
    assert weights.sum() == pytest.approx(len(scores), rel=0.2)
    stream = sample.StreamSample(COUNT_RULE)
    live = np.array([stream.weight(number, replace(MISS, score=score)) for number, score in enumerate(scores)])
    assert live[scores == 20].sum() == pytest.approx(400, rel=0.15)
    assert np.mean((live > 0) == (weights > 0)) > 0.995


@pytest.mark.parametrize("hidden", [0, 0.05], ids=["near the threshold", "also among the blanks"])
def test_the_interval_covers_the_true_loss(hidden):
    rng, covered = np.random.default_rng(5), []
    for trial in range(40):
        crystal = rng.random(1000) < rng.uniform(0.01, 0.4)
        scores = np.where(crystal, rng.uniform(4, 30, 1000), rng.exponential(1, 1000))
        indexable = rng.random(1000) < np.where(crystal, scores / 30, hidden)
        weights = weights_of(scores, start=1000 * trial)
        low, high = total_interval(weights[indexable & (weights > 0)], 100)
        covered.append(low <= indexable.sum() <= high)
    assert np.mean(covered) >= 0.9


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a threshold of 25, under which half of the crystals lie."""
    rng, home = np.random.default_rng(6), tmp_path_factory.mktemp("audit")
    frames = [expose(rng, protein(rng, count)) for count in [40, 15, 0, 0, 0, 20, 40, 0] * 25]
    assert (
        command("find", write_run(home / "run.h5", frames), "-o", home / "out", "--save-hits", "--min-peaks", 25) == 0
    )
    return home / "out"


def write_stream(folder, path, wanted=lambda row: True, file=None):
    """As an indexer would that manages every crystal."""
    rows, text = rows_of(folder), "CrystFEL stream format 2.3\n"
    with h5py.File(folder / "hits.cxi") as saved:
        for event, row in enumerate(rows[frame] for frame in saved["entry_1/origin_1/frame"]):
            fields = f"Event: //{event}\nhit = 1\nindexed_by = {'xgandalf' if int(row['n_peaks']) >= 10 else 'none'}"
            chunk = (
                f"----- Begin chunk -----\nImage filename: {file or 'out/hits.cxi'}\n{fields}\n----- End chunk -----\n"
            )
            text += chunk * wanted(row)
    path.write_text(text)
    return str(path)


def test_the_command_gives_the_loss_and_the_threshold_that_ends_it(folder, tmp_path, capsys):
    stream = write_stream(folder, tmp_path / "run.stream")
    assert main(["audit", str(folder), stream, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["kept_indexed"] == 50
    assert 0.2 < found["lost_share_interval"][0] < 0.5 < found["lost_share_interval"][1] < 0.8
    assert found["lost_share"] == pytest.approx(0.5, abs=0.15)
    assert found["threshold"] == 6
    assert found["thresholds"][-1] == {
        "threshold": found["threshold"],
        "more_kept": pytest.approx(50, abs=3),
        "lost_share": 0,
    }
    assert main(["audit", str(folder), stream]) == 0
    assert f"--min-peaks {found['threshold']}" in capsys.readouterr().out


def test_the_frames_of_a_partial_stream_stand_for_the_rest(folder, tmp_path, capsys):
    stream = write_stream(folder, tmp_path / "run.stream", lambda row: int(row["event"]) < 120)
    assert main(["audit", str(folder), stream, "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["kept_indexed"] == 50
    assert "not in the stream" in printed.err


def test_the_interval_widens_when_few_kept_frames_were_tried(folder, tmp_path):
    whole = audit(folder, write_stream(folder, tmp_path / "all.stream"))
    few = write_stream(folder, tmp_path / "few.stream", lambda row: row["decision"] == "miss" or row["event"] == "0")
    part = audit(folder, few)
    assert part["lost_share"] == whole["lost_share"]
    assert part["lost_share_interval"][1] > whole["lost_share_interval"][1] + 0.1
    assert not whole["notes"]


def test_an_empty_stream_is_called_so(folder, tmp_path, capsys):
    (tmp_path / "run.stream").touch()
    assert main(["audit", str(folder), str(tmp_path / "run.stream")]) == 2
    assert "run.stream is empty" in capsys.readouterr().err


def test_a_stream_that_is_stale_or_has_no_crystal_gets_a_note(folder, tmp_path):
    write_stream(folder, stream := tmp_path / "run.stream")
    stream.write_text(stream.read_text().replace("xgandalf", "none"))
    os.utime(stream, (0, 0))
    nothing, stale = audit(folder, stream)["notes"]
    assert "no frame was indexed" in nothing and "older than the saved frames" in stale


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"wanted": lambda row: row["decision"] == "hit"}, "none of the sampled misses"),
        ({"wanted": lambda row: row["decision"] == "miss"}, "none of the kept frames"),
        ({"file": "other.h5"}, "hits.cxi"),
    ],
)
def test_a_stream_that_cannot_show_the_loss_is_refused(folder, tmp_path, capsys, how, message):
    assert main(["audit", str(folder), write_stream(folder, tmp_path / "run.stream", **how)]) == 2
    assert message in capsys.readouterr().err


def stream_of_rows(path, rows, file=None):
    """Writes a stream of the original files, as an indexer that manages every crystal would."""
    chunk = "----- Begin chunk -----\nImage filename: {}\nEvent: //{}\nindexed_by = {}\n----- End chunk -----\n"
    indexers = ("xgandalf" if int(row["n_peaks"]) >= 10 else "none" for row in rows)
    chunks = (chunk.format(file or row["file"], row["event"], own) for row, own in zip(rows, indexers, strict=True))
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt") as stream:
        stream.writelines(["CrystFEL stream format 2.3\n", *chunks])
    return path


def test_a_gzipped_stream_of_all_the_original_frames_gives_the_loss_exactly(folder, tmp_path):
    found = audit(folder, stream_of_rows(tmp_path / "run.stream.gz", rows_of(folder)))
    assert (found["lost_frames_interval"], found["lost_share_interval"]) == ([50, 50], [0.5, 0.5])
    assert found["threshold"] and not found["within_accepted_loss"]


def test_half_of_an_original_file_stands_for_the_rest(folder, tmp_path):
    found = audit(folder, stream_of_rows(tmp_path / "run.stream", rows_of(folder)[:96]))
    assert found["lost_share"] == pytest.approx(0.5)
    assert found["lost_share_interval"][0] < 0.45 and found["lost_share_interval"][1] > 0.55


def test_a_frame_that_either_stream_indexed_counts(folder, tmp_path):
    good, none = write_stream(folder, tmp_path / "a.stream"), tmp_path / "b.stream"
    none.write_text((tmp_path / "a.stream").read_text().replace("xgandalf", "none"))
    assert audit(folder, good, none) == audit(folder, none, good) == audit(folder, good)


def test_a_stream_that_fails_on_indexable_frames_does_not_clear_the_misses(folder, tmp_path):
    def of_originals(name, indexed):
        chunks = (
            f"----- Begin chunk -----\nImage filename: {row['file']}\nEvent: //{row['event']}\nhit = 1\n"
            f"indexed_by = {'xgandalf' if event in indexed else 'none'}\n----- End chunk -----\n"
            for event, row in enumerate(rows_of(folder))
        )
        (tmp_path / name).write_text("CrystFEL stream format 2.3\n" + "".join(chunks))
        return tmp_path / name

    good, crystals = write_stream(folder, tmp_path / "a.stream"), [n for n in range(200) if n % 8 in (0, 1, 5, 6)]
    for indexed in [], crystals[:5]:
        with pytest.raises(InputError, match=r"blind\.stream indexes only"):
            audit(folder, good, of_originals("blind.stream", indexed))
    cells = [of_originals(f"cell{number}.stream", crystals[number::3]) for number in range(3)]
    assert audit(folder, good, *cells)["lost_frames_interval"] == [50, 50]


def test_there_is_no_estimate_when_nothing_was_indexed(folder, tmp_path, capsys):
    write_stream(folder, stream := tmp_path / "run.stream")
    stream.write_text(stream.read_text().replace("xgandalf", "none"))
    assert main(["audit", str(folder), str(stream)]) == 1
    assert "%" not in capsys.readouterr().out
    assert audit(folder, stream)["lost_share_interval"] is None


def test_runs_that_are_audited_together_narrow_the_interval(tmp_path, capsys):
    rng, streams = np.random.default_rng(7), []
    frames = [expose(rng, protein(rng, count)) for count in [40, 0, 0] * 40]
    for name in "ab":
        assert command("find", write_run(tmp_path / f"{name}.h5", frames), "-o", tmp_path / name, "--save-hits") == 0
        streams.append(write_stream(tmp_path / name, tmp_path / f"{name}.stream", file=f"{name}/hits.cxi"))
    one, both = audit(tmp_path / "a", streams[0]), audit([tmp_path / "a", tmp_path / "b"], *streams)
    assert (both["kept_indexed"], both["lost_share"], both["threshold"]) == (80, 0, None)
    assert both["lost_share_interval"][1] <= one["lost_share_interval"][1]
    assert main(["audit", str(tmp_path / "a"), str(tmp_path / "b"), *streams]) == 0
    assert "audit more runs together" in capsys.readouterr().out
    assert main(["audit", str(tmp_path / "a"), str(tmp_path / "a"), *streams]) == 2


def test_it_needs_neither_the_raw_data_nor_the_saved_frames(folder, tmp_path):
    stream = write_stream(folder, tmp_path / "run.stream")
    moved = shutil.copytree(folder, tmp_path / "moved", ignore=shutil.ignore_patterns("hits.cxi"))
    assert audit(moved, stream) == audit(folder, stream)
