import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from disco.data.history import Visits, last_closed, shares, thinned, whole_users

ROWS = st.lists(st.tuples(st.sampled_from([-(2**63), 3, 2**62, 2**62 + 1]), st.integers(0, 12)), max_size=20)


def visits(rows):
    return Visits(np.array([user for user, _ in rows], np.int64), np.array([day for _, day in rows], float))


@settings(derandomize=True)
@given(ROWS, ROWS, st.sampled_from([0, 1, 3]), st.sampled_from([0, 20_000.3, 1.8e9]))
def test_the_past_ends_at_the_last_earlier_exposure_whose_window_had_closed(log, asked, window, start):
    log = sorted(log)
    expected = [
        max(
            (n for n, (who, then) in enumerate(log) if who == user and now - then >= max(window, 1)),
            default=-1,
        )
        for user, now in asked
    ]
    shifted = (visits([(user, start + day) for user, day in rows]) for rows in (log, asked))
    assert last_closed(*shifted, window).tolist() == expected


@settings(derandomize=True)
@given(ROWS, ROWS, st.integers(1, 8))
def test_parts_hold_every_row_of_each_user_who_is_in_both_once(log, asked, size):
    log, asked = visits(sorted(log)), visits(asked)
    parts = list(whole_users(log, asked, size))
    assert all({*log.user[own]} == {*asked.user[theirs]} for own, theirs in parts)
    for side, (rows, others) in enumerate([(log, asked), (asked, log)]):
        found = sorted(row for part in parts for row in part[side])
        assert found == np.flatnonzero(np.isin(rows.user, others.user)).tolist()


def test_copies_and_overlapping_windows_count_once():
    as_exposure, as_outcome = shares(visits([(1, 0), (1, 0), (1, 2), (1, 10), (2, 10)]), window=4)
    assert as_exposure == pytest.approx([0.5, 0.5, 1, 1, 1])
    assert as_outcome == pytest.approx([0.5, 0.5, 0.5, 1, 1])


def test_only_a_user_with_far_more_rows_than_others_is_thinned():
    assert thinned(np.arange(5).repeat(1_000)).all()
    user = np.arange(5).repeat([3, 90, 3, 10_000, 3])
    assert np.bincount(user[thinned(user)]).tolist() == [3, 90, 3, 100, 3]
