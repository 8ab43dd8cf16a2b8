"""Labels as people and programs save them."""

import pytest

from mpfast import InputError
from mpfast.learning.labels import read_labels


def labels_in(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "labels").write_bytes(text.encode(encoding))
    return read_labels(tmp_path / "labels", **options)


def stream(*chunks):
    body = "".join(f"----- Begin chunk -----\n{chunk}\n----- End chunk -----\n" for chunk in chunks)
    return "CrystFEL stream format 2.3\n" + body


@pytest.mark.parametrize(
    "text",
    [
        "event,label\n0,1\n12,0\n",
        "# event,label\n0.000e+00,1.000e+00\n1.200e+01,0.000e+00\n",
        "\ufeffEvent;Label\r\n0;1,0\r\n12,00;0,0\r\n;\r\n",
        "sep=;\nRun 7, by eye;\n\nlabel;event;;\nTRUE;0;;\nFALSE;12;;",
        "event\tlabel\r0\thit\r5\tmaybe\r6\t\r12\tMiss\r",
        '"", "event", "label"\n"1", "//0", "yes"\n# a remark, in passing, here, too\n"", event, label\n"2", 12.0, no\n',
        'event,label,note\n0,1,"ice, and\na streak"\n12,0\n',
    ],
)
def test_forms_of_one_table(tmp_path, text):
    assert labels_in(tmp_path, text) == [(None, 0, True), (None, 12, False)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("0,1\n1,0\n", "no header row"),
        ("event,label,Label\n0,1,0\n", "two columns are named `label`"),
        ("event,label\n0,1\n1,-1\n", "line 3: the label is '-1'"),
        ("event;label\n1.000;1\n", "line 2: the event is '1.000'"),
        ("event,label\n1,001,1\n", "line 2 has more cells"),
        ("file,event,label\na.h5,0,1\n,1,1\n", "line 3: the file is empty"),
        ('event,label,note\n0,1,"open\n1,0,\n', "not a CSV file"),
        ("event,label\n#REF!,1\n", "line 2: the event is '#REF!'"),
        (stream("Image filename: a.h5\nhit = -"), "has `hit = -`"),
        (stream("Image filename: a.h5\nindexed_by = none"), "--stream-label indexed"),
        (stream("Image filename: a.h5\nEvent: //3/x\nhit = 1"), "the event is '//3/x'"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        labels_in(tmp_path, text)


def test_kinds_as_typed(tmp_path):
    text = "Event;Kind\n0; Single.\n1;\uff53ingle\n2;non-single\n3;droplet\n4;maybe\n"
    assert [label.hit for label in labels_in(tmp_path, text, wanted="single")] == [True, True, False, False]
    with pytest.raises(InputError, match="line 7: the kind is 'single hit'"):
        labels_in(tmp_path, text + "5;single hit\n", wanted="single")


def test_utf_16_is_named(tmp_path):
    with pytest.raises(InputError, match="not UTF-8"):
        labels_in(tmp_path, "event,label\n0,1\n", "utf-16")


@pytest.mark.parametrize(("meaning", "hits"), [("hit", [True, True, False]), ("indexed", [True, False, False])])
def test_a_stream_that_is_still_being_written(tmp_path, meaning, hits):
    text = stream(
        "Image filename: my run.h5\nEvent: //4\nhit = 1\nindexed_by = xgandalf-nolatt-cell",
        "Image filename: a.cbf\nEvent: //\nhit = 1\nindexed_by = none",
        "Image filename: b.cbf\nhit = 0\nindexed_by = none",
    )
    labels = labels_in(tmp_path, text + "----- Begin chunk -----\nImage filename: c.c", stream_label=meaning)
    assert labels == list(zip(["my run.h5", "a.cbf", "b.cbf"], [4, None, None], hits, strict=True))


@pytest.mark.parametrize("name", ["5HT2B_tutorial", "kif_pilatus6m", "rs_crystfel"])
def test_real_streams(real_data, name):
    path = real_data / "streams" / f"{name}.stream"
    chunks = path.read_text().split("----- End chunk -----")[:-1]
    assert [label.hit for label in read_labels(path, "indexed")] == ["--- Begin crystal" in chunk for chunk in chunks]
