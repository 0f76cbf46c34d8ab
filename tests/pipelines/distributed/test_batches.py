import os

import pandas as pd
import pyarrow as pa
import pytest

from disco.errors import DataError
from disco_pipelines.distributed import batches
from disco_pipelines.night.status import explain


@pytest.mark.usefixtures("ray_engine")
@pytest.mark.parametrize(("few_rows", "in_driver"), [(6, True), (5, False)])
def test_only_a_small_table_stays_in_the_driver(few_rows, in_driver, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "FEW_ROWS", few_rows)
    for number, values in enumerate([[0, 1, 2], [], [3, 4]]):
        pd.DataFrame({"x": values}, dtype=int).to_parquet(tmp_path / f"{number}.parquet")

    def signed(batch: pa.Table) -> pa.Table:
        return batch.append_column("process", pa.repeat(os.getpid(), len(batch)))

    assert batches.map_parquet(tmp_path, ["x"], signed, tmp_path / "written") == 5
    folded = batches.fold(batches.read(tmp_path), lambda batch: signed(batch).to_pylist())

    for rows in (pd.read_parquet(tmp_path / "written"), pd.DataFrame(folded)):
        assert sorted(rows["x"]) == list(range(5))
        assert set(rows["process"] == os.getpid()) == {in_driver}


@pytest.mark.usefixtures("ray_engine")
def test_a_refusal_in_a_worker_reaches_the_user_without_its_traceback(tmp_path):
    pd.DataFrame({"x": [0]}).to_parquet(tmp_path / "0.parquet")

    def refuse(_):
        raise DataError("x is wrong.")

    with pytest.raises(DataError) as refusal:
        batches.map_parquet(tmp_path, ["x"], refuse, tmp_path / "written")
    assert explain(refusal.value) == "x is wrong."
