"""The stages, on a real Ray and with a real model."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from disco import DiscoModel
from disco.data import columns
from disco.model.published import forecasts_from_past
from disco_pipelines.distributed.allocation_job import allocate
from disco_pipelines.distributed.evaluation_job import evaluate
from tests.disco.evaluation.world import (
    PROFILE,
    TONIGHT,
    allocated,
    config_with,
    evaluated,
    experiment,
    fitted,
    people,
    scores_of,
    truth,
)

pytestmark = pytest.mark.usefixtures("ray_engine")
CONFIG = config_with(total=9_000, cost={"small": 2, "large": 5}, paid_on_outcome=["large"])


@pytest.fixture(scope="module")
def model() -> DiscoModel:
    return fitted(experiment(1, users=3_000).to_pandas(), max_steps=150)


def written(table, folder, files):
    folder.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(table)), files)):
        pq.write_table(table.take(rows), folder / f"part-{number}.parquet")
    return folder


def exposures(users, held_out):
    frame = experiment(2, users, repeats=2, unequal=True).to_pandas()
    frame["city"] = frame["city"].astype(str)
    frame[columns.TIME], frame[columns.REPEATED] = np.arange(len(frame)) % 2.0, True
    frame[columns.RANDOM] = True
    frame[columns.HOLDOUT] = np.arange(len(frame)) < held_out
    return pa.Table.from_pandas(frame, preserve_index=False)


def test_evaluation_over_shuffled_files_equals_one_batch_of_the_holdout(model, tmp_path):
    table = exposures(3_000, held_out=4_000)
    by_user = 2 * np.random.default_rng(0).permutation(3_000)[:, None] + [0, 1]
    folder = written(table.take(by_user.ravel()), tmp_path / "exposures", 3)
    found = evaluate(folder, model, model, CONFIG)
    expected = evaluated(table[:4_000], model, model, CONFIG.budget, forecast=forecasts_from_past)
    assert (found.rows, found.challenger.layer3.pairs) == (4_000, 2_000)
    assert found.metrics() == pytest.approx(expected.metrics(), abs=1e-4)


@pytest.mark.parametrize("held_out", [5, 0])
def test_a_few_holdout_rows_on_two_workers_are_all_evaluated(model, tmp_path, held_out):
    folder = written(exposures(3, held_out), tmp_path / "exposures", 2)
    assert evaluate(folder, model, None, CONFIG).rows == held_out


def test_a_model_fitted_to_no_effect_passes_and_shows_no_segments(tmp_path):
    def flat(rows):
        return np.full((len(rows), 3), 0.3)

    model = fitted(experiment(3, rates=flat).to_pandas(), max_steps=150)
    holdout = experiment(4, rates=flat)
    found = evaluate(written(holdout, tmp_path / "exposures", 2), model, None, CONFIG).challenger
    assert (found.faults, found.drivers, found.policy.best_offer_helps) == ((), (), False)
    assert [len(offer.deciles) for offer in found.offers] == [1, 1]


def test_allocation_over_files_equals_allocation_in_memory(tmp_path):
    rng = np.random.default_rng(0)
    ids = np.char.mod("u%06d", np.arange(60_000))
    scores = scores_of(truth(people(rng, 60_000)), ids, eligible=rng.random(60_000) < 0.9)
    folder = written(scores, tmp_path / "scores", 3)
    pq.write_table(scores[:0], folder / "empty.parquet")
    summary = allocate(folder, tmp_path / "assignments", PROFILE.treatment, CONFIG, TONIGHT)

    expected, _ = allocated(scores, CONFIG)
    found = pd.read_parquet(tmp_path / "assignments").sort_values("user_id", ignore_index=True)
    pd.testing.assert_frame_equal(found, expected)
    assert 8_995 < summary.spend <= 9_000
    assert {arm: given.users for arm, given in summary.arms.items()} == found["arm"].value_counts().to_dict()
