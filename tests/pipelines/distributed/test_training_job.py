import shutil

import numpy as np
import pandas as pd
import pytest

from disco import DiscoModel
from disco.config import load_config
from disco.data import columns
from disco.data.preparation import Preparation
from disco.simulate.platform import true_uplift
from disco_pipelines.distributed.buckets import read_share
from disco_pipelines.distributed.scoring_device import gpus_are_faster
from disco_pipelines.distributed.training_job import ROUNDS_PER_CHECKPOINT, TrainingJob
from tests.pipelines.driving import FIRST_NIGHT, Project


@pytest.mark.parametrize(("buckets", "workers"), [(1, 3), (2, 2), (3, 2), (7, 3), (2, 5)])
def test_workers_get_even_shares_of_whole_users(buckets, workers, tmp_path):
    hashes = np.random.default_rng(0).integers(-(2**55), 2**55, 42_000) * 60  # the low bits agree
    for bucket, users in enumerate(np.split(hashes, buckets)):
        for visit in range(2):
            pd.DataFrame({columns.USER_HASH: users}).to_parquet(tmp_path / f"part-{bucket}-{visit}.parquet")
    shares = [
        np.concatenate([batch[0] for batch in read_share(tmp_path, [columns.USER_HASH], rank, workers)])
        for rank in range(workers)
    ]
    assert np.array_equal(np.sort(np.concatenate(shares)), np.sort(hashes.repeat(2)))
    assert [len(share) for share in shares] == [2 * len(set(share)) for share in shares]
    assert [len(share) / 84_000 for share in shares] == pytest.approx([1 / workers] * workers, abs=0.015)


def test_a_worker_does_not_open_the_buckets_of_others(tmp_path):
    pd.DataFrame({columns.USER_HASH: range(10)}).to_parquet(tmp_path / "part-0-0.parquet")
    (tmp_path / "part-1-0.parquet").write_text("not Parquet")
    assert sum(map(len, read_share(tmp_path, [columns.USER_HASH], rank=0, workers=2))) == 10


def test_gpus_score_only_large_jobs_where_cores_are_few():
    assert not gpus_are_faster(rows=48_000_000, core_rate=550_000, cpus=16, gpus=1)
    assert not gpus_are_faster(rows=1_000_000, core_rate=550_000, cpus=2, gpus=1)
    assert gpus_are_faster(rows=500_000_000, core_rate=550_000, cpus=4, gpus=4)


@pytest.mark.slow
def test_two_workers_end_with_the_same_weights_and_are_as_accurate_as_fit(first_night):
    first, second = first_night.client.get_run(first_night.champion.run_id).data.tags["weights"].split()
    assert first == second

    [prepared] = first_night.output.glob("work/*/prepare/exposures")
    rows = pd.read_parquet(prepared).query(f"not {columns.HOLDOUT}")
    model = DiscoModel().fit(
        rows.rename(columns=lambda name: name.removeprefix(columns.PREFIX)),
        features=list(load_config(first_night.config).features),
        treatment="arm",
        control="none",
        outcome="outcome",
        user_id="user_id",
        time="time",
        propensity="propensity",
    )
    users = first_night.current_users()
    truth = true_uplift(users)
    scores = first_night.table("scores")[[f"uplift_{columns.suffix(coupon)}" for coupon in truth]]

    def error(uplift: pd.DataFrame) -> float:
        return np.sqrt(np.mean((uplift.to_numpy() - truth.to_numpy()) ** 2))

    assert error(scores) < 1.15 * error(model.uplift(users)[truth.columns])


@pytest.mark.slow
@pytest.mark.usefixtures("ray_engine")
def test_training_that_resumes_from_its_last_checkpoint_ends_with_the_same_weights(first_night, tmp_path):
    config = load_config(first_night.config)
    [work] = first_night.output.glob("work/*")
    folder = shutil.copytree(
        next(work.glob("train-*")),
        tmp_path / "train",
        ignore=shutil.ignore_patterns("model", "history.jsonl"),
    )
    profile = Preparation.model_validate_json((work / "prepare" / "record.json").read_text()).profile
    job = TrainingJob(work / "prepare" / "exposures", profile, config.model, folder)

    weights = job.run(config.train)

    assert weights[0].startswith(
        first_night.client.get_run(first_night.champion.run_id).data.tags["weights"].split()[0]
    )
    assert len(job.history()) < ROUNDS_PER_CHECKPOINT
    assert DiscoModel.load(job.model).arms[0] == "none"


@pytest.mark.slow
def test_scores_do_not_depend_on_the_files_or_the_order_of_rows(first_night, tmp_path):
    for name in ("users.parquet", "exposures.parquet"):
        shuffled = pd.read_parquet(first_night.output / name).sample(frac=1, random_state=0)
        (tmp_path / name).mkdir()
        for part in range(3):
            shuffled.iloc[part::3].to_parquet(tmp_path / name / f"{part}.parquet", index=False)
    (tmp_path / "disco.toml").write_text(first_night.config.read_text())
    again = Project(tmp_path / "disco.toml", tmp_path)

    again.disco("run", as_of=FIRST_NIGHT)

    assert (
        again.client.get_run(again.champion.run_id).data.tags["weights"]
        == (first_night.client.get_run(first_night.champion.run_id).data.tags["weights"])
    )
    for table in ("scores", "counterfactuals", "assignments"):
        pd.testing.assert_frame_equal(again.table(table), first_night.table(table), atol=1e-6)
