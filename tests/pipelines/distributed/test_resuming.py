import pandas as pd
import pytest

from disco import DiscoModel
from disco.data import columns
from disco.data.preparation import Preparation


@pytest.mark.slow
def test_one_worker_starts_again_from_a_checkpoint_of_two(first_night):
    [work] = first_night.output.glob("work/*")
    checkpoint = max(work.glob("train-*/checkpoints/checkpoint_*/"))
    profile = Preparation.model_validate_json((work / "prepare" / "record.json").read_text()).profile
    rows = pd.read_parquet(work / "prepare" / "exposures").query(f"not {columns.HOLDOUT}")

    resumed, fresh = (
        DiscoModel(max_steps=20).fit_prepared(profile, [rows], resume=resume) for resume in (checkpoint, None)
    )

    pd.testing.assert_frame_equal(resumed.uplift(rows), fresh.uplift(rows), check_exact=True)
