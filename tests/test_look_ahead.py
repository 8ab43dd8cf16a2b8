import pytest

from mpfast.support.look_ahead import look_ahead


@pytest.mark.parametrize("count", [0, 1, 3, 9])
def test_items_come_in_order_and_no_more_than_so_many_are_started_early(count):
    started = []
    seen = [(item, len(started)) for item in look_ahead((started.append(n) or n for n in range(5)), count)]
    assert seen == [(n, min(n + 1 + count, 5)) for n in range(5)]
