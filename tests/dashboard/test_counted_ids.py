import pytest

from litequeue.dashboard.actions import pack_ids, unpack_ids


def test_ids_survive_the_form_and_a_list_that_was_cut_short_is_refused():
    ids = [1, 2, 3, 70_000, 2**62]
    assert unpack_ids(pack_ids(ids), 5) == ids
    with pytest.raises(ValueError, match="damaged"):
        unpack_ids(pack_ids(ids)[:-8], 5)


def test_a_million_ids_survive_but_not_more_than_there_have_been_jobs():
    text = pack_ids(ids := list(range(1, 1_000_001)))
    assert unpack_ids(text, len(ids)) == ids
    for most in (10, len(ids) - 1):
        with pytest.raises(ValueError, match="too long"):
            unpack_ids(text, most)
