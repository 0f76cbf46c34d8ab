import numpy as np
import pandas as pd
import pytest

from disco.data.duplicate_rows import twin_sets


def customers(levels):
    random = np.random.default_rng(0)
    return pd.DataFrame(random.integers([levels, 2, 2], size=(2_000, 3)), columns=["x", "arm", "y"])


def sets_of(rows):
    rows = rows.reset_index(drop=True)
    return twin_sets(rows[["x"]], rows[["arm", "y"]])


@pytest.mark.parametrize("loads", [2, 5])
def test_rows_that_were_loaded_again_join_their_originals(loads):
    rows = customers(10**9)
    again = pd.concat([rows, *[rows[:700]] * (loads - 1)])
    assert sets_of(again).tolist() == again.index.tolist()


def test_customers_who_only_look_alike_stay_apart():
    assert len(set(sets_of(customers(20)))) == 2_000
