import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import disco
from disco.errors import DataError


@pytest.mark.parametrize(("convert", "series"), [(pl.from_pandas, pl.Series), (pa.table, pa.ChunkedArray)])
def test_other_frames_get_the_same_list_in_kind(convert, series):
    random = np.random.default_rng(0)
    uplift, cost = (pd.DataFrame(random.random((200, 2)), columns=["small", "large"]) for _ in range(2))
    users = pd.DataFrame({"city": random.choice(["Lyon", "Oslo"], 200)})
    expected = disco.allocate(uplift, cost, 20, by=users["city"], totals={"Lyon": 3})
    found = disco.allocate(convert(uplift), convert(cost), 20, by=convert(users)["city"], totals={"Lyon": 3})
    assert isinstance(found, series)
    assert found.to_pandas().fillna("").tolist() == expected.fillna("").tolist()
    with pytest.raises(DataError, match="`cost` has 5 rows"):
        disco.allocate(convert(uplift), convert(cost[:5]), 20)


def test_a_column_of_ids_is_not_taken_for_an_offer():
    with pytest.raises(DataError, match="'user_id' of ids"):
        disco.allocate(pl.DataFrame({"mail": np.ones(50), "user_id": np.arange(50)}), cost=1, total=5)
