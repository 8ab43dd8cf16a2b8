"""The progress line and the page that a person watches during a run."""

from collections import Counter

import pytest

from mpfast.live.display import PAGE, Display, Reading


@pytest.mark.parametrize(
    ("counts", "shown"),
    [
        ({"hit": 10, "miss": 30}, "25.0%"),
        ({"hit": 10, "unjudged": 62, "learning": 32}, "25.0%"),
        ({"hit": 10, "miss": 30, "unjudged": 60, "behind": 60}, "25.0%"),
        ({"unjudged": 60, "behind": 60}, "-"),
    ],
    ids=["judged", "in-doubt", "behind", "none-searched"],
)
def test_the_hit_rate_is_a_share_of_the_frames_that_were_searched(counts, shown, tmp_path, capsys):
    Display(tmp_path, "a stream", True, None).update(Reading(1, 100, Counter(counts), 0, 0), None)
    assert f"| hit rate {shown} |" in capsys.readouterr().err
    assert shown in (tmp_path / PAGE).read_text()
