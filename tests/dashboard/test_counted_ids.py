import pytest

from litequeue.dashboard.actions.counted_ids import pack, unpack


def test_ids_survive_the_form_and_a_list_that_was_cut_short_is_refused():
    ids = [1, 2, 3, 70_000, 2**62]
    assert unpack(pack(ids)) == ids
    with pytest.raises(ValueError, match="damaged"):
        unpack(pack(ids)[:-8])
